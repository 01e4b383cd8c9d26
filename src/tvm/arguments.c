/* The label of each argument is its type index. */
#include "tvm/arguments.h"

#include "base/error.h"
#include "ffi/abi.h"

static rln_status add_values(rlni_call *call, const rln_value *values, size_t count,
                             rlni_input_devices *devices, int depth);

static rln_status add_tensor(rlni_call *call, const rln_tensor *tensor,
                             rlni_input_devices *devices) {
  RLNI_TRY(rlni_call_add_tensor(call, tensor, false, 0));
  if (rlni_device_has(tensor->device, RLNI_DEVICE_IS_PINNED)) return RLN_OK;
  if (!devices->device.type) devices->device = tensor->device;
  if (!rlni_device_equal(devices->device, tensor->device)) devices->other = tensor->device;
  return RLN_OK;
}

static rln_status add_array(rlni_call *call, const rlni_array_object *array,
                            rlni_input_devices *devices, int depth) {
  if (depth == RLN_MAX_ARRAY_DEPTH) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "arrays are nested more than %d deep", depth);
  }
  RLNI_TRY(rlni_call_add_header(call, RLNI_FIXED_GROUP, RLN_TYPE_ARRAY, (size_t)array->count));
  return add_values(call, array->items, (size_t)array->count, devices, depth + 1);
}

static rlni_kind scalar_kind(int32_t type) {
  if (type >= RLN_TYPE_OBJECT) return RLNI_IDENTITY;
  return type == RLN_TYPE_INT ? RLNI_INTEGER : type == RLN_TYPE_FLOAT ? RLNI_REAL : RLNI_WORD;
}

RLNI_NOINLINE static rln_status add_value(rlni_call *call, const rln_value *given,
                                          rlni_input_devices *devices, int depth) {
  const rln_value value = rlni_value_unmoved(given);
  const uint32_t label = (uint32_t)value.type_index;
  const rln_tensor *tensor = rlni_tensor_of(&value);
  rlni_bytes text;
  if (tensor) return add_tensor(call, tensor, devices);
  switch (value.type_index) {
    case RLN_TYPE_ARRAY:
      return add_array(call, (const rlni_array_object *)value.as.object, devices, depth);
    case RLN_TYPE_SHAPE: {
      const rlni_shape_object *shape = (const rlni_shape_object *)value.as.object;
      return rlni_call_add_bytes(call, RLNI_BYTES, label, shape->sizes,
                                 shape->count * sizeof *shape->sizes);
    }
    case RLNI_TYPE_LIST:
    case RLNI_TYPE_DICT:
      return rlni_fail(RLN_TYPE_MISMATCH, "a %s can change unseen: pass an Array among the args",
                       rln_type_name(value.type_index));
    default:
      if (rlni_value_bytes(&value, &text)) {
        return rlni_call_add_bytes(call, RLNI_BYTES, label, text.data, text.size);
      }
      return rlni_call_add_scalar(call, scalar_kind(value.type_index), label,
                                  (uint64_t)value.as.integer);
  }
}

/* Nearly all that a VM passes is a storage object, or a tensor on the call's device. This adds as
 * many of those as come first, and gives the first value that is something else. */
RLNI_INLINE const rln_value *add_usual_values(rlni_call *call, const rln_value *value,
                                              const rln_value *end, rln_device device) {
  if (!rlni_device_has(device, RLNI_DEVICE_HAS_ADDRESSES)) return value;
  const uint64_t header = rlni_device_header(device, true), device_word = rlni_device_word(device);
  uint64_t *next = call->next;
  for (const uint64_t *limit = call->end; value != end; value++) {
    const size_t room = (size_t)(limit - next);
    if (RLNI_LIKELY(value->type_index == RLN_TYPE_TENSOR)) {
      const rln_tensor *tensor = rlni_tensor_of(value);
      const size_t ndim = (uint32_t)tensor->ndim;
      if (RLNI_UNLIKELY(rlni_device_word(tensor->device) != device_word ||
                        ndim > RLN_MAX_DIMENSIONS || room < rlni_tensor_words(header, ndim))) {
        break;
      }
      next = rlni_encode_tensor(next, header, tensor, 0);
    } else if (value->type_index >= RLNI_TYPE_FIRST_DYNAMIC && room >= RLNI_SCALAR_WORDS) {
      next = rlni_encode_scalar(next, RLNI_IDENTITY, (uint32_t)value->type_index,
                                (uintptr_t)value->as.object);
    } else {
      break;
    }
  }
  call->next = next;
  return value;
}

RLNI_NOINLINE static rln_status add_values(rlni_call *call, const rln_value *values, size_t count,
                                           rlni_input_devices *devices, int depth) {
  for (const rln_value *value = values, *end = values + count; value != end; value++) {
    if ((value = add_usual_values(call, value, end, devices->device)) == end) break;
    RLNI_TRY(add_value(call, value, devices, depth));
  }
  return RLN_OK;
}

rln_status rlni_add_values(rlni_call *call, const rln_value *values, size_t count,
                           rlni_input_devices *devices) {
  return add_values(call, values, count, devices, 0);
}
