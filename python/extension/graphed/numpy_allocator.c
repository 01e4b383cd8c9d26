#include "graphed/numpy_allocator.h"

#include "graphed/call.h"
#include "tensor/ndarray.h"

/* NumPy's PyDataMem_Handler, and the places of three functions in its table, since 1.22. */
typedef struct {
  char name[127];
  uint8_t version;
  void *context;
  void *(*allocate)(void *context, size_t size);
  void *(*allocate_zeros)(void *context, size_t count, size_t size);
  void *(*reallocate)(void *context, void *data, size_t size);
  void (*release)(void *context, void *data, size_t size);
} handler;
enum { NEW_FROM_DESCR = 94, SET_HANDLER = 304, GET_HANDLER = 305 };
static const char CAPSULE_NAME[] = "mem_handler";

static PyObject *(*set_handler)(PyObject *);
static PyObject *(*new_from_descr)(PyTypeObject *, void *dtype, int ndim, const Py_ssize_t *shape,
                                   const Py_ssize_t *strides, void *data, int flags, PyObject *);

PyObject *rlnp_numpy_empty_like(PyObject *object) {
  const rlnp_ndarray *like = (const rlnp_ndarray *)object;
  return new_from_descr(Py_TYPE(object), Py_NewRef(like->dtype), like->ndim, like->shape,
                        like->strides, NULL, 0, NULL);
}

/* NumPy may allocate without the GIL: this reads nothing that another thread writes. */
static void *announce(void *data, size_t size, unsigned flags) {
  if (data && rlnp_observed_call()) {
    const rlni_span span = {(uintptr_t)data, (uintptr_t)data + size};
    rlni_core.capture_note_new(rlni_thread.capture, span, RLNI_NEW_ON_HOST | flags);
  }
  return data;
}

static void *allocate(void *context, size_t size) {
  const handler *inner = context;
  return announce(inner->allocate(inner->context, size), size, RLNI_NEW_BLANK);
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
  const handler *inner = context;
  return announce(inner->allocate_zeros(inner->context, count, size), count * size, 0);
}

static void *reallocate(void *context, void *data, size_t size) {
  const handler *inner = context;
  return announce(inner->reallocate(inner->context, data, size), size, 0);
}

static void release(void *context, void *data, size_t size) {
  const handler *inner = context;
  inner->release(inner->context, data, size);
}

static void free_handler(PyObject *capsule) {
  Py_XDECREF(PyCapsule_GetContext(capsule));
  PyMem_Free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

/* Each array keeps the handler that made it, and so this one keeps the one it wraps. */
static PyObject *wrap(PyObject *previous) {
  handler *inner = PyCapsule_GetPointer(previous, CAPSULE_NAME);
  if (!inner) return NULL;
  if (inner->allocate == allocate) return Py_NewRef(previous);
  handler *outer = PyMem_Malloc(sizeof *outer);
  if (!outer) return PyErr_NoMemory();
  *outer = (handler){"relaunch", 1, inner, allocate, allocate_zeros, reallocate, release};
  PyObject *capsule = PyCapsule_New(outer, CAPSULE_NAME, free_handler);
  if (capsule) {
    PyCapsule_SetContext(capsule, Py_NewRef(previous));
  } else {
    PyMem_Free(outer);
  }
  return capsule;
}

PyObject *rlnp_numpy_allocator_begin(PyObject *api) {
  void **table = (void **)PyCapsule_GetPointer(api, NULL);
  if (!table) return NULL;
  set_handler = (PyObject * (*)(PyObject *)) table[SET_HANDLER];
  *(void **)&new_from_descr = table[NEW_FROM_DESCR];
  PyObject *current = ((PyObject * (*)(void)) table[GET_HANDLER])();
  PyObject *ours = current ? wrap(current) : NULL;
  PyObject *previous = ours ? set_handler(ours) : NULL;
  Py_XDECREF(current);
  Py_XDECREF(ours);
  return previous;
}

void rlnp_numpy_allocator_end(PyObject *previous) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Py_XDECREF(set_handler(previous));
  Py_DECREF(previous);
  PyErr_Restore(type, value, traceback);
}
