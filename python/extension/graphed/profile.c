#include "graphed/profile.h"

#include <frameobject.h> /* Python.h leaves it out before CPython 3.11. */

enum { NATIVE_NAMES, PYTHON_NAMES, REPORT, CHAINED, SETTINGS };
enum { FRAME, EVENT, CALLEE, HOOK_ARGUMENTS };

static int has_name(PyObject *names, PyObject *callee) {
  PyObject *name = PyCFunction_Check(callee)
                       ? PyUnicode_FromString(((PyCFunctionObject *)callee)->m_ml->ml_name)
                       : PyObject_GetAttrString(callee, "__name__");
  const int found = name ? PySet_Contains(names, name) : -1;
  Py_XDECREF(name);
  return found;
}

static int is_wanted(PyObject *settings, PyObject *const *args) {
  if (!PyUnicode_CompareWithASCIIString(args[EVENT], "c_call")) {
    return has_name(PyTuple_GET_ITEM(settings, NATIVE_NAMES), args[CALLEE]);
  }
  if (PyUnicode_CompareWithASCIIString(args[EVENT], "call")) return 0;
  PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)args[FRAME]);
  const int found = PySet_Contains(PyTuple_GET_ITEM(settings, PYTHON_NAMES), code->co_name);
  Py_DECREF(code);
  return found;
}

static PyObject *hook(PyObject *settings, PyObject *const *args, Py_ssize_t count) {
  if (count != HOOK_ARGUMENTS || !PyFrame_Check(args[FRAME]) || !PyUnicode_Check(args[EVENT])) {
    return PyErr_Format(PyExc_TypeError, "a profile hook takes a frame, an event and a value");
  }
  PyObject *chained = PyTuple_GET_ITEM(settings, CHAINED);
  if (chained != Py_None) {
    PyObject *done = PyObject_Vectorcall(chained, args, HOOK_ARGUMENTS, NULL);
    if (!done) return NULL;
    Py_DECREF(done);
  }
  const int wanted = is_wanted(settings, args);
  if (wanted <= 0) return wanted ? NULL : Py_NewRef(Py_None);
  return PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(settings, REPORT), args[FRAME], args[CALLEE],
                                      NULL);
}

static PyObject *new_hook(PyObject *Py_UNUSED(module), PyObject *settings) {
  static PyMethodDef definition = {"hook", RLNP_METHOD(hook), METH_FASTCALL, NULL};
  if (PyTuple_GET_SIZE(settings) != SETTINGS) {
    return PyErr_Format(PyExc_TypeError, "give two sets of names, a function and a hook or None");
  }
  return PyCFunction_New(&definition, settings);
}

static PyObject *call_untraced(PyObject *Py_UNUSED(module), PyObject *const *args,
                               Py_ssize_t count) {
  if (!count) return PyErr_Format(PyExc_TypeError, "give a function and its arguments");
  PyThreadState *thread = PyThreadState_Get();
#if PY_VERSION_HEX < 0x030b0000
  const int was_tracing = thread->cframe->use_tracing;
  thread->tracing++;
  thread->cframe->use_tracing = 0;
  PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, NULL);
  thread->tracing--;
  thread->cframe->use_tracing = was_tracing;
#else
  PyThreadState_EnterTracing(thread);
  PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, NULL);
  PyThreadState_LeaveTracing(thread);
#endif
  return result;
}

int rlnp_profile_init(PyObject *module) {
  static PyMethodDef functions[] = {
      {"_profile_hook", new_hook, METH_VARARGS,
       "A profile hook that reports the frame and the callee of each call that has one of the "
       "names. For a function in Python the frame is its own, and the callee is None."},
      {"_call_untraced", RLNP_METHOD(call_untraced), METH_FASTCALL,
       "Calls a function at full speed, unseen by the guards and by any hook."},
      {0}};
  return PyModule_AddFunctions(module, functions);
}
