/* Conditional nodes: their handles, what their bodies may hold, and running them. */
#include "driver/model.h"

enum { FIRST_WITH_ELSE_AND_SWITCH = 12080 };

struct condition {
  CUgraphConditionalHandle handle;
  long references;
  struct context *context;
  uint64_t graph_id;
  unsigned default_value, value;
  bool has_default, has_node;
  bool is_set; /* in the launch that is running, or ran last */
};

void condition_release(struct condition *condition) {
  if (--condition->references) return;
  handle_close((void *)condition->handle);
  free(condition);
}

void conditions_share(struct list *to, const struct list *from) {
  for (size_t i = 0; i < from->count; ++i) {
    ++((struct condition *)from->items[i])->references;
    list_append(to, from->items[i]);
  }
}

void conditions_release(struct list *conditions) {
  for (size_t i = 0; i < conditions->count; ++i) condition_release(conditions->items[i]);
  list_free(conditions);
}

CUresult model_cuGraphConditionalHandleCreate(CUgraphConditionalHandle *out_handle,
                                              CUgraph graph_handle, CUcontext context_handle,
                                              unsigned default_value, unsigned flags) {
  struct graph *graph = handle_find(KIND_GRAPH, graph_handle);
  struct context *context = handle_find(KIND_CONTEXT, context_handle);
  REQUIRE(out_handle && graph && context && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, INVALID_VALUE);
  struct condition *condition = allocate(sizeof *condition);
  *out_handle = (uintptr_t)handle_open(KIND_CONDITION, condition);
  *condition =
      (struct condition){*out_handle, 1, context, graph->id, default_value, .has_default = flags};
  list_append(&graph->conditions, condition);
  return CUDA_SUCCESS;
}

static bool has_valid_size(const CUDA_CONDITIONAL_NODE_PARAMS *params) {
  const bool is_recent = driver_version() >= FIRST_WITH_ELSE_AND_SWITCH;
  switch (params->type) {
    case CU_GRAPH_COND_TYPE_IF:
      return params->size == 1 || (params->size == 2 && is_recent);
    case CU_GRAPH_COND_TYPE_WHILE:
      return params->size == 1;
    case CU_GRAPH_COND_TYPE_SWITCH:
      return params->size && is_recent;
    default:
      return false;
  }
}

static CUresult check_place(const struct graph *graph, const struct condition *condition) {
  bool in_scope = graph->id == condition->graph_id;
  for (const struct node *owner = graph->parent; owner; owner = owner->graph->parent) {
    REQUIRE(!owner->child, NOT_SUPPORTED);
    in_scope |= owner->graph->id == condition->graph_id;
  }
  /* GUESS(handle-use): a handle serves one node, in its own graph or in a body below it. */
  REQUIRE(in_scope && !condition->has_node, INVALID_VALUE);
  return CUDA_SUCCESS;
}

struct work *conditional_work_create(struct condition *condition, CUgraphConditionalNodeType type) {
  struct work *work = work_create(CU_GRAPH_NODE_TYPE_CONDITIONAL, condition->context);
  work->conditional.condition = condition;
  work->conditional.type = type;
  ++condition->references;
  return work;
}

CUresult conditional_add(struct graph *graph, const struct list *dependencies,
                         CUDA_CONDITIONAL_NODE_PARAMS *params, struct node **out_node) {
  struct condition *condition = handle_find(KIND_CONDITION, (void *)params->handle);
  REQUIRE(condition && condition->context->handle == params->ctx && has_valid_size(params),
          INVALID_VALUE);
  TRY(check_place(graph, condition));
  condition->has_node = true;
  struct node *node = *out_node =
      graph_add(graph, conditional_work_create(condition, params->type), dependencies);
  params->phGraph_out = node->body_handles = allocate(params->size * sizeof(CUgraph));
  for (unsigned i = 0; i < params->size; ++i) {
    struct graph *body = graph_embed(&(struct graph){0}, node);
    list_append(&node->bodies, body);
    node->body_handles[i] = body->handle;
  }
  return CUDA_SUCCESS;
}

static bool fits_in_body(const struct work *work, const struct context *context) {
  switch (work->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return true;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return work->context == context && work->target.context && work->source.context;
    case CU_GRAPH_NODE_TYPE_KERNEL:
    case CU_GRAPH_NODE_TYPE_MEMSET:
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return work->context == context;
    default:
      return false;
  }
}

/* `context` is that of the conditional node around `graph`, or NULL if there is none. */
static CUresult check_graph(const struct graph *graph, const struct context *context,
                            CUgraphInstantiateResult *out_result) {
  REQUIRE(!graph->capturing, INVALID_VALUE);
  for (size_t i = 0; i < graph->conditions.count; ++i) {
    if (((const struct condition *)graph->conditions.items[i])->has_node) continue;
    /* GUESS(unused-handle): instantiating with a handle that has no node gives 1, and result 5. */
    *out_result = CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED;
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (size_t i = 0; i < graph->nodes.count; ++i) {
    const struct node *node = graph->nodes.items[i];
    if (node->child) TRY(check_graph(node->child, context, out_result));
    /* GUESS(body-contents): a body can be captured whatever it holds. If that is not allowed, as an
     * allocation, a host function or pageable memory is not, instantiating gives 801. */
    REQUIRE(!context || !node->work || fits_in_body(node->work, context), NOT_SUPPORTED);
    for (size_t j = 0; j < node->bodies.count; ++j) {
      TRY(check_graph(node->bodies.items[j], node->work->context, out_result));
    }
  }
  return CUDA_SUCCESS;
}

CUresult conditionals_check(const struct graph *graph, CUgraphInstantiateResult *out_result) {
  return check_graph(graph, NULL, out_result);
}

/* GUESS(nested-default): a default is assigned once in each launch, even to a handle in a loop. */
void conditions_reset(const struct list *conditions) {
  for (size_t i = 0; i < conditions->count; ++i) {
    struct condition *condition = conditions->items[i];
    condition->value = condition->default_value;
    condition->is_set = condition->has_default;
  }
}

void conditional_run(const struct conditional *node) {
  const struct condition *condition = node->condition;
  struct work **bodies = (struct work **)node->bodies.items;
  if (!condition->is_set) {
    driver_break("a conditional node's handle has no default, and was not set in this launch");
  } else if (node->type == CU_GRAPH_COND_TYPE_WHILE) {
    while (condition->value && !driver.sticky_error) work_run(bodies[0]);
  } else {
    const size_t chosen =
        node->type == CU_GRAPH_COND_TYPE_IF ? !condition->value : condition->value;
    if (chosen < node->bodies.count) work_run(bodies[chosen]);
  }
}

void standin_set_conditional(unsigned long long handle, unsigned value) {
  if (!this_thread.kernel) die("only a twin may call", "standin_set_conditional");
  driver_lock();
  struct condition *condition = handle_find(KIND_CONDITION, (void *)handle);
  bool is_running = false;
  for (size_t i = 0; this_thread.conditions && i < this_thread.conditions->count; ++i) {
    is_running |= this_thread.conditions->items[i] == condition;
  }
  /* GUESS(set-conditional): the driver links cudaGraphSetConditional into plain PTX, and a kernel
   * anywhere in the graph may call it, even one in a child graph. */
  if (is_running && condition->context == this_thread.kernel->context) {
    condition->value = value;
    condition->is_set = true;
  } else {
    driver_break("a kernel set a conditional handle that is not of its graph and context");
  }
  driver_unlock();
}
