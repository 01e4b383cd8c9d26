/* Reading a graph back: nodes, edges, parameters and DOT. */
#include <stdio.h>

#include "driver/model.h"

/* The driver's way with arrays: with none, count; with one, fill it and pad it with NULL. */
static CUresult report_nodes(struct list *nodes, CUgraphNode *out_nodes, CUgraphEdgeData *out_edges,
                             size_t *count) {
  bool valid = count && (out_nodes || !out_edges);
  for (size_t i = 0; valid && out_nodes && i < *count; ++i) {
    out_nodes[i] = i < nodes->count ? ((struct node *)nodes->items[i])->handle : NULL;
    if (out_edges) out_edges[i] = (CUgraphEdgeData){0};
  }
  if (valid && (!out_nodes || *count > nodes->count)) *count = nodes->count;
  list_free(nodes);
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult model_cuGraphGetNodes(CUgraph handle, CUgraphNode *out_nodes, size_t *count) {
  const struct graph *graph = handle_find(KIND_GRAPH, handle);
  struct list nodes = {0};
  REQUIRE(graph, INVALID_VALUE);
  /* No order is promised, so a caller that assumes the order of capture gets the reverse. */
  for (size_t i = graph->nodes.count; i-- > 0;) list_append(&nodes, graph->nodes.items[i]);
  return report_nodes(&nodes, out_nodes, NULL, count);
}

CUresult model_cuGraphGetRootNodes(CUgraph handle, CUgraphNode *out_nodes, size_t *count) {
  const struct graph *graph = handle_find(KIND_GRAPH, handle);
  struct list roots = {0};
  REQUIRE(graph, INVALID_VALUE);
  for (size_t i = 0; i < graph->nodes.count; ++i) {
    struct node *node = graph->nodes.items[i];
    if (!node->dependencies.count) list_append(&roots, node);
  }
  return report_nodes(&roots, out_nodes, NULL, count);
}

CUresult model_cuGraphGetEdges_v2(CUgraph handle, CUgraphNode *out_from, CUgraphNode *out_to,
                                  CUgraphEdgeData *out_edges, size_t *count) {
  const struct graph *graph = handle_find(KIND_GRAPH, handle);
  REQUIRE(graph && count && !out_from == !out_to && (out_from || !out_edges), INVALID_VALUE);
  struct list from = {0}, to = {0};
  for (size_t i = 0; i < graph->nodes.count; ++i) {
    struct node *node = graph->nodes.items[i];
    for (size_t j = 0; j < node->dependencies.count; ++j) {
      list_append(&from, node->dependencies.items[j]);
      list_append(&to, node);
    }
  }
  size_t room = *count;
  report_nodes(&from, out_from, NULL, &room);
  return report_nodes(&to, out_to, out_edges, count);
}

CUresult model_cuGraphGetEdges(CUgraph graph, CUgraphNode *out_from, CUgraphNode *out_to,
                               size_t *count) {
  return model_cuGraphGetEdges_v2(graph, out_from, out_to, NULL, count);
}

CUresult model_cuGraphNodeGetDependencies_v2(CUgraphNode handle, CUgraphNode *out_nodes,
                                             CUgraphEdgeData *out_edges, size_t *count) {
  const struct node *node = handle_find(KIND_NODE, handle);
  struct list nodes = {0};
  REQUIRE(node, INVALID_VALUE);
  list_assign(&nodes, &node->dependencies);
  return report_nodes(&nodes, out_nodes, out_edges, count);
}

CUresult model_cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *out_nodes, size_t *count) {
  return model_cuGraphNodeGetDependencies_v2(node, out_nodes, NULL, count);
}

CUresult model_cuGraphNodeGetDependentNodes_v2(CUgraphNode handle, CUgraphNode *out_nodes,
                                               CUgraphEdgeData *out_edges, size_t *count) {
  const struct node *node = handle_find(KIND_NODE, handle);
  struct list nodes = {0};
  REQUIRE(node, INVALID_VALUE);
  for (size_t i = node->index + 1; i < node->graph->nodes.count; ++i) {
    struct node *later = node->graph->nodes.items[i];
    for (size_t j = 0; j < later->dependencies.count; ++j) {
      if (later->dependencies.items[j] == node) list_append(&nodes, later);
    }
  }
  return report_nodes(&nodes, out_nodes, out_edges, count);
}

CUresult model_cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *out_nodes,
                                            size_t *count) {
  return model_cuGraphNodeGetDependentNodes_v2(node, out_nodes, NULL, count);
}

CUresult model_cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType *out_type) {
  const struct node *node = handle_find(KIND_NODE, handle);
  REQUIRE(node && out_type, INVALID_VALUE);
  *out_type = node_type(node);
  return CUDA_SUCCESS;
}

static CUresult find_work(CUgraphNode handle, CUgraphNodeType type, const void *output,
                          const struct work **out_work) {
  const struct node *node = handle_find(KIND_NODE, handle);
  REQUIRE(node && node_type(node) == type && output, INVALID_VALUE);
  *out_work = node->work;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_KERNEL, out, &work));
  const struct launch *launch = &work->launch;
  /* GUESS(kernel-node-form): a captured launch comes back with `func` and `kernelParams` set. */
  *out = (CUDA_KERNEL_NODE_PARAMS){
      .func = launch->function->handle,
      .gridDimX = launch->grid[0],
      .gridDimY = launch->grid[1],
      .gridDimZ = launch->grid[2],
      .blockDimX = launch->block[0],
      .blockDimY = launch->block[1],
      .blockDimZ = launch->block[2],
      .sharedMemBytes = launch->shared_bytes,
      .kernelParams = launch->values,
      .kern = launch->function->kernel->handle,
      .ctx = work->context->handle,
  };
  return CUDA_SUCCESS;
}

CUresult model_cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1 *out) {
  CUDA_KERNEL_NODE_PARAMS params;
  REQUIRE(out, INVALID_VALUE);
  TRY(model_cuGraphKernelNodeGetParams_v2(node, &params));
  memcpy(out, &params, sizeof *out);
  return CUDA_SUCCESS;
}

CUresult model_cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                             CUkernelNodeAttrValue *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_KERNEL, out, &work));
  const struct launch_attributes *attributes = &work->launch.attributes;
  if (attribute == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
    out->cooperative = attributes->cooperative;
  } else if (attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
    /* GUESS(no-cluster): a launch that gave no cluster has dimensions of zero, on any device. */
    memcpy(&out->clusterDim, attributes->cluster, sizeof attributes->cluster);
  } else {
    return call_not_modelled("this attribute of a kernel node");
  }
  return CUDA_SUCCESS;
}

CUresult model_cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_MEMCPY, out, &work));
  const struct copy *copy = &work->copy;
  *out = (CUDA_MEMCPY3D){
      .srcMemoryType = copy->from_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
      .srcHost = copy->from_device ? NULL : (const void *)copy->from,
      .srcDevice = copy->from_device ? copy->from : 0,
      .srcPitch = copy->from_pitch,
      .dstMemoryType = copy->to_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
      .dstHost = copy->to_device ? NULL : (void *)copy->to,
      .dstDevice = copy->to_device ? copy->to : 0,
      .dstPitch = copy->to_pitch,
      .WidthInBytes = copy->width,
      .Height = copy->height,
      .Depth = 1,
  };
  return CUDA_SUCCESS;
}

CUresult model_cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_MEMSET, out, &work));
  *out = work->fill;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_HOST, out, &work));
  *out = work->host;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC, out, &work));
  *out = (CUDA_MEM_ALLOC_NODE_PARAMS){.bytesize = work->block->size, .dptr = work->block->base};
  out->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  out->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  out->poolProps.location.id = work->context->device;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *out_address) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_MEM_FREE, out_address, &work));
  *out_address = work->block->base;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent *out_event) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD, out_event, &work));
  *out_event = work->event;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent *out_event) {
  const struct work *work;
  TRY(find_work(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT, out_event, &work));
  *out_event = work->event;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphChildGraphNodeGetGraph(CUgraphNode handle, CUgraph *out_graph) {
  const struct node *node = handle_find(KIND_NODE, handle);
  REQUIRE(node && node->child && out_graph, INVALID_VALUE);
  *out_graph = node->child->handle;
  return CUDA_SUCCESS;
}

static const char *label_of(const struct node *node) {
  static const char *const labels[] = {
      [CU_GRAPH_NODE_TYPE_MEMCPY] = "MEMCPY",
      [CU_GRAPH_NODE_TYPE_MEMSET] = "MEMSET",
      [CU_GRAPH_NODE_TYPE_HOST] = "HOST",
      [CU_GRAPH_NODE_TYPE_GRAPH] = "GRAPH",
      [CU_GRAPH_NODE_TYPE_EMPTY] = "EMPTY",
      [CU_GRAPH_NODE_TYPE_WAIT_EVENT] = "EVENT_WAIT",
      [CU_GRAPH_NODE_TYPE_EVENT_RECORD] = "EVENT_RECORD",
      [CU_GRAPH_NODE_TYPE_MEM_ALLOC] = "MEM_ALLOC",
      [CU_GRAPH_NODE_TYPE_MEM_FREE] = "MEM_FREE",
      [CU_GRAPH_NODE_TYPE_CONDITIONAL] = "CONDITIONAL",
  };
  if (node_type(node) != CU_GRAPH_NODE_TYPE_KERNEL) return labels[node_type(node)];
  return node->work->launch.function->kernel->name;
}

static void print_dot(FILE *file, const struct graph *graph) {
  unsigned long long id = graph->id;
  fprintf(file, "subgraph cluster_%llu {\n", id);
  for (size_t i = 0; i < graph->nodes.count; ++i) {
    const struct node *node = graph->nodes.items[i];
    fprintf(file, "graph_%llu_node_%zu [label=\"", id, i);
    for (const char *letter = label_of(node); *letter; ++letter) {
      fprintf(file, strchr("\"\\", *letter) ? "\\%c" : "%c", *letter);
    }
    fputs("\"];\n", file);
    for (size_t j = 0; j < node->dependencies.count; ++j) {
      const struct node *dependency = node->dependencies.items[j];
      fprintf(file, "graph_%llu_node_%zu -> graph_%llu_node_%zu;\n", id, dependency->index, id, i);
    }
    if (node->child) print_dot(file, node->child);
    for (size_t j = 0; j < node->bodies.count; ++j) print_dot(file, node->bodies.items[j]);
  }
  fputs("}\n", file);
}

CUresult model_cuGraphDebugDotPrint(CUgraph handle, const char *path, unsigned flags) {
  const struct graph *graph = handle_find(KIND_GRAPH, handle);
  (void)flags; /* they only ask for more detail */
  REQUIRE(graph && path, INVALID_VALUE);
  FILE *file = fopen(path, "w");
  REQUIRE(file, OPERATING_SYSTEM);
  fputs("digraph dot {\n", file);
  print_dot(file, graph);
  fputs("}\n", file);
  REQUIRE(fclose(file) == 0, OPERATING_SYSTEM);
  return CUDA_SUCCESS;
}
