/* Runs host functions, either one at once or many from a recording. */
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "graph/capture.h"

enum { ARGS_ALIGNMENT = 16, ARGS_ON_STACK = 256, CHUNK_LIMIT = 1 << 16 };

/* Arguments lie side by side, in launch order, in chunks that never move. */
typedef struct {
  rln_object header;
  RLNI_VECTOR(rlni_step) steps;
  rlni_holds holds;
  char *chunk;
  size_t chunk_left, bytes;
} recording;

static rlni_steps steps_of(const recording *self) {
  return (rlni_steps){self->steps.items, self->steps.items + self->steps.count};
}

static void finalize(void *object) {
  recording *self = object;
  rlni_holds_drop(&self->holds);
  free(self->steps.items);
}

rln_status rlni_cpu_capture_begin(rln_stream stream, uint32_t mode, bool run,
                                  void **out_recording) {
  (void)stream, (void)mode, (void)run;
  recording *self = rlni_object_new(sizeof *self, RLNI_PLAIN_OBJECT, finalize);
  if (!self) return RLN_OUT_OF_MEMORY;
  *self = (recording){.header = self->header};
  *out_recording = self;
  return RLN_OK;
}

rln_status rlni_cpu_capture_end(rln_stream stream, void *pointer, bool keep, rlni_recorded *out) {
  (void)stream;
  recording *self = pointer;
  if (keep && self->steps.count) {
    const size_t lists =
        self->steps.capacity * sizeof(rlni_step) + self->holds.capacity * sizeof(rlni_hold);
    *out = (rlni_recorded){self, self->steps.count, self->bytes + lists, steps_of(self)};
  } else {
    rln_object_release(&self->header);
  }
  return RLN_OK;
}

static void *copy_args(recording *self, const rlni_host_launch *launch) {
  const size_t size = (launch->size + ARGS_ALIGNMENT - 1) & ~(size_t)(ARGS_ALIGNMENT - 1);
  if (size > self->chunk_left || !self->chunk) {
    const size_t extra = self->bytes < CHUNK_LIMIT ? self->bytes + 128 : CHUNK_LIMIT;
    char *chunk = malloc(size + extra);
    if (!chunk) return NULL;
    self->holds.items[self->holds.count++] = (rlni_hold){chunk, free};
    self->chunk = chunk;
    self->chunk_left = size + extra;
    self->bytes += size + extra;
  }
  void *args = self->chunk;
  if (launch->size) memcpy(args, launch->args, launch->size);
  self->chunk += size;
  self->chunk_left -= size;
  return args;
}

rln_status rlni_cpu_record(void *pointer, const rlni_host_launch *launch, char **out_args) {
  recording *self = pointer;
  if (!RLNI_RESERVE(self->steps, 1) || !RLNI_RESERVE(self->holds, 1)) return RLN_OUT_OF_MEMORY;
  void *args = launch->keep ? (void *)launch->args : copy_args(self, launch);
  if (!args) return rlni_out_of_memory();
  if (launch->keep) {
    rln_object_retain(launch->keep);
    self->holds.items[self->holds.count++] = (rlni_hold){launch->keep, rlni_object_drop};
    self->bytes += launch->size;
  }
  self->steps.items[self->steps.count++] = (rlni_step){launch->fn, args};
  *out_args = args;
  return RLN_OK;
}

rln_status rlni_cpu_run(rln_stream stream, const rlni_host_launch *launch) {
  if (stream) return rlni_cpu_enqueue(stream, launch);
  _Alignas(ARGS_ALIGNMENT) char on_stack[ARGS_ON_STACK];
  const size_t size = launch->keep ? 0 : launch->size;
  void *copy = size > sizeof on_stack ? malloc(size) : on_stack;
  if (!copy) return rlni_out_of_memory();
  if (size) memcpy(copy, launch->args, size);
  /* If the kernel launches other work, replaying the kernel does that again, so it is not
   * recorded. */
  rlni_capture *capture = rlni_thread.capture;
  const rlni_host_run run = rlni_host_run_begin();
  rlni_thread.capture = NULL;
  launch->fn(launch->keep ? (void *)launch->args : copy);
  rlni_thread.capture = capture;
  const rln_status status = rlni_host_run_end(run);
  if (capture && launch->users_own && size && memcmp(copy, launch->args, size) != 0) {
    rlni_refuse(capture, RLN_REASON_STATE_CHANGED,
                "a host function changed its arguments, so replays would differ");
  }
  if (copy != on_stack) free(copy);
  return status;
}

/* Only the first error is reported. */
RLNI_COLD static void run_after_failure(const rlni_step *step) {
  rlni_error first;
  rlni_error_take(rlni_thread.kernel_status, &first);
  rlni_thread.kernel_status = RLN_OK;
  step->fn(step->args);
  rlni_thread.kernel_status = rlni_error_raise(&first);
}

/* As on any worker, an error does not stop the work behind it. */
static void replay_on_worker(void *pointer) {
  const recording *self = pointer;
  for (const rlni_step *at = self->steps.items, *end = at + self->steps.count; at != end; at++) {
    if (RLNI_UNLIKELY(rlni_thread.kernel_status != RLN_OK)) {
      run_after_failure(at);
    } else {
      at->fn(at->args);
    }
  }
}

rln_status rlni_cpu_replay(void *exec, rln_stream stream) {
  recording *self = exec;
  if (stream) {
    return rlni_cpu_enqueue(stream,
                            &(rlni_host_launch){replay_on_worker, self, 0, .keep = &self->header});
  }
  return rlni_steps_run(steps_of(self));
}
