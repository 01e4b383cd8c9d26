/* Recorded host functions, and running host work on the calling thread. */
#ifndef RLNI_GRAPH_STEPS_H
#define RLNI_GRAPH_STEPS_H

#include "watch/watch.h"

typedef struct {
  void (*fn)(void *args);
  void *args;
} rlni_step;

typedef struct {
  const rlni_step *begin, *end;
} rlni_steps;

typedef struct {
  rln_status outer_status;
  void *token;
} rlni_host_run;

/* Call these around kernels that run on this thread. If one failed, the end gives its status. */
RLNI_INLINE rlni_host_run rlni_host_run_begin(void) {
  rlni_watch_count_kernel();
  const rlni_host_run run = {rlni_thread.kernel_status, rlni_blocking_begin(false)};
  rlni_thread.kernel_status = RLN_OK;
  return run;
}

RLNI_INLINE rln_status rlni_host_run_end(rlni_host_run run) {
  const rln_status status = rlni_thread.kernel_status;
  rlni_thread.kernel_status = run.outer_status;
  rlni_watch_count_kernel();
  rlni_blocking_end(run.token);
  return status;
}

/* Runs one step or more, up to the first that fails. No capture is open on this thread. */
RLNI_INLINE rln_status rlni_steps_run(rlni_steps steps) {
  const rlni_host_run run = rlni_host_run_begin();
  /* Unrolled, a tiny kernel costs two taken branches, not three. */
#define RLNI_STEP(index)                                                          \
  if (at[index].fn(at[index].args),                                               \
      RLNI_UNLIKELY(rlni_thread.kernel_status != RLN_OK || at + (index) == last)) \
  break
  for (const rlni_step *at = steps.begin, *last = steps.end - 1;; at += 4) {
    RLNI_STEP(0);
    RLNI_STEP(1);
    RLNI_STEP(2);
    RLNI_STEP(3);
  }
#undef RLNI_STEP
  return rlni_host_run_end(run);
}

#endif
