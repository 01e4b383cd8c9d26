/* Driver calls that fail or are missing, and host allocations that fail. Each gives an error or the
 * right result, and leaves nothing behind. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "fixture.h"
#include "relaunch/control.h"

static void drop(void *owner) { rln_object_release(owner); }

/* Its last launch is the only one with a lasting effect, so a run that fails has none. */
static rln_status add_through_temporaries(void *context, rln_stream stream) {
  axpy work = *(axpy *)context;
  void *data;
  rln_object *owner;
  rln_status status = rln_alloc(CUDA0, 8, &data, &owner);
  if (status) return status;
  if ((status = rln_capture_hold(owner, drop))) {
    rln_object_release(owner);
    return status;
  }
  status = rln_fill(CUDA0, stream, data, "12345678", 8, 1);
  if (!status) status = rln_copy(CUDA0, stream, data, (void *)work.x, sizeof(float));
  work.x = (CUdeviceptr)data;
  return status ? status : launch_axpy(&work, stream);
}

typedef struct {
  bool on_default_stream, with_context;
  int code; /* 0: fail a host allocation */
  uint32_t cache_flags;
} variant;

enum { NOTHING_FAILED = 77 };

/* One more launch, so that an updating cache has to replace its executable. */
static rln_status fill_and_add(void *context, rln_stream stream) {
  RLNI_TRY(rln_fill(CUDA0, stream, (void *)((axpy *)context)->x, &(float){1}, sizeof(float), 1));
  return add_through_temporaries(context, stream);
}

static int run_a_life(rln_cache *cache, axpy *work) {
  int successes = 0;
  for (uint64_t i = 0; i < 9; i++) {
    const uint64_t key = i / 5;
    const rln_call call = {sizeof call, i == 6 ? RLN_CALL_OWN_STREAM : 0, CUDA0, 0, &key, 1};
    rln_stream stream = rln_stream_current(CUDA0);
    const rln_status status = (i == 7 ? rln_cache_precapture : rln_cache_run)(
        cache, &call, key ? fill_and_add : add_through_temporaries, work, NULL);
    successes += status == RLN_OK;
    CHECK(status == RLN_OK || *rln_last_error());
    CHECK(rln_stream_current(CUDA0) == stream);
    EXPECT(standin_live("capture"), 0);
  }
  char *text;
  if (rln_cache_to_dot(cache, &text) == RLN_OK) free(text);
  return successes;
}

static void survive_failure(variant how, long nth) {
  CUcontext context = use_device(0), now;
  if (!how.on_default_stream) use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache =
      new_cache((rln_cache_options){.flags = how.cache_flags, .max_graphs = 1, .check = 2});
  if (!how.with_context) OK(cuCtxSetCurrent(NULL));
  if (how.code) standin_fail(NULL, nth, how.code);
  if (!how.code) failing_allocation = allocations + nth;
  const int successes = run_a_life(cache, &work);
  OK(rln_cache_clear(cache));
  const bool failed = how.code ? standin_fail_fired() : allocations >= failing_allocation;
  standin_fail_reset();
  failing_allocation = 0;

  OK(cuCtxGetCurrent(&now));
  CHECK(now == (how.with_context ? context : NULL));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  use_device(0);
  CHECK(successes >= 8);
  EXPECT(read_number(work.y), successes);
  for (int i = 0; i < 3; i++) CHECK(run(cache, add_through_temporaries, &work) != RLN_RAN_EAGERLY);
  EXPECT(read_number(work.y), successes + 3);
  rln_cache_destroy(cache);
  OK(rln_stream_synchronize(CUDA0, rln_stream_current(CUDA0)));
  expect_no_graphs();
  EXPECT(standin_live("memory"), 2);
  EXPECT(standin_live("event"), 0);
  CHECK(standin_live("stream") <= 1 + !how.on_default_stream); /* the library keeps one */
  exit(failed ? 0 : NOTHING_FAILED);
}

static void fail_each_in_turn(void (*survive)(variant, long), variant how) {
  for (long nth = 1;; nth++) {
    const pid_t child = fork();
    if (!child) survive(how, nth);
    int status = -1;
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOTHING_FAILED) {
      CHECK(nth > 50);
      return;
    }
    if (status) harness_fail(__FILE__, __LINE__, "with failure number %ld", nth);
  }
}

TEST(any_driver_call_may_fail_on_the_default_stream) {
  fail_each_in_turn(survive_failure, (variant){true, false, CUDA_ERROR_UNKNOWN, 0});
}

TEST(any_driver_call_may_run_out_of_memory_on_a_created_stream) {
  fail_each_in_turn(survive_failure, (variant){false, true, CUDA_ERROR_OUT_OF_MEMORY, 0});
}

TEST(any_host_allocation_may_fail) {
  fail_each_in_turn(survive_failure, (variant){true, true, 0, 0});
}

TEST(any_driver_call_may_fail_in_an_updating_cache) {
  fail_each_in_turn(survive_failure, (variant){false, false, CUDA_ERROR_UNKNOWN, RLN_CACHE_UPDATE});
}

TEST(any_host_allocation_may_fail_in_an_updating_cache) {
  fail_each_in_turn(survive_failure, (variant){true, true, 0, RLN_CACHE_UPDATE});
}

static rln_status add_in_a_branch(void *work, rln_stream stream) {
  const rln_tensor flag = flag_at(((axpy *)work)->x);
  (void)stream;
  return rln_cond(&flag, NULL, launch_axpy, launch_axpy, work);
}

/* The flag is read again after the launch, and that may fail too. */
static rln_status add_in_a_loop(void *work, rln_stream stream) {
  const rln_tensor flag = flag_at(((axpy *)work)->x);
  (void)stream;
  return rln_while_loop(&flag, NULL, 1, add_in_a_branch, work);
}

static void survive_failure_in_a_loop(variant how, long nth) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){.check = 2});
  if (how.code) standin_fail(NULL, nth, how.code);
  if (!how.code) failing_allocation = allocations + nth;
  int successes = 0;
  for (int i = 0; i < 4; i++) successes += try_run(cache, add_in_a_loop, &work) == RLN_OK;
  const bool failed = how.code ? standin_fail_fired() : allocations >= failing_allocation;
  standin_fail_reset();
  failing_allocation = 0;
  CHECK(successes >= 3 && read_number(work.y) >= (float)successes && read_number(work.y) <= 4);
  rln_cache_destroy(cache);
  OK(rln_stream_synchronize(CUDA0, NULL));
  expect_no_graphs();
  EXPECT(standin_live("memory"), 2);
  exit(failed ? 0 : NOTHING_FAILED);
}

TEST(any_driver_call_or_host_allocation_may_fail_in_a_loop) {
  fail_each_in_turn(survive_failure_in_a_loop, (variant){.code = CUDA_ERROR_UNKNOWN});
  fail_each_in_turn(survive_failure_in_a_loop, (variant){0});
}

typedef struct {
  rln_stream stream;
  rln_event event;
  rln_object *owner;
} tools;

static rln_status work_without_a_cache(tools *own, char out_text[17]) {
  char name[64], *text;
  int32_t done;
  RLNI_TRY(rln_device_name(CUDA0, name, sizeof name));
  RLNI_TRY(rln_stream_create(CUDA0, &own->stream));
  RLNI_TRY(rln_event_create(CUDA0, &own->event));
  RLNI_TRY(rln_alloc(CUDA0, 16, (void **)&text, &own->owner));
  RLNI_TRY(rln_upload(CUDA0, own->stream, text, "................", 16));
  for (size_t size = 8; size; size /= 2) {
    RLNI_TRY(rln_fill(CUDA0, own->stream, text + size, "abcdefgh", size, 1));
  }
  RLNI_TRY(rln_event_record(CUDA0, own->event, own->stream));
  RLNI_TRY(rln_stream_wait_event(CUDA0, NULL, own->event));
  RLNI_TRY(rln_event_query(CUDA0, own->event, &done));
  RLNI_TRY(rln_copy(CUDA0, NULL, text, text + 15, 1));
  RLNI_TRY(rln_event_synchronize(CUDA0, own->event));
  RLNI_TRY(rln_stream_synchronize(CUDA0, own->stream));
  return rln_download(CUDA0, NULL, out_text, text, 16);
}

static void survive_failure_without_a_cache(variant how, long nth) {
  tools own = {0};
  char text[17] = "";
  standin_fail(NULL, nth, how.code);
  if (work_without_a_cache(&own, text) == RLN_OK) {
    CONTAINS(text, "haababcdabcdefgh");
  } else {
    EXPECT(rln_last_driver_code(), how.code);
  }
  rln_object_release(own.owner);
  /* One that could not reach the device says so, and may be asked again. */
  if (rln_event_destroy(CUDA0, own.event) && standin_live("event")) {
    OK(rln_event_destroy(CUDA0, own.event));
  }
  if (rln_stream_destroy(CUDA0, own.stream) && standin_live("stream")) {
    OK(rln_stream_destroy(CUDA0, own.stream));
  }
  const bool failed = standin_fail_fired();
  standin_fail_reset();
  /* Memory that could not be freed then goes with the next. */
  void *data;
  OK(rln_alloc(CUDA0, 1, &data, &own.owner));
  rln_object_release(own.owner);
  standin_finish();
  EXPECT(standin_sticky_error(), 0);
  EXPECT(standin_live(NULL), 0);
  exit(failed ? 0 : NOTHING_FAILED);
}

TEST(any_driver_call_may_fail_for_streams_events_and_memory) {
  fail_each_in_turn(survive_failure_without_a_cache, (variant){.code = CUDA_ERROR_UNKNOWN});
}

static CUgraph child_graph;
static float *pinned;

static void do_nothing(void *unused) { (void)unused; }

static rln_status add_by_each_kind_of_node(void *context, rln_stream stream) {
  axpy work = *(axpy *)context;
  CUstreamCaptureStatus capturing;
  CUgraph parent;
  CUgraphNode node;
  OK(cuStreamGetCaptureInfo(stream, &capturing, NULL, &parent, NULL, NULL, NULL));
  if (capturing) {
    OK(cuGraphAddChildGraphNode(&node, parent, NULL, 0, child_graph));
    OK(cuStreamUpdateCaptureDependencies(stream, &node, NULL, 1, 0));
  }
  OK(cuLaunchHostFunc(stream, do_nothing, NULL));
  OK(cuMemAllocAsync(&work.x, sizeof *pinned, stream));
  OK(cuMemcpyHtoDAsync(work.x, pinned, sizeof *pinned, stream));
  OK(launch_axpy(&work, stream));
  return status_of(cuMemFreeAsync(work.x, stream));
}

static bool survive_failed_read(const char *call, long nth, axpy *work) {
  const float before = read_number(work->y);
  rln_cache *cache = new_cache((rln_cache_options){.check = 2});
  standin_fail(call, nth, CUDA_ERROR_UNKNOWN);
  for (int i = 0; i < 16; i++) run(cache, add_by_each_kind_of_node, work);
  const bool failed = standin_fail_fired();
  standin_fail_reset();
  EXPECT(read_number(work->y), before + 16);
  CHECK(stats_of(cache).checks > 0);
  EXPECT(stats_of(cache).mismatches, 0);
  rln_cache_destroy(cache);
  EXPECT(standin_live("graph") + standin_live("exec"), 1); /* the child */
  return failed;
}

TEST(any_reading_of_the_rarer_nodes_may_fail) {
  static const char *const calls[] = {"cuGraphChildGraphNodeGetGraph", "cuGraphHostNodeGetParams",
                                      "cuGraphMemAllocNodeGetParams", "cuGraphMemFreeNodeGetParams",
                                      "cuPointerGetAttributes"};
  use_device(0);
  axpy work = new_axpy();
  OK(cuGraphCreate(&child_graph, 0));
  OK(cuMemAllocHost((void **)&pinned, sizeof *pinned));
  *pinned = 1;
  const long buffers = standin_live("memory");
  for (size_t i = 0; i < RLNI_COUNT(calls); i++) {
    long nth = 1;
    while (survive_failed_read(calls[i], nth, &work)) nth++;
    CHECK(nth > 1);
    EXPECT(standin_live("memory"), buffers);
  }
}

TEST(a_failed_step_of_a_capture_is_explained_and_the_call_still_runs) {
  use_device(0);
  const char *const steps[][2] = {{"cuStreamBeginCapture", "could not begin a capture"},
                                  {"cuStreamEndCapture", "could not end a capture"},
                                  {"cuGraphInstantiateWithFlags", "could not instantiate a graph"}};
  for (int i = 0; i < 3; i++) {
    axpy work = new_axpy();
    rln_cache *cache = new_cache((rln_cache_options){0});
    standin_fail(steps[i][0], 1, CUDA_ERROR_UNKNOWN);
    for (int call = 0; call < 9; call++) run(cache, launch_axpy, &work);
    EXPECT(run(cache, launch_axpy, &work), RLN_RAN_REPLAY);
    EXPECT(read_number(work.y), 10);
    expect_explained(cache, steps[i][1]);
    rln_cache_destroy(cache);
    expect_no_graphs();
  }
}

TEST(a_failed_launch_is_the_calls_error_and_the_next_call_works) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  standin_fail("cuGraphLaunch", 1, CUDA_ERROR_INVALID_VALUE);
  standin_fail("cuGraphExecDestroy", 1, CUDA_ERROR_UNKNOWN);
  FAILS(try_run(cache, launch_axpy, &work), RLN_DRIVER_ERROR,
        "CUDA could not launch a graph: CUDA_ERROR_INVALID_VALUE (1)");
  EXPECT(rln_last_driver_code(), CUDA_ERROR_INVALID_VALUE);
  for (int i = 0; i < 3; i++) run(cache, launch_axpy, &work);
  EXPECT(read_number(work.y), 5);
  rln_cache_destroy(cache);
  expect_no_graphs();
}

TEST(after_a_fatal_error_calls_say_so_and_the_cache_can_be_dropped) {
  use_device(0);
  CUstream stream = use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, add_through_temporaries, &work);
  standin_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
  const long captures = standin_calls("cuStreamBeginCapture");
  for (int i = 0; i < 5; i++) {
    FAILS(try_run(cache, add_through_temporaries, &work), RLN_DRIVER_ERROR,
          "unusable until the process restarts");
  }
  FAILS(rln_stream_synchronize(CUDA0, stream), RLN_DRIVER_ERROR, "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT(standin_calls("cuStreamBeginCapture"), captures);
  rln_cache_destroy(cache);
  expect_no_graphs();
  EXPECT(standin_live("memory"), 2);
}

TEST(a_stream_that_is_not_the_drivers_is_an_error) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){0}, launch_axpy, &work);
  OK(cuStreamDestroy(use_new_stream()));
  FAILS(try_run(cache, launch_axpy, &work), RLN_DRIVER_ERROR, "CUDA_ERROR_INVALID_HANDLE");
  rln_cache_destroy(cache);
  expect_no_graphs();
}

TEST(calls_through_misses_hits_evictions_and_failed_captures_each_add_one) {
  use_device(0);
  use_new_stream();
  axpy work = new_axpy();
  rln_cache *cache = new_cache((rln_cache_options){.max_graphs = 3});
  for (int i = 0; i < 1000; i++) {
    if (i % 70 == 0) standin_fail("cuGraphInstantiateWithFlags", 1, CUDA_ERROR_OUT_OF_MEMORY);
    run_keyed(cache, CUDA0, i / 20 % 7, launch_axpy, &work);
  }
  EXPECT(read_number(work.y), 1000);
  const rln_stats stats = stats_of(cache);
  CHECK(stats.replays > 500 && stats.evictions > 5 && stats.failures > 5);
  rln_cache_destroy(cache);
  expect_no_graphs();
}

TEST(check_mode_compares_launch_sizes_on_a_driver_that_cannot_name_or_size_kernels) {
  setenv("STANDIN_DRIVER_VERSION", "12000", 1);
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){.check = 1}, launch_axpy, &work);
  work.blocks = 2;
  expect_mismatch(cache, launch_axpy, &work, "launch 1 (the kernel 0x");
  EXPECT(standin_calls("cuFuncGetParamInfo") + standin_calls("cuFuncGetName"), 0);
  rln_cache_destroy(cache);
}

static void keep_warning(void *text, int32_t level, const char *message) {
  if (level == RLN_LOG_WARNING) snprintf(text, 256, "%s", message);
}

TEST(a_check_that_cannot_read_the_graphs_says_so_and_uses_the_fresh_one) {
  use_device(0);
  axpy work = new_axpy();
  rln_cache *cache = captured((rln_cache_options){.check = 1}, launch_axpy, &work);
  char warning[256] = "";
  rln_set_log_callback(keep_warning, warning);
  standin_fail("cuGraphKernelNodeGetParams", 1, CUDA_ERROR_UNKNOWN);
  work.a = 5;
  EXPECT(run(cache, launch_axpy, &work), RLN_RAN_CHECK);
  EXPECT(read_number(work.y), 7);
  CONTAINS(warning, "check mode compared nothing: CUDA could not read a graph");
  rln_cache_destroy(cache);
}
