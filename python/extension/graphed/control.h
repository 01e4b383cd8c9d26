/* The way from relaunch.while_loop and relaunch.cond into the core. */
#ifndef RLNP_CONTROL_H
#define RLNP_CONTROL_H

#include "runtime/bridge.h"

/* Takes the flag, its layout or None, whether it is a loop's, the limit or None, and one body or
 * two. */
PyObject *rlnp_run_control(PyObject *module, PyObject *args);

#endif
