/* Values, functions and errors between us and the real TVM-FFI. */
#include <string.h>

#include "base/error.h"
#include "base/object.h"
#include "ffi/fixture.h"

static rln_object *theirs(const char *name) { return module_function(MODULE_PATH, name); }

TEST(our_objects_are_read_by_tvm_ffi_and_theirs_by_us) {
  rln_object *string, *shape, *tensor = floats(5);
  OK(rln_string_create("a text that is not small", 24, &string));
  OK(rln_shape_create((int64_t[]){3, 4}, 2, &shape));
  rln_value result = CALL(theirs("describe"), object(kept(string)), object(kept(shape)),
                          object(tensor), ARRAY(integer(7), text("short")));
  const rln_value *items;
  const char *characters;
  const int64_t *sizes;
  rln_device device;
  size_t count;
  OK(rln_value_to_array(&result, &items, &count));
  EXPECT(count, 7);
  EXPECT(items[0].as.integer, 7);
  OK(rln_value_to_string(&items[1], &characters, &count));
  CHECK(count == 5 && !strcmp(characters, "short"));
  OK(rln_value_to_string(&items[2], &characters, &count));
  CHECK(count == 25 && !strcmp(characters, "a text that is not small!"));
  OK(rln_value_to_shape(&items[3], &sizes, &count));
  CHECK(count == 2 && sizes[0] == 12 && sizes[1] == 1);
  CHECK(items[4].as.object == tensor);
  OK(rln_value_to_device(&items[5], &device));
  CHECK(device.type == RLN_DEVICE_CPU && device.id == 0);
  EXPECT(CALL(items[6].as.object, integer(21)).as.integer, 42);
  rln_value_release(&result);
  EXPECT(rlni_object_references(tensor), 1);
}

static int give_new_shape(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self, (void)count;
  rln_object *shape;
  OK(rln_shape_create(&args[0].as.integer, 1, &shape));
  *result = rln_value_of_object(shape);
  return 0;
}

TEST(tvm_ffi_calls_a_function_of_ours) {
  rln_value result = CALL(theirs("apply"), object(function(give_new_shape, NULL)), integer(9));
  const int64_t *sizes;
  size_t count;
  OK(rln_value_to_shape(&result, &sizes, &count));
  CHECK(count == 1 && sizes[0] == 9 && rlni_object_references(result.as.object) == 1);
  rln_value_release(&result);
}

TEST(dtype_names_mean_what_they_do_to_tvm_ffi) {
  rln_object *parse = theirs("parse_dtype");
  const char *names[] = {"int8",           "uint4",           "float16x8",     "bfloat16",
                         "bool",           "float8_e3m4",     "float8_e4m3",   "float8_e4m3b11fnuz",
                         "float8_e4m3fn",  "float8_e4m3fnuz", "float8_e5m2",   "float8_e5m2fnuz",
                         "float8_e8m0fnu", "float6_e2m3fn",   "float6_e3m2fn", "float4_e2m1fnx2",
                         "handle"};
  for (size_t i = 0; i < RLNI_COUNT(names); i++) {
    rln_dtype ours;
    OK(rln_dtype_parse(names[i], &ours));
    const rln_dtype expected = CALL(parse, text(names[i])).as.dtype;
    CHECK(ours.code == expected.code && ours.bits == expected.bits && ours.lanes == expected.lanes);
  }
}

static int fail_with_origin(void *origin, const rln_value *args, int32_t count, rln_value *result) {
  (void)args, (void)count, (void)result;
  rln_set_error(RLN_USER_STATUS + 5, "KeyError", "no such layer");
  rln_object_retain(rlni_error_current()->origin = origin);
  return RLN_USER_STATUS + 5;
}

TEST(our_error_keeps_its_kind_and_message_in_tvm_ffi) {
  rln_value caught = CALL(theirs("catch_error"), object(function(fail_with_origin, NULL)));
  const char *characters;
  size_t size;
  OK(rln_value_to_string(&caught, &characters, &size));
  CHECK(!strcmp(characters, "KeyError|no such layer"));
  rln_value_release(&caught);
}

TEST(our_error_comes_back_through_tvm_ffi_as_itself) {
  rln_object *origin = floats(1);
  FAILS(TRY_CALL(theirs("apply"), object(function(fail_with_origin, origin)), integer(0)),
        RLN_USER_STATUS + 5, "no such layer");
  CHECK(!strcmp(rln_last_error_kind(), "KeyError") && rlni_error_current()->origin == origin);
}

static rln_object *first_error;

static int call_failing_add(void *add, const rln_value *args, int32_t count, rln_value *result) {
  (void)count, (void)result;
  const rln_status status = TRY_CALL(add, args[0], real(-1));
  rln_object_retain(first_error = rlni_error_current()->origin);
  return status;
}

TEST(their_error_keeps_its_kind_and_passes_through_us_as_itself) {
  rln_object *caller = function(call_failing_add, theirs("add"));
  FAILS(TRY_CALL(theirs("apply"), object(caller), object(floats(1))), RLN_FUNCTION_ERROR,
        "cannot add -1");
  CHECK(!strcmp(rln_last_error_kind(), "IndexError"));
  EXPECT(first_error->type_index, RLN_TYPE_ERROR);
  CHECK(rlni_error_current()->origin == kept(first_error));
}

TEST(a_look_up_goes_on_to_tvm_ffis_registry) {
  rln_object *make_shape;
  FAILS(rln_registry_get("ffi.Shape", &make_shape), RLN_NOT_FOUND, "'ffi.Shape'");
  OK(rln_tvm_attach(TVM_FFI_PATH));
  OK(rln_registry_get("ffi.Shape", &make_shape));
  rln_value shape = CALL(kept(make_shape), integer(2), integer(3));
  EXPECT(shape.type_index, RLN_TYPE_SHAPE);
  rln_value_release(&shape);
  FAILS(rln_registry_get("ffi.Absent", &make_shape), RLN_NOT_FOUND, "'ffi.Absent'");
}

typedef struct {
  rln_object *add, *add_to_each, *x, *y;
} scene;

static rln_status add_twice(void *context, rln_stream stream) {
  (void)stream;
  const scene *self = context;
  OK(TRY_CALL(self->add, object(self->x), real(1)));
  return TRY_CALL(self->add_to_each, ARRAY(object(self->x), object(self->y)), real(10));
}

TEST(their_kernels_are_recorded_and_replayed) {
  scene self = {kernel_of("add", theirs("add")), kernel_of("each", theirs("add_to_each")),
                floats(3), floats(3)};
  rln_cache *cache = cache_with((rln_cache_options){0});
  for (int i = 0; i < 5; i++) OK(run_in(cache, add_twice, &self));
  EXPECT(stats(cache).replays, 3);
  CHECK(data(self.x)[2] == 55 && data(self.y)[2] == 50);
}

TEST(their_error_on_a_worker_reaches_the_next_synchronize) {
  rln_object *add = kernel_of("add", theirs("add"));
  rln_stream stream = use_new_stream();
  OK(TRY_CALL(add, object(floats(1)), real(-3)));
  OK(TRY_CALL(add, object(floats(1)), real(-4)));
  FAILS(rln_stream_synchronize(CPU, stream), RLN_FUNCTION_ERROR, "cannot add -3");
  CHECK(!strcmp(rln_last_error_kind(), "IndexError"));
}
