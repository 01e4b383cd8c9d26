"""CPU kernels that the tests of streams, tensors and the process share."""

import functools

import numpy as np

import relaunch

SOURCE = """
#include <pthread.h>
#include <unistd.h>

void add(int64_t n, float a, float *x) {
  for (int64_t i = 0; i < n; i++) x[i] += a;
}

void append(int64_t digit, int64_t *number) { *number = *number * 10 + digit; }

void thread_id(uint64_t *out) { *out = (uint64_t)pthread_self(); }

void fail(int32_t status) { rln_kernel_fail(status, "the kernel gave up"); }

/* Sets flags[0], and waits for flags[1]. It fails where a test would otherwise hang. */
void block(int32_t *flags) {
  __atomic_store_n(&flags[0], 1, __ATOMIC_SEQ_CST);
  for (int i = 0; i < 30000; i++) {
    if (__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST)) return;
    usleep(1000);
  }
  rln_kernel_fail(RLN_USER_STATUS, "nobody released the kernel");
}
"""


@functools.cache
def load():
    return relaunch.compile(SOURCE)


class Blocker:
    """A kernel that does not end until it is told to."""

    def __init__(self):
        self.flags = np.zeros(2, np.int32)

    def launch(self):
        load().block(self.flags)

    def reached(self):
        return bool(self.flags[0])

    def release(self):
        self.flags[1] = 1
