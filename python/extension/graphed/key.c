/* Each value is a tag, then words of its own, then its children: no two calls share a key. */
#include "key.h"

#include "../ndarray.h"
#include "../tensor.h"
#include "../view.h"
#include "base/error.h"
#include "ffi/tensor.h"
#include "relaunch/cache.h"

/* A tag's low byte; the rest is a size. */
typedef enum { CONSTANT, INTEGER, REAL, TEXT, BYTES, KEYWORD, TUPLE, LIST, DICT, PARTS } value_kind;
enum { TENSOR = 16, IDENTITY = (uint8_t)RLNP_IDENTITY_TAG };
enum { TENSOR_OFF_CPU = 1 << 16, TENSOR_READ_ONLY = 1 << 17, TENSOR_SOURCE_SHIFT = 20 };

/* How a type is keyed, as relaunch._graphed.key_rules says. */
enum { RULE_TENSOR, RULE_IDENTITY, RULE_VALUE, RULE_FRAMEWORK };
enum { MAX_RULES = 1024 };
static PyObject *rules, *make_rule;

static int add_value(rlnp_key *key, PyObject *value, int depth);

static void *regrow(void *items, const void *inline_items, size_t used, size_t size) {
  void *grown = PyMem_Realloc(items == inline_items ? NULL : items, size);
  if (!grown) return PyErr_NoMemory();
  return items == inline_items ? memcpy(grown, items, used) : grown;
}

RLNI_COLD static int grow_words(rlnp_key *key, size_t extra) {
  if (extra > RLN_MAX_KEY_WORDS - key->count) {
    rlnp_raise(rlni_fail(RLN_LIMIT_EXCEEDED,
                         "the arguments make a key of more than %d words, the limit: pass large "
                         "data as a tensor, or inside an object",
                         RLN_MAX_KEY_WORDS));
    return -1;
  }
  size_t capacity = 2 * (key->count + extra);
  if (capacity > RLN_MAX_KEY_WORDS) capacity = RLN_MAX_KEY_WORDS;
  uint64_t *words = regrow(key->words, key->inline_words, 8 * key->count, 8 * capacity);
  if (!words) return -1;
  key->words = words;
  key->capacity = capacity;
  return 0;
}

RLNI_INLINE uint64_t *append(rlnp_key *key, size_t count) {
  if (RLNI_UNLIKELY(key->capacity - key->count < count) && grow_words(key, count) < 0) return NULL;
  key->count += count;
  return key->words + key->count - count;
}

RLNI_INLINE int add_tag(rlnp_key *key, value_kind kind, uint64_t size) {
  uint64_t *words = append(key, 1);
  if (words) words[0] = kind | size << 8;
  return words ? 0 : -1;
}

RLNI_INLINE int add_pair(rlnp_key *key, uint64_t tag, uint64_t word) {
  uint64_t *words = append(key, 2);
  if (!words) return -1;
  words[0] = tag;
  words[1] = word;
  return 0;
}

RLNI_INLINE int add_leaf(rlnp_key *key, PyObject *object, bool by_identity) {
  if (RLNI_UNLIKELY(key->leaf_count == key->leaf_capacity)) {
    const size_t used = key->leaf_count * sizeof *key->leaves;
    rlnp_leaf *leaves = regrow(key->leaves, key->inline_leaves, used, 2 * used);
    if (!leaves) return -1;
    key->leaves = leaves;
    key->leaf_capacity *= 2;
  }
  key->leaves[key->leaf_count++] = (rlnp_leaf){Py_NewRef(object), key->position, by_identity};
  return 0;
}

static int add_identity(rlnp_key *key, PyObject *object) {
  return add_pair(key, RLNP_IDENTITY_TAG, (uintptr_t)object) < 0 ? -1 : add_leaf(key, object, true);
}

static int add_bytes(rlnp_key *key, value_kind kind, unsigned width, const void *data,
                     size_t size) {
  const size_t count = (size + 7) / 8;
  uint64_t *words = append(key, 1 + count);
  if (!words) return -1;
  words[count] = 0;
  words[0] = kind | (uint64_t)width << 8 | (uint64_t)size << 16;
  memcpy(words + 1, data, size);
  return 0;
}

static int add_text(rlnp_key *key, value_kind kind, PyObject *text) {
  const Py_ssize_t length = PyUnicode_GetLength(text);
  if (length < 0) return -1;
  const unsigned width = PyUnicode_KIND(text);
  return add_bytes(key, kind, width, PyUnicode_DATA(text), (size_t)length * width);
}

/* A tensor that we cannot describe is no error of the caller's: the function may well take it. */
RLNI_COLD static int bypass_for_error(rlnp_key *key) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *text = PyUnicode_FromFormat("an argument has no key: %S", error);
  /* PyTorch's errors go on with a C++ stack. */
  const Py_ssize_t end = text ? PyUnicode_FindChar(text, '\n', 0, PY_SSIZE_T_MAX, 1) : -1;
  if (text && !key->bypass)
    key->bypass = PyUnicode_Substring(text, 0, end < 0 ? PY_SSIZE_T_MAX : end);
  Py_XDECREF(text);
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  return key->bypass ? 0 : -1;
}

/* An array of native real numbers, as most are, is keyed as NumPy describes it. */
RLNI_INLINE bool is_plain_array(PyObject *object) {
  enum { LAST_REAL_TYPE = 12 };
  const rlnp_ndarray *array = (const rlnp_ndarray *)object;
  return Py_IS_TYPE(object, rlnp_ndarray_type) &&
         (unsigned)array->dtype->type_number <= LAST_REAL_TYPE &&
         (array->flags & RLNP_NDARRAY_ALIGNED) &&
         array->dtype->byte_order != (PY_LITTLE_ENDIAN ? '>' : '<');
}

RLNI_INLINE int add_plain_array(rlnp_key *key, PyObject *object) {
  const rlnp_ndarray *array = (const rlnp_ndarray *)object;
  const size_t ndim = (size_t)array->ndim;
  uint64_t *words = append(key, 2 + 2 * ndim);
  if (!words) return -1;
  *words++ = TENSOR | ndim << 8 | (array->flags & RLNP_NDARRAY_WRITABLE ? 0 : TENSOR_READ_ONLY) |
             (uint64_t)array->dtype->type_number << 32;
  *words++ = (uintptr_t)array->data;
  for (size_t i = 0; i < ndim; i++) {
    *words++ = (uint64_t)array->shape[i];
    *words++ = (uint64_t)array->strides[i];
  }
  return add_leaf(key, object, false);
}

RLNI_NOINLINE static int add_tensor(rlnp_key *key, PyObject *object) {
  rlnp_view view;
  const int found = rlnp_view_open(object, &view);
  if (RLNI_UNLIKELY(found <= 0)) return found ? bypass_for_error(key) : add_identity(key, object);
  if (is_plain_array(object)) { /* the first of the process: only now is its type known */
    rlnp_view_close(&view);
    return add_plain_array(key, object);
  }
  const rln_tensor *tensor = &view.tensor;
  const size_t ndim = (size_t)tensor->ndim;
  const bool off_cpu = tensor->device.type != RLN_DEVICE_CPU;
  uint64_t *words = append(key, 2 + 2 * ndim + (off_cpu ? 2 : 0));
  if (words) {
    *words++ = TENSOR | ndim << 8 | (off_cpu ? TENSOR_OFF_CPU : 0) |
               (view.read_only ? TENSOR_READ_ONLY : 0) |
               (uint64_t)view.source << TENSOR_SOURCE_SHIFT |
               (uint64_t)rlni_dtype_word(tensor->dtype) << 32;
    *words++ = (uintptr_t)tensor->data + tensor->byte_offset;
    for (size_t i = 0; i < ndim; i++) {
      *words++ = (uint64_t)tensor->shape[i];
      *words++ = (uint64_t)tensor->strides[i];
    }
  }
  if (words && off_cpu) {
    *words++ = tensor->byte_offset;
    memcpy(words, &tensor->device, sizeof *words);
    if (!key->device.type) key->device = tensor->device;
  }
  rlnp_view_close(&view);
  return words ? add_leaf(key, object, false) : -1;
}

static int add_child(rlnp_key *key, PyObject *child, int depth) {
  if (RLNI_UNLIKELY(depth == RLNP_MAX_NESTING)) {
    rlnp_raise(rlni_fail(RLN_LIMIT_EXCEEDED,
                         "an argument holds itself, or is nested more than %d deep, the limit",
                         RLNP_MAX_NESTING));
    return -1;
  }
  Py_INCREF(child);
  const int status = add_value(key, child, depth + 1);
  Py_DECREF(child);
  return status;
}

RLNI_COLD static int changed_size(void) {
  PyErr_SetString(PyExc_RuntimeError, "an argument changed size while its key was being made");
  return -1;
}

static int add_sequence(rlnp_key *key, value_kind kind, PyObject *sequence, int depth) {
  const Py_ssize_t count = Py_SIZE(sequence);
  if (add_tag(key, kind, (uint64_t)count) < 0) return -1;
  for (Py_ssize_t i = 0; i < count; i++) {
    if (add_child(key, PySequence_Fast_GET_ITEM(sequence, i), depth) < 0) return -1;
    if (Py_SIZE(sequence) != count) return changed_size();
  }
  return 0;
}

static int add_dict(rlnp_key *key, PyObject *dict, int depth) {
  Py_ssize_t left = PyDict_GET_SIZE(dict), cursor = 0;
  int status = add_tag(key, DICT, 2 * (uint64_t)left);
  for (PyObject *name, *item; !status && PyDict_Next(dict, &cursor, &name, &item); left--) {
    Py_INCREF(item);
    status = add_child(key, name, depth) < 0 ? -1 : add_child(key, item, depth);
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

static int note_framework(rlnp_key *key, PyObject *framework, PyObject *value) {
  if (framework == Py_None) return 0;
  if (!key->framework) {
    if (!(key->framework_values = PyList_New(0))) return -1;
    key->framework = framework;
  }
  return key->framework == framework ? PyList_Append(key->framework_values, value) : 0;
}

/* A rule is its kind, a function that gives a value's parts or None, and a framework or None. */
static int add_by_rule(rlnp_key *key, PyObject *rule, PyObject *value, int depth) {
  const long kind = PyLong_AsLong(PyTuple_GET_ITEM(rule, 0));
  PyObject *parts_of = PyTuple_GET_ITEM(rule, 1);
  if (note_framework(key, PyTuple_GET_ITEM(rule, 2), value) < 0) return -1;
  if (kind == RULE_TENSOR) return add_tensor(key, value);
  if (parts_of == Py_None) return add_identity(key, value);
  PyObject *parts = PyObject_CallOneArg(parts_of, value);
  if (!parts) return bypass_for_error(key);
  const bool failed =
      add_tag(key, PARTS, 2) < 0 ||
      add_identity(key, kind == RULE_IDENTITY ? value : (PyObject *)Py_TYPE(value)) < 0 ||
      (kind == RULE_FRAMEWORK && add_leaf(key, value, false) < 0) ||
      add_child(key, parts, depth) < 0;
  Py_DECREF(parts);
  return failed ? -1 : 0;
}

static int add_other(rlnp_key *key, PyObject *value, int depth) {
  PyObject *rule = rules ? PyDict_GetItem(rules, (PyObject *)Py_TYPE(value)) : NULL;
  rule = rule ? Py_NewRef(rule) : new_rule(value);
  if (!rule) return -1;
  const int status = add_by_rule(key, rule, value, depth);
  Py_DECREF(rule);
  return status;
}

static int add_value(rlnp_key *key, PyObject *value, int depth) {
  const PyTypeObject *type = Py_TYPE(value);
  if (is_plain_array(value)) return add_plain_array(key, value);
  if (type == &rlnp_tensor_type) return add_tensor(key, value);
  if (type == &PyFloat_Type) {
    uint64_t bits;
    memcpy(&bits, &((PyFloatObject *)value)->ob_fval, sizeof bits);
    return add_pair(key, REAL, bits);
  }
  if (type == &PyLong_Type) {
    int overflow;
    const long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow ? add_other(key, value, depth) : add_pair(key, INTEGER, (uint64_t)integer);
  }
  if (type == &PyBool_Type || value == Py_None) return add_pair(key, CONSTANT, (uintptr_t)value);
  if (type == &PyTuple_Type) return add_sequence(key, TUPLE, value, depth);
  if (type == &PyList_Type) return add_sequence(key, LIST, value, depth);
  if (type == &PyDict_Type) return add_dict(key, value, depth);
  if (type == &PyUnicode_Type) return add_text(key, TEXT, value);
  if (type == &PyBytes_Type) {
    return add_bytes(key, BYTES, 1, PyBytes_AS_STRING(value), (size_t)PyBytes_GET_SIZE(value));
  }
  return add_other(key, value, depth);
}

int rlnp_key_add(rlnp_key *key, PyObject *keyword, PyObject *value) {
  if ((keyword && add_text(key, KEYWORD, keyword) < 0) || add_value(key, value, 0) < 0) return -1;
  key->position++;
  return 0;
}

int rlnp_key_add_all(rlnp_key *key, PyObject *const *values, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; i++, key->position++) {
    const bool is_array = is_plain_array(values[i]);
    if ((is_array ? add_plain_array(key, values[i]) : add_value(key, values[i], 0)) < 0) return -1;
  }
  return 0;
}

static size_t words_after(uint64_t tag) {
  const uint8_t kind = (uint8_t)tag;
  if (kind == TENSOR) return 1 + 2 * (size_t)(uint8_t)(tag >> 8) + (tag & TENSOR_OFF_CPU ? 2 : 0);
  if (kind >= TEXT && kind <= KEYWORD) return ((tag >> 16) + 7) / 8;
  return kind >= TUPLE && kind <= PARTS ? 0 : 1;
}

static const char *change_at(uint64_t tag, size_t offset) {
  const uint8_t kind = (uint8_t)tag;
  if (kind == IDENTITY) return "was another object";
  if (kind != TENSOR) return offset ? "changed value" : "changed type or length";
  if (!offset) return "changed dtype or rank";
  if (offset == 1 || offset > 1 + 2 * (size_t)(uint8_t)(tag >> 8)) return "changed address";
  return offset % 2 ? "changed strides" : "changed shape";
}

uint32_t rlnp_key_locate(const rlnp_key *key, size_t word, const char **out_change) {
  uint32_t position = 0;
  for (size_t at = 0, unread = 1;;) {
    const uint64_t tag = key->words[at];
    const uint8_t kind = (uint8_t)tag;
    const size_t next = at + 1 + words_after(tag);
    if (word < next || next >= key->count) {
      *out_change = change_at(tag, word - at);
      return position;
    }
    if (kind >= TUPLE && kind <= PARTS) unread += tag >> 8;
    if (kind != KEYWORD && !--unread) {
      position++;
      unread = 1;
    }
    at = next;
  }
}
