/* Copying and filling any tensor. */
#include <string.h>

#include "runtime/device.h"
#include "tensor/tensor.h"
#include "tensor/values.h"

/* A tensor object that the caller releases; NULL, with an exception, on failure. */
static rln_object *hold(PyObject *object, bool to_write) {
  rlnp_view view;
  if (rlnp_view_require(object, to_write ? "the target" : "the source", &view) < 0) return NULL;
  rln_object *held = NULL;
  if (to_write && view.read_only) {
    PyErr_SetString(PyExc_ValueError, "cannot write to a read-only tensor");
  } else if (rlni_device_has(view.tensor.device, RLNI_DEVICE_IS_PINNED)) {
    /* To copies and fills it is the CPU's memory. */
    view.tensor.device = RLNI_CPU;
    held = rlnp_view_wrap(&view, object);
  } else {
    held = rlnp_view_own(&view, object);
  }
  rlnp_view_close(&view);
  return held;
}

static rln_status copy_on_device(rln_object *to, rln_object *from) {
  return rlni_core.tensor_copy(rlnp_tensor_description(to), to, rlnp_tensor_description(from),
                               from);
}

static rln_status empty_like(const rln_object *model, rln_device device, rln_object **out_tensor) {
  const rln_tensor *tensor = rlnp_tensor_description(model);
  return rln_tensor_empty(device, tensor->dtype, tensor->shape, (size_t)tensor->ndim, out_tensor);
}

static rln_status finish(rln_device device) {
  return rln_stream_synchronize(device, rln_stream_current(device));
}

static rln_status copy_between(rln_object *to, rln_object *from);

static rln_status copy_through(rln_device device, rln_object *to, rln_object *from) {
  rln_object *staged;
  RLNI_TRY(empty_like(from, device, &staged));
  rln_status status = copy_between(staged, from);
  if (status == RLN_OK) status = copy_between(to, staged);
  if (status == RLN_OK) status = finish(device);
  rln_object_release(staged);
  return status;
}

/* The shapes and dtypes must be the same. A driver copies only contiguous blocks, and only to or
 * from the host. */
static rln_status copy_between(rln_object *to, rln_object *from) {
  const rln_tensor *target = rlnp_tensor_description(to), *source = rlnp_tensor_description(from);
  if (rlni_device_equal(target->device, source->device)) return copy_on_device(to, from);
  if (!rlni_tensor_is_contiguous(source)) return copy_through(source->device, to, from);
  if (!rlni_tensor_is_contiguous(target)) return copy_through(target->device, to, from);
  const bool uploads = rlni_is_host(source->device);
  if (!uploads && !rlni_is_host(target->device)) return copy_through(RLNI_CPU, to, from);
  const rln_tensor *remote = uploads ? target : source;
  if (remote->byte_offset && rlni_tensor_handle(remote)) {
    return rln_set_error(RLN_INVALID_ARGUMENT, NULL,
                         "cannot transfer a tensor that starts inside a buffer");
  }
  RLNI_TRY(finish(RLNI_CPU));
  return (uploads ? rln_upload : rln_download)(remote->device, rln_stream_current(remote->device),
                                               (char *)target->data + target->byte_offset,
                                               (const char *)source->data + source->byte_offset,
                                               rlnp_dense_size(source));
}

static bool are_alike(const rln_tensor *a, const rln_tensor *b) {
  return rlni_dtype_word(a->dtype) == rlni_dtype_word(b->dtype) && a->ndim == b->ndim &&
         (!a->ndim || !memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape));
}

static rln_status copy_safely(rln_object *to, rln_object *from) {
  const rln_tensor *target = rlnp_tensor_description(to);
  rln_tensor source = *rlnp_tensor_description(from);
  const bool same_device = rlni_device_equal(target->device, source.device);
  if (!are_alike(target, &source)) {
    source.device = target->device; /* so that the error is about what differs */
    return rlni_core.tensor_copy(target, NULL, &source, NULL);
  }
  const rlni_span written = rlni_tensor_span(target), read = rlni_tensor_span(&source);
  const bool overlap = same_device && written.begin < read.end && read.begin < written.end;
  return overlap && to != from ? copy_through(target->device, to, from) : copy_between(to, from);
}

static int copy_objects(PyObject *target, PyObject *source,
                        rln_status (*copy)(rln_object *, rln_object *)) {
  rln_object *to = hold(target, true), *from = to ? hold(source, false) : NULL;
  const rln_status status = from ? copy(to, from) : RLN_OK;
  if (status != RLN_OK) rlnp_raise(status);
  rln_object_release(to);
  rln_object_release(from);
  return from && status == RLN_OK ? 0 : -1;
}

PyObject *rlnp_tensor_copy(PyObject *self, PyObject *source) {
  return copy_objects(self, source, copy_safely) < 0 ? NULL : Py_NewRef(self);
}

PyObject *rlnp_tensor_to(PyObject *self, PyObject *given) {
  rln_device device;
  if (rlnp_device_read(given, &device) < 0) return NULL;
  rln_object *from = hold(self, false), *to;
  if (!from) return NULL;
  rln_status status = empty_like(from, device, &to);
  if (status == RLN_OK) status = copy_between(to, from);
  PyObject *copied = status == RLN_OK ? rlnp_tensor_new(to) : rlnp_raise(status);
  rln_object_release(to);
  rln_object_release(from);
  return copied;
}

PyObject *rlnp_tensor_fill(PyObject *self, PyObject *given) {
  rln_value scalar;
  if (rlnp_value_read(given, &scalar) < 0) return NULL;
  rln_object *to = hold(self, true);
  const rln_status status =
      to ? rlni_core.tensor_fill(rlnp_tensor_description(to), to, &scalar) : 0;
  if (status != RLN_OK) rlnp_raise(status);
  rln_object_release(to);
  rln_value_release(&scalar);
  return to && status == RLN_OK ? Py_NewRef(self) : NULL;
}

static PyObject *copy_any(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  if (count != 2) return PyErr_Format(PyExc_TypeError, "_copy takes a target and a source");
  return copy_objects(args[0], args[1], copy_on_device) < 0 ? NULL : Py_NewRef(args[0]);
}

static PyObject *clone_any(PyObject *module, PyObject *source) {
  (void)module;
  rln_object *from = hold(source, false), *to = NULL;
  if (!from) return NULL;
  rln_status status = empty_like(from, rlnp_tensor_description(from)->device, &to);
  if (status == RLN_OK) status = copy_on_device(to, from);
  PyObject *copied = status == RLN_OK ? rlnp_tensor_new(to) : rlnp_raise(status);
  rln_object_release(to);
  rln_object_release(from);
  return copied;
}

static PyMethodDef functions[] = {
    {"_clone", clone_any, METH_O, "(source): a new Tensor, copied on the current stream"},
    {"_copy", RLNP_METHOD(copy_any), METH_FASTCALL,
     "(to, source): on one device's current stream; they must not overlap"},
    {0},
};

int rlnp_transfer_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
