/* relaunch.Object and relaunch.Function. */
#ifndef RLNP_FUNCTION_H
#define RLNP_FUNCTION_H

#include "runtime/bridge.h"

/* An Object, or a Function if `object` is one. It takes a reference of its own. */
PyObject *rlnp_object_new(rln_object *object);

/* What an Object or a Function holds, borrowed; NULL, with no exception, for anything else. */
rln_object *rlnp_object_held(PyObject *object);

int rlnp_function_init(PyObject *module);

/* Making kernels, loading modules, and the registry. */
int rlnp_sources_init(PyObject *module);

/* A Function for a kernel of a plain C function, which only ever sees a tensor's address.
 * `struct_sizes` is as for rlnp_c_argument_read. */
PyObject *rlnp_c_kernel_new(rln_object *kernel, PyObject *prototype, PyObject *struct_sizes);

#endif
