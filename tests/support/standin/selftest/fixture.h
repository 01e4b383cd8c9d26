/* A context, two streams, an event, a counter on the device and a kernel that adds to it. */
#ifndef STANDIN_SELFTEST_FIXTURE_H_
#define STANDIN_SELFTEST_FIXTURE_H_

#include <cuda.h>
#include <pthread.h>
#include <string.h>

#include "selftest/harness.h"
#include "standin.h"

static CUcontext context;
static CUstream stream, side;
static CUevent event;
static CUmodule module;
static CUfunction append_digit;
static CUdeviceptr number;

/* The decimal digits of the result spell the order in which the kernels ran. */
static inline void append_digit_twin(const unsigned grid[3], const unsigned block[3],
                                     void **params) {
  (void)grid, (void)block;
  unsigned *target = *(unsigned **)params[0];
  *target = *target * 10 + *(unsigned *)params[1];
}

static inline void set_up(void) {
  standin_register_kernel("append_digit", append_digit_twin, 2, (size_t[]){8, 4});
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, 0));
  OK(cuModuleLoadData(&module, ""));
  OK(cuModuleGetFunction(&append_digit, module, "append_digit"));
  OK(cuMemAlloc(&number, 4));
  OK(cuMemsetD32(number, 0, 1));
  OK(cuCtxSynchronize());
}

static inline CUresult launch_at(CUdeviceptr target, CUstream where, unsigned digit) {
  return cuLaunchKernel(append_digit, 1, 1, 1, 1, 1, 1, 0, where, (void *[]){&target, &digit},
                        NULL);
}

static inline CUresult launch(CUstream where, unsigned digit) {
  return launch_at(number, where, digit);
}

/* Reads without waiting, which only the stand-in allows. */
static inline unsigned peek(CUdeviceptr address) { return *(unsigned *)address; }

static inline void follow(CUstream follower, CUstream leader) {
  OK(cuEventRecord(event, leader));
  OK(cuStreamWaitEvent(follower, event, 0));
}

static inline void set_flag(void *flag) { *(int *)flag = 1; }

static inline void begin(void) {
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static inline CUgraph end(void) {
  CUgraph graph;
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static inline CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec exec;
  OK(cuGraphInstantiate(&exec, graph, 0));
  OK(cuGraphDestroy(graph));
  return exec;
}

#endif /* STANDIN_SELFTEST_FIXTURE_H_ */
