/* Lets the adapter of a framework choose a call's device and stream, and add its mode to the key.
 */
#ifndef RLNP_GRAPHED_FRAMEWORK_H
#define RLNP_GRAPHED_FRAMEWORK_H

#include "graphed/call.h"

/* Sets the call's `framework` or its refusal, unless there is no framework or that leaves the call
 * alone. It gives -1, with an exception, on failure. */
int rlnp_enter_framework(rlnp_call *call);

#endif
