#include "value_words.h"

#include "tensor/ndarray.h"
#include "tensor/view.h"

enum { MAX_DEPTH = 8 };

/* The first word is odd, so that it is never that of a type, or of no value. */
static rlnp_words tensor_words(uint64_t layout, uintptr_t address) {
  return (rlnp_words){layout | 3, address};
}

/* Folds both halves of a product together, as wyhash does. */
RLNI_INLINE uint64_t add_pair(uint64_t hash, uint64_t first, uint64_t second) {
  const __uint128_t product = (__uint128_t)(first ^ UINT64_C(0xa0761d6478bd642f)) *
                              (second ^ hash ^ UINT64_C(0xe7037ed1a0b428db));
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

RLNI_INLINE rlnp_words array_words(const rlnp_ndarray *array) {
  const uint64_t kind = (uint64_t)array->dtype->type_number << 32 |
                        (uint64_t)(array->flags & RLNP_NDARRAY_WRITABLE) << 8 |
                        (uint64_t)(uint8_t)array->dtype->byte_order << 8 | (uint64_t)array->ndim;
  uint64_t layout = add_pair(0, kind, 0);
  for (int i = 0; i < array->ndim; i++) {
    layout = add_pair(layout, (uint64_t)array->shape[i], (uint64_t)array->strides[i]);
  }
  return tensor_words(layout, (uintptr_t)array->data);
}

static rlnp_words view_words(const rlnp_view *view) {
  const rln_tensor *tensor = &view->tensor;
  uint64_t layout = (uint64_t)tensor->dtype.code << 56 | (uint64_t)tensor->dtype.bits << 48 |
                    (uint64_t)tensor->dtype.lanes << 32 | (uint64_t)view->read_only << 31 |
                    (uint64_t)tensor->device.type << 24 | (uint64_t)tensor->device.id << 8 |
                    (uint64_t)tensor->ndim;
  layout = add_pair(0, layout, tensor->byte_offset);
  for (int32_t i = 0; i < tensor->ndim; i++) {
    layout = add_pair(layout, (uint64_t)tensor->shape[i], (uint64_t)tensor->strides[i]);
  }
  return tensor_words(layout, (uintptr_t)tensor->data);
}

static rlnp_words words_in_depth(PyObject *value, int depth) {
  if (!value) return (rlnp_words){0, 0};
  if (Py_IS_TYPE(value, rlnp_ndarray_type)) return array_words((const rlnp_ndarray *)value);
  if (PyTuple_Check(value) && depth < MAX_DEPTH) {
    uint64_t digest = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++) {
      const rlnp_words item = words_in_depth(PyTuple_GET_ITEM(value, i), depth + 1);
      if (!item.first) return item;
      digest = rlnp_mix_words(digest, item);
    }
    return (rlnp_words){(uintptr_t)&PyTuple_Type, digest};
  }
  rlnp_words words = rlnp_words_by_value(value);
  if (words.first != 1 || value == Py_None || PyBool_Check(value)) return words;
  rlnp_view view;
  const int found = rlnp_view_open(value, &view);
  if (found <= 0) return found ? (rlnp_words){0, 0} : words;
  /* NumPy's type is not known until the first of its arrays has been opened. */
  const bool is_array = Py_IS_TYPE(value, rlnp_ndarray_type);
  words = is_array ? array_words((const rlnp_ndarray *)value) : view_words(&view);
  rlnp_view_close(&view);
  return words;
}

rlnp_words rlnp_words_in_depth(PyObject *value) { return words_in_depth(value, 0); }
