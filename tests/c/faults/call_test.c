/* Typed calls without memory: each call fails with no effect, or has exactly one. */
#include "relaunch/call.h"

#include "turns.h"

static rln_status add_one(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  return launch_add(stream, arguments[0].as.tensor->data, 1);
}

static void pad_and_copy(int variant) {
  (void)variant;
  const rln_bucket bucket = {"n", (int64_t[]){2, 4}, 2};
  const rln_parameter x = {"x", 0, 1, &(rln_bucket_dimension){0, "n"},
                           .fill = {.type_index = RLN_TYPE_INT}};
  const rln_cache_options options = {sizeof options, .parameters = &x, .parameter_count = 1,
                                     .buckets = &bucket, .bucket_count = 1};
  rln_cache *cache;
  if (!SUCCEEDS(rln_cache_create(&options, &cache))) return;
  rln_outcome outcome = {.struct_size = sizeof outcome};
  for (int64_t i = 0; i < 8 || outcome.how != RLN_RAN_REPLAY; i++) {
    if (i == 7) recover();
    CHECK(i < 40);
    int64_t data[4] = {i}, size = 1 + i / 2 % 4;
    const rln_tensor tensor = {data, CPU, 1, {RLN_DTYPE_INT, 64, 1}, &size, NULL, 0};
    const rln_typed_call call = {
        sizeof call, .argument_count = 1,
        .arguments = &(rln_argument){RLN_ARGUMENT_TENSOR, .as.tensor = &tensor}};
    const bool succeeded = SUCCEEDS(rln_cache_call(cache, &call, add_one, NULL, &outcome));
    EXPECT(data[0], i + succeeded);
  }
  rln_cache_destroy(cache);
}

TEST(any_allocation_may_fail_in_a_call_with_copies) { fail_each_allocation(pad_and_copy, 0); }

static rln_status store_number(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  return rln_copy(CPU, stream, arguments[1].as.tensor->data, arguments[0].as.tensor->data, 8);
}

static void move_and_vary(int on_worker) {
  enum { CALLS = 48 };
  const rln_parameter parameters[] = {{"number", .flags = RLN_PARAMETER_DYNAMIC},
                                      {"to", .flags = RLN_PARAMETER_MOVES}};
  const rln_cache_options options = {sizeof options, .parameters = parameters,
                                     .parameter_count = 2};
  rln_cache *cache = NULL;
  rln_stream stream = NULL;
  const bool is_ready = SUCCEEDS(rln_cache_create(&options, &cache)) &&
                        (!on_worker || (SUCCEEDS(rln_stream_create(CPU, &stream)) &&
                                        SUCCEEDS(rln_stream_set_current(CPU, stream, NULL))));
  int64_t slots[CALLS] = {0}, expected[CALLS] = {0};
  rln_outcome outcome = {.struct_size = sizeof outcome};
  for (int64_t i = 0; is_ready && (i < 7 || outcome.how != RLN_RAN_REPLAY); i++) {
    if (i == 6) recover();
    CHECK(i < CALLS);
    const rln_tensor to = {&slots[i], CPU, .dtype = {RLN_DTYPE_INT, 64, 1}};
    const rln_argument arguments[] = {{RLN_ARGUMENT_INTEGER, .as.integer = 100 + i},
                                      {RLN_ARGUMENT_TENSOR, .as.tensor = &to}};
    const rln_typed_call call = {sizeof call, .arguments = arguments, .argument_count = 2};
    if (SUCCEEDS(rln_cache_call(cache, &call, store_number, NULL, &outcome))) expected[i] = 100 + i;
  }
  recover();
  OK(rln_stream_set_current(CPU, NULL, NULL));
  OK(rln_stream_destroy(CPU, stream));
  CHECK(!memcmp(slots, expected, sizeof slots));
  rln_cache_destroy(cache);
}

TEST(any_allocation_may_fail_in_a_call_whose_arguments_change) {
  fail_each_allocation(move_and_vary, 0);
  fail_each_allocation(move_and_vary, 1);
}
