/* Runs, watches and records loops and branches. See relaunch/control.h. */
#ifndef RLNI_GRAPH_CONTROL_H
#define RLNI_GRAPH_CONTROL_H

#include "base/compiler.h"
#include "relaunch/control.h"

typedef struct {
  const rln_tensor *flag;
  rln_object *owner;
  bool is_loop;
  uint64_t limit;
  uint32_t limit_expression; /* if the limit is a dynamic scalar of this thread's capture */
  rln_body bodies[2];        /* a loop has only the first */
  void *context;
} rlni_control;

RLNI_COLD rln_status rlni_control_run(const rlni_control *control);

#endif
