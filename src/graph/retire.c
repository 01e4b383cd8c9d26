#include "graph/retire.h"

#include <stdlib.h>

#include "graph/capture.h"

/* How many unfinished graphs one pass looks past, so that a long queue costs no more. */
enum { MAX_POLLS = 4 };

_Atomic size_t rlni_retired_count;
static rlni_graph *retired, **retired_end = &retired;
static rlni_block *blocks;
static size_t open_captures, freeing, destroying;
static _Thread_local uint32_t destroy_depth;

static void forget_other_threads(void) {
  open_captures = freeing = 0;
  destroying = destroy_depth;
}

void rlni_capture_opens(void) {
  rlni_on_fork(RLNI_LOCK_GRAPHS, forget_other_threads);
  rlni_lock(RLNI_LOCK_GRAPHS);
  while (freeing) rlni_wait(RLNI_LOCK_GRAPHS);
  open_captures++;
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

void rlni_capture_closes(void) {
  rlni_lock(RLNI_LOCK_GRAPHS);
  if (open_captures) open_captures--;
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

static void append(rlni_graph *graph) {
  graph->next = NULL;
  *retired_end = graph;
  retired_end = &graph->next;
}

void rlni_graph_release(rlni_graph *graph) {
  if (!graph || atomic_fetch_sub(&graph->references, 1) != 1) return;
  rlni_on_fork(RLNI_LOCK_GRAPHS, forget_other_threads);
  rlni_lock(RLNI_LOCK_GRAPHS);
  append(graph);
  rlni_retired_count++;
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

static bool is_in_foreign_capture(const rlni_open_device *open, rln_device device) {
  bool capturing = false;
  if (open->backend->is_capturing) {
    open->backend->is_capturing(rln_stream_current(device), &capturing);
  }
  return capturing;
}

/* False if the graph must stay. A device that cannot be opened has no work left: it is dead, or
 * this is a forked child. */
static bool destroy_segments(rlni_graph *graph, bool wait) {
  if (!graph->backend || (!graph->order && !graph->root.children.count)) return true;
  rlni_open_device open;
  const rln_status status = rlni_device_open(graph->device, &open);
  if (status != RLN_OK) return status == RLN_UNAVAILABLE;
  bool done = !is_in_foreign_capture(&open, graph->device);
  if (done && graph->order) {
    rln_event event = graph->order->done;
    if (open.backend->event_query(event, &done) != RLN_OK) done = false;
    if (!done && wait) done = open.backend->event_synchronize(event, false) == RLN_OK;
  }
  if (done) rlni_node_clear(&graph->root, open.backend);
  rlni_device_close(&open, RLN_OK);
  return done;
}

static bool destroy(rlni_graph *graph, bool wait) {
  /* A driver call that failed once gets a second chance when someone is waiting. */
  if (!destroy_segments(graph, wait) && !(wait && destroy_segments(graph, wait))) return false;
  rln_object_release(graph->result);
  rln_object_release(graph->notes);
  rlni_bindings_free(graph->bindings);
  free(graph->call.items);
  rlni_footprint_clear(&graph->footprint);
  rln_object_release((rln_object *)graph->order);
  rlni_node_clear(&graph->root, NULL);
  free(graph);
  rlni_retired_count--;
  return true;
}

/* Takes the oldest graph; or, given an owner, all of its graphs at once, so that no other thread
 * can still be destroying one when the owner has finished. */
static rlni_graph *take(const void *owner) {
  rlni_graph *taken = NULL, **link = &retired;
  while (*link && (owner || !taken)) {
    rlni_graph *graph = *link;
    if (owner && graph->owner != owner) {
      link = &graph->next;
      continue;
    }
    *link = graph->next;
    graph->next = taken;
    taken = graph;
  }
  if (!*link) retired_end = link;
  return taken;
}

static void destroy_graphs(const void *owner) {
  rlni_graph *kept = NULL;
  rlni_lock(RLNI_LOCK_GRAPHS);
  while (owner && !destroy_depth && destroying) rlni_wait(RLNI_LOCK_GRAPHS);
  destroying++;
  destroy_depth++;
  for (int polls = 0; owner || (polls < MAX_POLLS && !open_captures);) {
    rlni_graph *graph = take(owner);
    if (!graph) break;
    rlni_unlock(RLNI_LOCK_GRAPHS);
    for (rlni_graph *next; graph; graph = next) {
      next = graph->next;
      if (destroy(graph, owner != NULL)) continue;
      graph->next = kept;
      kept = graph;
      polls++;
    }
    rlni_lock(RLNI_LOCK_GRAPHS);
  }
  for (rlni_graph *next; kept; kept = next) {
    next = kept->next;
    append(kept);
  }
  destroy_depth--;
  destroying--;
  rlni_wake(RLNI_LOCK_GRAPHS);
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

static bool free_block(const rlni_block *block) {
  if (block->generation != rlni_fork_generation) return true;
  rlni_open_device open;
  const rln_status status = rlni_device_open(block->device, &open);
  if (status != RLN_OK) return status == RLN_UNAVAILABLE;
  const bool allowed = !is_in_foreign_capture(&open, block->device);
  if (allowed) open.backend->free(block->data);
  rlni_device_close(&open, RLN_OK);
  return allowed;
}

static void defer_block(rlni_block *block) {
  rlni_lock(RLNI_LOCK_GRAPHS);
  block->next = blocks;
  blocks = block;
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

/* Freeing waits for the whole device, which ruins a capture on any thread. */
static void free_blocks(void) {
  rlni_lock(RLNI_LOCK_GRAPHS);
  rlni_block *block = open_captures ? NULL : blocks;
  if (block) {
    blocks = NULL;
    freeing++;
  }
  rlni_unlock(RLNI_LOCK_GRAPHS);
  if (!block) return;
  for (rlni_block *next; block; block = next) {
    next = block->next;
    if (free_block(block)) {
      free(block);
      rlni_retired_count--;
    } else {
      defer_block(block);
    }
  }
  rlni_lock(RLNI_LOCK_GRAPHS);
  freeing--;
  rlni_wake(RLNI_LOCK_GRAPHS);
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

void rlni_destroy_retired(const void *owner) {
  if (!rlni_retired_count || rlni_recording()) return;
  /* Destructors are not part of a run that is being watched, and nobody wants their errors. */
  rlni_capture *watched = rlni_thread.capture;
  const rlni_error *error = rlni_error_current();
  const uint32_t serial = rlni_thread.error_serial;
  rlni_error kept = {0};
  if (error) rlni_error_take(error->status, &kept);
  rlni_thread.capture = NULL;
  if (owner) destroy_graphs(owner);
  destroy_graphs(NULL);
  free_blocks();
  rlni_thread.capture = watched;
  if (error) rlni_error_raise(&kept);
  rlni_thread.error_serial = serial;
}

void rlni_block_retire(void *block) {
  rlni_retired_count++;
  defer_block(block);
  rlni_destroy_retired(NULL);
}
