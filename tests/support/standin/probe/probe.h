/* A probe does one experiment on whatever libcuda.so.1 the loader finds, and notes what it sees.
 * It may rely only on documented behaviour, apart from the guess under test. */
#ifndef STANDIN_PROBE_PROBE_H_
#define STANDIN_PROBE_PROBE_H_

#include <cuda.h>
#include <stdbool.h>

#include "standin.h"

/* cuda.h renames some of these by macro, here and at each use alike. All exist from CUDA 12.4. */
/* clang-format off */
#define PROBE_CALLS(X)                                                                            \
  X(cuInit) X(cuDriverGetVersion) X(cuGetProcAddress) X(cuDeviceGetCount) X(cuDeviceGetName)      \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) X(cuCtxGetCurrent)  \
  X(cuCtxGetId) X(cuCtxSynchronize) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize)   \
  X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamGetCtx) X(cuStreamGetId) X(cuStreamGetFlags)    \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamIsCapturing)                            \
  X(cuThreadExchangeStreamCaptureMode) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord)        \
  X(cuEventRecordWithFlags) X(cuEventQuery) X(cuEventSynchronize) X(cuMemAlloc) X(cuMemFree)      \
  X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemGetInfo)         \
  X(cuMemGetAddressRange) X(cuPointerGetAttribute) X(cuMemcpyHtoD) X(cuMemcpyDtoH)                \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuModuleLoadData) X(cuModuleUnload)                 \
  X(cuModuleGetFunction) X(cuFuncGetParamInfo) X(cuLaunchKernel) X(cuLaunchHostFunc)              \
  X(cuGraphCreate) X(cuGraphClone) X(cuGraphDestroy) X(cuGraphGetNodes)                           \
  X(cuGraphAddChildGraphNode) X(cuGraphKernelNodeGetParams) X(cuGraphInstantiateWithFlags)        \
  X(cuGraphLaunch) X(cuGraphExecUpdate) X(cuGraphExecDestroy) X(cuMemsetD2D32Async)               \
  X(cuMemcpy2DAsync) X(cuLaunchKernelEx) X(cuGraphKernelNodeGetAttribute)                         \
  X(cuGraphExecKernelNodeSetParams) X(cuGraphChildGraphNodeGetGraph)                             \
  X(cuGraphConditionalHandleCreate) X(cuGraphAddNode) X(cuStreamBeginCaptureToGraph)              \
  X(cuStreamGetCaptureInfo) X(cuStreamUpdateCaptureDependencies) X(cuGraphInstantiateWithParams)
/* clang-format on */

#define PROBE_FIELD(name) __typeof__(name) *name;
extern struct driver {
  PROBE_CALLS(PROBE_FIELD)
} cu;

/* Ready before each probe. Both streams are non-blocking, and `counter` holds 0. */
extern struct scene {
  CUcontext context;
  CUstream stream, side;
  CUevent event;
  CUfunction add;
  CUdeviceptr counter;
} scene;

extern const char add_ptx[];

struct probe {
  const char *id, *assumed;
  void (*run)(void);
};

/* Each ends with a NULL id. */
extern const struct probe capture_probes[], unsafe_call_probes[], update_probes[],
    conditional_probes[], other_probes[];

/* Adds "label=value" to the observation. */
void note(const char *label, long long value);
/* Notes the capture status of a stream: 0 none, 1 active, 2 invalidated. */
void note_status(const char *label, CUstream stream);
/* Ends the capture on scene.stream, and notes the result as "end". */
void note_end(void);
_Noreturn void skip(const char *reason);

/* For steps that are not under test: a failure ends the probe, and is its observation. */
void require(CUresult status, const char *call);
#define MUST(call) require(cu.call, #call)

void scene_set_up(void);
/* One of the stand-in's controls, or NULL on another driver. */
#define CONTROL(name) ((__typeof__(name) *)find_control(#name))
void *find_control(const char *name);
/* For a kernel whose two parameters have these sizes. Does nothing on another driver. */
void register_twin(const char *name, standin_kernel_fn twin, size_t first, size_t second);
CUresult launch_add(CUstream stream, unsigned amount);
unsigned read_counter(void);
/* Begins a thread-local capture on scene.stream, and captures one launch that adds 1. */
void begin_capture(void);
CUgraph end_capture(void);
CUgraphExec instantiate(CUgraph graph);
CUgraphNode only_node(CUgraph graph);
/* Launches an exec, and notes the counter. */
void note_run(CUgraphExec exec);
/* Notes whether a graph can be cloned, made a child, and instantiated twice. */
void note_graph_limits(CUgraph graph);
/* Gives a node of the kernel `add` new arguments, in one of the two forms. */
CUresult set_arguments(CUgraphExec exec, CUgraphNode node, void **values, void **extra);
CUresult set_amount(CUgraphExec exec, CUgraphNode node, unsigned amount);
void fork_side_stream(void);
void on_another_thread(void (*action)(void));

#endif /* STANDIN_PROBE_PROBE_H_ */
