/* A cache that records each call, and has the driver update one executable in place. */
#include <pthread.h>
#include <stdlib.h>

#include "fixture.h"
#include "relaunch/call.h"

static rln_cache *updating(rln_cache_options options) {
  options.flags |= RLN_CACHE_UPDATE;
  return new_cache(options);
}

typedef struct {
  axpy work;
  int launches;
  float expected;
} engine;

static engine new_engine(void) {
  use_device(0);
  use_new_stream();
  return (engine){new_axpy(), 1, 0};
}

static rln_status launch_all(void *context, rln_stream stream) {
  engine *self = context;
  rln_status status = RLN_OK;
  for (int i = 0; i < self->launches && !status; i++) status = launch_axpy(&self->work, stream);
  return status;
}

/* Each call has another grid, scalar and key. */
static uint32_t step(rln_cache *cache, engine *self, rln_body body) {
  self->work.blocks = self->work.blocks % 7 + 1;
  self->work.a = self->work.a == 1 ? 2 : 1;
  self->expected += (float)self->launches * (float)self->work.blocks * self->work.a;
  return run_keyed(cache, CUDA0, (uint64_t)self->expected, body, self);
}

static rln_cache *after_two_steps(rln_cache_options options, engine *self, rln_body body) {
  rln_cache *cache = updating(options);
  EXPECT(step(cache, self, body), RLN_RAN_WARM_UP);
  EXPECT(step(cache, self, body), RLN_RAN_CAPTURE);
  return cache;
}

/* Also checks that the lines of the explanation add up to the calls. */
static void finish(rln_cache *cache, const engine *self) {
  char *text;
  OK(rln_cache_explain(cache, &text));
  unsigned long long counted = stats_of(cache).replays;
  for (const char *at = text; *at; at++) counted += *at == '\n' ? strtoull(at, NULL, 10) : 0;
  EXPECT(counted, stats_of(cache).calls);
  free(text);
  EXPECT(read_number(self->work.y), self->expected);
  rln_cache_destroy(cache);
  expect_no_graphs();
}

TEST(launches_whose_sizes_change_are_instantiated_once) {
  engine self = new_engine();
  self.launches = 20;
  rln_cache *cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  for (int i = 0; i < 200; i++) EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  ON_STANDIN(EXPECT(standin_calls("cuGraphInstantiateWithFlags"), 1));
  ON_STANDIN(EXPECT(standin_calls("cuGraphLaunch"), 201));
  ON_STANDIN(CHECK(standin_live("graph") <= 4 && standin_live("event") <= 4));
  char *drawing;
  OK(rln_cache_to_dot(cache, &drawing));
  CONTAINS(drawing, "g1_18 -> g1_19");
  free(drawing);
  finish(cache, &self);
}

TEST(a_refused_update_is_followed_by_a_new_executable) {
  engine self = new_engine();
  rln_cache *cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  self.launches = 2;
  EXPECT(step(cache, &self, launch_all), RLN_RAN_CAPTURE);
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  expect_explained(cache,
                   "among the captures, 1 call: the executable could not be updated: the "
                   "launches changed in number");
  const rln_stats stats = stats_of(cache);
  CHECK(stats.captures == 2 && stats.replays == 1 && stats.graphs == 1 && !stats.failures);
  finish(cache, &self);
}

static rln_cache *after_changing_in_number(uint32_t flags, engine *self, int period) {
  rln_cache *cache = updating((rln_cache_options){.flags = flags});
  for (int i = 0; i < 300; i++) {
    self->launches = 1 + i / period % 2;
    step(cache, self, launch_all);
  }
  return cache;
}

TEST(calls_that_can_seldom_update_run_eagerly_until_they_settle) {
  engine self = new_engine();
  rln_cache *cache = after_changing_in_number(0, &self, 2);
  CHECK(stats_of(cache).captures <= 15);
  expect_explained(cache, "few calls can update the executable");
  for (int i = 0; i < 260; i++) step(cache, &self, launch_all);
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  finish(cache, &self);
}

TEST(executables_that_pay_for_themselves_are_always_replaced) {
  engine self = new_engine();
  rln_cache *cache = after_changing_in_number(0, &self, 20);
  CHECK(stats_of(cache).captures == 15 && stats_of(cache).eager == 1);
  finish(cache, &self);
}

TEST(a_strict_cache_replaces_its_executable_however_often) {
  engine self = new_engine();
  rln_cache *cache = after_changing_in_number(RLN_CACHE_STRICT, &self, 5);
  CHECK(stats_of(cache).captures == 60 && stats_of(cache).eager == 1);
  finish(cache, &self);
}

static rln_status launch_and_wait(void *context, rln_stream stream) {
  const rln_status status = launch_all(context, stream);
  return status ? status : status_of(cuStreamSynchronize(stream));
}

TEST(a_call_that_cannot_be_recorded_runs_once_and_leaves_the_executable) {
  engine self = new_engine();
  rln_cache *cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  EXPECT(step(cache, &self, launch_and_wait), RLN_RAN_EAGERLY);
  for (int i = 0; i < 4; i++) EXPECT(step(cache, &self, launch_all), RLN_RAN_EAGERLY);
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  EXPECT(stats_of(cache).failures, 1);
  finish(cache, &self);
}

TEST(a_strict_cache_fails_only_the_call_that_cannot_be_recorded) {
  engine self = new_engine();
  rln_cache *cache =
      after_two_steps((rln_cache_options){.flags = RLN_CACHE_STRICT}, &self, launch_all);
  FAILS(try_run(cache, launch_and_wait, &self), RLN_NOT_REPLAYED, "is strict");
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  finish(cache, &self);
}

static rln_status launch_and_cancel(void *context, rln_stream stream) {
  OK(launch_all(context, stream));
  return RLN_CANCELLED;
}

TEST(a_cancelled_or_empty_recording_has_no_effect) {
  engine self = new_engine();
  rln_cache *cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  EXPECT(try_run(cache, launch_and_cancel, &self), RLN_CANCELLED);
  self.launches = 0;
  EXPECT(step(cache, &self, launch_all), RLN_RAN_EAGERLY);
  self.launches = 1;
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  EXPECT(self.work.host_runs, 4);
  finish(cache, &self);
}

TEST(a_precaptured_executable_is_updated_under_the_seal) {
  engine self = new_engine();
  rln_cache *cache = updating((rln_cache_options){0});
  rln_cache_seal(cache);
  EXPECT(step(cache, &self, launch_all), RLN_RAN_EAGERLY);
  const rln_call call = {.struct_size = sizeof call, .device = CUDA0};
  for (int i = 0; i < 2; i++) {
    OK(rln_cache_precapture(cache, &call, launch_all, &self, NULL));
    self.expected += (float)self.work.blocks * self.work.a;
    EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  }
  EXPECT(stats_of(cache).calls, 5);
  finish(cache, &self);
}

static rln_cache *shared_cache;

static void *clear_cache(void *unused) {
  OK(rln_cache_clear(shared_cache));
  return unused;
}

static rln_status clear_from_another_thread(void *context, rln_stream stream) {
  on_another_thread(clear_cache, NULL);
  return launch_all(context, stream);
}

TEST(a_recording_that_outlives_its_entry_is_launched_and_not_kept) {
  engine self = new_engine();
  shared_cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  EXPECT(step(shared_cache, &self, clear_from_another_thread), RLN_RAN_CAPTURE);
  EXPECT(stats_of(shared_cache).graphs, 0);
  EXPECT(step(shared_cache, &self, launch_all), RLN_RAN_WARM_UP);
  finish(shared_cache, &self);
}

static rln_status call_again(void *context, rln_stream stream) {
  (void)stream;
  return try_run(shared_cache, launch_all, context);
}

static rln_status launch_and_reenter(void *context, rln_stream stream) {
  OK(launch_all(context, stream));
  return rln_capture_break(CUDA0, "call again", call_again, context, NULL);
}

TEST(a_break_that_calls_its_own_cache_runs_eagerly) {
  engine self = new_engine();
  shared_cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  EXPECT(step(shared_cache, &self, launch_and_reenter), RLN_RAN_UPDATE);
  self.expected += (float)self.work.blocks * self.work.a;
  expect_explained(shared_cache, "1 call: the graph, or its pool, was in use");
  finish(shared_cache, &self);
}

TEST(a_call_again_a_recording_joins_it) {
  engine self = new_engine();
  shared_cache = updating((rln_cache_options){0});
  rln_cache *outer = after_two_steps((rln_cache_options){0}, &self, call_again);
  EXPECT(step(outer, &self, call_again), RLN_RAN_UPDATE);
  expect_explained(shared_cache, "2 calls: ran into a capture");
  rln_cache_destroy(outer);
  finish(shared_cache, &self);
}

TEST(executables_stay_within_the_caps) {
  engine self = new_engine();
  rln_cache *cache = updating((rln_cache_options){.max_graphs = 2, .max_bytes = 1 << 20});
  for (uint64_t i = 0; i < 30; i++, self.expected++) {
    OK(rln_cache_run(cache, &(rln_call){sizeof(rln_call), 0, CUDA0, i % 3, NULL, 0}, launch_all,
                     &self, NULL));
  }
  CHECK(stats_of(cache).graphs == 2 && stats_of(cache).captures == 2);
  self.launches = 200;
  self.work.host_runs = 0;
  EXPECT(step(cache, &self, launch_all), RLN_RAN_EAGERLY);
  EXPECT(self.work.host_runs, 200);
  expect_explained(cache, "over budget");
  CHECK(stats_of(cache).bytes <= 1 << 20);
  finish(cache, &self);
}

static rln_status launch_typed(void *context, rln_stream stream, const rln_argument *arguments) {
  axpy work = ((engine *)context)->work;
  work.x = (CUdeviceptr)arguments[0].as.tensor->data;
  work.a = (float)arguments[1].as.real;
  rln_object *result;
  OK(rln_object_create(arguments[0].as.tensor->data, NULL, &result));
  OK(rln_capture_set_result(result));
  rln_object_release(result);
  return launch_axpy(&work, stream);
}

TEST(typed_arguments_change_freely_and_each_call_has_its_own_result) {
  engine self = new_engine();
  rln_cache *cache = updating((rln_cache_options){0});
  rln_object *results[6];
  for (int i = 0; i < 6; i++) {
    const rln_tensor x = {(void *)new_number((float)i), CUDA0, .dtype = {2, 32, 1}};
    const rln_argument arguments[] = {{RLN_ARGUMENT_TENSOR, 0, {.tensor = &x}},
                                      {RLN_ARGUMENT_REAL, 0, {.real = i + 1}}};
    const rln_typed_call call = {sizeof call, .arguments = arguments, .argument_count = 2};
    rln_outcome outcome = {.struct_size = sizeof outcome};
    OK(rln_cache_call(cache, &call, launch_typed, &self, &outcome));
    self.expected += (float)(i * (i + 1));
    results[i] = outcome.result;
    CHECK(results[i] && (!i || results[i] != results[i - 1]));
  }
  for (int i = 0; i < 6; i++) rln_object_release(results[i]);
  EXPECT(stats_of(cache).replays, 4);
  finish(cache, &self);
}

static _Atomic int drops;
static _Atomic bool is_blocked, may_finish;

static void count_drop(void *unused) {
  (void)unused;
  drops++;
}

static void *synchronize(void *stream) {
  use_device(0);
  OK(cuStreamSynchronize(stream));
  return NULL;
}

static void block(void *unused) {
  (void)unused;
  is_blocked = true;
  while (!may_finish) sched_yield();
}

static rln_status hold_and_launch(void *context, rln_stream stream) {
  OK(rln_capture_hold(NULL, count_drop));
  return launch_all(context, stream);
}

TEST(holds_last_until_their_own_launch_has_ended_and_do_not_pile_up) {
  engine self = new_engine();
  rln_cache *cache = after_two_steps((rln_cache_options){0}, &self, launch_all);
  rln_stream stream = rln_stream_current(CUDA0);
  pthread_t waiter;
  OK(cuLaunchHostFunc(stream, block, NULL));
  OK(pthread_create(&waiter, NULL, synchronize, stream));
  while (!is_blocked) sched_yield();
  for (int i = 0; i < 5; i++) EXPECT(step(cache, &self, hold_and_launch), RLN_RAN_UPDATE);
  for (int i = 0; i < 95; i++) step(cache, &self, launch_all);
  EXPECT(drops, 0);
  ON_STANDIN(CHECK(standin_live("graph") <= 66));
  expect_explained(cache, "were still to be destroyed");
  may_finish = true;
  OK(pthread_join(waiter, NULL));
  OK(cuStreamSynchronize(stream));
  step(cache, &self, launch_all);
  EXPECT(drops, 5);
  EXPECT(step(cache, &self, launch_all), RLN_RAN_UPDATE);
  finish(cache, &self);
}
