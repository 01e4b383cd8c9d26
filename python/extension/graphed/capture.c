#include "graphed/capture.h"

#include "graphed/stack.h"
#include "runtime/device.h"
#include "tensor/tensor.h"

typedef struct {
  PyObject ob_base;
  rln_object *order;
} order_object;

static PyObject *order_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *given;
  rln_device device;
  if (!PyArg_ParseTuple(args, "O", &given) || rlnp_device_read(given, &device) < 0) return NULL;
  order_object *self = (order_object *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  const rln_status status = rlni_core.order_create(device, &self->order);
  if (status == RLN_OK) return (PyObject *)self;
  Py_DECREF(self);
  return rlnp_raise(status);
}

static void order_dealloc(PyObject *self) {
  rln_object_release(((order_object *)self)->order);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *order_set_bytes(PyObject *self, PyObject *value) {
  const unsigned long long bytes = PyLong_AsUnsignedLongLong(value);
  if (PyErr_Occurred()) return NULL;
  rlni_core.order_set_bytes(((order_object *)self)->order, bytes);
  Py_RETURN_NONE;
}

PyTypeObject rlnp_replay_order_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.ReplayOrder",
    .tp_basicsize = sizeof(order_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = order_new,
    .tp_dealloc = order_dealloc,
    .tp_methods = (PyMethodDef[]){{"set_bytes", order_set_bytes, METH_O, NULL}, {0}}};

rlnp_capture *rlnp_capture_new(rlni_capture *capture) {
  rlnp_capture *self = (rlnp_capture *)PyType_GenericAlloc(&rlnp_capture_type, 0);
  if (!self) return NULL;
  self->capture = capture;
  if (!(self->kept = PyList_New(0))) Py_CLEAR(self);
  return self;
}

static void capture_dealloc(PyObject *self) {
  Py_XDECREF(((rlnp_capture *)self)->kept);
  Py_TYPE(self)->tp_free(self);
}

static rlni_capture *open_capture(PyObject *object) {
  const rlnp_capture *self = (rlnp_capture *)object;
  if ((self->lent && !rlnp_has_suspended_run()) || rlnp_capture_is_active(self))
    return self->capture;
  PyErr_SetString(PyExc_RuntimeError, "the capture is not this thread's current one");
  return NULL;
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
  const rlni_capture *capture = open_capture(self);
  return capture ? rlnp_device_new(rlni_core.capture_info(capture).device) : NULL;
}

/* `offset` is that of a bool in rlni_capture_info. */
static PyObject *get_flag(PyObject *self, void *offset) {
  const rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  const rlni_capture_info info = rlni_core.capture_info(capture);
  return PyBool_FromLong(*(const bool *)((const char *)&info + (uintptr_t)offset));
}

static PyObject *get_trait(PyObject *self, void *trait) {
  const rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  return PyBool_FromLong(rlni_device_has(rlni_core.capture_info(capture).device, (uintptr_t)trait));
}

static PyObject *get_launches(PyObject *self, void *Py_UNUSED(closure)) {
  const rlni_capture *capture = open_capture(self);
  return capture ? PyLong_FromSize_t(rlni_core.capture_info(capture).launches) : NULL;
}

static PyObject *get_active(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(rlnp_capture_is_active((rlnp_capture *)self));
}

static PyObject *refuse(PyObject *self, PyObject *args, PyObject *keywords) {
  static char *names[] = {"", "", "permanent", "mild", "after_launch", "place", NULL};
  rlni_capture *capture = open_capture(self);
  int reason, permanent = 0, mild = 0, after_launch = 0;
  PyObject *text, *place = NULL;
  if (!capture ||
      !PyArg_ParseTupleAndKeywords(args, keywords, "iU|$pppO", names, &reason, &text, &permanent,
                                   &mild, &after_launch, &place) ||
      !(text = rlnp_encode(text))) {
    return NULL;
  }
  ((rlnp_capture *)self)->place = place;
  const unsigned flags = (permanent ? RLNI_REFUSE_PERMANENTLY : 0) |
                         (mild ? RLNI_REFUSE_MILDLY : 0) |
                         (after_launch ? RLNI_REFUSE_AFTER_LAUNCH : 0);
  rlni_core.capture_refuse(capture, reason, flags, PyBytes_AS_STRING(text));
  ((rlnp_capture *)self)->place = NULL;
  Py_DECREF(text);
  Py_RETURN_NONE;
}

static PyObject *prepare_device(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  const rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  return rlnp_none_or_raise(rlni_core.device_prepare_watch(rlni_core.capture_info(capture).device));
}

static PyObject *launch(PyObject *self, PyObject *name) {
  rlni_capture *capture = open_capture(self);
  if (!capture || !(name = rlnp_encode(name))) return NULL;
  rlni_core.capture_add_launch(capture, PyBytes_AS_STRING(name));
  Py_DECREF(name);
  Py_RETURN_NONE;
}

static PyObject *use(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned position;
  unsigned long begin, end;
  int on_host;
  PyObject *owner;
  if (!capture || !PyArg_ParseTuple(args, "IkkpO", &position, &begin, &end, &on_host, &owner)) {
    return NULL;
  }
  rln_object *held = owner == Py_None ? NULL : rlnp_own(owner);
  if (!held && owner != Py_None) return NULL;
  const long kind =
      rlni_core.capture_add_memory(capture, position, (rlni_span){begin, end}, on_host, held);
  rln_object_release(held);
  return PyLong_FromLong(kind);
}

static PyObject *scalar(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned position;
  PyObject *value;
  if (!capture || !PyArg_ParseTuple(args, "IO", &position, &value)) return NULL;
  rln_value read = {0};
  if (PyFloat_Check(value)) {
    read = (rln_value){.type_index = RLN_TYPE_FLOAT, .as.real = PyFloat_AS_DOUBLE(value)};
  } else if (PyLong_Check(value)) {
    read.type_index = RLN_TYPE_INT;
    read.as.integer = (int64_t)PyLong_AsUnsignedLongLongMask(value);
  } else {
    read.as.integer = PyObject_Hash(value);
  }
  if (PyErr_Occurred()) return NULL;
  rlni_core.capture_add_scalar(capture, position, read);
  Py_RETURN_NONE;
}

static PyObject *new_memory(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  int on_host, blank, counted;
  if (!capture || !PyArg_ParseTuple(args, "kkppp", &begin, &end, &on_host, &blank, &counted)) {
    return NULL;
  }
  rlni_core.capture_note_new(capture, (rlni_span){begin, end},
                             (on_host ? RLNI_NEW_ON_HOST : 0) |
                                 (on_host && blank ? RLNI_NEW_BLANK : 0) |
                                 (counted ? RLNI_NEW_COUNTED : 0));
  Py_RETURN_NONE;
}

static PyObject *guarded(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  rlni_core.capture_note_guarded(capture, (rlni_span){begin, end});
  Py_RETURN_NONE;
}

static PyObject *forbid_writes(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  rlni_core.capture_forbid_writes(capture, (rlni_span){begin, end});
  Py_RETURN_NONE;
}

static PyObject *must_keep(PyObject *self, PyObject *args) {
  const rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  return PyBool_FromLong(rlni_core.capture_must_keep(capture, (rlni_span){begin, end}));
}

/* Calls `add` with the run's uses, and the span that `args` give. */
static PyObject *add_to_uses(PyObject *self, PyObject *args, void (*add)(rlni_uses *, rlni_span)) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  add(rlni_core.capture_uses(capture), (rlni_span){begin, end});
  Py_RETURN_NONE;
}

static PyObject *pin(PyObject *self, PyObject *args) {
  return add_to_uses(self, args, rlni_core.uses_pin);
}

static PyObject *allow_copy(PyObject *self, PyObject *args) {
  return add_to_uses(self, args, rlni_core.uses_allow_copy);
}

static PyObject *note_use(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  int writes;
  if (!capture || !PyArg_ParseTuple(args, "kkp", &begin, &end, &writes)) return NULL;
  rlni_core.uses_add(rlni_core.capture_uses(capture), (rlni_span){begin, end},
                     writes ? RLNI_USE_WRITES : 0);
  Py_RETURN_NONE;
}

static PyObject *add_result(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  return PyBool_FromLong(rlni_core.capture_add_result(capture, (rlni_span){begin, end}));
}

static PyObject *described_copy(const rlni_moved_copy *copy, rln_device device) {
  int64_t size = (int64_t)(copy->given.end - copy->given.begin);
  const rln_tensor bytes = {copy->buffer, device, 1, {RLN_DTYPE_UINT, 8, 1}, &size, NULL, 0};
  return Py_BuildValue("kN", copy->given.begin, rlnp_tensor_over(&bytes, copy->owner));
}

static PyObject *get_copies(PyObject *self, void *Py_UNUSED(closure)) {
  rlni_capture *capture = open_capture(self);
  const rlni_uses *uses = capture ? rlni_core.capture_uses(capture) : NULL;
  PyObject *list = uses ? PyList_New((Py_ssize_t)uses->copies.count) : NULL;
  for (size_t i = 0; list && i < uses->copies.count; i++) {
    PyObject *item = described_copy(&uses->copies.items[i], rlni_core.capture_info(capture).device);
    PyList_SET_ITEM(list, i, item);
    if (!item) Py_CLEAR(list);
  }
  return list;
}

static PyObject *classify(PyObject *self, PyObject *args) {
  const rlni_capture *capture = open_capture(self);
  unsigned long begin, end;
  if (!capture || !PyArg_ParseTuple(args, "kk", &begin, &end)) return NULL;
  return PyLong_FromLong(rlni_core.capture_classify(capture, (rlni_span){begin, end}));
}

static int keep(rlni_capture *capture, PyObject *owner, size_t bytes) {
  rln_object *held = rlnp_own(owner);
  if (!held) return -1;
  rlni_core.capture_keep(capture, held, bytes);
  rln_object_release(held);
  return 0;
}

static PyObject *hold(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  PyObject *owner;
  unsigned long size = 0;
  if (!capture || !PyArg_ParseTuple(args, "O|k", &owner, &size) || keep(capture, owner, size) < 0) {
    return NULL;
  }
  Py_RETURN_NONE;
}

static PyObject *use_own_stream(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  rlni_core.capture_use_own_stream(capture);
  Py_RETURN_NONE;
}

static PyObject *follow_set_up(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  rlni_core.capture_follow_set_up(capture);
  Py_RETURN_NONE;
}

static PyObject *ignore_warm_up(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  rlni_capture *capture = open_capture(self);
  if (!capture) return NULL;
  rlni_core.capture_ignore_warm_up(capture);
  Py_RETURN_NONE;
}

static rln_status begin_recording(void *recorder, rln_stream stream) {
  PyObject *result = PyObject_CallMethod(recorder, "begin", "N", PyLong_FromVoidPtr(stream));
  Py_XDECREF(result);
  return result ? RLN_OK : rlnp_fail();
}

static rln_status launch_by_framework(void *function, bool *out_direct) {
  PyObject *result = PyObject_CallNoArgs(function);
  *out_direct = result == Py_True;
  Py_XDECREF(result);
  return result ? RLN_OK : rlnp_fail();
}

static rln_status end_recording(void *recorder, bool wanted, rlni_framework_graph *out) {
  PyObject *result = PyObject_CallMethod(recorder, "end", "O", wanted ? Py_True : Py_False);
  unsigned long graph = 0, exec = 0;
  PyObject *function = Py_None;
  const bool failed =
      !result ||
      (result != Py_None && !PyArg_ParseTuple(result, "kkO", &graph, &exec, &function)) ||
      (function != Py_None && keep(rlni_thread.capture, function, 0) < 0);
  if (!failed && !rlni_core.capture_info(rlni_thread.capture).refused) {
    *out = (rlni_framework_graph){(void *)graph, (void *)exec,
                                  function == Py_None ? NULL : launch_by_framework, function};
  }
  const rln_status status = failed ? rlnp_fail() : RLN_OK;
  Py_XDECREF(result);
  return status;
}

static bool is_pytorchs(const char *kernel) {
  return strstr(kernel, "at::native::") || strstr(kernel, "at::cuda::") ||
         strstr(kernel, "at_cuda_detail::");
}

static PyObject *record_with(PyObject *self, PyObject *recorder) {
  static const rlni_recorder through_python = {begin_recording, end_recording, is_pytorchs};
  rlni_capture *capture = open_capture(self);
  if (!capture || PyList_Append(((rlnp_capture *)self)->kept, recorder) < 0) return NULL;
  rlni_core.capture_set_recorder(capture, &through_python, recorder);
  Py_RETURN_NONE;
}

static PyObject *join_order(PyObject *self, PyObject *args) {
  rlni_capture *capture = open_capture(self);
  order_object *order;
  if (!capture || !PyArg_ParseTuple(args, "O!", &rlnp_replay_order_type, &order)) return NULL;
  rlni_core.capture_set_order(capture, order->order);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"refuse", RLNP_METHOD(refuse), METH_VARARGS | METH_KEYWORDS, NULL},
                                {"prepare_device", prepare_device, METH_NOARGS, NULL},
                                {"launch", launch, METH_O, NULL},
                                {"use", use, METH_VARARGS, NULL},
                                {"scalar", scalar, METH_VARARGS, NULL},
                                {"new", new_memory, METH_VARARGS, NULL},
                                {"guarded", guarded, METH_VARARGS, NULL},
                                {"forbid_writes", forbid_writes, METH_VARARGS, NULL},
                                {"must_keep", must_keep, METH_VARARGS, NULL},
                                {"pin", pin, METH_VARARGS, NULL},
                                {"allow_copy", allow_copy, METH_VARARGS, NULL},
                                {"note_use", note_use, METH_VARARGS, NULL},
                                {"add_result", add_result, METH_VARARGS, NULL},
                                {"classify", classify, METH_VARARGS, NULL},
                                {"hold", hold, METH_VARARGS, NULL},
                                {"use_own_stream", use_own_stream, METH_NOARGS, NULL},
                                {"follow_set_up", follow_set_up, METH_NOARGS, NULL},
                                {"ignore_warm_up", ignore_warm_up, METH_NOARGS, NULL},
                                {"record_with", record_with, METH_O, NULL},
                                {"join_order", join_order, METH_VARARGS, NULL},
                                {0}};

static PyGetSetDef properties[] = {
    {"device", get_device, NULL, NULL, NULL},
    {"on_host", get_trait, NULL, NULL, (void *)RLNI_DEVICE_IS_HOST},
    {"captured_by_driver", get_trait, NULL, NULL, (void *)RLNI_DEVICE_HAS_CUDA_STREAMS},
    {"recording", get_flag, NULL, NULL, (void *)offsetof(rlni_capture_info, recording)},
    {"running", get_flag, NULL, NULL, (void *)offsetof(rlni_capture_info, running)},
    {"refused", get_flag, NULL, NULL, (void *)offsetof(rlni_capture_info, refused)},
    {"will_be_checked", get_flag, NULL, NULL, (void *)offsetof(rlni_capture_info, will_be_checked)},
    {"copies", get_copies, NULL, NULL, NULL},
    {"launches", get_launches, NULL, NULL, NULL},
    {"active", get_active, NULL, NULL, NULL},
    {0}};

PyTypeObject rlnp_capture_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Capture",
    .tp_basicsize = sizeof(rlnp_capture),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = capture_dealloc,
    .tp_methods = methods,
    .tp_getset = properties};
