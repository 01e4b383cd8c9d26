/* The parts of relaunch._core that are behind graphed, GraphCache and eager. */
#ifndef RLNP_GRAPHED_H
#define RLNP_GRAPHED_H

#include "runtime/bridge.h"

int rlnp_graphed_init(PyObject *module);

#endif
