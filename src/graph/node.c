#include "graph/node.h"

#include <stdlib.h>

#include "base/error.h"

rln_status rlni_run_break(rln_device device, rln_stream stream, rln_body fn, void *context) {
  /* A break reads host memory at once, where on a device it would queue a copy. */
  if (stream && rlni_is_host(device)) RLNI_TRY(rlni_host_backend()->stream_synchronize(stream));
  struct rlni_capture *capture = rlni_thread.capture;
  struct rlni_frame *frame = rlni_thread.frame;
  const uint32_t serial = rlni_thread.error_serial;
  rlni_thread.capture = NULL;
  rlni_thread.frame = NULL;
  rlni_thread.replay_depth++;
  const rln_status status = fn(context, stream);
  rlni_thread.replay_depth--;
  rlni_thread.capture = capture;
  rlni_thread.frame = frame;
  rlni_error_ensure(status, serial, "a graph break");
  return status == RLNI_WOULD_DEADLOCK ? RLN_FUNCTION_ERROR : status;
}

static rln_status run_segment(rlni_node *node, const rlni_backend *backend, rln_stream stream) {
  if (!node->launch) return backend->launch(node->exec, stream);
  bool direct = false;
  RLNI_TRY(node->launch(node->context, &direct));
  if (direct) node->launch = NULL;
  return RLN_OK;
}

typedef struct {
  rlni_node *body;
  const rlni_backend *backend;
  rln_device device;
} loop;

static rln_status iterate(void *context, rln_stream stream) {
  const loop *self = context;
  return rlni_node_run(self->body, self->backend, self->device, stream);
}

static rln_status run_loop(rlni_node *node, const rlni_backend *backend, rln_device device,
                           rln_stream stream) {
  /* An interpreter's lock is given up once, and not for each iteration. */
  void *token = backend->run_host ? rlni_blocking_begin(false) : NULL;
  /* A signal handler is the user's code, as a break is, and is no part of any body. */
  struct rlni_frame *frame = rlni_thread.frame;
  rlni_thread.frame = NULL;
  const rln_status status = rlni_condition_repeat(
      node->condition, 0, iterate, &(loop){node->children.items, backend, device}, stream);
  rlni_thread.frame = frame;
  rlni_blocking_end(token);
  return status;
}

rln_status rlni_node_run(rlni_node *node, const rlni_backend *backend, rln_device device,
                         rln_stream stream) {
  if (node->kind == RLNI_NODE_LOOP) return run_loop(node, backend, device, stream);
  if (node->kind == RLNI_NODE_BRANCH) {
    bool is_set;
    RLNI_TRY(rlni_condition_read(node->condition, stream, &is_set));
    node = &node->children.items[!is_set];
  }
  if (node->kind == RLNI_NODE_SEGMENT) return run_segment(node, backend, stream);
  if (node->kind == RLNI_NODE_BREAK) return rlni_run_break(device, stream, node->fn, node->context);
  for (size_t i = 0; i < node->children.count; i++) {
    RLNI_TRY(rlni_node_run(&node->children.items[i], backend, device, stream));
  }
  return RLN_OK;
}

rln_status rlni_node_visit(const rlni_node *node, rln_status (*visit)(void *, const rlni_node *),
                           void *context) {
  if (node->kind == RLNI_NODE_SEGMENT || node->kind == RLNI_NODE_BREAK) return visit(context, node);
  for (size_t i = 0; i < node->children.count; i++) {
    RLNI_TRY(rlni_node_visit(&node->children.items[i], visit, context));
  }
  return RLN_OK;
}

void rlni_node_clear(rlni_node *node, const rlni_backend *backend) {
  for (size_t i = 0; i < node->children.count; i++) {
    rlni_node_clear(&node->children.items[i], backend);
  }
  if (node->exec && backend) backend->destroy(node->exec);
  free(node->children.items);
  *node = (rlni_node){0};
}
