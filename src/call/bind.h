/* Works out, from a watched or recorded run, which of a call's tensors can move and which of its
 * scalars can change. For a recording it then makes the graph's bindings.
 *
 * Where the back end can patch its launches, a tensor is bound: the graph uses it where it is.
 * Elsewhere it is copied through a buffer, if the front end has allowed that. */
#ifndef RLNI_CALL_BIND_H
#define RLNI_CALL_BIND_H

#include "call/variables.h"
#include "graph/capture.h"

/* A larger tensor is not copied unless its parameter asks for that. */
enum { RLNI_MAX_MOVED_COPY = 16 << 20 };

typedef struct {
  rlni_capture *capture;
  const rln_call *key;  /* with its addresses and values */
  rlni_varying varying; /* what the graph's key leaves out */
  bool follows_breaks;  /* the front end pins what they use, and what the result does */
  rlni_variables variables;
} rlni_binder;

/* Declares the call's arguments to the capture. With `follows_uses`, the run's uses are collected
 * too. Call rlni_binder_clear afterwards, also on failure. */
rln_status rlni_binder_begin(rlni_binder *binder, const rlni_parameters *parameters,
                             bool follows_uses);

/* After a run that was not refused, gives what has to stay in the key. `before` is the run that it
 * was compared with, or NULL. If that fails, so does the run. */
rlni_varying rlni_binder_finish(rlni_binder *binder, const rlni_graph *before);

/* False if the run has looked at no dynamic scalar. Otherwise this says so, in words. */
bool rlni_binder_describe_look(const rlni_binder *binder, const rlni_parameters *parameters,
                               rlni_refusal *out_refusal);

void rlni_binder_clear(rlni_binder *binder);

#endif
