/* Conditional nodes. The guessed cases are left to the probe. */
#include "selftest/fixture.h"

static CUfunction set_from;
static CUdeviceptr flag;

/* Sets the condition to a word of memory, and then takes `step` from that word if it is not 0. */
static void set_from_twin(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  unsigned *word = *(unsigned **)params[1];
  standin_set_conditional(*(CUgraphConditionalHandle *)params[0], *word);
  if (*word) *word -= *(unsigned *)params[2];
}

static void set_up_setter(void) {
  set_up();
  standin_register_kernel("set_from", set_from_twin, 3, (size_t[]){8, 8, 4});
  OK(cuModuleGetFunction(&set_from, module, "set_from"));
  OK(cuMemAlloc(&flag, 8));
}

static void launch_setter(CUstream where, CUgraphConditionalHandle handle, CUdeviceptr word,
                          unsigned step) {
  OK(cuLaunchKernel(set_from, 1, 1, 1, 1, 1, 1, 0, where, (void *[]){&handle, &word, &step}, NULL));
}

static CUgraph graph_of(CUstream where) {
  CUstreamCaptureStatus status;
  CUgraph graph;
  OK(cuStreamGetCaptureInfo(where, &status, NULL, &graph, NULL, NULL, NULL));
  return graph;
}

static CUgraphConditionalHandle new_handle(CUgraph graph, unsigned value, unsigned flags) {
  CUgraphConditionalHandle handle;
  OK(cuGraphConditionalHandleCreate(&handle, graph, context, value, flags));
  return handle;
}

static CUgraphNodeParams params;

static void describe(CUgraphConditionalHandle handle, CUgraphConditionalNodeType type,
                     unsigned size) {
  memset(&params, 0, sizeof params);
  params.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  params.conditional = (CUDA_CONDITIONAL_NODE_PARAMS){handle, type, size, NULL, context};
}

/* Adds a node to the capture on `where`, and gives its bodies. */
static CUgraph *splice(CUstream where, CUgraphConditionalHandle handle,
                       CUgraphConditionalNodeType type, unsigned size) {
  CUstreamCaptureStatus status;
  CUgraph graph;
  CUgraphNode node;
  const CUgraphNode *frontier;
  size_t count;
  OK(cuStreamGetCaptureInfo(where, &status, NULL, &graph, &frontier, NULL, &count));
  describe(handle, type, size);
  OK(cuGraphAddNode(&node, graph, frontier, NULL, count, &params));
  OK(cuStreamUpdateCaptureDependencies(where, &node, NULL, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  return params.conditional.phGraph_out;
}

static CUresult begin_body(CUstream where, CUgraph body) {
  return cuStreamBeginCaptureToGraph(where, body, NULL, NULL, 0,
                                     CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

/* Spells 1, then 2 for the first body or 3 for the second and so on, and then 9. */
static CUgraph choice_graph(CUgraphConditionalNodeType type, unsigned size) {
  begin();
  const CUgraphConditionalHandle handle = new_handle(graph_of(stream), 0, 0);
  OK(launch(stream, 1));
  launch_setter(stream, handle, flag, 1);
  const CUgraph *bodies = splice(stream, handle, type, size);
  for (unsigned i = 0; i < size; ++i) {
    OK(begin_body(side, bodies[i]));
    OK(launch(side, 2 + i));
    if (type == CU_GRAPH_COND_TYPE_WHILE) launch_setter(side, handle, flag, 1);
    OK(cuStreamEndCapture(side, NULL));
  }
  OK(launch(stream, 9));
  return end();
}

static unsigned run_with(CUgraphExec exec, unsigned value) {
  OK(cuMemsetD32Async(number, 0, 1, stream));
  OK(cuMemsetD32Async(flag, value, 1, stream));
  OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
  return peek(number);
}

static void each_type_of_node_chooses_its_bodies_in_each_launch(void) {
  set_up_setter();
  CUgraphExec exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_IF, 1));
  CHECK(run_with(exec, 5) == 129 && run_with(exec, 0) == 19);
  exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_IF, 2));
  CHECK(run_with(exec, 5) == 129 && run_with(exec, 0) == 139);
  exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_WHILE, 1));
  CHECK(run_with(exec, 3) == 12229 && run_with(exec, 0) == 19);
  exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_SWITCH, 3));
  CHECK(run_with(exec, 2) == 149 && run_with(exec, 0) == 129 && run_with(exec, 3) == 19);
  EXPECT(standin_live("graph") + standin_live("capture"), 0);
}

static void a_queued_loop_outlives_its_exec(void) {
  set_up_setter();
  CUgraphExec exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_WHILE, 1));
  OK(cuMemsetD32Async(flag, 2, 1, stream));
  OK(cuGraphLaunch(exec, stream));
  OK(cuGraphExecDestroy(exec));
  OK(cuStreamSynchronize(stream));
  EXPECT(peek(number), 1229);
}

static void loops_nest(void) {
  CUstream third;
  set_up_setter();
  OK(cuStreamCreate(&third, CU_STREAM_NON_BLOCKING));
  begin();
  const CUgraphConditionalHandle outer = new_handle(graph_of(stream), 0, 0);
  launch_setter(stream, outer, flag, 1);
  OK(begin_body(side, *splice(stream, outer, CU_GRAPH_COND_TYPE_WHILE, 1)));
  const CUgraphConditionalHandle inner = new_handle(graph_of(side), 0, 0);
  OK(launch(side, 1));
  OK(cuMemsetD32Async(flag + 4, 2, 1, side));
  launch_setter(side, inner, flag + 4, 1);
  OK(begin_body(third, *splice(side, inner, CU_GRAPH_COND_TYPE_WHILE, 1)));
  OK(launch(third, 2));
  launch_setter(third, inner, flag + 4, 1);
  OK(cuStreamEndCapture(third, NULL));
  launch_setter(side, outer, flag, 1);
  OK(cuStreamEndCapture(side, NULL));
  EXPECT(run_with(instantiate(end()), 3), 122122122);
}

/* A graph of one IF node, whose body is being captured on `side`, and clears the handle. */
static CUgraph begin_lone_if(unsigned flags) {
  CUgraph graph;
  CUgraphNode node;
  set_up_setter();
  OK(cuGraphCreate(&graph, 0));
  describe(new_handle(graph, 1, flags), CU_GRAPH_COND_TYPE_IF, 1);
  OK(cuGraphAddNode(&node, graph, NULL, NULL, 0, &params));
  OK(begin_body(side, params.conditional.phGraph_out[0]));
  OK(launch(side, 7));
  launch_setter(side, params.conditional.handle, flag, 0);
  return graph;
}

static CUgraphExec end_lone_if(CUgraph graph) {
  OK(cuStreamEndCapture(side, NULL));
  return instantiate(graph);
}

static void a_default_is_restored_in_each_launch(void) {
  CUgraphExec exec = end_lone_if(begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT));
  CHECK(run_with(exec, 0) == 7 && run_with(exec, 0) == 7);
}

static void a_handle_that_was_not_set_is_a_fault(void) {
  CUgraphExec exec = end_lone_if(begin_lone_if(0));
  OK(cuGraphLaunch(exec, stream));
  EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
}

static void setting_a_handle_from_outside_its_graph_is_a_fault(void) {
  run_with(end_lone_if(begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT)), 0);
  launch_setter(stream, params.conditional.handle, flag, 0);
  EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
}

static void a_body_belongs_to_its_node(void) {
  CUgraphExec exec;
  CUgraph graph = begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT);
  CUgraph body = params.conditional.phGraph_out[0];
  EXPECT(begin_body(stream, body), CUDA_ERROR_INVALID_VALUE);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT(cuGraphInstantiate(&exec, graph, 0), CUDA_ERROR_INVALID_VALUE);
  OK(cuStreamEndCapture(side, NULL));
  EXPECT(cuGraphInstantiate(&exec, body, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuGraphDestroy(body), CUDA_ERROR_INVALID_VALUE);
  OK(cuGraphDestroy(graph));
  EXPECT(begin_body(side, body), CUDA_ERROR_INVALID_VALUE);
}

static void destroying_a_graph_under_its_bodys_capture_is_a_fault(void) {
  CUgraph graph = begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT);
  OK(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
  OK(cuGraphDestroy(graph));
  EXPECT(launch(side, 1), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT(cuStreamEndCapture(side, NULL), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT(standin_sticky_error(), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT(standin_live("graph") + standin_live("capture"), 0);
}

static void a_body_holds_no_event_even_in_a_child(void) {
  CUgraphNode node;
  CUgraphExec exec;
  CUgraph graph = begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT);
  OK(cuStreamEndCapture(side, NULL));
  begin();
  OK(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL));
  OK(cuGraphAddChildGraphNode(&node, params.conditional.phGraph_out[0], NULL, 0, end()));
  EXPECT(cuGraphInstantiate(&exec, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
}

static void a_body_stays_in_its_context(void) {
  CUcontext other;
  CUgraphNode node;
  CUgraphExec exec;
  CUgraph graph = begin_lone_if(CU_GRAPH_COND_ASSIGN_DEFAULT);
  OK(cuStreamEndCapture(side, NULL));
  const CUDA_MEMSET_NODE_PARAMS fill = {flag + 4, 0, 3, 4, 1, 1};
  OK(cuGraphAddMemsetNode(&node, params.conditional.phGraph_out[0], NULL, 0, &fill, context));
  OK(cuGraphInstantiate(&exec, graph, 0));
  CHECK(run_with(exec, 0) == 7 && peek(flag + 4) == 3);
  OK(cuGraphExecDestroy(exec));
  OK(cuDevicePrimaryCtxRetain(&other, 1));
  OK(cuGraphAddMemsetNode(&node, params.conditional.phGraph_out[0], NULL, 0, &fill, other));
  EXPECT(cuGraphInstantiate(&exec, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult try_to_add(CUgraphConditionalNodeType type, unsigned size, CUcontext where,
                           long long junk) {
  CUgraph graph;
  CUgraphNode node;
  OK(cuGraphCreate(&graph, 0));
  describe(new_handle(graph, 0, 0), type, size);
  params.conditional.ctx = where;
  params.reserved1[20] = junk;
  return cuGraphAddNode(&node, graph, NULL, NULL, 0, &params);
}

static void a_nodes_parameters_are_checked(void) {
  set_up();
  OK(try_to_add(CU_GRAPH_COND_TYPE_IF, 2, context, 0));
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_IF, 3, context, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_WHILE, 2, context, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_SWITCH, 0, context, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_IF, 1, NULL, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_IF, 1, context, 1), CUDA_ERROR_INVALID_VALUE);
  OK(setenv("STANDIN_DRIVER_VERSION", "12040", 1));
  OK(try_to_add(CU_GRAPH_COND_TYPE_IF, 1, context, 0));
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_IF, 2, context, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(try_to_add(CU_GRAPH_COND_TYPE_SWITCH, 2, context, 0), CUDA_ERROR_INVALID_VALUE);
}

static void an_update_keeps_each_nodes_type_and_size(void) {
  CUgraphExecUpdateResultInfo info;
  set_up_setter();
  CUgraphExec exec = instantiate(choice_graph(CU_GRAPH_COND_TYPE_IF, 1));
  for (unsigned size = 1; size <= 2; ++size) {
    const CUgraphConditionalNodeType type =
        size == 1 ? CU_GRAPH_COND_TYPE_SWITCH : CU_GRAPH_COND_TYPE_IF;
    EXPECT(cuGraphExecUpdate(exec, choice_graph(type, size), &info),
           CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    EXPECT(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED);
  }
  OK(cuMemsetD32Async(flag, 1, 1, stream));
  OK(cuGraphLaunch(exec, stream));
  OK(cuGraphExecUpdate(exec, choice_graph(CU_GRAPH_COND_TYPE_IF, 1), &info));
  OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
  EXPECT(peek(number), 12919);
}

int main(void) {
  static const struct test tests[] = {
      TEST(each_type_of_node_chooses_its_bodies_in_each_launch),
      TEST(a_queued_loop_outlives_its_exec),
      TEST(loops_nest),
      TEST(a_default_is_restored_in_each_launch),
      TEST(a_handle_that_was_not_set_is_a_fault),
      TEST(setting_a_handle_from_outside_its_graph_is_a_fault),
      TEST(a_body_belongs_to_its_node),
      TEST(destroying_a_graph_under_its_bodys_capture_is_a_fault),
      TEST(a_body_holds_no_event_even_in_a_child),
      TEST(a_body_stays_in_its_context),
      TEST(a_nodes_parameters_are_checked),
      TEST(an_update_keeps_each_nodes_type_and_size),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
