/* The Python side of the core's copies: objects over its buffers, and results without padding.
 * A hit that returns nothing needs no such object, so they are made only when they are asked for.
 */
#ifndef RLNP_GRAPHED_COPIES_H
#define RLNP_GRAPHED_COPIES_H

#include "graphed/call.h"

/* Those that return an int give -1, with an exception, on failure. */

/* Copies the arguments in. Afterwards the call has either `copied` tensors or a refusal, or runs on
 * its own arguments. */
int rlnp_copies_begin(rlnp_call *call);

/* Takes the result, which is NULL if there is an exception, and gives the one for the caller. */
PyObject *rlnp_copies_end(rlnp_call *call, PyObject *result);

int rlnp_replace_arguments(rlnp_call *call);

/* Points the call's `args` at those that the function gets, which have the buffers in them. */
RLNI_INLINE int rlnp_use_buffers(rlnp_call *call) {
  return RLNI_UNLIKELY(call->copied.count) ? rlnp_replace_arguments(call) : 0;
}

/* The call's leaves as the function has them, with the buffers in place, in a new list. */
PyObject *rlnp_call_leaves(rlnp_call *call);

/* _core._deliver(tensor, first, end): one tensor of the innermost call's result, as the caller gets
 * it. */
PyObject *rlnp_deliver_tensor(PyObject *module, PyObject *args);

#endif
