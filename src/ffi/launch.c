#include "ffi/launch.h"

#include <stdlib.h>

#include "base/device.h"
#include "base/tensor.h"

/* What the failure path needs is kept in memory beside the result, so that the successful path does
 * not have to save registers across the call. */
typedef struct {
  rln_value result;
  const rlni_packed_call *call;
  uint32_t serial;
} invocation;

RLNI_COLD static void packed_failed(invocation *made, int code) {
  const int32_t type = made->result.type_index;
  rln_value_release(&made->result);
  rlni_thread.kernel_status =
      code ? rlni_callee_failed(&made->call->callee, code, made->serial)
           : rlni_fail(RLN_TYPE_MISMATCH, "%s returned %s, and a kernel returns nothing",
                       made->call->name, rln_type_name(type));
}

RLNI_HOT void rlni_packed_run(void *arguments) {
  const rlni_packed_call *call = arguments;
  invocation made;
  made.result = (rln_value){0};
  made.call = call;
  made.serial = rlni_thread.error_serial;
  const int code =
      call->callee.call(call->callee.self, call->args.items, call->args.count, &made.result);
  if (RLNI_UNLIKELY(code | made.result.type_index)) packed_failed(&made, code);
}

/* Empty for a value that is not an array. */
static rlni_values items_of(const rln_value *value) {
  if (value->type_index != RLN_TYPE_ARRAY) return (rlni_values){NULL, 0};
  const rlni_array_object *array = (const rlni_array_object *)value->as.object;
  return (rlni_values){array->items, (int32_t)array->count};
}

static rln_status place(const char *name, rlni_values args, int depth, rlni_placement *placement) {
  if (depth > RLN_MAX_ARRAY_DEPTH) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "%s: arrays are nested more than %d deep", name,
                     RLN_MAX_ARRAY_DEPTH);
  }
  for (int32_t i = 0; i < args.count; i++) {
    const rln_value value = rlni_value_unmoved(&args.items[i]);
    if (value.type_index == RLN_TYPE_ARRAY)
      RLNI_TRY(place(name, items_of(&value), depth + 1, placement));
    const rln_tensor *tensor = rlni_tensor_of(&value);
    if (!tensor || rlni_device_has(tensor->device, RLNI_DEVICE_IS_PINNED)) continue;
    if (rlni_is_host(tensor->device)) {
      placement->has_cpu_tensor = true;
    } else if (rlni_is_host(placement->device)) {
      placement->device = tensor->device;
    }
  }
  return RLN_OK;
}

rln_status rlni_launch_place(const char *name, rlni_values args, rlni_placement *out_placement) {
  *out_placement = (rlni_placement){RLNI_CPU, false};
  return place(name, args, 0, out_placement);
}

static uint32_t conversion_at(const rlni_capture *capture, int64_t index) {
  return capture->watch.uses.conversions ? capture->watch.uses.conversions[index] : 0;
}

static void watch(rlni_capture *capture, uint32_t position, const rln_value *given) {
  const rln_value value = rlni_value_unmoved(given);
  const rln_tensor *tensor = rlni_tensor_of(&value);
  uint64_t bits = (uint64_t)value.as.integer;
  rlni_trace_kind kind = RLNI_TRACE_DIGEST;
  rlni_bytes text;
  if (tensor) {
    rlni_watch_tensor(&capture->watch, position, tensor,
                      value.type_index == RLN_TYPE_TENSOR ? value.as.object : NULL);
    if (!capture->backend->patches_launches) {
      rlni_uses_pin(&capture->watch.uses, rlni_tensor_span(tensor));
    }
    return;
  }
  if (value.type_index == RLN_TYPE_ARRAY) {
    const rlni_values inner = items_of(&value);
    for (int32_t i = 0; i < inner.count; i++) watch(capture, position, &inner.items[i]);
    bits = (uint64_t)inner.count;
  } else if (value.type_index == RLN_TYPE_SHAPE) {
    const rlni_shape_object *shape = (const rlni_shape_object *)value.as.object;
    bits = rlni_hash(0, shape->sizes, shape->count * sizeof *shape->sizes);
  } else if (rlni_value_bytes(&value, &text)) {
    bits = rlni_hash(0, text.data, text.size);
  } else if (value.type_index == RLN_TYPE_INT || value.type_index == RLN_TYPE_BOOL) {
    kind = RLNI_TRACE_INT;
  } else if (value.type_index == RLN_TYPE_FLOAT) {
    kind = RLNI_TRACE_FLOAT;
  } else if (value.type_index == RLN_TYPE_POINTER || value.type_index >= RLN_TYPE_OBJECT) {
    rlni_watch_lose_track(&capture->watch); /* the kernel may reach anything through it */
    kind = RLNI_TRACE_ADDRESS;
    if (value.type_index != RLN_TYPE_POINTER) {
      rlni_capture_keep(capture, value.as.object);
    }
  }
  const uint32_t conversion = conversion_at(capture, position - 1);
  if (conversion) {
    rlni_watch_dynamic(&capture->watch, position, kind, bits, conversion);
  } else {
    rlni_watch_scalar(&capture->watch, position, kind, bits);
  }
}

void rlni_launch_watch(rlni_capture *capture, rlni_values args) {
  for (int32_t i = 0; i < args.count && !rlni_is_refused(capture); i++) {
    watch(capture, (uint32_t)i + 1, &args.items[i]);
  }
}

void rlni_launch_written(rlni_capture *capture, const rln_value *argument, bool queued) {
  const rln_value value = rlni_value_unmoved(argument);
  const rln_tensor *tensor = rlni_tensor_of(&value);
  if (tensor) rlni_watch_written(&capture->watch, rlni_tensor_span(tensor), queued);
  const rlni_values inner = items_of(&value);
  for (int32_t i = 0; i < inner.count; i++) rlni_launch_written(capture, &inner.items[i], queued);
}

void rlni_launch_note_words(rlni_capture *capture, const rlni_signature *signature,
                            rlni_values args) {
  rlni_uses *uses = &capture->watch.uses;
  rlni_c_call *recorded = (rlni_c_call *)uses->recorded_args;
  for (int32_t i = 0; recorded && i < args.count; i++) {
    const rlni_parameter *parameter = &signature->parameters[i];
    const rln_tensor *tensor = rlni_tensor_of(&args.items[i]);
    rlni_patch patch = {&recorded->words[parameter->slot], .conversion = conversion_at(capture, i),
                        .launch = (uint32_t)capture->launches - 1, .position = (uint32_t)i + 1};
    if (tensor) patch.span = rlni_tensor_span(tensor);
    if (patch.span.begin != patch.span.end) patch.alignment = rlni_alignment_of(parameter->dtype);
    if (tensor || patch.conversion) rlni_uses_patch(uses, patch);
  }
}

/* This header is followed by the launch's own bytes and, for a packed call, by views of `owned`. */
typedef struct {
  rln_object header;
  rln_object *kernel;
  rln_value *owned;
  int64_t count;
} kept_launch;

static void finalize(void *object) {
  kept_launch *self = object;
  for (int64_t i = 0; i < self->count; i++) rln_value_release(&self->owned[i]);
  rln_object_release(self->kernel);
}

static bool describes(const rln_object *description, const rln_tensor *tensor) {
  const rln_tensor *known = (const rln_tensor *)(description + 1);
  const size_t size = (size_t)known->ndim * sizeof *known->shape;
  return known->data == tensor->data && known->byte_offset == tensor->byte_offset &&
         rlni_device_equal(known->device, tensor->device) && known->ndim == tensor->ndim &&
         rlni_dtype_word(known->dtype) == rlni_dtype_word(tensor->dtype) &&
         (!size || (tensor->strides && !memcmp(known->shape, tensor->shape, size) &&
                    !memcmp(known->strides, tensor->strides, size)));
}

/* A tensor object of the graph's own, whose address can be patched. Launches of one tensor share
 * it, so that a replay finds it in the processor's cache. `owner` may be NULL. */
static rln_status describe(const rln_tensor *tensor, rln_object *owner, rlni_capture *recording,
                           rln_value *out) {
  rlni_watch *watch = &recording->watch;
  const uint64_t hash = rlni_hash(0, (const void *)&tensor->data, sizeof tensor->data);
  rln_object **shared = &watch->descriptions[hash % RLNI_COUNT(watch->descriptions)];
  rln_object *description = *shared;
  if (description && describes(description, tensor)) {
    rln_object_retain(description);
  } else {
    RLNI_TRY(rln_tensor_wrap(tensor, owner, owner ? rlni_object_drop : NULL, &description));
    rln_object_retain(owner);
    uint64_t *address = (uint64_t *)&((rln_tensor *)(description + 1))->data;
    rlni_uses_patch(&watch->uses, (rlni_patch){address, .span = rlni_tensor_span(tensor)});
    rlni_watch_keep(watch, &watch->run_holds, description);
    if (!rlni_is_refused(recording)) *shared = description;
  }
  *out = rlni_object_value(description);
  return RLN_OK;
}

static rln_status own(const rln_value *given, rlni_capture *recording, rln_value *out) {
  const rln_value value = rlni_value_unmoved(given);
  const rln_tensor *tensor = rlni_tensor_of(&value);
  const rlni_memory_kind kind =
      recording && tensor ? rlni_watch_classify(&recording->watch, rlni_tensor_span(tensor))
                          : RLNI_MEMORY_OUTSIDE;
  if (kind != RLNI_MEMORY_OUTSIDE) {
    const bool is_held = kind != RLNI_MEMORY_ARGUMENT && value.type_index == RLN_TYPE_TENSOR;
    return describe(tensor, is_held ? value.as.object : NULL, recording, out);
  }
  const rlni_values inner = items_of(&value);
  if (!recording || !inner.count) return rln_value_own(&value, out);
  rln_value *items = calloc((size_t)inner.count, sizeof *items);
  if (!items) return rlni_out_of_memory();
  rln_status status = RLN_OK;
  for (int32_t i = 0; i < inner.count && status == RLN_OK; i++) {
    status = own(&inner.items[i], recording, &items[i]);
  }
  rln_object *array = NULL;
  if (status == RLN_OK) status = rln_array_create(items, (size_t)inner.count, &array);
  for (int32_t i = 0; i < inner.count; i++) rln_value_release(&items[i]);
  free(items);
  *out = rlni_object_value(array);
  return status;
}

/* Turns an owned value back into the type that was given, so that a kernel sees the same types
 * whether it runs now or later. */
static rln_value view_as(int32_t type_index, const rln_value *owned) {
  rln_value view = {.type_index = type_index};
  if (type_index == RLN_TYPE_TENSOR_POINTER || type_index == RLNI_TYPE_BYTES_POINTER) {
    view.as.pointer = owned->as.object + 1;
  } else if (type_index == RLN_TYPE_RAW_STRING) {
    view.as.string = ((const rlni_string_object *)owned->as.object)->text.data;
  } else {
    view = *owned;
  }
  return view;
}

rln_status rlni_launch_keep(const rlni_host_launch *launch, rln_object *kernel, rlni_values args,
                            rlni_capture *recording, rlni_host_launch *out_launch) {
  const bool packed = launch->fn == rlni_packed_run;
  const size_t value_count = (size_t)args.count * (packed ? 2 : 1);
  const size_t size = sizeof(kept_launch) + launch->size + value_count * sizeof(rln_value);
  kept_launch *self = rlni_object_new(size, RLNI_PLAIN_OBJECT, finalize);
  if (!self) return RLN_OUT_OF_MEMORY;
  void *copy = memcpy(self + 1, launch->args, launch->size);
  rln_value *views = (rln_value *)((char *)copy + launch->size);
  if (packed) ((rlni_packed_call *)copy)->args.items = views;
  rln_object_retain(self->kernel = kernel);
  self->owned = packed ? views + args.count : views;
  for (self->count = 0; self->count < args.count; self->count++) {
    const rln_value *given = &args.items[self->count];
    const rln_status status = own(given, recording, &self->owned[self->count]);
    if (status != RLN_OK) {
      rln_object_release(&self->header);
      return status;
    }
    if (packed) views[self->count] = view_as(given->type_index, &self->owned[self->count]);
    const uint32_t conversion = recording ? conversion_at(recording, self->count) : 0;
    if (conversion) {
      uint64_t *word = (uint64_t *)&views[self->count].as.integer;
      rlni_uses_patch(&recording->watch.uses, (rlni_patch){word, .conversion = conversion});
    }
  }
  *out_launch = (rlni_host_launch){launch->fn, copy, size, .keep = &self->header};
  return RLN_OK;
}
