/* Captures that break, and captures that others are making. */
#include "fixture.h"
#include "graph/backend.h"

static void expect_refused(rln_body body, axpy *work, int calls, const char *reason) {
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (int i = 0; i < calls; i++) CHECK(run(cache, body, work) <= RLN_RAN_WARM_UP);
  EXPECT(read_number(work->y), calls);
  CHECK(stats_of(cache).failures <= 8);
  expect_explained(cache, reason);
  expect_no_graphs();
  rln_cache_destroy(cache);
}

static rln_status add_and_fail_if_captured(void *context, rln_stream stream) {
  CUstreamCaptureStatus capturing;
  OK(cuStreamIsCapturing(stream, &capturing));
  if (capturing) OK(launch_axpy(context, stream));
  return capturing || ((axpy *)context)->host_runs ? status_of(CUDA_ERROR_UNKNOWN) : RLN_OK;
}

TEST(a_thousand_bodies_that_fail_during_capture_leave_nothing) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){0});
  for (uint64_t key = 0; key < 1000; key++) {
    work.host_runs = 0;
    run_keyed(cache, CUDA0, key, add_and_fail_if_captured, &work);
    const rln_call call = {sizeof call, 0, CUDA0, 0, &key, 1};
    FAILS(rln_cache_run(cache, &call, add_and_fail_if_captured, &work, NULL),
          RLN_USER_STATUS + CUDA_ERROR_UNKNOWN, "the body's own error");
    CHECK(!rln_stream_current(CUDA0));
    expect_no_graphs();
  }
  ON_STANDIN(EXPECT(standin_calls("cuStreamBeginCapture"), 1000));
  ON_STANDIN(EXPECT(standin_live("stream"), 1));
  ON_STANDIN(EXPECT(standin_live("event"), 0));
  EXPECT(read_number(work.y), 0);
  rln_cache_destroy(cache);
}

static rln_status add_and_synchronize(void *context, rln_stream stream) {
  OK(launch_axpy(context, stream));
  return status_of(cuStreamSynchronize(stream));
}

static rln_status add_and_ignore_a_failed_wait(void *context, rln_stream stream) {
  OK(launch_axpy(context, stream));
  cuCtxSynchronize();
  return RLN_OK;
}

static rln_status add_and_allocate(void *context, rln_stream stream) {
  CUdeviceptr address;
  OK(launch_axpy(context, stream));
  return status_of(cuMemAlloc(&address, 4) ?: cuMemFree(address));
}

TEST(a_body_that_makes_a_forbidden_call_runs_once_and_is_seldom_retried) {
  use_device(0);
  const rln_body bodies[] = {add_and_synchronize, add_and_ignore_a_failed_wait, add_and_allocate};
  for (int i = 0; i < 3; i++) {
    axpy work = new_axpy();
    expect_refused(bodies[i], &work, 2000, "an earlier call broke the capture, such as a sync");
  }
}

TEST(relaxed_mode_lets_a_body_allocate) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache_destroy(
      captured((rln_cache_options){.capture_mode = RLN_CAPTURE_RELAXED}, add_and_allocate, &work));
  EXPECT(read_number(work.y), 2);
}

TEST(a_strict_cache_gives_the_drivers_code) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){.flags = RLN_CACHE_STRICT});
  run(cache, add_and_synchronize, &work);
  FAILS(try_run(cache, add_and_synchronize, &work), RLN_NOT_REPLAYED,
        "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED (901)");
  EXPECT(rln_last_driver_code(), 901);
  EXPECT(read_number(work.y), 1);
  rln_cache_destroy(cache);
}

static CUresult neighbours_result;

static void *allocate_and_copy(void *unused) {
  CUdeviceptr address;
  use_device(0);
  neighbours_result = cuMemAlloc(&address, 4) ?: cuMemcpyHtoD(address, "abc", 4) ?: cuMemFree(address);
  return unused;
}

static void *use_the_library(void *unused) {
  void *data;
  rln_object *owner;
  char text[4];
  OK(rln_alloc(CUDA0, 4, &data, &owner));
  OK(rln_upload(CUDA0, NULL, data, "abc", 4));
  OK(rln_download(CUDA0, NULL, text, data, 4));
  OK(rln_stream_synchronize(CUDA0, NULL));
  CONTAINS(text, "abc");
  rln_object_release(owner);
  return unused;
}

static void *(*neighbour)(void *);

static rln_status add_beside_a_neighbour(void *context, rln_stream stream) {
  OK(launch_axpy(context, stream));
  on_another_thread(neighbour, NULL);
  return RLN_OK;
}

TEST(another_thread_may_allocate_and_copy_during_a_capture) {
  use_device(0);
  axpy work = new_axpy();
  neighbour = allocate_and_copy;
  rln_cache_destroy(captured((rln_cache_options){0}, add_beside_a_neighbour, &work));
  OK(neighbours_result);
  EXPECT(read_number(work.y), 2);
}

TEST(global_mode_refuses_another_threads_allocation_but_not_the_librarys) {
  use_device(0);
  axpy work = new_axpy();
  const rln_cache_options global = {.capture_mode = RLN_CAPTURE_GLOBAL};
  neighbour = use_the_library;
  rln_cache *cache = captured(global, add_beside_a_neighbour, &work);
  OK(rln_cache_clear(cache));
  ON_STANDIN(EXPECT(standin_live("memory"), 2));
  neighbour = allocate_and_copy;
  run(cache, add_beside_a_neighbour, &work);
  EXPECT(run(cache, add_beside_a_neighbour, &work), RLN_RAN_EAGERLY);
  EXPECT(read_number(work.y), 4);
  rln_cache_destroy(cache);
}

static void finish_and_launch(CUstream stream, int launches) {
  CUgraph graph;
  CUgraphExec exec;
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiate(&exec, graph, 0));
  for (int i = 0; i < launches; i++) OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
  OK(cuGraphExecDestroy(exec));
  OK(cuGraphDestroy(graph));
}

TEST(a_cached_key_is_recorded_into_another_librarys_capture) {
  use_device(0);
  CUstream stream = use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT(run(cache, launch_axpy, &work), RLN_RAN_NESTED);
  EXPECT(rln_cache_clear(cache), RLN_INVALID_STATE);
  finish_and_launch(stream, 3);
  EXPECT(run(cache, launch_axpy, &work), RLN_RAN_REPLAY);
  EXPECT(read_number(work.y), 6);
  rln_cache_destroy(cache);
}

TEST(a_cache_dropped_during_another_librarys_capture_is_destroyed_afterwards) {
  use_device(0);
  CUstream stream = use_new_stream();
  axpy work = new_axpy();
  void *data;
  rln_object *owner;
  OK(rln_alloc(CUDA0, 4, &data, &owner));
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(launch_axpy(&work, stream));
  rln_cache_destroy(cache);
  rln_object_release(owner);
  ON_STANDIN(EXPECT(standin_live("exec"), 1));
  finish_and_launch(stream, 1);
  OK(rln_stream_synchronize(CUDA0, stream));
  expect_no_graphs();
  ON_STANDIN(EXPECT(standin_live("memory"), 2));
  EXPECT(read_number(work.y), 3);
}

TEST(housekeeping_spares_another_librarys_capture_on_a_stream_that_is_not_current) {
  use_device(0);
  use_new_stream();
  axpy work = new_axpy();
  CUstream blocking;
  void *data;
  rln_object *owner;
  int32_t capturing;
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  OK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(launch_axpy(&work, blocking));
  OK(rln_stream_is_capturing(CUDA0, NULL, &capturing));
  CHECK(!capturing);
  rln_cache_destroy(captured((rln_cache_options){0}, launch_axpy, &work));
  OK(rln_alloc(CUDA0, 4, &data, &owner));
  rln_object_release(owner);
  finish_and_launch(blocking, 1);
  EXPECT(read_number(work.y), 3);
  OK(rln_alloc(CUDA0, 4, &data, &owner));
  rln_object_release(owner);
  ON_STANDIN(EXPECT(standin_live("memory"), 2));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static CUstream side;
static CUevent event;

static rln_status fork_and_add(void *context, rln_stream stream) {
  OK(cuEventRecord(event, stream));
  OK(cuStreamWaitEvent(side, event, 0));
  return launch_axpy(context, side);
}

TEST(a_fork_that_is_never_joined_is_named_and_both_streams_work) {
  use_device(0);
  side = use_new_stream();
  CUstream stream = use_new_stream();
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  axpy work = new_axpy();
  expect_refused(fork_and_add, &work, 5, "forked to another stream, and never joined it");
  OK(add_and_synchronize(&work, side));
  OK(add_and_synchronize(&work, stream));
  EXPECT(read_number(work.y), 7);
}

static CUdeviceptr last_allocation;

static rln_status add_and_keep_an_allocation(void *context, rln_stream stream) {
  OK(cuMemAllocAsync(&last_allocation, 4, stream));
  return launch_axpy(context, stream);
}

TEST(a_graph_that_allocates_and_never_frees_is_refused) {
  use_device(0);
  axpy work = new_axpy();
  expect_refused(add_and_keep_an_allocation, &work, 30, "never frees it");
}

enum { MEGABYTE = 1 << 20 };

static rln_status add_through_an_allocation(void *context, rln_stream stream) {
  axpy work = *(axpy *)context;
  const CUdeviceptr input = work.x;
  OK(cuMemAllocAsync(&work.x, MEGABYTE, stream));
  OK(cuMemcpyAsync(work.x, input, sizeof(float), stream));
  OK(launch_axpy(&work, stream));
  return status_of(cuMemFreeAsync(work.x, stream));
}

TEST(a_graph_that_frees_what_it_allocates_replays_in_flat_memory_and_is_charged_for_it) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){.check = 2500}, add_through_an_allocation, &work);
  for (int i = 2; i < 10000; i++) run(cache, add_through_an_allocation, &work);
  EXPECT(read_number(work.y), 10000);
  ON_STANDIN(EXPECT(standin_live("memory"), 2));
  const rln_stats stats = stats_of(cache);
  CHECK(stats.replays == 9998 && stats.checks == 3 && stats.mismatches == 0);
  EXPECT(stats.bytes >> 10, 1024 + 16 + 4 * 8);
  rln_cache_destroy(cache);
}

static float *host_input;

static rln_status upload_and_add(void *context, rln_stream stream) {
  OK(cuMemcpyHtoDAsync(((axpy *)context)->x, host_input, sizeof(float), stream));
  return launch_axpy(context, stream);
}

TEST(a_copy_from_pageable_memory_is_refused_and_one_from_pinned_memory_is_replayed) {
  use_device(0);
  axpy work = new_axpy();
  host_input = &(float){1};
  expect_refused(upload_and_add, &work, 4, "pageable host memory");
  OK(cuMemAllocHost((void **)&host_input, sizeof(float)));
  *host_input = 1;
  rln_cache *cache = captured((rln_cache_options){0}, upload_and_add, &work);
  EXPECT(read_number(work.y), 6);
  *host_input = 10;
  EXPECT(run(cache, upload_and_add, &work), RLN_RAN_REPLAY);
  EXPECT(read_number(work.y), 16);
  rln_cache_destroy(cache);
}

TEST(an_adopted_graph_is_launched_and_left_to_its_framework) {
  use_device(0);
  CUstream stream = use_new_stream();
  axpy work = new_axpy();
  rlni_open_device open;
  OK(rlni_device_open(CUDA0, &open));
  for (size_t launches = 0; launches <= 2; launches += 2) {
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (size_t i = 0; i < launches; i++) OK(launch_axpy(&work, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    rlni_recorded recorded = {0};
    OK(open.backend->adopt(graph, exec, &recorded));
    EXPECT(recorded.launches, launches);
    EXPECT(recorded.exec != NULL, launches != 0);
    if (recorded.exec) {
      OK(open.backend->launch(recorded.exec, stream));
      open.backend->destroy(recorded.exec);
    }
    EXPECT(read_number(work.y), launches);
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
  }
  rlni_device_close(&open, RLN_OK);
}
