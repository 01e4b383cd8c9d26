#include "graphed/host_hooks.h"

#include "graphed/call.h"

enum { MAX_METHODS = 128, MAX_CALLABLES = 8, MAX_PATCHES = 1024 };

static struct {
  void *place;
  rlnp_any_function values[2]; /* without the hook, and with it */
} patches[MAX_PATCHES];
static size_t patch_count, watchers;

static struct {
  PyTypeObject *type;
  ternaryfunc call;
  unsigned long vectorcall_flag;
} callables[MAX_CALLABLES];
static size_t callable_count;

static void apply(void) {
  for (size_t i = 0; i < patch_count; i++) {
    const void *from = (const void *)&patches[i].values[!watchers];
    const void *to = (const void *)&patches[i].values[watchers > 0];
    /* A class may have been given another method since. */
    if (!memcmp(patches[i].place, from, sizeof(rlnp_any_function))) {
      memcpy(patches[i].place, to, sizeof(rlnp_any_function));
    }
  }
  for (size_t i = 0; i < callable_count; i++) {
    callables[i].type->tp_flags &= ~callables[i].vectorcall_flag;
    if (!watchers) callables[i].type->tp_flags |= callables[i].vectorcall_flag;
  }
}

void rlnp_hooks_begin(void) {
  if (!watchers++) apply();
}

void rlnp_hooks_end(void) {
  if (!--watchers) apply();
}

rlnp_any_function rlnp_hooks_patch(void *place, rlnp_any_function hook) {
  rlnp_any_function original;
  memcpy((void *)&original, place, sizeof original);
  if (!original || patch_count == MAX_PATCHES) return original;
  patches[patch_count].place = place;
  patches[patch_count].values[0] = original;
  patches[patch_count++].values[1] = hook;
  apply();
  return original;
}

static rlnp_call *listener(void) {
  rlnp_call *call = rlnp_observed_call();
  return call && call->reports_host_code && !rlni_core.capture_info(call->capture->capture).refused
             ? call
             : NULL;
}

int rlnp_hooks_report(const char *what, PyObject *target, PyObject *args, PyObject *kwargs) {
  rlnp_call *call = listener();
  if (!call) return 0;
  call->reports_host_code = false;
  PyObject *done = PyObject_CallMethod(call->observer, "touched", "zOOO", what, target,
                                       args ? args : Py_None, kwargs ? kwargs : Py_None);
  call->reports_host_code = true;
  Py_XDECREF(done);
  return done ? 0 : -1;
}

static PyObject *on_call(PyObject *self, PyObject *args, PyObject *kwargs) {
  size_t i = 0;
  while (!PyObject_TypeCheck(self, callables[i].type)) i++;
  return rlnp_hooks_report(NULL, self, args, kwargs) < 0 ? NULL
                                                         : callables[i].call(self, args, kwargs);
}

PyObject *rlnp_hook_calls(PyObject *Py_UNUSED(module), PyObject *object) {
  PyTypeObject *type = (PyTypeObject *)object;
  if (!PyType_Check(object) || callable_count == MAX_CALLABLES) Py_RETURN_NONE;
  for (size_t i = 0; i < callable_count; i++) {
    if (PyType_IsSubtype(type, callables[i].type)) Py_RETURN_NONE;
  }
  callables[callable_count].type = (PyTypeObject *)Py_NewRef(object);
  callables[callable_count].vectorcall_flag = type->tp_flags & Py_TPFLAGS_HAVE_VECTORCALL;
  callables[callable_count++].call = RLNP_PATCH(type->tp_call, on_call);
  Py_RETURN_NONE;
}

static struct {
  const PyMethodDef *original;
  PyMethodDef hooked;
} methods[MAX_METHODS];
static size_t method_count;

/* Every convention passes at most four words in registers, and a callee ignores the spare ones. */
RLNI_NOINLINE static PyObject *on_method(PyObject *self, void *first, void *second, void *third,
                                         size_t index) {
  const PyMethodDef *method = methods[index].original;
  if (listener()) {
    const bool fast = method->ml_flags & METH_FASTCALL;
    PyObject *args = fast ? rlnp_tuple_of((PyObject **)first, (Py_ssize_t)second)
                          : Py_NewRef(method->ml_flags & METH_NOARGS ? Py_None : first);
    const int status = args ? rlnp_hooks_report(method->ml_name, self, args, NULL) : -1;
    Py_XDECREF(args);
    if (status < 0) return NULL;
  }
  typedef PyObject *(*any_method)(PyObject *, void *, void *, void *);
  return ((any_method)(rlnp_any_function)method->ml_meth)(self, first, second, third);
}

/* A method is not told its own name, so each needs a function to itself. */
/* clang-format off */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_METHOD(X) \
  EIGHT(X, 000) EIGHT(X, 001) EIGHT(X, 002) EIGHT(X, 003) EIGHT(X, 004) EIGHT(X, 005) \
  EIGHT(X, 006) EIGHT(X, 007) EIGHT(X, 010) EIGHT(X, 011) EIGHT(X, 012) EIGHT(X, 013) \
  EIGHT(X, 014) EIGHT(X, 015) EIGHT(X, 016) EIGHT(X, 017)
#define DEFINE(octal) static PyObject *method_##octal(PyObject *self, void *a, void *b, void *c) { \
  return on_method(self, a, b, c, octal); }
#define LIST(octal) RLNP_METHOD(method_##octal),
EACH_METHOD(DEFINE)
static const PyCFunction METHOD_HOOKS[MAX_METHODS] = {EACH_METHOD(LIST)};
/* clang-format on */

PyObject *rlnp_hook_method(PyObject *Py_UNUSED(module), PyObject *object) {
  if (!Py_IS_TYPE(object, &PyMethodDescr_Type) || method_count == MAX_METHODS) Py_RETURN_NONE;
  PyMethodDescrObject *descriptor = (PyMethodDescrObject *)object;
  if (descriptor->d_method->ml_flags & METH_METHOD) Py_RETURN_NONE;
  for (size_t i = 0; i < patch_count; i++) {
    if (patches[i].place == (void *)&descriptor->d_method) Py_RETURN_NONE;
  }
  Py_INCREF(object);
  methods[method_count].original = descriptor->d_method;
  methods[method_count].hooked = *descriptor->d_method;
  methods[method_count].hooked.ml_meth = METHOD_HOOKS[method_count];
  (void)RLNP_PATCH(descriptor->d_method, (void *)&methods[method_count++].hooked);
  Py_RETURN_NONE;
}
