/* The runtime, and its agreement with the driver beneath it. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <string.h>

#include "selftest/harness.h"
#include "standin.h"

cudaError_t cudaStreamGetId_ptsz(cudaStream_t stream, unsigned long long *out_id);

static void the_device_is_that_of_the_current_context(void) {
  CUcontext context;
  struct cudaPointerAttributes attributes;
  void *pointer;
  int device;
  OK(cudaSetDevice(1));
  OK(cudaMalloc(&pointer, 4));
  OK(cudaPointerGetAttributes(&attributes, pointer));
  CHECK(attributes.type == cudaMemoryTypeDevice && attributes.device == 1);
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxPushCurrent(context));
  OK(cudaGetDevice(&device));
  EXPECT(device, 0);
  EXPECT(cudaSetDevice(2), cudaErrorInvalidDevice);
}

static void the_last_error_is_kept_until_read(void) {
  void *pointer;
  standin_fail("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT(cudaMalloc(&pointer, 4), cudaErrorMemoryAllocation);
  OK(cudaMalloc(&pointer, 4));
  EXPECT(cudaPeekAtLastError(), cudaErrorMemoryAllocation);
  OK(strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorMemoryAllocation"));
  OK(cudaGetLastError());
  EXPECT(cudaFreeArray(NULL), cudaErrorNotSupported);
}

static void a_graph_replays_copies_and_free_waits_for_it(void) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  void *device, *host;
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&device, 4));
  OK(cudaMallocHost(&host, 4));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMemsetAsync(device, 1, 4, stream));
  OK(cudaMemcpyAsync(host, device, 4, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&exec, graph, 0));
  OK(cudaGraphLaunch(exec, stream));
  EXPECT(*(int *)host, -1);
  OK(cudaFree(device));
  EXPECT(*(int *)host, 0x01010101);
  OK(cudaDeviceReset());
  EXPECT(standin_live("memory") + standin_live("stream") + standin_live("exec"), 0);
  OK(cudaMalloc(&device, 4));
}

static void per_thread_variants_give_zero_another_meaning(void) {
  unsigned long long of_zero, own, legacy;
  OK(cudaStreamGetId_ptsz(NULL, &of_zero));
  OK(cudaStreamGetId(cudaStreamPerThread, &own));
  OK(cudaStreamGetId(NULL, &legacy));
  CHECK(of_zero == own && own != legacy);
}

int main(void) {
  static const struct test tests[] = {
      TEST(the_device_is_that_of_the_current_context),
      TEST(the_last_error_is_kept_until_read),
      TEST(a_graph_replays_copies_and_free_waits_for_it),
      TEST(per_thread_variants_give_zero_another_meaning),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
