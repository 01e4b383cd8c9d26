/* Setters and whole updates of an exec. The guessed cases are left to the probe. */
#include "selftest/fixture.h"

static CUgraph graph;
static CUgraphExec exec;
static CUgraphNode node; /* the one that was captured last */

static void instantiate_capture(void) {
  graph = end();
  OK(cuGraphGetNodes(graph, &node, &(size_t){1}));
  OK(cuGraphInstantiate(&exec, graph, 0));
}

static void run(void) {
  OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
}

static CUdeviceptr words(unsigned value) {
  CUdeviceptr address;
  OK(cuMemAlloc(&address, 64));
  OK(cuMemsetD32(address, value, 16));
  OK(cuCtxSynchronize());
  return address;
}

static CUdeviceptr pinned_words(void) {
  void *address;
  OK(cuMemAllocHost(&address, 64));
  return (CUdeviceptr)address;
}

static CUcontext other_context(void) {
  CUcontext other;
  OK(cuDevicePrimaryCtxRetain(&other, 1));
  return other;
}

static CUdeviceptr foreign_words(void) {
  OK(cuCtxSetCurrent(other_context()));
  CUdeviceptr address = words(0);
  OK(cuCtxSetCurrent(context));
  return address;
}

static CUDA_KERNEL_NODE_PARAMS kernel_params(void **values) {
  return (CUDA_KERNEL_NODE_PARAMS){append_digit, 1, 1, 1, 1, 1, 1, 0, values, NULL, NULL, NULL};
}

static CUresult set_kernel(CUDA_KERNEL_NODE_PARAMS params) {
  return cuGraphExecKernelNodeSetParams(exec, node, &params);
}

static CUresult set_digit(unsigned digit) {
  return set_kernel(kernel_params((void *[]){&number, &digit}));
}

static CUDA_MEMCPY3D copy_params(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .srcDevice = from,
                         .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                         .dstDevice = to,
                         .WidthInBytes = size,
                         .Height = 1,
                         .Depth = 1};
}

static CUresult set_copy(CUDA_MEMCPY3D params) {
  return cuGraphExecMemcpyNodeSetParams(exec, node, &params, context);
}

static CUresult set_fill(CUdeviceptr to, unsigned value, size_t count) {
  const CUDA_MEMSET_NODE_PARAMS params = {to, 0, value, 4, count, 1};
  return cuGraphExecMemsetNodeSetParams(exec, node, &params, context);
}

static void start_with_kernel(void) {
  set_up();
  begin();
  OK(launch(stream, 1));
  instantiate_capture();
}

static void a_setter_spares_queued_launches_and_the_source_graph(void) {
  CUDA_KERNEL_NODE_PARAMS source;
  start_with_kernel();
  OK(cuGraphLaunch(exec, stream));
  OK(set_digit(2));
  OK(cuGraphLaunch(exec, side));
  OK(set_digit(3));
  run();
  EXPECT(peek(number), 123);
  OK(cuGraphKernelNodeGetParams(node, &source));
  EXPECT(*(unsigned *)source.kernelParams[1], 1);
  exec = instantiate(graph);
  run();
  EXPECT(peek(number), 1231);
}

static void *set_nine(void *unused) {
  OK(cuCtxSetCurrent(context));
  OK(set_digit(9));
  return unused;
}

static void set_from_another_thread(void *unused) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, set_nine, unused));
  OK(pthread_join(thread, NULL));
}

static void a_setter_spares_a_running_launch(void) {
  set_up();
  begin();
  OK(cuLaunchHostFunc(stream, set_from_another_thread, NULL));
  OK(launch(stream, 1));
  instantiate_capture();
  run();
  run();
  EXPECT(peek(number), 19);
}

static void a_kernel_is_set_from_a_packed_buffer(void) {
  start_with_kernel();
  const CUdeviceptr packed[] = {number, 7};
  size_t size = 11;
  CUDA_KERNEL_NODE_PARAMS params = kernel_params(NULL);
  params.gridDimX = 5;
  params.extra = (void *[]){CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)packed,
                            CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  EXPECT(set_kernel(params), CUDA_ERROR_INVALID_VALUE);
  size = 12;
  OK(set_kernel(params));
  params.kernelParams = (void *[]){&number, &size};
  EXPECT(set_kernel(params), CUDA_ERROR_INVALID_VALUE);
  standin_trace_start();
  run();
  EXPECT(peek(number), 7);
  CHECK(strstr(standin_trace(), "grid=5,1,1"));
}

static void a_refused_kernel_leaves_the_exec_as_it_was(void) {
  CUmodule foreign;
  start_with_kernel();
  CUDA_KERNEL_NODE_PARAMS params = kernel_params((void *[]){&number, &(unsigned){2}});
  params.gridDimX = 0;
  EXPECT(set_kernel(params), CUDA_ERROR_INVALID_VALUE);
  params.gridDimX = 1;
  OK(cuCtxSetCurrent(other_context()));
  OK(cuModuleLoadData(&foreign, ""));
  OK(cuModuleGetFunction(&params.func, foreign, "append_digit"));
  OK(cuCtxSetCurrent(context));
  EXPECT(set_kernel(params), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_kernel(kernel_params(NULL)), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_fill(number, 2, 1), CUDA_ERROR_INVALID_VALUE);
  run();
  EXPECT(peek(number), 1);
}

static void a_setter_needs_a_live_node_of_the_instantiated_graph(void) {
  CUgraph clone;
  start_with_kernel();
  CUgraphNode original = node;
  OK(cuGraphClone(&clone, graph));
  OK(cuGraphGetNodes(clone, &node, &(size_t){1}));
  EXPECT(set_digit(2), CUDA_ERROR_INVALID_VALUE);
  const CUDA_KERNEL_NODE_PARAMS late = kernel_params((void *[]){&number, &(unsigned){2}});
  OK(cuGraphAddKernelNode(&node, graph, NULL, 0, &late));
  EXPECT(set_digit(2), CUDA_ERROR_INVALID_VALUE);
  node = original;
  OK(set_digit(3));
  OK(cuGraphDestroy(graph));
  EXPECT(set_digit(2), CUDA_ERROR_INVALID_VALUE);
  run();
  EXPECT(peek(number), 3);
}

static void a_copy_may_move_within_its_kind_of_memory(void) {
  set_up();
  const CUdeviceptr from = words(4), to = words(0), other = words(5);
  begin();
  OK(cuMemcpyAsync(number, from, 4, stream));
  instantiate_capture();
  OK(cuGraphLaunch(exec, stream));
  OK(set_copy(copy_params(to, other, 8)));
  EXPECT(set_copy(copy_params(to, other, 0)), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_copy(copy_params(to, other, 68)), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_copy(copy_params(to, pinned_words(), 4)), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_copy(copy_params(foreign_words(), from, 4)), CUDA_ERROR_INVALID_VALUE);
  CUDA_MEMCPY3D rows = copy_params(to, from, 4);
  EXPECT(cuGraphExecMemcpyNodeSetParams(exec, node, &rows, NULL), CUDA_ERROR_INVALID_VALUE);
  rows.Height = 2;
  rows.srcPitch = rows.dstPitch = 8;
  EXPECT(set_copy(rows), CUDA_ERROR_INVALID_VALUE);
  run();
  CHECK(peek(number) == 4 && peek(to) == 5 && peek(to + 4) == 5 && peek(to + 8) == 0);
}

static void a_fill_may_change_only_its_address_and_value(void) {
  set_up();
  const CUdeviceptr to = words(0);
  begin();
  OK(cuMemsetD32Async(number, 4, 1, stream));
  instantiate_capture();
  OK(cuGraphLaunch(exec, stream));
  OK(set_fill(to, 5, 1));
  EXPECT(set_fill(to, 6, 2), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_fill(to, 6, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_fill(to + 1, 6, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_fill(pinned_words(), 6, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT(set_fill(foreign_words(), 6, 1), CUDA_ERROR_INVALID_VALUE);
  run();
  CHECK(peek(number) == 4 && peek(to) == 5 && peek(to + 4) == 0);
}

static void the_generic_setter_wants_zeros_in_unused_bytes(void) {
  CUgraphNodeParams params;
  start_with_kernel();
  memset(&params, 0, sizeof params);
  params.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){
      append_digit, 1, 1, 1, 1, 1, 1, 0, (void *[]){&number, &(unsigned){2}}, NULL, NULL, NULL};
  params.reserved1[28] = 1;
  EXPECT(cuGraphExecNodeSetParams(exec, node, &params), CUDA_ERROR_INVALID_VALUE);
  params.reserved1[28] = 0;
  OK(cuGraphExecNodeSetParams(exec, node, &params));
  run();
  EXPECT(peek(number), 2);
}

static CUgraphExecUpdateResultInfo info;

/* Ends the capture, and gives the reason for which the exec would not take it, or 0. */
static CUgraphExecUpdateResult update(void) {
  const CUresult status = cuGraphExecUpdate(exec, end(), &info);
  EXPECT(status, info.result ? CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE : CUDA_SUCCESS);
  return info.result;
}

static void an_update_spares_queued_launches_and_the_source_graph(void) {
  start_with_kernel();
  OK(cuGraphLaunch(exec, stream));
  OK(set_digit(9));
  begin();
  OK(launch(stream, 2));
  OK(update());
  OK(cuGraphLaunch(exec, stream));
  exec = instantiate(graph);
  run();
  EXPECT(peek(number), 121);
}

static void an_update_says_why_it_was_refused(void) {
  set_up();
  const CUdeviceptr to = words(0), pinned = pinned_words();
  begin();
  OK(launch(stream, 1));
  OK(cuMemsetD32Async(to, 1, 1, stream));
  instantiate_capture();
  begin();
  OK(launch(stream, 2));
  EXPECT(update(), CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  EXPECT(info.errorNode, NULL);
  begin();
  follow(side, stream);
  OK(launch(stream, 2));
  OK(cuMemsetD32Async(to, 2, 1, side));
  follow(stream, side);
  EXPECT(update(), CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  CHECK(info.errorNode);
  begin();
  OK(launch(stream, 2));
  OK(launch(stream, 2));
  EXPECT(update(), CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
  for (int moves = 0; moves < 2; ++moves) {
    begin();
    OK(launch(stream, 2));
    OK(cuMemsetD32Async(moves ? pinned : to, 2, moves ? 1 : 2, stream));
    EXPECT(update(), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED);
  }
  run();
  CHECK(peek(number) == 1 && peek(to) == 1);
}

static void an_update_releases_user_objects_after_the_last_launch(void) {
  CUuserObject object;
  int destroyed = 0;
  start_with_kernel();
  OK(cuUserObjectCreate(&object, &destroyed, set_flag, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  exec = instantiate(graph);
  OK(cuGraphLaunch(exec, stream));
  begin();
  OK(launch(stream, 2));
  OK(update());
  EXPECT(destroyed, 0);
  OK(cuStreamSynchronize(stream));
  EXPECT(destroyed, 1);
}

static CUresult launch_in_clusters(unsigned blocks, unsigned size) {
  CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {size, 1, 1}};
  const CUlaunchConfig config = {blocks, 1, 1, 1, 1, 1, 0, stream, &attribute, 1};
  return cuLaunchKernelEx(&config, append_digit, (void *[]){&number, &(unsigned){1}}, NULL);
}

static void a_cluster_divides_its_grid(void) {
  CUkernelNodeAttrValue value;
  set_up();
  EXPECT(launch_in_clusters(3, 2), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  begin();
  OK(launch_in_clusters(4, 2));
  instantiate_capture();
  OK(cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value));
  CHECK(value.clusterDim.x == 2 && value.clusterDim.y == 1);
  EXPECT(set_digit(2), CUDA_ERROR_INVALID_VALUE);
}

int main(void) {
  static const struct test tests[] = {
      TEST(a_setter_spares_queued_launches_and_the_source_graph),
      TEST(a_setter_spares_a_running_launch),
      TEST(a_kernel_is_set_from_a_packed_buffer),
      TEST(a_refused_kernel_leaves_the_exec_as_it_was),
      TEST(a_setter_needs_a_live_node_of_the_instantiated_graph),
      TEST(a_copy_may_move_within_its_kind_of_memory),
      TEST(a_fill_may_change_only_its_address_and_value),
      TEST(the_generic_setter_wants_zeros_in_unused_bytes),
      TEST(an_update_spares_queued_launches_and_the_source_graph),
      TEST(an_update_says_why_it_was_refused),
      TEST(an_update_releases_user_objects_after_the_last_launch),
      TEST(a_cluster_divides_its_grid),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
