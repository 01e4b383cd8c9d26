#include "backends/opencl/recording.h"

#include <inttypes.h>
#include <stdlib.h>

#include "backends/opencl/loaders.h"
#include "backends/opencl/observer.h"
#include "graph/capture.h"

/* Eager code frees its temporaries as it goes, and a graph cannot. A function that would fill the
 * device that way is refused while there is still room for it to finish. */
enum { DEVICE_SHARE = 4 };

typedef struct recording {
  rlni_cl_commands commands;
  cl_command_queue queue;
  rlni_cl_place place;
  cl_ulong byte_limit;
  size_t loaders;
  bool host_waits;
  bool intruded; /* under the lock */
  struct recording *next;
} recording;

_Atomic size_t rlni_cl_open_recordings;
static recording *open_recordings; /* under RLNI_LOCK_TABLES */

static rln_status check_layer(size_t *out_loaders) {
  const rlni_cl_layer *layer = rlni_cl_loaded_layer;
  rlni_cl_loaders loaders;
  RLNI_TRY(rlni_cl_loaders_start(layer, &loaders));
  *out_loaders = loaders.count;
  if (!layer || *loaders.unlayered) return rlni_cl_layer_missing(loaders.unlayered);
  if (!layer->observe(&rlni_cl_capture_observer)) {
    return rlni_fail(RLN_UNAVAILABLE, "the OpenCL layer serves another copy of relaunch");
  }
  if (!layer->blindness()) return RLN_OK;
  return rlni_fail(RLN_UNAVAILABLE, "the OpenCL layer has lost track: %s", layer->blindness());
}

rln_status rlni_cl_prepare_watch(void) {
  size_t loaders;
  return check_layer(&loaders);
}

rln_status rlni_cl_capture_begin(rln_stream stream, uint32_t mode, bool run, void **out_recording) {
  (void)mode, (void)run;
  recording fresh = {0};
  RLNI_TRY(check_layer(&fresh.loaders));
  RLNI_TRY(rlni_cl_queue(stream, &fresh.queue));
  RLNI_TRY(rlni_cl_place_of(fresh.queue, &fresh.place));
  RLNI_TRY(
      CL_ASK(clGetDeviceInfo, fresh.place.device, CL_DEVICE_GLOBAL_MEM_SIZE, &fresh.byte_limit));
  fresh.byte_limit /= DEVICE_SHARE;
  recording *self = malloc(sizeof *self);
  if (!self) return rlni_out_of_memory();
  rlni_lock(RLNI_LOCK_TABLES);
  fresh.next = open_recordings;
  *(open_recordings = self) = fresh;
  rlni_cl_open_recordings++;
  rlni_unlock(RLNI_LOCK_TABLES);
  *out_recording = self;
  return RLN_OK;
}

void rlni_cl_intrude(cl_command_queue queue) {
  rlni_lock(RLNI_LOCK_TABLES);
  for (recording *at = open_recordings; at; at = at->next) at->intruded |= at->queue == queue;
  rlni_unlock(RLNI_LOCK_TABLES);
}

/* Why the recording may lack some of the body's work, or NULL. */
static const char *gap_in(const recording *self) {
  if (self->intruded)
    return "another thread put work on the queue, and only this one's is recorded";
  if (rlni_cl_loaders_count() != self->loaders) return "an OpenCL loader was opened during it";
  return rlni_cl_loaded_layer->blindness();
}

rln_status rlni_cl_capture_end(rln_stream stream, void *pointer, bool keep, rlni_recorded *out) {
  (void)stream;
  recording *self = pointer, **link = &open_recordings;
  rlni_lock(RLNI_LOCK_TABLES);
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  rlni_cl_open_recordings--;
  rlni_unlock(RLNI_LOCK_TABLES);
  const char *gap = keep ? gap_in(self) : NULL;
  if (keep && !gap && (self->commands.steps.count || self->host_waits)) {
    rlni_ranges_clear(&self->commands.held);
    rlni_cl_commands_note_words(&self->commands, &rlni_thread.capture->watch.uses);
    *out = (rlni_recorded){.exec = self,
                           .launches = self->commands.steps.count,
                           .bytes = sizeof *self + rlni_cl_commands_bytes(&self->commands)};
  } else {
    rlni_cl_destroy(self);
  }
  return gap ? rlni_fail(RLN_CAPTURE_FAILED, "%s", gap) : RLN_OK;
}

static rln_status keep(rlni_capture *capture, recording *self, void *handle, rlni_cl_handle kind) {
  const rlni_span span = {(uintptr_t)handle, (uintptr_t)handle + 1};
  if (rlni_watch_classify(&capture->watch, span) == RLNI_MEMORY_ARGUMENT) return RLN_OK;
  cl_ulong flags = 0;
  if (kind == RLNI_CL_MEMORY) RLNI_TRY(CL_ASK(clGetMemObjectInfo, handle, CL_MEM_FLAGS, &flags));
  if (flags & RLNI_CL_MEM_USE_HOST_PTR) {
    rlni_refuse(capture, RLN_REASON_UNSUPPORTED,
                "the function uses a buffer over host memory (CL_MEM_USE_HOST_PTR), which a graph "
                "cannot keep alive");
  }
  return rlni_cl_commands_keep(&self->commands, handle, kind);
}

static rln_status add(rlni_capture *capture, recording *self, rln_stream stream,
                      const rlni_cl_command *command, const rlni_cl_kernel_state *state,
                      const char *kernel_name) {
  rlni_cl_place place = self->place;
  if (stream != capture->stream) RLNI_TRY(rlni_cl_place_of(stream, &place));
  if (place.context != self->place.context || place.device != self->place.device) {
    rlni_refuse(capture, RLN_REASON_OUTSIDE_CAPTURE,
                "the function forks to a queue of another context or device");
  }
  if (capture->graph->footprint.bytes > self->byte_limit) {
    rlni_refuse(capture, RLN_REASON_LIMIT_EXCEEDED,
                "a graph would keep more than %" PRIu64
                " bytes of temporaries, a quarter of the device's memory: do less in one call",
                self->byte_limit);
  }
  if (command->kind == RLNI_CL_LAUNCH) {
    for (cl_uint i = 0; i < state->count; i++) {
      rlni_cl_handle kind;
      void *handle = rlni_cl_argument_handle(&state->arguments[i], &kind);
      if (handle) RLNI_TRY(keep(capture, self, handle, kind));
    }
  } else if (command->kind == RLNI_CL_FILL) {
    RLNI_TRY(keep(capture, self, command->fill.to, RLNI_CL_MEMORY));
  } else {
    RLNI_TRY(keep(capture, self, command->copy.to, RLNI_CL_MEMORY));
    RLNI_TRY(keep(capture, self, command->copy.from, RLNI_CL_MEMORY));
  }
  return rlni_cl_commands_add(&self->commands, command, state, kernel_name, &capture->watch.uses);
}

void rlni_cl_record(rlni_capture *capture, rln_stream stream, const rlni_cl_command *command,
                    const rlni_cl_kernel_state *state, const char *kernel_name) {
  if (!rlni_cl_is_captured(capture) || !capture->segment_open) return;
  recording *self = capture->recording;
  if (!rlni_is_refused(capture) &&
      add(capture, self, stream, command, state, kernel_name) != RLN_OK) {
    rlni_refuse_for_error(capture);
  }
  if (rlni_is_refused(capture)) rlni_cl_commands_clear(&self->commands);
}

void rlni_cl_record_host_wait(rlni_capture *capture) {
  if (capture->segment_open) ((recording *)capture->recording)->host_waits = true;
}

rln_status rlni_cl_launch(void *exec, rln_stream stream) {
  const recording *self = exec;
  cl_command_queue queue;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  void *token = rlni_blocking_begin(self->host_waits);
  rln_status status = rlni_cl_commands_run(&self->commands, queue);
  if (status == RLN_OK && self->host_waits) status = CL_CHECK(clFinish, queue);
  rlni_blocking_end(token);
  return status;
}

void rlni_cl_destroy(void *exec) {
  recording *self = exec;
  rlni_cl_commands_clear(&self->commands);
  free(self);
}
