#include "graphed/torch_mode.h"

enum { FRAMEWORK, GRAD_IS_ENABLED, IN_INFERENCE_MODE, IN_ANY_AUTOCAST, CURRENT_STREAM, GIVEN };
enum { MODE_GRAD, MODE_NO_GRAD, MODE_INFERENCE }; /* as in the adapter's `enter` */

static PyObject *given, *requires_grad;

PyObject *rlnp_torch_mode_use(PyObject *Py_UNUSED(module), PyObject *functions) {
  if (PyTuple_GET_SIZE(functions) != GIVEN) {
    return PyErr_Format(PyExc_TypeError, "give the framework and four functions");
  }
  if (!requires_grad && !(requires_grad = PyUnicode_InternFromString("requires_grad"))) return NULL;
  if (!given) given = Py_NewRef(functions);
  Py_RETURN_NONE;
}

/* Takes a bool; -1 for NULL. */
static int truth(PyObject *answer) {
  const int is_true = answer ? answer == Py_True : -1;
  Py_XDECREF(answer);
  return is_true;
}

static int ask(int question) {
  return truth(PyObject_CallNoArgs(PyTuple_GET_ITEM(given, question)));
}

int rlnp_torch_mode(PyObject *framework, rln_device device, PyObject *tensors,
                    rln_stream *out_stream, long *out_mode) {
  if (!given || framework != PyTuple_GET_ITEM(given, FRAMEWORK) ||
      !rlni_device_has(device, RLNI_DEVICE_HAS_CUDA_STREAMS)) {
    return 0;
  }
  const int grad = ask(GRAD_IS_ENABLED);
  const int inference = grad ? grad < 0 ? -1 : 0 : ask(IN_INFERENCE_MODE);
  int unusual = inference < 0 ? -1 : ask(IN_ANY_AUTOCAST);
  for (Py_ssize_t i = 0; !unusual && grad && tensors && i < PyList_GET_SIZE(tensors); i++) {
    unusual = truth(PyObject_GetAttr(PyList_GET_ITEM(tensors, i), requires_grad));
  }
  if (unusual) return unusual < 0 ? -1 : 0;
  *out_mode = grad ? MODE_GRAD : inference ? MODE_INFERENCE : MODE_NO_GRAD;

  PyObject *index = PyLong_FromLong(device.id);
  PyObject *handle =
      index ? PyObject_CallOneArg(PyTuple_GET_ITEM(given, CURRENT_STREAM), index) : NULL;
  Py_XDECREF(index);
  if (!handle) return -1;
  rln_stream stream = PyLong_AsVoidPtr(handle);
  Py_DECREF(handle);
  *out_stream = stream ? stream : rln_stream_current(device);
  return PyErr_Occurred() ? -1 : 1;
}
