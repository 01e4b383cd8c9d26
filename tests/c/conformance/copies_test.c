/* Typed calls whose tensors are copied and padded. */
#include <stdbool.h>
#include <string.h>

#include "fixture.h"

enum { ROWS = 8, COLUMNS = 6, WORDS = ROWS * COLUMNS, FILL = 77 };
static const rln_dtype UINT32 = {RLN_DTYPE_UINT, 32, 1};

static rln_stream current(void) { return rln_stream_current(device()); }

TEST_ON_BOTH_STREAMS(new_tensors_replay_when_they_are_copied) {
  const rln_parameter parameters[] = {{"from", .flags = RLN_PARAMETER_COPY},
                                      {"to", .flags = RLN_PARAMETER_COPY}};
  rln_cache *cache = new_cache((rln_cache_options){.parameters = parameters, .parameter_count = 2});
  for (uint32_t i = 0; i < 6; i++) {
    const rln_tensor from = {new_word(i + 1), device(), .dtype = UINT32};
    const rln_tensor to = {new_word(0), device(), .dtype = UINT32};
    const rln_argument arguments[] = {tensor_argument(&from), tensor_argument(&to)};
    EXPECT(call(cache, arguments, 2, copy_first_to_second, NULL),
           i < 2 ? RLN_RAN_WARM_UP + i : RLN_RAN_REPLAY);
    EXPECT(read_word(to.data), i + 1);
  }
  rln_cache_destroy(cache);
}

TEST_ON_BOTH_STREAMS(tensors_that_are_not_copied_have_a_graph_each) {
  rln_cache *cache = new_cache((rln_cache_options){0});
  const rln_tensor sources[] = {{new_word(1), device(), .dtype = UINT32},
                                {new_word(2), device(), .dtype = UINT32}};
  const rln_tensor to = {new_word(0), device(), .dtype = UINT32};
  for (uint32_t i = 0; i < 8; i++) {
    const rln_argument arguments[] = {tensor_argument(&sources[i % 2]), tensor_argument(&to)};
    call(cache, arguments, 2, copy_first_to_second, NULL);
    EXPECT(read_word(to.data), i % 2 + 1);
  }
  EXPECT(stats_of(cache).graphs, 2);
  EXPECT(stats_of(cache).replays, 4);
  rln_cache_destroy(cache);
}

/* Saves what the body is given, and then overwrites all of it with zeros. */
static rln_status save_and_clear(void *saved, rln_stream stream, const rln_argument *arguments) {
  const rln_tensor *x = arguments[0].as.tensor;
  const size_t count = (size_t)(x->shape[0] * x->shape[1]);
  OK(rln_copy(device(), stream, saved, x->data, count * sizeof(uint32_t)));
  return rln_fill(device(), stream, x->data, &(uint32_t){0}, sizeof(uint32_t), count);
}

static int64_t pick(uint64_t *seed, int64_t limit) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(*seed >> 33) % limit;
}

TEST_ON_BOTH_STREAMS(any_view_is_padded_copied_in_and_copied_back) {
  const rln_bucket buckets[] = {{"rows", (int64_t[]){4, 2}, 2}, {"columns", (int64_t[]){3}, 1}};
  const rln_parameter x = {"x", 0, 2, (rln_bucket_dimension[]){{0, "rows"}, {-1, "columns"}},
                           .fill = {.type_index = RLN_TYPE_INT, .as.integer = FILL}};
  rln_cache *cache = new_cache((rln_cache_options){
      .parameters = &x, .parameter_count = 1, .buckets = buckets, .bucket_count = 2});
  uint32_t before[WORDS], after[WORDS], seen[WORDS];
  void *memory[] = {new_buffer(sizeof before), new_buffer(sizeof before)};
  void *saved = new_buffer(sizeof seen);
  uint64_t seed = 1;
  enum { CALLS = 80 };
  for (uint32_t round = 0; round < CALLS; round++) {
    int64_t shape[] = {1 + pick(&seed, 4), 1 + pick(&seed, 3)};
    int64_t strides[] = {COLUMNS * (1 + pick(&seed, 2)), 1 + pick(&seed, 2)};
    if (!pick(&seed, 3)) strides[0] = shape[1] * (strides[1] = 1);
    const int64_t first = pick(&seed, 2), padded_rows = shape[0] <= 2 ? 2 : 4;
    /* The second call has the first one's layout, at another address. */
    for (int i = 0; i < 2; i++) {
      for (uint32_t j = 0; j < WORDS; j++) before[j] = 1000 * (2 * round + i + 1) + j;
      OK(rln_upload(device(), current(), memory[i], before, sizeof before));
      const rln_tensor view = {memory[i], device(), 2, UINT32, shape, strides, 4 * (uint64_t)first};
      const rln_argument argument = tensor_argument(&view);
      call(cache, &argument, 1, save_and_clear, saved);
      OK(rln_download(device(), current(), seen, saved, sizeof seen));
      OK(rln_download(device(), current(), after, memory[i], sizeof after));
      for (int64_t row = 0; row < padded_rows; row++) {
        for (int64_t column = 0; column < 3; column++) {
          const bool is_real = row < shape[0] && column < shape[1];
          const int64_t at = first + row * strides[0] + column * strides[1];
          EXPECT(seen[3 * row + column], is_real ? before[at] : FILL);
          if (is_real) before[at] = 0;
        }
      }
      CHECK(!memcmp(before, after, sizeof after));
    }
  }
  EXPECT(stats_of(cache).replays, 2 * CALLS - 4);
  rln_cache_destroy(cache);
}
