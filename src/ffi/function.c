#include "ffi/function.h"

#include "base/object.h"

typedef struct {
  rlni_function base;
  void (*drop)(void *);
} closure;

rln_status rlni_callee_failed(const rlni_callee *callee, int code, uint32_t serial) {
  return callee->foreign ? rlni_error_import(code, serial)
                         : rlni_error_ensure(code, serial, "a packed function");
}

static int call_from_outside(void *object, const rln_value *args, int32_t count,
                             rln_value *result) {
  const rlni_callee *callee = &((const rlni_function *)object)->callee;
  const uint32_t serial = rlni_thread.error_serial;
  const int code = callee->call(callee->self, args, count, result);
  if (RLNI_LIKELY(!code)) return 0;
  rlni_callee_failed(callee, code, serial);
  return rlni_error_export();
}

void *rlni_function_new(size_t size, void (*finalize)(void *), rlni_callee callee) {
  rlni_function *self = rlni_object_new(size, RLN_TYPE_FUNCTION, finalize);
  if (self) *self = (rlni_function){{self->abi.header, call_from_outside, NULL}, callee};
  return self;
}

rlni_callee rlni_callee_of(rln_object *function) {
  const rln_packed call = ((const rlni_function_object *)function)->safe_call;
  return call == call_from_outside ? ((const rlni_function *)function)->callee
                                   : (rlni_callee){call, function, true};
}

rln_status rlni_function_check(const rln_object *object, const char *who) {
  if (RLNI_LIKELY(object && object->type_index == RLN_TYPE_FUNCTION)) return RLN_OK;
  return rlni_fail(RLN_TYPE_MISMATCH, "%s: expected Function, not %s", who,
                   rln_type_name(object ? object->type_index : RLN_TYPE_NONE));
}

static void finalize_closure(void *object) {
  const closure *self = object;
  if (self->drop) self->drop(self->base.callee.self);
}

rln_status rln_function_create(void *self, rln_packed call, void (*drop)(void *),
                               rln_object **out_function) {
  RLNI_REQUIRE(out_function);
  *out_function = NULL;
  RLNI_REQUIRE(call);
  closure *made =
      rlni_function_new(sizeof *made, finalize_closure, (rlni_callee){call, self, false});
  if (!made) return RLN_OUT_OF_MEMORY;
  made->drop = drop;
  *out_function = &made->base.abi.header;
  return RLN_OK;
}

/* Releasing the result runs foreign code, which may overwrite the error that we are to report. */
RLNI_COLD static rln_status discard_result(rln_status status, rln_value *result) {
  rlni_error first;
  rlni_error_take(status, &first);
  rln_value_release(result);
  return rlni_error_raise(&first);
}

rln_status rln_function_call(rln_object *function, const rln_value *args, int32_t count,
                             rln_value *out_result) {
  rln_value unwanted, *result = out_result ? out_result : &unwanted;
  *result = (rln_value){0};
  RLNI_TRY(rlni_function_check(function, __func__));
  if (RLNI_UNLIKELY(count < 0 || (count && !args))) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "%s: %d arguments at %p", __func__, count, (void *)args);
  }
  const rlni_callee callee = rlni_callee_of(function);
  const uint32_t serial = rlni_thread.error_serial;
  const int code = callee.call(callee.self, args, count, result);
  if (RLNI_UNLIKELY(code)) return discard_result(rlni_callee_failed(&callee, code, serial), result);
  if (!out_result) rln_value_release(&unwanted);
  return RLN_OK;
}
