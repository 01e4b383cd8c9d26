/* Guesses about the process, contexts, the order of streams, memory and graphs. */
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe/probe.h"

/* Large enough to have pages of its own, which freeing it unmaps. */
static CUdeviceptr freed_address(void) {
  CUdeviceptr address;
  MUST(cuMemAlloc(&address, 64 << 20));
  MUST(cuMemFree(address));
  return address;
}

static void fork_child(void) {
  pid_t child = fork();
  if (child == 0) {
    CUdeviceptr address;
    alarm(10);
    note("init", cu.cuInit(0));
    note("alloc", cu.cuMemAlloc(&address, 4));
    _exit(0);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  note("exit", status);
}

static void proc_too_old(void) {
  void *address = NULL;
  CUdriverProcAddressQueryResult result;
  note("status", cu.cuGetProcAddress("cuStreamGetId", &address, 11000, 0, &result));
  note("found", address != NULL);
}

static void reset_identity(void) {
  CUcontext again;
  unsigned long long before, after;
  MUST(cuCtxGetId(scene.context, &before));
  MUST(cuCtxSetCurrent(NULL));
  MUST(cuDevicePrimaryCtxRelease(0));
  MUST(cuDevicePrimaryCtxRetain(&again, 0));
  MUST(cuCtxGetId(again, &after));
  note("same_handle", again == scene.context);
  note("same_id", before == after);
}

static void sticky_reach(void) {
  CUdeviceptr address;
  CUcontext context;
  CUstream stream;
  int count;
  scene.counter = freed_address();
  require(launch_add(scene.stream, 1), "the faulting launch");
  note("synchronize", cu.cuStreamSynchronize(scene.stream));
  note("alloc", cu.cuMemAlloc(&address, 4));
  note("create", cu.cuStreamCreate(&stream, 0));
  note("destroy", cu.cuStreamDestroy(scene.side));
  note("devices", cu.cuDeviceGetCount(&count));
  note("context", cu.cuCtxGetCurrent(&context));
}

static atomic_bool slow_work_done;

static void slow_work(void *unused) {
  (void)unused;
  usleep(200 * 1000);
  slow_work_done = true;
}

static void legacy_wait(void) {
  CUstream blocking;
  MUST(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  MUST(cuLaunchHostFunc(blocking, slow_work, NULL));
  MUST(cuStreamSynchronize(CU_STREAM_LEGACY));
  note("waited", slow_work_done);
}

static void per_thread_blocks(void) {
  MUST(cuLaunchHostFunc(CU_STREAM_PER_THREAD, slow_work, NULL));
  require(launch_add(CU_STREAM_LEGACY, 1), "a launch");
  MUST(cuEventRecord(scene.event, CU_STREAM_LEGACY));
  MUST(cuEventSynchronize(scene.event));
  note("waited", slow_work_done);
}

static void pageable_async(void) {
  static unsigned source = 3, target;
  MUST(cuLaunchHostFunc(scene.stream, slow_work, NULL));
  MUST(cuMemcpyHtoDAsync(scene.counter, &source, sizeof source, scene.stream));
  source = 7;
  MUST(cuMemcpyDtoHAsync(&target, scene.counter, sizeof target, scene.stream));
  note("at_return", target);
  note("counter", read_counter());
}

static void narrow_pitch(void) {
  enum { ROWS = 1 << 17 };
  CUdeviceptr base;
  MUST(cuMemAlloc(&base, (size_t)ROWS * 8));
  note("fill", cu.cuMemsetD2D32Async(base + 4, 8, 9, 1, ROWS, scene.stream));
  const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .srcDevice = base + 4,
                              .srcPitch = 8,
                              .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .dstDevice = base,
                              .dstPitch = 8,
                              .WidthInBytes = 4,
                              .Height = ROWS};
  note("copy", cu.cuMemcpy2DAsync(&rows, scene.stream));
  scene.counter = base + (size_t)(ROWS - 1) * 8;
  note("last", read_counter());
}

static void unknown_pointer(void) {
  CUdeviceptr address = freed_address(), base;
  size_t size;
  unsigned type;
  note("range", cu.cuMemGetAddressRange(&base, &size, address));
  note("attribute", cu.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
}

static void foreign_function(void) {
  CUcontext other;
  CUstream stream;
  int count;
  MUST(cuDeviceGetCount(&count));
  if (count < 2) skip("needs two devices");
  MUST(cuDevicePrimaryCtxRetain(&other, 1));
  MUST(cuCtxSetCurrent(other));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  MUST(cuMemAlloc(&scene.counter, sizeof(unsigned)));
  note("launch", launch_add(stream, 1));
}

static void parameter_past_end(void) {
  size_t offset, size;
  note("last", cu.cuFuncGetParamInfo(scene.add, 1, &offset, &size));
  note("next", cu.cuFuncGetParamInfo(scene.add, 2, &offset, &size));
}

static void kernel_node_form(void) {
  CUDA_KERNEL_NODE_PARAMS params = {0};
  begin_capture();
  MUST(cuGraphKernelNodeGetParams(only_node(end_capture()), &params));
  note("same_func", params.func == scene.add);
  note("extra", params.extra != NULL);
  if (params.kernelParams) note("amount", *(unsigned *)params.kernelParams[1]);
}

static void memory_graph_limits(void) {
  CUdeviceptr address;
  begin_capture();
  MUST(cuMemAllocAsync(&address, 4, scene.stream));
  MUST(cuMemFreeAsync(address, scene.stream));
  note_graph_limits(end_capture());
}

const struct probe other_probes[] = {
    {"fork-child", "init=3 alloc=3 exit=0", fork_child},
    {"proc-too-old", "status=0 found=0", proc_too_old},
    {"reset-identity", "same_handle=1 same_id=0", reset_identity},
    {"sticky-reach", "synchronize=700 alloc=700 create=700 destroy=700 devices=0 context=0",
     sticky_reach},
    {"legacy-wait", "waited=1", legacy_wait},
    {"per-thread-blocks", "waited=1", per_thread_blocks},
    {"pageable-async", "at_return=3 counter=3", pageable_async},
    {"narrow-pitch", "fill=0 copy=0 last=9", narrow_pitch},
    {"unknown-pointer", "range=500 attribute=1", unknown_pointer},
    {"foreign-function", "launch=400", foreign_function},
    {"parameter-past-end", "last=0 next=1", parameter_past_end},
    {"kernel-node-form", "same_func=1 extra=0 amount=1", kernel_node_form},
    {"memory-graph-limits", "clone=801 nest=801 second_exec=801", memory_graph_limits},
    {0},
};
