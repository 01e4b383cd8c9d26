#include "backends/cuda/topology.h"

static int compare_handles(const void *left, const void *right) {
  const uintptr_t a = (uintptr_t)((const rlni_cuda_vertex *)left)->handle;
  const uintptr_t b = (uintptr_t)((const rlni_cuda_vertex *)right)->handle;
  return (a > b) - (a < b);
}

static rlni_cuda_vertex *find_vertex(const rlni_cuda_topology *shape, void *handle) {
  const rlni_cuda_vertex wanted = {.handle = handle};
  return bsearch(&wanted, shape->vertices, shape->node_count, sizeof wanted, compare_handles);
}

/* Uses the newer call if the driver has it, since the older one fails on edges of a special
 * kind. */
static int read_edges(void *graph, void **from, void **to, rlni_cu_edge *kinds, size_t *count) {
  return rlni_cu.edges ? rlni_cu.edges(graph, from, to, kinds, count)
                       : rlni_cu.plain_edges(graph, from, to, count);
}

static rln_status read_nodes_and_edges(void *graph, rlni_cuda_topology *shape) {
  RLNI_TRY(rlni_cuda_nodes(graph, &shape->nodes, &shape->node_count));
  RLNI_TRY(rlni_cuda_read(read_edges(graph, NULL, NULL, NULL, &shape->edge_count)));
  size_t edges = shape->edge_count;
  shape->vertices = calloc(shape->node_count + 1, sizeof(rlni_cuda_vertex));
  shape->ordered = (rlni_cuda_vertex **)calloc(shape->node_count + 1, sizeof(rlni_cuda_vertex *));
  shape->arrows = calloc(edges + 1, sizeof(rlni_cuda_arrow));
  shape->ends = (void **)calloc(edges + 1, 2 * sizeof(void *) + sizeof(rlni_cu_edge));
  if (!shape->vertices || !shape->ordered || !shape->arrows || !shape->ends) {
    return rlni_out_of_memory();
  }
  void **from = shape->ends, **to = from + edges;
  if (edges) {
    RLNI_TRY(rlni_cuda_read(read_edges(graph, from, to, (rlni_cu_edge *)(to + edges), &edges)));
  }
  for (size_t i = 0; i < shape->node_count; i++) shape->vertices[i].handle = shape->nodes[i];
  qsort(shape->vertices, shape->node_count, sizeof(rlni_cuda_vertex), compare_handles);
  for (size_t i = edges; i > 0; i--) {
    rlni_cuda_vertex *source = find_vertex(shape, from[i - 1]),
                     *target = find_vertex(shape, to[i - 1]);
    if (!source || !target) return rlni_cuda_read(RLNI_CUDA_ERROR_INVALID_HANDLE);
    shape->arrows[i] = (rlni_cuda_arrow){target, source->first_edge};
    source->first_edge = i;
    target->unmet++;
  }
  return RLN_OK;
}

/* Puts each node after all those that it waits for. */
static void put_in_order(const rlni_cuda_topology *shape) {
  size_t ready = 0;
  for (size_t i = 0; i < shape->node_count; i++) {
    rlni_cuda_vertex *node = find_vertex(shape, shape->nodes[i]);
    if (!node->unmet) shape->ordered[ready++] = node;
  }
  for (size_t i = 0; i < ready; i++) {
    const rlni_cuda_vertex *node = shape->ordered[i];
    for (size_t edge = node->first_edge; edge; edge = shape->arrows[edge].next) {
      rlni_cuda_vertex *next = shape->arrows[edge].to;
      next->depth = node->depth + 1;
      if (!--next->unmet) shape->ordered[ready++] = next;
    }
  }
}

rln_status rlni_cuda_topology_read(void *graph, rlni_cuda_topology *out) {
  *out = (rlni_cuda_topology){0};
  RLNI_TRY(read_nodes_and_edges(graph, out));
  put_in_order(out);
  return RLN_OK;
}

void rlni_cuda_topology_free(rlni_cuda_topology *shape) {
  free((void *)shape->nodes);
  free((void *)shape->ends);
  free((void *)shape->ordered);
  free(shape->vertices);
  free(shape->arrows);
}
