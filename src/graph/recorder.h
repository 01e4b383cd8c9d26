/* A framework that has to begin and end the driver's capture itself, as PyTorch does. */
#ifndef RLNI_GRAPH_RECORDER_H
#define RLNI_GRAPH_RECORDER_H

#include "base/compiler.h"
#include "relaunch/stream.h"

/* Launches a segment in the framework's own way. It sets `*out_direct` once it knows that a plain
 * launch by the back end would do the same, and is then not called again. */
typedef rln_status (*rlni_framework_launch)(void *context, bool *out_direct);

typedef struct {
  void *graph, *exec; /* the driver's; the recorder has made the capture hold their owner */
  rlni_framework_launch launch; /* may be NULL */
  void *launch_context;
} rlni_framework_graph;

/* There is one begin and one end for each segment. */
typedef struct {
  rln_status (*begin)(void *context, rln_stream stream);
  rln_status (*end)(void *context, bool keep, rlni_framework_graph *out);
  /* Whether this kernel is launched by the framework's operations, which are in the trace. */
  bool (*owns_kernel)(const char *name);
} rlni_recorder;

#endif
