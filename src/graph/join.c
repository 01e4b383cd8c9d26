#include "graph/join.h"

#define ON_HOST "the host reads the flags of loops and branches between segments"

typedef struct {
  const rlni_backend *backend;
  const char *obstacle; /* to joining anything at all, or NULL */
  const char *note;
  bool reads_on_host;
} joiner;

static bool is_control(const rlni_node *node) {
  return node->kind == RLNI_NODE_LOOP || node->kind == RLNI_NODE_BRANCH;
}

/* Gives NULL if the host has nothing to do in this node. */
static const char *obstacle_in(const rlni_node *node) {
  if (node->kind == RLNI_NODE_BREAK) return ON_HOST ", since a body has a graph break";
  if (node->launch) {
    return ON_HOST
        ", since PyTorch must launch a body: it draws random numbers, or this version "
        "cannot tell that it does not";
  }
  const char *found = NULL;
  for (size_t i = 0; !found && i < node->children.count; i++) {
    found = obstacle_in(&node->children.items[i]);
  }
  return found;
}

/* Replaces `count` children of the sequence by one segment that has them as its parts. Gives NULL,
 * or else why not. */
static const char *join(const joiner *self, rlni_node *sequence, size_t first, size_t count) {
  rlni_node *parts = sequence->children.items + first, joined = {.kind = RLNI_NODE_SEGMENT};
  if (!RLNI_RESERVE(joined.children, count)) return ON_HOST ", since memory ran out";
  if (self->backend->join(parts, count, &joined.exec) != RLN_OK) {
    free(joined.children.items);
    return ON_HOST
        ", since the driver refused a conditional node, as it does if a body allocates "
        "memory, calls the host or has an event";
  }
  memcpy(joined.children.items, parts, (joined.children.count = count) * sizeof *parts);
  memmove(parts + 1, parts + count, (sequence->children.count - first - count) * sizeof *parts);
  sequence->children.count -= count - 1;
  *parts = joined;
  return NULL;
}

static void join_sequence(joiner *self, rlni_node *sequence);

/* If it cannot be joined, the loops and branches inside it may still be. */
static void join_control(joiner *self, rlni_node *sequence, size_t index) {
  const char *why_not =
      self->obstacle ? self->obstacle : obstacle_in(&sequence->children.items[index]);
  if (!why_not && !(why_not = join(self, sequence, index, 1))) return;
  if (!self->reads_on_host) self->note = why_not;
  self->reads_on_host = true;
  rlni_node *node = &sequence->children.items[index];
  for (size_t i = 0; i < node->children.count; i++) join_sequence(self, &node->children.items[i]);
}

static void join_sequence(joiner *self, rlni_node *sequence) {
  for (size_t first = 0, end; first < sequence->children.count; first = end) {
    const rlni_node *nodes = sequence->children.items;
    bool has_control = is_control(&nodes[first]);
    const bool is_free = !self->obstacle && !obstacle_in(&nodes[first]);
    for (end = first + 1; is_free && end < sequence->children.count && !obstacle_in(&nodes[end]);) {
      has_control |= is_control(&nodes[end++]);
    }
    if (!has_control) continue;
    if (!self->note) self->note = "loops and branches are conditional nodes, which the device runs";
    if (end - first > 1 && !join(self, sequence, first, end - first)) end = first + 1;
    for (size_t i = first; i < end; i++) {
      if (is_control(&sequence->children.items[i])) join_control(self, sequence, i);
    }
  }
}

void rlni_graph_join(rlni_graph *graph, bool is_for_update) {
  joiner self = {.backend = graph->backend};
  if (!self.backend->join) {
    self.obstacle = ON_HOST;
  } else if (is_for_update) {
    self.obstacle = ON_HOST ", since the cache updates its executables";
  } else if (!self.backend->can_join()) {
    self.obstacle = ON_HOST ", since conditional nodes need a driver for CUDA 12.4 or later";
  }
  join_sequence(&self, &graph->root);
  graph->control_note = self.note;
}
