#include "graphed/stack.h"

#include "graphed/call.h"

/* What a watched run, a driver and the interpreter may need between one call and the next. */
enum { STACK_MARGIN = 256 << 10 };

static _Thread_local struct {
  uintptr_t lowest; /* address of the stack; 1 if that cannot be known */
  size_t margin;
  size_t own_runs, suspended_runs; /* open in this greenlet, and in the others */
  const PyObject *follower;        /* greenlets.py keeps it alive */
} thread;

RLNI_COLD static void measure_stack(void) {
  pthread_attr_t attributes;
  void *lowest;
  size_t size;
  thread.lowest = 1;
  if (pthread_getattr_np(pthread_self(), &attributes)) return;
  if (!pthread_attr_getstack(&attributes, &lowest, &size)) {
    thread.lowest = (uintptr_t)lowest;
    thread.margin = size / 4 < STACK_MARGIN ? size / 4 : STACK_MARGIN;
  }
  pthread_attr_destroy(&attributes);
}

/* Gives greenlet.gettrace, borrowed; or NULL if greenlet has not been imported. */
RLNI_INLINE PyObject *find_gettrace(void) {
  static Py_ssize_t modules_searched;
  static PyObject *modules, *gettrace;
  if (gettrace) return gettrace;
  if (RLNI_UNLIKELY(!modules)) modules = Py_NewRef(PyImport_GetModuleDict());
  if (RLNI_LIKELY(PyDict_GET_SIZE(modules) == modules_searched)) return NULL;
  PyObject *greenlet = PyDict_GetItemString(modules, "greenlet");
  if (!greenlet) modules_searched = PyDict_GET_SIZE(modules);
  if (greenlet && !(gettrace = rlnp_optional_attribute(greenlet, "gettrace"))) PyErr_Clear();
  return gettrace;
}

RLNI_COLD static int follow_switches(void) {
  PyObject *follow = rlnp_import("relaunch._graphed.greenlets", "follow_switches");
  PyObject *follower = follow ? PyObject_CallNoArgs(follow) : NULL;
  thread.follower = follower;
  Py_XDECREF(follower);
  Py_XDECREF(follow);
  return follower ? 0 : -1;
}

int rlnp_stack_check(void) {
  if (RLNI_UNLIKELY(!thread.lowest)) measure_stack();
  if (RLNI_UNLIKELY((uintptr_t)__builtin_frame_address(0) - thread.lowest < thread.margin)) {
    PyErr_SetString(PyExc_RecursionError,
                    "graphed calls are nested too deep for this thread's stack");
    return -1;
  }
  PyObject *gettrace = find_gettrace();
  if (!gettrace) return 0;
  PyObject *tracer = PyObject_CallNoArgs(gettrace);
  if (!tracer) return -1;
  const bool is_followed = tracer == thread.follower;
  Py_DECREF(tracer);
  return is_followed ? 0 : follow_switches();
}

PyObject *rlnp_call_observer(PyObject *observer) {
  thread.own_runs++;
  PyObject *result = PyObject_CallNoArgs(observer);
  thread.own_runs--;
  return result;
}

bool rlnp_has_suspended_run(void) { return thread.suspended_runs; }

/* The pointers lead into the stack of one greenlet, so they are valid only while it runs. */
typedef struct {
  rlnp_call *call;
  rlni_capture *capture;
  struct rlni_frame *frame;
  size_t runs;
} calls;

PyObject *rlnp_exchange_calls(PyObject *Py_UNUSED(module), PyObject *state) {
  const calls left = {rlnp_current_call, rlni_thread.capture, rlni_thread.frame, thread.own_runs};
  calls resumed = {0};
  if (PyBytes_Check(state) && PyBytes_GET_SIZE(state) == sizeof resumed) {
    memcpy(&resumed, PyBytes_AS_STRING(state), sizeof resumed);
  }
  rlnp_current_call = resumed.call;
  rlni_thread.capture = resumed.capture;
  rlni_thread.frame = resumed.frame;
  thread.own_runs = resumed.runs;
  thread.suspended_runs += left.runs - resumed.runs;
  if (resumed.capture) {
    rlni_core.capture_refuse(resumed.capture, RLN_REASON_UNSUPPORTED,
                             RLNI_REFUSE_PERMANENTLY | RLNI_REFUSE_MILDLY,
                             "the function switches to another greenlet, and a replay would not");
  }
  if (!left.call && !left.frame) Py_RETURN_NONE;
  return PyBytes_FromStringAndSize((const char *)&left, sizeof left);
}
