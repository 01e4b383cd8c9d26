/* Keeps the C stack safe: from deep recursion, and from greenlets, which move it away. */
#ifndef RLNP_GRAPHED_STACK_H
#define RLNP_GRAPHED_STACK_H

#include "runtime/bridge.h"

/* Comes before the user's code runs inside a call. Gives -1, with an exception, if too little of
 * the stack is left. Once greenlet has been imported, it also has this thread's switches followed.
 */
int rlnp_stack_check(void);

/* Calls the observer of a watched or recorded run, which counts as open meanwhile. */
PyObject *rlnp_call_observer(PyObject *observer);

/* Whether another greenlet of this thread has a run open. If so, its capture cannot be reached. */
bool rlnp_has_suspended_run(void);

/* _core._exchange_calls(state): gives this thread the calls in progress that `state` has, or none
 * if it is None. Returns the state of those that it had, or None. */
PyObject *rlnp_exchange_calls(PyObject *module, PyObject *state);

#endif
