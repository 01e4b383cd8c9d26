#include "tensor/function.h"

#include <dlfcn.h>

#include "tensor/c_arguments.h"
#include "tensor/placeholder.h"
#include "tensor/tensor.h"
#include "tensor/values.h"

typedef struct {
  PyObject ob_base;
  rln_object *object;
  vectorcallfunc call;
  PyObject *weak_references;
  PyObject *prototype, *struct_sizes; /* of a plain C function; each may be NULL */
} handle;

static PyTypeObject object_type, function_type;

enum { FEW_ARGUMENTS = 16 };

static PyObject *refuse_keywords(void) {
  return PyErr_Format(PyExc_TypeError, "kernels and packed functions take no keyword arguments");
}

/* Says which argument the exception is about, if it is one of the plain kinds. */
RLNI_COLD static void blame_argument(const handle *self, Py_ssize_t index) {
  PyObject *kind = PyErr_Occurred();
  if (kind != PyExc_TypeError && kind != PyExc_ValueError && kind != PyExc_OverflowError) return;
  PyObject *value, *traceback;
  PyErr_Fetch(&kind, &value, &traceback);
  PyErr_NormalizeException(&kind, &value, &traceback);
  const char *name = rlni_core.is_kernel(self->object) ? rlni_core.kernel_name(self->object) : NULL;
  PyErr_Format(kind, "%s%sargument %zd: %S", name ? name : "", name ? ": " : "", index + 1, value);
  Py_XDECREF(kind);
  Py_XDECREF(value);
  Py_XDECREF(traceback);
}

/* A call's arguments as owned values. */
typedef struct {
  rln_value *items;
  int32_t count;
  uint64_t read_only;
  bool has_torch_device;
  rln_device torch_device;
  uint32_t *expressions; /* NULL unless a kernel has been given a placeholder */
  Py_ssize_t capacity;
  rln_value few[FEW_ARGUMENTS];
} arguments;

static void close_arguments(arguments *self) {
  for (int32_t i = 0; i < self->count; i++) {
    if (self->items[i].type_index >= RLN_TYPE_OBJECT) rln_object_release(self->items[i].as.object);
  }
  if (self->items != self->few) PyMem_Free(self->items);
  PyMem_Free(self->expressions);
}

RLNI_COLD static int add_placeholder(arguments *self, PyObject *object) {
  if (!self->expressions)
    self->expressions = PyMem_Calloc((size_t)self->capacity, sizeof(uint32_t));
  if (!self->expressions) return PyErr_NoMemory() ? 0 : -1;
  self->expressions[self->count] = rlnp_placeholder_read(object, &self->items[self->count]);
  return 0;
}

static int add_argument(const handle *callee, arguments *self, PyObject *object) {
  rln_value *value = &self->items[self->count];
  if (rlnp_value_read_plain(object, value)) return 0;
  if (RLNI_UNLIKELY(rlnp_is_placeholder(object))) {
    return rlni_core.is_kernel(callee->object)
               ? add_placeholder(self, object)
               : rlnp_value_read(rlnp_look(object, "a packed function"), value);
  }
  bool read_only = false;
  rln_object *tensor = rlnp_tensor_object(object);
  if (tensor) {
    rln_object_retain(tensor);
    read_only = ((rlnp_tensor *)object)->read_only;
  } else {
    rlnp_view view;
    int found = rlnp_view_open(object, &view);
    if (found <= 0) {
      found = rlnp_c_argument_read(callee->object, callee->struct_sizes, self->count, object, &view,
                                   value);
      if (found <= 0) return found;
    }
    tensor = rlnp_view_own(&view, object);
    rlnp_view_close(&view);
    if (!tensor) return -1;
    read_only = view.read_only;
    if (view.source == RLNP_FROM_TORCH && !rlni_is_host_memory(view.tensor.device)) {
      self->has_torch_device = true;
      self->torch_device = view.tensor.device;
    }
  }
  if (read_only && self->count < RLN_MAX_KERNEL_PARAMETERS) self->read_only |= 1ULL << self->count;
  *value = (rln_value){.type_index = RLN_TYPE_TENSOR, .as.object = tensor};
  return 0;
}

static int open_arguments(const handle *callee, PyObject *const *args, Py_ssize_t count,
                          arguments *out) {
  out->count = 0;
  out->read_only = 0;
  out->expressions = NULL;
  out->capacity = count;
  out->has_torch_device = false;
  out->items = count <= FEW_ARGUMENTS ? out->few : PyMem_Calloc((size_t)count, sizeof *out->items);
  if (!out->items) {
    PyErr_NoMemory();
    return -1;
  }
  for (; out->count < count; out->count++) {
    if (add_argument(callee, out, args[out->count]) == 0) continue;
    blame_argument(callee, out->count);
    close_arguments(out);
    return -1;
  }
  return 0;
}

/* Comes after a plain function that launched nothing through us. If it had CPU tensors, it was host
 * code. If it had others, it may have launched work itself, so the graph must keep their memory. */
static void check_plain_call(rlni_capture *capture, const rln_value *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    rln_object *object = values[i].as.object;
    if (values[i].type_index == RLN_TYPE_ARRAY) {
      const rlni_array_object *array = (const rlni_array_object *)object;
      check_plain_call(capture, array->items, array->count);
    }
    if (values[i].type_index != RLN_TYPE_TENSOR) continue;
    const rln_tensor *tensor = rlnp_tensor_description(object);
    rlni_core.uses_pin(rlni_core.capture_uses(capture), rlni_tensor_span(tensor));
    if (rlni_is_host(tensor->device)) {
      rlni_core.capture_refuse(
          capture, RLN_REASON_HOST_CODE, false,
          "host code (a packed function) was given a CPU tensor, and only kernels are replayed");
    } else if (rlni_core.capture_info(capture).recording &&
               rlni_core.capture_classify(capture, rlni_tensor_span(tensor)) ==
                   RLNI_MEMORY_OUTSIDE) {
      rlni_core.capture_keep(capture, object, 0);
    }
  }
}

static rln_status invoke(rln_object *function, const arguments *given, rln_value *out_result) {
  if (RLNI_UNLIKELY(given->expressions)) {
    return rlni_core.kernel_call_dynamic(function, given->items, given->count, given->read_only,
                                         given->expressions);
  }
  if (rlni_core.is_kernel(function)) {
    return rlni_core.kernel_call(function, given->items, given->count, given->read_only);
  }
  rlni_capture *capture = rlni_thread.capture;
  const size_t launches = capture ? rlni_core.capture_info(capture).launches : 0;
  PyThreadState *state = rlnp_finalizing() ? NULL : PyEval_SaveThread();
  const rln_status status = rln_function_call(function, given->items, given->count, out_result);
  if (state) PyEval_RestoreThread(state);
  if (capture && rlni_core.capture_info(capture).launches == launches)
    check_plain_call(capture, given->items, given->count);
  return status;
}

/* A TVM-FFI function that allocates gets PyTorch's memory, as it does when tvm_ffi calls it. That
 * is cached, and is safe in PyTorch's own captures. In a run of ours, the graph must own it. */
static rln_status invoke_with_torch_allocator(rln_object *function, const arguments *given,
                                              rln_value *out_result) {
  static int (*set)(void *allocator, int for_every_thread, void **out_previous);
  if (!set && rln_tvm_attached()) {
    *(void **)&set = dlsym(RTLD_DEFAULT, "TVMFFIEnvSetDLPackManagedTensorAllocator");
  }
  if (!set || rlni_thread.capture) return invoke(function, given, out_result);
  void *previous;
  set(rlnp_torch_allocator(), false, &previous);
  const rln_status status = invoke(function, given, out_result);
  set(previous, false, NULL);
  return status;
}

/* Work on PyTorch's tensors belongs on PyTorch's stream, unless the caller has chosen one. */
static rln_status invoke_for_torch(rln_object *function, const arguments *given,
                                   rln_value *out_result) {
  const rln_device device = given->torch_device;
  rln_stream current = rln_stream_current(device), stream = rlnp_torch_stream(device);
  if (current == stream) return invoke_with_torch_allocator(function, given, out_result);
  if (current) return invoke(function, given, out_result);
  RLNI_TRY(rln_scope_begin(given, device, stream));
  const rln_status status = invoke_with_torch_allocator(function, given, out_result);
  rln_scope_end(given);
  return status;
}

static PyObject *call_with_objects(PyObject *object, PyObject *const *args, size_t flagged_count,
                                   PyObject *keywords) {
  if (RLNI_UNLIKELY(keywords) && PyTuple_GET_SIZE(keywords)) return refuse_keywords();
  const handle *self = (handle *)object;
  arguments given;
  if (open_arguments(self, args, PyVectorcall_NARGS(flagged_count), &given) < 0) return NULL;
  rln_value result = {0};
  const rln_status status = given.has_torch_device ? invoke_for_torch(self->object, &given, &result)
                                                   : invoke(self->object, &given, &result);
  PyObject *returned = status != RLN_OK    ? rlnp_raise(status)
                       : result.type_index ? rlnp_value_new(&result)
                                           : Py_NewRef(Py_None);
  if (result.type_index >= RLN_TYPE_OBJECT) rln_value_release(&result);
  close_arguments(&given);
  return returned;
}

/* A C function that runs at once needs no object for a tensor, so nothing is allocated. */
static PyObject *call_with_views(PyObject *object, PyObject *const *args, size_t flagged_count,
                                 PyObject *keywords) {
  const handle *self = (handle *)object;
  const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
  if (RLNI_UNLIKELY(count > FEW_ARGUMENTS || keywords || rlni_thread.capture)) {
    return call_with_objects(object, args, flagged_count, keywords);
  }
  rln_value values[FEW_ARGUMENTS];
  values[0].type_index = RLN_TYPE_NONE; /* or GCC warns of a call with no arguments */
  rlnp_view views[FEW_ARGUMENTS], *view = views;
  uint64_t read_only = 0;
  Py_ssize_t done = 0;
  int found = 1;
  for (; done < count; done++) {
    PyObject *argument = args[done];
    if (rlnp_value_read_plain(argument, &values[done])) continue;
    if ((found = rlnp_view_open(argument, view)) <= 0) break;
    values[done] = (rln_value){.type_index = RLN_TYPE_TENSOR_POINTER, .as.pointer = &view->tensor};
    read_only |= (uint64_t)view->read_only << done;
    const rlnp_view *opened = view++;
    if (opened->source == RLNP_FROM_TORCH && !rlni_is_host_memory(opened->tensor.device)) break;
  }
  const rln_status status = done < count ? RLNI_KERNEL_NEEDS_OBJECTS
                                         : rlni_core.kernel_call_borrowed(
                                               self->object, values, (int32_t)count, read_only);
  /* The other path may be able to read it, as it can an array of structs. */
  if (RLNI_UNLIKELY(found < 0) && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  if (RLNI_UNLIKELY(status != RLN_OK && status != RLNI_KERNEL_NEEDS_OBJECTS)) rlnp_raise(status);
  while (view != views) rlnp_view_close(--view);
  if (RLNI_LIKELY(status == RLN_OK)) Py_RETURN_NONE;
  return PyErr_Occurred() ? NULL : call_with_objects(object, args, flagged_count, NULL);
}

static PyObject *new_handle(PyTypeObject *type, rln_object *object, vectorcallfunc call) {
  handle *self = PyObject_New(handle, type);
  if (!self) return NULL;
  rln_object_retain(self->object = object);
  self->call = call;
  self->weak_references = self->prototype = self->struct_sizes = NULL;
  return (PyObject *)self;
}

PyObject *rlnp_object_new(rln_object *object) {
  const bool callable = object->type_index == RLN_TYPE_FUNCTION;
  return new_handle(callable ? &function_type : &object_type, object, call_with_objects);
}

PyObject *rlnp_c_kernel_new(rln_object *kernel, PyObject *prototype, PyObject *struct_sizes) {
  handle *self = (handle *)new_handle(&function_type, kernel, call_with_views);
  if (!self) return NULL;
  self->prototype = Py_NewRef(prototype);
  self->struct_sizes = Py_XNewRef(struct_sizes);
  return (PyObject *)self;
}

rln_object *rlnp_object_held(PyObject *object) {
  const bool ours = Py_IS_TYPE(object, &function_type) || Py_IS_TYPE(object, &object_type);
  return ours ? ((handle *)object)->object : NULL;
}

static void deallocate(PyObject *object) {
  handle *self = (handle *)object;
  if (self->weak_references) PyObject_ClearWeakRefs(object);
  rln_object_release(self->object);
  Py_XDECREF(self->prototype);
  Py_XDECREF(self->struct_sizes);
  Py_TYPE(object)->tp_free(object);
}

static PyObject *represent(PyObject *self) {
  const rln_object *object = ((handle *)self)->object;
  if (rlni_core.is_kernel(object)) {
    return PyUnicode_FromFormat("<relaunch kernel %s>", rlni_core.kernel_name(object));
  }
  return PyUnicode_FromFormat("<%s at %p>", Py_TYPE(self)->tp_name, object);
}

static Py_hash_t hash(PyObject *self) {
  return (Py_hash_t)((uintptr_t)((handle *)self)->object >> 4);
}

static PyObject *compare(PyObject *self, PyObject *other, int operation) {
  const rln_object *theirs = rlnp_object_held(other);
  if (!theirs || (operation != Py_EQ && operation != Py_NE)) Py_RETURN_NOTIMPLEMENTED;
  return PyBool_FromLong((((handle *)self)->object == theirs) == (operation == Py_EQ));
}

static PyObject *get_address(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyLong_FromVoidPtr(((handle *)self)->object);
}

/* tvm_ffi has no way to wrap an address, but it wraps whatever a packed function returns. */
static int object_at_address(void *unused, const rln_value *args, int32_t count,
                             rln_value *result) {
  (void)unused, (void)count;
  rln_object *object = args[0].as.pointer;
  rln_object_retain(object);
  *result = rln_value_of_object(object);
  return 0;
}

static PyObject *to_tvm_ffi(PyObject *self, PyObject *unused) {
  (void)unused;
  PyObject *convert = rlnp_import("relaunch._values", "call_through_tvm_ffi");
  if (!convert) return NULL;
  PyObject *converted = PyObject_CallFunction(
      convert, "NN", PyLong_FromVoidPtr((void *)object_at_address), get_address(self, NULL));
  Py_DECREF(convert);
  return converted;
}

static PyMethodDef object_methods[] = {
    {"__relaunch_object__", get_address, METH_NOARGS, "The address of the rln_object, borrowed."},
    {"__tvm_ffi_object__", to_tvm_ffi, METH_NOARGS, "The same object, as tvm_ffi wraps it."},
    {0},
};

static PyTypeObject object_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Object",
    .tp_doc = "A counted object that a packed function gave, and that can be passed to another.",
    .tp_basicsize = sizeof(handle),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_weaklistoffset = offsetof(handle, weak_references),
    .tp_dealloc = deallocate,
    .tp_repr = represent,
    .tp_hash = hash,
    .tp_richcompare = compare,
    .tp_methods = object_methods,
};

static PyObject *get_name(PyObject *self, void *unused) {
  (void)unused;
  const rln_object *object = ((handle *)self)->object;
  return PyUnicode_DecodeFSDefault(rlni_core.is_kernel(object) ? rlni_core.kernel_name(object)
                                                               : "function");
}

static PyObject *get_is_kernel(PyObject *self, void *unused) {
  (void)unused;
  return PyBool_FromLong(rlni_core.is_kernel(((handle *)self)->object));
}

static PyObject *get_doc(PyObject *self, void *unused) {
  (void)unused;
  PyObject *prototype = ((handle *)self)->prototype;
  return prototype ? Py_NewRef(prototype) : PyUnicode_FromString(function_type.tp_doc);
}

static PyGetSetDef function_properties[] = {
    {"__doc__", get_doc, NULL, NULL, NULL},
    {"__name__", get_name, NULL, NULL, NULL},
    {"is_kernel", get_is_kernel, NULL, "Whether a call is a launch, which graphs record.", NULL},
    {0},
};

static PyTypeObject function_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Function",
    .tp_doc = "A kernel, or a packed function. It takes positional arguments.",
    .tp_basicsize = sizeof(handle),
    .tp_base = &object_type,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_vectorcall_offset = offsetof(handle, call),
    .tp_call = PyVectorcall_Call,
    .tp_getset = function_properties,
};

int rlnp_function_init(PyObject *module) {
  return PyModule_AddType(module, &object_type) ? -1 : PyModule_AddType(module, &function_type);
}
