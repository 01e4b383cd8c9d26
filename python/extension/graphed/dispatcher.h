/* _core.Dispatcher: the callable base of a graphed function. */
#ifndef RLNP_GRAPHED_DISPATCHER_H
#define RLNP_GRAPHED_DISPATCHER_H

#include "runtime/bridge.h"

extern PyTypeObject rlnp_dispatcher_type;

#endif
