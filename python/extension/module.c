/* relaunch._core, and what it offers of the process as a whole. */
#include <dlfcn.h>

#include "graphed/graphed.h"
#include "graphed/tvm.h"
#include "runtime/device.h"
#include "runtime/stream.h"
#include "tensor/function.h"
#include "tensor/tensor.h"

RLNI_DEFINE_THREAD_OFFSET

static PyObject *library_path(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  Dl_info where;
  if (dladdr(rln_version(), &where)) return PyUnicode_DecodeFSDefault(where.dli_fname);
  return PyErr_Format(PyExc_OSError, "the loader does not know where librelaunch is");
}

static PyObject *check(PyObject *module, PyObject *args) {
  (void)module;
  int status;
  return PyArg_ParseTuple(args, "i", &status) ? rlnp_none_or_raise(status) : NULL;
}

static PyObject *attach(PyObject *module, PyObject *path) {
  (void)module;
  PyObject *encoded;
  if (!PyUnicode_FSConverter(path, (void *)&encoded)) return NULL;
  const rln_status status = rln_tvm_attach(PyBytes_AS_STRING(encoded));
  Py_DECREF(encoded);
  return rlnp_none_or_raise(status);
}

static PyObject *attached(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  const char *path = rln_tvm_attached();
  return path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

static PyObject *device_names(PyObject *module, PyObject *kind) {
  (void)module;
  rln_device device;
  if (rlnp_device_read(kind, &device) < 0) return NULL;
  int32_t count;
  rln_status status = rln_device_count(device.type, &count);
  if (status != RLN_OK) return rlnp_raise(status);
  PyObject *names = PyList_New(0);
  for (device.id = 0; names && device.id < count; device.id++) {
    char text[256];
    status = rln_device_name(device, text, sizeof text);
    PyObject *name = status == RLN_OK ? PyUnicode_DecodeFSDefault(text) : rlnp_raise(status);
    if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
    Py_XDECREF(name);
  }
  return names;
}

/* A program that has not imported logging has no handler, so we need not import it either. */
static void log_to_python(void *context, int32_t level, const char *message) {
  (void)context;
  PyGILState_STATE state;
  if (rlnp_finalizing() || !rlnp_enter(&state)) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject *logging = Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), "logging"));
  PyObject *log = logging ? rlnp_import("relaunch._log", "log") : NULL;
  Py_XDECREF(log ? PyObject_CallFunction(log, "iy", level, message) : NULL);
  if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyErr_SetInterrupt();
  } else if (PyErr_Occurred()) {
    PyErr_WriteUnraisable(log);
  }
  Py_XDECREF(log);
  Py_XDECREF(logging);
  PyErr_Restore(type, value, traceback);
  rlnp_leave(state);
}

static PyObject *ambient_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return rlnp_device_new(rlni_core.ambient_device());
}

static PyMethodDef functions[] = {
    {"_ambient_device", ambient_device, METH_NOARGS, "The current CUDA context's, else the CPU."},
    {"_library_path", library_path, METH_NOARGS, "The librelaunch that this process has loaded."},
    {"_check", check, METH_VARARGS, "Raises this thread's last error, unless the status is 0."},
    {"_attach", attach, METH_O, "Makes the stream table of this libtvm_ffi.so ours."},
    {"attached_tvm_ffi", attached, METH_NOARGS,
     "attached_tvm_ffi()\n--\n\nThe libtvm_ffi.so whose stream table we share, or None."},
    {"device_names", device_names, METH_O,
     "device_names(device_type, /)\n--\n\n"
     "The name of each device of a type, such as 'cuda'. Raises Error if it has no driver."},
    {0},
};

static int initialize(PyObject *module) {
  /* Python 3.12 refuses only the isolated ones by itself. In any, our callbacks would wait for a
   * GIL that the thread already has. */
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(
        PyExc_ImportError,
        "relaunch cannot be imported in a subinterpreter, since its state belongs to the whole "
        "process: use the main interpreter (in mod_wsgi, WSGIApplicationGroup %{GLOBAL})");
    return -1;
  }
  static int (*const parts[])(PyObject *) = {
      rlnp_bridge_init,  rlnp_device_init,   rlnp_scope_init,    rlnp_stream_init,
      rlnp_tensor_init,  rlnp_transfer_init, rlnp_function_init, rlnp_sources_init,
      rlnp_graphed_init, rlnp_tvm_init,
  };
  for (size_t i = 0; i < RLNI_COUNT(parts); i++) {
    if (parts[i](module) < 0) return -1;
  }
  rln_set_log_callback(log_to_python, NULL);
  return PyModule_AddStringConstant(module, "__version__", rln_version());
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, (void *)initialize},
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "relaunch._core",
    .m_doc = "The C part of relaunch.",
    .m_methods = functions,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
