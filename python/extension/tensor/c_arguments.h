/* The arguments that only a plain C function takes, and only where its prototype asks for them:
 * complex numbers, integers above INT64_MAX, and structs. */
#ifndef RLNP_C_ARGUMENTS_H
#define RLNP_C_ARGUMENTS_H

#include "tensor/view.h"

/* Reads argument `index` of any function, after rlnp_view_open has not found a tensor in it. That
 * call's exception may still be set. `struct_sizes` (may be NULL) is a tuple with, for each
 * parameter, the size of the struct that it points to, or 0.
 *
 * Gives 1 with an open view, 0 with an owned value, or -1 with an exception. */
int rlnp_c_argument_read(const rln_object *function, PyObject *struct_sizes, int32_t index,
                         PyObject *object, rlnp_view *out_view, rln_value *out_value);

#endif
