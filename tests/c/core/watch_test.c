/* Noticing host code, as the front ends that know a call's buffers ask for it. */
#include <unistd.h>

#include "cache/request.h"
#include "fixture.h"
#include "graph/launch.h"

typedef struct {
  int64_t x, amount;
  bool host_writes;
} scene;

static rlni_span span_of(const int64_t *value) { return (rlni_span){WORD(value), WORD(value + 1)}; }

static rln_status name_argument(void *context, rlni_capture *capture) {
  rlni_watch_argument(&capture->watch, span_of(&((scene *)context)->x), true, "argument 'x'", 0);
  return RLN_OK;
}

static uint32_t run_watched(rln_cache *cache, rln_body body, scene *self) {
  static const rlni_hooks watching = {.watches = true, .prepare = name_argument};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rlni_cache_serve(
      &(rlni_request){cache, KEY(1), 0, &watching, body, self, .outcome = &outcome}));
  OK(rln_stream_synchronize(CPU, rln_stream_current(CPU)));
  return outcome.how;
}

static void add_one(void *value) { ++**(int64_t **)value; }

/* A kernel that says which buffer it uses, and with what scalar. */
static rln_status launch_on(rln_stream stream, int64_t *value, int64_t scalar) {
  const rlni_host_launch launch = {add_one, (void *)&value, sizeof value, .keep = NULL};
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return rlni_host_submit(RLNI_RUN, stream, &launch, &launch);
  const unsigned action = rlni_capture_admit(capture, CPU, stream, "add_one", NULL);
  rlni_watch_use(&capture->watch, 1, span_of(value), true, NULL);
  rlni_watch_scalar(&capture->watch, 2, RLNI_TRACE_INT, (uint64_t)scalar);
  OK(rlni_host_submit(action, stream, &launch, &launch));
  rlni_watch_written(&capture->watch, span_of(value), stream != NULL);
  return RLN_OK;
}

static rln_status launch_twice(void *context, rln_stream stream) {
  scene *self = context;
  OK(launch_on(stream, &self->x, self->amount));
  self->x += self->host_writes;
  return launch_on(stream, &self->x, 0);
}

TEST(a_host_write_between_launches_refuses_the_key_for_good) {
  for (int host_writes = 0; host_writes < 2; host_writes++) {
    rln_cache *cache = CACHE();
    scene self = {.host_writes = host_writes};
    for (int i = 0; i < 100; i++) run_watched(cache, launch_twice, &self);
    EXPECT(self.x, 100 * (2 + host_writes));
    EXPECT(stats_of(cache).replays, host_writes ? 0 : 98);
    EXPECT(stats_of(cache).failures, host_writes);
    if (host_writes) CONTAINS(explained(cache), "host code wrote to argument 'x'");
    rln_cache_destroy(cache);
  }
}

TEST(a_scalar_that_differs_from_the_warm_ups_refuses_the_capture) {
  rln_cache *cache = CACHE();
  scene self = {0};
  EXPECT(run_watched(cache, launch_twice, &self), RLN_RAN_WARM_UP);
  self.amount = 5;
  EXPECT(run_watched(cache, launch_twice, &self), RLN_RAN_EAGERLY);
  CONTAINS(explained(cache), "launch 1 (add_one), argument 2: was 0, now 5");
  EXPECT(self.x, 4);
  rln_cache_destroy(cache);
}

static void add_one_late(void *value) {
  usleep(5000);
  add_one(value);
}

static rln_status queue_slow_work(void *context, rln_stream stream) {
  int64_t *value = &((scene *)context)->x;
  return rln_launch_host(stream, add_one_late, (void *)&value, sizeof value);
}

static rln_status break_then_launch(void *context, rln_stream stream) {
  OK(rln_capture_break(CPU, "queue", queue_slow_work, context, NULL));
  usleep(20000); /* lets work that is still queued land between two looks at the buffer */
  return launch_on(stream, &((scene *)context)->x, 0);
}

TEST(work_that_a_break_queues_is_not_taken_for_host_code) {
  rln_stream stream = new_stream();
  OK(rln_stream_set_current(CPU, stream, NULL));
  rln_cache *cache = CACHE(.flags = RLN_CACHE_STRICT);
  scene self = {0};
  EXPECT(run_watched(cache, break_then_launch, &self), RLN_RAN_WARM_UP);
  EXPECT(run_watched(cache, break_then_launch, &self), RLN_RAN_CAPTURE);
  EXPECT(run_watched(cache, break_then_launch, &self), RLN_RAN_REPLAY);
  EXPECT(self.x, 6);
  rln_cache_destroy(cache);
  OK(rln_stream_destroy(CPU, stream));
}

/* With `amount` set, it declares the use before any launch, as a front end may. */
static rln_status use_a_temporary(void *context, rln_stream stream) {
  const scene *self = context;
  void *data;
  rln_object *owner;
  OK(rln_alloc(CPU, sizeof(int64_t), &data, &owner));
  if (self->host_writes) *(int64_t *)data = 7;
  if (self->amount) rlni_watch_use(&rlni_thread.capture->watch, 1, span_of(data), true, owner);
  OK(launch_on(stream, data, 0));
  rln_object_release(owner);
  return RLN_OK;
}

TEST(a_temporary_that_the_host_filled_refuses_the_capture) {
  const char *const reasons[] = {NULL, "host code computed argument 1 of add_one",
                                 "host code computed argument 1 of the function"};
  for (int i = 0; i < 3; i++) {
    rln_cache *cache = CACHE();
    scene self = {.host_writes = i > 0, .amount = i > 1};
    run_watched(cache, use_a_temporary, &self);
    EXPECT(run_watched(cache, use_a_temporary, &self), i ? RLN_RAN_EAGERLY : RLN_RAN_CAPTURE);
    if (i) CONTAINS(explained(cache), reasons[i]);
    rln_cache_destroy(cache);
  }
}
