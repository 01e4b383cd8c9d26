/* Kernels: functions whose calls are launches. */
#include "ffi/kernel.h"

#include "base/device.h"
#include "ffi/allocator.h"
#include "ffi/launch.h"
#include "ffi/signature.h"
#include "graph/launch.h"

typedef struct {
  rlni_function base;
  rln_object *owner;               /* of the code */
  const rlni_signature *signature; /* of a plain C function; NULL for a packed one */
  void (*address)(void);
  rlni_callee packed;
  const void *identity; /* the same for two kernels of one function */
  const char *name;
} kernel;

static void finalize(void *object) { rln_object_release(((kernel *)object)->owner); }

bool rlni_is_kernel(const rln_object *object) { return rlni_object_is(object, finalize); }

const char *rlni_kernel_name(const rln_object *object) { return ((const kernel *)object)->name; }

const rlni_signature *rlni_kernel_signature(const rln_object *object) {
  return ((const kernel *)object)->signature;
}

RLNI_INLINE rln_status run_now(void (*fn)(void *), void *args) {
  const rlni_host_run run = rlni_host_run_begin();
  fn(args);
  return rlni_host_run_end(run);
}

static void hold_once(rlni_capture *capture, rln_object *object) {
  rlni_holds *holds = &capture->graph->footprint.holds;
  if (!holds->count || holds->items[holds->count - 1].owner != object) {
    rlni_capture_keep(capture, object);
  }
}

static unsigned admit(rlni_capture *capture, kernel *self, rln_device device, rln_stream stream,
                      rlni_values args) {
  const unsigned action = rlni_capture_admit(capture, device, stream, self->name, self->identity);
  /* A warm-up holds the kernel too. Otherwise it could be freed before the capture, and another
   * function could get its identity. */
  if (!rlni_is_refused(capture)) hold_once(capture, &self->base.abi.header);
  rlni_launch_watch(capture, args);
  return action;
}

/* The function launches its work itself, and the device's back end records that. */
static rln_status call_launcher(kernel *self, const rlni_host_launch *launch, rlni_values args,
                                const rlni_placement *placement) {
  rlni_capture *capture = rlni_thread.capture;
  if (capture) {
    if (placement->has_cpu_tensor) {
      rlni_refuse(capture, RLN_REASON_HOST_CODE,
                  "%s takes tensors on both the CPU and %s, and what it reads on the host is not "
                  "replayed",
                  self->name, rlni_device_format(placement->device).text);
    }
    if (!admit(capture, self, placement->device, rln_stream_current(placement->device), args)) {
      return RLN_OK;
    }
  }
  return rlni_capture_check_launch(run_now(launch->fn, (void *)launch->args));
}

static rln_status launch_on_cpu(kernel *self, const rlni_host_launch *launch, rlni_values args) {
  rln_object *object = &self->base.abi.header;
  rlni_capture *capture = rlni_thread.capture;
  rln_stream stream = rln_stream_current(RLNI_CPU);
  unsigned action = capture ? admit(capture, self, RLNI_CPU, stream, args) : RLNI_RUN;
  /* A C function's argument words can simply be copied, since the graph holds all that they point
   * to. */
  rlni_host_launch running = *launch, recorded = *launch;
  if (capture && (action & RLNI_RECORD) && !self->signature &&
      rlni_launch_keep(launch, object, args, capture, &recorded) != RLN_OK) {
    rlni_refuse_for_error(capture);
  }
  rln_status status = RLN_OK;
  if (stream && (action & RLNI_RUN))
    status = rlni_launch_keep(launch, object, args, NULL, &running);
  if (status == RLN_OK) {
    status = rlni_host_submit(action, stream, &running, &recorded);
    if (capture && self->signature) rlni_launch_note_words(capture, self->signature, args);
  } else if (capture) {
    rlni_refuse_for_error(capture);
  }
  for (int32_t i = 0; capture && i < args.count; i++) {
    if (self->signature && self->signature->parameters[i].is_const) continue;
    rlni_launch_written(capture, &args.items[i], stream);
  }
  rln_object_release(running.keep);
  rln_object_release(recorded.keep);
  return status;
}

RLNI_NOINLINE static rln_status place_and_launch(kernel *self, const rlni_host_launch *launch,
                                                 rlni_values args, bool borrowed) {
  rlni_placement placement;
  RLNI_TRY(rlni_launch_place(self->name, args, &placement));
  const bool on_cpu = rlni_is_host(placement.device);
  if (borrowed && (rlni_thread.capture || (on_cpu && rln_stream_current(RLNI_CPU)))) {
    return RLNI_KERNEL_NEEDS_OBJECTS;
  }
  return on_cpu ? launch_on_cpu(self, launch, args) : call_launcher(self, launch, args, &placement);
}

RLNI_INLINE rln_status dispatch(kernel *self, const rlni_host_launch *launch, rlni_values args,
                                bool borrowed) {
  /* With no capture and no CPU stream, CPU kernels and launchers are both simply called. */
  if (RLNI_LIKELY(!rlni_thread.capture && !rln_stream_current(RLNI_CPU))) {
    return run_now(launch->fn, (void *)launch->args);
  }
  return place_and_launch(self, launch, args, borrowed);
}

static rln_status call_plain(kernel *self, rlni_values args, uint64_t read_only_mask,
                             bool borrowed) {
  const rlni_signature *signature = self->signature;
  rlni_c_call call;
  call.address = self->address;
  const size_t size = offsetof(rlni_c_call, words) + signature->word_count * sizeof *call.words;
  memset(call.words, 0, 8 * sizeof *call.words);
  if (RLNI_UNLIKELY(signature->word_count > 8)) memset(call.words, 0, sizeof call.words);
  RLNI_TRY(rlni_signature_bind(signature, args.items, args.count, read_only_mask, &call));
  return dispatch(self, &(rlni_host_launch){signature->invoke, &call, size, .keep = NULL}, args,
                  borrowed);
}

static rln_status call_packed(kernel *self, rlni_values args, bool borrowed) {
  const rlni_packed_call call = {self->packed, args, self->name};
  return dispatch(self, &(rlni_host_launch){rlni_packed_run, &call, sizeof call, .keep = NULL},
                  args, borrowed);
}

RLNI_INLINE rln_status call(kernel *self, rlni_values args, uint64_t read_only_mask,
                            bool borrowed) {
  return self->signature ? call_plain(self, args, read_only_mask, borrowed)
                         : call_packed(self, args, borrowed);
}

rln_status rlni_kernel_call(rln_object *object, const rln_value *args, int32_t count,
                            uint64_t read_only_mask) {
  return call((kernel *)object, (rlni_values){args, count}, read_only_mask, false);
}

rln_status rlni_kernel_call_borrowed(rln_object *object, const rln_value *args, int32_t count,
                                     uint64_t read_only_mask) {
  return call((kernel *)object, (rlni_values){args, count}, read_only_mask, true);
}

static int call_as_function(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)result;
  return call(self, (rlni_values){args, count}, 0, false);
}

static const void *code_address(void (*function)(void)) {
  const void *address;
  memcpy((void *)&address, (const void *)&function, sizeof address);
  return address;
}

/* Allocates a kernel, followed by a copy of `tail`. */
static kernel *kernel_new(rln_object *owner, const void *tail, size_t tail_size) {
  kernel *self = rlni_function_new(sizeof *self + tail_size, finalize, (rlni_callee){0});
  if (!self) return NULL;
  *self = (kernel){.base = {self->base.abi, {call_as_function, self, false}}, .owner = owner};
  rln_object_retain(owner);
  memcpy(self + 1, tail, tail_size);
  return self;
}

rln_status rln_kernel_create(const char *name, rln_object *function, rln_object **out_kernel) {
  RLNI_REQUIRE(out_kernel);
  *out_kernel = NULL;
  RLNI_REQUIRE(name);
  RLNI_TRY(rlni_function_check(function, __func__));
  kernel *self = kernel_new(function, name, strlen(name) + 1);
  if (!self) return RLN_OUT_OF_MEMORY;
  if (rlni_is_kernel(function)) {
    const kernel *inner = (const kernel *)function;
    self->signature = inner->signature;
    self->address = inner->address;
    self->packed = inner->packed;
    self->identity = inner->identity;
  } else {
    self->packed = rlni_callee_of(function);
    if (self->packed.foreign) rlni_allocator_offer();
    self->identity =
        self->packed.self ? self->packed.self : code_address((void (*)(void))self->packed.call);
  }
  self->name = (const char *)(self + 1);
  *out_kernel = &self->base.abi.header;
  return RLN_OK;
}

rln_status rln_kernel_from_c(const char *prototype, void (*address)(void), rln_object *owner,
                             rln_object **out_kernel) {
  RLNI_REQUIRE(out_kernel);
  *out_kernel = NULL;
  RLNI_REQUIRE(prototype);
  RLNI_REQUIRE(address);
  rlni_signature signature;
  RLNI_TRY(rlni_prototype_parse(prototype, &signature));
  RLNI_TRY(rlni_signature_lay_out(&signature));
  kernel *self = kernel_new(owner, &signature, sizeof signature);
  if (!self) return RLN_OUT_OF_MEMORY;
  self->signature = (const rlni_signature *)(self + 1);
  self->address = address;
  self->identity = code_address(address);
  self->name = self->signature->name;
  *out_kernel = &self->base.abi.header;
  return RLN_OK;
}
