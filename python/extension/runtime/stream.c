/* Stream and Event. */
#include "runtime/stream.h"

#include "runtime/device.h"

typedef struct stream_object {
  PyObject ob_base;
  rln_device device;
  rln_stream handle; /* NULL once closed */
  struct stream_object *next, **link;
  PyObject *weak_references;
} stream_object;

typedef struct {
  PyObject ob_base;
  rln_device device;
  rln_event handle;
} event_object;

static PyTypeObject stream_type, event_type;
static stream_object *all_streams;

static int read_device(PyObject *args, PyObject *keywords, rln_device *out_device) {
  static char *names[] = {"device", NULL};
  PyObject *device = NULL;
  *out_device = RLNI_CPU;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O", names, &device)) return -1;
  return device ? rlnp_device_read(device, out_device) : 0;
}

/* NULL, with an exception, unless `object` is a Stream that is open. */
static stream_object *open_stream(PyObject *object) {
  if (!Py_IS_TYPE(object, &stream_type)) {
    PyErr_Format(PyExc_TypeError, "expected a relaunch.Stream, not %s", Py_TYPE(object)->tp_name);
  } else if (!((stream_object *)object)->handle) {
    PyErr_SetString(PyExc_ValueError, "this stream is closed");
  } else {
    return (stream_object *)object;
  }
  return NULL;
}

/* Reports failed work when there is no caller to raise to. RLN_UNAVAILABLE is ignored: it means a
 * parent's stream in a forked child, which has no work. */
static void report_unraisable(rln_status status) {
  if (status == RLN_OK || status == RLN_UNAVAILABLE) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  rlnp_raise(status);
  PyErr_WriteUnraisable((PyObject *)&stream_type);
  PyErr_Restore(type, value, traceback);
}

/* Queued work may call Python, so it has to end while there is an interpreter. */
static PyObject *finish_streams(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  PyObject *streams = PyList_New(0);
  for (stream_object *at = all_streams; streams && at; at = at->next) {
    if (rlni_is_host(at->device) && PyList_Append(streams, (PyObject *)at) < 0) break;
  }
  for (Py_ssize_t i = 0; streams && !PyErr_Occurred() && i < PyList_GET_SIZE(streams); i++) {
    const stream_object *stream = (stream_object *)PyList_GET_ITEM(streams, i);
    report_unraisable(rln_stream_synchronize(stream->device, stream->handle));
  }
  Py_XDECREF(streams);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *new_stream(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  rln_device device;
  if (read_device(args, keywords, &device) < 0) return NULL;
  stream_object *self = (stream_object *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->device = device;
  self->next = all_streams;
  self->link = &all_streams;
  if (all_streams) all_streams->link = &self->next;
  all_streams = self;
  const rln_status status = rln_stream_create(device, &self->handle);
  if (status == RLN_OK) return (PyObject *)self;
  rlnp_raise(status);
  Py_DECREF(self);
  return NULL;
}

typedef struct {
  rln_device device;
  rln_stream handle;
} abandoned_stream;

static void destroy_abandoned(void *pointer) {
  abandoned_stream *stream = pointer;
  if (!rlnp_finalizing()) rln_stream_destroy(stream->device, stream->handle);
  free(stream);
}

/* If a capture has forked to this stream, the stream must outlive it, so the graph takes it
 * over. */
static rln_status destroy(stream_object *self) {
  const abandoned_stream stream = {self->device, self->handle};
  self->handle = NULL;
  int32_t capturing = 0;
  if (stream.handle && rlni_thread.capture) {
    rln_stream_is_capturing(stream.device, stream.handle, &capturing);
  }
  abandoned_stream *held = capturing ? malloc(sizeof *held) : NULL;
  if (held) *held = stream;
  if (held && rln_capture_hold(held, destroy_abandoned) == RLN_OK) return RLN_OK;
  free(held);
  return rln_stream_destroy(stream.device, stream.handle);
}

static void deallocate_stream(PyObject *object) {
  stream_object *self = (stream_object *)object;
  *self->link = self->next;
  if (self->next) self->next->link = self->link;
  if (self->weak_references) PyObject_ClearWeakRefs(object);
  /* During finalization, a worker that calls Python is stopped for good, and the driver may be
   * gone. */
  if (!rlnp_finalizing()) report_unraisable(destroy(self));
  Py_TYPE(object)->tp_free(object);
}

static PyObject *close_stream(PyObject *object, PyObject *unused) {
  (void)unused;
  stream_object *self = (stream_object *)object;
  if (self->handle && self->handle == rln_stream_current(self->device)) {
    return PyErr_Format(PyExc_ValueError, "cannot close the current stream");
  }
  return rlnp_none_or_raise(destroy(self));
}

static PyObject *synchronize_stream(PyObject *object, PyObject *unused) {
  (void)unused;
  const stream_object *self = open_stream(object);
  return self ? rlnp_none_or_raise(rln_stream_synchronize(self->device, self->handle)) : NULL;
}

static PyObject *enter(PyObject *object, PyObject *unused) {
  (void)unused;
  const stream_object *self = open_stream(object);
  if (!self) return NULL;
  const rln_status status = rln_scope_begin(self, self->device, self->handle);
  if (status != RLN_OK) return rlnp_raise(status);
  Py_INCREF(object); /* the scope's reference, so that a current stream stays alive */
  return Py_NewRef(object);
}

static PyObject *leave(PyObject *self, PyObject *unused) {
  (void)unused;
  const rln_status status = rln_scope_end(self);
  if (status == RLN_OK) Py_DECREF(self);
  return rlnp_none_or_raise(status);
}

static PyObject *get_handle(PyObject *object, void *unused) {
  (void)unused;
  const stream_object *self = open_stream(object);
  return self ? PyLong_FromVoidPtr(self->handle) : NULL;
}

static PyObject *get_stream_device(PyObject *self, void *unused) {
  (void)unused;
  return rlnp_device_new(((stream_object *)self)->device);
}

static PyObject *cuda_stream(PyObject *object, PyObject *unused) {
  (void)unused;
  const stream_object *self = open_stream(object);
  if (!self) return NULL;
  if (!rlni_device_has(self->device, RLNI_DEVICE_HAS_CUDA_STREAMS)) {
    return PyErr_Format(PyExc_TypeError, "%R is not a CUDA stream", object);
  }
  return Py_BuildValue("(iN)", 0, PyLong_FromVoidPtr(self->handle));
}

static PyObject *represent_stream(PyObject *object) {
  const stream_object *self = (stream_object *)object;
  const rlni_device_text device = rlni_core.device_format(self->device);
  if (!self->handle) return PyUnicode_FromFormat("<relaunch.Stream on %s, closed>", device.text);
  return PyUnicode_FromFormat("<relaunch.Stream %p on %s>", self->handle, device.text);
}

static PyGetSetDef stream_properties[] = {
    {"handle", get_handle, NULL, "The raw handle, as an int.", NULL},
    {"device", get_stream_device, NULL, NULL, NULL},
    {0},
};

static PyMethodDef stream_methods[] = {
    {"synchronize", synchronize_stream, METH_NOARGS,
     "synchronize($self, /)\n--\n\nWaits for the stream's work, and raises the first error in it."},
    {"close", close_stream, METH_NOARGS,
     "close($self, /)\n--\n\nDestroys the stream now. Work already queued still runs."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", leave, METH_VARARGS, NULL},
    {"__cuda_stream__", cuda_stream, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject stream_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Stream",
    .tp_doc =
        "Stream(device='cpu')\n--\n\n"
        "A new stream; on the CPU, a queue with a worker thread. `with` makes it current.",
    .tp_basicsize = sizeof(stream_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(stream_object, weak_references),
    .tp_new = new_stream,
    .tp_dealloc = deallocate_stream,
    .tp_repr = represent_stream,
    .tp_getset = stream_properties,
    .tp_methods = stream_methods,
};

static PyObject *new_event(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  rln_device device;
  if (read_device(args, keywords, &device) < 0) return NULL;
  event_object *self = (event_object *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->device = device;
  const rln_status status = rln_event_create(device, &self->handle);
  if (status == RLN_OK) return (PyObject *)self;
  rlnp_raise(status);
  Py_DECREF(self);
  return NULL;
}

static void deallocate_event(PyObject *object) {
  const event_object *self = (event_object *)object;
  if (!rlnp_finalizing()) rln_event_destroy(self->device, self->handle);
  Py_TYPE(object)->tp_free(object);
}

/* The Stream that was given, or else the current stream of the event's device. */
static int choose_stream(const event_object *self, PyObject *args, PyObject *keywords,
                         rln_device *out_device, rln_stream *out_stream) {
  static char *names[] = {"stream", NULL};
  PyObject *given = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O", names, &given)) return -1;
  const stream_object *stream = given == Py_None ? NULL : open_stream(given);
  if (given != Py_None && !stream) return -1;
  *out_device = stream ? stream->device : self->device;
  *out_stream = stream ? stream->handle : rln_stream_current(self->device);
  if (out_device->type == self->device.type) return 0;
  const rlni_device_text device = rlni_core.device_format(self->device);
  PyErr_Format(PyExc_ValueError, "an event on %s cannot be used with %R", device.text, given);
  return -1;
}

static PyObject *record(PyObject *object, PyObject *args, PyObject *keywords) {
  const event_object *self = (event_object *)object;
  rln_device device;
  rln_stream stream;
  if (choose_stream(self, args, keywords, &device, &stream) < 0) return NULL;
  const rln_status status = rln_event_record(device, self->handle, stream);
  return status == RLN_OK ? Py_NewRef(object) : rlnp_raise(status);
}

static PyObject *wait_for_event(PyObject *object, PyObject *args, PyObject *keywords) {
  const event_object *self = (event_object *)object;
  rln_device device;
  rln_stream stream;
  if (choose_stream(self, args, keywords, &device, &stream) < 0) return NULL;
  return rlnp_none_or_raise(rln_stream_wait_event(device, stream, self->handle));
}

static PyObject *query(PyObject *object, PyObject *unused) {
  (void)unused;
  const event_object *self = (event_object *)object;
  int32_t done;
  const rln_status status = rln_event_query(self->device, self->handle, &done);
  return status == RLN_OK ? PyBool_FromLong(done) : rlnp_raise(status);
}

static PyObject *synchronize_event(PyObject *object, PyObject *unused) {
  (void)unused;
  const event_object *self = (event_object *)object;
  return rlnp_none_or_raise(rln_event_synchronize(self->device, self->handle));
}

static PyObject *get_event_device(PyObject *self, void *unused) {
  (void)unused;
  return rlnp_device_new(((event_object *)self)->device);
}

static PyGetSetDef event_properties[] = {
    {"device", get_event_device, NULL, NULL, NULL},
    {0},
};

static PyMethodDef event_methods[] = {
    {"record", RLNP_METHOD(record), METH_VARARGS | METH_KEYWORDS,
     "record($self, /, stream=None)\n--\n\n"
     "Marks the work now on `stream`, or the current one, and returns the event."},
    {"wait", RLNP_METHOD(wait_for_event), METH_VARARGS | METH_KEYWORDS,
     "wait($self, /, stream=None)\n--\n\n"
     "Makes later work on `stream`, or the current one, wait for the marked work."},
    {"query", query, METH_NOARGS, "query($self, /)\n--\n\nWhether the marked work has ended."},
    {"synchronize", synchronize_event, METH_NOARGS,
     "synchronize($self, /)\n--\n\nWaits for the marked work."},
    {0},
};

static PyTypeObject event_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Event",
    .tp_doc = "Event(device='cpu')\n--\n\nA point in a stream's work, which others can wait for.",
    .tp_basicsize = sizeof(event_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_event,
    .tp_dealloc = deallocate_event,
    .tp_getset = event_properties,
    .tp_methods = event_methods,
};

static PyObject *synchronize(PyObject *module, PyObject *args, PyObject *keywords) {
  (void)module;
  rln_device device;
  if (read_device(args, keywords, &device) < 0) return NULL;
  return rlnp_none_or_raise(rln_stream_synchronize(device, rln_stream_current(device)));
}

static PyMethodDef functions[] = {
    {"synchronize", RLNP_METHOD(synchronize), METH_VARARGS | METH_KEYWORDS,
     "synchronize(device='cpu')\n--\n\nWaits for the work on the device's current stream."},
    {"_finish_streams", finish_streams, METH_NOARGS, "Waits for every CPU Stream."},
    {0},
};

int rlnp_stream_init(PyObject *module) {
  if (PyModule_AddType(module, &stream_type) || PyModule_AddType(module, &event_type)) return -1;
  return PyModule_AddFunctions(module, functions);
}
