/* Python objects as the library's values, and back. */
#ifndef RLNP_VALUES_H
#define RLNP_VALUES_H

#include "tensor/view.h"

/* Reads None and an exact int, bool or float, which own nothing. False, with no exception, for
 * anything else. */
RLNI_INLINE bool rlnp_value_read_plain(PyObject *object, rln_value *out_value) {
  if (PyFloat_CheckExact(object)) {
    *out_value = (rln_value){.type_index = RLN_TYPE_FLOAT, .as.real = PyFloat_AS_DOUBLE(object)};
  } else if (PyLong_CheckExact(object)) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    *out_value = (rln_value){.type_index = RLN_TYPE_INT, .as.integer = integer};
    return !overflow;
  } else if (PyBool_Check(object)) {
    *out_value = (rln_value){.type_index = RLN_TYPE_BOOL, .as.integer = object == Py_True};
  } else {
    *out_value = (rln_value){0};
    return object == Py_None;
  }
  return true;
}

/* Converts `object` to an owned value. On failure it returns -1, with an exception, and leaves None
 * in `*out_value`. An object can stand for another through `__relaunch_object__()`, which gives a
 * Cache, or the address of an rln_object that it keeps alive. */
int rlnp_value_read(PyObject *object, rln_value *out_value);

/* Converts a borrowed value to a new Python object. */
PyObject *rlnp_value_new(const rln_value *value);

/* Reads "float32", or a dtype of NumPy, PyTorch or TVM-FFI; -1, with an exception, if not. */
int rlnp_dtype_read(PyObject *object, rln_dtype *out_dtype);
PyObject *rlnp_dtype_new(rln_dtype dtype);

/* Reads an int or a sequence of at most RLN_MAX_DIMENSIONS ints, and returns how many; or -1. */
int rlnp_sizes_read(PyObject *object, const char *what, int64_t *out_sizes);
PyObject *rlnp_sizes_new(const int64_t *sizes, size_t count);

#endif
