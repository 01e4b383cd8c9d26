/* Streams, memory, entry points and the controls. */
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "selftest/fixture.h"

static void *procedure(const char *name, int version, cuuint64_t flags) {
  void *address;
  OK(cuGetProcAddress(name, &address, version, flags, NULL));
  return address;
}

static void the_version_and_flags_pick_the_entry_point(void) {
  const char *name = "cuStreamGetCaptureInfo";
  EXPECT(procedure(name, 10010, 1), dlsym(RTLD_DEFAULT, name));
  EXPECT(procedure(name, 12020, 1), dlsym(RTLD_DEFAULT, "cuStreamGetCaptureInfo_v2"));
  EXPECT(procedure(name, 12030, 2), dlsym(RTLD_DEFAULT, "cuStreamGetCaptureInfo_v3_ptsz"));
  EXPECT(procedure("cuMemAlloc", 12000, 2), cuMemAlloc);
  EXPECT(procedure("cuNoSuchCall", 12000, 0), NULL);
  setenv("STANDIN_DRIVER_VERSION", "11080", 1);
  void *address;
  int version;
  OK(cuDriverGetVersion(&version));
  EXPECT(version, 11080);
  EXPECT(cuGetProcAddress("cuInit", &address, 12000, 0, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void start_up_can_fail(void) {
  int count;
  const char *name;
  setenv("STANDIN_INIT_ERROR", "100", 1);
  EXPECT(cuInit(0), CUDA_ERROR_NO_DEVICE);
  EXPECT(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
  OK(cuGetErrorName(CUDA_ERROR_NO_DEVICE, &name));
  OK(strcmp(name, "CUDA_ERROR_NO_DEVICE"));
}

static void other_calls_are_not_supported(void) {
  set_up();
  EXPECT(cuArrayDestroy(NULL), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT(standin_calls("cuArrayDestroy"), 1);
}

static void only_awaited_work_runs(void) {
  set_up();
  OK(launch(stream, 1));
  OK(launch(side, 2));
  EXPECT(peek(number), 0);
  OK(cuStreamSynchronize(side));
  EXPECT(peek(number), 2);
  EXPECT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  OK(cuStreamQuery(stream));
  EXPECT(peek(number), 21);
  EXPECT(standin_kernels_run(), 2);
}

static void events_and_the_legacy_stream_order_work(void) {
  CUstream blocking;
  set_up();
  OK(cuStreamCreate(&blocking, 0));
  OK(launch(blocking, 1));
  OK(launch(NULL, 2));
  OK(launch(CU_STREAM_PER_THREAD, 3));
  follow(side, CU_STREAM_PER_THREAD);
  OK(launch(side, 4));
  OK(launch(blocking, 5));
  OK(cuStreamDestroy(blocking));
  OK(cuStreamSynchronize(side));
  EXPECT(peek(number), 1234);
  OK(cuCtxSynchronize());
  EXPECT(peek(number), 12345);
}

static void per_thread_variants_give_zero_another_meaning(void) {
  unsigned long long of_zero, own, legacy;
  set_up();
  OK(((PFN_cuStreamGetId_v12000)procedure("cuStreamGetId", 12000, 2))(NULL, &of_zero));
  OK(cuStreamGetId(CU_STREAM_PER_THREAD, &own));
  OK(cuStreamGetId(NULL, &legacy));
  CHECK(of_zero == own && own != legacy);
}

static void stale_handles_are_refused(void) {
  CUstream next;
  set_up();
  OK(cuStreamDestroy(side));
  OK(cuStreamCreate(&next, 0));
  CHECK(next != side);
  EXPECT(cuStreamSynchronize(side), CUDA_ERROR_INVALID_HANDLE);
  EXPECT(cuStreamSynchronize((CUstream)event), CUDA_ERROR_INVALID_HANDLE);
  EXPECT(cuStreamSynchronize((CUstream)123), CUDA_ERROR_INVALID_HANDLE);
}

static void the_last_release_destroys_everything(void) {
  CUdeviceptr address;
  set_up();
  EXPECT(standin_live(NULL), 4);
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(standin_live(NULL), 0);
  EXPECT(cuMemAlloc(&address, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  OK(cuCtxPopCurrent(NULL));
  EXPECT(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
}

static void copies_and_fills_are_bounded_and_right(void) {
  CUdeviceptr rows;
  unsigned short out[4];
  set_up();
  OK(cuMemAlloc(&rows, 12));
  EXPECT(peek(rows), 0xFFFFFFFF);
  EXPECT(cuMemsetD16Async(rows, 7, 7, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuMemcpyHtoD((CUdeviceptr)out, out, 2), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemsetD16Async(rows, 7, 5, stream));
  OK(cuMemcpyHtoDAsync(rows + 2, &(unsigned short){9}, 2, stream));
  CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                        .srcDevice = rows,
                        .srcPitch = 6,
                        .srcXInBytes = 2,
                        .dstMemoryType = CU_MEMORYTYPE_HOST,
                        .dstHost = out,
                        .dstPitch = 4,
                        .WidthInBytes = 4,
                        .Height = 2};
  OK(cuMemcpy2DAsync(&copy, stream));
  OK(memcmp(out, (unsigned short[]){9, 7, 7, 0xFFFF}, sizeof out));
  EXPECT(cuMemAlloc(&rows, (size_t)1 << 40), CUDA_ERROR_OUT_OF_MEMORY);
}

static void a_kernel_on_freed_memory_is_a_sticky_error(void) {
  set_up();
  OK(launch(stream, 1));
  OK(cuMemFree(number));
  EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT(cuStreamSynchronize(side), CUDA_ERROR_ILLEGAL_ADDRESS);
  standin_set_sticky_error(0);
  OK(cuStreamSynchronize(stream));
}

static void a_kernel_on_another_devices_memory_is_a_sticky_error(void) {
  CUcontext other;
  CUdeviceptr foreign;
  int ordinal;
  set_up();
  OK(cuDevicePrimaryCtxRetain(&other, 1));
  OK(cuCtxPushCurrent(other));
  OK(cuMemAlloc(&foreign, 4));
  OK(cuCtxPopCurrent(NULL));
  OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, foreign + 3));
  EXPECT(ordinal, 1);
  OK(launch_at(foreign, stream, 1));
  EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void parameters_are_read_from_ptx_and_traced(void) {
  CUfunction function;
  size_t offset, size;
  set_up();
  OK(cuModuleLoadData(&module,
                      "// .entry hidden()\n.visible .entry mix(.param .u8 a,\n"
                      " .param .align 4 .b8 b[4], .param .u64 .ptr .align 1 c)\n{ ret; }"));
  EXPECT(cuModuleGetFunction(&function, module, "hidden"), CUDA_ERROR_NOT_FOUND);
  OK(cuModuleGetFunction(&function, module, "mix"));
  OK(cuFuncGetParamInfo(function, 2, &offset, &size));
  CHECK(offset == 8 && size == 8);
  char packed[16] = {1, 0, 0, 0, 2, 3, 4, 5, 6};
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                   &(size_t){16}, CU_LAUNCH_PARAM_END};
  standin_trace_start();
  OK(cuLaunchKernel(function, 2, 1, 1, 32, 1, 1, 0, stream, NULL, extra));
  standin_finish();
  OK(strcmp(standin_trace(),
            "mix grid=2,1,1 block=32,1,1 shared=0 args=01,02030405,0600000000000000\n"));
}

static void the_nth_call_fails_once(void) {
  set_up();
  standin_fail("cuLaunchKernel", 2, CUDA_ERROR_UNKNOWN);
  OK(launch(stream, 1));
  EXPECT(standin_fail_fired(), 0);
  EXPECT(launch(stream, 2), CUDA_ERROR_UNKNOWN);
  OK(launch(stream, 3));
  EXPECT(standin_fail_fired(), 1);
  standin_fail(NULL, 1, CUDA_ERROR_UNKNOWN);
  EXPECT(cuEventDestroy(event), CUDA_ERROR_UNKNOWN);
  EXPECT(standin_live("event"), 0);
  standin_fail(NULL, 1, CUDA_ERROR_UNKNOWN);
  standin_fail_reset();
  OK(cuStreamSynchronize(stream));
  EXPECT(peek(number), 13);
}

static void query_from_callback(void *out_status) { *(CUresult *)out_status = cuStreamQuery(side); }

static void a_host_function_may_not_call_the_driver(void) {
  CUresult status = CUDA_SUCCESS;
  set_up();
  OK(cuLaunchHostFunc(stream, query_from_callback, &status));
  OK(cuStreamSynchronize(stream));
  EXPECT(status, CUDA_ERROR_NOT_PERMITTED);
}

static void count_one(void *counter) { ++*(long *)counter; }

static void *share_one_stream(void *counter) {
  OK(cuCtxSetCurrent(context));
  for (int i = 0; i < 2000; ++i) {
    CUgraph graph;
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    OK(cuLaunchHostFunc(CU_STREAM_PER_THREAD, count_one, counter));
    OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
    CUgraphExec exec = instantiate(graph);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    if (i % 7 == 0) OK(cuStreamSynchronize(stream));
  }
  return NULL;
}

static void threads_share_a_stream(void) {
  pthread_t threads[8];
  long counter = 0;
  set_up();
  for (int i = 0; i < 8; ++i) OK(pthread_create(&threads[i], NULL, share_one_stream, &counter));
  for (int i = 0; i < 8; ++i) OK(pthread_join(threads[i], NULL));
  OK(cuCtxSynchronize());
  EXPECT(counter, 8 * 2000);
}

static long resident_pages(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages;
}

static void churn(int rounds) {
  while (rounds--) {
    CUstream temporary;
    CUdeviceptr scratch;
    OK(cuStreamCreate(&temporary, 0));
    OK(cuMemAllocAsync(&scratch, 1000, temporary));
    OK(launch_at(scratch, temporary, 1));
    OK(cuMemFreeAsync(scratch, temporary));
    OK(cuStreamDestroy(temporary));
    begin();
    OK(launch(stream, 1));
    CUgraphExec exec = instantiate(end());
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
  }
}

static void memory_stays_flat_without_any_wait(void) {
  set_up();
  churn(10000);
  long before = resident_pages();
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they hold on to memory */
  churn(200000);
#endif
  CHECK(resident_pages() - before < 256);
  EXPECT(standin_live(NULL), 4);
}

int main(void) {
  static const struct test tests[] = {
      TEST(the_version_and_flags_pick_the_entry_point),
      TEST(start_up_can_fail),
      TEST(other_calls_are_not_supported),
      TEST(only_awaited_work_runs),
      TEST(events_and_the_legacy_stream_order_work),
      TEST(per_thread_variants_give_zero_another_meaning),
      TEST(stale_handles_are_refused),
      TEST(the_last_release_destroys_everything),
      TEST(copies_and_fills_are_bounded_and_right),
      TEST(a_kernel_on_freed_memory_is_a_sticky_error),
      TEST(a_kernel_on_another_devices_memory_is_a_sticky_error),
      TEST(parameters_are_read_from_ptx_and_traced),
      TEST(the_nth_call_fails_once),
      TEST(a_host_function_may_not_call_the_driver),
      TEST(threads_share_a_stream),
      TEST(memory_stays_flat_without_any_wait),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
