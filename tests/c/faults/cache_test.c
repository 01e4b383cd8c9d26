/* A cache without memory: each call fails with no effect, or has exactly one. */
#include "cache/request.h"
#include "graph/capture.h"
#include "turns.h"

enum { ON_WORKER = 1, WATCHED = 2, BREAKS = 4, FORKS = 8, NESTS = 16, STRICT = 32 };

typedef struct {
  int variant;
  rln_cache *cache, *inner;
  rln_stream stream, side;
  rln_event event;
  int64_t value, scratch;
  int holds, drops;
} scene;

static void nothing(void *args) { (void)args; }

static rln_status no_work(void *context, rln_stream stream) {
  (void)context, (void)stream;
  return RLN_OK;
}

static rln_status make_object(void *context, rln_object **out_object) {
  return rln_object_create(context, NULL, out_object);
}

static rln_status keep_things(scene *self) {
  RLNI_TRY(rln_capture_hold(&self->drops, count_drop));
  self->holds++;
  rln_object *object;
  RLNI_TRY(rln_cache_allocation(self->inner, CPU, 0, make_object, self, &object));
  OK(rln_capture_set_result(object));
  rln_object_release(object);
  return RLN_OK;
}

static rln_status use_a_temporary(void *context, rln_stream stream) {
  (void)context;
  void *data;
  rln_object *owner;
  RLNI_TRY(rln_alloc(CPU, 8, &data, &owner));
  const rln_status status = rln_capture_hold(owner, rlni_object_drop);
  if (status != RLN_OK) rln_object_release(owner);
  RLNI_TRY(status);
  return rln_fill(CPU, stream, data, "12345678", 8, 1);
}

static rln_status fork_and_join(scene *self, rln_stream stream) {
  RLNI_TRY(rln_event_record(CPU, self->event, stream));
  RLNI_TRY(rln_stream_wait_event(CPU, self->side, self->event));
  RLNI_TRY(launch_add(self->side, &self->scratch, 1));
  RLNI_TRY(rln_event_record(CPU, self->event, self->side));
  return rln_stream_wait_event(CPU, stream, self->event);
}

/* Its last launch is the only one with a lasting effect, so a run that fails has none. */
static rln_status body(void *context, rln_stream stream) {
  static const char long_args[300];
  scene *self = context;
  RLNI_TRY(keep_things(self));
  RLNI_TRY(rln_launch_host(stream, nothing, long_args, sizeof long_args));
  if (self->variant & FORKS) RLNI_TRY(fork_and_join(self, stream));
  if (self->variant & BREAKS) {
    self->holds++;
    RLNI_TRY(rln_capture_break(CPU, "pause", no_work, &self->drops, count_drop));
  }
  RLNI_TRY(self->variant & NESTS ? rln_cache_run(self->inner, KEY(1), use_a_temporary, NULL, NULL)
                                 : use_a_temporary(NULL, stream));
  return launch_add(stream, &self->value, 1);
}

static rln_status name_argument(void *context, rlni_capture *capture) {
  const int64_t *value = &((scene *)context)->value;
  rlni_watch_argument(&capture->watch, (rlni_span){WORD(value), WORD(value + 1)}, true, "value", 0);
  return RLN_OK;
}

static uint32_t call(scene *self, uint64_t key, unsigned flags) {
  const rlni_hooks hooks = {.watches = self->variant & WATCHED, .prepare = name_argument};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  const int64_t before = self->value;
  const rln_status status = rlni_cache_serve(
      &(rlni_request){self->cache, KEY(key), flags, &hooks, body, self, .outcome = &outcome});
  CHECK(rln_stream_current(CPU) == self->stream);
  OK(rln_stream_synchronize(CPU, self->stream));
  if ((self->variant & STRICT) && status == RLN_NOT_REPLAYED) {
    CONTAINS(rln_last_error(), "memory");
    CHECK(self->value - before <= 1 && !outcome.result); /* the CPU runs what it records */
    return 0;
  }
  EXPECT(self->value - before, SUCCEEDS(status));
  CHECK(rln_object_data(outcome.result) == (status == RLN_OK ? self : NULL));
  rln_object_release(outcome.result);
  return outcome.how;
}

static rln_status begin(scene *self) {
  const char *const names[] = {"key"};
  const rln_cache_options options = {
      sizeof options,       self->variant & STRICT ? RLN_CACHE_STRICT : 0,
      .max_graphs = 1,      .check = 2,
      .word_name_count = 1, .word_names = names};
  RLNI_TRY(rln_cache_create(&options, &self->cache));
  RLNI_TRY(rln_cache_create(NULL, &self->inner));
  if (self->variant & FORKS) RLNI_TRY(rln_stream_create(CPU, &self->side));
  if (self->variant & FORKS) RLNI_TRY(rln_event_create(CPU, &self->event));
  if (!(self->variant & ON_WORKER)) return RLN_OK;
  RLNI_TRY(rln_stream_create(CPU, &self->stream));
  return rln_stream_set_current(CPU, self->stream, NULL);
}

static void end(scene *self) {
  rln_cache_destroy(self->cache);
  rln_cache_destroy(self->inner);
  OK(rln_stream_destroy(CPU, self->side));
  OK(rln_stream_destroy(CPU, self->stream));
  OK(rln_event_destroy(CPU, self->event));
  EXPECT(self->drops, self->holds);
}

/* Warm-up, capture, replay, check, and a precapture that evicts. */
static void live(scene *self) {
  for (int i = 0; i < 4; i++) call(self, 1, 0);
  call(self, 2, RLNI_PRECAPTURE);
  char *text;
  if (SUCCEEDS(rln_cache_explain(self->cache, &text))) CONTAINS(text, "calls were replayed\n");
  free(text);
  if (SUCCEEDS(rln_cache_to_dot(self->cache, &text))) CONTAINS(text, "}\n");
  free(text);
}

static void live_and_recover(int variant) {
  scene self = {.variant = variant};
  if (SUCCEEDS(begin(&self))) {
    live(&self);
    recover();
    for (int calls = 0; call(&self, 2, 0) != RLN_RAN_REPLAY; calls++) CHECK(calls < 10);
    EXPECT(stats_of(self.cache).mismatches, 0);
  }
  end(&self);
}

static void live_and_end(int variant) {
  scene self = {.variant = variant};
  if (SUCCEEDS(begin(&self))) {
    live(&self);
    OK(rln_cache_clear(self.cache));
  }
  end(&self);
}

static void on_both_streams(void (*scenario)(int variant), int variant) {
  fail_each_allocation(scenario, variant);
  fail_each_allocation(scenario, variant | ON_WORKER);
}

TEST(any_allocation_may_fail_and_replay_resumes) { on_both_streams(live_and_recover, 0); }
TEST(any_allocation_may_fail_in_a_watched_call) { on_both_streams(live_and_recover, WATCHED); }
TEST(any_allocation_may_fail_in_a_strict_cache) { on_both_streams(live_and_end, STRICT); }

TEST(any_allocation_may_fail_around_breaks_forks_and_nested_calls) {
  on_both_streams(live_and_recover, BREAKS | FORKS | NESTS);
}

static void see_many_keys(int variant) {
  (void)variant;
  rln_cache *cache;
  if (!SUCCEEDS(rln_cache_create(NULL, &cache))) return;
  counter x = {0};
  for (uint64_t i = 0; i < 60; i++) OK(rln_cache_run(cache, KEY(i % 20), increment, &x, NULL));
  EXPECT(x.value, 60);
  EXPECT(stats_of(cache).calls, 60);
  rln_cache_destroy(cache);
}

TEST(calls_that_need_no_memory_of_their_own_never_fail) { fail_each_allocation(see_many_keys, 0); }
