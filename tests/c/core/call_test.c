/* Typed calls on the CPU: their keys, copies, results and refusals. */
#include "relaunch/call.h"

#include "fixture.h"

static const rln_dtype INT64 = {RLN_DTYPE_INT, 64, 1};
#define VECTOR(data, size) (&(rln_tensor){data, CPU, 1, INT64, (int64_t[]){size}, NULL, 0})
#define TENSOR(...) ((rln_argument){RLN_ARGUMENT_TENSOR, .as.tensor = (__VA_ARGS__)})
#define CALL(...)                                                         \
  (&(rln_typed_call){                                                     \
      sizeof(rln_typed_call), .arguments = (rln_argument[]){__VA_ARGS__}, \
      .argument_count = sizeof((rln_argument[]){__VA_ARGS__}) / sizeof(rln_argument)})

static const rln_parameter COPIED[] = {{"x", .flags = RLN_PARAMETER_COPY}, {"y", .flags = 0}};
static const int64_t SIZES[] = {2, 4};
static const rln_bucket BATCH = {"batch", SIZES, 2};
static const rln_bucket_dimension FIRST = {0, "batch"};
static const rln_parameter PADDED = {"x", 0, 1, &FIRST,
                                     .fill = {.type_index = RLN_TYPE_INT, .as.integer = -1}};

static rln_cache *padding_cache(uint32_t flags) {
  return CACHE(.flags = flags, .parameters = &PADDED, .parameter_count = 1, .buckets = &BATCH,
               .bucket_count = 1, .trim = &FIRST, .trim_count = 1);
}

static rln_outcome call(rln_cache *cache, const rln_typed_call *typed, rln_typed_body body,
                        void *context) {
  rln_outcome outcome = {.struct_size = sizeof outcome};
  OK(rln_cache_call(cache, typed, body, context, &outcome));
  return outcome;
}

static rln_status count(void *value, rln_stream stream, const rln_argument *arguments) {
  (void)arguments;
  return launch_add(stream, value, 1);
}

static rln_status add_one_to_each(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  const rln_tensor *x = arguments[0].as.tensor;
  for (int64_t i = 0; i < x->shape[0]; i++) OK(launch_add(stream, (int64_t *)x->data + i, 1));
  return RLN_OK;
}

TEST(calls_that_differ_in_anything_have_different_keys) {
  int64_t data[4], runs = 0;
  const rln_tensor base = *VECTOR(data, 2);
  rln_tensor moved = base, strided = base, unsigned_ = base;
  moved.byte_offset = 8;
  strided.strides = (int64_t[]){2};
  unsigned_.dtype.code = RLN_DTYPE_UINT;
  const rln_argument different[] = {
      {RLN_ARGUMENT_NONE, .flags = 0},
      {RLN_ARGUMENT_WORD, .as.word = 0},
      {RLN_ARGUMENT_INTEGER, .as.integer = 0},
      {RLN_ARGUMENT_REAL, .as.real = 0.0},
      {RLN_ARGUMENT_REAL, .as.real = -0.0},
      TENSOR(&base),
      TENSOR(&moved),
      TENSOR(&strided),
      TENSOR(&unsigned_),
      TENSOR(VECTOR(data, 3)),
      {RLN_ARGUMENT_TENSOR, RLN_ARGUMENT_READ_ONLY, .as.tensor = &base}};
  const size_t kinds = sizeof different / sizeof *different;
  rln_cache *cache = CACHE();
  for (uint32_t how = RLN_RAN_WARM_UP; how <= RLN_RAN_REPLAY; how++) {
    for (size_t i = 0; i < kinds; i++)
      EXPECT(call(cache, CALL(different[i]), count, &runs).how, how);
  }
  EXPECT(runs, 3 * kinds);
  rln_tensor same = base;
  same.strides = (int64_t[]){1};
  EXPECT(call(cache, CALL(TENSOR(&same)), count, &runs).how, RLN_RAN_REPLAY);
  rln_cache_destroy(cache);
}

TEST(a_hit_with_copies_allocates_nothing) {
  int64_t data[2][3] = {{0}};
  rln_cache *cache = padding_cache(RLN_CACHE_STRICT);
  for (int i = 0; i < 2; i++) call(cache, CALL(TENSOR(VECTOR(data[0], 3))), add_one_to_each, NULL);
  const long requests = heap_requests();
  for (int i = 0; i < 4; i++)
    call(cache, CALL(TENSOR(VECTOR(data[i % 2], 3))), add_one_to_each, NULL);
  EXPECT(heap_requests(), requests);
  EXPECT(data[0][2], 4);
  EXPECT(data[1][2], 2);
  rln_cache_destroy(cache);
}

TEST(an_overlap_is_found_after_calls_of_the_same_layout_that_had_none) {
  int64_t data[8] = {0};
  rln_cache *cache = CACHE(.parameters = COPIED, .parameter_count = 2);
  const int starts[] = {0, 0, 2, 3, 4, 5, 6, 2};
  for (int i = 0; i < 8; i++) {
    const rln_outcome outcome =
        call(cache, CALL(TENSOR(VECTOR(data + starts[i], 2)), TENSOR(VECTOR(data + 4, 2))),
             add_one_to_each, NULL);
    const bool overlaps = starts[i] >= 3 && starts[i] <= 5;
    EXPECT(outcome.reason, overlaps ? RLN_REASON_NOT_COPIED : RLN_REASON_NONE);
    if (i >= 2) EXPECT(outcome.how, overlaps ? RLN_RAN_EAGERLY : RLN_RAN_REPLAY);
  }
  CHECK(!memcmp(data, (int64_t[]){2, 2, 2, 3, 2, 2, 2, 1}, sizeof data));
  CONTAINS(explained(cache), "3 calls: argument 'x' is copied, and shares memory with another");
  rln_cache_destroy(cache);
}

TEST(a_write_to_a_read_only_argument_is_an_error_and_changes_nothing) {
  int64_t data[2] = {5, 6};
  rln_cache *cache = CACHE(.parameters = COPIED, .parameter_count = 1);
  const rln_argument x = {RLN_ARGUMENT_TENSOR, RLN_ARGUMENT_READ_ONLY,
                          .as.tensor = VECTOR(data, 2)};
  for (int i = 0; i < 3; i++) {
    FAILS(rln_cache_call(cache, CALL(x), add_one_to_each, NULL, NULL), RLN_INVALID_ARGUMENT,
          "wrote to argument 'x', which is read-only");
    EXPECT(data[0], 5);
  }
  rln_cache_destroy(cache);
}

static rln_status return_a_copy(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  const rln_tensor *x = arguments[0].as.tensor;
  rln_object *result;
  OK(rln_tensor_empty(CPU, INT64, x->shape, 1, &result));
  const rln_tensor *to = (const rln_tensor *)(result + 1);
  OK(rln_copy(CPU, stream, to->data, x->data, (size_t)x->shape[0] * sizeof(int64_t)));
  OK(rln_capture_set_result(result));
  rln_object_release(result);
  return RLN_OK;
}

TEST(a_result_is_trimmed_and_a_size_above_the_buckets_runs_unpadded) {
  rln_cache *cache = padding_cache(0);
  for (int64_t i = 0; i < 20; i++) {
    int64_t size = 1 + i % 5, data[] = {i, i + 1, i + 2, i + 3, i + 4};
    const rln_outcome outcome = call(cache, CALL(TENSOR(VECTOR(data, size))), return_a_copy, NULL);
    const rln_tensor *result = (const rln_tensor *)(outcome.result + 1);
    EXPECT(result->shape[0], size);
    CHECK(!memcmp(result->data, data, (size_t)size * sizeof *data));
    EXPECT(outcome.reason, size == 5 ? RLN_REASON_ABOVE_BUCKETS : RLN_REASON_NONE);
    rln_object_release(outcome.result);
  }
  EXPECT(stats_of(cache).replays, 12);
  int64_t padded;
  OK(rln_cache_bucket_for(cache, "batch", 3, &padded));
  EXPECT(padded, 4);
  FAILS(rln_cache_bucket_for(cache, "batch", 5, &padded), RLN_LIMIT_EXCEEDED, "largest bucket");
  CHECK(rln_cache_bucket_for(cache, "length", 1, &padded) != RLN_OK);
  CONTAINS(rln_last_error(), "length");
  rln_cache_destroy(cache);
}

TEST(each_refusal_has_a_code_and_a_count) {
  rln_cache *cache = CACHE();
  counter refusing = {.refuses = true}, other = {0};
  for (int i = 0; i < 4; i++) run(cache, KEY(1), increment, &refusing);
  rln_cache_seal(cache);
  for (int i = 0; i < 2; i++) run(cache, KEY(2), increment, &other);
  uint64_t calls[2] = {0};
  rln_refusal refusal = {.struct_size = sizeof refusal};
  for (size_t i = 0; i < 2; i++) {
    OK(rln_cache_refusal(cache, i, &refusal));
    EXPECT(refusal.reason, i ? RLN_REASON_SEALED : RLN_REASON_REQUESTED);
    CONTAINS(explained(cache), refusal.text);
    calls[i] = refusal.calls;
  }
  EXPECT(calls[0], 3);
  EXPECT(calls[1], 2);
  EXPECT(rln_cache_refusal(cache, 2, &refusal), RLN_NOT_FOUND);
  rln_cache_destroy(cache);
}

TEST(a_strict_cache_gives_the_code_with_its_failure) {
  int64_t data[5] = {0};
  rln_cache *cache = padding_cache(RLN_CACHE_STRICT);
  rln_outcome outcome = {.struct_size = sizeof outcome};
  FAILS(rln_cache_call(cache, CALL(TENSOR(VECTOR(data, 5))), add_one_to_each, NULL, &outcome),
        RLN_NOT_REPLAYED, "'batch' is above its largest bucket, 4, in argument 'x'");
  EXPECT(outcome.reason, RLN_REASON_ABOVE_BUCKETS);
  EXPECT(data[0], 0);
  rln_cache_destroy(cache);
}

TEST(the_argument_that_changes_is_named) {
  int64_t data[2], runs = 0;
  const rln_parameter names[] = {{"x", .flags = 0}, {"step", .flags = 0}};
  rln_cache *cache = CACHE(.parameters = names, .parameter_count = 2);
  for (int64_t i = 0; i < 20; i++) {
    call(cache, CALL(TENSOR(VECTOR(data, 2)), {RLN_ARGUMENT_INTEGER, .as.integer = i}), count,
         &runs);
  }
  CONTAINS(explained(cache), "step");
  CHECK(!strstr(explained(cache), "'x'"));
  rln_cache_destroy(cache);
}

TEST(bad_typed_calls_are_refused_before_the_body_runs) {
  int64_t runs = 0;
  rln_cache *cache = padding_cache(0);
  const struct {
    rln_argument argument;
    rln_status status;
    const char *text;
  } cases[] = {
      {{9, .flags = 0}, RLN_INVALID_ARGUMENT, "argument 1 has an unknown type"},
      {{RLN_ARGUMENT_WORD, .flags = 2}, RLN_INVALID_ARGUMENT, "argument 1 has unknown flags"},
      {TENSOR(NULL), RLN_INVALID_ARGUMENT, "argument 1 is a NULL tensor"},
      {{RLN_ARGUMENT_REAL, .flags = 0}, RLN_TYPE_MISMATCH, "'x' is copied, so it must be a tensor"},
      {TENSOR(&(rln_tensor){&runs, CPU, .dtype = INT64}), RLN_INVALID_ARGUMENT, "has only 0"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    FAILS(rln_cache_call(cache, CALL(cases[i].argument), count, &runs, NULL), cases[i].status,
          cases[i].text);
  }
  EXPECT(runs, 0);
  rln_cache_destroy(cache);
}

enum { CALLS_PER_THREAD = 500 };

static void *call_on_own_data(void *cache) {
  int64_t data[3] = {0};
  for (int64_t i = 0; i < CALLS_PER_THREAD; i++) {
    call(cache, CALL(TENSOR(VECTOR(data, 1 + i % 3))), add_one_to_each, NULL);
  }
  EXPECT(data[0], CALLS_PER_THREAD);
  EXPECT(data[2], CALLS_PER_THREAD / 3);
  return NULL;
}

TEST(threads_take_turns_with_the_buffers) {
  rln_cache *cache = padding_cache(RLN_CACHE_STRICT);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) threads[i] = start_thread(call_on_own_data, cache);
  for (int i = 0; i < 3; i++) join_thread(threads[i]);
  EXPECT(stats_of(cache).replays, 3 * CALLS_PER_THREAD - 4);
  rln_cache_destroy(cache);
}
