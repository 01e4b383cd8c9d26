#include "tvm/result.h"

#include "base/device.h"
#include "ffi/abi.h"
#include "graph/transfer.h"

typedef struct {
  rln_object header;
  rln_value value;
} box;

static void finalize_box(void *object) { rln_value_release(&((box *)object)->value); }

rln_status rlni_result_box(rln_value value, rln_object **out_object) {
  *out_object = value.as.object;
  if (value.type_index >= RLN_TYPE_OBJECT) return RLN_OK;
  *out_object = NULL;
  if (value.type_index == RLN_TYPE_NONE) return RLN_OK;
  box *self = rlni_object_new(sizeof *self, RLNI_PLAIN_OBJECT, finalize_box);
  *out_object = (rln_object *)self;
  if (!self) return RLN_OUT_OF_MEMORY;
  self->value = value;
  return RLN_OK;
}

void rlni_result_unbox(rln_object *object, rln_value *out_value) {
  *out_value = rlni_object_value(object);
  if (out_value->type_index != RLNI_PLAIN_OBJECT || !rlni_object_is(object, finalize_box)) return;
  *out_value = ((const box *)object)->value;
  rln_object_release(object);
}

static const rlni_array_object *as_array(const rln_value *value) {
  return value->type_index == RLN_TYPE_ARRAY ? (const rlni_array_object *)value->as.object : NULL;
}

static bool tensors_match(const rln_tensor *a, const rln_tensor *b) {
  return rlni_device_equal(a->device, b->device) && a->ndim == b->ndim &&
         rlni_dtype_word(a->dtype) == rlni_dtype_word(b->dtype) &&
         (!a->ndim || !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape));
}

static bool match(const rln_value *a, const rln_value *b, int depth) {
  const rlni_array_object *left = as_array(a), *right = as_array(b);
  if (a->type_index == RLN_TYPE_TENSOR || b->type_index == RLN_TYPE_TENSOR) {
    return a->type_index == b->type_index && tensors_match(rlni_tensor_of(a), rlni_tensor_of(b));
  }
  if (!left || !right) return left == right;
  if (left->count != right->count || depth == RLN_MAX_ARRAY_DEPTH) return false;
  for (int64_t i = 0; i < left->count; i++) {
    if (!match(&left->items[i], &right->items[i], depth + 1)) return false;
  }
  return true;
}

bool rlni_results_match(rln_object *a, rln_object *b) {
  const rln_value left = rlni_object_value(a), right = rlni_object_value(b);
  return match(&left, &right, 0);
}

static rln_status copy(const rln_value *to, const rln_value *from) {
  if (to->type_index == RLN_TYPE_TENSOR) {
    return rlni_tensor_copy(rlni_tensor_of(to), to->as.object, rlni_tensor_of(from),
                            from->as.object);
  }
  const rlni_array_object *items = as_array(to), *sources = as_array(from);
  for (int64_t i = 0; items && sources && i < items->count; i++) {
    RLNI_TRY(copy(&items->items[i], &sources->items[i]));
  }
  return RLN_OK;
}

rln_status rlni_result_copy(rln_object *to, rln_object *from) {
  const rln_value target = rlni_object_value(to), source = rlni_object_value(from);
  return copy(&target, &source);
}

static bool is_host_made(const rlni_capture *capture, const rln_value *value, int depth) {
  const rlni_array_object *array = as_array(value);
  for (int64_t i = 0; array && i < array->count; i++) {
    if (depth == RLN_MAX_ARRAY_DEPTH || is_host_made(capture, &array->items[i], depth + 1))
      return true;
  }
  const rln_tensor *tensor = rlni_tensor_of(value);
  if (!tensor || !rlni_is_host(tensor->device)) return false;
  const rlni_span span = rlni_tensor_span(tensor);
  const rlni_memory_kind kind = rlni_watch_classify(&capture->watch, span);
  if (span.begin == span.end || kind == RLNI_MEMORY_ARGUMENT) return false;
  if (!rlni_is_host(capture->device)) return true;
  if (kind == RLNI_MEMORY_TEMPORARY) return false;
  return capture->watch.hashes && !rlni_ranges_find(&capture->watch.hashed, span.begin, span.end);
}

void rlni_result_check(rlni_capture *capture, rln_object *result) {
  const rln_value value = rlni_object_value(result);
  if (capture->watch.looks_for_host_code && !rlni_is_refused(capture) &&
      is_host_made(capture, &value, 0)) {
    rlni_refuse(capture, RLN_REASON_HOST_CODE,
                "host code made a tensor in the result, and only kernels are replayed");
  }
}
