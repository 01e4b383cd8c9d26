/* What the cache calls back during a call: the function itself, and the hooks around it. */
#ifndef RLNP_GRAPHED_RUN_H
#define RLNP_GRAPHED_RUN_H

#include "graphed/call.h"

/* The context of each is the rlnp_call. */
extern RLNI_HIDDEN const rlni_hooks rlnp_hooks;
rln_status rlnp_body(void *context, rln_stream stream);

/* Makes a result. A plan is the index of a leaf, a tuple of a constant and the functions to call
 * before it is given, or a function of the leaves. It may also be a list that begins with one of
 * those: see rlnp_bind. */
PyObject *rlnp_follow_plan(rlnp_call *call, PyObject *plan);

/* Ends Python's access to the call's last watched or recorded run. */
void rlnp_close_capture(rlnp_call *call);

/* Has the observer undo the writes of its run, if that was only recorded. It raises nothing. */
void rlnp_put_back(const rlnp_call *call);

#endif
