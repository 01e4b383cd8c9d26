/* Copies without memory: each call fails with no effect, or has exactly one. */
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
