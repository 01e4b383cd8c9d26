#include "graphed/cache.h"

#include "graphed/parameters.h"
#include "runtime/device.h"

static rln_cache *cache_of(PyObject *self) { return ((rlnp_cache *)self)->cache; }

/* `given` is a tuple of their names, and one of their positions. */
static int read_dynamic(PyObject *given, rlnp_dynamic_parameters *out) {
  PyObject *names, *positions;
  if (!PyArg_ParseTuple(given, "O!O!", &PyTuple_Type, &names, &PyTuple_Type, &positions)) return -1;
  if (Py_SIZE(names) > RLNP_MAX_DYNAMIC || Py_SIZE(positions) != Py_SIZE(names)) {
    PyErr_Format(PyExc_ValueError, "dynamic= names %zd parameters, and the limit is %d",
                 Py_SIZE(names), RLNP_MAX_DYNAMIC);
    return -1;
  }
  out->names = Py_NewRef(names);
  for (; out->count < Py_SIZE(names); out->count++) {
    const long position = PyLong_AsLong(PyTuple_GET_ITEM(positions, out->count));
    out->positions[out->count] = (int32_t)position;
    if (position >= 0 && position < 32) out->first_positions |= UINT32_C(1) << position;
  }
  return PyErr_Occurred() ? -1 : 0;
}

static PyObject *cache_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  rln_cache_options options = {.struct_size = sizeof options};
  unsigned long long max_bytes;
  int strict, has_nested_trim, tensors_move;
  PyObject *parameters, *buckets, *trim, *dynamic;
  if (!PyArg_ParseTuple(args, "yIKIpO!O!O!pO!p", &options.name, &options.max_graphs, &max_bytes,
                        &options.check, &strict, &PyTuple_Type, &parameters, &PyTuple_Type,
                        &buckets, &PyTuple_Type, &trim, &has_nested_trim, &PyTuple_Type, &dynamic,
                        &tensors_move)) {
    return NULL;
  }
  options.max_bytes = max_bytes;
  options.flags = strict ? RLN_CACHE_STRICT : 0;
  PyObject *storage = rlnp_parameters_read(parameters, buckets, trim, &options);
  rlnp_cache *self = storage ? (rlnp_cache *)type->tp_alloc(type, 0) : NULL;
  if (self) {
    for (size_t i = 0; i < options.parameter_count; i++) {
      self->has_copies |= options.parameters[i].flags & RLN_PARAMETER_COPY;
    }
    self->trim_count = options.trim_count;
    self->has_nested_trim = has_nested_trim;
    const rln_status status = rlni_core.cache_create_with_keywords(&options, &self->cache);
    if (status != RLN_OK) rlnp_raise(status);
    const bool failed = status != RLN_OK || read_dynamic(dynamic, &self->dynamic) < 0 ||
                        !(self->buffers = PyDict_New());
    self->varies =
        (self->dynamic.count ? RLNI_VARY_DECLARED : 0) | (tensors_move ? RLNI_VARY_TENSORS : 0);
    if (failed) Py_CLEAR(self);
  }
  Py_XDECREF(storage);
  return (PyObject *)self;
}

static int cache_traverse(PyObject *self, visitproc visit, void *arg) {
  return rlnp_holders_traverse(&((rlnp_cache *)self)->holders, visit, arg);
}

static void cache_dealloc(PyObject *self) {
  PyObject_GC_UnTrack(self);
  rlnp_holders_leave(&((rlnp_cache *)self)->holders);
  Py_XDECREF(((rlnp_cache *)self)->buffers);
  Py_XDECREF(((rlnp_cache *)self)->dynamic.names);
  rln_cache_destroy(cache_of(self));
  Py_TYPE(self)->tp_free(self);
}

static PyObject *stats(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  rln_stats is = {.struct_size = sizeof is};
  const rln_status status = rln_cache_stats(cache_of(self), &is);
  if (status != RLN_OK) return rlnp_raise(status);
  return Py_BuildValue("kkkkkkkkkkO", is.calls, is.replays, is.captures, is.eager, is.evictions,
                       is.failures, is.graphs, is.bytes, is.checks, is.mismatches,
                       is.sealed ? Py_True : Py_False);
}

static PyObject *text_from(PyObject *self, rln_status (*write)(rln_cache *, char **)) {
  char *text;
  const rln_status status = write(cache_of(self), &text);
  if (status != RLN_OK) return rlnp_raise(status);
  PyObject *decoded = rlnp_decode(text);
  free(text);
  return decoded;
}

static PyObject *explain(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return text_from(self, rln_cache_explain);
}

static PyObject *to_dot(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  return text_from(self, rln_cache_to_dot);
}

static PyObject *seal(PyObject *self, PyObject *sealed) {
  (sealed == Py_True ? rln_cache_seal : rln_cache_unseal)(cache_of(self));
  Py_RETURN_NONE;
}

static PyObject *clear(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  const rln_status status = rln_cache_clear(cache_of(self));
  if (status != RLN_OK) return rlnp_raise(status);
  if (((rlnp_cache *)self)->buffers) PyDict_Clear(((rlnp_cache *)self)->buffers);
  Py_RETURN_NONE;
}

static PyObject *forget(PyObject *self, PyObject *identity) {
  const void *address = PyLong_AsVoidPtr(identity);
  if (PyErr_Occurred()) return NULL;
  rlni_core.cache_forget(cache_of(self), address);
  Py_RETURN_NONE;
}

static PyObject *forget_id(PyObject *self, PyObject *given) {
  const uint64_t id = PyLong_AsUnsignedLongLong(given);
  if (PyErr_Occurred()) return NULL;
  rlni_core.cache_forget_id(cache_of(self), id);
  Py_RETURN_NONE;
}

static PyObject *refusals(PyObject *self, PyObject *Py_UNUSED(nothing)) {
  PyObject *list = PyList_New(0);
  rln_refusal each = {.struct_size = sizeof each};
  for (size_t i = 0; list && rln_cache_refusal(cache_of(self), i, &each) == RLN_OK; i++) {
    PyObject *item = Py_BuildValue("iNk", each.reason, rlnp_decode(each.text), each.calls);
    if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

/* None above the largest bucket. */
static PyObject *bucket_for(PyObject *self, PyObject *args) {
  const char *name;
  long long size;
  if (!PyArg_ParseTuple(args, "yL", &name, &size)) return NULL;
  int64_t padded;
  const rln_status status = rln_cache_bucket_for(cache_of(self), name, size, &padded);
  if (status == RLN_LIMIT_EXCEEDED) Py_RETURN_NONE;
  return status == RLN_OK ? PyLong_FromLongLong(padded) : rlnp_raise(status);
}

static rln_status make_allocation(void *function, rln_object **out_object) {
  PyObject *made = PyObject_CallNoArgs(function);
  *out_object = made ? rlnp_own(made) : NULL;
  Py_XDECREF(made);
  return *out_object ? RLN_OK : rlnp_fail();
}

static PyObject *allocation(PyObject *self, PyObject *args) {
  PyObject *function, *given;
  unsigned long long index;
  rln_device device = rlni_core.ambient_device();
  if (!PyArg_ParseTuple(args, "OKO", &function, &index, &given) ||
      (given != Py_None && rlnp_device_read(given, &device) < 0)) {
    return NULL;
  }
  rln_object *object;
  const rln_status status =
      rln_cache_allocation(cache_of(self), device, index, make_allocation, function, &object);
  if (status != RLN_OK) return rlnp_raise(status);
  PyObject *value = Py_XNewRef(rlnp_owned(object));
  rln_object_release(object);
  if (value) return value;
  return PyErr_Format(PyExc_TypeError, "allocation %llu was made by the packed builtin", index);
}

static PyMethodDef methods[] = {{"stats", stats, METH_NOARGS, NULL},
                                {"explain", explain, METH_NOARGS, NULL},
                                {"to_dot", to_dot, METH_NOARGS, NULL},
                                {"seal", seal, METH_O, NULL},
                                {"clear", clear, METH_NOARGS, NULL},
                                {"forget", forget, METH_O, NULL},
                                {"forget_id", forget_id, METH_O, NULL},
                                {"refusals", refusals, METH_NOARGS, NULL},
                                {"bucket_for", bucket_for, METH_VARARGS, NULL},
                                {"allocation", allocation, METH_VARARGS, NULL},
                                {0}};

PyTypeObject rlnp_cache_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Cache",
    .tp_basicsize = sizeof(rlnp_cache),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = cache_traverse,
    .tp_new = cache_new,
    .tp_dealloc = cache_dealloc,
    .tp_methods = methods};
