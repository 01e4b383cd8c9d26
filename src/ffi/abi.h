/* The layouts of TVM-FFI's objects. Our objects of the same kinds begin with the same fields. */
#ifndef RLNI_FFI_ABI_H
#define RLNI_FFI_ABI_H

#include "base/tvm_library.h"
#include "relaunch/ffi.h"

/* Types that we only receive. */
enum {
  RLNI_TYPE_BYTES_POINTER = 9,
  RLNI_TYPE_MOVED_OBJECT = 10, /* a pointer to an object pointer */
  RLNI_TYPE_SMALL_BYTES = 12,
  RLNI_TYPE_BYTES = 66,
  RLNI_TYPE_MAP = 72,
  RLNI_TYPE_MODULE = 73,
  RLNI_TYPE_PYTHON_OBJECT = 74,
  RLNI_TYPE_LIST = 75,
  RLNI_TYPE_DICT = 76,
  RLNI_TYPE_FIRST_DYNAMIC = 128
};

typedef struct {
  rln_object header;
  rlni_bytes text;
} rlni_string_object;

typedef struct {
  rln_object header;
  const int64_t *sizes;
  size_t count;
} rlni_shape_object;

typedef struct {
  rln_object header;
  rln_value *items;
  int64_t count, capacity;
  void (*free_items)(void *);
} rlni_array_object;

typedef struct {
  rln_object header;
  rln_packed safe_call; /* gets the object as `self`, and leaves errors in TVM-FFI's slot */
  void *cpp_call;
} rlni_function_object;

typedef struct {
  rln_object header;
  rlni_bytes kind, message;
} rlni_error_object;

/* The start of what TVMFFIGetTypeInfo gives. */
typedef struct {
  int32_t type_index, depth;
  rlni_bytes key;
} rlni_type_info;

RLNI_INLINE rln_value rlni_object_value(rln_object *object) {
  return (rln_value){.type_index = object ? object->type_index : 0, .as.object = object};
}

/* If `value` is a reference that the caller allows us to move from, gives the object behind it. Any
 * other value is given back as it is. */
RLNI_INLINE rln_value rlni_value_unmoved(const rln_value *value) {
  return value->type_index == RLNI_TYPE_MOVED_OBJECT
             ? rlni_object_value(*(rln_object *const *)value->as.pointer)
             : *value;
}

/* The contents of a string or of bytes, in any of their forms; false for another type. */
bool rlni_value_bytes(const rln_value *value, rlni_bytes *out_bytes);

#endif
