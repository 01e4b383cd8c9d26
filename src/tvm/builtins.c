#include "tvm/builtins.h"

#include "cache/cache.h"
#include "ffi/abi.h"
#include "ffi/registry.h"
#include "tvm/machines.h"

RLNI_COLD static rln_status wrong_type(const char *builtin, const char *parameter,
                                       const char *wanted, const rln_value *given) {
  return rlni_fail(RLN_TYPE_MISMATCH, "%s: %s must be %s, not %s", builtin, parameter, wanted,
                   rln_type_name(rlni_value_unmoved(given).type_index));
}

/* Reads what both take. Leaves `cache` NULL for one of TVM's VMs. */
RLNI_INLINE rln_status read_region(const char *builtin, const rln_value *args,
                                   const rln_value *index, rlni_region *out) {
  const rln_value *vm = &args[0];
  out->vm = vm->type_index == RLN_TYPE_POINTER ? vm->as.pointer : NULL;
  out->cache = vm->type_index == RLN_TYPE_OBJECT ? rlni_cache_of(vm->as.object) : NULL;
  if (RLNI_UNLIKELY(!out->vm && !out->cache)) {
    return wrong_type(builtin, "vm", "a pointer to a VM, or a relaunch cache", vm);
  }
  const rln_value func = rlni_value_unmoved(&args[1]);
  if (RLNI_UNLIKELY(func.type_index != RLN_TYPE_FUNCTION &&
                    !(out->vm && func.type_index >= RLNI_TYPE_FIRST_DYNAMIC))) {
    return wrong_type(builtin, "func", out->vm ? "a Function or a VM closure" : "a Function",
                      &func);
  }
  if (RLNI_UNLIKELY(index->type_index != RLN_TYPE_INT))
    return wrong_type(builtin, "index", "an int", index);
  out->func = func.as.object;
  out->index = index->as.integer;
  out->device = (rln_device){0};
  out->last_hit = NULL;
  return RLN_OK;
}

RLNI_INLINE rln_status find_and_run(rlni_region *region, rln_value *result) {
  if (region->vm) RLNI_TRY(rlni_machine_find(region, false));
  return rlni_region_run(region, result);
}

/* A list or tuple from Python arrives as an array. */
RLNI_NOINLINE static rln_status run_with_listed_shape(rlni_region *region, const rln_value *shape,
                                                      rln_value *result) {
  if (shape->type_index != RLN_TYPE_ARRAY)
    return wrong_type(RLNI_RUN_OR_CAPTURE, "shape", "a Shape", shape);
  const rlni_array_object *array = (const rlni_array_object *)shape->as.object;
  int64_t sizes[RLN_MAX_DIMENSIONS];
  if (array->count > RLN_MAX_DIMENSIONS) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "%s: an array given as shape has at most %d sizes",
                     RLNI_RUN_OR_CAPTURE, RLN_MAX_DIMENSIONS);
  }
  for (int64_t i = 0; i < array->count; i++) {
    if (array->items[i].type_index != RLN_TYPE_INT) {
      return wrong_type(RLNI_RUN_OR_CAPTURE, "each size in shape", "an int", &array->items[i]);
    }
    sizes[i] = array->items[i].as.integer;
  }
  rlni_region shaped = *region;
  shaped.inputs.shape = sizes;
  shaped.inputs.ndim = (size_t)array->count;
  return find_and_run(&shaped, result);
}

int rlni_run_or_capture(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self;
  if (RLNI_UNLIKELY(count != 4 && count != 5)) {
    return rlni_fail(RLN_TYPE_MISMATCH,
                     "%s takes 4 or 5 arguments (vm, func, args, index[, shape]), not %d",
                     RLNI_RUN_OR_CAPTURE, count);
  }
  rlni_region region;
  RLNI_TRY(read_region(RLNI_RUN_OR_CAPTURE, args, &args[3], &region));
  const rln_value listed = rlni_value_unmoved(&args[2]);
  if (RLNI_UNLIKELY(listed.type_index != RLN_TYPE_ARRAY)) {
    return wrong_type(RLNI_RUN_OR_CAPTURE, "args", "an Array", &args[2]);
  }
  const rlni_array_object *array = (const rlni_array_object *)listed.as.object;
  region.inputs = (rlni_inputs){array->items, (size_t)array->count, NULL, 0};
  if (count == 5 && args[4].type_index != RLN_TYPE_NONE) {
    const rln_value shape = rlni_value_unmoved(&args[4]);
    if (shape.type_index != RLN_TYPE_SHAPE) return run_with_listed_shape(&region, &shape, result);
    region.inputs.shape = ((const rlni_shape_object *)shape.as.object)->sizes;
    region.inputs.ndim = ((const rlni_shape_object *)shape.as.object)->count;
  }
  return find_and_run(&region, result);
}

int rlni_get_cached_alloc(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self;
  if (count != 3) {
    return rlni_fail(RLN_TYPE_MISMATCH, "%s takes 3 arguments (vm, func, index), not %d",
                     RLNI_GET_CACHED_ALLOC, count);
  }
  rlni_region region = {0};
  RLNI_TRY(read_region(RLNI_GET_CACHED_ALLOC, args, &args[2], &region));
  if (region.vm) RLNI_TRY(rlni_machine_find(&region, true));
  return rlni_region_allocate(&region, result);
}

rln_packed rlni_builtin(const char *name) {
  if (!strcmp(name, RLNI_RUN_OR_CAPTURE)) return rlni_run_or_capture;
  return strcmp(name, RLNI_GET_CACHED_ALLOC) ? NULL : rlni_get_cached_alloc;
}
