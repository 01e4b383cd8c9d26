#include "graph/graph.h"

#include <stdlib.h>

rlni_graph *rlni_graph_new(rln_device device, const rlni_backend *backend, const void *owner) {
  rlni_graph *graph = malloc(sizeof *graph);
  if (!graph) {
    (void)rlni_out_of_memory();
    return NULL;
  }
  *graph = (rlni_graph){.backend = backend, .device = device, .owner = owner, .references = 1};
  return graph;
}

/* The work has been launched by now, so if no event can be recorded we wait for it instead. */
RLNI_INLINE rln_status record_use(rlni_graph *graph, rln_stream stream) {
  const rlni_backend *backend = graph->backend;
  if (!backend || (!stream && backend->default_stream_is_inline)) return RLN_OK;
  const bool recorded =
      (graph->order || rlni_replay_order_create(graph->device, false, &graph->order) == RLN_OK) &&
      backend->event_record(graph->order->done, stream) == RLN_OK;
  return RLNI_LIKELY(recorded) ? RLN_OK : backend->stream_synchronize(stream);
}

RLNI_COLD static rln_status record_failed_use(rlni_graph *graph, rln_stream stream,
                                              rln_status status) {
  rlni_error first;
  rlni_error_take(status, &first);
  record_use(graph, stream);
  return rlni_error_raise(&first);
}

rln_status rlni_graph_record_use(rlni_graph *graph, rln_stream stream, rln_status status) {
  return status == RLN_OK ? record_use(graph, stream) : record_failed_use(graph, stream, status);
}

RLNI_INLINE rln_status run_tree(rlni_graph *graph, rln_stream stream) {
  return graph->only_exec ? graph->backend->launch(graph->only_exec, stream)
                          : rlni_node_run(&graph->root, graph->backend, graph->device, stream);
}

/* The segments before a break that fails have run, so what they wrote is still copied back. */
RLNI_NOINLINE static rln_status bind_and_run(rlni_graph *graph, rln_stream stream) {
  RLNI_TRY(rlni_bindings_begin(graph->bindings, graph->backend, stream));
  const rln_status status = run_tree(graph, stream);
  if (RLNI_LIKELY(status == RLN_OK))
    return rlni_bindings_end(graph->bindings, graph->backend, stream);
  rlni_error first;
  rlni_error_take(status, &first);
  rlni_bindings_end(graph->bindings, graph->backend, stream);
  return rlni_error_raise(&first);
}

RLNI_INLINE rln_status run_and_deliver(rlni_graph *graph, rln_stream stream, bool run,
                                       rlni_delivery delivery) {
  rln_status status = RLN_OK;
  rlni_thread.replay_depth++;
  if (run) status = graph->bindings ? bind_and_run(graph, stream) : run_tree(graph, stream);
  if (status == RLN_OK && delivery.fn) {
    status = delivery.fn(delivery.context, graph->result, delivery.how, stream);
  }
  rlni_thread.replay_depth--;
  return status;
}

rln_status rlni_graph_submit(rlni_graph *graph, rln_stream stream, bool run,
                             rlni_delivery delivery) {
  if (graph->needs_no_event) return run_and_deliver(graph, stream, run, delivery);
  rlni_replay_order *order = graph->order;
  /* A thread inside a break does not wait, since the holder of the turn may be waiting for it. */
  if (RLNI_UNLIKELY(order->shared) && !rlni_turn_take(&order->turn, !rlni_thread.replay_depth)) {
    return RLNI_WOULD_DEADLOCK;
  }
  rln_status status = rlni_replay_order_follow(order, graph->backend, stream);
  if (RLNI_LIKELY(status == RLN_OK)) {
    status = rlni_graph_record_use(graph, stream, run_and_deliver(graph, stream, run, delivery));
  }
  if (RLNI_UNLIKELY(order->shared)) rlni_turn_end(&order->turn);
  return status;
}

typedef struct {
  const rlni_graph *graph;
  rlni_trace *trace;
  size_t cursor; /* in the graph's own trace, which has the breaks and the markers */
} description;

static void follow_last(const description *self, size_t first) {
  if (first && first < self->trace->launches.count) {
    rlni_trace_add_edge(self->trace, first - 1, first);
  }
}

/* Adds the next entry of the graph's own trace that is no launch. */
static void describe_host_step(description *self) {
  const rlni_trace *seen = &self->graph->footprint.trace;
  for (; self->cursor < seen->launches.count; self->cursor++) {
    const rlni_trace_role role = seen->launches.items[self->cursor].role;
    if (role == RLNI_TRACE_LAUNCH) continue;
    rlni_trace_add_launch(self->trace, rlni_trace_name(seen, self->cursor++).text, NULL);
    rlni_trace_set_role(self->trace, role);
    follow_last(self, self->trace->launches.count - 1);
    return;
  }
}

static rln_status describe_node(description *self, const rlni_node *node) {
  const rlni_graph *graph = self->graph;
  if (node->kind == RLNI_NODE_SEGMENT && !node->children.count) {
    const size_t first = self->trace->launches.count;
    RLNI_TRY(graph->backend->describe(node->exec, &graph->footprint.temporaries, self->trace));
    follow_last(self, first);
  }
  for (size_t i = 0; i < node->children.count; i++) {
    if (node->condition) describe_host_step(self);
    RLNI_TRY(describe_node(self, &node->children.items[i]));
  }
  if (node->condition || node->kind == RLNI_NODE_BREAK) describe_host_step(self);
  return RLN_OK;
}

rln_status rlni_graph_describe(const rlni_graph *graph, rlni_trace *scratch,
                               const rlni_trace **out_trace) {
  *out_trace = &graph->footprint.trace;
  if (!graph->backend->describe) return RLN_OK;
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(graph->device, &open));
  scratch->has_edges = true;
  rln_status status = describe_node(&(description){graph, scratch, 0}, &graph->root);
  if (status == RLN_OK && scratch->incomplete) status = rlni_out_of_memory();
  *out_trace = scratch;
  return rlni_device_close(&open, status);
}
