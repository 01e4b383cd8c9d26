/* The host hooks on an array type's own operators: indexing, conversion and iteration. */
#ifndef RLNP_GRAPHED_ARRAY_HOOKS_H
#define RLNP_GRAPHED_ARRAY_HOOKS_H

#include "runtime/bridge.h"

/* (type): one written in C, or a subclass of one that has been given. Each is given once. */
PyObject *rlnp_hook_arrays(PyObject *module, PyObject *type);

#endif
