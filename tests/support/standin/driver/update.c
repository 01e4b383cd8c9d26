/* Changing an exec: one node at a time, or from a whole graph. Work is immutable, so a change puts
 * new work in the exec's snapshot, and reaches neither a queued launch nor the source graph. */
#include "driver/model.h"

static bool same_origin(struct origin left, struct origin right) {
  return left.context == right.context && left.kind == right.kind;
}

static bool copy_may_change(const struct work *old, const struct work *fresh) {
  return old->target.context == fresh->target.context &&
         old->source.context == fresh->source.context &&
         old->copy.to_device == fresh->copy.to_device &&
         old->copy.from_device == fresh->copy.from_device;
}

/* The driver may refuse a new size for a fill of one row, so this one always does. */
static bool fill_may_change(const struct work *old, const struct work *fresh) {
  const CUDA_MEMSET_NODE_PARAMS *before = &old->fill, *after = &fresh->fill;
  return same_origin(old->target, fresh->target) && before->elementSize == after->elementSize &&
         before->width == after->width && before->height == after->height &&
         (before->height == 1 || before->pitch == after->pitch);
}

/* For two pieces of work of one type. */
static CUgraphExecUpdateResult compare_work(const struct work *old, const struct work *fresh) {
  bool allowed = old->context == fresh->context;
  switch (old->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      /* GUESS(update-reasons): the reason for a change of cooperative launch is 8, attributes. */
      if (old->launch.attributes.cooperative != fresh->launch.attributes.cooperative) {
        return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
      }
      break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      allowed &= copy_may_change(old, fresh);
      break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      allowed &= fill_may_change(old, fresh);
      break;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      allowed &= old->conditional.type == fresh->conditional.type;
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      /* GUESS(update-memory-nodes): an exec with memory nodes cannot be updated. */
      return CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
    default: /* host functions and events may change freely */
      return CU_GRAPH_EXEC_UPDATE_SUCCESS;
  }
  return allowed ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

static bool same_edges(const struct node *old, const struct node *fresh, CUgraphNode *out_from) {
  if (old->dependencies.count != fresh->dependencies.count) return false;
  for (size_t i = 0; i < old->dependencies.count; ++i) {
    const struct node *before = old->dependencies.items[i], *after = fresh->dependencies.items[i];
    if (before->index == after->index) continue;
    *out_from = after->handle;
    return false;
  }
  return true;
}

/* Nodes are paired in the order in which they were added, which asks more than the driver does. */
static CUgraphExecUpdateResultInfo compare(const struct graph *old, const struct graph *fresh) {
  CUgraphExecUpdateResultInfo info = {0};
  if (old->nodes.count != fresh->nodes.count) {
    info.result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  }
  for (size_t i = 0; !info.result && i < old->nodes.count; ++i) {
    const struct node *before = old->nodes.items[i], *after = fresh->nodes.items[i];
    if (!same_edges(before, after, &info.errorFromNode)) {
      info.result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    } else if (node_type(before) != node_type(after)) {
      info.result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    } else if (before->child) {
      info = compare(before->child, after->child);
    } else if (before->bodies.count != after->bodies.count) {
      info.result = CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    } else {
      info.result = compare_work(before->work, after->work);
    }
    for (size_t j = 0; !info.result && j < before->bodies.count; ++j) {
      info = compare(before->bodies.items[j], after->bodies.items[j]);
    }
    if (info.result && !info.errorNode) info.errorNode = after->handle;
  }
  return info;
}

/* GUESS(update-keeps-cluster): an update succeeds, yet leaves each kernel its old cluster. */
static struct work *updated_work(const struct work *old, struct work *fresh) {
  const unsigned *cluster = old->launch.attributes.cluster;
  if (old->type != CU_GRAPH_NODE_TYPE_KERNEL ||
      !memcmp(cluster, fresh->launch.attributes.cluster, 3 * sizeof *cluster)) {
    return work_retain(fresh);
  }
  struct work *work = launch_clone(fresh);
  work->launch.attributes = old->launch.attributes;
  return work;
}

static void replace_work(struct node *node, struct work *work) {
  work_release(node->work);
  node->work = work;
}

static void apply(struct graph *old, const struct graph *fresh) {
  for (size_t i = 0; i < old->nodes.count; ++i) {
    struct node *before = old->nodes.items[i];
    const struct node *after = fresh->nodes.items[i];
    if (before->child) {
      apply(before->child, after->child);
    } else {
      replace_work(before, updated_work(before->work, after->work));
    }
    for (size_t j = 0; j < before->bodies.count; ++j) {
      apply(before->bodies.items[j], after->bodies.items[j]);
    }
  }
  /* GUESS(update-conditional): the exec takes on the new graph's handles. */
  conditions_release(&old->conditions);
  conditions_share(&old->conditions, &fresh->conditions);
  user_objects_release(&old->user_objects);
  user_objects_share(&old->user_objects, &fresh->user_objects);
}

CUresult model_cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph graph_handle,
                                    CUgraphExecUpdateResultInfo *out_info) {
  struct exec *exec = handle_find(KIND_EXEC, handle);
  const struct graph *graph = graph_find_own(graph_handle);
  REQUIRE(out_info, INVALID_VALUE);
  *out_info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
  REQUIRE(exec && graph, INVALID_VALUE);
  /* GUESS(unsafe-update): updating is an unsafe call; RELAXED allows it. */
  TRY(capture_check_unsafe_call());
  if (!conditionals_check(graph, &(CUgraphInstantiateResult){0})) {
    *out_info = compare(exec->snapshot, graph);
  }
  /* GUESS(update-refused): a refused update leaves the exec as it was. */
  REQUIRE(!out_info->result, GRAPH_EXEC_UPDATE_FAILURE);
  /* GUESS(update-outlives-graph): afterwards the exec needs neither of the two graphs. */
  apply(exec->snapshot, graph);
  exec_forget_plan(exec);
  return CUDA_SUCCESS;
}

/* The exec's own node for `node`, or NULL.
 * GUESS(setter-after-update): even after an update, setters take only the first graph's nodes.
 * GUESS(setter-in-child): they also take the nodes of the graphs that its nodes own. */
static struct node *counterpart(const struct exec *exec, const struct node *node) {
  if (!exec || !node) return NULL;
  const struct graph *graph = node->graph->id == exec->source_id ? exec->snapshot : NULL;
  const struct node *parent = counterpart(exec, node->graph->parent);
  if (parent) graph = parent->child;
  /* GUESS(setter-in-body): and those of its conditional bodies. */
  for (size_t i = 0; parent && i < parent->bodies.count; ++i) {
    if (node->graph->parent->bodies.items[i] == node->graph) graph = parent->bodies.items[i];
  }
  return graph && node->index < graph->nodes.count ? graph->nodes.items[node->index] : NULL;
}

/* GUESS(setter-beside-capture): a setter is no unsafe call. */
CUresult model_cuGraphExecNodeSetParams(CUgraphExec handle, CUgraphNode node_handle,
                                        CUgraphNodeParams *params) {
  struct exec *exec = handle_find(KIND_EXEC, handle);
  struct node *node = counterpart(exec, handle_find(KIND_NODE, node_handle));
  REQUIRE(node && params && params->type == node_type(node), INVALID_VALUE);
  struct launch_attributes attributes = {0};
  if (params->type == CU_GRAPH_NODE_TYPE_KERNEL) attributes = node->work->launch.attributes;
  if (params->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    REQUIRE(node->work->copy.height == 1 && params->memcpy.copyParams.Height == 1, INVALID_VALUE);
  }
  struct work *work;
  /* GUESS(setter-copies): a kernel's arguments are copied at the call, in either form. */
  const CUresult status = node_work_create(params, attributes, &work);
  if (status == CUDA_ERROR_NOT_SUPPORTED) return status;
  REQUIRE(!status, INVALID_VALUE);
  if (compare_work(node->work, work)) {
    work_release(work);
    return CUDA_ERROR_INVALID_VALUE;
  }
  replace_work(node, work);
  exec_forget_plan(exec);
  return CUDA_SUCCESS;
}

CUresult model_cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                              const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
  CUgraphNodeParams params;
  kernel_params_wrap(kernel, sizeof *kernel, &params);
  return model_cuGraphExecNodeSetParams(exec, node, &params);
}

CUresult model_cuGraphExecKernelNodeSetParams_v2(CUgraphExec exec, CUgraphNode node,
                                                 const CUDA_KERNEL_NODE_PARAMS *kernel) {
  CUgraphNodeParams params;
  kernel_params_wrap(kernel, sizeof *kernel, &params);
  return model_cuGraphExecNodeSetParams(exec, node, &params);
}

CUresult model_cuGraphExecMemcpyNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                              const CUDA_MEMCPY3D *copy, CUcontext context) {
  CUgraphNodeParams params;
  copy_params_wrap(copy, context, &params);
  return model_cuGraphExecNodeSetParams(exec, node, &params);
}

CUresult model_cuGraphExecMemsetNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                              const CUDA_MEMSET_NODE_PARAMS *fill,
                                              CUcontext context) {
  CUgraphNodeParams params;
  fill_params_wrap(fill, context, &params);
  return model_cuGraphExecNodeSetParams(exec, node, &params);
}
