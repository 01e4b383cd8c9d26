#include "tracer.h"

#include <structmember.h>

#include "frames.h"
#include "graphed/stack.h"
#include "tensor/function.h"
#include "tensor/view.h"

/* When a probe calls the listener. These are the values of Filter, in guards/bytecode.py. */
typedef enum {
  ALWAYS,
  ONCE_FOR_GLOBALS,
  ONCE_FOR_OPERAND,
  ONCE_FOR_OWNER, /* Once for each known object, and once for each type of the others. */
  IF_KNOWN,       /* An array passes too, since it may be a view of one that is known. */
  IF_KNOWN_OR_CONTAINER,
  IF_NOT_FOLLOWED, /* The first operand is about to be called. */
  IF_AWAITED
} filter;
enum { PROBE_METHOD, PROBE_FILTER, PROBE_SLOTS, PROBE_ARGUMENT };
enum { FIXED_ARGUMENTS = 3, INLINE_ARGUMENTS = 16 }; /* The listener, the frame and an argument. */

typedef struct tracer {
  PyObject ob_base;
  struct tracer *next; /* It is told of the same code, for as long as this one is running. */
  PyObject *listener;
  PyObject *known;     /* A dict whose keys are the ids of the objects from outside the run. */
  PyObject *tables;    /* The listener's answer for each code object's id. */
  PyObject *seen;      /* The probes, each with an address, that need not be reported again. */
  PyObject *last_code; /* Borrowed, like its table. The listener keeps the code objects. */
  PyObject *last_table;
  PyFrameObject *hider; /* Nothing is followed until this frame ends. */
  char paused, awaiting, complete;
} tracer;

static _Thread_local tracer *current;
static _Thread_local size_t open_runs;

/* The thread's tracer, if it is following the code that runs now. */
static tracer *active(void) {
  tracer *self = current;
  if (!self || self->paused || rlnp_has_suspended_run()) return NULL;
  if (self->hider && rlnp_frame_has_ended(self->hider)) Py_CLEAR(self->hider);
  return self->hider ? NULL : self;
}

/* Borrowed. It is NULL if the address is not a key, and then there may be an exception. */
static PyObject *find_address(PyObject *dict, const void *address) {
  PyObject *key = PyLong_FromVoidPtr((void *)address);
  PyObject *found = key ? PyDict_GetItemWithError(dict, key) : NULL;
  Py_XDECREF(key);
  return found;
}

static bool is_known(const tracer *self, PyObject *object) {
  return find_address(self->known, object) != NULL;
}

static bool is_first_time(const tracer *self, PyObject *probe, const void *address) {
  const void *const pair[] = {probe, address};
  PyObject *key = PyBytes_FromStringAndSize((const char *)pair, sizeof pair);
  const Py_ssize_t before = PySet_GET_SIZE(self->seen);
  const bool added = key && PySet_Add(self->seen, key) == 0 && PySet_GET_SIZE(self->seen) > before;
  Py_XDECREF(key);
  return added;
}

static bool is_container(PyObject *object) {
  return PyTuple_Check(object) || PyList_Check(object) || PyDict_Check(object);
}

/* A scalar of NumPy's has a buffer too, but cannot be changed through it. */
static bool is_array(PyObject *object) {
  return PyObject_CheckBuffer(object) && PySequence_Check(object) && !PyBytes_Check(object);
}

static bool is_followed_function(const tracer *self, PyObject *callable) {
  if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
  if (!PyFunction_Check(callable)) return false;
  PyObject *table = find_address(self->tables, PyFunction_GET_CODE(callable));
  return table && PyTuple_CheckExact(table);
}

static bool is_scalar(PyObject *object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyUnicode_CheckExact(object) ||
         PyBool_Check(object) || object == Py_None;
}

/* Whether the listener could learn anything from this call that it does not know yet. */
static bool is_new_call(const tracer *self, PyObject *probe, PyObject *const *operands,
                        Py_ssize_t count) {
  PyObject *callee = operands[0];
  bool has_container = false, has_only_scalars = true;
  for (Py_ssize_t i = 1; i < count; i++) {
    has_container |= is_container(operands[i]) || rlnp_may_have_interface(operands[i]);
    has_only_scalars &= is_scalar(operands[i]);
  }
  /* A kernel shows the capture its tensors by itself. */
  if (rlnp_object_held(callee)) return has_container;
  PyObject *owner = PyCFunction_CheckExact(callee) ? PyCFunction_GET_SELF(callee) : NULL;
  const bool is_function = owner && PyModule_CheckExact(owner);
  if (is_function && count == 2 && PyModule_GetDict(owner) == PyEval_GetBuiltins() &&
      !strcmp(((PyCFunctionObject *)callee)->m_ml->ml_name, "len")) {
    return is_known(self, operands[1]) && is_first_time(self, probe, operands[1]);
  }
  const bool is_static_type =
      PyType_Check(callee) && !PyType_HasFeature((PyTypeObject *)callee, Py_TPFLAGS_HEAPTYPE);
  if (has_only_scalars && (is_function || is_static_type))
    return is_first_time(self, probe, callee);
  return !is_followed_function(self, callee);
}

static bool passes(const tracer *self, PyObject *probe, PyFrameObject *frame,
                   PyObject *const *operands, Py_ssize_t count) {
  const filter when = (filter)PyLong_AsLong(PyTuple_GET_ITEM(probe, PROBE_FILTER));
  if (when == ONCE_FOR_GLOBALS) return is_first_time(self, probe, rlnp_frame_globals(frame));
  if (!count) return false;
  PyObject *first = operands[0];
  switch (when) {
    case ONCE_FOR_OPERAND:
      return is_first_time(self, probe, first);
    case ONCE_FOR_OWNER: {
      if (Py_IS_TYPE(first, &PySuper_Type)) return true;
      const bool by_itself = PyType_Check(first) || PyModule_Check(first) || is_known(self, first);
      /* The second byte of a type cannot be mistaken for the type as an object. */
      return is_first_time(self, probe, by_itself ? (char *)first : (char *)Py_TYPE(first) + 1);
    }
    case IF_KNOWN:
    case IF_KNOWN_OR_CONTAINER:
      for (Py_ssize_t i = 0; i < count; i++) {
        const bool may_nest = when != IF_KNOWN && is_container(operands[i]);
        if (may_nest || is_array(operands[i]) || is_known(self, operands[i])) {
          return true;
        }
      }
      return false;
    case IF_NOT_FOLLOWED:
      return is_new_call(self, probe, operands, count);
    case IF_AWAITED:
      return self->awaiting;
    default:
      return true;
  }
}

/* torch.compile replaces the function that evaluates frames, and would compile the listener. */
static PyObject *call_listener(PyObject *method, PyObject *const *args, size_t count) {
  PyInterpreterState *interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction evaluate = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  const bool is_replaced = evaluate != _PyEval_EvalFrameDefault;
  if (is_replaced) _PyInterpreterState_SetEvalFrameFunc(interpreter, _PyEval_EvalFrameDefault);
  PyObject *result = PyObject_VectorcallMethod(method, args, count, NULL);
  if (is_replaced) _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
  return result;
}

static PyObject *ask_listener(const tracer *self, const char *name, PyObject *first,
                              PyObject *second) {
  PyObject *method = PyUnicode_InternFromString(name), *args[] = {self->listener, first, second};
  PyObject *result = method ? call_listener(method, args, second ? 3 : 2) : NULL;
  Py_XDECREF(method);
  return result;
}

/* The listener decides whether its own error ends the run, as Ctrl-C does, or only the trace. */
RLNI_COLD static int report_failure(tracer *self) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  self->complete = false;
  /* With the stack this full, the listener could not be asked either. */
  PyObject *done = PyErr_GivenExceptionMatches(type, PyExc_RecursionError)
                       ? Py_NewRef(Py_None)
                       : ask_listener(self, "failed", error, NULL);
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  Py_XDECREF(done);
  return done ? 0 : -1;
}

static int run_probe(tracer *self, PyObject *probe, PyFrameObject *frame) {
  PyObject *slots = PyTuple_GET_ITEM(probe, PROBE_SLOTS), *inline_args[INLINE_ARGUMENTS];
  const size_t room = FIXED_ARGUMENTS + (size_t)PyTuple_GET_SIZE(slots);
  PyObject **args = room <= INLINE_ARGUMENTS ? inline_args : PyMem_New(PyObject *, room);
  if (!args) return PyErr_NoMemory() ? 0 : -1;
  args[0] = self->listener;
  args[1] = (PyObject *)frame;
  args[2] = PyTuple_GET_ITEM(probe, PROBE_ARGUMENT);
  Py_ssize_t count = FIXED_ARGUMENTS;
  /* A call has an empty slot where a method would have its object. */
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(slots); i++) {
    args[count] = rlnp_frame_slot(frame, PyLong_AsSsize_t(PyTuple_GET_ITEM(slots, i)));
    count += args[count] != NULL;
  }
  if (passes(self, probe, frame, args + FIXED_ARGUMENTS, count - FIXED_ARGUMENTS) &&
      !PyErr_Occurred()) {
    PyObject *method = PyTuple_GET_ITEM(probe, PROBE_METHOD);
    Py_XDECREF(call_listener(method, args, (size_t)count));
  }
  if (args != inline_args) PyMem_Free((void *)args);
  return PyErr_Occurred() ? report_failure(self) : 0;
}

/* Borrowed. It is a tuple of each instruction's probes, or None for code that is not followed, or
 * False if the code that it calls is not followed either. NULL on failure. */
static PyObject *table_of(tracer *self, PyFrameObject *frame, PyObject *code) {
  if (code == self->last_code) return self->last_table;
  PyObject *table = find_address(self->tables, code);
  if (!table && !PyErr_Occurred()) {
    PyObject *function = rlnp_frame_function(frame);
    PyObject *key = PyLong_FromVoidPtr(code);
    table =
        key ? ask_listener(self, "enter", (PyObject *)frame, function ? function : Py_None) : NULL;
    if (table && PyDict_SetItem(self->tables, key, table) < 0) Py_CLEAR(table);
    Py_XDECREF(table);
    Py_XDECREF(key);
  }
  if (table) {
    self->last_code = code;
    self->last_table = table;
  }
  return table;
}

/* 1 if the frame's instructions are followed. */
static int on_start(tracer *self, PyFrameObject *frame, PyObject *code) {
  for (tracer *each = self->next; each; each = each->next) {
    if (!each->paused && !table_of(each, frame, code) && report_failure(each) < 0) return -1;
  }
  PyObject *table = table_of(self, frame, code);
  if (!table) return report_failure(self);
  if (table == Py_False) Py_XSETREF(self->hider, (PyFrameObject *)Py_NewRef(frame));
  return PyTuple_CheckExact(table);
}

static int run_probes(tracer *self, PyFrameObject *frame, PyObject *code, Py_ssize_t index) {
  PyObject *table = table_of(self, frame, code);
  if (!table) return report_failure(self);
  if (!PyTuple_CheckExact(table) || (size_t)index >= (size_t)PyTuple_GET_SIZE(table)) return 0;
  PyObject *probes = PyTuple_GET_ITEM(table, index);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(probes); i++) {
    if (run_probe(self, PyTuple_GET_ITEM(probes, i), frame) < 0) return -1;
  }
  return 0;
}

static int on_instruction(tracer *self, PyFrameObject *frame, PyObject *code, Py_ssize_t index) {
  for (; self; self = self->next) {
    if (!self->paused && run_probes(self, frame, code, index) < 0) return -1;
  }
  return 0;
}

PyObject *rlnp_tracer_on_start(PyObject *Py_UNUSED(module), PyObject *const *args,
                               Py_ssize_t count) {
  tracer *self = active();
  PyFrameObject *frame = self && count == 2 ? PyEval_GetFrame() : NULL;
  return frame && on_start(self, frame, args[0]) < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *rlnp_tracer_on_instruction(PyObject *Py_UNUSED(module), PyObject *const *args,
                                     Py_ssize_t count) {
  tracer *self = active();
  PyFrameObject *frame = self && count == 2 ? PyEval_GetFrame() : NULL;
  const bool failed = frame && on_instruction(self, frame, args[0], PyLong_AsLong(args[1]) / 2) < 0;
  return failed ? NULL : Py_NewRef(Py_None);
}

#if PY_VERSION_HEX < 0x030c0000
/* A debugger's or a coverage tool's trace function goes on getting its events through ours. */
static _Thread_local Py_tracefunc chained;

static int on_event(PyObject *object, PyFrameObject *frame, int what, PyObject *argument) {
  if (what == PyTrace_RETURN) rlnp_frame_trace_instructions(frame, false);
  tracer *self = what == PyTrace_CALL || what == PyTrace_OPCODE ? active() : NULL;
  if (self) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    const int status = what == PyTrace_CALL
                           ? on_start(self, frame, code)
                           : on_instruction(self, frame, code, rlnp_frame_instruction(frame));
    Py_DECREF(code);
    if (status < 0) return -1;
    if (status) rlnp_frame_trace_instructions(frame, true);
  }
  return chained && what != PyTrace_OPCODE ? chained(object, frame, what, argument) : 0;
}

static bool is_installed(void) { return PyThreadState_Get()->c_tracefunc == on_event; }

/* The trace object stays, so that sys.gettrace gives what it gave before. */
static void set_trace_function(Py_tracefunc function) {
  PyObject *type, *error, *traceback, *object = Py_XNewRef(PyThreadState_Get()->c_traceobj);
  PyErr_Fetch(&type, &error, &traceback);
  PyEval_SetTrace(function, object);
  PyErr_Restore(type, error, traceback);
  Py_XDECREF(object);
}

static void install(void) {
  if (is_installed()) return;
  chained = PyThreadState_Get()->c_tracefunc;
  set_trace_function(on_event);
}

static void uninstall(void) {
  if (is_installed()) set_trace_function(chained);
}
#else
static bool is_installed(void) { return true; }
static void install(void) {}
static void uninstall(void) {}
#endif

static PyObject *run(PyObject *object, PyObject *function) {
  tracer *self = (tracer *)object, *outer = current;
  /* The interpreter reports nothing about the code that a debugger's prompt runs. */
  self->complete = RLNP_KNOWS_FRAMES && !PyThreadState_Get()->tracing;
  if (!self->complete) return PyObject_CallNoArgs(function);
  current = (tracer *)Py_NewRef(object);
  open_runs++;
  install();
  PyObject *value = PyObject_CallNoArgs(function);
  /* The function may have set a trace function, or switched greenlets where that is not followed.
   */
  if (!is_installed() || current != self) self->complete = false;
  self->paused = true;
  Py_CLEAR(self->hider);
  Py_XSETREF(current, outer);
  if (!--open_runs) {
    Py_CLEAR(current);
    uninstall();
  }
  return value;
}

static PyObject *run_with(PyObject *object, PyObject *args) {
  tracer *self = (tracer *)object, *other;
  PyObject *function;
  if (!PyArg_ParseTuple(args, "O!O", &rlnp_tracer_type, &other, &function)) return NULL;
  const char was_paused = self->paused;
  other->complete = true;
  other->next = self->next;
  self->next = other;
  self->paused = false;
  PyObject *value = PyObject_CallNoArgs(function);
  self->paused = was_paused;
  self->next = other->next;
  other->next = NULL;
  return value;
}

static PyObject *report_again(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return PySet_Clear(((tracer *)self)->seen) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *tracer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *listener, *known;
  if (!PyArg_ParseTuple(args, "OO!", &listener, &PyDict_Type, &known)) return NULL;
  tracer *self = (tracer *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->listener = Py_NewRef(listener);
  self->known = Py_NewRef(known);
  if (!(self->tables = PyDict_New()) || !(self->seen = PySet_New(NULL))) Py_CLEAR(self);
  return (PyObject *)self;
}

static void tracer_dealloc(PyObject *object) {
  tracer *self = (tracer *)object;
  Py_XDECREF(self->listener);
  Py_XDECREF(self->known);
  Py_XDECREF(self->tables);
  Py_XDECREF(self->seen);
  Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {{"run", run, METH_O, NULL},
                                {"run_with", run_with, METH_VARARGS, NULL},
                                {"report_again", report_again, METH_NOARGS, NULL},
                                {0}};

static PyMemberDef members[] = {{"paused", T_BOOL, offsetof(tracer, paused), 0, NULL},
                                {"awaiting", T_BOOL, offsetof(tracer, awaiting), 0, NULL},
                                {"complete", T_BOOL, offsetof(tracer, complete), READONLY, NULL},
                                {0}};

PyTypeObject rlnp_tracer_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Tracer",
    .tp_basicsize = sizeof(tracer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = tracer_new,
    .tp_dealloc = tracer_dealloc,
    .tp_methods = methods,
    .tp_members = members};
