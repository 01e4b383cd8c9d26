/* An instantiated graph is a snapshot of the nodes in one order, launched as one work item. */
#include "driver/model.h"

/* `whole` is the plan of the exec. `plan` gets the steps, and is that or the plan of a body. */
static void plan_graph(struct work *whole, struct work *plan, const struct graph *graph);

static struct work *plan_conditional(struct work *whole, const struct node *node) {
  const struct conditional *source = &node->work->conditional;
  struct work *step = conditional_work_create(source->condition, source->type);
  for (size_t i = 0; i < node->bodies.count; ++i) {
    struct work *body = work_create(CU_GRAPH_NODE_TYPE_GRAPH, step->context);
    plan_graph(whole, body, node->bodies.items[i]);
    list_append(&step->conditional.bodies, body);
  }
  return step;
}

static void plan_node(struct work *whole, struct work *plan, const struct node *node) {
  if (node->child) {
    plan_graph(whole, plan, node->child);
  } else {
    list_append(&plan->plan.steps,
                node->bodies.count ? plan_conditional(whole, node) : work_retain(node->work));
  }
}

static struct node *unplanned_dependency(const struct node *node, const bool *planned) {
  struct node *latest = NULL;
  for (size_t i = 0; i < node->dependencies.count; ++i) {
    struct node *dependency = node->dependencies.items[i];
    if (planned[dependency->index]) continue;
    if (!latest || dependency->index > latest->index) latest = dependency;
  }
  return latest;
}

/* Of independent branches the one captured last runs first, so that a missing edge shows. */
static void plan_graph(struct work *whole, struct work *plan, const struct graph *graph) {
  bool *planned = allocate(graph->nodes.count);
  struct list stack = {0};
  list_assign(&stack, &graph->nodes);
  while (stack.count) {
    const struct node *node = stack.items[stack.count - 1];
    struct node *dependency = unplanned_dependency(node, planned);
    if (dependency) {
      list_append(&stack, dependency);
      continue;
    }
    if (!planned[node->index]) plan_node(whole, plan, node);
    planned[node->index] = true;
    --stack.count;
  }
  user_objects_share(&whole->plan.user_objects, &graph->user_objects);
  conditions_share(&whole->plan.conditions, &graph->conditions);
  list_free(&stack);
  free(planned);
}

static void make_plan(struct exec *exec) {
  exec->plan = work_create(CU_GRAPH_NODE_TYPE_GRAPH, exec->context);
  plan_graph(exec->plan, exec->plan, exec->snapshot);
  for (size_t i = 0; i < exec->plan->plan.steps.count; ++i) {
    struct work *step = exec->plan->plan.steps.items[i];
    if (step->type >= CU_GRAPH_NODE_TYPE_WAIT_EVENT && step->type <= CU_GRAPH_NODE_TYPE_MEM_FREE) {
      list_append(&exec->effects, step);
    }
  }
}

void exec_forget_plan(struct exec *exec) {
  if (exec->plan) work_release(exec->plan);
  exec->plan = NULL;
  list_free(&exec->effects);
}

static void destroy(struct exec *exec) {
  graph_destroy(exec->snapshot);
  exec_forget_plan(exec);
  mark_move(&exec->last_launch, (struct mark){0});
  handle_close(exec->handle);
  --driver.live[LIVE_EXEC];
  free(exec);
}

void execs_destroy_all(struct context *context) {
  struct exec *exec;
  for (size_t cursor = 0; (exec = handle_next(KIND_EXEC, &cursor));) {
    if (exec->context == context) destroy(exec);
  }
}

static CUresult instantiate(CUgraphExec *out_exec, CUgraph handle, unsigned long long flags,
                            CUgraphInstantiateResult *out_result) {
  const unsigned long long allowed = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                     CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  struct graph *graph = graph_find_own(handle);
  struct context *context;
  REQUIRE(out_exec && graph && !(flags & ~allowed), INVALID_VALUE);
  TRY(context_current(&context));
  /* GUESS(unsafe-instantiate): instantiating is an unsafe call; RELAXED allows it. */
  TRY(capture_check_unsafe_call());
  REQUIRE(!graph->has_fixed_nodes || !handle_find(KIND_EXEC, graph->last_exec), NOT_SUPPORTED);
  TRY(conditionals_check(graph, out_result));
  struct exec *exec = allocate(sizeof *exec);
  exec->context = context;
  exec->flags = flags;
  exec->source_id = graph->id;
  exec->snapshot = graph_embed(graph, NULL);
  *out_exec = graph->last_exec = exec->handle = handle_open(KIND_EXEC, exec);
  ++driver.live[LIVE_EXEC];
  return CUDA_SUCCESS;
}

CUresult model_cuGraphInstantiateWithFlags(CUgraphExec *out_exec, CUgraph graph,
                                           unsigned long long flags) {
  return instantiate(out_exec, graph, flags, &(CUgraphInstantiateResult){0});
}

CUresult model_cuGraphInstantiateWithParams(CUgraphExec *out_exec, CUgraph graph,
                                            CUDA_GRAPH_INSTANTIATE_PARAMS *params) {
  REQUIRE(params, INVALID_VALUE);
  params->hErrNode_out = NULL;
  params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  TRY(instantiate(out_exec, graph, params->flags & ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD,
                  &params->result_out));
  params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphExecGetFlags(CUgraphExec handle, cuuint64_t *out_flags) {
  const struct exec *exec = handle_find(KIND_EXEC, handle);
  REQUIRE(exec && out_flags, INVALID_VALUE);
  *out_flags = exec->flags;
  return CUDA_SUCCESS;
}

CUresult model_cuGraphExecDestroy(CUgraphExec handle) {
  struct exec *exec = handle_find(KIND_EXEC, handle);
  REQUIRE(exec, INVALID_VALUE);
  /* GUESS(unsafe-exec-destroy): destroying an exec is an unsafe call; RELAXED allows it. */
  TRY(capture_check_unsafe_call());
  destroy(exec);
  return CUDA_SUCCESS;
}

static CUresult stream_for_graph(CUstream handle, struct stream **out_stream) {
  TRY(stream_for_work(handle, out_stream));
  /* GUESS(launch-into-capture): launching a graph into a capture gives 900 and invalidates it.
   * GUESS(launch-beside-capture): launching it on another stream meanwhile is allowed. */
  struct capture *capture = (*out_stream)->capture;
  return capture ? capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                 : CUDA_SUCCESS;
}

CUresult model_cuGraphUpload(CUgraphExec exec, CUstream handle) {
  struct stream *stream;
  REQUIRE(handle_find(KIND_EXEC, exec), INVALID_VALUE);
  return stream_for_graph(handle, &stream);
}

static bool allocated_earlier(const struct exec *exec, size_t index, const struct block *block) {
  while (index-- > 0) {
    const struct work *step = exec->effects.items[index];
    if (step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && step->block == block) return true;
  }
  return false;
}

static CUresult check_effects(const struct exec *exec) {
  bool frees_itself = exec->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  for (size_t i = 0; i < exec->effects.count; ++i) {
    const struct work *step = exec->effects.items[i];
    if (step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
      REQUIRE(frees_itself || !step->block->owed, INVALID_VALUE);
    } else if (step->type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      REQUIRE(step->block->owed || allocated_earlier(exec, i, step->block), INVALID_VALUE);
    } else {
      REQUIRE(handle_find(KIND_EVENT, step->event), INVALID_VALUE);
    }
  }
  return CUDA_SUCCESS;
}

CUresult model_cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  if (driver.drops_graph_launches) return CUDA_SUCCESS;
  struct exec *exec = handle_find(KIND_EXEC, handle);
  struct stream *stream;
  REQUIRE(exec, INVALID_VALUE);
  TRY(stream_for_graph(stream_handle, &stream));
  if (!exec->plan) make_plan(exec);
  TRY(check_effects(exec));
  stream_follow(stream, exec->last_launch);
  for (size_t i = 0; i < exec->effects.count; ++i) {
    const struct work *step = exec->effects.items[i];
    if (step->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT) {
      stream_follow(stream, ((struct event *)handle_find(KIND_EVENT, step->event))->mark);
    } else if (step->type != CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
      block_set_owed(step->block, step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    }
  }
  stream_submit(stream, work_retain(exec->plan));
  mark_move(&exec->last_launch, mark_end_of(stream));
  for (size_t i = 0; i < exec->effects.count; ++i) {
    const struct work *step = exec->effects.items[i];
    if (step->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
      event_record(handle_find(KIND_EVENT, step->event), stream);
    }
  }
  return CUDA_SUCCESS;
}
