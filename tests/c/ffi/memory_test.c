/* Each allocation fails in turn: the outcome is an error or a right result, and nothing leaks. */
#include "base/compiler.h"
#include "fixture.h"
#include "graph/transfer.h"
#include "heap.h"

typedef struct {
  rln_object *objects[16];
  int count;
  float value;
} scene;

static rln_object **slot(scene *self) { return &self->objects[self->count++]; }

static void add(float *x) { ++*x; }

static int add_to_first(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self, (void)count, (void)result;
  const rln_value *items;
  size_t size;
  OK(rln_value_to_array(&args[0], &items, &size));
  add(data(items[0].as.object));
  return 0;
}

static rln_status make_values(scene *self) {
  const int64_t sizes[] = {2, 3};
  RLNI_TRY(rln_string_create("text", 4, slot(self)));
  RLNI_TRY(rln_shape_create(sizes, 2, slot(self)));
  RLNI_TRY(rln_tensor_empty(CPU, FLOAT32, sizes, 2, slot(self)));
  RLNI_TRY(rln_array_create(VALUES(text("a"), view(tensor_in(self->objects[2])), text("b")),
                            slot(self)));
  RLNI_TRY(rln_module_load(FIRST_EDITION, slot(self)));
  RLNI_TRY(rln_module_kernel(self->objects[4], "increment", slot(self)));
  RLNI_TRY(rln_registry_set("test.increment", self->objects[5], 1));
  return rln_registry_get("vm.builtin.cuda_graph.run_or_capture", slot(self));
}

enum { TENSOR, ARRAY_OF_IT, PLAIN, FUNCTION, PACKED, SPARE, BODY };

static int launch_all(void *context, const rln_value *args, int32_t count, rln_value *result) {
  (void)count;
  rln_object **objects = ((scene *)context)->objects;
  RLNI_TRY(TRY_CALL(objects[PLAIN], args[0]));
  RLNI_TRY(TRY_CALL(objects[PACKED], object(objects[ARRAY_OF_IT]), text("borrowed")));
  RLNI_TRY(rlni_tensor_copy(tensor_in(objects[SPARE]), objects[SPARE], tensor_in(objects[TENSOR]),
                            objects[TENSOR]));
  return rln_value_own((rln_value[]){object(objects[SPARE])}, result);
}

static rln_status replay_kernels(scene *self) {
  rln_object **objects = self->objects;
  const rln_tensor scalar = {&self->value, CPU, 0, FLOAT32, NULL, NULL, 0};
  RLNI_TRY(rln_tensor_wrap(&scalar, NULL, NULL, slot(self)));
  RLNI_TRY(rln_array_create(VALUES(object(objects[TENSOR])), slot(self)));
  RLNI_TRY(rln_kernel_from_c("void add(float *x)", (void (*)(void))add, NULL, slot(self)));
  RLNI_TRY(rln_function_create(NULL, add_to_first, NULL, slot(self)));
  RLNI_TRY(rln_kernel_create("add_to_first", objects[FUNCTION], slot(self)));
  RLNI_TRY(rln_tensor_empty(CPU, FLOAT32, NULL, 0, slot(self)));
  RLNI_TRY(rln_function_create(self, launch_all, NULL, slot(self)));
  rln_cache *cache;
  RLNI_TRY(rln_cache_create(NULL, &cache));
  *slot(self) = rln_tvm_context(cache);
  static const int64_t long_shape[1100];
  for (int i = 1; i <= 3; i++) {
    RLNI_TRY(rln_cache_run_or_capture(cache, objects[BODY], VALUES(object(objects[TENSOR])), 0,
                                      long_shape, RLNI_COUNT(long_shape), NULL));
    RLNI_TRY(rln_stream_synchronize(CPU, rln_stream_current(CPU)));
    CHECK(self->value == (float)(2 * i) && *data(objects[SPARE]) == self->value);
  }
  return RLN_OK;
}

static bool attempt(rln_status (*scenario)(scene *), long nth, bool lasting) {
  scene self = {0};
  const long before = heap_requests();
  heap_fail(nth, lasting);
  const rln_status status = scenario(&self);
  const bool reached = nth && heap_requests() - before >= nth;
  heap_fail(0, false);
  if (status != RLN_OK) {
    CHECK(reached);
    FAILS(status, RLN_OUT_OF_MEMORY, "memory");
  }
  OK(rln_stream_synchronize(CPU, rln_stream_current(CPU)));
  OK(rln_registry_set("test.increment", NULL, 0));
  while (self.count) rln_object_release(self.objects[--self.count]);
  return reached;
}

static void fail_each_allocation(rln_status (*scenario)(scene *)) {
  rln_set_error(RLN_OK, NULL, "the thread's own storage is made once");
  attempt(scenario, 0, false);
  const long blocks = heap_blocks();
  for (int lasting = 0; lasting < 2; lasting++) {
    long nth = 1;
    for (; attempt(scenario, nth, lasting); nth++) EXPECT(heap_blocks(), blocks);
    CHECK(nth > 10);
  }
}

TEST(values_and_modules_survive_each_failed_allocation) { fail_each_allocation(make_values); }
TEST(kernels_survive_each_failed_allocation) { fail_each_allocation(replay_kernels); }

TEST(queued_kernels_survive_each_failed_allocation) {
  use_new_stream();
  fail_each_allocation(replay_kernels);
}
