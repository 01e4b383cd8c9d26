/* What lets an adapter use the thread's profile hook cheaply. */
#ifndef RLNP_GRAPHED_PROFILE_H
#define RLNP_GRAPHED_PROFILE_H

#include "runtime/bridge.h"

int rlnp_profile_init(PyObject *module);

#endif
