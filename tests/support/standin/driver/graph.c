/* Building, cloning and destroying graphs. */
#include "driver/model.h"

struct graph *graph_create(void) {
  struct graph *graph = allocate(sizeof *graph);
  graph->handle = handle_open(KIND_GRAPH, graph);
  graph->id = ++driver.last_id;
  ++driver.live[LIVE_GRAPH];
  return graph;
}

/* A graph inside a node or an exec is not the caller's, so it is left out of the live count. */
struct graph *graph_embed(const struct graph *source, struct node *parent) {
  struct graph *graph = graph_clone(source);
  graph->parent = parent;
  graph->embedded = true;
  --driver.live[LIVE_GRAPH];
  return graph;
}

struct graph *graph_find_own(CUgraph handle) {
  struct graph *graph = handle_find(KIND_GRAPH, handle);
  return graph && !graph->capturing && !graph->embedded ? graph : NULL;
}

void graph_destroy(struct graph *graph) {
  if (graph->capturing) capture_lose_body(graph);
  for (size_t i = 0; i < graph->nodes.count; ++i) {
    struct node *node = graph->nodes.items[i];
    if (node->work) work_release(node->work);
    if (node->child) graph_destroy(node->child);
    for (size_t j = 0; j < node->bodies.count; ++j) graph_destroy(node->bodies.items[j]);
    list_free(&node->bodies);
    free(node->body_handles);
    handle_close(node->handle);
    list_free(&node->dependencies);
    free(node);
  }
  list_free(&graph->nodes);
  user_objects_release(&graph->user_objects);
  conditions_release(&graph->conditions);
  handle_close(graph->handle);
  driver.live[LIVE_GRAPH] -= !graph->embedded;
  free(graph);
}

CUgraphNodeType node_type(const struct node *node) {
  return node->work ? node->work->type : CU_GRAPH_NODE_TYPE_GRAPH;
}

struct node *graph_add(struct graph *graph, struct work *work, const struct list *dependencies) {
  struct node *node = allocate(sizeof *node);
  node->handle = handle_open(KIND_NODE, node);
  node->graph = graph;
  node->index = graph->nodes.count;
  node->work = work;
  for (size_t i = 0; i < dependencies->count; ++i) {
    list_append(&node->dependencies, handle_find(KIND_NODE, dependencies->items[i]));
  }
  list_append(&graph->nodes, node);
  graph->has_fixed_nodes |= node_type(node) == CU_GRAPH_NODE_TYPE_MEM_ALLOC ||
                            node_type(node) == CU_GRAPH_NODE_TYPE_MEM_FREE ||
                            node_type(node) == CU_GRAPH_NODE_TYPE_CONDITIONAL;
  return node;
}

struct graph *graph_clone(const struct graph *source) {
  struct graph *graph = graph_create();
  for (size_t i = 0; i < source->nodes.count; ++i) {
    const struct node *original = source->nodes.items[i];
    struct work *work = original->work ? work_retain(original->work) : NULL;
    struct node *node = graph_add(graph, work, &(struct list){0});
    if (original->child) node->child = graph_embed(original->child, node);
    for (size_t j = 0; j < original->bodies.count; ++j) {
      list_append(&node->bodies, graph_embed(original->bodies.items[j], node));
    }
    for (size_t j = 0; j < original->dependencies.count; ++j) {
      const struct node *dependency = original->dependencies.items[j];
      list_append(&node->dependencies, graph->nodes.items[dependency->index]);
    }
  }
  user_objects_share(&graph->user_objects, &source->user_objects);
  conditions_share(&graph->conditions, &source->conditions);
  return graph;
}

CUresult graph_check_nodes(const struct graph *graph, const CUgraphNode *nodes, size_t count) {
  REQUIRE(graph && (nodes || !count), INVALID_VALUE);
  for (size_t i = 0; i < count; ++i) {
    const struct node *node = handle_find(KIND_NODE, nodes[i]);
    REQUIRE(node && node->graph == graph, INVALID_VALUE);
  }
  return CUDA_SUCCESS;
}

CUresult model_cuGraphCreate(CUgraph *out_graph, unsigned flags) {
  REQUIRE(out_graph && !flags, INVALID_VALUE);
  *out_graph = graph_create()->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphClone(CUgraph *out_graph, CUgraph handle) {
  const struct graph *graph = handle_find(KIND_GRAPH, handle);
  REQUIRE(out_graph && graph, INVALID_VALUE);
  /* GUESS(memory-graph-limits): cloning, nesting or instantiating twice a graph with memory nodes
   * gives 801.
   * GUESS(conditional-graph-limits): the same holds for conditional nodes. */
  REQUIRE(!graph->has_fixed_nodes, NOT_SUPPORTED);
  *out_graph = graph_clone(graph)->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphDestroy(CUgraph handle) {
  struct graph *graph = graph_find_own(handle);
  REQUIRE(graph, INVALID_VALUE);
  /* GUESS(unsafe-graph-destroy): destroying a graph is an unsafe call; RELAXED allows it. */
  TRY(capture_check_unsafe_call());
  graph_destroy(graph);
  return CUDA_SUCCESS;
}

/* Where a new node goes. */
struct place {
  struct graph *graph;
  struct list dependencies; /* a view of the caller's array */
};

static CUresult find_place(const CUgraphNode *out_node, CUgraph handle,
                           const CUgraphNode *dependencies, size_t count, struct place *out_place) {
  REQUIRE(out_node, INVALID_VALUE);
  *out_place = (struct place){handle_find(KIND_GRAPH, handle), {(void **)dependencies, count, 0}};
  for (size_t i = 0; dependencies && i < count; ++i) {
    for (size_t j = 0; j < i; ++j) REQUIRE(dependencies[i] != dependencies[j], INVALID_VALUE);
  }
  return graph_check_nodes(out_place->graph, dependencies, count);
}

CUresult model_cuGraphAddEmptyNode(CUgraphNode *out_node, CUgraph graph,
                                   const CUgraphNode *dependencies, size_t count) {
  struct place place;
  TRY(find_place(out_node, graph, dependencies, count, &place));
  struct work *work = work_create(CU_GRAPH_NODE_TYPE_EMPTY, NULL);
  *out_node = graph_add(place.graph, work, &place.dependencies)->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphAddHostNode(CUgraphNode *out_node, CUgraph graph,
                                  const CUgraphNode *dependencies, size_t count,
                                  const CUDA_HOST_NODE_PARAMS *params) {
  struct place place;
  REQUIRE(params && params->fn, INVALID_VALUE);
  TRY(find_place(out_node, graph, dependencies, count, &place));
  struct work *work = work_create(CU_GRAPH_NODE_TYPE_HOST, NULL);
  work->host = *params;
  *out_node = graph_add(place.graph, work, &place.dependencies)->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphAddChildGraphNode(CUgraphNode *out_node, CUgraph graph,
                                        const CUgraphNode *dependencies, size_t count,
                                        CUgraph child_handle) {
  const struct graph *source = handle_find(KIND_GRAPH, child_handle);
  struct place place;
  TRY(find_place(out_node, graph, dependencies, count, &place));
  REQUIRE(source && source != place.graph, INVALID_VALUE);
  REQUIRE(!source->has_fixed_nodes, NOT_SUPPORTED);
  struct graph *child = graph_embed(source, NULL);
  struct node *node = child->parent = graph_add(place.graph, NULL, &place.dependencies);
  node->child = child;
  *out_node = node->handle;
  return CUDA_SUCCESS;
}

/* GUESS(add-in-capture): making a handle and adding a node are no unsafe calls. */
CUresult model_cuGraphAddNode(CUgraphNode *out_node, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, CUgraphNodeParams *params) {
  struct place place;
  struct node *node;
  REQUIRE(params, INVALID_VALUE);
  TRY(find_place(out_node, graph, dependencies, count, &place));
  if (params->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    TRY(node_params_check_unused(params, sizeof params->graph));
    if (params->graph.ownership) return call_not_modelled("moving a graph into a node");
    return model_cuGraphAddChildGraphNode(out_node, graph, dependencies, count,
                                          params->graph.graph);
  }
  if (params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    TRY(node_params_check_unused(params, sizeof params->conditional));
    TRY(conditional_add(place.graph, &place.dependencies, &params->conditional, &node));
  } else {
    struct work *work;
    TRY(node_work_create(params, (struct launch_attributes){0}, &work));
    node = graph_add(place.graph, work, &place.dependencies);
  }
  *out_node = node->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphAddNode_v2(CUgraphNode *out_node, CUgraph graph,
                                 const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                                 size_t count, CUgraphNodeParams *params) {
  (void)edges; /* every edge is a full dependency here */
  return model_cuGraphAddNode(out_node, graph, dependencies, count, params);
}

CUresult model_cuGraphAddKernelNode_v2(CUgraphNode *out_node, CUgraph graph,
                                       const CUgraphNode *dependencies, size_t count,
                                       const CUDA_KERNEL_NODE_PARAMS *kernel) {
  CUgraphNodeParams params;
  kernel_params_wrap(kernel, sizeof *kernel, &params);
  return model_cuGraphAddNode(out_node, graph, dependencies, count, &params);
}

CUresult model_cuGraphAddMemcpyNode(CUgraphNode *out_node, CUgraph graph,
                                    const CUgraphNode *dependencies, size_t count,
                                    const CUDA_MEMCPY3D *copy, CUcontext context) {
  CUgraphNodeParams params;
  copy_params_wrap(copy, context, &params);
  return model_cuGraphAddNode(out_node, graph, dependencies, count, &params);
}

CUresult model_cuGraphAddMemsetNode(CUgraphNode *out_node, CUgraph graph,
                                    const CUgraphNode *dependencies, size_t count,
                                    const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context) {
  CUgraphNodeParams params;
  fill_params_wrap(fill, context, &params);
  return model_cuGraphAddNode(out_node, graph, dependencies, count, &params);
}
