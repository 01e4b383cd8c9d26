/* Reads any object that is a tensor, without copying it or synchronizing. */
#ifndef RLNP_VIEW_H
#define RLNP_VIEW_H

#include "runtime/bridge.h"

typedef enum {
  RLNP_FROM_NUMPY = 1,
  RLNP_FROM_RELAUNCH,
  RLNP_FROM_TORCH,
  RLNP_FROM_DLPACK,
  RLNP_FROM_BUFFER
} rlnp_source;

enum { RLNP_INLINE_DIMENSIONS = 8 };

/* Points into itself, so it must not be moved while it is open. */
typedef struct {
  rln_tensor tensor; /* strides are never NULL, and byte_offset is folded into data where legal */
  rlnp_source source;
  bool read_only;
  PyObject *owner; /* owned; NULL unless the export has something to release */
  int64_t extents[2 * RLNP_INLINE_DIMENSIONS];
} rlnp_view;

/* 1 if `object` is a tensor; 0 if it is none, as are str, bytes and NumPy scalars; -1, with an
 * exception, if it is one that cannot be described (an object dtype, odd strides). The view is
 * valid while `object` lives and no Python code reshapes it. */
int rlnp_view_open(PyObject *object, rlnp_view *out_view);

RLNI_INLINE void rlnp_view_close(rlnp_view *view) { Py_XDECREF(view->owner); }

/* The same, for a tensor that an adapter has described as (device, data, offset in bytes, shape,
 * strides in elements, dtype). It gives 0 for None. */
int rlnp_view_from_layout(PyObject *layout, PyObject *object, rlnp_view *out_view);

/* The same, for a ctypes struct, or an array of structs of ctypes or NumPy. The view is of bytes,
 * with one more dimension, whose size is that of a struct. It gives 0 for any other object.
 * The exception of a failed rlnp_view_open may be set: it stays only if this gives 0. */
int rlnp_view_open_structs(PyObject *object, rlnp_view *out_view);

/* As rlnp_view_open, and any other object is a TypeError about `what`. 0 on success. */
int rlnp_view_require(PyObject *object, const char *what, rlnp_view *out_view);

/* PyTorch's current stream; NULL unless a view of one of its tensors has been opened. */
rln_stream rlnp_torch_stream(rln_device device);

/* PyTorch's DLPackManagedTensorAllocator, on the same condition. */
void *rlnp_torch_allocator(void);

/* NULL, or a dict whose keys are the classes of which an instance was seen to have
 * `__cuda_array_interface__` among its own attributes. */
extern RLNI_HIDDEN PyObject *rlnp_interface_classes;

RLNI_INLINE bool rlnp_may_have_interface(PyObject *object) {
  return RLNI_UNLIKELY(rlnp_interface_classes) &&
         PyDict_GetItem(rlnp_interface_classes, (PyObject *)Py_TYPE(object));
}

RLNI_INLINE size_t rlnp_item_size(rln_dtype dtype) {
  return ((size_t)dtype.bits * dtype.lanes + 7) / 8;
}

/* The bytes that the elements would take with no gaps between them. */
RLNI_INLINE size_t rlnp_dense_size(const rln_tensor *tensor) {
  size_t bits = (size_t)tensor->dtype.bits * tensor->dtype.lanes;
  for (int32_t i = 0; i < tensor->ndim; i++) bits *= (size_t)tensor->shape[i];
  return (bits + 7) / 8;
}

#endif
