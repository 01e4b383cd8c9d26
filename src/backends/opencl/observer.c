#include "backends/opencl/observer.h"

#include "backends/opencl/recording.h"
#include "graph/capture.h"

enum { MAX_NAME = 1024 };

static bool watches(void) { return rlni_thread.capture || RLNI_LOAD(rlni_cl_open_recordings); }

static bool runs(void) { return !rlni_thread.capture || (rlni_thread.capture->mode & RLNI_RUN); }

/* A handle stands for all of its memory. */
static rlni_span span_of(const void *handle) {
  return (rlni_span){(uintptr_t)handle, (uintptr_t)handle + 1};
}

static rln_device device_for(const rlni_capture *capture) {
  return rlni_cl_is_captured(capture) ? capture->device : (rln_device){RLN_DEVICE_OPENCL, 0};
}

static void trace_memory(rlni_capture *capture, uint32_t position, cl_mem memory) {
  size_t size;
  if (rlni_watch_use(&capture->watch, position, span_of(memory), false, NULL) ==
          RLNI_MEMORY_UNUSED &&
      !CL(clGetMemObjectInfo)(memory, RLNI_CL_MEM_SIZE, sizeof size, &size, NULL)) {
    capture->graph->footprint.bytes += size;
  }
}

static void trace_sizes(rlni_capture *capture, rlni_trace_kind kind, const size_t sizes[3],
                        cl_uint dimensions, size_t unused) {
  const uint64_t x = sizes[0], y = dimensions > 1 ? sizes[1] : unused,
                 z = dimensions > 2 ? sizes[2] : unused;
  if (x <= UINT32_MAX && y <= UINT16_MAX && z <= UINT16_MAX) {
    rlni_watch_scalar(&capture->watch, 0, kind, x | y << 32 | z << 48);
  } else {
    rlni_watch_scalar(&capture->watch, 0, RLNI_TRACE_DIGEST,
                      rlni_hash(0, sizes, 3 * sizeof *sizes));
  }
}

static void trace_argument(rlni_capture *capture, uint32_t position,
                           const rlni_cl_argument *argument, const char *kernel) {
  rlni_cl_handle kind;
  void *handle = rlni_cl_argument_handle(argument, &kind);
  if (argument->kind == RLNI_CL_UNSET || argument->kind == RLNI_CL_SVM) {
    rlni_refuse(capture, RLN_REASON_UNSUPPORTED, "argument %u of %s %s", position, kernel,
                argument->kind == RLNI_CL_SVM
                    ? "is shared virtual memory, which a graph cannot keep alive"
                    : "was set where the OpenCL layer could not see it");
  } else if (argument->kind == RLNI_CL_NO_VALUE) {
    rlni_watch_scalar(&capture->watch, position, RLNI_TRACE_SHARED, argument->size);
  } else if (kind == RLNI_CL_MEMORY) {
    trace_memory(capture, position, handle);
  } else {
    rlni_trace_add_bytes(&capture->graph->footprint.trace, position,
                         rlni_cl_argument_value(argument), argument->size, &(rlni_ranges){0});
  }
}

static void launched(rlni_capture *capture, cl_command_queue queue,
                     const rlni_cl_command *command) {
  char name[MAX_NAME] = "a kernel";
  cl_program program = NULL;
  cl_kernel kernel = command->launch.kernel;
  if (!rlni_is_refused(capture) &&
      (CL_ASK(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME, &name) ||
       CL_ASK(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM, &program))) {
    rlni_refuse_for_error(capture);
  }
  rlni_capture_admit(capture, device_for(capture), queue, name, program);
  const rlni_cl_kernel_state *state = rlni_cl_loaded_layer->kernel_state(kernel);
  if (!state) {
    rlni_refuse(capture, RLN_REASON_UNSUPPORTED,
                "%s was created where the OpenCL layer could not see it", name);
  } else if (state->unseen) {
    rlni_refuse(capture, RLN_REASON_UNSUPPORTED, "%s was set up with %s, which cannot be recorded",
                name, state->unseen);
  }
  const cl_uint dimensions = command->launch.dimensions;
  trace_sizes(capture, RLNI_TRACE_GRID, command->launch.global, dimensions, 1);
  trace_sizes(capture, RLNI_TRACE_BLOCK, command->launch.local, dimensions, 1);
  trace_sizes(capture, RLNI_TRACE_GRID, command->launch.offset, dimensions, 0);
  for (cl_uint i = 0; state && i < state->count && !rlni_is_refused(capture); i++) {
    const rlni_cl_argument *argument = &state->arguments[i];
    const uint32_t conversion = rlni_cl_conversion(&capture->watch.uses, kernel, i, argument);
    if (conversion) {
      const rlni_expression *set = &capture->watch.uses.expressions.items[conversion - 1];
      rlni_watch_dynamic(&capture->watch, i + 1,
                         argument->size > 4 ? RLNI_TRACE_WORD64 : RLNI_TRACE_WORD32,
                         set->value.bits, conversion);
    } else {
      trace_argument(capture, i + 1, argument, name);
    }
  }
  rlni_cl_record(capture, queue, command, state, name);
}

static void trace_numbers(rlni_capture *capture, uint32_t position, const size_t *numbers,
                          size_t count) {
  for (size_t i = 0; i < count; i++) {
    rlni_watch_scalar(&capture->watch, position, RLNI_TRACE_INT, numbers[i]);
  }
}

/* Arguments are numbered as the call has them, after the queue. */
static void transferred(rlni_capture *capture, cl_command_queue queue,
                        const rlni_cl_command *command) {
  const bool fills = command->kind == RLNI_CL_FILL;
  rlni_capture_admit(capture, device_for(capture), queue, fills ? "fill" : "copy", NULL);
  if (fills) {
    trace_memory(capture, 1, command->fill.to);
    rlni_trace_add_bytes(&capture->graph->footprint.trace, 2, command->fill.pattern,
                         command->fill.pattern_size, &(rlni_ranges){0});
    trace_numbers(capture, 3, &command->fill.pattern_size, 1);
    trace_numbers(capture, 4, &command->fill.offset, 1);
    trace_numbers(capture, 5, &command->fill.size, 1);
  } else {
    const bool box = command->kind == RLNI_CL_COPY_BOX;
    trace_memory(capture, 1, command->copy.from);
    trace_memory(capture, 2, command->copy.to);
    trace_numbers(capture, 3, command->copy.from_origin, box ? 3 : 1);
    trace_numbers(capture, 4, command->copy.to_origin, box ? 3 : 1);
    trace_numbers(capture, 5, command->copy.region, box ? 3 : 1);
    for (uint32_t i = 0; box && i < 2; i++) {
      trace_numbers(capture, 6 + i, &command->copy.from_pitch[i], 1);
      trace_numbers(capture, 8 + i, &command->copy.to_pitch[i], 1);
    }
  }
  rlni_cl_record(capture, queue, command, NULL, NULL);
}

static void enqueued(cl_command_queue queue, const rlni_cl_command *command) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) {
    rlni_cl_intrude(queue);
  } else if (command->kind == RLNI_CL_LAUNCH) {
    launched(capture, queue, command);
  } else {
    transferred(capture, queue, command);
  }
}

/* A replay comes after all earlier work on its queue, so when that queue waits for one of its own
 * events, nothing changes. When the host waits for one, the caller may count on the work's end. */
static void waited(cl_command_queue queue, cl_uint count, const cl_event *events) {
  rlni_capture *capture = rlni_recording();
  if (!rlni_cl_is_captured(capture)) return;
  for (cl_uint i = 0; i < count && !rlni_is_refused(capture); i++) {
    cl_command_queue source = NULL;
    if (CL_ASK(clGetEventInfo, events[i], CL_EVENT_COMMAND_QUEUE, &source) != RLN_OK) {
      rlni_refuse_for_error(capture);
    } else if (!source || source != (queue ? queue : capture->stream)) {
      rlni_refuse(capture, RLN_REASON_OUTSIDE_CAPTURE,
                  "the function waits for %s, and a replay would not",
                  source ? "an event of another queue" : "a user event");
    }
  }
  if (!queue) rlni_cl_record_host_wait(capture);
}

static void created(cl_mem memory, const char *call, bool from_host) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return;
  if (from_host) {
    rlni_refuse(capture, RLN_REASON_HOST_CODE,
                "the function makes a buffer from host data (%s), which a replay would not read "
                "again",
                call);
  }
  rlni_watch_new(&capture->watch, span_of(memory), RLNI_NEW_COUNTED);
  /* A sub-buffer, or an image of a buffer, stays part of the parent that it was made from. */
  cl_mem parent = NULL;
  CL(clGetMemObjectInfo)(memory, RLNI_CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), (void *)&parent,
                         NULL);
  if (!parent) return;
  rlni_uses_pin(&capture->watch.uses, span_of(parent));
  rlni_uses_pin(&capture->watch.uses, span_of(memory));
}

static bool unrecordable(cl_command_queue queue, const char *call, rlni_cl_effect effect) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) {
    if (queue) rlni_cl_intrude(queue);
    return true;
  }
  rlni_refuse(capture, effect.reason,
              "the function %s (%s), which cannot be replayed: move that out of it, or into a "
              "graph break",
              effect.text, call);
  if (!runs()) capture->verdict.state = RLNI_FAILED;
  return runs();
}

const rlni_cl_observer rlni_cl_capture_observer = {
    .watches = watches,
    .runs = runs,
    .enqueued = enqueued,
    .waited = waited,
    .created = created,
    .unrecordable = unrecordable,
};
