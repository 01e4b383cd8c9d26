#include "graph/element.h"

#include <inttypes.h>

#include "base/dtype.h"

static rln_status allocate(rln_device device, void **out_data) {
  rln_object *owner;
  RLNI_TRY(rln_alloc(device, sizeof(uint64_t), out_data, &owner));
  const rln_status status = rln_capture_hold(owner, rlni_object_drop);
  if (status != RLN_OK) rln_object_release(owner);
  return status;
}

static rln_status fill(rln_device device, rln_dtype dtype, void *data, uint64_t bits) {
  return rln_fill(device, rln_stream_current(device), data, &bits, dtype.bits / 8, 1);
}

/* This call's value must not become part of the graph. */
static rln_status fill_unrecorded(rlni_capture *capture, uint32_t number) {
  rlni_uses *uses = &capture->watch.uses;
  const rlni_expression *conversion = &uses->expressions.items[number - 1];
  if (rlni_is_host(capture->device)) {
    memcpy(conversion->element, &conversion->value, sizeof conversion->value);
    rlni_uses_patch(uses, (rlni_patch){conversion->element, .conversion = number});
    return RLN_OK;
  }
  if (!(capture->mode & RLNI_RUN)) return RLN_OK;
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(capture->device, &open));
  const rlni_fill fill = {conversion->element, conversion->value.bits, conversion->dtype.bits / 8,
                          1, 0};
  rlni_thread.capture = NULL;
  const rln_status status = open.backend->fill(rln_stream_current(capture->device), &fill);
  rlni_thread.capture = capture;
  return rlni_device_close(&open, status);
}

rln_status rlni_element_encode(rln_dtype dtype, const rln_value *number, uint32_t position,
                               uint64_t *out_bits) {
  const rlni_number value = {number->as.integer};
  if (rlni_number_convert(number->type_index == RLN_TYPE_FLOAT, value, dtype, out_bits)) {
    return RLN_OK;
  }
  return rlni_fail(RLN_INVALID_ARGUMENT, "argument %u is %" PRId64 ", out of range for %s",
                   position, value.integer, rlni_dtype_name(dtype).text);
}

rln_status rlni_element_of(rln_device device, rln_dtype dtype, const rln_value *number,
                           uint32_t expression, size_t launch, uint32_t position, void **out_data) {
  rlni_capture *capture = rlni_thread.capture;
  rlni_uses *uses = expression ? &capture->watch.uses : NULL;
  const uint32_t made = uses ? rlni_uses_convert(uses, expression, dtype, launch, position) : 0;
  if (made && rlni_device_equal(device, capture->device)) {
    rlni_expression *conversion = &uses->expressions.items[made - 1];
    const bool is_new = !conversion->element;
    if (is_new) RLNI_TRY(allocate(device, &conversion->element));
    *out_data = conversion->element;
    return is_new ? fill_unrecorded(capture, made) : RLN_OK;
  }
  if (uses) {
    rlni_uses_look(uses, uses->expressions.items[expression - 1].inputs,
                   "a launch on another device");
  }
  uint64_t bits;
  RLNI_TRY(rlni_element_encode(dtype, number, position, &bits));
  RLNI_TRY(allocate(device, out_data));
  return fill(device, dtype, *out_data, bits);
}
