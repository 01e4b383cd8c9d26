/* Tensor objects. */
#include "base/tensor.h"

#include "base/error.h"
#include "base/object.h"

typedef struct {
  rln_object header;
  rln_tensor tensor;
  void *owner;
  void (*drop)(void *);
  int64_t extents[]; /* the shape, then the strides */
} tensor_object;

static void finalize(void *object) {
  const tensor_object *self = object;
  if (self->drop) self->drop(self->owner);
}

/* Gives the size in bytes of a row-major tensor of this shape. */
static rln_status measure(rln_dtype dtype, const int64_t *shape, int64_t ndim, size_t *out_size) {
  if (ndim < 0 || ndim > RLN_MAX_DIMENSIONS) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a tensor has 0 to %d dimensions, not %lld",
                     RLN_MAX_DIMENSIONS, (long long)ndim);
  }
  if (ndim && !shape) return rlni_fail(RLN_INVALID_ARGUMENT, "a tensor's shape is NULL");
  int64_t bits = (int64_t)dtype.bits * dtype.lanes;
  if (!bits) return rlni_fail(RLN_INVALID_ARGUMENT, "a tensor's dtype has no bits");
  bool empty = false;
  for (int64_t i = 0; i < ndim; i++) {
    if (shape[i] < 0) {
      return rlni_fail(RLN_INVALID_ARGUMENT, "dimension %d of a tensor is negative: %lld", (int)i,
                       (long long)shape[i]);
    }
    empty |= !shape[i];
    if (shape[i] && __builtin_mul_overflow(bits, shape[i], &bits)) {
      return rlni_fail(RLN_LIMIT_EXCEEDED, "a tensor's size does not fit in 64 bits");
    }
  }
  *out_size = empty ? 0 : ((size_t)bits + 7) / 8;
  return RLN_OK;
}

rln_status rln_tensor_wrap(const rln_tensor *view, void *owner, void (*drop)(void *),
                           rln_object **out_tensor) {
  RLNI_REQUIRE(out_tensor);
  *out_tensor = NULL;
  RLNI_REQUIRE(view);
  size_t size;
  RLNI_TRY(measure(view->dtype, view->shape, view->ndim, &size));
  RLNI_TRY(rlni_device_check(view->device.type, view->device.id));
  tensor_object *self = rlni_object_new(sizeof *self + 2 * sizeof(int64_t) * (size_t)view->ndim,
                                        RLN_TYPE_TENSOR, finalize);
  if (!self) return RLN_OUT_OF_MEMORY;
  self->owner = owner;
  self->drop = drop;
  self->tensor = *view;
  self->tensor.shape = self->extents;
  self->tensor.strides = self->extents + view->ndim;
  int64_t row_major = 1;
  for (int32_t i = view->ndim; i-- > 0;) {
    self->tensor.shape[i] = view->shape[i];
    self->tensor.strides[i] = view->strides ? view->strides[i] : row_major;
    row_major *= view->shape[i];
  }
  *out_tensor = &self->header;
  return RLN_OK;
}

rln_status rln_tensor_empty(rln_device device, rln_dtype dtype, const int64_t *shape, size_t ndim,
                            rln_object **out_tensor) {
  RLNI_REQUIRE(out_tensor);
  *out_tensor = NULL;
  size_t size;
  RLNI_TRY(measure(dtype, shape, (int64_t)ndim, &size));
  rln_tensor view = {NULL, device, (int32_t)ndim, dtype, (int64_t *)shape, NULL, 0};
  rln_object *owner;
  RLNI_TRY(rln_alloc(device, size, &view.data, &owner));
  const rln_status status = rln_tensor_wrap(&view, owner, rlni_object_drop, out_tensor);
  if (status != RLN_OK) rln_object_release(owner);
  return status;
}
