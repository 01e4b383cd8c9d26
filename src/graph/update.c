#include "graph/update.h"

typedef struct {
  const rlni_backend *backend;
  RLNI_VECTOR(void *) previous; /* the older graph's segments, in order */
  size_t next;
  const char *why_not;
} pairing;

static rln_status list_segment(void *context, const rlni_node *node) {
  pairing *self = context;
  return !node->exec || RLNI_PUSH(self->previous, node->exec) ? RLN_OK : RLN_OUT_OF_MEMORY;
}

static rln_status update_segment(void *context, const rlni_node *node) {
  pairing *self = context;
  if (!node->exec) return RLN_OK;
  void *previous = self->next < self->previous.count ? self->previous.items[self->next++] : NULL;
  const char *why_not = previous ? NULL : "the graph breaks made more segments";
  RLNI_TRY(self->backend->update(node->exec, previous, &why_not));
  if (!self->why_not) self->why_not = why_not;
  return RLN_OK;
}

rln_status rlni_graph_update(rlni_graph *graph, rlni_graph *previous, const char **out_why_not) {
  pairing self = {.backend = graph->backend};
  rln_status status = previous ? rlni_node_visit(&previous->root, list_segment, &self) : RLN_OK;
  if (status == RLN_OK) status = rlni_node_visit(&graph->root, update_segment, &self);
  RLNI_FREE(self.previous);
  *out_why_not = self.why_not;
  return status;
}
