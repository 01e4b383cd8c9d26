/* Stream capture: its modes, what it forbids, and how it ends. */
#include "driver/model.h"

static struct list open_captures;

struct capture *capture_find(uint64_t id) {
  for (size_t i = 0; i < open_captures.count; ++i) {
    struct capture *capture = open_captures.items[i];
    if (capture->id == id) return capture;
  }
  return NULL;
}

CUresult capture_invalidate(struct capture *capture, CUresult reason) {
  capture->invalidated = true;
  return reason;
}

static bool forbids_unsafe_calls(const struct capture *capture) {
  if (this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (capture->thread_id == this_thread.id) return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* GUESS(unsafe-invalidates): a refused unsafe call invalidates the capture that forbade it, even
 * one of another thread. */
CUresult capture_check_unsafe_call(void) {
  CUresult status = CUDA_SUCCESS;
  for (size_t i = 0; i < open_captures.count; ++i) {
    if (forbids_unsafe_calls(open_captures.items[i])) {
      status = capture_invalidate(open_captures.items[i], CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
  return status;
}

static bool involves(const struct capture *capture, const struct context *context,
                     bool blocking_only) {
  for (size_t i = 0; i < capture->streams.count; ++i) {
    const struct stream *stream = capture->streams.items[i];
    if (stream->context == context && (stream->blocking || !blocking_only)) return true;
  }
  return false;
}

static CUresult refuse_if_involved(struct context *context, bool blocking_only, CUresult reason) {
  CUresult status = CUDA_SUCCESS;
  for (size_t i = 0; i < open_captures.count; ++i) {
    if (involves(open_captures.items[i], context, blocking_only)) {
      status = capture_invalidate(open_captures.items[i], reason);
    }
  }
  return status;
}

/* GUESS(legacy-use): legacy work during a blocking stream's capture gives 906 and invalidates.
 * GUESS(legacy-escapes): during a non-blocking one's it just runs, synchronous copies included. */
CUresult capture_check_legacy_use(struct context *context) {
  return refuse_if_involved(context, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

/* GUESS(context-wait): cuCtxSynchronize gives 900 and invalidates, from any thread, in any mode. */
CUresult capture_check_context_wait(struct context *context) {
  return refuse_if_involved(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void capture_join(struct capture *capture, struct stream *stream) {
  ++stream->references;
  stream->capture = capture;
  list_append(&capture->streams, stream);
}

void capture_add(struct stream *stream, struct work *work) {
  struct node *node = graph_add(stream->capture->graph, work, &stream->frontier);
  stream->frontier.count = 0;
  list_append(&stream->frontier, node->handle);
}

static void close_capture(struct capture *capture) {
  for (size_t i = 0; i < capture->streams.count; ++i) {
    struct stream *stream = capture->streams.items[i];
    stream->capture = NULL;
    stream->frontier.count = 0;
    stream_release(stream);
  }
  list_free(&capture->streams);
  list_remove(&open_captures, capture);
  --driver.live[LIVE_CAPTURE];
  free(capture);
}

/* GUESS(broken-body): the driver does not survive the end of a conditional body's broken capture.
 * It is reported to crash, no later than the end of the capture around it. */
void capture_abandon(struct capture *capture) {
  struct graph *graph = capture->graph;
  if (capture->invalidated && (!graph || graph->embedded)) {
    driver_break("the capture of a conditional body broke, which crashes a real driver");
  }
  if (graph) graph->capturing = false;
  if (graph && capture->owns_graph) graph_destroy(graph);
  close_capture(capture);
}

void capture_lose_body(const struct graph *body) {
  for (size_t i = 0; i < open_captures.count; ++i) {
    struct capture *capture = open_captures.items[i];
    if (capture->graph != body) continue;
    capture->graph = NULL;
    capture->invalidated = true;
  }
}

/* With no graph, the capture makes its own. */
static CUresult begin(CUstream handle, CUstreamCaptureMode mode, struct graph *graph) {
  struct stream *stream;
  REQUIRE((unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
  TRY(stream_find(handle, &stream));
  /* GUESS(begin-legacy): beginning a capture on the legacy stream gives 900. */
  REQUIRE(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED);
  /* GUESS(begin-twice): a second begin gives 401 and leaves the capture intact. */
  REQUIRE(!stream->capture, ILLEGAL_STATE);
  struct capture *capture = allocate(sizeof *capture);
  capture->id = ++driver.last_id;
  capture->thread_id = this_thread.id;
  capture->mode = mode;
  capture->origin = stream;
  capture->owns_graph = !graph;
  capture->graph = graph ? graph : graph_create();
  capture->graph->capturing = true;
  capture_join(capture, stream);
  list_append(&open_captures, capture);
  ++driver.live[LIVE_CAPTURE];
  return CUDA_SUCCESS;
}

CUresult model_cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return begin(stream, mode, NULL);
}

CUresult model_cuStreamBeginCapture(CUstream stream) {
  return begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, NULL);
}

CUresult model_cuStreamBeginCaptureToGraph(CUstream stream, CUgraph handle,
                                           const CUgraphNode *nodes, const CUgraphEdgeData *edges,
                                           size_t count, CUstreamCaptureMode mode) {
  struct graph *graph = handle_find(KIND_GRAPH, handle);
  REQUIRE(graph && !graph->capturing && !(graph->parent && graph->parent->child), INVALID_VALUE);
  TRY(graph_check_nodes(graph, nodes, count));
  TRY(begin(stream, mode, graph));
  return model_cuStreamUpdateCaptureDependencies_v2(stream, (CUgraphNode *)nodes, edges, count,
                                                    CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static size_t node_index(const void *handle) {
  return ((const struct node *)handle_find(KIND_NODE, handle))->index;
}

/* GUESS(idle-fork): a forked stream that captured nothing needs no join. */
static bool all_joined(const struct capture *capture) {
  if (capture->streams.count == 1) return true;
  const struct list *nodes = &capture->graph->nodes, *last = &capture->origin->frontier;
  bool *precedes_end = allocate(nodes->count), joined = true;
  for (size_t i = 0; i < last->count; ++i) precedes_end[node_index(last->items[i])] = true;
  for (size_t i = nodes->count; i-- > 0;) {
    const struct node *node = nodes->items[i];
    for (size_t j = 0; precedes_end[i] && j < node->dependencies.count; ++j) {
      precedes_end[((const struct node *)node->dependencies.items[j])->index] = true;
    }
  }
  for (size_t i = 0; i < capture->streams.count; ++i) {
    const struct stream *stream = capture->streams.items[i];
    for (size_t j = 0; j < stream->frontier.count; ++j) {
      joined &= precedes_end[node_index(stream->frontier.items[j])];
    }
  }
  free(precedes_end);
  return joined;
}

CUresult model_cuStreamEndCapture(CUstream handle, CUgraph *out_graph) {
  struct stream *stream;
  if (out_graph) *out_graph = NULL;
  TRY(stream_find(handle, &stream));
  struct capture *capture = stream->capture;
  /* GUESS(end-idle): ending on a stream that is not capturing gives 401. */
  REQUIRE(capture, ILLEGAL_STATE);
  /* GUESS(end-unmatched): ending on a forked stream gives 903; the capture stays open, invalid. */
  if (stream != capture->origin) {
    return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  }
  /* GUESS(end-wrong-thread): ending on another thread gives 908; it too stays open, invalid. */
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread_id != this_thread.id) {
    return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  /* GUESS(end-unjoined): an unjoined fork gives 904, and the capture ends on every stream. */
  CUresult status = capture->invalidated   ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                    : !all_joined(capture) ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                                           : CUDA_SUCCESS;
  if (status) capture->invalidated = true;
  if (status || this_thread.failing || !out_graph) {
    capture_abandon(capture);
    return status;
  }
  capture->graph->capturing = false;
  *out_graph = capture->graph->handle;
  close_capture(capture);
  return CUDA_SUCCESS;
}

CUresult model_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  REQUIRE(mode && (unsigned)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
  CUstreamCaptureMode previous = this_thread.capture_mode;
  this_thread.capture_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

static const CUgraphEdgeData *plain_edges(size_t count) {
  static const CUgraphEdgeData zeros[4096];
  if (count > sizeof zeros / sizeof *zeros) die("too many dependencies", "capture");
  return zeros;
}

CUresult model_cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *out_status,
                                         cuuint64_t *out_id, CUgraph *out_graph,
                                         const CUgraphNode **out_nodes,
                                         const CUgraphEdgeData **out_edges, size_t *out_count) {
  struct stream *stream;
  REQUIRE(out_status && (out_nodes || !out_edges), INVALID_VALUE);
  TRY(stream_find(handle, &stream));
  for (size_t i = 0; stream == stream->context->legacy && i < open_captures.count; ++i) {
    REQUIRE(!involves(open_captures.items[i], stream->context, true), STREAM_CAPTURE_IMPLICIT);
  }
  const struct capture *capture = stream->capture;
  *out_status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (*out_status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  if (out_id) *out_id = capture->id;
  if (out_graph) *out_graph = capture->graph->handle;
  if (out_nodes) *out_nodes = (const CUgraphNode *)stream->frontier.items;
  if (out_edges) *out_edges = plain_edges(stream->frontier.count);
  if (out_count) *out_count = stream->frontier.count;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *out_status,
                                         cuuint64_t *out_id, CUgraph *out_graph,
                                         const CUgraphNode **out_nodes, size_t *out_count) {
  return model_cuStreamGetCaptureInfo_v3(stream, out_status, out_id, out_graph, out_nodes, NULL,
                                         out_count);
}

CUresult model_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *out_status,
                                      cuuint64_t *out_id) {
  return model_cuStreamGetCaptureInfo_v2(stream, out_status, out_id, NULL, NULL, NULL);
}

CUresult model_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out_status) {
  return model_cuStreamGetCaptureInfo(stream, out_status, NULL);
}

CUresult model_cuStreamUpdateCaptureDependencies_v2(CUstream handle, CUgraphNode *nodes,
                                                    const CUgraphEdgeData *edges, size_t count,
                                                    unsigned flags) {
  struct stream *stream;
  (void)edges; /* every edge is a full dependency here */
  REQUIRE(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES, INVALID_VALUE);
  TRY(stream_use(handle, &stream));
  REQUIRE(stream->capture, ILLEGAL_STATE);
  TRY(graph_check_nodes(stream->capture->graph, nodes, count));
  struct list frontier = {0}; /* `nodes` may be the present one's array */
  if (flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES) list_assign(&frontier, &stream->frontier);
  for (size_t i = 0; i < count; ++i) list_append_once(&frontier, nodes[i]);
  list_free(&stream->frontier);
  stream->frontier = frontier;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                                 unsigned flags) {
  return model_cuStreamUpdateCaptureDependencies_v2(stream, nodes, NULL, count, flags);
}
