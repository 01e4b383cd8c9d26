/* use_raw_stream, get_raw_stream and StreamContext. */
#include "runtime/device.h"
#include "runtime/stream.h"

/* The thread keeps the stream to restore, so one context can be nested in itself and shared. */
typedef struct {
  PyObject ob_base;
  rln_device device;
  rln_stream stream;
} context;

static PyTypeObject context_type;

static int read_integer(PyObject *number, rln_stream *out_stream) {
  const size_t value = PyLong_AsSize_t(number);
  *out_stream = (rln_stream)value;
  if (RLNI_LIKELY(value != (size_t)-1) || !PyErr_Occurred()) return 0;
  PyErr_Clear();
  PyErr_Format(PyExc_ValueError, "stream handle %R is not between 0 and 2**%zu - 1", number,
               8 * sizeof value);
  return -1;
}

RLNI_COLD static int read_unusual_handle(PyObject *object, rln_stream *out_stream) {
  if (rlnp_void_pointer_read(object, out_stream)) return 0;
  if (rlnp_is_bool(object) || !PyIndex_Check(object)) {
    PyErr_Format(PyExc_ValueError,
                 "use_raw_stream only accepts int or c_void_p as stream input, not %s: give a "
                 "stream object to use_stream, and torch.cuda.stream or torch.cuda.graph to "
                 "use_torch_stream",
                 Py_TYPE(object)->tp_name);
    return -1;
  }
  PyObject *number = PyNumber_Index(object);
  const int result = number ? read_integer(number, out_stream) : -1;
  Py_XDECREF(number);
  return result;
}

int rlnp_stream_handle_read(PyObject *object, rln_stream *out_stream) {
  return PyLong_CheckExact(object) ? read_integer(object, out_stream)
                                   : read_unusual_handle(object, out_stream);
}

static int initialize(PyObject *object, PyObject *args, PyObject *keywords) {
  static char *names[] = {"device", "stream", NULL};
  PyObject *given_device, *given_stream;
  rln_device device;
  rln_stream stream;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO", names, &given_device, &given_stream) ||
      rlnp_device_read(given_device, &device) || rlnp_stream_handle_read(given_stream, &stream)) {
    return -1;
  }
  ((context *)object)->device = device;
  ((context *)object)->stream = stream;
  return 0;
}

/* A `with` statement makes one context and drops it, so one spare saves nearly every allocation. */
static context *spare;

static void deallocate(PyObject *self) {
  if (!spare && Py_IS_TYPE(self, &context_type)) {
    spare = (context *)self;
  } else {
    Py_TYPE(self)->tp_free(self);
  }
}

static PyObject *use_raw_stream(PyObject *module, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords) {
  (void)module;
  static const char *const names[] = {"device", "stream", NULL};
  PyObject *sorted[2];
  if (RLNI_UNLIKELY(count != 2 || keywords)) {
    if (rlnp_parse("use_raw_stream", args, count, keywords, names, 2, sorted) < 0) return NULL;
    args = sorted;
  }
  rln_device device;
  rln_stream stream;
  if (rlnp_device_read(args[0], &device) || rlnp_stream_handle_read(args[1], &stream)) return NULL;
  context *self = spare ? spare : PyObject_Malloc(sizeof *self);
  if (!self) return PyErr_NoMemory();
  spare = NULL;
  self->device = device;
  self->stream = stream;
  return PyObject_Init((PyObject *)self, &context_type);
}

static PyObject *get_raw_stream(PyObject *module, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords) {
  (void)module;
  static const char *const names[] = {"device", NULL};
  PyObject *sorted[1];
  if (RLNI_UNLIKELY(count != 1 || keywords)) {
    if (rlnp_parse("get_raw_stream", args, count, keywords, names, 1, sorted) < 0) return NULL;
    args = sorted;
  }
  rln_device device;
  if (rlnp_device_read(args[0], &device) < 0) return NULL;
  /* The answer seldom changes, so its int is reused. A real handle is too large for Python's own
   * cache of small ints. */
  static rln_stream last_stream;
  static PyObject *last_answer;
  rln_stream stream = rln_stream_current(device);
  if (RLNI_UNLIKELY(stream != last_stream || !last_answer)) {
    Py_XSETREF(last_answer, PyLong_FromVoidPtr(stream));
    last_stream = stream;
  }
  return Py_XNewRef(last_answer);
}

static PyObject *enter(PyObject *object, PyObject *unused) {
  (void)unused;
  const context *self = (context *)object;
  const rln_status status = rln_scope_begin(self, self->device, self->stream);
  return status == RLN_OK ? Py_NewRef(object) : rlnp_raise(status);
}

static PyObject *leave(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  (void)args, (void)count;
  return rlnp_none_or_raise(rln_scope_end(self));
}

static PyObject *get_device_type(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromLong(((context *)self)->device.type);
}

static PyObject *get_device_id(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromLong(((context *)self)->device.id);
}

static PyObject *get_stream(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromVoidPtr(((context *)self)->stream);
}

static PyGetSetDef properties[] = {
    {"device_type", get_device_type, NULL, "DLPack's code for the device's type.", NULL},
    {"device_id", get_device_id, NULL, "The device's index.", NULL},
    {"stream", get_stream, NULL, "The handle.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", RLNP_METHOD(leave), METH_FASTCALL, NULL},
    {0},
};

static PyTypeObject context_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.StreamContext",
    .tp_doc =
        "StreamContext(device, stream)\n--\n\n"
        "Makes a handle the device's current stream, for the thread inside the `with` block.",
    .tp_basicsize = sizeof(context),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = initialize,
    .tp_dealloc = deallocate,
    .tp_getset = properties,
    .tp_methods = methods,
};

static PyMethodDef functions[] = {
    {"use_raw_stream", RLNP_METHOD(use_raw_stream), METH_FASTCALL | METH_KEYWORDS,
     "use_raw_stream(device, stream)\n--\n\n"
     "A context in which `stream`, an int or a c_void_p, is the device's current stream."},
    {"get_raw_stream", RLNP_METHOD(get_raw_stream), METH_FASTCALL | METH_KEYWORDS,
     "get_raw_stream(device)\n--\n\n"
     "This thread's current stream on the device, as an int. 0 is the default stream."},
    {0},
};

int rlnp_scope_init(PyObject *module) {
  return PyModule_AddType(module, &context_type) ? -1 : PyModule_AddFunctions(module, functions);
}
