/* Builds one graph from segments that have been captured, with a conditional node for each loop and
 * branch. A segment becomes a child graph. Capturing straight into a node's body would be simpler,
 * but if such a capture breaks, the driver may crash. */
#include "backends/cuda/graph.h"
#include "graph/node.h"

/* The driver compiles this, and links cudaGraphSetConditional in, so no toolkit is needed. In C:
 *
 *   left = from ? *from : limit;
 *   if (remaining) *remaining = left - 1;
 *   cudaGraphSetConditional(handle, (*flag != 0) != negates && left != 0); */
static const char TEST_PTX[] =
    ".version 8.3\n.target sm_52\n.address_size 64\n"
    ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"
    ".visible .entry relaunch_test_flag(.param .u64 handle, .param .u64 flag, .param .u64 size,\n"
    " .param .u64 negates, .param .u64 limit, .param .u64 from, .param .u64 remaining) {\n"
    ".reg .u64 %a, %left; .reg .u32 %value; .reg .pred %p, %set;\n"
    "ld.param.u64 %a, [size]; setp.eq.u64 %p, %a, 1; ld.param.u64 %a, [flag];\n"
    "@%p ld.u8 %value, [%a]; @!%p ld.u32 %value, [%a]; setp.ne.u32 %set, %value, 0;\n"
    "ld.param.u64 %a, [negates]; setp.ne.xor.u64 %set, %a, 0, %set;\n"
    "ld.param.u64 %left, [limit];\n"
    "ld.param.u64 %a, [from]; setp.ne.u64 %p, %a, 0; @%p ld.u64 %left, [%a];\n"
    "setp.ne.and.u64 %set, %left, 0, %set; sub.u64 %left, %left, 1;\n"
    "ld.param.u64 %a, [remaining]; setp.ne.u64 %p, %a, 0; @%p st.u64 [%a], %left;\n"
    "ld.param.u64 %a, [handle]; selp.u32 %value, 1, 0, %set;\n"
    "{ .param .b64 first; .param .b32 second;\n"
    "st.param.b64 [first], %a; st.param.b32 [second], %value;\n"
    "call.uni cudaGraphSetConditional, (first, second); }\n"
    "ret; }\n";

/* A chain of nodes in one graph. The first failure is kept, and nothing is added after it. */
typedef struct {
  void *graph, *last;
  void *context, *test;
  int code;
} chain;

/* The module stays for the life of the process, as the device's context does. */
static int load_test(void **out_test) {
  static void *_Atomic tests[RLN_MAX_DEVICE_ID + 1];
  int id, code = rlni_cu.context_device(&id);
  if (code || (*out_test = atomic_load_explicit(&tests[id], memory_order_acquire))) return code;
  void *module;
  code = rlni_cu.module_load(&module, TEST_PTX);
  if (!code) code = rlni_cu.module_function(out_test, module, "relaunch_test_flag");
  if (!code) atomic_store_explicit(&tests[id], *out_test, memory_order_release);
  return code;
}

/* The driver wants every unused byte to be zero, which an initializer does not promise. */
static void clear(rlni_cu_node *node, int type) {
  memset(node, 0, sizeof *node);
  node->type = type;
}

static void append(chain *self, rlni_cu_node *node) {
  void *const before = self->last;
  if (self->code) return;
  self->code = rlni_cu.add_node(&self->last, self->graph, before ? &before : NULL, NULL,
                                before != NULL, node);
}

static void append_test(chain *self, uint64_t handle, const rlni_condition *condition, bool negates,
                        const void *from) {
  uint64_t values[] = {handle,
                       condition->data + condition->offset,
                       condition->size,
                       negates,
                       condition->limit,
                       (uintptr_t)from,
                       (uintptr_t)condition->remaining};
  void *arguments[RLNI_COUNT(values)];
  for (size_t i = 0; i < RLNI_COUNT(values); i++) arguments[i] = &values[i];
  rlni_cu_node node;
  clear(&node, RLNI_CU_GRAPH_NODE_TYPE_KERNEL);
  node.kernel.function = self->test;
  node.kernel.arguments = arguments;
  for (int i = 0; i < 3; i++) node.kernel.grid[i] = node.kernel.block[i] = 1;
  append(self, &node);
}

static void append_nodes(chain *self, const rlni_node *nodes, size_t count);

static void append_conditional(chain *self, uint64_t handle, const rlni_node *control,
                               const rlni_node *body) {
  const bool is_loop = control->kind == RLNI_NODE_LOOP;
  rlni_cu_node node;
  clear(&node, RLNI_CU_GRAPH_NODE_TYPE_CONDITIONAL);
  node.conditional.handle = handle;
  node.conditional.type = is_loop ? RLNI_CU_GRAPH_COND_TYPE_WHILE : RLNI_CU_GRAPH_COND_TYPE_IF;
  node.conditional.size = 1;
  node.conditional.context = self->context;
  append(self, &node);
  if (self->code) return;
  chain inner = {node.conditional.bodies[0], NULL, self->context, self->test, 0};
  append_nodes(&inner, body->children.items, body->children.count);
  if (is_loop)
    append_test(&inner, handle, control->condition, false, control->condition->remaining);
  self->code = inner.code;
}

/* An IF node with two bodies needs CUDA 12.8, so each body has a node. Both tests come first, since
 * the first body may change the flag. */
static void append_control(chain *self, const rlni_node *control) {
  uint64_t handles[2] = {0};
  bool is_needed[2] = {false};
  for (size_t i = 0; i < control->children.count && !self->code; i++) {
    is_needed[i] = control->kind == RLNI_NODE_LOOP || control->children.items[i].children.count;
    if (!is_needed[i]) continue;
    self->code = rlni_cu.handle_create(&handles[i], self->graph, self->context, 0, 0);
    append_test(self, handles[i], control->condition, i, control->condition->dynamic_limit);
  }
  for (size_t i = 0; i < RLNI_COUNT(handles); i++) {
    if (is_needed[i]) append_conditional(self, handles[i], control, &control->children.items[i]);
  }
}

static void append_nodes(chain *self, const rlni_node *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (nodes[i].condition) {
      append_control(self, &nodes[i]);
      continue;
    }
    rlni_cu_node node;
    clear(&node, RLNI_CU_GRAPH_NODE_TYPE_GRAPH);
    node.child = ((const rlni_cuda_graph *)nodes[i].exec)->graph;
    append(self, &node);
  }
}

static rln_status drop_executable(void *unused, const rlni_node *node) {
  (void)unused;
  rlni_cuda_graph *part = node->exec;
  if (part->adopted) return RLN_OK;
  rlni_cu.exec_destroy(part->exec);
  part->exec = NULL;
  return RLN_OK;
}

/* The calls are in 12.3, but the frameworks that use them ask for 12.4. */
bool rlni_cuda_can_join(void) {
  return rlni_cu.version >= 12040 && rlni_cu.add_node && rlni_cu.handle_create;
}

rln_status rlni_cuda_join(const rlni_node *nodes, size_t count, void **out_exec) {
  rlni_cuda_graph *joined = malloc(sizeof *joined);
  if (!joined) return rlni_out_of_memory();
  *joined = (rlni_cuda_graph){.reading = PTHREAD_MUTEX_INITIALIZER};
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  chain self = {0};
  self.code = rlni_cu.context_current(&self.context);
  if (!self.code) self.code = load_test(&self.test);
  if (!self.code) self.code = rlni_cu.graph_create(&self.graph, 0);
  if (!self.code) joined->graph = self.graph;
  append_nodes(&self, nodes, count);
  rln_status status = rlni_cuda_check(self.code, "add a conditional node");
  if (status == RLN_OK) status = rlni_cuda_instantiate(joined);
  for (size_t i = 0; status == RLN_OK && i < count; i++) {
    rlni_node_visit(&nodes[i], drop_executable, NULL);
  }
  rlni_cuda_relaxed_end(relaxed, 0);
  if (status == RLN_OK) {
    *out_exec = joined;
  } else {
    rlni_cuda_destroy(joined);
  }
  return status;
}
