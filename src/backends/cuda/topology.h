/* A graph's nodes and edges, read back from the driver. */
#ifndef RLNI_BACKENDS_CUDA_TOPOLOGY_H
#define RLNI_BACKENDS_CUDA_TOPOLOGY_H

#include "backends/cuda/graph.h"

/* Edges are numbered from 1, so that 0 ends a list. */
typedef struct {
  void *handle;
  size_t first_edge, unmet;
  size_t depth;  /* the length of the longest path to it */
  size_t launch; /* for the caller's use */
} rlni_cuda_vertex;

typedef struct {
  rlni_cuda_vertex *to;
  size_t next;
} rlni_cuda_arrow;

typedef struct {
  void **nodes, **ends; /* `ends`: each edge's source, then each edge's target */
  size_t node_count, edge_count;
  rlni_cuda_vertex *vertices; /* sorted by handle */
  rlni_cuda_vertex **ordered; /* by depth. The driver's order only breaks ties. */
  rlni_cuda_arrow *arrows;
} rlni_cuda_topology;

/* The caller frees the topology, on failure too. */
rln_status rlni_cuda_topology_read(void *graph, rlni_cuda_topology *out);
void rlni_cuda_topology_free(rlni_cuda_topology *shape);

#endif
