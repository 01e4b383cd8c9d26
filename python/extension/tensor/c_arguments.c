#include "tensor/c_arguments.h"

#include "tensor/values.h"

static int read_complex(PyObject *object, rln_value *out_value) {
  const Py_complex number = PyComplex_AsCComplex(object);
  if (PyErr_Occurred()) return -1;
  const rln_value parts[] = {{.type_index = RLN_TYPE_FLOAT, .as.real = number.real},
                             {.type_index = RLN_TYPE_FLOAT, .as.real = number.imag}};
  rln_object *array;
  const rln_status status = rln_array_create(parts, 2, &array);
  *out_value = rlni_object_value(array);
  return status == RLN_OK || rlnp_raise(status) ? 0 : -1;
}

static int read_unsigned(PyObject *object, rln_value *out_value) {
  PyObject *integer = PyNumber_Index(object);
  if (!integer) return -1;
  int sign;
  *out_value = (rln_value){.type_index = RLN_TYPE_INT,
                           .as.integer = PyLong_AsLongLongAndOverflow(integer, &sign)};
  if (sign) {
    out_value->small_length = RLN_INT_IS_UNSIGNED;
    out_value->as.integer = (int64_t)PyLong_AsUnsignedLongLong(integer);
  }
  Py_DECREF(integer);
  if (!PyErr_Occurred()) return 0;
  PyErr_SetString(PyExc_OverflowError, "a uint64 must be from 0 to 2**64 - 1");
  return -1;
}

static int read_structs(PyObject *object, Py_ssize_t size, rlnp_view *out_view) {
  const int found = rlnp_view_open_structs(object, out_view);
  if (found <= 0) return found;
  const Py_ssize_t given = out_view->tensor.shape[out_view->tensor.ndim - 1];
  if (!size || size == given) return 1;
  rlnp_view_close(out_view);
  PyErr_Format(PyExc_TypeError, "the kernel's struct has %zd bytes, and this one has %zd", size,
               given);
  return -1;
}

int rlnp_c_argument_read(const rln_object *function, PyObject *struct_sizes, int32_t index,
                         PyObject *object, rlnp_view *out_view, rln_value *out_value) {
  const rlni_signature *signature =
      rlni_core.is_kernel(function) ? rlni_core.kernel_signature(function) : NULL;
  const rlni_parameter *parameter =
      signature && index < signature->count ? &signature->parameters[index] : NULL;
  if (parameter && parameter->is_pointer && !parameter->dtype.bits) {
    const bool is_sized = struct_sizes && index < PyTuple_GET_SIZE(struct_sizes);
    const Py_ssize_t size = is_sized ? PyLong_AsSsize_t(PyTuple_GET_ITEM(struct_sizes, index)) : 0;
    const int found = read_structs(object, size, out_view);
    if (found) return found;
  }
  if (PyErr_Occurred()) return -1;
  if (parameter && !parameter->is_pointer) {
    const rln_dtype dtype = parameter->dtype;
    if (dtype.code == RLN_DTYPE_COMPLEX) return read_complex(object, out_value);
    if (dtype.code == RLN_DTYPE_UINT && dtype.bits == 64 && PyIndex_Check(object)) {
      return read_unsigned(object, out_value);
    }
  }
  return rlnp_value_read(object, out_value);
}
