#include "graphed/parameters.h"

#include "tensor/values.h"

typedef int (*item_reader)(PyObject *storage, PyObject *item, void *out);

/* Reads each item of a tuple into an array that the list `storage` keeps. NULL on failure. */
static void *read_all(PyObject *storage, PyObject *tuple, size_t size, item_reader read) {
  const Py_ssize_t count = PyTuple_Size(tuple);
  PyObject *array =
      count < 0 ? NULL : PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)size);
  const int status = array ? PyList_Append(storage, array) : -1;
  Py_XDECREF(array);
  if (status < 0) return NULL;
  char *items = PyByteArray_AS_STRING(array);
  for (Py_ssize_t i = 0; i < count; i++) {
    if (read(storage, PyTuple_GET_ITEM(tuple, i), items + (size_t)i * size) < 0) return NULL;
  }
  return items;
}

static int read_size(PyObject *Py_UNUSED(storage), PyObject *item, void *out) {
  *(int64_t *)out = PyLong_AsLongLong(item);
  return PyErr_Occurred() ? -1 : 0;
}

static int read_dimension(PyObject *Py_UNUSED(storage), PyObject *item, void *out) {
  rln_bucket_dimension *dimension = out;
  return PyArg_ParseTuple(item, "iy", &dimension->dimension, &dimension->bucket) ? 0 : -1;
}

static int read_bucket(PyObject *storage, PyObject *item, void *out) {
  rln_bucket *bucket = out;
  PyObject *sizes;
  if (!PyArg_ParseTuple(item, "yO!", &bucket->name, &PyTuple_Type, &sizes)) return -1;
  bucket->size_count = (size_t)PyTuple_GET_SIZE(sizes);
  return (bucket->sizes = read_all(storage, sizes, sizeof(int64_t), read_size)) ? 0 : -1;
}

static int read_parameter(PyObject *storage, PyObject *item, void *out) {
  rln_parameter *parameter = out;
  int is_keyword_only, is_rest, is_copied;
  PyObject *padded, *fill;
  if (!PyArg_ParseTuple(item, "ypppO!O", &parameter->name, &is_keyword_only, &is_rest, &is_copied,
                        &PyTuple_Type, &padded, &fill)) {
    return -1;
  }
  parameter->flags = (is_keyword_only ? RLNI_PARAMETER_KEYWORD_ONLY : 0) |
                     (is_rest ? RLNI_PARAMETER_REST : 0) | (is_copied ? RLN_PARAMETER_COPY : 0);
  if (!rlnp_value_read_plain(fill, &parameter->fill)) {
    parameter->fill = (rln_value){.type_index = RLN_TYPE_FLOAT, .as.real = PyFloat_AsDouble(fill)};
    if (PyErr_Occurred()) return -1;
  }
  parameter->padded_count = (uint32_t)PyTuple_GET_SIZE(padded);
  parameter->padded = read_all(storage, padded, sizeof *parameter->padded, read_dimension);
  return parameter->padded ? 0 : -1;
}

PyObject *rlnp_parameters_read(PyObject *parameters, PyObject *buckets, PyObject *trim,
                               rln_cache_options *options) {
  PyObject *storage = PyList_New(0);
  options->parameter_count = (size_t)PyTuple_GET_SIZE(parameters);
  options->bucket_count = (size_t)PyTuple_GET_SIZE(buckets);
  options->trim_count = (size_t)PyTuple_GET_SIZE(trim);
  if (storage &&
      (options->parameters =
           read_all(storage, parameters, sizeof(rln_parameter), read_parameter)) &&
      (options->buckets = read_all(storage, buckets, sizeof(rln_bucket), read_bucket)) &&
      (options->trim = read_all(storage, trim, sizeof(rln_bucket_dimension), read_dimension))) {
    return storage;
  }
  Py_XDECREF(storage);
  return NULL;
}
