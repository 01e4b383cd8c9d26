/* The objects and steps that the probes share. */
#include <dlfcn.h>
#include <pthread.h>

#include "probe/probe.h"

struct driver cu;
struct scene scene;

const char add_ptx[] =
    ".version 7.0\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".visible .entry add_amount(.param .u64 target, .param .u32 amount) {\n"
    "  .reg .u64 %address;\n"
    "  .reg .u32 %value;\n"
    "  ld.param.u64 %address, [target];\n"
    "  ld.param.u32 %value, [amount];\n"
    "  cvta.to.global.u64 %address, %address;\n"
    "  red.global.add.u32 [%address], %value;\n"
    "  ret;\n"
    "}\n";

static void add_twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  **(unsigned **)params[0] += *(unsigned *)params[1];
}

static void *library;

void *find_control(const char *name) { return dlsym(library, name); }

void register_twin(const char *name, standin_kernel_fn twin, size_t first, size_t second) {
  if (!CONTROL(standin_register_kernel)) return;
  CONTROL(standin_register_kernel)(name, twin, 2, (size_t[]){first, second});
}

static void load_driver(void) {
  library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) require(CUDA_ERROR_FILE_NOT_FOUND, dlerror());
#define QUOTE(name) #name
#define LOAD(name) \
  if (!(*(void **)&cu.name = dlsym(library, QUOTE(name)))) require(CUDA_ERROR_NOT_FOUND, #name);
  PROBE_CALLS(LOAD)
  register_twin("add_amount", add_twin, 8, 4);
}

void scene_set_up(void) {
  CUmodule module;
  load_driver();
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&scene.context, 0));
  MUST(cuCtxSetCurrent(scene.context));
  MUST(cuStreamCreate(&scene.stream, CU_STREAM_NON_BLOCKING));
  MUST(cuStreamCreate(&scene.side, CU_STREAM_NON_BLOCKING));
  MUST(cuEventCreate(&scene.event, CU_EVENT_DISABLE_TIMING));
  MUST(cuModuleLoadData(&module, add_ptx));
  MUST(cuModuleGetFunction(&scene.add, module, "add_amount"));
  MUST(cuMemAlloc(&scene.counter, sizeof(unsigned)));
  MUST(cuMemcpyHtoD(scene.counter, &(unsigned){0}, sizeof(unsigned)));
  MUST(cuCtxSynchronize());
  require(launch_add(scene.stream, 0), "the first launch"); /* so that loading it is over */
  MUST(cuCtxSynchronize());
}

CUresult launch_add(CUstream stream, unsigned amount) {
  void *values[] = {&scene.counter, &amount};
  return cu.cuLaunchKernel(scene.add, 1, 1, 1, 1, 1, 1, 0, stream, values, NULL);
}

unsigned read_counter(void) {
  unsigned value;
  MUST(cuCtxSynchronize());
  MUST(cuMemcpyDtoH(&value, scene.counter, sizeof value));
  return value;
}

void begin_capture(void) {
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  require(launch_add(scene.stream, 1), "a captured launch");
}

CUgraph end_capture(void) {
  CUgraph graph;
  MUST(cuStreamEndCapture(scene.stream, &graph));
  return graph;
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec exec;
  MUST(cuGraphInstantiateWithFlags(&exec, graph, 0));
  return exec;
}

CUgraphNode only_node(CUgraph graph) {
  CUgraphNode node;
  MUST(cuGraphGetNodes(graph, &node, &(size_t){1}));
  return node;
}

void note_run(CUgraphExec exec) {
  MUST(cuGraphLaunch(exec, scene.stream));
  note("counter", read_counter());
}

CUresult set_arguments(CUgraphExec exec, CUgraphNode node, void **values, void **extra) {
  const CUDA_KERNEL_NODE_PARAMS params = {scene.add, 1, 1,      1,     1,    1,
                                          1,         0, values, extra, NULL, NULL};
  return cu.cuGraphExecKernelNodeSetParams(exec, node, &params);
}

CUresult set_amount(CUgraphExec exec, CUgraphNode node, unsigned amount) {
  return set_arguments(exec, node, (void *[]){&scene.counter, &amount}, NULL);
}

void note_graph_limits(CUgraph graph) {
  CUgraph other;
  CUgraphNode node;
  CUgraphExec second;
  note("clone", cu.cuGraphClone(&other, graph));
  MUST(cuGraphCreate(&other, 0));
  note("nest", cu.cuGraphAddChildGraphNode(&node, other, NULL, 0, graph));
  instantiate(graph);
  note("second_exec", cu.cuGraphInstantiateWithFlags(&second, graph, 0));
}

void fork_side_stream(void) {
  MUST(cuEventRecord(scene.event, scene.stream));
  MUST(cuStreamWaitEvent(scene.side, scene.event, 0));
}

void note_status(const char *label, CUstream stream) {
  CUstreamCaptureStatus status;
  MUST(cuStreamIsCapturing(stream, &status));
  note(label, status);
}

void note_end(void) {
  CUgraph graph;
  note("end", cu.cuStreamEndCapture(scene.stream, &graph));
}

static void *run_in_context(void *action) {
  MUST(cuCtxSetCurrent(scene.context));
  (*(void (**)(void))action)();
  return NULL;
}

void on_another_thread(void (*action)(void)) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_in_context, &action)) {
    require(CUDA_ERROR_OPERATING_SYSTEM, "pthread_create");
  }
  pthread_join(thread, NULL);
}
