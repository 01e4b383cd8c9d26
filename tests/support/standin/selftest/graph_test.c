/* Capture and graphs. The guessed error cases are left to the probe. */
#include "selftest/fixture.h"

static void a_capture_records_and_a_launch_replays(void) {
  set_up();
  begin();
  OK(launch(stream, 1));
  follow(side, stream);
  OK(launch(stream, 2));
  OK(launch(side, 3));
  follow(stream, side);
  OK(launch(stream, 4));
  CUgraphExec exec = instantiate(end());
  OK(cuCtxSynchronize());
  EXPECT(peek(number), 0);
  OK(cuGraphLaunch(exec, stream));
  OK(cuGraphLaunch(exec, side));
  OK(cuGraphExecDestroy(exec));
  OK(cuStreamSynchronize(side));
  EXPECT(peek(number), 13241324);
  EXPECT(standin_live("graph") + standin_live("exec") + standin_live("capture"), 0);
}

static void an_invalid_capture_holds_its_streams_until_it_ends(void) {
  CUgraph graph;
  CUstreamCaptureStatus status;
  set_up();
  begin();
  follow(side, stream);
  CHECK(cuStreamSynchronize(stream) != CUDA_SUCCESS);
  EXPECT(launch(side, 1), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  OK(cuStreamIsCapturing(side, &status));
  EXPECT(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  EXPECT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT(graph, NULL);
  EXPECT(standin_live("graph"), 0);
  OK(launch(side, 1));
}

static void an_injected_failure_still_ends_the_capture(void) {
  CUgraph graph;
  set_up();
  begin();
  standin_fail("cuStreamEndCapture", 1, CUDA_ERROR_UNKNOWN);
  EXPECT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_UNKNOWN);
  EXPECT(graph, NULL);
  EXPECT(standin_live("graph") + standin_live("capture"), 0);
}

static void *allocate_in_mode(void *mode) {
  CUstreamCaptureMode exchanged = *(CUstreamCaptureMode *)mode;
  CUdeviceptr address;
  OK(cuCtxSetCurrent(context));
  OK(cuThreadExchangeStreamCaptureMode(&exchanged));
  CUresult status = cuMemAlloc(&address, 4);
  OK(cuThreadExchangeStreamCaptureMode(&exchanged));
  return (void *)status;
}

static void the_two_modes_decide_which_calls_are_refused(void) {
  /* By the mode of the capture, then that of the calling thread. */
  static const int own[3][3] = {{900, 900, 0}, {900, 900, 0}, {0, 0, 0}};
  static const int other[3][3] = {{900, 0, 0}, {0, 0, 0}, {0, 0, 0}};
  set_up();
  for (CUstreamCaptureMode capture = 0; capture < 3; ++capture) {
    for (CUstreamCaptureMode caller = 0; caller < 3; ++caller) {
      pthread_t thread;
      void *status;
      CUgraph graph;
      OK(cuStreamBeginCapture(stream, capture));
      OK(pthread_create(&thread, NULL, allocate_in_mode, &caller));
      OK(pthread_join(thread, &status));
      EXPECT(status, other[capture][caller]);
      EXPECT(allocate_in_mode(&caller), own[capture][caller]);
      EXPECT(cuStreamEndCapture(stream, &graph), own[capture][caller] ? 901 : 0);
    }
  }
}

static void asking_about_the_legacy_stream_leaves_a_capture_intact(void) {
  CUstreamCaptureStatus status;
  set_up();
  OK(cuStreamCreate(&stream, 0));
  begin();
  EXPECT(cuStreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  CHECK(end());
}

static void a_child_graph_is_spliced_into_a_capture(void) {
  CUstreamCaptureStatus status;
  CUgraph outer;
  CUgraphNode node;
  const CUgraphNode *frontier;
  size_t count;
  set_up();
  begin();
  OK(launch(stream, 2));
  CUgraph inner = end();
  begin();
  OK(launch(stream, 1));
  OK(cuStreamGetCaptureInfo(stream, &status, NULL, &outer, &frontier, NULL, &count));
  OK(cuGraphAddChildGraphNode(&node, outer, frontier, count, inner));
  OK(cuStreamUpdateCaptureDependencies(stream, &node, NULL, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  OK(launch(stream, 3));
  CUgraphExec exec = instantiate(end());
  OK(cuGraphDestroy(inner));
  OK(cuGraphLaunch(exec, NULL));
  OK(cuCtxSynchronize());
  EXPECT(peek(number), 123);
  EXPECT(standin_live("graph"), 0);
}

static void a_graph_can_be_read_back(void) {
  CUgraphNode from[2], to[2];
  CUDA_MEMSET_NODE_PARAMS fill;
  CUDA_KERNEL_NODE_PARAMS kernel;
  size_t count = 2;
  char path[] = "/tmp/standin-XXXXXX", dot[512] = "";
  set_up();
  begin();
  OK(cuMemsetD32Async(number, 5, 1, stream));
  OK(launch(stream, 7));
  CUgraph graph = end();
  OK(cuGraphGetEdges(graph, from, to, NULL, &count));
  CHECK(count == 1 && !from[1] && !to[1]);
  OK(cuGraphMemsetNodeGetParams(from[0], &fill));
  CHECK(fill.dst == number && fill.value == 5);
  EXPECT(cuGraphKernelNodeGetParams(from[0], &kernel), CUDA_ERROR_INVALID_VALUE);
  OK(cuGraphKernelNodeGetParams(to[0], &kernel));
  CHECK(kernel.func == append_digit && *(unsigned *)kernel.kernelParams[1] == 7);
  int file = mkstemp(path);
  OK(cuGraphDebugDotPrint(graph, path, 1));
  CHECK(read(file, dot, sizeof dot - 1) > 0 && strstr(dot, "append_digit") && strstr(dot, "->"));
  OK(unlink(path));
}

static void graph_memory_must_be_freed_before_the_next_launch(void) {
  CUdeviceptr scratch;
  set_up();
  begin();
  OK(cuMemAllocAsync(&scratch, 4, stream));
  OK(cuMemsetD32Async(scratch, 6, 1, stream));
  CUgraphExec exec = instantiate(end());
  OK(cuGraphLaunch(exec, stream));
  EXPECT(cuGraphLaunch(exec, stream), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFreeAsync(scratch, stream));
  OK(cuGraphLaunch(exec, stream));
  OK(cuGraphExecDestroy(exec));
  OK(cuStreamSynchronize(stream));
  EXPECT(peek(scratch), 6);
  EXPECT(standin_live("memory"), 2);
  OK(cuMemFree(scratch));
  EXPECT(standin_live("memory"), 1);
}

static void a_graph_that_frees_its_memory_can_be_relaunched(void) {
  CUdeviceptr scratch;
  set_up();
  begin();
  OK(cuMemAllocAsync(&scratch, 4, stream));
  OK(launch_at(scratch, stream, 1));
  OK(cuMemFreeAsync(scratch, stream));
  CUgraphExec exec = instantiate(end());
  for (int i = 0; i < 3; ++i) OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
  EXPECT(standin_live("memory"), 1);
  OK(launch_at(scratch, stream, 1));
  EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void external_events_order_a_graph_with_other_work(void) {
  CUevent done;
  set_up();
  OK(cuEventCreate(&done, 0));
  begin();
  OK(cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_EXTERNAL));
  OK(launch(stream, 2));
  OK(cuEventRecordWithFlags(done, stream, CU_EVENT_RECORD_EXTERNAL));
  CUgraphExec exec = instantiate(end());
  OK(launch(side, 1));
  OK(cuEventRecord(event, side));
  OK(cuGraphLaunch(exec, stream));
  OK(cuEventSynchronize(done));
  EXPECT(peek(number), 12);
}

static void a_user_object_outlives_the_last_launch(void) {
  CUuserObject object;
  int destroyed = 0;
  set_up();
  begin();
  CUgraph graph = end();
  OK(cuUserObjectCreate(&object, &destroyed, set_flag, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec exec = instantiate(graph);
  OK(cuGraphLaunch(exec, stream));
  OK(cuGraphExecDestroy(exec));
  EXPECT(destroyed, 0);
  OK(cuStreamSynchronize(stream));
  EXPECT(destroyed, 1);
}

int main(void) {
  static const struct test tests[] = {
      TEST(a_capture_records_and_a_launch_replays),
      TEST(an_invalid_capture_holds_its_streams_until_it_ends),
      TEST(an_injected_failure_still_ends_the_capture),
      TEST(the_two_modes_decide_which_calls_are_refused),
      TEST(asking_about_the_legacy_stream_leaves_a_capture_intact),
      TEST(a_child_graph_is_spliced_into_a_capture),
      TEST(a_graph_can_be_read_back),
      TEST(graph_memory_must_be_freed_before_the_next_launch),
      TEST(a_graph_that_frees_its_memory_can_be_relaunched),
      TEST(external_events_order_a_graph_with_other_work),
      TEST(a_user_object_outlives_the_last_launch),
  };
  return run_tests(tests, sizeof tests / sizeof *tests);
}
