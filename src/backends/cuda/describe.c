/* A graph read back from the driver, as a trace: for check mode, and for drawing. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/topology.h"

typedef struct {
  rlni_trace *trace;
  const rlni_ranges *temporaries;
  char *(*demangle)(const char *, char *, size_t *, int *); /* if C++'s runtime is loaded */
} reader;

static void add_value(const reader *self, uint32_t position, rlni_trace_kind kind, uint64_t bits) {
  const bool temporary =
      kind == RLNI_TRACE_ADDRESS && rlni_ranges_find(self->temporaries, bits, bits + 1);
  rlni_trace_add_argument(self->trace, (rlni_trace_argument){bits, temporary, position, kind});
}

/* "void scale<float>(float*, int)" becomes "scale<float>". */
static const char *without_signature(char *name) {
  size_t end = strlen(name), depth = 0;
  while (end && (depth || name[end] != '(')) {
    end--;
    depth += (size_t)(name[end] == ')') - (name[end] == '(');
  }
  if (end) name[end] = '\0';
  return strncmp(name, "void ", 5) ? name : name + 5;
}

static void add_kernel_launch(const reader *self, const char *name, const void *identity) {
  int failed;
  char *plain =
      self->demangle && !strncmp(name, "_Z", 2) ? self->demangle(name, NULL, NULL, &failed) : NULL;
  rlni_trace_add_launch(self->trace, plain ? without_signature(plain) : name, identity);
  free(plain);
}

/* The arguments of a launch that gave them as one buffer, or NULL. */
static const char *packed_arguments(void *const *extra, size_t *out_size) {
  const char *buffer = NULL;
  for (; extra && extra[0]; extra += 2) {
    const uintptr_t tag = (uintptr_t)extra[0];
    if (tag == RLNI_CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = extra[1];
    if (tag == RLNI_CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) *out_size = *(const size_t *)extra[1];
  }
  return buffer;
}

static rln_status add_kernel_arguments(const reader *self, const rlni_cu_kernel_node *node,
                                       void *code, bool is_function) {
  int (*locate)(void *, size_t, size_t *, size_t *) =
      is_function ? rlni_cu.function_parameter : rlni_cu.kernel_parameter;
  size_t packed_size = 0, offset, size;
  const char *packed = packed_arguments(node->extra, &packed_size);
  /* Drivers before 12.4 do not tell the sizes of a kernel's parameters. */
  for (uint32_t i = 0; locate && (node->arguments || packed); i++) {
    const int result = locate(code, i, &offset, &size);
    if (result == RLNI_CUDA_ERROR_INVALID_VALUE) break; /* past the last */
    RLNI_TRY(rlni_cuda_read(result));
    if (!node->arguments && offset + size > packed_size) break;
    rlni_trace_add_bytes(self->trace, i + 1, node->arguments ? node->arguments[i] : packed + offset,
                         size, self->temporaries);
  }
  return RLN_OK;
}

static rln_status add_kernel(const reader *self, void *handle) {
  rlni_cu_kernel_node node = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.kernel_node(handle, &node)));
  void *code = node.function ? node.function : node.kernel;
  bool is_function = node.function != NULL;
  const char *name = NULL;
  if (rlni_cu.function_name && rlni_cu.kernel_name) {
    int result = is_function ? rlni_cu.function_name(&name, code) : RLNI_CUDA_ERROR_INVALID_HANDLE;
    /* The handle may be a library's CUkernel, which a launch can pass in place of a CUfunction. */
    if (result == RLNI_CUDA_ERROR_INVALID_HANDLE || result == RLNI_CUDA_ERROR_INVALID_VALUE) {
      is_function = false;
      if (node.kernel) code = node.kernel;
      result = rlni_cu.kernel_name(&name, code);
    }
    RLNI_TRY(rlni_cuda_read(result));
  }
  char unnamed[48];
  if (!name) snprintf(unnamed, sizeof unnamed, "the kernel %p", code);
  add_kernel_launch(self, name ? name : unnamed, code);
  RLNI_TRY(add_kernel_arguments(self, &node, code, is_function));
  add_value(self, 0, RLNI_TRACE_GRID, rlni_cuda_pack_sizes(node.grid));
  add_value(self, 0, RLNI_TRACE_BLOCK, rlni_cuda_pack_sizes(node.block));
  add_value(self, 0, RLNI_TRACE_SHARED, node.shared_bytes);
  return RLN_OK;
}

static uint64_t first_byte(const rlni_cu_side_3d *side) {
  const uint64_t base = side->array ? (uintptr_t)side->array : rlni_cuda_side_address(side);
  return base + (side->z * side->height + side->y) * side->pitch + side->x;
}

static rln_status add_copy(const reader *self, void *handle) {
  rlni_cu_copy_node copy = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.copy_node(handle, &copy)));
  rlni_trace_add_launch(self->trace, "copy", NULL);
  add_value(self, 1, RLNI_TRACE_ADDRESS, first_byte(&copy.to));
  add_value(self, 2, RLNI_TRACE_ADDRESS, first_byte(&copy.from));
  const size_t sizes[] = {copy.width, copy.height, copy.depth, copy.to.pitch, copy.from.pitch};
  for (uint32_t i = 0; i < RLNI_COUNT(sizes); i++) add_value(self, i + 3, RLNI_TRACE_INT, sizes[i]);
  return RLN_OK;
}

static rln_status add_fill(const reader *self, void *handle) {
  rlni_cu_fill_node fill = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.fill_node(handle, &fill)));
  rlni_trace_add_launch(self->trace, "fill", NULL);
  add_value(self, 1, RLNI_TRACE_ADDRESS, fill.to);
  add_value(self, 2, RLNI_TRACE_WORD32, fill.value);
  const size_t sizes[] = {fill.width * fill.element_size, fill.element_size, fill.height,
                          fill.height > 1 ? fill.pitch : 0};
  for (uint32_t i = 0; i < RLNI_COUNT(sizes); i++) add_value(self, i + 3, RLNI_TRACE_INT, sizes[i]);
  return RLN_OK;
}

static rln_status add_host_call(const reader *self, void *handle) {
  rlni_cu_host_node call = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.host_node(handle, &call)));
  rlni_trace_add_launch(self->trace, NULL, call.function);
  add_value(self, 1, RLNI_TRACE_ADDRESS, (uintptr_t)call.data);
  return RLN_OK;
}

static rln_status add_allocation(const reader *self, void *handle) {
  rlni_cu_allocation_node made = {0};
  RLNI_TRY(rlni_cuda_read(rlni_cu.allocation_node(handle, &made)));
  rlni_trace_add_launch(self->trace, "allocate", NULL);
  add_value(self, 1, RLNI_TRACE_INT, made.size);
  return RLN_OK;
}

static rln_status add_graph(const reader *self, void *graph);

/* Adds a child graph's nodes after the node that stands for it. */
static rln_status add_child(const reader *self, void *handle) {
  void *child;
  const size_t parent = self->trace->launches.count;
  RLNI_TRY(rlni_cuda_read(rlni_cu.child_node(handle, &child)));
  rlni_trace_add_launch(self->trace, "child graph", NULL);
  RLNI_TRY(add_graph(self, child));
  if (self->trace->launches.count > parent + 1)
    rlni_trace_add_edge(self->trace, parent, parent + 1);
  return RLN_OK;
}

static rln_status add_node(const reader *self, void *handle) {
  int type;
  RLNI_TRY(rlni_cuda_read(rlni_cu.node_type(handle, &type)));
  const char *name = "another kind of node";
  switch (type) {
    case RLNI_CU_GRAPH_NODE_TYPE_KERNEL:
      return add_kernel(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_MEMCPY:
      return add_copy(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_MEMSET:
      return add_fill(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_HOST:
      return add_host_call(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return add_allocation(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_GRAPH:
      return add_child(self, handle);
    case RLNI_CU_GRAPH_NODE_TYPE_MEM_FREE:
      name = "free";
      break;
    case RLNI_CU_GRAPH_NODE_TYPE_EMPTY:
      name = "join";
      break;
    case RLNI_CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      name = "wait for an event";
      break;
    case RLNI_CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      name = "record an event";
      break;
    default:
      break;
  }
  rlni_trace_add_launch(self->trace, name, NULL);
  return RLN_OK;
}

static rln_status add_in_order(const reader *self, const rlni_cuda_topology *shape) {
  for (size_t i = 0; i < shape->node_count; i++) {
    shape->ordered[i]->launch = self->trace->launches.count;
    RLNI_TRY(add_node(self, shape->ordered[i]->handle));
  }
  for (size_t i = 0; i < shape->node_count; i++) {
    for (size_t edge = shape->ordered[i]->first_edge; edge; edge = shape->arrows[edge].next) {
      rlni_trace_add_edge(self->trace, shape->ordered[i]->launch, shape->arrows[edge].to->launch);
    }
  }
  return RLN_OK;
}

static rln_status add_graph(const reader *self, void *graph) {
  rlni_cuda_topology shape;
  rln_status status = rlni_cuda_topology_read(graph, &shape);
  if (status == RLN_OK) status = add_in_order(self, &shape);
  rlni_cuda_topology_free(&shape);
  return status;
}

/* Python loads C++'s runtime privately, so we also look for that library by name. It is never
 * unloaded. */
static void *find_demangler(void) {
  void *found = dlsym(RTLD_DEFAULT, "__cxa_demangle");
  void *runtime = found ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (!runtime) return found;
  found = dlsym(runtime, "__cxa_demangle");
  dlclose(runtime);
  return found;
}

rln_status rlni_cuda_describe(void *exec, const rlni_ranges *temporaries, rlni_trace *trace) {
  rlni_cuda_graph *graph = exec;
  reader self = {trace, temporaries, NULL};
  *(void **)&self.demangle = find_demangler();
  const size_t first = trace->arguments.count;
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  pthread_mutex_lock(&graph->reading);
  const rln_status status = add_graph(&self, graph->graph);
  pthread_mutex_unlock(&graph->reading);
  rlni_cuda_relaxed_end(relaxed, 0);
  /* What the graph itself allocates has another address in each capture. */
  for (size_t i = first; graph->allocations.root && i < trace->arguments.count; i++) {
    rlni_trace_argument *argument = &trace->arguments.items[i];
    if (rlni_ranges_find(&graph->allocations, argument->bits, argument->bits + 1)) {
      argument->name = 1;
    }
  }
  return status;
}
