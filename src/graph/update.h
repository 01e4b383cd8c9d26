/* Gives a new graph the executables of an older one. */
#ifndef RLNI_GRAPH_UPDATE_H
#define RLNI_GRAPH_UPDATE_H

#include "graph/graph.h"

/* Makes a graph that was recorded for an update ready to launch. Each segment takes over the
 * executable of its counterpart in `previous`, which may be NULL and must not be launched again,
 * even after a failure. If a segment needed a new one, `*out_why_not` is a fixed text that says
 * why; otherwise it is NULL. The device is open. */
rln_status rlni_graph_update(rlni_graph *graph, rlni_graph *previous, const char **out_why_not);

#endif
