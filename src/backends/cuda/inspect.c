/* What a new graph holds: how many launches and bytes, and whether it can be replayed at all. */
#include <stdlib.h>

#include "backends/cuda/graph.h"

/* The driver does not say what a graph costs it. These are estimates, given in docs/cuda.md. */
enum { BYTES_PER_GRAPH = 16 << 10, BYTES_PER_NODE = 8 << 10 };

typedef struct {
  rlni_cuda_graph *graph;
  rlni_recorded *totals;
  size_t allocation_count;
  /* `unknown` has the addresses in copies that the driver does not know. */
  RLNI_VECTOR(uint64_t) freed, unknown;
} inspection;

rln_status rlni_cuda_nodes(void *graph, void ***out_nodes, size_t *out_count) {
  *out_nodes = NULL;
  RLNI_TRY(rlni_cuda_read(rlni_cu.nodes(graph, NULL, out_count)));
  if (!*out_count) return RLN_OK;
  *out_nodes = (void **)calloc(*out_count, sizeof(void *));
  if (!*out_nodes) return rlni_out_of_memory();
  return rlni_cuda_read(rlni_cu.nodes(graph, *out_nodes, out_count));
}

static rln_status note_side(inspection *self, const rlni_cu_side_3d *side) {
  if (side->type != RLNI_CU_MEMORYTYPE_HOST && side->type != RLNI_CU_MEMORYTYPE_UNIFIED) {
    return RLN_OK;
  }
  const uint64_t address = rlni_cuda_side_address(side);
  int attribute = RLNI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void *answer = &type;
  RLNI_TRY(rlni_cuda_read(rlni_cu.pointer_attributes(1, &attribute, &answer, address)));
  return type || RLNI_PUSH(self->unknown, address) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

static rln_status note_copy(inspection *self, void *node) {
  rlni_cu_copy_node copy = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.copy_node(node, &copy)));
  RLNI_TRY(note_side(self, &copy.from));
  return note_side(self, &copy.to);
}

static rln_status note_allocation(inspection *self, void *node) {
  rlni_cu_allocation_node made = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.allocation_node(node, &made)));
  self->allocation_count++;
  self->totals->bytes += made.size;
  const rlni_range range = {made.address, made.address + made.size, 0, 0};
  return rlni_ranges_add(&self->graph->allocations, range, true) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

static rln_status note_free(inspection *self, void *node) {
  uint64_t address;
  RLNI_TRY(rlni_cuda_read(rlni_cu.free_node(node, &address)));
  return RLNI_PUSH(self->freed, address) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

static rln_status note_graph(inspection *self, void *graph);

static rln_status note_node(inspection *self, void *node) {
  int type;
  void *child;
  RLNI_TRY(rlni_cuda_read(rlni_cu.node_type(node, &type)));
  self->totals->bytes += BYTES_PER_NODE;
  self->totals->launches +=
      type != RLNI_CU_GRAPH_NODE_TYPE_EMPTY && type != RLNI_CU_GRAPH_NODE_TYPE_GRAPH;
  switch (type) {
    case RLNI_CU_GRAPH_NODE_TYPE_MEMCPY:
      return note_copy(self, node);
    case RLNI_CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return note_allocation(self, node);
    case RLNI_CU_GRAPH_NODE_TYPE_MEM_FREE:
      return note_free(self, node);
    case RLNI_CU_GRAPH_NODE_TYPE_GRAPH:
      RLNI_TRY(rlni_cuda_read(rlni_cu.child_node(node, &child)));
      return note_graph(self, child);
    default:
      return RLN_OK;
  }
}

static rln_status note_graph(inspection *self, void *graph) {
  void **nodes;
  size_t count = 0;
  rln_status status = rlni_cuda_nodes(graph, &nodes, &count);
  for (size_t i = 0; status == RLN_OK && i < count; i++) status = note_node(self, nodes[i]);
  free((void *)nodes);
  return status;
}

static bool all_allocated_here(const inspection *self, const uint64_t *addresses, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!rlni_ranges_find(&self->graph->allocations, addresses[i], addresses[i] + 1)) return false;
  }
  return true;
}

static const char *fault_of(const inspection *self) {
  if (!all_allocated_here(self, self->unknown.items, self->unknown.count)) {
    return "the function copies to or from pageable host memory, which a replay would use after "
           "the call has returned: use pinned memory that outlives the graph";
  }
  /* A framework tells the driver to free a graph's allocations before each launch. */
  if (self->graph->adopted) return NULL;
  if (!all_allocated_here(self, self->freed.items, self->freed.count)) {
    return "the function frees memory that it did not allocate, which can be done only once";
  }
  if (self->allocation_count > self->freed.count) {
    return "the function allocates memory in the stream and never frees it, so a second replay "
           "would fail: free it in the function, or allocate it outside";
  }
  return NULL;
}

rln_status rlni_cuda_inspect(rlni_cuda_graph *self, rlni_recorded *out) {
  inspection found = {.graph = self, .totals = out};
  out->bytes = BYTES_PER_GRAPH;
  const rln_status status = note_graph(&found, self->graph);
  const char *fault = status == RLN_OK ? fault_of(&found) : NULL;
  free(found.freed.items);
  free(found.unknown.items);
  return fault ? rlni_fail(RLN_CAPTURE_FAILED, "%s", fault) : status;
}
