#include "graphed/dispatcher.h"

#include "graphed/cache.h"
#include "graphed/call.h"
#include "graphed/dynamo.h"
#include "runtime/device.h"

typedef struct {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  rlnp_callee callee;
} dispatcher;

typedef PyObject *(*way_to_call)(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keywords, unsigned flags);

static PyObject *run_with(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords, unsigned flags) {
  if (RLNI_UNLIKELY(!callee->function)) {
    return PyErr_Format(PyExc_RuntimeError, "the graphed function is not initialized");
  }
  /* A call is large, and CPython does not count a vectorcall's share of the stack. */
  if (RLNI_UNLIKELY(rlnp_current_call)) {
    if (Py_EnterRecursiveCall(" in a graphed function")) return NULL;
    PyObject *result = rlnp_call_run(callee, args, count, keywords, flags);
    Py_LeaveRecursiveCall();
    return result;
  }
  return rlnp_call_run(callee, args, count, keywords, flags);
}

RLNI_INLINE PyObject *without_dynamo(way_to_call run, const rlnp_callee *callee,
                                     PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                                     unsigned flags) {
  if (RLNI_LIKELY(!rlnp_dynamo_may_trace())) return run(callee, args, count, keywords, flags);
  PyObject *paused = rlnp_dynamo_pause();
  PyObject *result = paused ? run(callee, args, count, keywords, flags) : NULL;
  if (paused) rlnp_dynamo_resume(paused);
  return result;
}

static PyObject *call(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords) {
  const rlnp_callee *callee = &((dispatcher *)self)->callee;
  const unsigned flags = callee->has_tvms_form ? RLNI_PRECAPTURE_IF_NEW : 0;
  return without_dynamo(run_with, callee, args, PyVectorcall_NARGS(count), keywords, flags);
}

/* This takes the place of `call`, so that other functions pay nothing for routers. In a capture the
 * function simply runs. */
static PyObject *call_routed(PyObject *self, PyObject *const *args, size_t count,
                             PyObject *keywords) {
  if (rlni_thread.capture) return call(self, args, count, keywords);
  const rlnp_callee *callee = &((dispatcher *)self)->callee;
  return without_dynamo(rlnp_call_route, callee, args, PyVectorcall_NARGS(count), keywords, 0);
}

static PyObject *precapture(PyObject *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
  const rlnp_callee *callee = &((dispatcher *)self)->callee;
  const bool is_routed = ((dispatcher *)self)->vectorcall == call_routed && !rlni_thread.capture;
  return without_dynamo(is_routed ? rlnp_call_route : run_with, callee, args, count, keywords,
                        RLNI_PRECAPTURE);
}

static PyObject *route_calls(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  if (((dispatcher *)self)->callee.routable) ((dispatcher *)self)->vectorcall = call_routed;
  Py_RETURN_NONE;
}

/* How a router makes a call. The function's arguments come after the three of this method. */
static PyObject *call_as(PyObject *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords) {
  enum { MODE, REFUSAL, PRECAPTURES, GIVEN };
  if (count < GIVEN) return PyErr_Format(PyExc_TypeError, "give a mode, a refusal and a flag");
  rlnp_callee callee = ((dispatcher *)self)->callee;
  callee.routable = NULL;
  if (args[MODE] != Py_None) callee.module = args[MODE];
  if (args[REFUSAL] != Py_None) callee.refusal = args[REFUSAL];
  const unsigned flags = args[PRECAPTURES] == Py_True ? RLNI_PRECAPTURE : 0;
  return run_with(&callee, args + GIVEN, count - GIVEN, keywords, flags);
}

/* Before 3.12 a class written in Python inherits neither way of being called quickly. */
static void inherit_fast_calls(PyTypeObject *type) {
  if (type->tp_call != PyVectorcall_Call) return;
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  if (type->tp_descr_get) type->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
}

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *Py_UNUSED(args),
                                PyObject *Py_UNUSED(keywords)) {
  dispatcher *self = (dispatcher *)type->tp_alloc(type, 0);
  if (self) self->vectorcall = call;
  inherit_fast_calls(type);
  return (PyObject *)self;
}

static int dispatcher_init(PyObject *object, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  dispatcher *self = (dispatcher *)object;
  PyObject *cache, *function, *wrapped, *key, *given, *module = Py_None, *guards = NULL;
  int has_tvms_form;
  rln_device device = {0, 0};
  if (!PyArg_ParseTuple(args, "O!OOOOp|OO!", &rlnp_cache_type, &cache, &function, &wrapped, &key,
                        &given, &has_tvms_form, &module, &rlnp_guards_type, &guards) ||
      (given != Py_None && rlnp_device_read(given, &device) < 0)) {
    return -1;
  }
  if (self->callee.cache) {
    PyErr_SetString(PyExc_RuntimeError, "the graphed function is already initialized");
    return -1;
  }
  self->callee = (rlnp_callee){.function = Py_NewRef(function),
                               .wrapped = Py_NewRef(wrapped),
                               .key = key == Py_None ? NULL : Py_NewRef(key),
                               .module = module == Py_None ? NULL : Py_NewRef(module),
                               .guards = (rlnp_guards *)Py_XNewRef(guards),
                               .cache = (rlnp_cache *)Py_NewRef(cache),
                               .routable = has_tvms_form ? NULL : object,
                               .device = device,
                               .has_tvms_form = has_tvms_form};
  return 0;
}

static int dispatcher_traverse(PyObject *self, visitproc visit, void *arg) {
  const rlnp_callee *callee = &((dispatcher *)self)->callee;
  Py_VISIT(callee->function);
  Py_VISIT(callee->wrapped);
  Py_VISIT(callee->key);
  Py_VISIT(callee->module);
  Py_VISIT(callee->guards);
  Py_VISIT(callee->cache);
  return 0;
}

static int dispatcher_clear(PyObject *self) {
  rlnp_callee *callee = &((dispatcher *)self)->callee;
  Py_CLEAR(callee->function);
  Py_CLEAR(callee->wrapped);
  Py_CLEAR(callee->key);
  Py_CLEAR(callee->module);
  Py_CLEAR(callee->guards);
  return 0;
}

static void dispatcher_dealloc(PyObject *self) {
  PyObject_GC_UnTrack(self);
  dispatcher_clear(self);
  Py_XDECREF(((dispatcher *)self)->callee.cache);
  Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_precapture", RLNP_METHOD(precapture), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_call_as", RLNP_METHOD(call_as), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"_route_calls", route_calls, METH_NOARGS, NULL},
    {0}};

PyTypeObject rlnp_dispatcher_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Dispatcher",
    .tp_basicsize = sizeof(dispatcher),
    .tp_flags =
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(dispatcher, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = dispatcher_new,
    .tp_init = dispatcher_init,
    .tp_traverse = dispatcher_traverse,
    .tp_clear = dispatcher_clear,
    .tp_dealloc = dispatcher_dealloc,
    .tp_methods = methods};
