/* Values, and the objects that are only data: strings, shapes and arrays. */
#include <string.h>

#include "base/error.h"
#include "base/object.h"
#include "base/tensor.h"
#include "ffi/abi.h"

typedef struct {
  rlni_array_object abi;
  int64_t depth; /* bounded, since releasing an array recurses */
  rln_value storage[];
} array;

rln_value rln_value_of_device(rln_device device) {
  return (rln_value){.type_index = RLN_TYPE_DEVICE, .as.device = device};
}

rln_value rln_value_of_object(rln_object *object) { return rlni_object_value(object); }

void rln_value_release(rln_value *value) {
  if (!value) return;
  const rln_value given_up = *value;
  *value = (rln_value){0};
  if (given_up.type_index >= RLN_TYPE_OBJECT) rln_object_release(given_up.as.object);
}

const char *rln_type_name(int32_t type_index) {
  static const char plain[][10] = {"None",     "int",    "bool",      "float", "void*",
                                   "DataType", "Device", "DLTensor*", "str",   "bytes",
                                   "Object",   "str",    "bytes"};
  static const char counted[][9] = {"Object",   "str",    "bytes", "Error", "Function",
                                    "Shape",    "Tensor", "Array", "Map",   "Module",
                                    "PyObject", "List",   "Dict"};
  if ((uint32_t)type_index < RLNI_COUNT(plain)) return plain[type_index];
  if (type_index < RLN_TYPE_OBJECT) return "unknown";
  const size_t index = (size_t)(type_index - RLN_TYPE_OBJECT);
  return counted[index < RLNI_COUNT(counted) ? index : 0];
}

static void *new_sized(size_t fixed, size_t count, size_t item_size, int32_t type_index,
                       rlni_finalizer finalize) {
  const size_t size = count < SIZE_MAX / 4 / item_size ? fixed + count * item_size : SIZE_MAX;
  return rlni_object_new(size, type_index, finalize);
}

static rln_status text_create(rlni_bytes text, int32_t type_index, rln_object **out_object) {
  rlni_string_object *self = new_sized(sizeof *self + 1, text.size, 1, type_index, NULL);
  if (!self) return RLN_OUT_OF_MEMORY;
  char *copy = (char *)(self + 1);
  if (text.size) memcpy(copy, text.data, text.size);
  copy[text.size] = '\0';
  self->text = (rlni_bytes){copy, text.size};
  *out_object = &self->header;
  return RLN_OK;
}

rln_status rln_string_create(const char *text, size_t size, rln_object **out_string) {
  RLNI_REQUIRE(out_string);
  *out_string = NULL;
  if (size) RLNI_REQUIRE(text);
  return text_create((rlni_bytes){text, size}, RLN_TYPE_STRING, out_string);
}

rln_status rln_shape_create(const int64_t *sizes, size_t count, rln_object **out_shape) {
  RLNI_REQUIRE(out_shape);
  *out_shape = NULL;
  if (count) RLNI_REQUIRE(sizes);
  rlni_shape_object *self = new_sized(sizeof *self, count, sizeof *sizes, RLN_TYPE_SHAPE, NULL);
  if (!self) return RLN_OUT_OF_MEMORY;
  if (count) memcpy(self + 1, sizes, count * sizeof *sizes);
  self->sizes = (const int64_t *)(self + 1);
  self->count = count;
  *out_shape = &self->header;
  return RLN_OK;
}

static void finalize_array(void *object) {
  rlni_array_object *self = object;
  for (int64_t i = 0; i < self->count; i++) rln_value_release(&self->items[i]);
  if (self->free_items) self->free_items(self->items);
}

static rln_status append(array *self, const rln_value *view) {
  rln_value *item = &self->storage[self->abi.count];
  RLNI_TRY(rln_value_own(view, item));
  self->abi.count++;
  if (item->type_index != RLN_TYPE_ARRAY || !rlni_object_is(item->as.object, finalize_array)) {
    return RLN_OK;
  }
  const int64_t depth = ((const array *)item->as.object)->depth + 1;
  if (depth > self->depth) self->depth = depth;
  if (depth <= RLN_MAX_ARRAY_DEPTH) return RLN_OK;
  return rlni_fail(RLN_LIMIT_EXCEEDED, "arrays are nested more than %d deep", RLN_MAX_ARRAY_DEPTH);
}

rln_status rln_array_create(const rln_value *items, size_t count, rln_object **out_array) {
  RLNI_REQUIRE(out_array);
  *out_array = NULL;
  if (count) RLNI_REQUIRE(items);
  array *self = new_sized(sizeof *self, count, sizeof *items, RLN_TYPE_ARRAY, finalize_array);
  if (!self) return RLN_OUT_OF_MEMORY;
  self->abi = (rlni_array_object){self->abi.header, self->storage, 0, (int64_t)count, NULL};
  self->depth = 1;
  for (size_t i = 0; i < count; i++) {
    const rln_status status = append(self, &items[i]);
    if (status != RLN_OK) {
      rln_object_release(&self->abi.header);
      return status;
    }
  }
  *out_array = &self->abi.header;
  return RLN_OK;
}

bool rlni_value_bytes(const rln_value *value, rlni_bytes *out_bytes) {
  switch (value->type_index) {
    case RLN_TYPE_RAW_STRING:
      if (value->as.string) *out_bytes = (rlni_bytes){value->as.string, strlen(value->as.string)};
      return value->as.string;
    case RLNI_TYPE_BYTES_POINTER:
      if (value->as.pointer) *out_bytes = *(const rlni_bytes *)value->as.pointer;
      return value->as.pointer;
    case RLN_TYPE_SMALL_STRING:
    case RLNI_TYPE_SMALL_BYTES:
      *out_bytes = (rlni_bytes){value->as.bytes, value->small_length % sizeof value->as.bytes};
      return true;
    case RLN_TYPE_STRING:
    case RLNI_TYPE_BYTES:
      *out_bytes = ((const rlni_string_object *)value->as.object)->text;
      return true;
    default:
      return false;
  }
}

rln_status rln_value_own(const rln_value *view, rln_value *out_value) {
  RLNI_REQUIRE(out_value);
  const rln_value value = view ? rlni_value_unmoved(view) : (rln_value){0};
  *out_value = (rln_value){0};
  RLNI_REQUIRE(view);
  rln_object *made = NULL;
  rlni_bytes text;
  if (value.type_index == RLN_TYPE_TENSOR_POINTER) {
    RLNI_TRY(rln_tensor_wrap(value.as.pointer, NULL, NULL, &made));
  } else if (value.type_index == RLN_TYPE_RAW_STRING ||
             value.type_index == RLNI_TYPE_BYTES_POINTER) {
    if (!rlni_value_bytes(&value, &text))
      return rlni_fail(RLN_INVALID_ARGUMENT, "a string is NULL");
    const bool is_string = value.type_index == RLN_TYPE_RAW_STRING;
    RLNI_TRY(text_create(text, is_string ? RLN_TYPE_STRING : RLNI_TYPE_BYTES, &made));
  } else if (value.type_index >= RLN_TYPE_OBJECT) {
    rln_object_retain(value.as.object);
  }
  *out_value = made ? rlni_object_value(made) : value;
  return RLN_OK;
}

static rln_status mismatch(const rln_value *value, int32_t expected) {
  return rlni_fail(RLN_TYPE_MISMATCH, "expected %s, not %s", rln_type_name(expected),
                   rln_type_name(value->type_index));
}

rln_status rln_value_to_device(const rln_value *value, rln_device *out_device) {
  RLNI_REQUIRE(value && out_device);
  *out_device = (rln_device){0};
  if (value->type_index != RLN_TYPE_DEVICE) return mismatch(value, RLN_TYPE_DEVICE);
  *out_device = value->as.device;
  return RLN_OK;
}

rln_status rln_value_to_string(const rln_value *value, const char **out_text, size_t *out_size) {
  RLNI_REQUIRE(value && out_text && out_size);
  *out_text = NULL;
  *out_size = 0;
  const rln_value unmoved = rlni_value_unmoved(value);
  if (unmoved.type_index >= RLN_TYPE_OBJECT) value = &unmoved;
  const int32_t type = value->type_index;
  if (type != RLN_TYPE_STRING && type != RLN_TYPE_RAW_STRING && type != RLN_TYPE_SMALL_STRING) {
    return mismatch(value, RLN_TYPE_STRING);
  }
  rlni_bytes text;
  if (!rlni_value_bytes(value, &text)) return rlni_fail(RLN_INVALID_ARGUMENT, "a string is NULL");
  *out_text = text.data;
  *out_size = text.size;
  return RLN_OK;
}

rln_status rln_value_to_shape(const rln_value *value, const int64_t **out_sizes,
                              size_t *out_count) {
  RLNI_REQUIRE(value && out_sizes && out_count);
  *out_sizes = NULL;
  *out_count = 0;
  const rln_value unmoved = rlni_value_unmoved(value);
  if (unmoved.type_index != RLN_TYPE_SHAPE) return mismatch(&unmoved, RLN_TYPE_SHAPE);
  const rlni_shape_object *shape = (const rlni_shape_object *)unmoved.as.object;
  *out_sizes = shape->sizes;
  *out_count = shape->count;
  return RLN_OK;
}

rln_status rln_value_to_array(const rln_value *value, const rln_value **out_items,
                              size_t *out_count) {
  RLNI_REQUIRE(value && out_items && out_count);
  *out_items = NULL;
  *out_count = 0;
  const rln_value unmoved = rlni_value_unmoved(value);
  if (unmoved.type_index != RLN_TYPE_ARRAY) return mismatch(&unmoved, RLN_TYPE_ARRAY);
  const rlni_array_object *self = (const rlni_array_object *)unmoved.as.object;
  *out_items = self->items;
  *out_count = (size_t)self->count;
  return RLN_OK;
}

rln_status rln_value_to_tensor(const rln_value *value, const rln_tensor **out_tensor) {
  RLNI_REQUIRE(value && out_tensor);
  const rln_value unmoved = rlni_value_unmoved(value);
  *out_tensor = rlni_tensor_of(&unmoved);
  if (*out_tensor) return RLN_OK;
  return unmoved.type_index == RLN_TYPE_TENSOR_POINTER
             ? rlni_fail(RLN_INVALID_ARGUMENT, "a tensor pointer is NULL")
             : mismatch(&unmoved, RLN_TYPE_TENSOR);
}
