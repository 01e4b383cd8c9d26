/* A cache that records each call. Whether or not the device can update an executable, each call has
 * the effect of its own run of the body. */
#include <pthread.h>
#include <stdbool.h>

#include "fixture.h"

enum { CALLS = 40, THREADS = 4 };

static rln_cache *new_updating_cache(uint32_t flags) {
  return new_cache((rln_cache_options){.flags = RLN_CACHE_UPDATE | flags});
}

static bool device_updates(void) { return device().type == RLN_DEVICE_CUDA; }

static void expect_counts(rln_cache *cache, uint64_t calls, uint64_t captures, uint64_t warm_ups) {
  const rln_stats stats = stats_of(cache);
  EXPECT(stats.calls, calls);
  EXPECT(stats.captures, device_updates() ? captures : 0);
  EXPECT(stats.eager, device_updates() ? warm_ups : calls);
}

static void drop(void *owner) { rln_object_release(owner); }

typedef struct {
  void *to;
  uint32_t value;
} store;

/* The value passes through memory of this call's own, which a queued launch still needs. */
static rln_status store_through_a_temporary(void *context, rln_stream stream) {
  const store *self = context;
  void *temporary;
  rln_object *owner;
  OK(rln_alloc(device(), sizeof self->value, &temporary, &owner));
  OK(rln_capture_hold(owner, drop));
  OK(set_word(stream, temporary, self->value));
  return copy_word(stream, self->to, temporary);
}

TEST_ON_BOTH_STREAMS(queued_calls_each_keep_their_own_arguments) {
  rln_cache *cache = new_updating_cache(RLN_CACHE_STRICT);
  store stores[CALLS];
  for (uint32_t i = 0; i < CALLS; i++) stores[i] = (store){new_word(0), 100 + i};
  for (int i = 0; i < CALLS; i++) {
    const uint32_t how = i > 1 ? RLN_RAN_UPDATE : i ? RLN_RAN_CAPTURE : RLN_RAN_WARM_UP;
    EXPECT(run(cache, 0, store_through_a_temporary, &stores[i]),
           device_updates() ? how : RLN_RAN_EAGERLY);
  }
  for (int i = 0; i < CALLS; i++) EXPECT(read_word(stores[i].to), 100 + i);
  expect_counts(cache, CALLS, 1, 1);
  expect_explained(cache, device_updates() ? "38 of 40 calls updated an executable in place"
                                           : "40 calls: the device has no executables to update");
  rln_cache_destroy(cache);
}

TEST_ON_BOTH_STREAMS(an_updating_cache_runs_the_body_once_in_each_call) {
  rln_cache *cache = new_updating_cache(0);
  counter count = new_counter();
  for (uint64_t i = 0; i < CALLS; i++) {
    const rln_call call = {sizeof call, i % 3 ? 0 : RLN_CALL_OWN_STREAM, device(), i % 2, &i, 1};
    rln_outcome outcome = {.struct_size = sizeof outcome};
    OK(rln_cache_run(cache, &call, count_one, &count, &outcome));
    CHECK(!outcome.notice);
  }
  EXPECT(count.host_runs, CALLS);
  EXPECT(read_counter(&count), CALLS);
  expect_counts(cache, CALLS, 2, 2);
  EXPECT(stats_of(cache).graphs, device_updates() ? 2 : 0);
  rln_cache_destroy(cache);
}

static rln_status add_one_on_the_host(void *word, rln_stream stream) {
  const uint32_t value = read_word(word) + 1;
  return rln_upload(device(), stream, word, &value, sizeof value);
}

static rln_status store_around_a_break(void *context, rln_stream stream) {
  const store *self = context;
  static void *passed;
  if (!passed) passed = new_buffer(sizeof self->value);
  OK(set_word(stream, passed, self->value));
  OK(rln_capture_break(device(), "add one", add_one_on_the_host, passed, NULL));
  return copy_word(stream, self->to, passed);
}

TEST_ON_BOTH_STREAMS(each_segment_around_a_break_is_updated) {
  rln_cache *cache = new_updating_cache(0);
  for (uint32_t i = 0; i < 6; i++) {
    store work = {new_word(0), 10 * i};
    run(cache, 0, store_around_a_break, &work);
    EXPECT(read_word(work.to), 10 * i + 1);
  }
  expect_counts(cache, 6, 1, 1);
  rln_cache_destroy(cache);
}

static void *store_on_a_stream_of_its_own(void *cache) {
  rln_stream stream = new_stream();
  OK(rln_stream_set_current(device(), stream, NULL));
  store stores[CALLS];
  for (int i = 0; i < CALLS; i++) {
    stores[i] = (store){new_word(0), (uint32_t)(uintptr_t)&stores[i]};
    run(cache, 0, store_through_a_temporary, &stores[i]);
  }
  for (int i = 0; i < CALLS; i++) EXPECT(read_word(stores[i].to), stores[i].value);
  OK(rln_stream_set_current(device(), NULL, NULL));
  OK(rln_stream_destroy(device(), stream));
  return NULL;
}

TEST(threads_that_share_an_executable_each_keep_their_own_arguments) {
  rln_cache *cache = new_updating_cache(RLN_CACHE_STRICT);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    OK(pthread_create(&threads[i], NULL, store_on_a_stream_of_its_own, cache));
  }
  for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
  EXPECT(stats_of(cache).calls, THREADS * CALLS);
  EXPECT(stats_of(cache).captures, device_updates());
  rln_cache_destroy(cache);
}
