#include "graphed/dynamo.h"

static PyObject *set_callback;

PyObject *rlnp_dynamo_pause(void) {
  if (!set_callback) {
    /* A debugger may be what evaluates the frames. */
    if (!PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo")) Py_RETURN_NONE;
    set_callback = rlnp_import("torch._C._dynamo.eval_frame", "set_eval_frame");
  }
  return set_callback ? PyObject_CallOneArg(set_callback, Py_None) : NULL;
}

void rlnp_dynamo_resume(PyObject *paused) {
  if (paused != Py_None) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallOneArg(set_callback, paused));
    PyErr_Restore(type, error, traceback);
  }
  Py_DECREF(paused);
}
