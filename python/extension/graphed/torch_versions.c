#include "graphed/torch_versions.h"

/* It takes a reference to an at::Tensor, which is nothing but a pointer. */
typedef void (*bump_version)(void *const *tensor);

PyObject *rlnp_bump_versions(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  if (count != 3 || !PyBytes_CheckExact(args[1])) {
    return PyErr_Format(PyExc_TypeError, "give an address, bytes, and the tensors' owner");
  }
  const bump_version bump = (bump_version)PyLong_AsVoidPtr(args[0]);
  if (PyErr_Occurred()) return NULL;
  void *const *tensors = (void *const *)PyBytes_AS_STRING(args[1]);
  const size_t tensor_count = (size_t)PyBytes_GET_SIZE(args[1]) / sizeof *tensors;
  for (size_t i = 0; i < tensor_count; i++) bump(&tensors[i]);
  Py_RETURN_NONE;
}
