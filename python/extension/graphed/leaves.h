/* The objects of a call's leaves, as the caller gave them. */
#ifndef RLNP_GRAPHED_LEAVES_H
#define RLNP_GRAPHED_LEAVES_H

#include "graphed/arguments.h"
#include "graphed/reads.h"

/* A new list of them. */
PyObject *rlnp_given_leaves(const rlnp_arguments *arguments);

/* Keeps them alive until a CPU stream has run the work that is on it now. A graph does not keep its
 * arguments alive, and the worker thread uses them after the call has returned. */
rln_status rlnp_hold_leaves(const rlnp_arguments *arguments, const rlnp_held *guarded,
                            rln_stream stream);

#endif
