/* Turns the values that run_or_capture is given into the typed arguments of a call. */
#ifndef RLNI_TVM_ARGUMENTS_H
#define RLNI_TVM_ARGUMENTS_H

#include "call/call.h"

typedef struct {
  const rln_value *args;
  size_t count;
  const int64_t *shape;
  size_t ndim;
} rlni_inputs;

/* Where the tensors are. A type of 0 means that there is no such tensor. */
typedef struct {
  rln_device device; /* of the first one, unless the caller already knows the call's */
  rln_device other;  /* of one that is elsewhere */
} rlni_input_devices;

rln_status rlni_add_values(rlni_call *call, const rln_value *values, size_t count,
                           rlni_input_devices *devices);

RLNI_INLINE rln_status rlni_add_inputs(rlni_call *call, const rlni_inputs *inputs,
                                       rlni_input_devices *devices) {
  if (inputs->ndim) {
    const size_t size =
        inputs->ndim < SIZE_MAX / 8 ? inputs->ndim * sizeof *inputs->shape : SIZE_MAX;
    RLNI_TRY(rlni_call_add_header(call, RLNI_IMPLICIT, RLNI_IMPLICIT_SHAPE, 0));
    RLNI_TRY(rlni_call_add_bytes(call, RLNI_BYTES, RLN_TYPE_SHAPE, inputs->shape, size));
  }
  return inputs->count ? rlni_add_values(call, inputs->args, inputs->count, devices) : RLN_OK;
}

#endif
