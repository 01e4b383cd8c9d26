#include "graphed/arguments.h"

#include "runtime/device.h"
#include "tensor/ndarray.h"
#include "tensor/placeholder.h"
#include "tensor/tensor.h"
#include "tensor/values.h"

/* The labels that keep apart what the core would take for the same. A string's is its width. */
enum { BOOL = 1, BYTES = 0, TUPLE = 0, LIST, DICT, PARTS };
enum { NUMPY_TENSOR, OWN_TENSOR, TORCH_TENSOR, OTHER_TENSOR };

/* The kinds and the fields of a Rule, from relaunch._graphed.key_rules. */
enum { RULE_TENSOR, RULE_IDENTITY, RULE_VALUE, RULE_SUBCLASS, RULE_DESCRIBED };
enum { KIND, PARTS_OF, ADAPTER, CAN_REBUILD };
enum { MAX_RULES = 1024 };
static PyObject *rules, *make_rule;

static int add_value(rlnp_arguments *self, PyObject *value, int depth);

RLNI_INLINE int check(rln_status status) {
  return RLNI_LIKELY(status == RLN_OK) || rlnp_raise(status) ? 0 : -1;
}

RLNI_INLINE int add_header(rlnp_arguments *self, rlni_kind kind, uint32_t label, Py_ssize_t size) {
  return check(rlni_call_add_header(&self->call, kind, label, (size_t)size));
}

RLNI_INLINE int add_scalar(rlnp_arguments *self, rlni_kind kind, uint32_t label, uint64_t bits) {
  return check(rlni_call_add_scalar(&self->call, kind, label, bits));
}

static int add_bytes(rlnp_arguments *self, rlni_kind kind, uint32_t label, const void *data,
                     Py_ssize_t size) {
  return check(rlni_call_add_bytes(&self->call, kind, label, data, (size_t)size));
}

RLNI_COLD static int grow_leaves(rlnp_arguments *self) {
  const size_t used = self->leaf_count * sizeof *self->leaves;
  const bool is_inline = self->leaves == self->inline_leaves;
  rlnp_leaf *leaves = PyMem_Realloc(is_inline ? NULL : self->leaves, 2 * used);
  if (!leaves) return PyErr_NoMemory() ? 0 : -1;
  self->leaves = is_inline ? memcpy(leaves, self->leaves, used) : leaves;
  self->leaf_capacity *= 2;
  return 0;
}

RLNI_INLINE int32_t next_word(const rlnp_arguments *self) {
  return (int32_t)rlni_call_size(&self->call);
}

RLNI_INLINE int add_leaf(rlnp_arguments *self, PyObject *object, int32_t at) {
  if (RLNI_UNLIKELY(self->leaf_count == self->leaf_capacity) && grow_leaves(self) < 0) return -1;
  self->leaves[self->leaf_count++] = (rlnp_leaf){Py_NewRef(object), self->position, at};
  return 0;
}

static int add_identity(rlnp_arguments *self, PyObject *object) {
  if (add_scalar(self, RLNI_IDENTITY, 0, (uintptr_t)object) < 0) return -1;
  return add_leaf(self, object, RLNP_LEAF_IDENTITY);
}

/* Begins a group whose first item is the value's type, and which has `count` more. */
static int add_typed_group(rlnp_arguments *self, rlni_kind kind, PyObject *value, int count) {
  if (add_header(self, kind, PARTS, 1 + count) < 0) return -1;
  return add_identity(self, (PyObject *)Py_TYPE(value));
}

/* A value that we cannot describe is not the caller's error, since the function may well take it.
 * So the exception becomes the reason to run the call eagerly. */
RLNI_COLD static int add_unknown(rlnp_arguments *self) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (!self->refusal) {
    self->refusal = Py_BuildValue("iNi", RLN_REASON_NO_KEY, PyObject_Str(error), self->position);
  }
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  return self->refusal ? add_header(self, RLNI_UNKNOWN, 0, 0) : -1;
}

/* Most arguments are arrays of native real numbers, which are read straight from NumPy's struct. */
RLNI_INLINE bool is_plain_array(PyObject *object) {
  const rlnp_ndarray *array = (const rlnp_ndarray *)object;
  return Py_IS_TYPE(object, rlnp_ndarray_type) &&
         (unsigned)array->dtype->type_number <= RLNP_NDARRAY_LAST_REAL_TYPE &&
         (array->flags & RLNP_NDARRAY_ALIGNED) &&
         array->dtype->byte_order != (PY_LITTLE_ENDIAN ? '>' : '<');
}

RLNI_INLINE uint64_t *encode_plain_array(uint64_t *next, const rlnp_ndarray *array, int ndim) {
  const rln_tensor tensor = {.data = array->data,
                             .ndim = ndim,
                             .dtype = rlnp_ndarray_dtypes[array->dtype->type_number],
                             .shape = array->shape,
                             .strides = array->strides};
  const uint64_t header = rlni_device_header(RLNI_CPU, true) |
                          (array->flags & RLNP_NDARRAY_WRITABLE ? 0 : RLNI_HEADER_READ_ONLY);
  if (ndim && !tensor.strides) __builtin_unreachable();
  return rlni_encode_tensor(next, header, &tensor, __builtin_ctz(tensor.dtype.bits) - 3);
}

static int add_plain_array(rlnp_arguments *self, PyObject *object) {
  const rlnp_ndarray *array = (const rlnp_ndarray *)object;
  const int32_t at = next_word(self);
  if (check(rlni_call_reserve(&self->call, rlni_tensor_words(0, (uint32_t)array->ndim))) < 0) {
    return -1;
  }
  self->call.next = encode_plain_array(self->call.next, array, array->ndim);
  return add_leaf(self, object, at);
}

static int add_view(rlnp_arguments *self, PyObject *object, const rlnp_view *view, unsigned label) {
  if (add_leaf(self, object, next_word(self)) < 0) return -1;
  return check(rlni_core.call_add_tensor(&self->call, &view->tensor, view->read_only, label));
}

/* Comes after rlnp_view_open has failed. An array of structs is keyed as its type or dtype and its
 * bytes, and is never copied. */
RLNI_COLD static int add_structs_or_unknown(rlnp_arguments *self, PyObject *object) {
  rlnp_view view;
  const bool is_numpy = Py_IS_TYPE(object, rlnp_ndarray_type);
  const bool is_plain = is_numpy || rlnp_ancestor(Py_TYPE(object), "_ctypes.Array");
  if (!is_plain || rlnp_view_open_structs(object, &view) <= 0) return add_unknown(self);
  void *layout = is_numpy ? (void *)((rlnp_ndarray *)object)->dtype : Py_TYPE(object);
  const bool failed = add_header(self, RLNI_FIXED_GROUP, PARTS, 2) < 0 ||
                      add_identity(self, layout) < 0 ||
                      add_view(self, object, &view, OTHER_TENSOR) < 0;
  rlnp_view_close(&view);
  return failed ? -1 : 0;
}

RLNI_NOINLINE static int add_tensor(rlnp_arguments *self, PyObject *object) {
  rlnp_view view;
  const int found = rlnp_view_open(object, &view);
  if (RLNI_UNLIKELY(found <= 0))
    return found ? add_structs_or_unknown(self, object) : add_identity(self, object);
  const unsigned label = Py_IS_TYPE(object, rlnp_ndarray_type) ? NUMPY_TENSOR
                         : view.source == RLNP_FROM_RELAUNCH   ? OWN_TENSOR
                         : view.source == RLNP_FROM_TORCH      ? TORCH_TENSOR
                                                               : OTHER_TENSOR;
  if (!self->device.type && !rlni_is_host_memory(view.tensor.device))
    self->device = view.tensor.device;
  /* The function may treat tensors of different types differently. */
  const bool failed = (label == OTHER_TENSOR && add_typed_group(self, RLNI_GROUP, object, 1) < 0) ||
                      add_view(self, object, &view, label) < 0;
  rlnp_view_close(&view);
  return failed ? -1 : 0;
}

static int add_child(rlnp_arguments *self, PyObject *child, int depth) {
  if (RLNI_UNLIKELY(depth == RLNP_MAX_NESTING)) {
    PyErr_Format(PyExc_ValueError,
                 "an argument holds itself, or is nested more than %d deep, the limit",
                 RLNP_MAX_NESTING);
    return -1;
  }
  Py_INCREF(child);
  const int status = add_value(self, child, depth + 1);
  Py_DECREF(child);
  return status;
}

RLNI_COLD static int changed_size(void) {
  PyErr_SetString(PyExc_RuntimeError, "an argument changed size while its key was being made");
  return -1;
}

static int add_sequence(rlnp_arguments *self, uint32_t label, PyObject *sequence, int depth) {
  const Py_ssize_t count = Py_SIZE(sequence);
  if (add_header(self, RLNI_GROUP, label, count) < 0) return -1;
  for (Py_ssize_t i = 0; i < count; i++) {
    if (add_child(self, PySequence_Fast_GET_ITEM(sequence, i), depth) < 0) return -1;
    if (Py_SIZE(sequence) != count) return changed_size();
  }
  return 0;
}

static int add_dict(rlnp_arguments *self, PyObject *dict, int depth) {
  Py_ssize_t left = PyDict_GET_SIZE(dict), cursor = 0;
  int status = add_header(self, RLNI_GROUP, DICT, 2 * left);
  for (PyObject *name, *item; !status && PyDict_Next(dict, &cursor, &name, &item); left--) {
    Py_INCREF(item);
    /* Only a dict's values are ever replaced by copies. */
    const bool may_hold_tensor = !PyUnicode_CheckExact(name) && !PyLong_CheckExact(name);
    const bool failed = (may_hold_tensor && add_header(self, RLNI_FIXED_GROUP, DICT, 1) < 0) ||
                        add_child(self, name, depth) < 0 || add_child(self, item, depth) < 0;
    status = failed ? -1 : 0;
    Py_DECREF(item);
  }
  return !status && left ? changed_size() : status;
}

RLNI_COLD static PyObject *new_rule(PyObject *value) {
  if (!make_rule) make_rule = rlnp_import("relaunch._graphed.key_rules", "rule_for");
  if (!make_rule || (!rules && !(rules = PyDict_New()))) return NULL;
  PyObject *type = (PyObject *)Py_TYPE(value);
  PyObject *has_buffer = PyObject_CheckBuffer(value) ? Py_True : Py_False;
  PyObject *rule = PyObject_CallFunctionObjArgs(make_rule, type, has_buffer, NULL);
  if (PyDict_GET_SIZE(rules) == MAX_RULES) PyDict_Clear(rules);
  if (rule && PyDict_SetItem(rules, type, rule) < 0) Py_CLEAR(rule);
  return rule;
}

/* A new reference. */
static PyObject *rule_of(PyObject *value) {
  PyObject *rule = rules ? PyDict_GetItem(rules, (PyObject *)Py_TYPE(value)) : NULL;
  return rule ? Py_NewRef(rule) : new_rule(value);
}

static int note_framework(rlnp_arguments *self, PyObject *framework, PyObject *value) {
  if (framework == Py_None) return 0;
  if (!self->framework) {
    if (!(self->framework_values = PyList_New(0))) return -1;
    self->framework = framework;
  }
  return self->framework == framework ? PyList_Append(self->framework_values, value) : 0;
}

/* `parts` is what Adapter.describe gave: a layout or None, and the rest of the key. The adapter
 * chooses the call's device itself, so the layout's has no say in that. */
static int add_described(rlnp_arguments *self, PyObject *value, PyObject *parts, int depth) {
  rlnp_view view;
  const int found = rlnp_view_from_layout(PyTuple_GET_ITEM(parts, 0), value, &view);
  if (found < 0) return add_unknown(self);
  const bool failed = add_typed_group(self, RLNI_GROUP, value, 1 + found) < 0 ||
                      (found ? add_view(self, value, &view, OTHER_TENSOR)
                             : add_leaf(self, value, RLNP_LEAF_OTHER)) < 0;
  if (found) rlnp_view_close(&view);
  return failed ? -1 : add_child(self, PyTuple_GET_ITEM(parts, 1), depth);
}

/* `parts` is a tuple of one plain tensor over the same memory. The leaf that the core's copies find
 * for it is the first with its place, so they see the subclass. */
static int add_subclass(rlnp_arguments *self, PyObject *value, PyObject *parts, int depth) {
  if (add_typed_group(self, RLNI_GROUP, value, 1) < 0) return -1;
  if (add_leaf(self, value, next_word(self)) < 0) return -1;
  return add_child(self, PyTuple_GET_ITEM(parts, 0), depth);
}

static int add_parts(rlnp_arguments *self, PyObject *rule, PyObject *value, PyObject *parts,
                     int depth) {
  const long kind = PyLong_AsLong(PyTuple_GET_ITEM(rule, KIND));
  if (kind == RULE_DESCRIBED) return add_described(self, value, parts, depth);
  if (kind == RULE_SUBCLASS) return add_subclass(self, value, parts, depth);
  const bool can_rebuild = PyTuple_GET_ITEM(rule, CAN_REBUILD) == Py_True;
  const bool failed =
      add_header(self, can_rebuild ? RLNI_GROUP : RLNI_FIXED_GROUP, PARTS, 2) < 0 ||
      add_identity(self, kind == RULE_IDENTITY ? value : (PyObject *)Py_TYPE(value)) < 0;
  return failed ? -1 : add_child(self, parts, depth);
}

/* An object that was given a `__cuda_array_interface__` may be given another, so both the object
 * and its tensor are in the key. A kernel meets such a class in a warm-up, before any replay. */
static int add_object(rlnp_arguments *self, PyObject *value) {
  if (rlnp_may_have_interface(value) &&
      (add_header(self, RLNI_FIXED_GROUP, PARTS, 2) < 0 || add_tensor(self, value) < 0)) {
    return -1;
  }
  return add_identity(self, value);
}

static int add_by_rule(rlnp_arguments *self, PyObject *rule, PyObject *value, int depth) {
  PyObject *parts_of = PyTuple_GET_ITEM(rule, PARTS_OF);
  if (note_framework(self, PyTuple_GET_ITEM(rule, ADAPTER), value) < 0) return -1;
  if (PyLong_AsLong(PyTuple_GET_ITEM(rule, KIND)) == RULE_TENSOR) return add_tensor(self, value);
  if (parts_of == Py_None) return add_object(self, value);
  PyObject *parts = PyObject_CallOneArg(parts_of, value);
  if (!parts) return add_unknown(self);
  const int status = add_parts(self, rule, value, parts, depth);
  Py_DECREF(parts);
  return status;
}

RLNI_INLINE int add_number(rlnp_arguments *self, const rlnp_number *number, uint32_t flags) {
  return add_scalar(self, rlnp_number_is_real(number) ? RLNI_REAL : RLNI_INTEGER,
                    number->label | flags, flags ? 0 : number->value.bits);
}

/* In an open capture the function runs anyway, and can go on with the placeholder. */
RLNI_COLD static int add_placeholder(rlnp_arguments *self, PyObject *value, int depth) {
  if (rlni_thread.capture) return add_header(self, RLNI_NONE, 0, 0);
  return add_value(self, rlnp_look(value, "a graphed function that it is passed to"), depth);
}

static int add_other(rlnp_arguments *self, PyObject *value, int depth) {
  rlnp_number number;
  if (rlnp_number_read_numpy(value, &number)) return add_number(self, &number, 0);
  if (RLNI_UNLIKELY(rlnp_is_placeholder(value))) return add_placeholder(self, value, depth);
  PyObject *rule = rule_of(value);
  if (!rule) return -1;
  const int status = add_by_rule(self, rule, value, depth);
  Py_DECREF(rule);
  return status;
}

static int add_value(rlnp_arguments *self, PyObject *value, int depth) {
  const PyTypeObject *type = Py_TYPE(value);
  if (is_plain_array(value)) return add_plain_array(self, value);
  if (type == &rlnp_tensor_type) return add_tensor(self, value);
  if (type == &PyFloat_Type) {
    uint64_t bits;
    memcpy(&bits, &((PyFloatObject *)value)->ob_fval, sizeof bits);
    return add_scalar(self, RLNI_REAL, 0, bits);
  }
  if (type == &PyLong_Type) {
    int overflow;
    const long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return add_other(self, value, depth);
    return add_scalar(self, RLNI_INTEGER, 0, (uint64_t)integer);
  }
  if (type == &PyBool_Type) return add_scalar(self, RLNI_INTEGER, BOOL, value == Py_True);
  if (value == Py_None) return add_header(self, RLNI_NONE, 0, 0);
  if (type == &PyTuple_Type) return add_sequence(self, TUPLE, value, depth);
  if (type == &PyList_Type) return add_sequence(self, LIST, value, depth);
  if (type == &PyDict_Type) return add_dict(self, value, depth);
  if (type == &PyUnicode_Type) {
    const Py_ssize_t length = PyUnicode_GetLength(value);
    if (length < 0) return -1;
    const uint32_t width = PyUnicode_KIND(value);
    return add_bytes(self, RLNI_BYTES, width, PyUnicode_DATA(value), length * width);
  }
  if (type == &PyBytes_Type) {
    return add_bytes(self, RLNI_BYTES, BYTES, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
  }
  return add_other(self, value, depth);
}

static int add_keyword(rlnp_arguments *self, PyObject *keyword) {
  if (RLNI_LIKELY(PyUnicode_IS_COMPACT_ASCII(keyword))) {
    return add_bytes(self, RLNI_KEYWORD, 0, PyUnicode_DATA(keyword), PyUnicode_GET_LENGTH(keyword));
  }
  PyObject *text = PyUnicode_AsEncodedString(keyword, "utf-8", "surrogatepass");
  if (!text) return -1;
  const int status =
      add_bytes(self, RLNI_KEYWORD, 0, PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text));
  Py_DECREF(text);
  return status;
}

/* Any other value than a number is keyed as usual, so that the parameter can be None. */
RLNI_NOINLINE static int add_dynamic(rlnp_arguments *self, PyObject *value) {
  rlnp_number number;
  if (RLNI_UNLIKELY(rlnp_is_placeholder(value) && !rlni_thread.capture)) {
    value = rlnp_look(value, "a graphed function that it is passed to");
  }
  if (RLNI_UNLIKELY(!rlnp_number_read(value, &number) || self->dynamic_count == RLNP_MAX_DYNAMIC)) {
    return add_value(self, value, 0);
  }
  self->dynamic[self->dynamic_count++] =
      (rlnp_dynamic_argument){self->position, next_word(self) + 1, number.value.bits};
  return add_number(self, &number, RLNI_LABEL_DYNAMIC);
}

static bool is_dynamic_keyword(const rlnp_dynamic_parameters *dynamic, PyObject *keyword) {
  for (uint32_t i = 0; i < dynamic->count; i++) {
    PyObject *name = PyTuple_GET_ITEM(dynamic->names, i);
    if (name == keyword || !PyUnicode_Compare(name, keyword)) return true;
  }
  return false;
}

RLNI_NOINLINE static int add_rest(rlnp_arguments *self, const rlnp_dynamic_parameters *dynamic,
                                  PyObject *const *args, Py_ssize_t first, Py_ssize_t count,
                                  PyObject *keywords) {
  const int32_t *next_dynamic = dynamic->positions + self->dynamic_count;
  const int32_t *end = dynamic->positions + dynamic->count;
  for (Py_ssize_t i = first; i < count; i++) {
    self->position = (int32_t)i;
    while (next_dynamic != end && *next_dynamic < i) next_dynamic++;
    const bool is_dynamic = next_dynamic != end && *next_dynamic == i;
    if ((is_dynamic ? add_dynamic(self, args[i]) : add_value(self, args[i], 0)) < 0) return -1;
  }
  for (Py_ssize_t i = 0; RLNI_UNLIKELY(keywords) && i < PyTuple_GET_SIZE(keywords); i++) {
    self->position = (int32_t)(count + i);
    PyObject *keyword = PyTuple_GET_ITEM(keywords, i), *value = args[count + i];
    if (add_keyword(self, keyword) < 0) return -1;
    const bool is_dynamic = is_dynamic_keyword(dynamic, keyword);
    if ((is_dynamic ? add_dynamic(self, value) : add_value(self, value, 0)) < 0) return -1;
  }
  return 0;
}

/* Most calls have only a few vectors, matrices and floats. Those need no test for room, and the
 * loop over them calls nothing, so it keeps its places in registers. */
int rlnp_arguments_add(rlnp_arguments *self, const rlnp_dynamic_parameters *dynamic,
                       PyObject *const *args, Py_ssize_t first, Py_ssize_t count,
                       PyObject *keywords) {
  enum { FEW = 16, MATRIX_WORDS = 6 };
  _Static_assert(FEW * MATRIX_WORDS <= RLNP_INLINE_WORDS && (int)FEW <= RLNP_INLINE_LEAVES, "room");
  uint64_t *next = self->inline_words;
  rlnp_leaf *leaf = self->inline_leaves;
  int32_t i = (int32_t)first;
  for (const Py_ssize_t end = count < FEW ? count : FEW; i < end; i++) {
    const rlnp_ndarray *array = (const rlnp_ndarray *)args[i];
    const int32_t at = (int32_t)(next - self->inline_words);
    if (is_plain_array(args[i]) && (array->ndim == 1 || array->ndim == 2)) {
      *leaf++ = (rlnp_leaf){Py_NewRef(args[i]), i, at};
      next = array->ndim == 1 ? encode_plain_array(next, array, 1)
                              : encode_plain_array(next, array, 2);
      continue;
    }
    if (!PyFloat_CheckExact(args[i])) break;
    const rlni_number value = {.real = PyFloat_AS_DOUBLE(args[i])};
    if (dynamic->first_positions >> i & 1) {
      self->dynamic[self->dynamic_count++] = (rlnp_dynamic_argument){i, at + 1, value.bits};
      next = rlni_encode_scalar(next, RLNI_REAL, RLNI_LABEL_DYNAMIC, 0);
    } else {
      next = rlni_encode_scalar(next, RLNI_REAL, 0, value.bits);
    }
  }
  self->call.next = next;
  self->leaf_count = (size_t)(leaf - self->inline_leaves);
  return i < count || RLNI_UNLIKELY(keywords) ? add_rest(self, dynamic, args, i, count, keywords)
                                              : 0;
}

int rlnp_arguments_add_result(rlnp_arguments *self, PyObject *tensor) {
  self->position = -1;
  return add_leaf(self, tensor, RLNP_LEAF_OTHER);
}

int rlnp_arguments_add_implicit(rlnp_arguments *self, rlni_implicit role, PyObject *value) {
  self->position = -1;
  return add_header(self, RLNI_IMPLICIT, role, 0) < 0 ? -1 : add_value(self, value, 0);
}

int rlnp_any_tensor_open(PyObject *object, rlnp_view *out_view) {
  const int found = rlnp_view_open(object, out_view);
  PyObject *rule = found ? NULL : rule_of(object);
  if (!rule) return found ? found : -1;
  const bool is_described = PyLong_AsLong(PyTuple_GET_ITEM(rule, KIND)) == RULE_DESCRIBED;
  PyObject *parts =
      is_described ? PyObject_CallOneArg(PyTuple_GET_ITEM(rule, PARTS_OF), object) : NULL;
  Py_DECREF(rule);
  if (!parts) return is_described ? -1 : 0;
  const int described = rlnp_view_from_layout(PyTuple_GET_ITEM(parts, 0), object, out_view);
  Py_DECREF(parts);
  return described;
}
