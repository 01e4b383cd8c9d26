#include "tensor/values.h"

#include <string.h>

#include "graphed/cache.h"
#include "runtime/device.h"
#include "runtime/stream.h"
#include "tensor/function.h"
#include "tensor/tensor.h"

static int adopt(rln_status status, rln_object *object, rln_value *out_value) {
  if (status != RLN_OK) {
    rlnp_raise(status);
    return -1;
  }
  *out_value = rlni_object_value(object);
  return 0;
}

static int share(rln_object *object, rln_value *out_value) {
  rln_object_retain(object);
  return adopt(RLN_OK, object, out_value);
}

/* A class of relaunch._values, borrowed. */
static PyObject *value_class(const char *name, PyObject **cached) {
  if (!*cached) *cached = rlnp_import("relaunch._values", name);
  return *cached;
}

static PyObject *shape_class, *dtype_class;

int rlnp_dtype_read(PyObject *object, rln_dtype *out_dtype) {
  PyObject *namer = PyUnicode_Check(object) ? NULL : rlnp_import("relaunch._values", "dtype_name");
  PyObject *name = namer ? PyObject_CallOneArg(namer, object) : NULL;
  const char *text = PyErr_Occurred() ? NULL : rlnp_text(name ? name : object, "a dtype");
  const rln_status status = text ? rln_dtype_parse(text, out_dtype) : RLN_OK;
  if (status != RLN_OK) rlnp_raise(status);
  Py_XDECREF(namer);
  Py_XDECREF(name);
  return text && status == RLN_OK ? 0 : -1;
}

PyObject *rlnp_dtype_new(rln_dtype dtype) {
  char name[32];
  rln_dtype_format(dtype, name, sizeof name);
  return value_class("DType", &dtype_class) ? PyObject_CallFunction(dtype_class, "s", name) : NULL;
}

static int read_sizes(PyObject *tuple, int64_t *out_sizes) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
    out_sizes[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    if (out_sizes[i] == -1 && PyErr_Occurred()) return -1;
  }
  return 0;
}

int rlnp_sizes_read(PyObject *object, const char *what, int64_t *out_sizes) {
  const bool many = PySequence_Check(object) && !PyUnicode_Check(object);
  if (!many && !PyIndex_Check(object)) {
    PyErr_Format(PyExc_TypeError, "%s is an int or a sequence of ints, not %s", what,
                 Py_TYPE(object)->tp_name);
    return -1;
  }
  Py_ssize_t count = many ? PySequence_Size(object) : 1;
  if (count < 0) return -1;
  PyObject *tuple = NULL;
  if (count <= RLN_MAX_DIMENSIONS) {
    tuple = many ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    if (!tuple) return -1;
    count = PyTuple_GET_SIZE(tuple);
  }
  if (count > RLN_MAX_DIMENSIONS) {
    PyErr_Format(PyExc_ValueError, "%s has %zd dimensions, and the limit is %d", what, count,
                 RLN_MAX_DIMENSIONS);
  }
  const int failed = count > RLN_MAX_DIMENSIONS || read_sizes(tuple, out_sizes);
  Py_XDECREF(tuple);
  return failed ? -1 : (int)count;
}

PyObject *rlnp_sizes_new(const int64_t *sizes, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *size = PyLong_FromLongLong(sizes[i]);
    PyTuple_SET_ITEM(tuple, (Py_ssize_t)i, size);
    if (!size) Py_CLEAR(tuple);
  }
  return tuple;
}

static int call_python(void *callable, const rln_value *args, int32_t count, rln_value *result) {
  PyGILState_STATE state;
  if (!rlnp_enter(&state))
    return rln_set_error(RLN_CANCELLED, NULL, "the Python interpreter has ended");
  PyObject *arguments = PyTuple_New(count);
  for (int32_t i = 0; arguments && i < count; i++) {
    PyObject *argument = rlnp_value_new(&args[i]);
    PyTuple_SET_ITEM(arguments, i, argument);
    if (!argument) Py_CLEAR(arguments);
  }
  PyObject *returned = arguments ? PyObject_Call(callable, arguments, NULL) : NULL;
  const bool failed = !returned || rlnp_value_read(returned, result) < 0;
  Py_XDECREF(returned);
  Py_XDECREF(arguments);
  const rln_status status = failed ? rlnp_fail() : RLN_OK;
  rlnp_leave(state);
  return status;
}

static int read_callable(PyObject *object, rln_value *out_value) {
  rlnp_expect_callbacks();
  rln_object *function;
  const rln_status status = rln_function_create(object, call_python, rlnp_drop, &function);
  if (status == RLN_OK) Py_INCREF(object);
  return adopt(status, function, out_value);
}

static int read_integer(PyObject *object, rln_value *out_value) {
  int overflow;
  const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) PyErr_SetString(PyExc_OverflowError, "an int must fit in 64 bits, with its sign");
  if (PyErr_Occurred()) return -1;
  *out_value = (rln_value){.type_index = RLN_TYPE_INT, .as.integer = integer};
  return 0;
}

static int read_real(PyObject *object, rln_value *out_value) {
  const double real = PyFloat_AsDouble(object);
  if (PyErr_Occurred()) return -1;
  *out_value = (rln_value){.type_index = RLN_TYPE_FLOAT, .as.real = real};
  return 0;
}

static int read_dtype(PyObject *object, rln_value *out_value) {
  if (rlnp_dtype_read(object, &out_value->as.dtype) < 0) return -1;
  out_value->type_index = RLN_TYPE_DTYPE;
  return 0;
}

static int read_device(PyObject *object, rln_value *out_value) {
  rln_device device;
  if (rlnp_device_read(object, &device) < 0) return -1;
  *out_value = rln_value_of_device(device);
  return 0;
}

/* As TVM-FFI does, this takes the handle whatever the version beside it is. */
static int read_stream(PyObject *object, rln_value *out_value) {
  PyObject *pair = PyObject_CallMethod(object, "__cuda_stream__", NULL);
  PyObject *handle = pair ? PySequence_GetItem(pair, 1) : NULL;
  const int result = handle ? rlnp_stream_handle_read(handle, &out_value->as.pointer) : -1;
  if (!result) out_value->type_index = RLN_TYPE_POINTER;
  Py_XDECREF(handle);
  Py_XDECREF(pair);
  return result;
}

static bool has(PyObject *object, const char *name) {
  return PyObject_HasAttrString((PyObject *)Py_TYPE(object), name);
}

/* A class that has not been loaded has no instances. */
static bool is_ours(PyObject *object, const char *class) {
  PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "relaunch._values");
  PyObject *type = module ? PyDict_GetItemString(PyModule_GetDict(module), class) : NULL;
  return type && PyObject_TypeCheck(object, (PyTypeObject *)type);
}

/* A dtype, ours or TVM-FFI's, is a kind of str. */
static int read_string(PyObject *object, rln_value *out_value) {
  if (!PyUnicode_CheckExact(object) && (is_ours(object, "DType") || has(object, "type_code"))) {
    return read_dtype(object, out_value);
  }
  Py_ssize_t size;
  const char *text = PyUnicode_AsUTF8AndSize(object, &size);
  if (!text) return -1;
  rln_object *string;
  const rln_status status = rln_string_create(text, (size_t)size, &string);
  return adopt(status, string, out_value);
}

static int read_bytes(PyObject *object, rln_value *out_value) {
  rlni_bytes bytes = {PyBytes_AS_STRING(object), (size_t)PyBytes_GET_SIZE(object)};
  const rln_value view = {.type_index = RLNI_TYPE_BYTES_POINTER, .as.pointer = &bytes};
  const rln_status status = rln_value_own(&view, out_value);
  return adopt(status, out_value->as.object, out_value);
}

static int read_shape(PyObject *tuple, rln_value *out_value) {
  const size_t count = (size_t)PyTuple_GET_SIZE(tuple);
  int64_t *sizes = PyMem_Calloc(count, sizeof *sizes);
  if (!sizes) PyErr_NoMemory();
  int result = sizes ? read_sizes(tuple, sizes) : -1;
  if (!result) {
    rln_object *shape;
    const rln_status status = rln_shape_create(sizes, count, &shape);
    result = adopt(status, shape, out_value);
  }
  PyMem_Free(sizes);
  return result;
}

/* A list can hold another list many times and still be small, but its array could be huge. */
enum { MAX_ITEMS = 1 << 20 };
typedef struct {
  int depth;
  Py_ssize_t items;
} progress;

static int read_any(PyObject *object, progress *so_far, rln_value *out_value);

static int read_array(PyObject *object, progress *so_far, rln_value *out_value) {
  so_far->items += Py_SIZE(object);
  if (so_far->depth == RLN_MAX_ARRAY_DEPTH || so_far->items > MAX_ITEMS) {
    PyErr_Format(PyExc_ValueError,
                 "lists and tuples may be nested %d deep and have %d items in all, and no more",
                 RLN_MAX_ARRAY_DEPTH, MAX_ITEMS);
    return -1;
  }
  /* Converting an item runs Python code, which could change a list. */
  PyObject *tuple = PyList_Check(object) ? PyList_AsTuple(object) : Py_NewRef(object);
  if (!tuple) return -1;
  const Py_ssize_t count = PyTuple_GET_SIZE(tuple);
  rln_value *items = PyMem_Calloc((size_t)count, sizeof *items);
  if (!items) PyErr_NoMemory();
  int result = items ? 0 : -1;
  so_far->depth++;
  for (Py_ssize_t i = 0; i < count && !result; i++) {
    result = read_any(PyTuple_GET_ITEM(tuple, i), so_far, &items[i]);
  }
  so_far->depth--;
  if (!result) {
    rln_object *array;
    const rln_status status = rln_array_create(items, (size_t)count, &array);
    result = adopt(status, array, out_value);
  }
  for (Py_ssize_t i = 0; items && i < count; i++) rln_value_release(&items[i]);
  PyMem_Free(items);
  Py_DECREF(tuple);
  return result;
}

/* Whether the tuple is a relaunch.Shape or a tvm_ffi.Shape. */
static bool is_shape(PyObject *tuple) {
  return !PyTuple_CheckExact(tuple) &&
         (is_ours(tuple, "Shape") || has(tuple, "__tvm_ffi_type_info__"));
}

static int read_by_address(PyObject *object, const char *method, rln_value *out_value) {
  PyObject *address = PyObject_CallMethod(object, method, NULL);
  if (!address) return -1;
  rln_object *held = Py_IS_TYPE(address, &rlnp_cache_type)
                         ? rln_tvm_context(((rlnp_cache *)address)->cache)
                         : PyLong_AsVoidPtr(address);
  if (held && held->type_index == RLN_TYPE_FUNCTION) rlnp_expect_callbacks();
  const int result = PyErr_Occurred() ? -1 : share(held, out_value);
  Py_DECREF(address);
  return result;
}

static int read_tensor(PyObject *object, rln_value *out_value) {
  rlnp_view view;
  const int found = rlnp_view_open(object, &view);
  if (found <= 0) return found;
  rln_object *tensor = rlnp_view_own(&view, object);
  rlnp_view_close(&view);
  return tensor && !adopt(RLN_OK, tensor, out_value) ? 1 : -1;
}

/* 1 if `object` is a number of a kind that is not Python's own, such as NumPy's. */
static int read_number(PyObject *object, rln_value *out_value) {
  PyTypeObject *type = Py_TYPE(object);
  if (rlnp_is_bool(object)) {
    *out_value = (rln_value){.type_index = RLN_TYPE_BOOL, .as.integer = PyObject_IsTrue(object)};
    return 1;
  }
  if (PyIndex_Check(object)) return read_integer(object, out_value) < 0 ? -1 : 1;
  if (!type->tp_as_number || !type->tp_as_number->nb_float || PyComplex_Check(object) ||
      rlnp_ancestor(type, "numpy.complexfloating")) {
    return 0;
  }
  return read_real(object, out_value) < 0 ? -1 : 1;
}

static int read_other(PyObject *object, rln_value *out_value) {
  PyTypeObject *type = Py_TYPE(object);
  if (rlnp_ancestor(type, "relaunch.Device") || !strcmp(type->tp_name, "torch.device")) {
    return read_device(object, out_value);
  }
  if (rlnp_void_pointer_read(object, &out_value->as.pointer)) {
    out_value->type_index = RLN_TYPE_POINTER;
    return 0;
  }
  int found = rlnp_ancestor(type, "tvm_ffi.core.Tensor") ? 0 : read_tensor(object, out_value);
  if (!found) found = read_number(object, out_value);
  if (found) return found < 0 ? -1 : 0;
  if (has(object, "__relaunch_object__")) {
    return read_by_address(object, "__relaunch_object__", out_value);
  }
  if (has(object, "__chandle__")) return read_by_address(object, "__chandle__", out_value);
  if (has(object, "dlpack_device_type")) return read_device(object, out_value);
  if (rlnp_ancestor(type, "numpy.dtype") || !strcmp(type->tp_name, "torch.dtype")) {
    return read_dtype(object, out_value);
  }
  if (has(object, "__cuda_stream__")) return read_stream(object, out_value);
  if (PyCallable_Check(object)) return read_callable(object, out_value);
  PyErr_Format(PyExc_TypeError,
               "cannot pass a value of type %s: pass a number, a str, a tensor, a device, a "
               "c_void_p, a function, or a list of those",
               type->tp_name);
  return -1;
}

static int read_any(PyObject *object, progress *so_far, rln_value *out_value) {
  if (rlnp_value_read_plain(object, out_value)) return 0;
  *out_value = (rln_value){0};
  rln_object *held = rlnp_tensor_object(object);
  if (held || (held = rlnp_object_held(object))) return share(held, out_value);
  if (PyLong_Check(object)) return read_integer(object, out_value);
  if (PyFloat_Check(object)) return read_real(object, out_value);
  if (PyUnicode_Check(object)) return read_string(object, out_value);
  if (PyBytes_Check(object)) return read_bytes(object, out_value);
  if (PyTuple_Check(object) && is_shape(object)) return read_shape(object, out_value);
  if (PyTuple_Check(object) || PyList_Check(object)) return read_array(object, so_far, out_value);
  return read_other(object, out_value);
}

int rlnp_value_read(PyObject *object, rln_value *out_value) {
  return read_any(object, &(progress){0}, out_value);
}

static PyObject *new_array(const rlni_array_object *array) {
  if (Py_EnterRecursiveCall(" while converting an array")) return NULL;
  PyObject *tuple = PyTuple_New(array->count);
  for (int64_t i = 0; tuple && i < array->count; i++) {
    PyObject *item = rlnp_value_new(&array->items[i]);
    PyTuple_SET_ITEM(tuple, i, item);
    if (!item) Py_CLEAR(tuple);
  }
  Py_LeaveRecursiveCall();
  return tuple;
}

static PyObject *new_shape(const rlni_shape_object *shape) {
  if (!value_class("Shape", &shape_class)) return NULL;
  return PyObject_CallFunction(shape_class, "(N)", rlnp_sizes_new(shape->sizes, shape->count));
}

static PyObject *new_pointer(void *pointer) {
  PyObject *class = rlnp_import("ctypes", "c_void_p");
  PyObject *made = class ? PyObject_CallFunction(class, "N", PyLong_FromVoidPtr(pointer)) : NULL;
  Py_XDECREF(class);
  return made;
}

static PyObject *new_string(const rln_value *value) {
  const char *text;
  size_t size;
  const rln_status status = rln_value_to_string(value, &text, &size);
  return status == RLN_OK ? PyUnicode_FromStringAndSize(text, (Py_ssize_t)size)
                          : rlnp_raise(status);
}

/* Converts a value that only borrows its contents, by making an owned copy first. */
static PyObject *new_from_owned(const rln_value *view) {
  rln_value owned;
  const rln_status status = rln_value_own(view, &owned);
  if (status != RLN_OK) return rlnp_raise(status);
  PyObject *made = rlnp_value_new(&owned);
  rln_value_release(&owned);
  return made;
}

PyObject *rlnp_value_new(const rln_value *value) {
  switch (value->type_index) {
    case RLN_TYPE_NONE:
      Py_RETURN_NONE;
    case RLN_TYPE_INT:
      return PyLong_FromLongLong(value->as.integer);
    case RLN_TYPE_BOOL:
      return PyBool_FromLong(value->as.integer != 0);
    case RLN_TYPE_FLOAT:
      return PyFloat_FromDouble(value->as.real);
    case RLN_TYPE_POINTER:
      return new_pointer(value->as.pointer);
    case RLN_TYPE_DTYPE:
      return rlnp_dtype_new(value->as.dtype);
    case RLN_TYPE_DEVICE:
      return rlnp_device_new(value->as.device);
    case RLN_TYPE_TENSOR_POINTER:
    case RLNI_TYPE_BYTES_POINTER:
    case RLNI_TYPE_MOVED_OBJECT:
      return new_from_owned(value);
    case RLN_TYPE_RAW_STRING:
    case RLN_TYPE_SMALL_STRING:
    case RLN_TYPE_STRING:
      return new_string(value);
    case RLNI_TYPE_SMALL_BYTES:
      return PyBytes_FromStringAndSize(value->as.bytes, value->small_length % sizeof value->as);
    case RLNI_TYPE_BYTES: {
      const rlni_bytes bytes = ((const rlni_string_object *)value->as.object)->text;
      return PyBytes_FromStringAndSize(bytes.data, (Py_ssize_t)bytes.size);
    }
    case RLN_TYPE_SHAPE:
      return new_shape((const rlni_shape_object *)value->as.object);
    case RLN_TYPE_TENSOR:
      return rlnp_tensor_new(value->as.object);
    case RLN_TYPE_ARRAY:
      return new_array((const rlni_array_object *)value->as.object);
    default:
      break;
  }
  if (value->type_index < RLN_TYPE_OBJECT) {
    return PyErr_Format(PyExc_TypeError, "a value has the unknown type index %d",
                        value->type_index);
  }
  PyObject *original = rlnp_owned(value->as.object);
  return original ? Py_NewRef(original) : rlnp_object_new(value->as.object);
}
