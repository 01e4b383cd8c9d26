/* Guesses about conditional nodes. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "probe/probe.h"

/* Sets the condition to whether the counter is below a limit. */
static const char set_ptx[] =
    ".version 8.3\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"
    ".visible .entry set_if_below(.param .u64 handle, .param .align 8 .b8 test[16]) {\n"
    "  .reg .u64 %handle, %address;\n"
    "  .reg .u32 %limit, %value;\n"
    "  .reg .pred %below;\n"
    "  ld.param.u64 %handle, [handle];\n"
    "  ld.param.u64 %address, [test];\n"
    "  ld.param.u32 %limit, [test+8];\n"
    "  ld.u32 %value, [%address];\n"
    "  setp.lt.u32 %below, %value, %limit;\n"
    "  selp.u32 %value, 1, 0, %below;\n"
    "  {\n"
    "    .param .b64 first;\n"
    "    .param .b32 second;\n"
    "    st.param.b64 [first], %handle;\n"
    "    st.param.b32 [second], %value;\n"
    "    call.uni cudaGraphSetConditional, (first, second);\n"
    "  }\n"
    "  ret;\n"
    "}\n";

struct test {
  CUdeviceptr counter;
  uint64_t limit; /* wide, since the stand-in would take stale padding for half of a pointer */
};

static void set_twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  const struct test *test = params[1];
  CONTROL(standin_set_conditional)(*(CUgraphConditionalHandle *)params[0],
                                   *(unsigned *)test->counter < test->limit);
}

static CUfunction set_if_below;

static void load_setter(void) {
  CUmodule module;
  register_twin("set_if_below", set_twin, 8, sizeof(struct test));
  MUST(cuModuleLoadData(&module, set_ptx));
  MUST(cuModuleGetFunction(&set_if_below, module, "set_if_below"));
}

static void launch_setter(CUgraphConditionalHandle handle, unsigned limit) {
  void *values[] = {&handle, &(struct test){scene.counter, limit}};
  MUST(cuLaunchKernel(set_if_below, 1, 1, 1, 1, 1, 1, 0, scene.side, values, NULL));
}

static CUgraph new_graph(void) {
  CUgraph graph;
  MUST(cuGraphCreate(&graph, 0));
  return graph;
}

/* Its value is 1 at the start of each launch. */
static CUgraphConditionalHandle new_handle(CUgraph graph) {
  CUgraphConditionalHandle handle;
  MUST(cuGraphConditionalHandleCreate(&handle, graph, scene.context, 1,
                                      CU_GRAPH_COND_ASSIGN_DEFAULT));
  return handle;
}

/* What add_node made last. */
static CUgraphNode node;
static CUgraph body;

static CUresult add_node(CUgraph graph, CUgraphConditionalHandle handle,
                         CUgraphConditionalNodeType type) {
  CUgraphNodeParams params;
  memset(&params, 0, sizeof params);
  params.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  params.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){handle, type, 1, NULL, scene.context};
  const CUresult status = cu.cuGraphAddNode(&node, graph, NULL, NULL, 0, &params);
  if (!status) body = params.conditional.phGraph_out[0];
  return status;
}

static CUgraphConditionalHandle add_conditional(CUgraph graph, CUgraphConditionalNodeType type) {
  const CUgraphConditionalHandle handle = new_handle(graph);
  require(add_node(graph, handle, type), "adding a conditional node");
  return handle;
}

/* Captures scene.side into `graph`, after the node `after` unless that is NULL. */
static void begin_in(CUgraph graph, CUgraphNode after) {
  MUST(cuStreamBeginCaptureToGraph(scene.side, graph, &after, NULL, after != NULL,
                                   CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static CUgraph end_side(void) {
  CUgraph graph;
  MUST(cuStreamEndCapture(scene.side, &graph));
  return graph;
}

/* Adds `amount` until the counter has reached `limit`. */
static void capture_step(CUgraphConditionalHandle handle, unsigned amount, unsigned limit) {
  require(launch_add(scene.side, amount), "a captured launch");
  launch_setter(handle, limit);
}

static CUgraph loop_graph(unsigned amount, unsigned limit) {
  CUgraph graph = new_graph();
  const CUgraphConditionalHandle handle = add_conditional(graph, CU_GRAPH_COND_TYPE_WHILE);
  begin_in(body, NULL);
  capture_step(handle, amount, limit);
  end_side();
  return graph;
}

static void set_conditional(void) {
  load_setter();
  note_run(instantiate(loop_graph(1, 5)));
  CUgraph graph = new_graph();
  const CUgraphConditionalHandle handle = add_conditional(graph, CU_GRAPH_COND_TYPE_WHILE);
  MUST(cuStreamBeginCapture(scene.side, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  capture_step(handle, 10, 30);
  MUST(cuGraphAddChildGraphNode(&node, body, NULL, 0, end_side()));
  note_run(instantiate(graph));
}

static void add_in_capture(void) {
  CUstreamCaptureStatus status;
  CUgraph graph;
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  MUST(cuStreamGetCaptureInfo(scene.stream, &status, NULL, &graph, NULL, NULL, NULL));
  add_conditional(graph, CU_GRAPH_COND_TYPE_IF);
  MUST(cuStreamUpdateCaptureDependencies(scene.stream, &node, NULL, 1,
                                         CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  begin_in(body, NULL);
  require(launch_add(scene.side, 7), "a captured launch");
  note("same_body", end_side() == body);
  note_run(instantiate(end_capture()));
}

static void handle_use(void) {
  CUgraph graph = new_graph();
  const CUgraphConditionalHandle used = add_conditional(graph, CU_GRAPH_COND_TYPE_IF);
  note("below", add_node(body, new_handle(graph), CU_GRAPH_COND_TYPE_IF));
  note("twice", add_node(graph, used, CU_GRAPH_COND_TYPE_IF));
  note("foreign", add_node(graph, new_handle(new_graph()), CU_GRAPH_COND_TYPE_IF));
}

static void unused_handle(void) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params = {0};
  CUgraphExec exec;
  begin_capture();
  CUgraph graph = end_capture();
  new_handle(graph);
  note("instantiate", cu.cuGraphInstantiateWithParams(&exec, graph, &params));
  note("result", params.result_out);
}

static void do_nothing(void *unused) { (void)unused; }

static CUresult allocate_and_free(void) {
  CUdeviceptr address;
  const CUresult status = cu.cuMemAllocAsync(&address, 4, scene.side);
  return status ? status : cu.cuMemFreeAsync(address, scene.side);
}

static CUresult call_host(void) { return cu.cuLaunchHostFunc(scene.side, do_nothing, NULL); }

static CUresult copy_pageable(void) {
  static unsigned source;
  return cu.cuMemcpyHtoDAsync(scene.counter, &source, sizeof source, scene.side);
}

static void try_in_body(const char *label, CUresult (*call)(void)) {
  CUgraph graph = new_graph();
  CUgraphExec exec;
  add_conditional(graph, CU_GRAPH_COND_TYPE_IF);
  begin_in(body, NULL);
  note(label, call());
  end_side();
  note("instantiate", cu.cuGraphInstantiateWithFlags(&exec, graph, 0));
}

static void body_contents(void) {
  try_in_body("alloc", allocate_and_free);
  try_in_body("host", call_host);
  try_in_body("pageable", copy_pageable);
}

static void graph_limits(void) {
  load_setter();
  note_graph_limits(loop_graph(1, 5));
}

/* The inner node adds 100 and then clears its own handle, in a loop that runs until 103. */
static void nested_default(void) {
  load_setter();
  CUgraph graph = new_graph();
  const CUgraphConditionalHandle outer = add_conditional(graph, CU_GRAPH_COND_TYPE_WHILE);
  CUgraph outer_body = body;
  const CUgraphConditionalHandle inner = add_conditional(outer_body, CU_GRAPH_COND_TYPE_IF);
  begin_in(body, NULL);
  capture_step(inner, 100, 0);
  end_side();
  begin_in(outer_body, node);
  capture_step(outer, 1, 103);
  end_side();
  note_run(instantiate(graph));
}

static void update_conditional(void) {
  load_setter();
  CUgraphExec exec = instantiate(loop_graph(1, 5));
  note("update", cu.cuGraphExecUpdate(exec, loop_graph(10, 25), &(CUgraphExecUpdateResultInfo){0}));
  note_run(exec);
}

static void setter_in_body(void) {
  CUgraph graph = new_graph();
  add_conditional(graph, CU_GRAPH_COND_TYPE_IF);
  begin_in(body, NULL);
  require(launch_add(scene.side, 1), "a captured launch");
  CUgraphNode add = only_node(end_side());
  CUgraphExec exec = instantiate(graph);
  note("set", set_amount(exec, add, 10));
  note_run(exec);
}

static void note_crash(int signal) {
  (void)signal;
  note("survived", 0);
  _exit(0);
}

static void broken_body(void) {
  CUstreamCaptureStatus status;
  CUgraph graph;
  MUST(cuStreamBeginCapture(scene.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  MUST(cuStreamGetCaptureInfo(scene.stream, &status, NULL, &graph, NULL, NULL, NULL));
  add_conditional(graph, CU_GRAPH_COND_TYPE_IF);
  begin_in(body, NULL);
  require(launch_add(scene.side, 1), "a captured launch");
  note("synchronize", cu.cuCtxSynchronize());
  const struct sigaction action = {.sa_handler = note_crash};
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGABRT, &action, NULL);
  cu.cuStreamEndCapture(scene.side, &graph);
  cu.cuStreamEndCapture(scene.stream, &graph);
  note("survived", cu.cuCtxSynchronize() == CUDA_SUCCESS);
}

const struct probe conditional_probes[] = {
    {"set-conditional", "counter=5 counter=35", set_conditional},
    {"add-in-capture", "same_body=1 counter=7", add_in_capture},
    {"handle-use", "below=0 twice=1 foreign=1", handle_use},
    {"unused-handle", "instantiate=1 result=5", unused_handle},
    {"body-contents", "alloc=0 instantiate=801 host=0 instantiate=801 pageable=0 instantiate=801",
     body_contents},
    {"conditional-graph-limits", "clone=801 nest=801 second_exec=801", graph_limits},
    {"nested-default", "counter=103", nested_default},
    {"update-conditional", "update=0 counter=30", update_conditional},
    {"setter-in-body", "set=0 counter=10", setter_in_body},
    {"broken-body", "synchronize=900 survived=0", broken_body},
    {0},
};
