/* A Tensor as others see it: through DLPack and the buffer protocol. */
#include "runtime/device.h"
#include "runtime/stream.h"
#include "tensor/dlpack.h"
#include "tensor/tensor.h"

/* Refuses a capture, since whoever gets CPU memory may read it at once and a replay would not. A
 * run may still export memory that it made itself as another library's tensor, because the uses of
 * that tensor are watched too. */
static void hand_to_host(const rln_tensor *tensor, bool as_tensor) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture || !rlni_is_host_memory(tensor->device)) return;
  const rlni_memory_kind kind = rlni_core.capture_classify(capture, rlni_tensor_span(tensor));
  if (as_tensor && (kind == RLNI_MEMORY_TEMPORARY || kind == RLNI_MEMORY_UNUSED)) return;
  rlni_core.capture_refuse(
      capture, RLN_REASON_HOST_CODE, false,
      as_tensor
          ? "host code took the contents of a Tensor through DLPack, and only kernels are replayed"
          : "host code took the contents of a Tensor through its buffer, and only kernels are "
            "replayed");
}

/* The deleters need no interpreter, so a consumer may call them anywhere. */
static void delete_legacy(rlnp_dlpack_legacy *self) {
  rln_object_release(self->manager);
  free(self);
}

static void delete_managed(rlnp_dlpack_managed *self) {
  rln_object_release(self->manager);
  free(self);
}

/* A consumer renames the capsule when it takes the tensor. */
static void delete_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    delete_legacy(PyCapsule_GetPointer(capsule, "dltensor"));
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    delete_managed(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  }
}

static PyObject *new_capsule(const rlnp_tensor *self, bool versioned, uint64_t flags) {
  const rln_tensor *tensor = rlnp_tensor_description(self->object);
  if (self->read_only && !versioned) {
    return PyErr_Format(PyExc_BufferError, "DLPack before 1.0 cannot export a read-only tensor");
  }
  void *exported = malloc(versioned ? sizeof(rlnp_dlpack_managed) : sizeof(rlnp_dlpack_legacy));
  if (!exported) return PyErr_NoMemory();
  if (self->read_only) flags |= RLNP_DLPACK_READ_ONLY;
  if (versioned) {
    *(rlnp_dlpack_managed *)exported = (rlnp_dlpack_managed){
        {RLNP_DLPACK_MAJOR, RLNP_DLPACK_MINOR}, self->object, delete_managed, flags, *tensor};
  } else {
    *(rlnp_dlpack_legacy *)exported = (rlnp_dlpack_legacy){*tensor, self->object, delete_legacy};
  }
  PyObject *capsule =
      PyCapsule_New(exported, versioned ? "dltensor_versioned" : "dltensor", delete_capsule);
  if (capsule) {
    rln_object_retain(self->object);
  } else {
    free(exported);
  }
  return capsule;
}

static rln_status order_after_current(rln_device device, rln_stream consumer) {
  enum { LEGACY_DEFAULT_STREAM = 1 };
  if ((uintptr_t)consumer == LEGACY_DEFAULT_STREAM) consumer = NULL;
  rln_stream current = rln_stream_current(device);
  if (consumer == current) return RLN_OK;
  /* If the consumer is outside the capture, waiting would break it. No captured work has run yet
   * anyway. */
  int32_t capturing = 0;
  if (current) RLNI_TRY(rln_stream_is_capturing(device, current, &capturing));
  if (capturing) return RLN_OK;
  rln_event event;
  RLNI_TRY(rln_event_create(device, &event));
  rln_status status = rln_event_record(device, event, current);
  if (status == RLN_OK) status = rln_stream_wait_event(device, consumer, event);
  rln_event_destroy(device, event);
  return status;
}

/* Makes the consumer's stream wait for the work on our current stream. A consumer passes -1 if it
 * does not need that. */
static int order_for_consumer(rln_device device, PyObject *given) {
  if (!rlni_device_has(device, RLNI_DEVICE_HAS_CUDA_STREAMS)) return 0;
  int overflow = 0;
  if (PyLong_Check(given) && PyLong_AsLongAndOverflow(given, &overflow) == -1 && !overflow)
    return 0;
  rln_stream consumer = NULL;
  if (given != Py_None && rlnp_stream_handle_read(given, &consumer) < 0) return -1;
  const rln_status status = order_after_current(device, consumer);
  if (status != RLN_OK) rlnp_raise(status);
  return status == RLN_OK ? 0 : -1;
}

/* The tensor itself, or a copy if that was asked for or is needed. */
static PyObject *choose_export(PyObject *self, PyObject *wanted_device, PyObject *copy) {
  const rln_device own = rlnp_tensor_description(rlnp_tensor_object(self))->device;
  rln_device device = own;
  if (wanted_device != Py_None && !PyArg_Parse(wanted_device, "(ii)", &device.type, &device.id)) {
    return NULL;
  }
  const bool moves = !rlni_device_equal(device, own);
  if (!moves && copy != Py_True) return Py_NewRef(self);
  if (copy == Py_False) return PyErr_Format(PyExc_BufferError, "another device needs a copy");
  PyObject *target = rlnp_device_new(device);
  PyObject *copied = target ? rlnp_tensor_to(self, target) : NULL;
  Py_XDECREF(target);
  if (copied && rlni_is_host(device)) {
    const rln_status status = rln_stream_synchronize(device, rln_stream_current(device));
    if (status != RLN_OK) Py_SETREF(copied, rlnp_raise(status));
  }
  return copied;
}

PyObject *rlnp_tensor_to_dlpack(PyObject *self, PyObject *args, PyObject *keywords) {
  static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
  PyObject *stream = Py_None, *version = Py_None, *device = Py_None, *copy = Py_None;
  int major = 0, minor = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OOOO:__dlpack__", names, &stream, &version,
                                   &device, &copy) ||
      (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor))) {
    return NULL;
  }
  PyObject *chosen = choose_export(self, device, copy), *capsule = NULL;
  const rlnp_tensor *tensor = (const rlnp_tensor *)chosen;
  if (tensor && !order_for_consumer(rlnp_tensor_description(tensor->object)->device, stream)) {
    hand_to_host(rlnp_tensor_description(tensor->object), true);
    capsule = new_capsule(tensor, major >= 1, chosen == self ? 0 : RLNP_DLPACK_COPIED);
  }
  Py_XDECREF(chosen);
  return capsule;
}

/* As the struct module writes the dtype; NULL if it cannot. */
static const char *format_of(rln_dtype dtype) {
  static const char formats[][5][3] = {
      [RLN_DTYPE_INT] = {"b", "h", "i", "l"},
      [RLN_DTYPE_UINT] = {"B", "H", "I", "L"},
      [RLN_DTYPE_FLOAT] = {"", "e", "f", "d"},
      [RLN_DTYPE_COMPLEX] = {"", "", "", "Zf", "Zd"},
      [RLN_DTYPE_BOOL] = {"?"},
  };
  _Static_assert(sizeof(long) == 8, "'l' and 'L' stand for 64 bits");
  const bool whole = dtype.bits >= 8 && !(dtype.bits & (dtype.bits - 1)) && dtype.lanes == 1;
  if (!whole || dtype.code >= RLNI_COUNT(formats)) return NULL;
  const char *format = formats[dtype.code][__builtin_ctz(dtype.bits) - 3];
  return *format ? format : NULL;
}

static const char *buffer_fault(const Py_buffer *buffer, int flags) {
  if ((flags & PyBUF_WRITABLE) && buffer->readonly) return "it is read-only";
  const bool strided = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
  char order = strided ? '\0' : 'C';
  if ((flags & PyBUF_C_CONTIGUOUS) == PyBUF_C_CONTIGUOUS) order = 'C';
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS) order = 'F';
  if ((flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS) order = 'A';
  return order && !PyBuffer_IsContiguous(buffer, order) ? "it is not contiguous" : NULL;
}

static const char *fill_buffer(const rlnp_view *view, Py_buffer *buffer, int flags) {
  const rln_tensor *tensor = &view->tensor;
  if (!rlni_is_host_memory(tensor->device)) return "it is not on the CPU: copy it with numpy()";
  const char *format = format_of(tensor->dtype);
  if (!format) return "the buffer protocol has no such dtype";
  const Py_ssize_t item_size = (Py_ssize_t)rlnp_item_size(tensor->dtype);
  Py_ssize_t *extents = PyMem_Calloc(2 * (size_t)tensor->ndim, sizeof *extents);
  if (!extents) return "memory ran out";
  for (int32_t i = 0; i < tensor->ndim; i++) {
    extents[i] = tensor->shape[i];
    extents[tensor->ndim + i] = tensor->strides[i] * item_size;
  }
  *buffer = (Py_buffer){.buf = tensor->data,
                        .len = (Py_ssize_t)rlnp_dense_size(tensor),
                        .itemsize = item_size,
                        .readonly = view->read_only,
                        .ndim = tensor->ndim,
                        .format = flags & PyBUF_FORMAT ? (char *)format : NULL,
                        .shape = extents,
                        .strides = extents + tensor->ndim,
                        .internal = extents};
  const char *fault = buffer_fault(buffer, flags);
  if (fault) PyMem_Free(extents);
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) buffer->strides = NULL;
  if (!(flags & PyBUF_ND)) {
    buffer->shape = NULL;
    buffer->ndim = 1;
  }
  return fault;
}

static int get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
  rlnp_view view;
  buffer->obj = NULL;
  if (rlnp_view_open(self, &view) < 0) return -1;
  const char *fault = fill_buffer(&view, buffer, flags);
  if (!fault) hand_to_host(&view.tensor, false);
  rlnp_view_close(&view);
  if (fault) {
    PyErr_Format(PyExc_BufferError, "%R cannot be a buffer: %s", self, fault);
    return -1;
  }
  buffer->obj = Py_NewRef(self);
  return 0;
}

static void release_buffer(PyObject *self, Py_buffer *buffer) {
  (void)self;
  PyMem_Free(buffer->internal);
}

PyBufferProcs rlnp_tensor_buffer = {get_buffer, release_buffer};
