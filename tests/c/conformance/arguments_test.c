/* Typed calls whose tensors move, and whose scalars are dynamic. */
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "fixture.h"

static const rln_parameter FROM_AND_TO[] = {{"from", .flags = RLN_PARAMETER_MOVES},
                                            {"to", .flags = RLN_PARAMETER_MOVES}};

/* On CUDA each address has a graph of its own, so there only the results are checked. */
static bool binds_tensors(void) { return device().type != RLN_DEVICE_CUDA; }

static rln_cache *cache_with(const rln_parameter *parameters, size_t count) {
  return new_cache((rln_cache_options){.parameters = parameters, .parameter_count = count});
}

static rln_argument integer(int64_t value) {
  return (rln_argument){RLN_ARGUMENT_INTEGER, .as.integer = value};
}

static rln_argument real(double value) {
  return (rln_argument){RLN_ARGUMENT_REAL, .as.real = value};
}

static uint32_t call_with_words(rln_cache *cache, void *first, void *second, rln_typed_body body,
                                void *context) {
  const rln_tensor tensors[] = {word_tensor(first), word_tensor(second)};
  const rln_argument arguments[] = {tensor_argument(&tensors[0]), tensor_argument(&tensors[1])};
  return call(cache, arguments, 2, body, context);
}

TEST_ON_BOTH_STREAMS(one_graph_serves_tensors_at_any_address) {
  enum { CALLS = 30 };
  rln_cache *cache = cache_with(FROM_AND_TO, 2);
  void *results[CALLS];
  for (uint32_t i = 0; i < CALLS; i++) {
    call_with_words(cache, new_word(i + 1), results[i] = new_word(0), copy_first_to_second, NULL);
  }
  for (uint32_t i = 0; i < CALLS; i++) EXPECT(read_word(results[i]), i + 1);
  EXPECT(stats_of(cache).graphs, binds_tensors());
  if (binds_tensors()) EXPECT(stats_of(cache).replays, CALLS - 3);
  if (!binds_tensors()) expect_explained(cache, "declare it with RLN_PARAMETER_COPY");
  rln_cache_destroy(cache);
}

/* Saves the first, sets the second to 9, and then gives the first what was saved. */
static rln_status restore_first(void *spare, rln_stream stream, const rln_argument *arguments) {
  OK(copy_word(stream, spare, arguments[0].as.tensor->data));
  OK(set_word(stream, arguments[1].as.tensor->data, 9));
  /* A body may look at whether its arguments overlap. */
  if (arguments[0].as.tensor->data == arguments[1].as.tensor->data) return RLN_OK;
  return copy_word(stream, arguments[0].as.tensor->data, spare);
}

TEST_ON_BOTH_STREAMS(one_tensor_as_two_arguments_is_another_key) {
  rln_cache *cache = cache_with(FROM_AND_TO, 2);
  void *spare = new_word(0);
  for (uint32_t i = 0; i < 40; i++) {
    const bool is_same = i / 5 % 2;
    void *first = new_word(100 + i), *second = is_same ? first : new_word(0);
    const uint32_t how = call_with_words(cache, first, second, restore_first, spare);
    EXPECT(read_word(first), is_same ? 9 : 100 + i);
    EXPECT(read_word(second), 9);
    if (binds_tensors() && i >= 20) EXPECT(how, RLN_RAN_REPLAY);
  }
  rln_cache_destroy(cache);
}

/* Sets `fixed` to 7, and then copies the first to the second. */
static rln_status set_and_copy(void *fixed, rln_stream stream, const rln_argument *arguments) {
  OK(set_word(stream, fixed, 7));
  return copy_word(stream, arguments[1].as.tensor->data, arguments[0].as.tensor->data);
}

TEST_ON_BOTH_STREAMS(an_argument_may_at_any_time_be_memory_that_the_body_also_uses) {
  for (uint32_t when = 0; when < 5; when++) {
    rln_cache *cache = cache_with(FROM_AND_TO, 2);
    void *fixed = new_word(0), *to = new_word(0);
    for (uint32_t i = 0; i < 14; i++) {
      const bool is_fixed = i == when || i == when + 1;
      void *from = is_fixed ? fixed : new_word(100 + i);
      OK(set_word(rln_stream_current(device()), fixed, 0));
      call_with_words(cache, from, to, set_and_copy, fixed);
      EXPECT(read_word(to), is_fixed ? 7 : 100 + i);
      EXPECT(read_word(fixed), 7);
    }
    rln_cache_destroy(cache);
  }
}

static rln_status save_element(void *saved, rln_stream stream, const rln_argument *arguments) {
  const rln_tensor *element = arguments[0].as.tensor;
  CHECK(arguments[0].type == RLN_ARGUMENT_TENSOR && arguments[0].flags == RLN_ARGUMENT_READ_ONLY);
  CHECK(element->ndim == 0 && element->device.type == device().type);
  return rln_copy(device(), stream, saved, element->data, element->dtype.bits / 8);
}

/* Each value must arrive with these bytes, in a warm-up, a capture and a replay. */
static void expect_elements(const char *dtype, const rln_argument values[3], const void *bytes,
                            size_t size) {
  rln_parameter parameter = {"t", .flags = RLN_PARAMETER_DYNAMIC};
  if (dtype) OK(rln_dtype_parse(dtype, &parameter.dtype));
  void *saved = new_buffer(size);
  for (size_t first = 0; first < 3; first++) {
    rln_cache *cache = cache_with(&parameter, 1);
    for (size_t i = 0; i < 5; i++) {
      const size_t which = (first + i) % 3;
      EXPECT(call(cache, &values[which], 1, save_element, saved),
             i < 2 ? RLN_RAN_WARM_UP + i : RLN_RAN_REPLAY);
      char seen[8];
      OK(rln_download(device(), rln_stream_current(device()), seen, saved, size));
      CHECK(!memcmp(seen, (const char *)bytes + which * size, size));
    }
    rln_cache_destroy(cache);
  }
}

#define EXPECT_ELEMENTS(dtype, type, make, a, b, c)                   \
  expect_elements(dtype, (rln_argument[]){make(a), make(b), make(c)}, \
                  (type[]){(type)(a), (type)(b), (type)(c)}, sizeof(type))

TEST_ON_BOTH_STREAMS(a_dynamic_scalar_arrives_as_an_element_of_its_dtype) {
  EXPECT_ELEMENTS(NULL, int64_t, integer, INT64_MIN, 0, INT64_MAX);
  EXPECT_ELEMENTS(NULL, double, real, 0.1, -0.0, INFINITY);
  EXPECT_ELEMENTS("int8", int8_t, integer, -128, 127, -1);
  EXPECT_ELEMENTS("uint16", uint16_t, integer, 0, 65535, 256);
  EXPECT_ELEMENTS("int32", int32_t, integer, INT32_MIN, INT32_MAX, -2);
  EXPECT_ELEMENTS("uint64", uint64_t, integer, 0, INT64_MAX, 1);
  EXPECT_ELEMENTS("float32", float, real, 0.1, NAN, 1e300);
  EXPECT_ELEMENTS("float32", float, integer, -3, 16777217, 0);
  EXPECT_ELEMENTS("float64", double, integer, -3, INT64_MAX, 0);
}

static rln_status count_call(void *count, rln_stream stream, const rln_argument *arguments) {
  (void)arguments;
  return count_one(count, stream);
}

TEST_ON_BOTH_STREAMS(a_scalar_out_of_range_is_refused_before_anything_runs) {
  const rln_parameter parameter = {"level", RLN_PARAMETER_DYNAMIC, .dtype = {RLN_DTYPE_UINT, 8, 1}};
  counter count = new_counter();
  int expected = 0;
  for (uint32_t when = 0; when < 4; when++) {
    rln_cache *cache = cache_with(&parameter, 1);
    for (uint32_t i = 0; i < 5; i++) {
      if (i == when) {
        const rln_argument bad[] = {integer(256), integer(-1), real(1)};
        FAILS(try_call(cache, &bad[0], 1, count_call, &count), RLN_INVALID_ARGUMENT,
              "argument 1 is 256, out of range for uint8");
        FAILS(try_call(cache, &bad[1], 1, count_call, &count), RLN_INVALID_ARGUMENT, "range");
        FAILS(try_call(cache, &bad[2], 1, count_call, &count), RLN_TYPE_MISMATCH, "an integer");
        EXPECT(read_counter(&count), expected);
      }
      const rln_argument good = integer(251 + i);
      EXPECT(call(cache, &good, 1, count_call, &count),
             i < 2 ? RLN_RAN_WARM_UP + i : RLN_RAN_REPLAY);
      EXPECT(read_counter(&count), ++expected);
    }
    rln_cache_destroy(cache);
  }
}

enum { HISTORY = 24 };
static const rln_parameter NUMBER_AND_TO[] = {
    {"number", RLN_PARAMETER_DYNAMIC, .dtype = {RLN_DTYPE_UINT, 32, 1}},
    {"to", .flags = RLN_PARAMETER_MOVES}};

/* Keeps the last numbers, with the newest first. */
static rln_status remember(void *context, rln_stream stream, const rln_argument *arguments) {
  void **history = context;
  for (int i = HISTORY - 1; i > 0; i--) OK(copy_word(stream, history[i], history[i - 1]));
  return copy_word(stream, history[0], arguments[0].as.tensor->data);
}

TEST(queued_replays_each_keep_their_own_scalar_on_any_stream) {
  rln_cache *cache = cache_with(NUMBER_AND_TO, 1);
  rln_stream streams[] = {new_stream(), new_stream()};
  rln_event event = new_event();
  void *history[HISTORY];
  for (int i = 0; i < HISTORY; i++) history[i] = new_word(0);
  for (int i = 0; i < HISTORY; i++) {
    rln_stream stream = streams[i / 5 % 2];
    OK(order(event, rln_stream_current(device()), stream));
    OK(rln_stream_set_current(device(), stream, NULL));
    const rln_argument number = integer(1000 + i);
    call(cache, &number, 1, remember, (void *)history);
  }
  for (int i = 0; i < HISTORY; i++) EXPECT(read_word(history[HISTORY - 1 - i]), 1000 + i);
  EXPECT(stats_of(cache).replays, HISTORY - 2);
  rln_cache_destroy(cache);
  OK(rln_stream_set_current(device(), NULL, NULL));
  OK(rln_event_destroy(device(), event));
  for (int i = 0; i < 2; i++) OK(rln_stream_destroy(device(), streams[i]));
}

enum { THREADS = 4, SLOTS = 6, ROUNDS = 40 };
typedef struct {
  rln_cache *cache;
  uint32_t first_number;
  rln_stream stream;
  void *slots[SLOTS];
} caller;

static void *call_in_rounds(void *context) {
  const caller *self = context;
  OK(rln_stream_set_current(device(), self->stream, NULL));
  for (uint32_t number = self->first_number, round = 0; round < ROUNDS; round++, number += SLOTS) {
    for (uint32_t i = 0; i < SLOTS; i++) {
      const rln_tensor to = word_tensor(self->slots[i]);
      const rln_argument arguments[] = {integer(number + i), tensor_argument(&to)};
      call(self->cache, arguments, 2, copy_first_to_second, NULL);
    }
    for (uint32_t i = 0; i < SLOTS; i++) EXPECT(read_word(self->slots[i]), number + i);
  }
  return NULL;
}

static void call_from_threads(uint32_t flags_of_tensor, bool own_streams) {
  const rln_parameter parameters[] = {NUMBER_AND_TO[0], {"to", .flags = flags_of_tensor}};
  rln_cache *cache = cache_with(parameters, 2);
  caller callers[THREADS];
  pthread_t threads[THREADS];
  for (uint32_t i = 0; i < THREADS; i++) {
    callers[i] = (caller){cache, 1000 * i, .stream = own_streams ? new_stream() : NULL};
    for (int j = 0; j < SLOTS; j++) callers[i].slots[j] = new_word(0);
  }
  for (int i = 0; i < THREADS; i++) {
    OK(pthread_create(&threads[i], NULL, call_in_rounds, &callers[i]));
  }
  for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
  CHECK(stats_of(cache).replays > THREADS * SLOTS * ROUNDS / 8);
  rln_cache_destroy(cache);
  for (int i = 0; i < THREADS; i++) OK(rln_stream_destroy(device(), callers[i].stream));
}

TEST(threads_each_keep_their_own_moving_tensors_and_scalars) {
  call_from_threads(RLN_PARAMETER_MOVES, true);
}

/* A thread that uses OpenCL's default queue while another records it spoils the recording. */
TEST(threads_on_the_default_stream_each_keep_their_own_arguments) {
  if (device().type != RLN_DEVICE_OPENCL) call_from_threads(RLN_PARAMETER_MOVES, false);
}

TEST(threads_that_share_one_graph_each_keep_their_own_scalars) {
  call_from_threads(RLN_PARAMETER_COPY, true);
}

typedef struct {
  const void *element;
  uint32_t sum;
} total;

static rln_status add_on_host(void *context, rln_stream stream) {
  total *self = context;
  uint32_t value;
  OK(rln_download(device(), stream, &value, self->element, sizeof value));
  self->sum += value;
  return RLN_OK;
}

static rln_status copy_and_break(void *context, rln_stream stream, const rln_argument *arguments) {
  ((total *)context)->element = arguments[0].as.tensor->data;
  OK(copy_first_to_second(NULL, stream, arguments));
  return rln_capture_break(device(), "add", add_on_host, context, NULL);
}

TEST_ON_BOTH_STREAMS(a_graph_break_can_read_a_dynamic_scalar) {
  rln_cache *cache = cache_with(NUMBER_AND_TO, 2);
  const rln_tensor to = word_tensor(new_word(0));
  total sum = {0};
  for (uint32_t i = 1; i <= 10; i++) {
    const rln_argument arguments[] = {integer(i), tensor_argument(&to)};
    call(cache, arguments, 2, copy_and_break, &sum);
    EXPECT(read_word(to.data), i);
  }
  CHECK(sum.sum == 55 && stats_of(cache).replays == 8);
  rln_cache_destroy(cache);
}

TEST_ON_BOTH_STREAMS(a_sealed_cache_replays_what_was_precaptured_with_any_scalar) {
  rln_cache *cache = new_cache((rln_cache_options){
      .flags = RLN_CACHE_STRICT, .parameters = NUMBER_AND_TO, .parameter_count = 2});
  const rln_tensor to = word_tensor(new_word(0));
  rln_argument arguments[] = {integer(5), tensor_argument(&to)};
  const rln_typed_call first = {sizeof first, RLN_CALL_PRECAPTURE, .arguments = arguments,
                                .argument_count = 2};
  OK(rln_cache_call(cache, &first, copy_first_to_second, NULL, NULL));
  EXPECT(read_word(to.data), 5);
  rln_cache_seal(cache);
  for (uint32_t i = 5; i < 8; i++) {
    OK(set_word(rln_stream_current(device()), to.data, 0));
    arguments[0] = integer(i);
    EXPECT(call(cache, arguments, 2, copy_first_to_second, NULL), RLN_RAN_REPLAY);
    EXPECT(read_word(to.data), i);
  }
  const rln_tensor other = word_tensor(new_word(0));
  arguments[1] = tensor_argument(&other);
  EXPECT(try_call(cache, arguments, 2, copy_first_to_second, NULL), RLN_NOT_REPLAYED);
  rln_cache_destroy(cache);
}

TEST_ON_BOTH_STREAMS(check_mode_allows_for_what_moves_and_what_is_dynamic) {
  rln_cache *cache =
      new_cache((rln_cache_options){.check = 2, .parameters = NUMBER_AND_TO, .parameter_count = 2});
  void *slots[] = {new_word(0), new_word(0), new_word(0)};
  for (uint32_t i = 0; i < 30; i++) {
    const rln_tensor to = word_tensor(slots[i % 3]);
    const rln_argument arguments[] = {integer(i), tensor_argument(&to)};
    call(cache, arguments, 2, copy_first_to_second, NULL);
    EXPECT(read_word(to.data), i);
  }
  CHECK(stats_of(cache).checks >= 10);
  EXPECT(stats_of(cache).mismatches, 0);
  rln_cache_destroy(cache);
}
