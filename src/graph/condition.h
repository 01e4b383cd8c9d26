/* What decides a loop or a branch, and reading it on the host. */
#ifndef RLNI_GRAPH_CONDITION_H
#define RLNI_GRAPH_CONDITION_H

#include "base/compiler.h"
#include "relaunch/control.h"

/* A graph's bindings may write `data` and `limit` before each replay. */
typedef struct {
  rln_device device;
  uint64_t data, offset, size; /* of the flag */
  uint64_t limit;              /* on a loop's iterations */
  /* Where the device tests the flag by itself, these two are words of its memory. */
  void *remaining;     /* counts the iterations down; NULL if there is no limit */
  void *dynamic_limit; /* takes the place of `limit`, unless it is NULL */
} rlni_condition;

/* Waits for the work on `stream`. */
rln_status rlni_condition_read(const rlni_condition *condition, rln_stream stream,
                               bool *out_is_set);

/* Runs the iterations of a loop that follow the first `done`. A front end can interrupt it. */
rln_status rlni_condition_repeat(const rlni_condition *condition, uint64_t done, rln_body body,
                                 void *context, rln_stream stream);

#endif
