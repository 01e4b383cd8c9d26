/* Guesses about changing an exec. */
#include "probe/probe.h"

static CUgraph graph_adding(unsigned amount) {
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  require(launch_add(scene.stream, amount), "a captured launch");
  return end_capture();
}

static CUgraphExecUpdateResult note_update(CUgraphExec exec, CUgraph graph) {
  CUgraphExecUpdateResultInfo info = {0};
  note("update", cu.cuGraphExecUpdate(exec, graph, &info));
  return info.result;
}

static void update_refused(void) {
  CUgraphExec exec = instantiate(graph_adding(1));
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  require(launch_add(scene.stream, 10), "a captured launch");
  require(launch_add(scene.stream, 100), "a captured launch");
  note_update(exec, end_capture());
  note_run(exec);
}

static void update_outlives_graph(void) {
  CUgraph first = graph_adding(1), second = graph_adding(10);
  CUgraphExec exec = instantiate(first);
  MUST(cuGraphDestroy(first));
  note_update(exec, second);
  MUST(cuGraphDestroy(second));
  note_run(exec);
}

static CUgraph graph_with_memory_nodes(void) {
  CUdeviceptr address;
  begin_capture();
  MUST(cuMemAllocAsync(&address, 4, scene.stream));
  MUST(cuMemFreeAsync(address, scene.stream));
  return end_capture();
}

static void update_memory_nodes(void) {
  CUgraphExec exec = instantiate(graph_with_memory_nodes());
  note_update(exec, graph_with_memory_nodes());
}

static CUresult launch_with(CUfunction function, unsigned blocks, CUlaunchAttribute attribute) {
  const CUlaunchConfig config = {blocks, 1, 1, 1, 1, 1, 0, scene.stream, &attribute, 1};
  return cu.cuLaunchKernelEx(&config, function, (void *[]){&scene.counter, &(unsigned){1}}, NULL);
}

static void update_reasons(void) {
  CUgraphExec exec = instantiate(graph_adding(1));
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  const CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
  require(launch_with(scene.add, 1, attribute), "a cooperative launch");
  note("reason", note_update(exec, end_capture()));
}

static void no_cluster(void) {
  CUkernelNodeAttrValue value = {.clusterDim = {7, 7, 7}};
  note("status", cu.cuGraphKernelNodeGetAttribute(only_node(graph_adding(1)),
                                                  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value));
  note("sum", value.clusterDim.x + value.clusterDim.y + value.clusterDim.z);
}

static const char cluster_ptx[] =
    ".version 7.8\n"
    ".target sm_90\n"
    ".address_size 64\n"
    ".visible .entry store_cluster_size(.param .u64 target, .param .u32 unused) {\n"
    "  .reg .u64 %address;\n"
    "  .reg .u32 %value;\n"
    "  ld.param.u64 %address, [target];\n"
    "  cvta.to.global.u64 %address, %address;\n"
    "  mov.u32 %value, %cluster_nctarank;\n"
    "  st.global.u32 [%address], %value;\n"
    "  ret;\n"
    "}\n";

static void cluster_twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  **(unsigned **)params[0] = CONTROL(standin_cluster_size)();
}

static CUgraph graph_with_cluster(CUfunction function, unsigned size) {
  const CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                       .value.clusterDim = {size, 1, 1}};
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  require(launch_with(function, 4, attribute), "a launch with a cluster");
  return end_capture();
}

static void update_keeps_cluster(void) {
  CUmodule module;
  CUfunction function;
  register_twin("store_cluster_size", cluster_twin, 8, 4);
  if (cu.cuModuleLoadData(&module, cluster_ptx)) skip("needs compute capability 9.0");
  MUST(cuModuleGetFunction(&function, module, "store_cluster_size"));
  CUgraphExec exec = instantiate(graph_with_cluster(function, 2));
  note_update(exec, graph_with_cluster(function, 4));
  note_run(exec);
}

static void setter_copies(void) {
  CUgraph graph = graph_adding(1);
  CUgraphExec exec = instantiate(graph);
  struct {
    CUdeviceptr target;
    unsigned amount;
  } packed = {scene.counter, 10};
  size_t size = sizeof packed.target + sizeof packed.amount;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  note("packed", set_arguments(exec, only_node(graph), NULL, extra));
  packed.amount = 100;
  note_run(exec);
  note("listed",
       set_arguments(exec, only_node(graph), (void *[]){&packed.target, &packed.amount}, NULL));
  packed.amount = 1000;
  note_run(exec);
}

static void setter_after_update(void) {
  CUgraph first = graph_adding(1), second = graph_adding(2);
  CUgraphExec exec = instantiate(first);
  note_update(exec, second);
  note("first", set_amount(exec, only_node(first), 10));
  note("second", set_amount(exec, only_node(second), 100));
  note_run(exec);
}

static void setter_in_child(void) {
  CUgraph outer, child;
  CUgraphNode parent;
  MUST(cuGraphCreate(&outer, 0));
  MUST(cuGraphAddChildGraphNode(&parent, outer, NULL, 0, graph_adding(1)));
  MUST(cuGraphChildGraphNodeGetGraph(parent, &child));
  CUgraphExec exec = instantiate(outer);
  note("set", set_amount(exec, only_node(child), 10));
  note_run(exec);
}

static void setter_beside_capture(void) {
  CUgraph graph = graph_adding(1);
  CUgraphExec exec = instantiate(graph);
  CUgraphNode node = only_node(graph);
  begin_capture();
  note("set", set_amount(exec, node, 10));
  note_end();
}

const struct probe update_probes[] = {
    {"update-refused", "update=910 counter=1", update_refused},
    {"update-outlives-graph", "update=0 counter=10", update_outlives_graph},
    {"update-memory-nodes", "update=910", update_memory_nodes},
    {"update-reasons", "update=910 reason=8", update_reasons},
    {"no-cluster", "status=0 sum=0", no_cluster},
    {"update-keeps-cluster", "update=0 counter=2", update_keeps_cluster},
    {"setter-copies", "packed=0 counter=10 listed=0 counter=110", setter_copies},
    {"setter-after-update", "update=0 first=0 second=1 counter=10", setter_after_update},
    {"setter-in-child", "set=0 counter=10", setter_in_child},
    {"setter-beside-capture", "set=0 end=0", setter_beside_capture},
    {0},
};
