/* Updates an executable from a new graph, or makes another when that cannot be done.
 *
 * The driver accepts a change in the dimensions of a kernel's clusters, and then mishandles it. So
 * we compare them first. It does not say how it pairs the nodes of two graphs, but any pairing
 * keeps a node's depth, so it is enough that each depth has one cluster, the same in both. */
#include "backends/cuda/topology.h"

typedef struct {
  bool has_clusters;
  bool is_opaque; /* it may have clusters that we cannot see */
} cluster_use;

/* Gives 0 for a kernel with no cluster, and for any other node. */
static rln_status read_cluster(void *node, int type, uint64_t *out_cluster) {
  rlni_cu_attribute value = {0};
  if (type == RLNI_CU_GRAPH_NODE_TYPE_KERNEL) {
    RLNI_TRY(rlni_cuda_read(
        rlni_cu.kernel_attribute(node, RLNI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value)));
  }
  *out_cluster = rlni_cuda_pack_sizes(value.cluster);
  return RLN_OK;
}

static rln_status scan_graph(void *graph, cluster_use *found);

static rln_status scan_node(void *node, cluster_use *found) {
  int type;
  uint64_t cluster;
  RLNI_TRY(rlni_cuda_read(rlni_cu.node_type(node, &type)));
  RLNI_TRY(read_cluster(node, type, &cluster));
  found->has_clusters |= cluster != 0;
  found->is_opaque |= type == RLNI_CU_GRAPH_NODE_TYPE_CONDITIONAL;
  if (type != RLNI_CU_GRAPH_NODE_TYPE_GRAPH) return RLN_OK;
  void *child;
  cluster_use inner = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.child_node(node, &child)));
  RLNI_TRY(scan_graph(child, &inner));
  found->is_opaque |= inner.has_clusters || inner.is_opaque;
  return RLN_OK;
}

static rln_status scan_graph(void *graph, cluster_use *found) {
  void **nodes;
  size_t count = 0;
  rln_status status = rlni_cuda_nodes(graph, &nodes, &count);
  for (size_t i = 0; status == RLN_OK && i < count; i++) status = scan_node(nodes[i], found);
  free((void *)nodes);
  return status;
}

/* False if it fails, or if two kernels at one depth have different clusters. */
static bool list_clusters(rlni_cuda_graph *self, const rlni_cuda_topology *shape) {
  size_t last_depth = SIZE_MAX;
  for (size_t i = 0; i < shape->node_count; i++) {
    const rlni_cuda_vertex *node = shape->ordered[i];
    int type;
    uint64_t cluster;
    if (rlni_cu.node_type(node->handle, &type)) return false;
    if (type != RLNI_CU_GRAPH_NODE_TYPE_KERNEL) continue;
    if (read_cluster(node->handle, type, &cluster) != RLN_OK) return false;
    if (node->depth == last_depth ? cluster != self->clusters.items[self->clusters.count - 1]
                                  : !RLNI_PUSH(self->clusters, cluster)) {
      return false;
    }
    last_depth = node->depth;
  }
  return true;
}

/* Most graphs have no cluster, and their edges need not be read. */
static bool read_clusters(rlni_cuda_graph *self) {
  cluster_use found = {0};
  if (scan_graph(self->graph, &found) != RLN_OK || found.is_opaque) return false;
  if (!found.has_clusters) return true;
  rlni_cuda_topology shape;
  const bool listed =
      rlni_cuda_topology_read(self->graph, &shape) == RLN_OK && list_clusters(self, &shape);
  rlni_cuda_topology_free(&shape);
  return listed;
}

/* Gives NULL, or else why not. */
static const char *take_over(rlni_cuda_graph *self, rlni_cuda_graph *previous) {
  if (!self->knows_clusters || !previous->knows_clusters) {
    return "the dimensions of its clusters cannot be compared";
  }
  const size_t count = self->clusters.count;
  if (count != previous->clusters.count ||
      (count && memcmp(self->clusters.items, previous->clusters.items, count * sizeof(uint64_t)))) {
    return "the launches changed in their clusters";
  }
  rlni_cu_update_result info = {0};
  if (!rlni_cu.exec_update(previous->exec, self->graph, &info)) {
    self->exec = previous->exec;
    previous->exec = NULL;
    return NULL;
  }
  switch (info.result) {
    case RLNI_CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED:
    case RLNI_CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED:
      return "the launches changed in number, kind or order";
    case RLNI_CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
      return "a copy or a fill changed in size or in its kind of memory";
    case RLNI_CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED:
      return "the driver cannot update one of its nodes, such as an allocation";
    default:
      return "the driver refused";
  }
}

rln_status rlni_cuda_update(void *exec, void *previous, const char **out_why_not) {
  rlni_cuda_graph *self = exec;
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  self->knows_clusters = read_clusters(self);
  if (previous) *out_why_not = take_over(self, previous);
  const rln_status status = self->exec ? RLN_OK : rlni_cuda_instantiate(self);
  rlni_cuda_relaxed_end(relaxed, 0);
  return status;
}
