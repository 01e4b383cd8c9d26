/* The layout of a strided tensor, and the memory that it covers. */
#ifndef RLNI_BASE_TENSOR_H
#define RLNI_BASE_TENSOR_H

#include "base/device.h"
#include "relaunch/ffi.h"

typedef struct {
  uintptr_t begin, end;
} rlni_span;

/* For qsort. */
static inline int rlni_span_order(const void *a, const void *b) {
  const rlni_span *left = a, *right = b;
  return (left->begin > right->begin) - (left->begin < right->begin);
}

/* The tensor that a value is or points to, or NULL. */
RLNI_INLINE const rln_tensor *rlni_tensor_of(const rln_value *value) {
  if (value->type_index == RLN_TYPE_TENSOR) return (const rln_tensor *)(value->as.object + 1);
  return value->type_index == RLN_TYPE_TENSOR_POINTER ? value->as.pointer : NULL;
}

RLNI_INLINE uint32_t rlni_dtype_word(rln_dtype dtype) {
  return dtype.code | (uint32_t)dtype.bits << 8 | (uint32_t)dtype.lanes << 16;
}

/* Whether the tensor is row-major. Dimensions of size 1 may have any stride, and a tensor with no
 * elements is contiguous. */
RLNI_INLINE bool rlni_tensor_is_contiguous(const rln_tensor *tensor) {
  if (!tensor->strides) return true;
  bool contiguous = true;
  uint64_t expected = 1;
  for (int32_t i = tensor->ndim; i-- > 0;) {
    contiguous &= (uint64_t)tensor->strides[i] == expected || tensor->shape[i] == 1;
    expected *= (uint64_t)tensor->shape[i];
  }
  return contiguous || !expected;
}

static inline void rlni_row_major_strides(const int64_t *shape, int32_t ndim,
                                          int64_t *out_strides) {
  uint64_t stride = 1;
  for (int32_t i = ndim; i-- > 0; stride *= (uint64_t)shape[i]) out_strides[i] = (int64_t)stride;
}

/* From the lowest byte of the tensor to just past the highest. It is empty if the tensor has no
 * elements. Where `data` is a handle, only extents in the same buffer can be compared. */
static inline rlni_span rlni_tensor_extent(const rln_tensor *tensor) {
  const uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
  const uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  uint64_t below = 0, above = 1, row_major = 1;
  for (int32_t i = tensor->ndim; i-- > 0;) {
    if (tensor->shape[i] <= 0) return (rlni_span){first, first};
    const uint64_t stride = tensor->strides ? (uint64_t)tensor->strides[i] : row_major;
    const uint64_t reach = stride * (uint64_t)(tensor->shape[i] - 1);
    if ((int64_t)stride < 0) {
      below -= reach;
    } else {
      above += reach;
    }
    row_major *= (uint64_t)tensor->shape[i];
  }
  return (rlni_span){first - (below * bits + 7) / 8, first + (above * bits + 7) / 8};
}

/* The buffer that the tensor lies in, where `data` is a handle. Otherwise it is NULL. */
RLNI_INLINE const void *rlni_tensor_handle(const rln_tensor *tensor) {
  return rlni_device_has(tensor->device, RLNI_DEVICE_HAS_ADDRESSES) ? NULL : tensor->data;
}

/* The range by which a watched run identifies the tensor's memory. That is usually its extent.
 * Where `data` is a handle, it is one byte at the handle, which stands for the whole buffer. */
static inline rlni_span rlni_tensor_span(const rln_tensor *tensor) {
  const rlni_span extent = rlni_tensor_extent(tensor);
  const uintptr_t handle = (uintptr_t)rlni_tensor_handle(tensor);
  return !handle || extent.begin == extent.end ? extent : (rlni_span){handle, handle + 1};
}

/* Whether they may share memory. The gaps between a tensor's elements count as part of it. */
static inline bool rlni_tensors_overlap(const rln_tensor *a, const rln_tensor *b) {
  const rlni_span left = rlni_tensor_extent(a), right = rlni_tensor_extent(b);
  return rlni_tensor_handle(a) == rlni_tensor_handle(b) && left.begin < left.end &&
         right.begin < right.end && left.begin < right.end && right.begin < left.end;
}

#endif
