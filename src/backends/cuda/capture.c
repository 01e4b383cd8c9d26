/* A graph from the start of its capture to its destruction. */
#include <stdlib.h>

#include "backends/cuda/graph.h"
#include "relaunch/cache.h"

/* Where a graph's executable comes from. */
typedef enum { INSTANTIATED, ADOPTED, UPDATED_LATER } exec_source;

/* The driver does the recording, so this is all that we keep. */
typedef struct {
  void *context; /* in which the capture began */
  exec_source source;
} open_capture;

rln_status rlni_cuda_capture_begin(rln_stream stream, uint32_t mode, bool run,
                                   void **out_recording) {
  (void)run;
  open_capture *self = malloc(sizeof *self);
  if (!self) return rlni_out_of_memory();
  self->source = mode & RLNI_CAPTURE_FOR_UPDATE ? UPDATED_LATER : INSTANTIATED;
  mode &= ~(uint32_t)RLNI_CAPTURE_FOR_UPDATE;
  const int driver_mode = mode == RLN_CAPTURE_GLOBAL    ? RLNI_CU_STREAM_CAPTURE_MODE_GLOBAL
                          : mode == RLN_CAPTURE_RELAXED ? RLNI_CU_STREAM_CAPTURE_MODE_RELAXED
                                                        : RLNI_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  int code = rlni_cu.context_current(&self->context);
  if (!code) code = rlni_cu.capture_begin(stream, driver_mode);
  if (code) {
    free(self);
  } else {
    *out_recording = self;
  }
  return rlni_cuda_check(code, "begin a capture");
}

static void destroy_handles(void *graph, void *exec) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  if (exec) rlni_cu.exec_destroy(exec);
  if (graph) rlni_cu.graph_destroy(graph);
  rlni_cuda_relaxed_end(relaxed, 0);
}

void rlni_cuda_destroy(void *exec) {
  rlni_cuda_graph *self = exec;
  if (!self->adopted) destroy_handles(self->graph, self->exec);
  rlni_ranges_clear(&self->allocations);
  free(self->clusters.items);
  pthread_mutex_destroy(&self->reading);
  free(self);
}

rln_status rlni_cuda_instantiate(rlni_cuda_graph *self) {
  void *exec;
  RLNI_TRY(rlni_cuda_check(rlni_cu.instantiate(&exec, self->graph, 0), "instantiate a graph"));
  self->exec = exec;
  return RLN_OK;
}

/* Takes ownership of `graph`, even on failure, unless it is adopted from a framework. */
static rln_status wrap(void *graph, void *exec, exec_source source, rlni_recorded *out) {
  const bool adopted = source == ADOPTED;
  rlni_cuda_graph *self = malloc(sizeof *self);
  if (!self) {
    if (!adopted) destroy_handles(graph, NULL);
    return rlni_out_of_memory();
  }
  *self = (rlni_cuda_graph){exec, graph, adopted, .reading = PTHREAD_MUTEX_INITIALIZER};
  rlni_recorded recorded = {.exec = self};
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  rln_status status = rlni_cuda_inspect(self, &recorded);
  if (status == RLN_OK && recorded.launches && source == INSTANTIATED) {
    status = rlni_cuda_instantiate(self);
  }
  rlni_cuda_relaxed_end(relaxed, 0);
  if (status == RLN_OK && recorded.launches) {
    *out = recorded;
  } else {
    rlni_cuda_destroy(self);
  }
  return status;
}

rln_status rlni_cuda_capture_end(rln_stream stream, void *recording, bool keep,
                                 rlni_recorded *out) {
  const open_capture begun = *(open_capture *)recording;
  free(recording);
  void *graph = NULL, *context;
  const bool switched = !rlni_cu.context_current(&context) && context != begun.context;
  if (switched) rlni_cu.context_set(begun.context);
  const int code = rlni_cu.capture_end(stream, &graph);
  /* A body that failed half-way had no chance to join the streams that it forked to. */
  if (code == RLNI_CUDA_ERROR_STREAM_CAPTURE_UNJOINED && !keep) return RLN_OK;
  RLNI_TRY(rlni_cuda_check(code, "end a capture"));
  if (keep && !switched) return wrap(graph, NULL, begun.source, out);
  destroy_handles(graph, NULL);
  if (!keep) return RLN_OK;
  return rlni_fail(RLN_CAPTURE_FAILED,
                   "the function leaves another CUDA device current, which a replay would not");
}

rln_status rlni_cuda_adopt(void *graph, void *exec, rlni_recorded *out) {
  return wrap(graph, exec, ADOPTED, out);
}

void *rlni_cuda_handle_of(void *exec) { return ((rlni_cuda_graph *)exec)->exec; }

rln_status rlni_cuda_launch_handle(void *handle, rln_stream stream) {
  return rlni_cuda_check(rlni_cu.launch(handle, stream), "launch a graph");
}

rln_status rlni_cuda_launch(void *exec, rln_stream stream) {
  return rlni_cuda_launch_handle(rlni_cuda_handle_of(exec), stream);
}

/* While a blocking stream is being captured, the driver refuses work on the legacy stream and
 * breaks that capture. Work on the thread's own default stream is caught by capturing it. */
typedef struct {
  rln_stream blocking;
  bool per_thread;
} default_stream_check;

static rln_stream per_thread_stream(void) { return rlni_cuda_pointer(RLNI_CU_STREAM_PER_THREAD); }

rln_status rlni_cuda_default_stream_check_begin(void **out_check) {
  const int mode = RLNI_CU_STREAM_CAPTURE_MODE_RELAXED;
  default_stream_check *self = calloc(1, sizeof *self);
  if (!self) return rlni_out_of_memory();
  int id = 0, code = rlni_cu.context_device(&id);
  if (!code) code = rlni_cu.stream_create(&self->blocking, RLNI_CU_STREAM_DEFAULT);
  if (!code && (code = rlni_cu.capture_begin(self->blocking, mode))) {
    rlni_cu.stream_destroy(self->blocking);
  }
  if (code) {
    free(self);
    return rlni_cuda_check(code, "watch the default stream");
  }
  self->per_thread = rln_stream_current((rln_device){RLN_DEVICE_CUDA, id}) != per_thread_stream() &&
                     !rlni_cu.capture_begin(per_thread_stream(), mode);
  *out_check = self;
  return RLN_OK;
}

static bool caught_work(rln_stream stream) {
  void *graph = NULL;
  size_t count = 0;
  const int code = rlni_cu.capture_end(stream, &graph);
  if (code) return code == RLNI_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  const bool caught = !rlni_cu.nodes(graph, NULL, &count) && count;
  destroy_handles(graph, NULL);
  return caught;
}

bool rlni_cuda_default_stream_check_end(void *pointer) {
  default_stream_check *self = pointer;
  const bool on_legacy = caught_work(self->blocking);
  const bool on_own = self->per_thread && caught_work(per_thread_stream());
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  rlni_cuda_relaxed_end(relaxed, rlni_cu.stream_destroy(self->blocking));
  free(self);
  return on_legacy || on_own;
}
