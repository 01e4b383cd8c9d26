/* Graphs and memory that are no longer wanted are retired first. They are destroyed later, when
 * that can hurt no replay and no capture. */
#ifndef RLNI_GRAPH_RETIRE_H
#define RLNI_GRAPH_RETIRE_H

#include "graph/graph.h"

/* Accepts NULL. The last release only retires the graph, so a cache's lock may be held. */
void rlni_graph_release(rlni_graph *graph);

/* Destroys the retired graphs whose work has ended, unless any thread has a capture open. If
 * `owner` is not NULL, its graphs are waited for, and only a capture on this thread defers them.
 * The thread's last error stays as it was. */
void rlni_destroy_retired(const void *owner);
extern RLNI_HIDDEN _Atomic size_t rlni_retired_count;

/* One allocation of device memory. */
typedef struct rlni_block {
  rln_device device;
  void *data;
  uint32_t generation;
  struct rlni_block *next;
} rlni_block;

/* Frees it, or defers that for as long as it could break a capture. */
void rlni_block_retire(void *block);

/* Call these around each capture that a driver knows of. */
void rlni_capture_opens(void);
void rlni_capture_closes(void);

#endif
