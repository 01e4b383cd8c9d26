/* Sees host code touch arrays while a run is watched.
 *
 * Hashes miss a read, and a write of what is already there. NumPy has no hook for either, so while
 * any thread is watching, the slots of its types lead here first. Each passes the call on
 * unchanged, and stays valid afterwards, since a subclass made meanwhile inherits it. */
#ifndef RLNP_GRAPHED_HOST_HOOKS_H
#define RLNP_GRAPHED_HOST_HOOKS_H

#include "runtime/bridge.h"

/* Each adds to what is hooked, once: (type), and (method descriptor). */
PyObject *rlnp_hook_calls(PyObject *module, PyObject *type);
PyObject *rlnp_hook_method(PyObject *module, PyObject *descriptor);

/* Puts the hooks in place, and takes them away with the last end. */
void rlnp_hooks_begin(void);
void rlnp_hooks_end(void);

/* Adds a hook, and gives what was there. A slot that is empty stays so. */
typedef void (*rlnp_any_function)(void);
rlnp_any_function rlnp_hooks_patch(void *place, rlnp_any_function hook);
#define RLNP_PATCH(slot, hook) \
  ((__typeof__(slot))rlnp_hooks_patch((void *)&(slot), (rlnp_any_function)(hook)))

/* Tells this thread's observer, if any. `what` is a name, or NULL for a call of `target`. */
int rlnp_hooks_report(const char *what, PyObject *target, PyObject *args, PyObject *kwargs);

#endif
