/* Hands a graph's loops and branches over to the device, where the back end can. */
#ifndef RLNI_GRAPH_JOIN_H
#define RLNI_GRAPH_JOIN_H

#include "graph/graph.h"

/* Joins as much of the tree as it can into single executables, and sets the graph's `control_note`.
 * The rest stays as it is, which gives the same results. The device is open. */
RLNI_COLD void rlni_graph_join(rlni_graph *graph, bool is_for_update);

#endif
