/* Bad input, and the stated limits. */
#include "fixture.h"

TEST(a_malformed_call_is_refused_before_the_body_runs) {
  rln_cache *cache = CACHE();
  counter x = {0};
  capture(cache, &(rln_call){.struct_size = sizeof(rln_call), .device = CPU}, increment, &x);
  const struct {
    rln_call call;
    rln_status status;
    const char *text;
  } cases[] = {
      {{0, 0, CPU, 0, NULL, 0}, RLN_INVALID_ARGUMENT, "set struct_size"},
      {{sizeof(rln_call), 6, CPU, 0, NULL, 0}, RLN_INVALID_ARGUMENT, "unknown call flags 0x6"},
      {{sizeof(rln_call), 0, CPU, 0, NULL, 1}, RLN_INVALID_ARGUMENT, "words are NULL"},
      {{sizeof(rln_call), 0, CPU, 0, &(uint64_t){0}, RLN_MAX_KEY_WORDS + 1},
       RLN_LIMIT_EXCEEDED,
       "a key of 65537 words is over the limit of 65536"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    rln_outcome outcome = {sizeof outcome, 9, NULL, "stale", RLN_REASON_SEALED};
    FAILS(rln_cache_run(cache, &cases[i].call, increment, &x, &outcome), cases[i].status,
          cases[i].text);
    CHECK(!outcome.how && !outcome.notice && !outcome.reason);
    FAILS(rln_cache_precapture(cache, &cases[i].call, increment, &x, NULL), cases[i].status,
          cases[i].text);
  }
  FAILS(rln_cache_run(NULL, KEY(1), increment, &x, NULL), RLN_INVALID_ARGUMENT, "cache is NULL");
  FAILS(rln_cache_run(cache, NULL, increment, &x, NULL), RLN_INVALID_ARGUMENT, "call is NULL");
  FAILS(rln_cache_run(cache, KEY(1), NULL, &x, NULL), RLN_INVALID_ARGUMENT, "body is NULL");
  FAILS(rln_cache_run(cache, KEY(1), increment, &x, &(rln_outcome){0}), RLN_INVALID_ARGUMENT,
        "set struct_size");
  FAILS(rln_cache_stats(cache, &(rln_stats){0}), RLN_INVALID_ARGUMENT, "set struct_size");
  FAILS(rln_launch_host(NULL, NULL, NULL, 0), RLN_INVALID_ARGUMENT, "fn is NULL");
  EXPECT(x.value, 2);
  rln_cache_destroy(cache);
  rln_cache_destroy(NULL);
}

TEST(malformed_options_are_refused) {
  const uint32_t size = sizeof(rln_cache_options);
  const struct {
    rln_cache_options options;
    const char *text;
  } cases[] = {{{0}, "set struct_size"},
               {{size, .flags = 4}, "unknown cache flags 0x4"},
               {{size, .capture_mode = 3}, "unknown capture mode 3"},
               {{size, .max_graphs = RLN_MAX_GRAPHS + 1}, "max_graphs=1048577 is over the limit"},
               {{size, .word_name_count = 1}, "word_names"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    rln_cache *cache = handle(1);
    CHECK(rln_cache_create(&cases[i].options, &cache) != RLN_OK && !cache);
    CONTAINS(rln_last_error(), cases[i].text);
  }
}

TEST(options_of_an_older_size_keep_the_later_defaults) {
  const rln_cache_options options = {offsetof(rln_cache_options, max_bytes), .max_bytes = 1};
  rln_cache *cache = new_cache(options);
  counter x = {0};
  capture(cache, KEY(1), increment, &x);
  rln_cache_destroy(cache);
}

TEST(the_largest_max_graphs_costs_nothing_until_it_is_used) {
  rln_cache *cache = CACHE(.max_graphs = RLN_MAX_GRAPHS);
  CHECK(heap_bytes() < 16384);
  rln_cache_destroy(cache);
}

static long kernels_run;
static void count_kernel(void *args) {
  (void)args;
  kernels_run++;
}

static rln_status launch_many(void *count, rln_stream stream) {
  for (long i = 0; i < *(long *)count; i++) OK(rln_launch_host(stream, count_kernel, NULL, 0));
  return RLN_OK;
}

TEST(a_graph_takes_as_many_launches_as_the_limit_and_no_more) {
  rln_cache *cache = CACHE();
  long count = RLN_MAX_LAUNCHES;
  EXPECT(precapture(cache, KEY(1), launch_many, &count), RLN_RAN_CAPTURE);
  EXPECT(run(cache, KEY(1), launch_many, &count), RLN_RAN_REPLAY);
  OK(rln_cache_clear(cache));
  count++;
  EXPECT(precapture(cache, KEY(2), launch_many, &count), RLN_RAN_EAGERLY);
  CONTAINS(notice, "more than 1048576 launches");
  EXPECT(kernels_run, 3L * RLN_MAX_LAUNCHES + 1);
  rln_cache_destroy(cache);
}

TEST(the_memory_of_a_capture_is_linear_in_its_launches) {
  for (long count = 1000; count <= 100000; count *= 10) {
    rln_cache *cache = CACHE();
    const long before = heap_bytes();
    capture(cache, KEY(1), launch_many, &count);
    CHECK(heap_bytes() - before < 100 * count);
    rln_cache_destroy(cache);
  }
}

typedef struct {
  int count;
  rln_stream streams[65];
  rln_event event;
  int64_t values[65];
} fan;

static rln_status fan_out(void *context, rln_stream stream) {
  fan *self = context;
  for (int i = 0; i < self->count; i++) {
    OK(rln_event_record(CPU, self->event, stream));
    OK(rln_stream_wait_event(CPU, self->streams[i], self->event));
    OK(launch_add(self->streams[i], &self->values[i], 1));
    OK(rln_event_record(CPU, self->event, self->streams[i]));
    OK(rln_stream_wait_event(CPU, stream, self->event));
  }
  return RLN_OK;
}

TEST(a_capture_forks_to_64_streams_and_no_more) {
  fan x = {.count = 64};
  for (int i = 0; i < 65; i++) x.streams[i] = new_stream();
  OK(rln_event_create(CPU, &x.event));
  rln_cache *cache = CACHE();
  capture(cache, KEY(64), fan_out, &x);
  x.count = 65;
  EXPECT(precapture(cache, KEY(65), fan_out, &x), RLN_RAN_EAGERLY);
  CONTAINS(notice, "more than 64 streams");
  CHECK(x.values[63] == 3 && x.values[64] == 1);
  for (int i = 0; i < 65; i++) OK(rln_stream_destroy(CPU, x.streams[i]));
  OK(rln_event_destroy(CPU, x.event));
  rln_cache_destroy(cache);
}
