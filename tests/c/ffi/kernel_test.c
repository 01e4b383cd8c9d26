#include "ffi/kernel.h"

#include <semaphore.h>
#include <string.h>

#include "base/object.h"
#include "fixture.h"

static void add(float *x, float amount) { x[0] += amount; }
static void wait_for(sem_t *semaphore) { OK(sem_wait(semaphore)); }

static int add_packed(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self, (void)count, (void)result;
  const rln_tensor *x;
  OK(rln_value_to_tensor(&args[0], &x));
  if (args[1].as.real < 0) return rln_set_error(RLN_USER_STATUS, "ArithmeticError", "negative");
  add(x->data, (float)args[1].as.real);
  return 0;
}

static rln_object *plain_add(void) { return C_KERNEL("void add(float *x, float amount)", add); }
static rln_object *packed_add(void) { return kernel_of("add", function(add_packed, NULL)); }

#define TEST_WITH_BOTH_KINDS(name)               \
  static void name(rln_object *adder);           \
  TEST(name##_if_plain) { name(plain_add()); }   \
  TEST(name##_if_packed) { name(packed_add()); } \
  static void name(rln_object *adder)

typedef struct {
  rln_object *adder, *x;
  double amount;
} scene;

static rln_status add_once(void *context, rln_stream stream) {
  (void)stream;
  const scene *self = context;
  return TRY_CALL(self->adder, object(self->x), real(self->amount));
}

TEST_WITH_BOTH_KINDS(a_queued_kernel_holds_its_tensor_until_it_has_run) {
  sem_t semaphore;
  OK(sem_init(&semaphore, 0, 0));
  rln_stream stream = use_new_stream();
  float value = 1;
  int drops = 0;
  rln_object *x = wrapped(&value, 1, &drops);
  OK(TRY_CALL(C_KERNEL("void wait_for(void *semaphore)", wait_for), pointer(&semaphore)));
  OK(TRY_CALL(adder, object(x), real(2)));
  rln_object_release(x);
  CHECK(value == 1 && drops == 0);
  OK(sem_post(&semaphore));
  OK(rln_stream_synchronize(CPU, stream));
  CHECK(value == 3 && drops == 1);
}

TEST_WITH_BOTH_KINDS(a_graph_holds_the_tensors_and_the_code_of_its_kernels) {
  float value = 0;
  int drops = 0;
  scene self = {NULL, wrapped(&value, 1, &drops), 2};
  OK(rln_kernel_create("renamed", adder, &self.adder));
  rln_cache *cache = cache_with((rln_cache_options){0});
  for (int i = 0; i < 2; i++) OK(run_in(cache, add_once, &self));
  rln_object_release(self.x);
  rln_object_release(self.adder);
  for (int i = 0; i < 3; i++) OK(run_in(cache, add_once, NULL));
  CHECK(value == 10 && drops == 0 && rlni_object_references(adder) == 2);
  OK(rln_cache_clear(cache));
  CHECK(drops == 1 && rlni_object_references(adder) == 1);
}

TEST_WITH_BOTH_KINDS(a_kernel_is_replayed_on_a_worker) {
  rln_stream stream = use_new_stream();
  scene self = {adder, floats(1), 1};
  rln_cache *cache = cache_with((rln_cache_options){0});
  for (int i = 0; i < 6; i++) OK(run_in(cache, add_once, &self));
  OK(rln_stream_synchronize(CPU, stream));
  CHECK(data(self.x)[0] == 6 && stats(cache).replays == 4);
}

TEST_WITH_BOTH_KINDS(check_mode_names_the_kernel_and_the_argument_that_changed) {
  scene self = {adder, floats(1), 1};
  rln_cache *cache = cache_with((rln_cache_options){.check = 1});
  for (int i = 0; i < 3; i++) OK(run_in(cache, add_once, &self));
  EXPECT(stats(cache).mismatches, 0);
  self.amount = 2;
  OK(run_in(cache, add_once, &self));
  CHECK(data(self.x)[0] == 5);
  expect_reason(cache, "launch 1 (add), argument 2: was 1.0, now 2.0");
}

TEST_WITH_BOTH_KINDS(borrowed_tensors_do_only_where_nothing_is_held) {
  rln_object *x = floats(1);
  OK(rlni_kernel_call_borrowed(adder, VALUES(view(tensor_in(x)), real(1)), 0));
  rln_stream stream = use_new_stream();
  EXPECT(rlni_kernel_call_borrowed(adder, VALUES(view(tensor_in(x)), real(1)), 0),
         RLNI_KERNEL_NEEDS_OBJECTS);
  OK(rln_stream_synchronize(CPU, stream));
  CHECK(data(x)[0] == 1 && rlni_is_kernel(adder) && !rlni_is_kernel(x));
  CHECK(!strcmp(rlni_kernel_name(adder), "add"));
}

static int expect_borrowed_forms(void *calls, const rln_value *args, int32_t count,
                                 rln_value *result) {
  (void)result;
  CHECK(count == 2 && args[0].type_index == RLN_TYPE_RAW_STRING &&
        !strcmp(args[0].as.string, "label"));
  CHECK(args[1].type_index == RLN_TYPE_TENSOR_POINTER);
  EXPECT(((const rln_tensor *)args[1].as.pointer)->shape[0], 0);
  ++*(int *)calls;
  return 0;
}

static rln_status launch_with_borrowed_forms(void *kernel, rln_stream stream) {
  (void)stream;
  char label[] = "label";
  int64_t size = 0;
  const rln_tensor tensor = {NULL, CPU, 1, FLOAT32, &size, NULL, 0};
  const rln_status status = TRY_CALL(kernel, text(label), view(&tensor));
  *(volatile char *)label = 'X';
  *(volatile int64_t *)&size = 7;
  return status;
}

TEST(a_kernel_that_runs_later_sees_copies_of_what_was_borrowed) {
  int calls = 0;
  rln_object *kernel = kernel_of("look", function(expect_borrowed_forms, &calls));
  rln_stream stream = use_new_stream();
  rln_cache *cache = cache_with((rln_cache_options){0});
  for (int i = 0; i < 4; i++) OK(run_in(cache, launch_with_borrowed_forms, kernel));
  OK(rln_stream_synchronize(CPU, stream));
  CHECK(calls == 4 && stats(cache).replays == 2);
}

static int fail_after_four_calls(void *calls, const rln_value *args, int32_t count,
                                 rln_value *result) {
  (void)args, (void)count, (void)result;
  const int call = ++*(int *)calls;
  return call <= 4 ? 0
                   : rln_set_error(RLN_USER_STATUS + call, "OverflowError",
                                   call == 5 ? "first" : "later");
}

static rln_status launch_twice(void *kernel, rln_stream stream) {
  (void)stream;
  OK(rln_function_call(kernel, NULL, 0, NULL));
  return rln_function_call(kernel, NULL, 0, NULL);
}

TEST(the_first_error_in_a_replay_is_the_one_reported) {
  for (int on_worker = 0; on_worker < 2; on_worker++) {
    int calls = 0;
    rln_object *kernel = kernel_of("fail", function(fail_after_four_calls, &calls));
    rln_stream stream = on_worker ? use_new_stream() : NULL;
    rln_cache *cache = cache_with((rln_cache_options){0});
    for (int i = 0; i < 2; i++) OK(run_in(cache, launch_twice, kernel));
    rln_status status = run_in(cache, launch_twice, kernel);
    if (on_worker && status == RLN_OK) status = rln_stream_synchronize(CPU, stream);
    FAILS(status, RLN_USER_STATUS + 5, "first");
    CHECK(!strcmp(rln_last_error_kind(), "OverflowError"));
  }
}

static void give_up(void) { rln_kernel_fail(RLN_USER_STATUS, "no pivot"); }

TEST(a_plain_kernel_can_fail_its_launch) {
  FAILS(rln_function_call(C_KERNEL("void give_up()", give_up), NULL, 0, NULL), RLN_USER_STATUS,
        "no pivot");
  OK(TRY_CALL(plain_add(), object(floats(1)), real(1)));
}

static int give_back(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self, (void)count;
  return rln_value_own(&args[0], result);
}

TEST(a_kernel_that_returns_something_is_an_error) {
  rln_object *x = floats(1), *kernel = kernel_of("total", function(give_back, NULL));
  FAILS(TRY_CALL(kernel, object(x)), RLN_TYPE_MISMATCH, "total returned Tensor");
  EXPECT(rlni_object_references(x), 1);
}

static const rln_device GPU = {RLN_DEVICE_CUDA, 0};
static int launcher_calls;

static void launch_fill(float *x, const float *host_value) {
  launcher_calls++;
  OK(rln_fill(GPU, rln_stream_current(GPU), x, host_value, sizeof *x, 1));
}

static rln_status call_launcher(void *context, rln_stream stream) {
  (void)stream;
  const rln_value *values = context;
  return rln_function_call(values[0].as.object, values + 1, 2, NULL);
}

static float fill_on_gpu(rln_cache *cache, rln_value source, float *value) {
  rln_object *x;
  OK(rln_tensor_empty(GPU, FLOAT32, NULL, 0, &x));
  rln_value values[] = {object(C_KERNEL("void fill(float *, const float *)", launch_fill)),
                        object(kept(x)), source};
  const rln_call call = {.struct_size = sizeof call, .device = GPU};
  for (int i = 0; i < 5; i++) {
    ++*value;
    OK(rln_cache_run(cache, &call, call_launcher, values, NULL));
  }
  float filled;
  OK(rln_download(GPU, NULL, &filled, data(x), sizeof filled));
  return filled;
}

TEST(a_kernel_given_cuda_tensors_is_a_launcher_whose_work_is_captured) {
  use_new_stream();
  float value = 0;
  rln_cache *cache = cache_with((rln_cache_options){0});
  CHECK(fill_on_gpu(cache, pointer(&value), &value) == 2);
  CHECK(launcher_calls == 2 && stats(cache).replays == 3);
}

TEST(a_launcher_that_also_takes_a_cpu_tensor_is_not_replayed) {
  rln_object *source = floats(1);
  rln_cache *cache = cache_with((rln_cache_options){0});
  CHECK(fill_on_gpu(cache, object(source), data(source)) == 5);
  expect_reason(cache, "fill takes tensors on both the CPU and cuda:0");
}
