/* The start of NumPy's array and dtype structs, which is public and the same in NumPy 1 and 2. */
#ifndef RLNP_NDARRAY_H
#define RLNP_NDARRAY_H

#include "runtime/bridge.h"

typedef struct {
  PyObject ob_base;
  PyTypeObject *scalar_type;
  char kind, letter, byte_order, unused;
  int type_number;
} rlnp_ndarray_dtype;

typedef struct {
  PyObject ob_base;
  char *data;
  int ndim;
  Py_ssize_t *shape;
  Py_ssize_t *strides; /* in bytes */
  PyObject *base;
  rlnp_ndarray_dtype *dtype;
  int flags;
} rlnp_ndarray;

enum { RLNP_NDARRAY_ALIGNED = 0x100, RLNP_NDARRAY_WRITABLE = 0x400 };

/* By NumPy's type number. Those that DLPack lacks have no bits. */
enum { RLNP_NDARRAY_LAST_REAL_TYPE = 12, RLNP_NDARRAY_TYPES = 24 };
extern RLNI_HIDDEN const rln_dtype rlnp_ndarray_dtypes[RLNP_NDARRAY_TYPES];

/* numpy.ndarray; NULL until rlnp_view_open has met an array, since we never import NumPy. */
extern RLNI_HIDDEN PyTypeObject *rlnp_ndarray_type;

#endif
