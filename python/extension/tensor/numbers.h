/* The numbers that the core can do arithmetic on: Python's float and int, and NumPy's scalars. */
#ifndef RLNP_NUMBERS_H
#define RLNP_NUMBERS_H

#include "runtime/bridge.h"

typedef struct {
  rlni_number value;
  rln_dtype dtype;
  uint32_t label; /* for a key: it is different for each type, and 1 is left for bool */
} rlnp_number;

bool rlnp_number_read_numpy(PyObject *object, rlnp_number *out_number);

/* False, with no exception, for any other object, and for an integer that is not an int64's. */
RLNI_INLINE bool rlnp_number_read(PyObject *object, rlnp_number *out_number) {
  if (PyFloat_CheckExact(object)) {
    *out_number = (rlnp_number){{.real = PyFloat_AS_DOUBLE(object)}, {RLN_DTYPE_FLOAT, 64, 1}, 0};
    return true;
  }
  if (!PyLong_CheckExact(object)) return rlnp_number_read_numpy(object, out_number);
  int overflow;
  *out_number =
      (rlnp_number){{PyLong_AsLongLongAndOverflow(object, &overflow)}, {RLN_DTYPE_INT, 64, 1}, 0};
  return !overflow;
}

RLNI_INLINE bool rlnp_number_is_real(const rlnp_number *number) {
  return number->dtype.code == RLN_DTYPE_FLOAT;
}

#endif
