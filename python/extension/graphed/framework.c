#include "graphed/framework.h"

#include "graphed/torch_mode.h"
#include "runtime/device.h"

/* Borrowed. Once PyTorch is imported, any function on CUDA may be running its operations. */
static int find_framework(const rlnp_call *call, PyObject **out_framework) {
  static PyObject *torch, *torch_name;
  *out_framework = call->arguments.framework;
  if (*out_framework) return 0;
  if (!torch) {
    if (!torch_name && !(torch_name = PyUnicode_InternFromString("torch"))) return -1;
    PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), torch_name);
    if (!module || module == Py_None) return 0;
    if (!(torch = rlnp_import("relaunch._adapters.torch.adapter", "ADAPTER"))) return -1;
  }
  *out_framework = torch;
  return 0;
}

static PyObject *ask(const rlnp_call *call, PyObject *framework) {
  static PyObject *method;
  if (!method && !(method = PyUnicode_InternFromString("enter"))) return NULL;
  PyObject *values = call->arguments.framework_values;
  PyObject *args[] = {framework,
                      call->device.type ? rlnp_device_new(call->device) : Py_NewRef(Py_None),
                      values ? Py_NewRef(values) : PyList_New(0)};
  PyObject *answer = args[1] && args[2] ? PyObject_VectorcallMethod(method, args, 3, NULL) : NULL;
  Py_XDECREF(args[1]);
  Py_XDECREF(args[2]);
  return answer;
}

static int accept(rlnp_call *call, PyObject *framework, rln_stream stream, PyObject *mode) {
  call->framework = Py_NewRef(framework);
  if (rlnp_arguments_add_implicit(&call->arguments, RLNI_IMPLICIT_MODE, mode) < 0) return -1;
  if (stream == rln_stream_current(call->device)) return 0;
  const rln_status status = rln_scope_begin(call, call->device, stream);
  call->has_scope = status == RLN_OK;
  return call->has_scope || rlnp_raise(status) ? 0 : -1;
}

/* The answer is None, a Refusal of two fields, or a device, a stream and a mode. */
static int follow(rlnp_call *call, PyObject *framework, PyObject *answer) {
  if (answer == Py_None) return 0;
  if (PyTuple_GET_SIZE(answer) == 2) {
    Py_XSETREF(call->arguments.refusal, Py_NewRef(answer));
    return 0;
  }
  rln_stream stream = PyLong_AsVoidPtr(PyTuple_GET_ITEM(answer, 1));
  if (PyErr_Occurred() || rlnp_device_read(PyTuple_GET_ITEM(answer, 0), &call->device) < 0)
    return -1;
  return accept(call, framework, stream, PyTuple_GET_ITEM(answer, 2));
}

int rlnp_enter_framework(rlnp_call *call) {
  PyObject *framework;
  if (find_framework(call, &framework) < 0) return -1;
  if (!framework) return 0;
  rln_stream stream;
  long mode;
  const int known =
      rlnp_torch_mode(framework, call->device, call->arguments.framework_values, &stream, &mode);
  PyObject *answer = known < 0 ? NULL : known ? PyLong_FromLong(mode) : ask(call, framework);
  if (!answer) return -1;
  const int status =
      known ? accept(call, framework, stream, answer) : follow(call, framework, answer);
  Py_DECREF(answer);
  return status;
}
