#include "call/padding.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/transfer.h"

/* The dimension counted from the first, or -1 if the tensor lacks it. */
static int32_t axis_of(int32_t dimension, int32_t ndim) {
  if (dimension < -ndim || dimension >= ndim) return -1;
  return dimension < 0 ? dimension + ndim : dimension;
}

static const char *name_of(const rlni_cache_parameter *parameter) {
  return parameter->name ? parameter->name : "";
}

/* This is checked even for a call that needs no padding, since precaptured calls seldom do. */
static rln_status check_fill(const rlni_cache_parameter *parameter, rln_dtype dtype) {
  uint64_t bits;
  if (RLNI_LIKELY(rlni_dtype_encode(dtype, &parameter->fill, &bits) == RLN_OK)) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, "cannot pad argument '%s': %s", name_of(parameter),
                   rln_last_error());
}

static rln_status note_sizes(const rlni_parameters *parameters, const rlni_copied *item,
                             rlni_bucket_size *sizes) {
  const rlni_cache_parameter *parameter = &parameters->items[item->parameter];
  uint64_t seen_axes = 0;
  for (size_t i = 0; i < parameter->padded_count; i++) {
    const rlni_bucket_dimension *padded = &parameter->padded[i];
    const int32_t axis = axis_of(padded->dimension, item->given.ndim);
    if (axis < 0) {
      return rlni_fail(RLN_INVALID_ARGUMENT,
                       "argument '%s' is padded in dimension %d, and has only %d",
                       name_of(parameter), padded->dimension, item->given.ndim);
    }
    if (seen_axes >> axis & 1) {
      return rlni_fail(RLN_INVALID_ARGUMENT,
                       "the padding names one dimension of argument '%s' twice",
                       name_of(parameter));
    }
    seen_axes |= UINT64_C(1) << axis;
    rlni_bucket_size *size = &sizes[padded->bucket];
    const int64_t real = item->given.shape[axis];
    if (size->real < 0) *size = (rlni_bucket_size){real, 0, item->parameter};
    if (size->real == real) continue;
    return rlni_fail(RLN_INVALID_ARGUMENT,
                     "'%s' is %" PRId64 " in argument '%s', and %" PRId64 " in argument '%s'",
                     parameters->buckets[padded->bucket].name, size->real,
                     name_of(&parameters->items[size->parameter]), real, name_of(parameter));
  }
  return RLN_OK;
}

rln_status rlni_pad_shapes(const rlni_parameters *parameters, rlni_copied_list copied,
                           rlni_bucket_size *out_sizes, rlni_refusal *out_refusal) {
  for (size_t i = 0; i < parameters->bucket_count; i++) out_sizes[i].real = -1;
  for (size_t i = 0; i < copied.count; i++) {
    RLNI_TRY(note_sizes(parameters, &copied.items[i], out_sizes));
  }
  for (size_t i = 0; i < parameters->bucket_count; i++) {
    const rlni_bucket *bucket = &parameters->buckets[i];
    if ((out_sizes[i].padded = rlni_bucket_round_up(bucket, out_sizes[i].real)) >= 0) continue;
    rlni_refusal_set(out_refusal, RLN_REASON_ABOVE_BUCKETS,
                     "'%s' is above its largest bucket, %" PRId64 ", in argument '%s'",
                     bucket->name, bucket->sizes[bucket->size_count - 1],
                     name_of(&parameters->items[out_sizes[i].parameter]));
    return RLN_OK;
  }
  for (size_t i = 0; i < copied.count; i++) {
    rln_tensor *buffer = &copied.items[i].buffer;
    const rlni_cache_parameter *parameter = &parameters->items[copied.items[i].parameter];
    if (parameter->padded_count) RLNI_TRY(check_fill(parameter, buffer->dtype));
    for (size_t j = 0; j < parameter->padded_count; j++) {
      const rlni_bucket_dimension *padded = &parameter->padded[j];
      buffer->shape[axis_of(padded->dimension, buffer->ndim)] = out_sizes[padded->bucket].padded;
    }
  }
  return RLN_OK;
}

rln_status rlni_fill_padding(const rlni_parameters *parameters, const rlni_copied *item) {
  const rlni_cache_parameter *parameter = &parameters->items[item->parameter];
  if (!parameter->padded_count) return RLN_OK;
  rln_tensor padding = item->buffer;
  const int64_t *real = item->given.shape;
  const size_t inner_size = (size_t)(padding.ndim - 1) * sizeof *real;
  const uint64_t row_bits = (uint64_t)padding.strides[0] * padding.dtype.bits * padding.dtype.lanes;
  int64_t shape[RLN_MAX_DIMENSIONS];
  /* If only the first dimension grew, the padding is one run at the end. Otherwise one fill of the
   * whole buffer is quicker than one for each row. */
  if (!memcmp(real + 1, padding.shape + 1, inner_size) && row_bits % 8 == 0) {
    if (real[0] == padding.shape[0]) return RLN_OK;
    memcpy(shape + 1, real + 1, inner_size);
    shape[0] = padding.shape[0] - real[0];
    padding.shape = shape;
    padding.byte_offset = (uint64_t)real[0] * (row_bits / 8);
  }
  return rlni_tensor_fill(&padding, item->block, &parameter->fill);
}

RLNI_COLD static rln_status cannot_trim(const int64_t *shape, int32_t ndim, int32_t dimension,
                                        const char *bucket, int64_t padded) {
  char text[256] = "";
  for (int32_t i = 0; i < ndim; i++) {
    const size_t used = strlen(text);
    snprintf(text + used, sizeof text - used, "%s%" PRId64, i ? ", " : "", shape[i]);
  }
  return rlni_fail(RLN_INVALID_ARGUMENT,
                   "trim cuts dimension %d of a result whose shape (%s) does not have the "
                   "padded '%s', %" PRId64 ", there",
                   dimension, text, bucket, padded);
}

rln_status rlni_trim_shape(const rlni_parameters *parameters, const rlni_bucket_size *sizes,
                           size_t first, size_t end, int64_t *shape, int32_t ndim,
                           bool *out_trimmed) {
  int64_t whole[RLN_MAX_DIMENSIONS];
  memcpy(whole, shape, (size_t)ndim * sizeof *shape);
  *out_trimmed = false;
  for (size_t i = first; i < end && i < parameters->trim_count; i++) {
    const rlni_bucket_dimension *trim = &parameters->trim[i];
    const rlni_bucket_size *size = &sizes[trim->bucket];
    const int32_t axis = axis_of(trim->dimension, ndim);
    if (axis < 0 || size->real < 0) continue;
    if (whole[axis] == size->padded) {
      shape[axis] = size->real;
      *out_trimmed |= size->real != size->padded;
    } else if (whole[axis] != 1) {
      return cannot_trim(whole, ndim, trim->dimension, parameters->buckets[trim->bucket].name,
                         size->padded);
    }
  }
  return RLN_OK;
}
