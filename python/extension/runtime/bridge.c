#include "runtime/bridge.h"

#include <string.h>

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#define Py_IsFinalizing _Py_IsFinalizing
#endif

static PyObject *error_class, *not_replayed_class;

bool rlnp_finalizing(void) { return Py_IsFinalizing(); }

/* Gives this thread's state if it holds the GIL. PyGILState_Check cannot be used, because it says
 * yes to every thread once there has been a second interpreter. */
static PyThreadState *attached_state(void) {
  PyThreadState *state = PyThreadState_GetUnchecked();
#if PY_VERSION_HEX < 0x030C0000
  if (state && state != PyGILState_GetThisThreadState()) return NULL;
#endif
  return state;
}

bool rlnp_enter(PyGILState_STATE *out_state) {
  if (Py_IsFinalizing() && !attached_state()) return false;
  *out_state = PyGILState_Ensure();
  return true;
}

void rlnp_leave(PyGILState_STATE state) { PyGILState_Release(state); }

void rlnp_drop(void *object) {
  PyGILState_STATE state;
  if (attached_state()) {
    Py_XDECREF((PyObject *)object);
  } else if (object && rlnp_enter(&state)) {
    Py_DECREF((PyObject *)object);
    rlnp_leave(state);
  }
}

void rlnp_release_object(void *object) { rln_object_release(object); }

static bool expects_callbacks;

void rlnp_expect_callbacks(void) { expects_callbacks = true; }

/* Letting the GIL go costs more than a small kernel, and helps nobody while there is one thread. */
static void *release_gil(bool waits) {
  PyThreadState *state = PyThreadState_GetUnchecked();
#if PY_VERSION_HEX < 0x030C0000
  /* Before 3.12, `state` belongs to whichever thread holds the GIL, which may be about to free
   * it. */
  if (state != PyGILState_GetThisThreadState()) return NULL;
#endif
  if (!state || !(waits || expects_callbacks || state->next || state->prev)) return NULL;
  /* During finalization no other thread can take the GIL, and this one could not get it back. */
  return Py_IsFinalizing() ? NULL : PyEval_SaveThread();
}

static void acquire_gil(void *state) { PyEval_RestoreThread(state); }

static rln_status run_signal_handlers(void) {
  PyGILState_STATE state;
  if (!rlnp_enter(&state)) return rln_set_error(RLN_CANCELLED, NULL, "the interpreter has ended");
  const rln_status status = PyErr_CheckSignals() < 0 ? rlnp_fail() : RLN_OK;
  rlnp_leave(state);
  return status;
}

typedef struct rlnp_holder {
  rln_object header;
  PyObject *object;
  bool was_listed;
  struct rlnp_holder *next, **link; /* `link` is what points to it, or NULL if it is in no list */
} holder;

static void unlist(holder *self) {
  if (self->link && (*self->link = self->next)) self->next->link = self->link;
  self->link = NULL;
}

static void finalize_holder(void *object) {
  holder *self = object;
  PyGILState_STATE state;
  if (self->was_listed && !Py_IsFinalizing() && rlnp_enter(&state)) {
    unlist(self);
    rlnp_leave(state);
  }
  rlnp_drop(self->object);
}

rln_object *rlnp_own_among(PyObject *object, rlnp_holders *holders) {
  holder *self = (holder *)rlnp_own(object);
  if (!self) return NULL;
  self->was_listed = true;
  self->link = &holders->first;
  if ((self->next = holders->first)) self->next->link = &self->next;
  holders->first = self;
  return &self->header;
}

/* Once the interpreter is ending, another thread may free a holder without the GIL. */
int rlnp_holders_traverse(const rlnp_holders *holders, visitproc visit, void *arg) {
  if (Py_IsFinalizing()) return 0;
  for (const holder *each = holders->first; each; each = each->next) Py_VISIT(each->object);
  return 0;
}

void rlnp_holders_leave(rlnp_holders *holders) {
  while (holders->first && !Py_IsFinalizing()) unlist(holders->first);
}

rln_object *rlnp_own(PyObject *object) {
  holder *self = rlni_core.object_new(sizeof *self, RLN_TYPE_OBJECT, finalize_holder);
  if (!self) {
    PyErr_NoMemory();
    return NULL;
  }
  self->object = Py_NewRef(object);
  self->was_listed = false;
  return &self->header;
}

PyObject *rlnp_owned(const rln_object *object) {
  return rlni_core.object_is(object, finalize_holder) ? ((const holder *)object)->object : NULL;
}

static PyObject *take_exception(void) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (value && traceback) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return value;
}

static long integer_attribute(PyObject *object, const char *name) {
  PyObject *attribute = PyObject_GetAttrString(object, name);
  const long value = attribute ? PyLong_AsLong(attribute) : -1;
  Py_XDECREF(attribute);
  PyErr_Clear();
  return value == -1 ? 0 : value;
}

rln_status rlnp_fail(void) {
  PyObject *exception = take_exception();
  if (!exception)
    return rln_set_error(RLN_FUNCTION_ERROR, NULL, "a Python call failed with no exception");
  const bool ordinary = PyErr_GivenExceptionMatches(exception, PyExc_Exception);
  const rln_status status = ordinary ? RLN_FUNCTION_ERROR : RLN_CANCELLED;
  const bool ours = PyErr_GivenExceptionMatches(exception, error_class);
  const long driver_code = ours ? integer_attribute(exception, "driver_code") : 0;
  const char *kind = ours ? "RuntimeError" : Py_TYPE(exception)->tp_name;
  if (strrchr(kind, '.')) kind = strrchr(kind, '.') + 1;
  PyObject *text = PyObject_Str(exception);
  const char *message = text ? PyUnicode_AsUTF8(text) : NULL;
  rln_object *origin = rlnp_own(exception);
  PyErr_Clear();
  rln_set_error(status, kind, message && *message ? message : kind);
  Py_XDECREF(text);
  Py_DECREF(exception);
  rlni_core.set_error_origin(origin, (int32_t)driver_code);
  return status;
}

void rlnp_forget_error(void) { rln_object_release(rlni_core.take_error_origin()); }

/* Makes the built-in exception that `kind` names. Gives NULL, without raising, if the error should
 * be a relaunch.Error instead. */
static PyObject *builtin_exception(PyObject *kind, PyObject *message) {
  PyObject *class = PyDict_GetItem(PyEval_GetBuiltins(), kind);
  if (!class || class == PyExc_RuntimeError || !PyExceptionClass_Check(class)) return NULL;
  PyObject *exception = PyObject_CallOneArg(class, message);
  if (!exception) PyErr_Clear();
  return exception;
}

static int set_reason(PyObject *exception, rln_reason reason) {
  PyObject *class = rlnp_import("relaunch._reasons", "Reason");
  PyObject *member = class ? PyObject_CallFunction(class, "i", reason) : NULL;
  const int status = member ? PyObject_SetAttrString(exception, "reason", member) : -1;
  Py_XDECREF(member);
  Py_XDECREF(class);
  return status;
}

static PyObject *own_exception(rln_status status, PyObject *kind, PyObject *message, int code,
                               rln_reason reason) {
  PyObject *class = status == RLN_NOT_REPLAYED ? not_replayed_class : error_class;
  PyObject *exception = PyObject_CallOneArg(class, message);
  if (!exception) return NULL;
  PyObject *fields = Py_BuildValue("{sisOsi}", "status", status, "kind", kind, "driver_code", code);
  if (!fields || PyObject_SetAttrString(exception, "__dict__", fields) < 0) Py_CLEAR(exception);
  Py_XDECREF(fields);
  if (exception && status == RLN_NOT_REPLAYED && set_reason(exception, reason) < 0)
    Py_CLEAR(exception);
  return exception;
}

PyObject *rlnp_decode(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *rlnp_encode(PyObject *text) {
  return PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
}

int rlnp_write_text(PyObject *text, char *out_text, size_t capacity) {
  PyObject *encoded = rlnp_encode(text);
  if (!encoded) return -1;
  snprintf(out_text, capacity, "%s", PyBytes_AS_STRING(encoded));
  Py_DECREF(encoded);
  return 0;
}

PyObject *rlnp_tuple_of(PyObject *const *items, Py_ssize_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
  return tuple;
}

PyObject *rlnp_raise(rln_status status) {
  /* When TVM-FFI is interrupted, it leaves the exception set in the interpreter. */
  if (status == RLN_CANCELLED && PyErr_Occurred()) return NULL;
  PyErr_Clear();
  const int driver_code = rln_last_driver_code();
  const rln_reason reason = rlni_core.last_error_reason();
  PyObject *kind = rlnp_decode(rln_last_error_kind());
  PyObject *message = kind ? rlnp_decode(rln_last_error()) : NULL;
  rln_object *origin = rlni_core.take_error_origin();
  PyObject *exception = Py_XNewRef(rlnp_owned(origin));
  rln_object_release(origin);
  if (exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
  } else if (message) {
    exception = builtin_exception(kind, message);
    if (!exception) exception = own_exception(status, kind, message, driver_code, reason);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
  }
  Py_XDECREF(kind);
  Py_XDECREF(message);
  return NULL;
}

PyObject *rlnp_import(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  return attribute;
}

PyObject *rlnp_optional_attribute(PyObject *object, const char *name) {
  /* Interned, so that the look-up is cached and gives the type a version tag. */
  PyObject *key = PyUnicode_InternFromString(name);
  PyObject *attribute = key ? PyObject_GetAttr(object, key) : NULL;
  Py_XDECREF(key);
  if (!attribute && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
  return attribute;
}

PyTypeObject *rlnp_ancestor(PyTypeObject *type, const char *name) {
  for (Py_ssize_t i = 0; type->tp_mro && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
    PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
    if ((base->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) && !strcmp(base->tp_name, name)) return base;
  }
  return NULL;
}

bool rlnp_is_bool(PyObject *object) {
  const char *name = Py_TYPE(object)->tp_name;
  return PyBool_Check(object) || !strcmp(name, "numpy.bool") || !strcmp(name, "numpy.bool_");
}

bool rlnp_void_pointer_read(PyObject *object, void **out_pointer) {
  if (!PyObject_CheckBuffer(object) || !rlnp_ancestor(Py_TYPE(object), "_ctypes._SimpleCData")) {
    return false;
  }
  Py_buffer buffer;
  if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) < 0) {
    PyErr_Clear();
    return false;
  }
  const bool is_pointer = buffer.format && strchr(buffer.format, 'P');
  if (is_pointer) memcpy((void *)out_pointer, buffer.buf, sizeof *out_pointer);
  PyBuffer_Release(&buffer);
  return is_pointer;
}

const char *rlnp_text(PyObject *object, const char *what) {
  if (!PyUnicode_Check(object)) {
    PyErr_Format(PyExc_TypeError, "%s must be a str, not %s", what, Py_TYPE(object)->tp_name);
    return NULL;
  }
  Py_ssize_t size;
  const char *text = PyUnicode_AsUTF8AndSize(object, &size);
  if (!text || strlen(text) == (size_t)size) return text;
  PyErr_Format(PyExc_ValueError, "%s must not contain a NUL character", what);
  return NULL;
}

int rlnp_parse(const char *function, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
               const char *const *names, int required, PyObject **out) {
  int total = 0;
  for (; names[total]; total++) out[total] = total < count ? args[total] : NULL;
  if (count > total) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most %d arguments, and got %zd", function, total,
                 count);
    return -1;
  }
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
    PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
    int place = 0;
    while (place < total && PyUnicode_CompareWithASCIIString(keyword, names[place])) place++;
    if (place == total || out[place]) {
      PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", function,
                   place == total ? "an unexpected" : "a second value for", keyword);
      return -1;
    }
    out[place] = args[count + i];
  }
  for (int i = 0; i < required; i++) {
    if (out[i]) continue;
    PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'", function, names[i]);
    return -1;
  }
  return 0;
}

static int create_errors(void) {
  PyObject *fields =
      Py_BuildValue("{sisssi}", "status", 0, "kind", "RuntimeError", "driver_code", 0);
  if (!fields) return -1;
  error_class = PyErr_NewExceptionWithDoc(
      "relaunch.Error",
      "A failure that no built-in exception describes. It has a status, a kind and a driver_code.",
      PyExc_RuntimeError, fields);
  Py_DECREF(fields);
  if (!error_class) return -1;
  not_replayed_class = PyErr_NewExceptionWithDoc(
      "relaunch.NotReplayedError",
      "A strict cache would have had to run the call eagerly. Its `reason` says why.", error_class,
      NULL);
  return not_replayed_class ? 0 : -1;
}

int rlnp_bridge_init(PyObject *module) {
  static const rlni_blocking_hooks hooks = {release_gil, acquire_gil, run_signal_handlers};
  if (!not_replayed_class && create_errors() < 0) return -1;
  rlni_core.set_blocking_hooks(&hooks);
  if (PyModule_AddObjectRef(module, "Error", error_class) < 0) return -1;
  return PyModule_AddObjectRef(module, "NotReplayedError", not_replayed_class);
}
