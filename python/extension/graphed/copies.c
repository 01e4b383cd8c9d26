#include "graphed/copies.h"

#include "graphed/leaves.h"
#include "runtime/device.h"
#include "tensor/ndarray.h"
#include "tensor/tensor.h"
#include "tensor/values.h"

/* Buffers keep their addresses, so objects that are made again over them cost no graph. */
enum { MAX_KEPT_BUFFERS = 4096 };

/* Calls a function of relaunch._graphed.copies. `format` builds a tuple. */
static PyObject *call_python(const char *name, const char *format, ...) {
  static PyObject *module;
  va_list values;
  va_start(values, format);
  PyObject *args = Py_VaBuildValue(format, values);
  va_end(values);
  if (args && !module) module = PyImport_ImportModule("relaunch._graphed.copies");
  PyObject *function = args && module ? rlnp_optional_attribute(module, name) : NULL;
  PyObject *result = function ? PyObject_Call(function, args, NULL) : NULL;
  Py_XDECREF(function);
  Py_XDECREF(args);
  return result;
}

/* Leaves and items are both in the order of the call, so a walk over the items goes on `from` the
 * last leaf that it found. */
static size_t leaf_of(const rlnp_call *call, const rlni_copied *item, size_t from) {
  while (call->arguments.leaves[from].at != (int32_t)item->at) from++;
  return from;
}

/* 1 if the function can reach the memory of this copied tensor other than through the argument. */
RLNI_NOINLINE static int is_guarded(rlnp_call *call, const rlni_copied *item) {
  rlnp_guard_lookup *lookup = &call->lookup;
  const rlni_span span = rlni_tensor_span(&item->given);
  if (lookup->reads) return rlnp_reads_overlap(lookup->reads, &lookup->held, span);
  PyObject *found = call_python("may_reach", "(ONkk)", call->callee->wrapped,
                                rlnp_tuple_of(lookup->args, lookup->count), span.begin, span.end);
  const int reaches = found ? found == Py_True : -1;
  Py_XDECREF(found);
  return reaches;
}

static rln_status admit(void *context, const rlni_copied *item, char *out_text, size_t capacity) {
  rlnp_call *call = context;
  const bool may_be_guarded = call->guards && (!call->lookup.reads || call->lookup.held.count);
  const int guarded = may_be_guarded ? is_guarded(call, item) : 0;
  if (RLNI_UNLIKELY(guarded)) {
    call->is_uncopied = true;
    snprintf(out_text, capacity, "shares its memory with a guarded tensor");
    return guarded < 0 ? rlnp_fail() : RLN_OK;
  }
  call->last_copied_leaf = leaf_of(call, item, call->last_copied_leaf);
  PyObject *given = call->arguments.leaves[call->last_copied_leaf].object;
  if (Py_IS_TYPE(given, rlnp_ndarray_type) || rlnp_tensor_object(given)) return RLN_OK;
  call->copies_need_adapter = true;
  PyObject *text = call_python("objection", "(OO)", call->callee->wrapped, given);
  const int status = text ? rlnp_write_text(text, out_text, capacity) : -1;
  Py_XDECREF(text);
  return status < 0 ? rlnp_fail() : RLN_OK;
}

static rln_status copy_strided(void *context, const rlni_copied *item, const rln_tensor *part,
                               bool inward, bool *out_done) {
  const rlnp_call *call = context;
  if (!call->copies_need_adapter) return RLN_OK;
  PyObject *given = call->arguments.leaves[leaf_of(call, item, 0)].object;
  PyObject *done =
      call_python("copy_strided", "(ONi)", given, rlnp_tensor_over(part, item->block), inward);
  *out_done = done == Py_True;
  Py_XDECREF(done);
  return done ? RLN_OK : rlnp_fail();
}

int rlnp_copies_begin(rlnp_call *call) {
  static const rlni_copy_hooks hooks = {admit, copy_strided};
  rlnp_arguments *arguments = &call->arguments;
  /* A framework refuses a call that needs the caller's own tensors, as autograd does. */
  if (arguments->refusal &&
      PyLong_AsLong(PyTuple_GET_ITEM(arguments->refusal, 0)) != RLN_REASON_NO_KEY) {
    return 0;
  }
  call->last_copied_leaf = 0;
  call->copies_need_adapter = false;
  call->buffers = call->replaced = NULL;
  rlni_refusal refusal;
  const rln_status status = rlni_core.copies_begin(call->callee->cache->cache, &arguments->call,
                                                   call->device.type ? call->device : RLNI_CPU,
                                                   &hooks, call, &call->copied, &refusal);
  if (RLNI_UNLIKELY(status != RLN_OK)) return rlnp_raise(status) ? 0 : -1;
  call->copied_words = rlni_call_size(&arguments->call);
  /* The call can still be replayed on the caller's own tensors, whose addresses stay in the key. */
  if (RLNI_LIKELY(!refusal.reason) || call->is_uncopied) return 0;
  Py_XSETREF(arguments->refusal, Py_BuildValue("iN", refusal.reason, rlnp_decode(refusal.text)));
  return arguments->refusal ? 0 : -1;
}

/* For each copied tensor, an object of its own type over its buffer. */
static PyObject *new_buffers(const rlnp_call *call) {
  PyObject *buffers = PyTuple_New((Py_ssize_t)call->copied.count);
  for (size_t i = 0, leaf = 0; buffers && i < call->copied.count; i++) {
    const rlni_copied *item = &call->copied.items[i];
    PyObject *given = call->arguments.leaves[leaf = leaf_of(call, item, leaf)].object;
    PyObject *buffer =
        call_python("adopt", "(NO)", rlnp_tensor_over(&item->buffer, item->block), given);
    PyTuple_SET_ITEM(buffers, i, buffer);
    if (!buffer) Py_CLEAR(buffers);
  }
  return buffers;
}

/* Calls with the same arguments, once they are copied, get the same objects. Borrowed. */
static PyObject *buffers_of(rlnp_call *call) {
  if (call->buffers) return call->buffers;
  PyObject *kept = call->callee->cache->buffers;
  PyObject *key = PyBytes_FromStringAndSize((const char *)call->arguments.call.words,
                                            (Py_ssize_t)(call->copied_words * sizeof(uint64_t)));
  if (!key) return NULL;
  call->buffers = Py_XNewRef(PyDict_GetItem(kept, key));
  if (!call->buffers && (call->buffers = new_buffers(call))) {
    if (PyDict_GET_SIZE(kept) == MAX_KEPT_BUFFERS) PyDict_Clear(kept);
    if (PyDict_SetItem(kept, key, call->buffers) < 0) Py_CLEAR(call->buffers);
  }
  Py_DECREF(key);
  return call->buffers;
}

PyObject *rlnp_call_leaves(rlnp_call *call) {
  if (call->copied.count && !buffers_of(call)) return NULL;
  PyObject *leaves = rlnp_given_leaves(&call->arguments);
  for (size_t i = 0, leaf = 0; leaves && i < call->copied.count; i++) {
    leaf = leaf_of(call, &call->copied.items[i], leaf);
    PyList_SetItem(leaves, (Py_ssize_t)leaf, Py_NewRef(PyTuple_GET_ITEM(call->buffers, i)));
  }
  return leaves;
}

/* The caller's own tensors, each with the position of its argument. */
static PyObject *given_tensors(const rlnp_call *call) {
  PyObject *given = PyList_New((Py_ssize_t)call->copied.count);
  for (size_t i = 0, index = 0; given && i < call->copied.count; i++) {
    const rlnp_leaf *leaf =
        &call->arguments.leaves[index = leaf_of(call, &call->copied.items[i], index)];
    PyObject *pair = Py_BuildValue("Oi", leaf->object, leaf->position);
    PyList_SET_ITEM(given, i, pair);
    if (!pair) Py_CLEAR(given);
  }
  return given;
}

int rlnp_replace_arguments(rlnp_call *call) {
  if (call->replaced) return 0;
  if (!buffers_of(call)) return -1;
  PyObject *values = rlnp_tuple_of(call->args, call->count + rlnp_keyword_count(call));
  PyObject *given = values ? given_tensors(call) : NULL;
  call->replaced = call_python("replace_tensors", "(NNO)", values, given, call->buffers);
  if (!call->replaced) return -1;
  call->args = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(call->replaced, 0));
  return 0;
}

/* `shape` is within that of `tensor`. */
static PyObject *leading_part(PyObject *tensor, const int64_t *shape, const int64_t *whole,
                              int ndim) {
  if (rlnp_tensor_object(tensor)) return rlnp_tensor_with_shape(tensor, shape);
  while (shape[ndim - 1] == whole[ndim - 1]) ndim--;
  PyObject *slices = PyTuple_New(ndim);
  for (int i = 0; slices && i < ndim; i++) {
    PyObject *stop = PyLong_FromLongLong(shape[i]);
    PyTuple_SET_ITEM(slices, i, stop ? PySlice_New(NULL, stop, NULL) : NULL);
    Py_XDECREF(stop);
    if (!PyTuple_GET_ITEM(slices, i)) Py_CLEAR(slices);
  }
  PyObject *part = slices ? PyObject_GetItem(tensor, slices) : NULL;
  Py_XDECREF(slices);
  return part;
}

/* Takes `tensor`. */
static PyObject *trim(const rlnp_call *call, PyObject *tensor, size_t first, size_t end) {
  int64_t whole[RLN_MAX_DIMENSIONS], shape[RLN_MAX_DIMENSIONS];
  PyObject *sizes = rlnp_optional_attribute(tensor, "shape");
  const int ndim = sizes ? rlnp_sizes_read(sizes, "a shape", whole) : PyErr_Occurred() ? -1 : 0;
  Py_XDECREF(sizes);
  PyObject *result = NULL;
  if (ndim >= 0) {
    bool trimmed;
    memcpy(shape, whole, (size_t)ndim * sizeof *shape);
    const rln_status status =
        rlni_core.copies_trim(call->callee->cache->cache, first, end, shape, ndim, &trimmed);
    result = status != RLN_OK ? rlnp_raise(status)
             : trimmed        ? leading_part(tensor, shape, whole, ndim)
                              : Py_NewRef(tensor);
  }
  Py_DECREF(tensor);
  return result;
}

/* `first` and `end` choose among the trimmed dimensions. */
static PyObject *deliver_tensor(const rlnp_call *call, PyObject *tensor, size_t first, size_t end) {
  for (size_t i = 0; call->buffers && i < call->copied.count; i++) {
    if (tensor != PyTuple_GET_ITEM(call->buffers, i)) continue;
    return Py_NewRef(call->arguments.leaves[leaf_of(call, &call->copied.items[i], 0)].object);
  }
  rlnp_view view;
  const int found = rlnp_any_tensor_open(tensor, &view);
  if (found < 0 && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyErr_Clear();
  const bool is_in_buffer =
      found > 0 && rlni_core.copies_note_result(call->callee->cache->cache, &view.tensor);
  if (found > 0) rlnp_view_close(&view);
  PyObject *own = is_in_buffer ? call_python("clone", "(O)", tensor) : Py_NewRef(tensor);
  return own && first < end ? trim(call, own, first, end) : own;
}

PyObject *rlnp_deliver_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
  const rlnp_call *call = rlnp_current_call;
  PyObject *tensor;
  unsigned first, end;
  if (!PyArg_ParseTuple(args, "OII", &tensor, &first, &end)) return NULL;
  if (call && call->copied.count) return deliver_tensor(call, tensor, first, end);
  return PyErr_Format(PyExc_RuntimeError, "no call with copies is under way");
}

static PyObject *deliver(const rlnp_call *call, PyObject *result) {
  if (call->replaced && PyObject_IsTrue(PyTuple_GET_ITEM(call->replaced, 1))) {
    PyObject *done = call_python("check_unchanged", "(OOnO)", call->callee->wrapped, call->replaced,
                                 call->count, rlnp_or_none(call->keywords));
    Py_XDECREF(done);
    if (!done) return NULL;
  }
  if (result == Py_None) return Py_NewRef(result);
  const rlnp_cache *cache = call->callee->cache;
  const bool is_tensor = Py_IS_TYPE(result, rlnp_ndarray_type) || rlnp_tensor_object(result);
  return is_tensor && !cache->has_nested_trim
             ? deliver_tensor(call, result, 0, cache->trim_count)
             : call_python("deliver", "(OO)", call->callee->wrapped, result);
}

/* A run may have shown that the function writes to a copied tensor's memory by another way. */
static rln_status keep_direct_writes(const rlnp_call *call) {
  for (size_t i = 0, leaf = 0; i < call->copied.count; i++) {
    rlni_copied *item = &call->copied.items[i];
    PyObject *given = call->arguments.leaves[leaf = leaf_of(call, item, leaf)].object;
    PyObject *written = call_python("is_written", "(OO)", call->callee->wrapped, given);
    if (!written) return rlnp_fail();
    item->is_not_copied_back |= written == Py_True;
    Py_DECREF(written);
  }
  return RLN_OK;
}

/* The copies back have been queued, so whatever waits for an argument has to wait for them too. */
static rln_status after_copies(const rlnp_call *call, bool is_on_host) {
  if (call->copied.stream && is_on_host) {
    RLNI_TRY(rlnp_hold_leaves(&call->arguments, NULL, call->copied.stream));
  }
  if (!call->framework || !call->arguments.framework_values) return RLN_OK;
  PyObject *done =
      PyObject_CallMethod(call->framework, "after_copies", "NO", rlnp_device_new(call->device),
                          call->arguments.framework_values);
  Py_XDECREF(done);
  return done ? RLN_OK : rlnp_fail();
}

PyObject *rlnp_copies_end(rlnp_call *call, PyObject *result) {
  if (result) Py_SETREF(result, deliver(call, result));
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  if (!result) PyErr_Fetch(&type, &value, &traceback);
  rln_status status =
      call->copies_need_adapter && call->replaced ? keep_direct_writes(call) : RLN_OK;
  const bool is_on_host = rlni_is_host(call->copied.items[0].buffer.device);
  status = rlni_core.copies_end(call->callee->cache->cache, status);
  call->copied.count = 0;
  const rln_status after = after_copies(call, is_on_host);
  if (status == RLN_OK) status = after;
  Py_XDECREF(call->buffers);
  Py_XDECREF(call->replaced);
  if (!result) {
    rlnp_forget_error();
    PyErr_Restore(type, value, traceback);
  } else if (status != RLN_OK) {
    Py_SETREF(result, rlnp_raise(status));
  }
  return result;
}
