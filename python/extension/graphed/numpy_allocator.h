/* Tells a watched run which memory NumPy has made for it, through NumPy's allocation handler. */
#ifndef RLNP_GRAPHED_NUMPY_ALLOCATOR_H
#define RLNP_GRAPHED_NUMPY_ALLOCATOR_H

#include "runtime/bridge.h"

/* `api` is NumPy's _ARRAY_API capsule. Begin gives the previous handler, which end takes over. */
PyObject *rlnp_numpy_allocator_begin(PyObject *api);
void rlnp_numpy_allocator_end(PyObject *previous);

/* A new array with the dtype, shape and strides of one that a run has allocated, and is dense. */
PyObject *rlnp_numpy_empty_like(PyObject *array);

#endif
