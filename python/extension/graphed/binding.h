/* The Python side of graphs that take arguments: placeholders for a run, and a replay's new
 * results.
 */
#ifndef RLNP_GRAPHED_BINDING_H
#define RLNP_GRAPHED_BINDING_H

#include "graphed/call.h"

/* The arguments as a tuple and a dict, in a tuple. If the call `has_placeholders`, the dynamic
 * scalars are placeholders until rlnp_placeholders_settle. */
PyObject *rlnp_unpack_arguments(rlnp_call *call, bool has_placeholders);

/* The core's `bind` hook. A result that is a list is a plan, and a tuple of the tensors that each
 * replay makes anew. They are added to the call's leaves, where the plan finds them. */
rln_status rlnp_bind(void *context, rln_object *result, const rlni_expression *expressions,
                     uint64_t *out_results);

/* _core._value_of(expression, type): its value in the innermost call, which is a replay. */
PyObject *rlnp_value_of(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
