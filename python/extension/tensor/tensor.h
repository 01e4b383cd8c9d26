/* relaunch.Tensor: a tensor object of the library's, or of TVM-FFI's. */
#ifndef RLNP_TENSOR_H
#define RLNP_TENSOR_H

#include "tensor/view.h"

typedef struct {
  PyObject ob_base;
  rln_object *object;
  bool read_only;
  PyObject *weak_references;
} rlnp_tensor;

extern RLNI_HIDDEN PyTypeObject rlnp_tensor_type;

/* A new Tensor, which takes a reference of its own to `object`, a tensor. */
PyObject *rlnp_tensor_new(rln_object *object);

/* A new Tensor over memory that `owner` has. It takes a reference of its own to `owner`. */
PyObject *rlnp_tensor_over(const rln_tensor *layout, rln_object *owner);

/* A view of the first `shape[i]` elements along each dimension of a Tensor. */
PyObject *rlnp_tensor_with_shape(PyObject *tensor, const int64_t *shape);

/* The object of a Tensor, borrowed; NULL, with no exception, for anything else. */
RLNI_INLINE rln_object *rlnp_tensor_object(PyObject *object) {
  return Py_IS_TYPE(object, &rlnp_tensor_type) ? ((rlnp_tensor *)object)->object : NULL;
}

/* In the ABI a tensor object's description follows its header. */
RLNI_INLINE const rln_tensor *rlnp_tensor_description(const rln_object *object) {
  return (const rln_tensor *)(object + 1);
}

/* A tensor object for an open view of `object`, which it keeps alive; the caller owns it. NULL,
 * with an exception, on failure. */
rln_object *rlnp_view_own(const rlnp_view *view, PyObject *object);

/* The same, but always a new object, for a view that the caller has changed. */
rln_object *rlnp_view_wrap(const rlnp_view *view, PyObject *object);

/* Tensor's exports (export.c) and transfers (transfer.c). */
PyObject *rlnp_tensor_to_dlpack(PyObject *self, PyObject *args, PyObject *keywords);
extern RLNI_HIDDEN PyBufferProcs rlnp_tensor_buffer;
PyObject *rlnp_tensor_copy(PyObject *self, PyObject *source);
PyObject *rlnp_tensor_fill(PyObject *self, PyObject *value);
PyObject *rlnp_tensor_to(PyObject *self, PyObject *device);

int rlnp_tensor_init(PyObject *module);
int rlnp_transfer_init(PyObject *module);

#endif
