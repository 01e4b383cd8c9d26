#include "tensor/view.h"

#include <string.h>

#include "runtime/device.h"
#include "tensor/dlpack.h"
#include "tensor/ndarray.h"
#include "tensor/tensor.h"
#include "tensor/values.h"

PyTypeObject *rlnp_ndarray_type;

enum { LONG_BITS = 8 * sizeof(long) };
const rln_dtype rlnp_ndarray_dtypes[RLNP_NDARRAY_TYPES] = {
    {RLN_DTYPE_BOOL, 8, 1},         {RLN_DTYPE_INT, 8, 1},
    {RLN_DTYPE_UINT, 8, 1},         {RLN_DTYPE_INT, 16, 1},
    {RLN_DTYPE_UINT, 16, 1},        {RLN_DTYPE_INT, 32, 1},
    {RLN_DTYPE_UINT, 32, 1},        {RLN_DTYPE_INT, LONG_BITS, 1},
    {RLN_DTYPE_UINT, LONG_BITS, 1}, {RLN_DTYPE_INT, 64, 1},
    {RLN_DTYPE_UINT, 64, 1},        {RLN_DTYPE_FLOAT, 32, 1},
    {RLN_DTYPE_FLOAT, 64, 1},       [14] = {RLN_DTYPE_COMPLEX, 64, 1},
    {RLN_DTYPE_COMPLEX, 128, 1},    [23] = {RLN_DTYPE_FLOAT, 16, 1},
};

typedef enum {
  NOT_A_TENSOR,
  NUMPY,
  TORCH,
  TVM_FFI,
  EXCHANGE,
  DLPACK,
  BUFFER,
  INTERFACE,
  MAYBE_INTERFACE
} protocol;

/* Remembers how a type's instances are read. Python gives a type a new version tag whenever it
 * changes, and never reuses a tag. */
typedef struct {
  const PyTypeObject *type;
  unsigned version;
  protocol protocol;
  const rlnp_dlpack_exchange *exchange;
} reader;

enum { KNOWN_TYPES = 64, CUDA_MANAGED = 13 };
static reader readers[KNOWN_TYPES];
static const rlnp_dlpack_exchange *torch_exchange;

static const char PADDED[] =
    "each of its elements is padded to a byte, and a tensor's are packed: view it as uint8";

RLNI_COLD static int refuse(PyObject *kind, PyObject *object, const char *why) {
  PyErr_Format(kind, "cannot use this %s as a tensor: %s", Py_TYPE(object)->tp_name, why);
  return -1;
}

RLNI_COLD static int reserve_many(rlnp_view *view, PyObject *object) {
  const Py_ssize_t ndim = view->tensor.ndim;
  if (ndim < 0 || ndim > RLN_MAX_DIMENSIONS) {
    return refuse(PyExc_ValueError, object, "it has more than 64 dimensions");
  }
  PyObject *room = PyByteArray_FromStringAndSize(NULL, 2 * ndim * (Py_ssize_t)sizeof(int64_t));
  PyObject *owner = room ? PyTuple_Pack(2, room, view->owner ? view->owner : Py_None) : NULL;
  Py_XDECREF(room);
  if (!owner) return -1;
  Py_XSETREF(view->owner, owner);
  view->tensor.shape = (int64_t *)PyByteArray_AS_STRING(room);
  view->tensor.strides = view->tensor.shape + ndim;
  return 0;
}

/* Points the shape and strides at storage that the view owns. */
RLNI_INLINE int reserve(rlnp_view *view, PyObject *object) {
  view->tensor.shape = view->extents;
  view->tensor.strides = view->extents + RLNP_INLINE_DIMENSIONS;
  return (uint32_t)view->tensor.ndim <= RLNP_INLINE_DIMENSIONS ? 0 : reserve_many(view, object);
}

/* Host memory with strides in bytes. An item's size is a power of two. */
RLNI_INLINE int from_host(rlnp_view *view, PyObject *object, void *data, rln_dtype dtype, int ndim,
                          const Py_ssize_t *shape, const Py_ssize_t *strides) {
  view->tensor = (rln_tensor){data, RLNI_CPU, ndim, dtype, NULL, NULL, 0};
  if (reserve(view, object) < 0) return -1;
  const int shift = __builtin_ctz(dtype.bits) - 3;
  for (int i = 0; i < ndim; i++) {
    view->tensor.shape[i] = shape[i];
    view->tensor.strides[i] = strides[i] >> shift;
    if (RLNI_UNLIKELY(strides[i] & ((1 << shift) - 1)) && shape[i] > 1) {
      return refuse(PyExc_ValueError, object, "a stride is not a whole number of elements");
    }
  }
  return 1;
}

static bool is_native(char byte_order) {
  return byte_order != (PY_LITTLE_ENDIAN ? '>' : '<') && (byte_order != '!' || !PY_LITTLE_ENDIAN);
}

RLNI_COLD static int unusual_numpy_dtype(PyObject *object, rln_dtype *out_dtype) {
  rlnp_ndarray_dtype *dtype = ((rlnp_ndarray *)object)->dtype;
  static const char extension[] = "ml_dtypes."; /* whose names are DLPack's */
  const char *name = dtype->scalar_type->tp_name;
  if (!strncmp(name, extension, sizeof extension - 1) && is_native(dtype->byte_order) &&
      rln_dtype_parse(name + sizeof extension - 1, out_dtype) == RLN_OK && out_dtype->bits >= 8) {
    return 0;
  }
  if (out_dtype->bits && out_dtype->bits < 8) return refuse(PyExc_TypeError, object, PADDED);
  PyErr_Format(PyExc_TypeError, "cannot use an array of %R as a tensor: DLPack has no such dtype",
               dtype);
  return -1;
}

RLNI_INLINE int from_numpy(PyObject *object, rlnp_view *view) {
  const rlnp_ndarray *array = (const rlnp_ndarray *)object;
  const unsigned number = (unsigned)array->dtype->type_number;
  rln_dtype dtype = number < RLNP_NDARRAY_TYPES ? rlnp_ndarray_dtypes[number] : (rln_dtype){0};
  if (RLNI_UNLIKELY(!dtype.bits || !is_native(array->dtype->byte_order))) {
    rln_dtype unusual = {0};
    if (unusual_numpy_dtype(object, &unusual) < 0) return -1;
    dtype = unusual;
  }
  view->source = RLNP_FROM_NUMPY;
  view->read_only = !(array->flags & RLNP_NDARRAY_WRITABLE);
  return from_host(view, object, array->data, dtype, array->ndim, array->shape, array->strides);
}

/* A dtype with no bits if the struct module's `format` is not a number. */
static rln_dtype buffer_dtype(const char *format, Py_ssize_t item_size) {
  if (!format) format = "B";
  if (*format && strchr("@=<>!", *format) && (is_native(*format) || item_size == 1)) format++;
  /* ctypes gives a union, or a packed struct, the format of a byte and its own size. */
  if (*format == 'B' && item_size != 1) return (rln_dtype){0};
  const bool complex = *format == 'Z';
  format += complex;
  int code = -1;
  if (*format && !format[1] && item_size <= (complex ? 16 : 8)) {
    if (strchr("bhilqn", *format)) code = RLN_DTYPE_INT;
    if (strchr("BHILQNc", *format)) code = RLN_DTYPE_UINT;
    if (strchr("efd", *format)) code = complex ? RLN_DTYPE_COMPLEX : RLN_DTYPE_FLOAT;
    if (*format == '?') code = RLN_DTYPE_BOOL;
  }
  return code < 0 ? (rln_dtype){0} : (rln_dtype){(uint8_t)code, (uint8_t)(item_size * 8), 1};
}

static int from_buffer(PyObject *object, rlnp_view *view) {
  view->owner = PyMemoryView_FromObject(object);
  if (!view->owner) return -1;
  const Py_buffer *buffer = PyMemoryView_GET_BUFFER(view->owner);
  const rln_dtype dtype = buffer_dtype(buffer->format, buffer->itemsize);
  if (!dtype.bits && !buffer->ndim) return 0; /* a ctypes pointer, function or struct */
  if (!dtype.bits) return refuse(PyExc_TypeError, object, "its items are not native numbers");
  if (buffer->suboffsets) return refuse(PyExc_TypeError, object, "its memory is not one block");
  view->source = RLNP_FROM_BUFFER;
  view->read_only = buffer->readonly;
  return from_host(view, object, buffer->buf, dtype, buffer->ndim, buffer->shape, buffer->strides);
}

RLNI_INLINE int from_description(rlnp_view *view, PyObject *object, const rln_tensor *from) {
  rln_tensor *tensor = &view->tensor;
  *tensor = *from;
  /* Managed memory has no streams of its own: work on it goes to those of its CUDA device. */
  if (RLNI_UNLIKELY(from->device.type == CUDA_MANAGED)) tensor->device.type = RLN_DEVICE_CUDA;
  if (reserve(view, object) < 0) return -1;
  uint64_t dense = 1;
  for (int32_t i = from->ndim - 1; i >= 0; i--) {
    tensor->shape[i] = from->shape[i];
    tensor->strides[i] = from->strides ? from->strides[i] : (int64_t)dense;
    dense *= (uint64_t)from->shape[i];
  }
  if (tensor->byte_offset && rlni_device_has(tensor->device, RLNI_DEVICE_HAS_ADDRESSES)) {
    tensor->data = (char *)tensor->data + tensor->byte_offset;
    tensor->byte_offset = 0;
  }
  return 1;
}

RLNI_COLD static int refuse_if(PyObject *object, const char *method, const char *why) {
  PyObject *answer = PyObject_CallMethod(object, method, NULL);
  if (!answer) return -1;
  const bool yes = answer == Py_True;
  Py_DECREF(answer);
  return yes ? refuse(PyExc_BufferError, object, why) : 1;
}

static int from_exchange(PyObject *object, const reader *how, rlnp_view *view) {
  view->source = how->protocol == TORCH ? RLNP_FROM_TORCH : RLNP_FROM_DLPACK;
  rln_tensor tensor;
  if (how->exchange->describe(object, &tensor) != 0) {
    return PyErr_Occurred() ? -1 : refuse(PyExc_BufferError, object, "it cannot be exported");
  }
  if (from_description(view, object, &tensor) < 0) return -1;
  if (how->protocol != TORCH) return 1;
  if (RLNI_UNLIKELY(!tensor.data) && rlnp_dense_size(&tensor)) {
    return refuse(PyExc_BufferError, object, "it wraps other tensors, or its memory was freed");
  }
  /* PyTorch conjugates lazily. The imaginary parts of such a tensor, which start at an odd
   * element, are then negated lazily. */
  if (tensor.dtype.code == RLN_DTYPE_COMPLEX) {
    return refuse_if(object, "is_conj", "call resolve_conj() on it first");
  }
  const bool odd = (uintptr_t)view->tensor.data & tensor.dtype.bits / 8;
  return odd ? refuse_if(object, "is_neg", "call resolve_neg() on it first") : 1;
}

static int from_tvm_ffi(PyObject *object, rlnp_view *view) {
  view->source = RLNP_FROM_DLPACK;
  PyObject *address = PyObject_CallMethod(object, "__chandle__", NULL);
  const rln_object *held = address ? PyLong_AsVoidPtr(address) : NULL;
  Py_XDECREF(address);
  if (held) return from_description(view, object, rlnp_tensor_description(held));
  return PyErr_Occurred() ? -1 : refuse(PyExc_ValueError, object, "it has been moved from");
}

rln_stream rlnp_torch_stream(rln_device device) {
  rln_stream stream = NULL;
  if (torch_exchange && torch_exchange->current_stream(device.type, device.id, &stream)) {
    PyErr_Clear();
  }
  return stream;
}

void *rlnp_torch_allocator(void) {
  return torch_exchange ? (void *)torch_exchange->allocate : NULL;
}

/* Passes stream=-1 to turn off synchronization, which would break a capture. */
static PyObject *export_capsule(PyObject *object) {
  rln_device place = RLNI_CPU;
  PyObject *device = PyObject_CallMethod(object, "__dlpack_device__", NULL);
  const bool known = device && PyArg_Parse(device, "(ii)", &place.type, &place.id);
  Py_XDECREF(device);
  PyObject *method = known ? PyObject_GetAttrString(object, "__dlpack__") : NULL;
  if (!method) return NULL;
  const bool streams = rlni_device_has(place, RLNI_DEVICE_HAS_DLPACK_STREAMS);
  PyObject *capsule = NULL;
  PyObject *options =
      Py_BuildValue("{sNs(ii)}", "stream", streams ? PyLong_FromLong(-1) : Py_NewRef(Py_None),
                    "max_version", RLNP_DLPACK_MAJOR, RLNP_DLPACK_MINOR);
  if (options) capsule = PyObject_VectorcallDict(method, NULL, 0, options);
  if (options && !capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
    PyErr_Clear();
    if (!PyDict_DelItemString(options, "max_version")) {
      capsule = PyObject_VectorcallDict(method, NULL, 0, options);
    }
  }
  Py_XDECREF(options);
  Py_DECREF(method);
  return capsule;
}

/* The capsule is never marked as taken, so its own destructor releases the export. */
static int from_dlpack(PyObject *object, rlnp_view *view) {
  view->source = RLNP_FROM_DLPACK;
  view->owner = export_capsule(object);
  if (!view->owner) return -1;
  if (PyCapsule_IsValid(view->owner, "dltensor")) {
    const rlnp_dlpack_legacy *legacy = PyCapsule_GetPointer(view->owner, "dltensor");
    return from_description(view, object, &legacy->tensor);
  }
  if (!PyCapsule_IsValid(view->owner, "dltensor_versioned")) {
    return refuse(PyExc_TypeError, object, "its __dlpack__ did not give a DLPack capsule");
  }
  const rlnp_dlpack_managed *managed = PyCapsule_GetPointer(view->owner, "dltensor_versioned");
  if (managed->version.major != RLNP_DLPACK_MAJOR) {
    return refuse(PyExc_BufferError, object, "its major version of DLPack is not 1");
  }
  if (managed->flags & RLNP_DLPACK_COPIED) {
    return refuse(PyExc_BufferError, object, "it exports a copy of its memory");
  }
  if ((managed->flags & RLNP_DLPACK_PADDED) && managed->tensor.dtype.bits < 8) {
    return refuse(PyExc_TypeError, object, PADDED);
  }
  view->read_only = managed->flags & RLNP_DLPACK_READ_ONLY;
  return from_description(view, object, &managed->tensor);
}

static const char INTERFACE_NAME[] = "__cuda_array_interface__";
PyObject *rlnp_interface_classes;

static int from_interface(PyObject *object, rlnp_view *view) {
  PyObject *interface = rlnp_optional_attribute(object, INTERFACE_NAME);
  if (!interface) return PyErr_Occurred() ? -1 : 0;
  PyObject *read = rlnp_import("relaunch._values", "cuda_array_layout");
  PyObject *answer = read ? PyObject_CallOneArg(read, interface) : NULL;
  const int found = answer ? rlnp_view_from_layout(PyTuple_GET_ITEM(answer, 0), object, view) : -1;
  view->read_only = answer && PyTuple_GET_ITEM(answer, 1) == Py_True;
  Py_XDECREF(answer);
  Py_XDECREF(read);
  Py_DECREF(interface);
  return found;
}

/* Only the object's own dict is searched, so that no `__getattr__` runs. */
static int from_own_interface(PyObject *object, rlnp_view *view) {
  PyObject *attributes = PyObject_GenericGetDict(object, NULL);
  if (!attributes) return -1;
  const bool has_one = PyDict_GetItemString(attributes, INTERFACE_NAME);
  Py_DECREF(attributes);
  if (!has_one) return 0;
  if (!rlnp_interface_classes && !(rlnp_interface_classes = PyDict_New())) return -1;
  return PyDict_SetItem(rlnp_interface_classes, (PyObject *)Py_TYPE(object), Py_None) < 0
             ? -1
             : from_interface(object, view);
}

static const rlnp_dlpack_exchange *exchange_in(PyObject *capsule) {
  if (!capsule || !PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return NULL;
  const rlnp_dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  while (exchange && exchange->version.major != RLNP_DLPACK_MAJOR) exchange = exchange->older;
  return exchange && exchange->describe ? exchange : NULL;
}

RLNI_COLD static int choose_reader(PyObject *object, reader *out) {
  PyTypeObject *type = Py_TYPE(object), *ndarray = rlnp_ancestor(type, "numpy.ndarray");
  PyObject *capsule = rlnp_optional_attribute((PyObject *)type, "__dlpack_c_exchange_api__");
  if (!capsule && PyErr_Occurred()) return -1;
  const rlnp_dlpack_exchange *exchange = exchange_in(capsule);
  Py_XDECREF(capsule);
  protocol chosen = NOT_A_TENSOR;
  if (ndarray) {
    rlnp_ndarray_type = ndarray;
    chosen = NUMPY;
  } else if (PyBytes_Check(object) || rlnp_ancestor(type, "numpy.generic")) {
    chosen = NOT_A_TENSOR;
  } else if (rlnp_ancestor(type, "tvm_ffi.core.Tensor")) {
    chosen = TVM_FFI;
  } else if (exchange) {
    chosen = rlnp_ancestor(type, "torch._C.TensorBase") ? TORCH : EXCHANGE;
    if (chosen == TORCH) torch_exchange = exchange;
  } else if (PyObject_HasAttrString((PyObject *)type, "__dlpack__")) {
    chosen = DLPACK;
  } else if (PyObject_CheckBuffer(object)) {
    chosen = BUFFER;
  } else if (PyObject_HasAttrString((PyObject *)type, INTERFACE_NAME)) {
    chosen = INTERFACE;
  } else if (type->tp_dictoffset && !PyType_Check(object)) {
    chosen = MAYBE_INTERFACE;
  }
  *out = (reader){type, type->tp_version_tag, chosen, exchange};
  return 0;
}

RLNI_NOINLINE static int from_other(PyObject *object, rlnp_view *view) {
  PyTypeObject *type = Py_TYPE(object);
  if (type == &rlnp_tensor_type) {
    const rlnp_tensor *own = (const rlnp_tensor *)object;
    view->source = RLNP_FROM_RELAUNCH;
    view->read_only = own->read_only;
    return from_description(view, object, rlnp_tensor_description(own->object));
  }
  view->read_only = false;
  reader *slot = &readers[((uintptr_t)type >> 4 ^ (uintptr_t)type >> 10) % KNOWN_TYPES];
  const bool known = slot->type == type && slot->version && slot->version == type->tp_version_tag;
  if (!known && choose_reader(object, slot) < 0) return -1;
  const reader how = *slot;
  switch (how.protocol) {
    case NUMPY:
      return from_numpy(object, view);
    case TORCH:
    case EXCHANGE:
      return from_exchange(object, &how, view);
    case TVM_FFI:
      return from_tvm_ffi(object, view);
    case DLPACK: {
      const int found = from_dlpack(object, view);
      /* An older PyTorch has no exchange table, so its tensors are read through DLPack. */
      if (found > 0 && rlnp_ancestor(type, "torch._C.TensorBase")) view->source = RLNP_FROM_TORCH;
      return found;
    }
    case BUFFER:
      return from_buffer(object, view);
    case INTERFACE:
      return from_interface(object, view);
    case MAYBE_INTERFACE:
      return from_own_interface(object, view);
    default:
      return 0;
  }
}

int rlnp_view_open(PyObject *object, rlnp_view *out_view) {
  out_view->owner = NULL;
  const int found = Py_IS_TYPE(object, rlnp_ndarray_type) ? from_numpy(object, out_view)
                                                          : from_other(object, out_view);
  if (RLNI_UNLIKELY(found <= 0)) Py_CLEAR(out_view->owner);
  return found;
}

int rlnp_view_from_layout(PyObject *layout, PyObject *object, rlnp_view *out_view) {
  if (layout == Py_None) return 0;
  int64_t shape[RLN_MAX_DIMENSIONS], strides[RLN_MAX_DIMENSIONS];
  PyObject *device, *sizes, *steps, *dtype;
  unsigned long long data, offset;
  if (!PyArg_ParseTuple(layout, "OKKOOO", &device, &data, &offset, &sizes, &steps, &dtype))
    return -1;
  rln_tensor tensor = {(void *)(uintptr_t)data, .shape = shape, .strides = strides,
                       .byte_offset = offset};
  if (rlnp_device_read(device, &tensor.device) < 0 || rlnp_dtype_read(dtype, &tensor.dtype) < 0 ||
      (tensor.ndim = rlnp_sizes_read(sizes, "a shape", shape)) < 0) {
    return -1;
  }
  if (rlnp_sizes_read(steps, "strides", strides) != tensor.ndim) {
    return PyErr_Occurred() ? -1
                            : refuse(PyExc_ValueError, object, "its strides do not fit its shape");
  }
  out_view->owner = NULL;
  out_view->source = RLNP_FROM_DLPACK;
  out_view->read_only = false;
  return from_description(out_view, object, &tensor);
}

static int from_structs(PyObject *object, const Py_buffer *buffer, rlnp_view *view) {
  const int ndim = buffer->ndim;
  Py_ssize_t shape[PyBUF_MAX_NDIM + 1], strides[PyBUF_MAX_NDIM + 1];
  for (int i = 0; i < ndim; i++) shape[i] = buffer->shape[i], strides[i] = buffer->strides[i];
  shape[ndim] = buffer->itemsize, strides[ndim] = 1;
  view->source = RLNP_FROM_BUFFER;
  view->read_only = buffer->readonly;
  const rln_dtype bytes = {RLN_DTYPE_UINT, 8, 1};
  return from_host(view, object, buffer->buf, bytes, ndim + 1, shape, strides);
}

int rlnp_view_open_structs(PyObject *object, rlnp_view *out_view) {
  PyTypeObject *type = Py_TYPE(object);
  const bool is_numpy = rlnp_ancestor(type, "numpy.ndarray");
  if (is_numpy
          ? ((rlnp_ndarray *)object)->dtype->kind != 'V'
          : !rlnp_ancestor(type, "_ctypes.Structure") && !rlnp_ancestor(type, "_ctypes.Union") &&
                !rlnp_ancestor(type, "_ctypes.Array")) {
    return 0;
  }
  PyErr_Clear();
  if (!(out_view->owner = PyMemoryView_FromObject(object))) return -1;
  const Py_buffer *buffer = PyMemoryView_GET_BUFFER(out_view->owner);
  const bool is_struct = *buffer->format == 'T' || *buffer->format == 'B'; /* see buffer_dtype */
  const int found =
      is_struct ? from_structs(object, buffer, out_view)
                : refuse(PyExc_TypeError, object, "its items are not native numbers or structs");
  if (found < 0) Py_CLEAR(out_view->owner);
  return found;
}

int rlnp_view_require(PyObject *object, const char *what, rlnp_view *out_view) {
  const int found = rlnp_view_open(object, out_view);
  if (!found) {
    PyErr_Format(PyExc_TypeError, "%s must be a tensor (DLPack or the buffer protocol), not %s",
                 what, Py_TYPE(object)->tp_name);
  }
  return found > 0 ? 0 : -1;
}
