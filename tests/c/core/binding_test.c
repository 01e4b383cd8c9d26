/* Tensors that move, as the CPU's kernels use them: slices, overlaps and alignment. */
#include "fixture.h"
#include "relaunch/call.h"

enum { SIZE = 4, MEMORY = 64 };
static const rln_dtype INT64 = {RLN_DTYPE_INT, 64, 1};
static const rln_parameter X_AND_Y[] = {{"x", .flags = RLN_PARAMETER_MOVES},
                                        {"y", .flags = RLN_PARAMETER_MOVES},
                                        {"step", .flags = RLN_PARAMETER_DYNAMIC}};

static void accumulate(const int64_t *x, int64_t *y, const int64_t *step) {
  for (int i = 0; i < SIZE; i++) y[i] = (2 * y[i] + x[i] + *step) % 1000003;
}

static int accumulate_packed(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self, (void)result;
  int64_t *data[3] = {0};
  EXPECT(count, 3);
  for (int i = 0; i < 3; i++) {
    const rln_tensor *tensor;
    OK(rln_value_to_tensor(&args[i], &tensor));
    data[i] = (int64_t *)((char *)tensor->data + tensor->byte_offset);
  }
  accumulate(data[0], data[1], data[2]);
  return RLN_OK;
}

static rln_object *new_kernel(bool is_packed) {
  rln_object *kernel, *function;
  if (is_packed) {
    OK(rln_function_create(NULL, accumulate_packed, NULL, &function));
    OK(rln_kernel_create("accumulate", function, &kernel));
    rln_object_release(function);
  } else {
    OK(rln_kernel_from_c("void accumulate(const int64_t *x, int64_t *y, const int64_t *step)",
                         (void (*)(void))accumulate, NULL, &kernel));
  }
  return kernel;
}

static rln_status launch_kernel(void *kernel, rln_stream stream, const rln_argument *arguments) {
  (void)stream;
  rln_value values[3];
  for (int i = 0; i < 3; i++) {
    values[i] = (rln_value){RLN_TYPE_TENSOR_POINTER, .as.pointer = (void *)arguments[i].as.tensor};
  }
  return rln_function_call(kernel, values, 3, NULL);
}

static rln_tensor slice_at(void *data, uint64_t byte_offset) {
  static int64_t size = SIZE;
  return (rln_tensor){data, CPU, 1, INT64, &size, NULL, byte_offset};
}

static rln_status call_with(rln_cache *cache, rln_tensor x, rln_tensor y, int64_t step,
                            rln_typed_body body, void *context) {
  const rln_argument arguments[] = {{RLN_ARGUMENT_TENSOR, RLN_ARGUMENT_READ_ONLY, .as.tensor = &x},
                                    {RLN_ARGUMENT_TENSOR, .as.tensor = &y},
                                    {RLN_ARGUMENT_INTEGER, .as.integer = step}};
  const rln_typed_call call = {sizeof call, .arguments = arguments, .argument_count = 3};
  return rln_cache_call(cache, &call, body, context, NULL);
}

/* A slice is given by its own address, or by an offset from that of the whole. */
static void call_with_any_slices(bool is_packed, rln_stream stream) {
  enum { CALLS = 3000 };
  rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
  rln_object *kernel = new_kernel(is_packed);
  int64_t memory[MEMORY] = {0}, expected[MEMORY] = {0};
  sem_t gate;
  OK(sem_init(&gate, 0, 0));
  OK(rln_stream_set_current(CPU, stream, NULL));
  if (stream) OK(launch_wait(stream, &gate));
  unsigned seed = 1;
  for (int64_t step = 0; step < CALLS; step++) {
    const size_t x = (size_t)rand_r(&seed) % (MEMORY - SIZE),
                 y = (size_t)rand_r(&seed) % (MEMORY - SIZE);
    const size_t base = rand_r(&seed) % 2 ? y : 0;
    OK(call_with(cache, slice_at(memory + x, 0), slice_at(memory + base, 8 * (y - base)), step,
                 launch_kernel, kernel));
    accumulate(expected + x, expected + y, &step);
  }
  OK(sem_post(&gate));
  OK(rln_stream_synchronize(CPU, stream));
  CHECK(!memcmp(memory, expected, sizeof memory));
  CHECK(stats_of(cache).replays > CALLS * 9 / 10);
  rln_cache_destroy(cache);
  rln_object_release(kernel);
  OK(rln_stream_set_current(CPU, NULL, NULL));
  OK(rln_stream_destroy(CPU, stream));
}

TEST(slices_replay_wherever_they_are_and_however_they_overlap) {
  call_with_any_slices(false, NULL);
  call_with_any_slices(true, NULL);
}

TEST(replays_that_wait_on_a_worker_each_keep_their_own_arguments) {
  call_with_any_slices(false, new_stream());
  call_with_any_slices(true, new_stream());
}

static rln_status fill_and_launch(void *kernel, rln_stream stream, const rln_argument *arguments) {
  OK(rln_fill(CPU, stream, arguments[1].as.tensor->data, &(int64_t){1}, 8, SIZE));
  return launch_kernel(kernel, stream, arguments);
}

TEST(a_replay_refuses_a_misaligned_tensor_as_a_launch_does_and_before_anything_runs) {
  rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
  rln_object *kernel = new_kernel(false);
  int64_t x[MEMORY] = {0}, y[SIZE];
  const rln_tensor misaligned = slice_at((char *)x + 4, 0);
  FAILS(call_with(cache, misaligned, slice_at(y, 0), 1, fill_and_launch, kernel),
        RLN_INVALID_ARGUMENT, "is not aligned");
  for (int i = 0; i < 6; i++) {
    OK(call_with(cache, slice_at(x + i, 0), slice_at(y, 0), 1, fill_and_launch, kernel));
  }
  const uint64_t replays = stats_of(cache).replays;
  FAILS(call_with(cache, misaligned, slice_at(y, 0), 5, fill_and_launch, kernel),
        RLN_INVALID_ARGUMENT, "is not aligned");
  CONTAINS(rln_last_error(), "accumulate: argument 1");
  EXPECT(y[0], 3);
  OK(call_with(cache, slice_at(x + 9, 0), slice_at(y, 0), 5, fill_and_launch, kernel));
  CHECK(y[0] == 7 && replays && stats_of(cache).replays == replays + 1);
  rln_cache_destroy(cache);
  rln_object_release(kernel);
}

static rln_status add_by_address(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  return launch_add(stream, arguments[1].as.tensor->data, 1);
}

static rln_status add_on_host(void *total, rln_stream stream) {
  (void)stream;
  ++*(int64_t *)total;
  return RLN_OK;
}

static rln_status add_in_a_break(void *context, rln_stream stream, const rln_argument *arguments) {
  (void)context;
  OK(rln_fill(CPU, stream, arguments[0].as.tensor->data, &(int64_t){1}, 8, 1));
  return rln_capture_break(CPU, "add", add_on_host, arguments[1].as.tensor->data, NULL);
}

TEST(a_tensor_whose_address_we_cannot_follow_has_a_graph_for_each) {
  enum { PLACES = 5, ROUNDS = 8 };
  const rln_typed_body bodies[] = {add_by_address, add_in_a_break};
  for (size_t i = 0; i < 2; i++) {
    rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
    int64_t x[SIZE], y[PLACES][SIZE] = {0};
    for (int call = 0; call < PLACES * ROUNDS; call++) {
      OK(call_with(cache, slice_at(x, 0), slice_at(y[call % PLACES], 0), call, bodies[i], NULL));
    }
    for (int place = 0; place < PLACES; place++) EXPECT(y[place][0], ROUNDS);
    EXPECT(stats_of(cache).graphs, PLACES);
    CHECK(stats_of(cache).replays >= (uint64_t)PLACES * (ROUNDS - 3));
    rln_cache_destroy(cache);
  }
}

/* Reads the element `offset` places from the start of x, which need not be in x. */
static rln_status copy_neighbour(void *offset, rln_stream stream, const rln_argument *arguments) {
  const int64_t *x = arguments[0].as.tensor->data;
  return rln_copy(CPU, stream, arguments[1].as.tensor->data, x + *(int *)offset, 16);
}

TEST(a_copy_that_reaches_past_a_moving_tensor_is_still_right) {
  int64_t x[MEMORY], y[SIZE];
  for (int i = 0; i < MEMORY; i++) x[i] = i;
  for (int offset = -3; offset <= SIZE + 1; offset++) {
    rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
    for (int call = 0; call < 60; call++) {
      const int first = 3 + call * 7 % 30;
      OK(call_with(cache, slice_at(x + first, 0), slice_at(y, 0), 0, copy_neighbour, &offset));
      CHECK(y[0] == first + offset && y[1] == first + offset + 1);
    }
    rln_cache_destroy(cache);
  }
}

static rln_status give_y(void *context, rln_stream stream, const rln_argument *arguments) {
  rln_object *view;
  OK(rln_tensor_wrap(arguments[1].as.tensor, NULL, NULL, &view));
  OK(rln_capture_set_result(view));
  rln_object_release(view);
  return launch_kernel(context, stream, arguments);
}

TEST(a_result_that_views_a_moving_tensor_views_that_of_its_own_call) {
  rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
  rln_object *kernel = new_kernel(false);
  int64_t memory[MEMORY] = {0};
  for (size_t i = 0; i < 20; i++) {
    const rln_tensor x = slice_at(memory, 0), y = slice_at(memory + SIZE * (1 + i % 4), 0), *view;
    const rln_argument arguments[] = {{RLN_ARGUMENT_TENSOR, .as.tensor = &x},
                                      {RLN_ARGUMENT_TENSOR, .as.tensor = &y},
                                      {RLN_ARGUMENT_INTEGER, .as.integer = 1}};
    const rln_typed_call call = {sizeof call, .arguments = arguments, .argument_count = 3};
    rln_outcome outcome = {.struct_size = sizeof outcome};
    OK(rln_cache_call(cache, &call, give_y, kernel, &outcome));
    const rln_value result = rln_value_of_object(outcome.result);
    OK(rln_value_to_tensor(&result, &view));
    CHECK(view->data == y.data);
    rln_object_release(outcome.result);
  }
  CHECK(stats_of(cache).replays > 0);
  rln_cache_destroy(cache);
  rln_object_release(kernel);
}

TEST(a_hit_that_binds_allocates_nothing) {
  rln_cache *cache = CACHE(.parameters = X_AND_Y, .parameter_count = 3);
  rln_object *kernel = new_kernel(false);
  int64_t x[MEMORY] = {0}, y[MEMORY] = {0};
  long requests = 0;
  for (int i = 0; i < 40; i++) {
    if (i == 8) requests = heap_requests();
    OK(call_with(cache, slice_at(x + i, 0), slice_at(y + i, 0), i, launch_kernel, kernel));
  }
  EXPECT(heap_requests(), requests);
  rln_cache_destroy(cache);
  rln_object_release(kernel);
}

static rln_status create_with(rln_parameter parameter) {
  const rln_cache_options options = {sizeof options, .parameters = &parameter,
                                     .parameter_count = 1};
  rln_cache *cache;
  const rln_status status = rln_cache_create(&options, &cache);
  rln_cache_destroy(cache);
  return status;
}

TEST(a_parameter_that_makes_no_sense_is_an_error) {
  const rln_dtype half = {RLN_DTYPE_FLOAT, 16, 1}, odd = {RLN_DTYPE_INT, 24, 1};
  FAILS(create_with((rln_parameter){"t", .flags = RLN_PARAMETER_DYNAMIC | RLN_PARAMETER_MOVES}),
        RLN_INVALID_ARGUMENT, "parameter 't' is dynamic");
  FAILS(create_with((rln_parameter){"t", RLN_PARAMETER_DYNAMIC, .dtype = half}),
        RLN_INVALID_ARGUMENT, "not float16");
  FAILS(create_with((rln_parameter){"t", RLN_PARAMETER_DYNAMIC, .dtype = odd}),
        RLN_INVALID_ARGUMENT, "not int24");
  for (uint32_t flag = 2 * RLN_PARAMETER_DYNAMIC; flag; flag *= 2) {
    FAILS(create_with((rln_parameter){"x", .flags = flag}), RLN_INVALID_ARGUMENT, "flags");
  }
}
