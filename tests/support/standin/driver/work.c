/* Creates, runs and releases a work item, such as a kernel launch, a copy or a whole graph. */
#include "driver/model.h"

struct work *work_create(CUgraphNodeType type, struct context *context) {
  struct work *work = allocate(sizeof *work);
  work->type = type;
  work->references = 1;
  work->context = context;
  return work;
}

struct work *work_retain(struct work *work) {
  ++work->references;
  return work;
}

static void release_each(struct list *items) {
  for (size_t i = 0; i < items->count; ++i) work_release(items->items[i]);
  list_free(items);
}

void work_release(struct work *work) {
  if (--work->references) return;
  switch (work->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      kernel_release(work->launch.function->kernel);
      free(work->launch.values);
      break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      free(work->copy.staged);
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      block_release(work->block);
      break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      release_each(&work->plan.steps);
      user_objects_release(&work->plan.user_objects);
      conditions_release(&work->plan.conditions);
      break;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      release_each(&work->conditional.bodies);
      condition_release(work->conditional.condition);
      break;
    default:
      break;
  }
  free(work);
}

static void run_plan(const struct work *work) {
  const struct list *outer = this_thread.conditions;
  conditions_reset(&work->plan.conditions);
  if (!outer) this_thread.conditions = &work->plan.conditions;
  for (size_t i = 0; i < work->plan.steps.count; ++i) work_run(work->plan.steps.items[i]);
  this_thread.conditions = outer;
}

void work_run(struct work *work) {
  if (driver.sticky_error) return;
  switch (work->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      launch_run(work);
      break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      copy_run(&work->copy);
      break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      fill_run(&work->fill);
      break;
    case CU_GRAPH_NODE_TYPE_HOST:
      callback_enter();
      work->host.fn(work->host.userData);
      callback_leave();
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      block_map(work->block);
      break;
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      work->block->mapped = false;
      break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      run_plan(work);
      break;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      conditional_run(&work->conditional);
      break;
    default: /* event nodes take effect when their graph is launched */
      break;
  }
}
