#include "tensor/tensor.h"

#include "runtime/device.h"
#include "tensor/values.h"

PyObject *rlnp_tensor_new(rln_object *object) {
  rlnp_tensor *self = PyObject_New(rlnp_tensor, &rlnp_tensor_type);
  if (!self) return NULL;
  rln_object_retain(self->object = object);
  self->read_only = false;
  self->weak_references = NULL;
  return (PyObject *)self;
}

/* Gives the object that keeps the memory alive. A torch tensor itself will not do, since it can be
 * given another storage, as `module.to` does. */
static PyObject *memory_owner(const rlnp_view *view, PyObject *object, bool lasting) {
  if (lasting && view->source == RLNP_FROM_TORCH) {
    return Py_BuildValue("(ON)", object, PyObject_CallMethod(object, "untyped_storage", NULL));
  }
  return view->owner ? PyTuple_Pack(2, object, view->owner) : Py_NewRef(object);
}

static rln_object *wrap(const rln_tensor *tensor, PyObject *owner) {
  rln_object *made = NULL;
  const rln_status status = owner ? rln_tensor_wrap(tensor, owner, rlnp_drop, &made) : RLN_OK;
  if (status != RLN_OK) {
    rlnp_raise(status);
    Py_DECREF(owner);
  }
  return made;
}

rln_object *rlnp_view_own(const rlnp_view *view, PyObject *object) {
  rln_object *own = rlnp_tensor_object(object);
  if (own) {
    rln_object_retain(own);
    return own;
  }
  const bool lasting = view->source == RLNP_FROM_TORCH &&
                       (rlni_thread.capture || (rlni_is_host(view->tensor.device) &&
                                                rln_stream_current(view->tensor.device)));
  return wrap(&view->tensor, memory_owner(view, object, lasting));
}

rln_object *rlnp_view_wrap(const rlnp_view *view, PyObject *object) {
  return wrap(&view->tensor, memory_owner(view, object, true));
}

/* A Tensor that describes part or all of the memory of an open view. */
static PyObject *tensor_over(const rlnp_view *view, PyObject *object, const rln_tensor *tensor) {
  rln_object *made = wrap(tensor, memory_owner(view, object, true));
  PyObject *self = made ? rlnp_tensor_new(made) : NULL;
  if (self) ((rlnp_tensor *)self)->read_only = view->read_only;
  rln_object_release(made);
  return self;
}

static void deallocate(PyObject *object) {
  rlnp_tensor *self = (rlnp_tensor *)object;
  if (self->weak_references) PyObject_ClearWeakRefs(object);
  rln_object_release(self->object);
  Py_TYPE(object)->tp_free(object);
}

static const rln_tensor *describe(PyObject *self) {
  return rlnp_tensor_description(((rlnp_tensor *)self)->object);
}

static PyObject *get_shape(PyObject *self, void *unused) {
  (void)unused;
  return rlnp_sizes_new(describe(self)->shape, (size_t)describe(self)->ndim);
}

static PyObject *get_strides(PyObject *self, void *unused) {
  (void)unused;
  rlnp_view view;
  if (rlnp_view_open(self, &view) < 0) return NULL;
  PyObject *strides = rlnp_sizes_new(view.tensor.strides, (size_t)view.tensor.ndim);
  rlnp_view_close(&view);
  return strides;
}

static PyObject *get_ndim(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromLong(describe(self)->ndim);
}

static PyObject *get_dtype(PyObject *self, void *unused) {
  (void)unused;
  return rlnp_dtype_new(describe(self)->dtype);
}

static PyObject *get_device(PyObject *self, void *unused) {
  (void)unused;
  return rlnp_device_new(describe(self)->device);
}

static PyObject *get_read_only(PyObject *self, void *unused) {
  (void)unused;
  return PyBool_FromLong(((rlnp_tensor *)self)->read_only);
}

static PyObject *get_nbytes(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromSize_t(rlnp_dense_size(describe(self)));
}

static PyObject *data_ptr(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyLong_FromSize_t((uintptr_t)describe(self)->data + describe(self)->byte_offset);
}

static PyObject *is_contiguous(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyBool_FromLong(rlni_tensor_is_contiguous(describe(self)));
}

static PyObject *dlpack_device(PyObject *self, PyObject *unused) {
  (void)unused;
  return Py_BuildValue("(ii)", describe(self)->device.type, describe(self)->device.id);
}

static PyObject *to_numpy(PyObject *self, PyObject *unused) {
  (void)unused;
  PyObject *convert = rlnp_import("relaunch._values", "copy_to_numpy");
  PyObject *array = convert ? PyObject_CallOneArg(convert, self) : NULL;
  Py_XDECREF(convert);
  return array;
}

static PyObject *get_cuda_interface(PyObject *self, void *unused) {
  (void)unused;
  PyObject *make = rlnp_import("relaunch._values", "cuda_array_interface");
  PyObject *interface = make ? PyObject_CallOneArg(make, self) : NULL;
  Py_XDECREF(make);
  return interface;
}

/* NumPy calls this when the buffer is refused. Without it, NumPy would make an array of one
 * object. */
static PyObject *to_array(PyObject *self, PyObject *args, PyObject *keywords) {
  PyObject *convert = rlnp_import("relaunch._values", "view_as_numpy");
  PyObject *bound = convert ? PyMethod_New(convert, self) : NULL;
  PyObject *array = bound ? PyObject_Call(bound, args, keywords) : NULL;
  Py_XDECREF(bound);
  Py_XDECREF(convert);
  return array;
}

/* Without this `if tensor:` would test the length, where NumPy and PyTorch test the element. */
static int refuse_truth(PyObject *self) {
  PyErr_Format(PyExc_TypeError, "%R is neither true nor false: read it with numpy()", self);
  return -1;
}

static Py_ssize_t length(PyObject *self) {
  if (describe(self)->ndim) return describe(self)->shape[0];
  PyErr_SetString(PyExc_TypeError, "a tensor of no dimensions has no length");
  return -1;
}

static PyObject *represent(PyObject *self) {
  PyObject *shape = get_shape(self, NULL), *dtype = shape ? get_dtype(self, NULL) : NULL;
  const rlni_device_text device = rlni_core.device_format(describe(self)->device);
  PyObject *text =
      dtype ? PyUnicode_FromFormat("<relaunch.Tensor %S of %S on %s>", shape, dtype, device.text)
            : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(dtype);
  return text;
}

static PyGetSetDef properties[] = {
    {"shape", get_shape, NULL, NULL, NULL},
    {"strides", get_strides, NULL, "In elements.", NULL},
    {"ndim", get_ndim, NULL, NULL, NULL},
    {"dtype", get_dtype, NULL, "A name such as 'float32'.", NULL},
    {"device", get_device, NULL, NULL, NULL},
    {"read_only", get_read_only, NULL, NULL, NULL},
    {"__cuda_array_interface__", get_cuda_interface, NULL, NULL, NULL},
    {"nbytes", get_nbytes, NULL, "The size of its elements together.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"data_ptr", data_ptr, METH_NOARGS, "data_ptr($self, /)\n--\n\nThe first element's address."},
    {"is_contiguous", is_contiguous, METH_NOARGS,
     "is_contiguous($self, /)\n--\n\nWhether it is row-major, with no gaps."},
    {"copy_", rlnp_tensor_copy, METH_O,
     "copy_($self, source, /)\n--\n\n"
     "Copies a tensor of the same shape and dtype in, on the current stream, and returns this one. "
     "Between the CPU and another device it also waits."},
    {"fill_", rlnp_tensor_fill, METH_O,
     "fill_($self, value, /)\n--\n\nSets every element, on the current stream, and returns this."},
    {"to", rlnp_tensor_to, METH_O, "to($self, device, /)\n--\n\nA contiguous copy on the device."},
    {"numpy", to_numpy, METH_NOARGS,
     "numpy($self, /)\n--\n\nWaits for the current stream, and gives a copy as a NumPy array."},
    {"__array__", RLNP_METHOD(to_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack__", RLNP_METHOD(rlnp_tensor_to_dlpack), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", dlpack_device, METH_NOARGS, NULL},
    {0},
};

static PyMappingMethods as_mapping = {.mp_length = length};
static PyNumberMethods as_number = {.nb_bool = refuse_truth};

PyTypeObject rlnp_tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Tensor",
    .tp_doc = "Memory on a device, with a shape and a dtype. See empty and from_dlpack.",
    .tp_basicsize = sizeof(rlnp_tensor),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_weaklistoffset = offsetof(rlnp_tensor, weak_references),
    .tp_dealloc = deallocate,
    .tp_repr = represent,
    .tp_as_number = &as_number,
    .tp_as_mapping = &as_mapping,
    .tp_as_buffer = &rlnp_tensor_buffer,
    .tp_getset = properties,
    .tp_methods = methods,
};

static PyObject *empty(PyObject *module, PyObject *const *args, Py_ssize_t count,
                       PyObject *keywords) {
  (void)module;
  static const char *const names[] = {"shape", "dtype", "device", NULL};
  PyObject *given[3];
  if (rlnp_parse("empty", args, count, keywords, names, 1, given) < 0) return NULL;
  int64_t shape[RLN_MAX_DIMENSIONS];
  rln_dtype dtype = {RLN_DTYPE_FLOAT, 32, 1};
  rln_device device = RLNI_CPU;
  const int ndim = rlnp_sizes_read(given[0], "a shape", shape);
  if (ndim < 0 || (given[1] && rlnp_dtype_read(given[1], &dtype) < 0) ||
      (given[2] && given[2] != Py_None && rlnp_device_read(given[2], &device) < 0)) {
    return NULL;
  }
  rln_object *object;
  const rln_status status = rln_tensor_empty(device, dtype, shape, (size_t)ndim, &object);
  PyObject *tensor = status == RLN_OK ? rlnp_tensor_new(object) : rlnp_raise(status);
  rln_object_release(object);
  return tensor;
}

static PyObject *from_dlpack(PyObject *module, PyObject *object) {
  (void)module;
  if (rlnp_tensor_object(object)) return Py_NewRef(object);
  rlnp_view view;
  if (rlnp_view_require(object, "from_dlpack's argument", &view) < 0) return NULL;
  PyObject *tensor = tensor_over(&view, object, &view.tensor);
  rlnp_view_close(&view);
  return tensor;
}

PyObject *rlnp_tensor_over(const rln_tensor *layout, rln_object *owner) {
  rln_object *made;
  rln_object_retain(owner);
  const rln_status status = rln_tensor_wrap(layout, owner, rlnp_release_object, &made);
  if (status != RLN_OK) rln_object_release(owner);
  PyObject *tensor = status == RLN_OK ? rlnp_tensor_new(made) : rlnp_raise(status);
  rln_object_release(made);
  return tensor;
}

PyObject *rlnp_tensor_with_shape(PyObject *tensor, const int64_t *shape) {
  rlnp_view view;
  if (rlnp_view_open(tensor, &view) < 0) return NULL;
  rln_tensor part = view.tensor;
  part.shape = (int64_t *)shape;
  PyObject *made = tensor_over(&view, tensor, &part);
  rlnp_view_close(&view);
  return made;
}

static PyMethodDef functions[] = {
    {"empty", RLNP_METHOD(empty), METH_FASTCALL | METH_KEYWORDS,
     "empty(shape, dtype='float32', device=None)\n--\n\n"
     "A contiguous Tensor in new, uninitialized memory. The default device is the CPU."},
    {"from_dlpack", from_dlpack, METH_O,
     "from_dlpack(tensor, /)\n--\n\n"
     "A Tensor that shares the memory of anything with DLPack or the buffer protocol."},
    {0},
};

int rlnp_tensor_init(PyObject *module) {
  return PyModule_AddType(module, &rlnp_tensor_type) ? -1
                                                     : PyModule_AddFunctions(module, functions);
}
