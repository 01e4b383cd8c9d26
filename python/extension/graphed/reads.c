#include "reads.h"

#include <structmember.h>

#include "graphed/arguments.h"

/* These are the values of Kind and Mode, in guards/steps.py, which says what each reads. */
typedef enum {
  ARGUMENT,
  CONSTANT,
  ATTRIBUTES,
  CLASS_ATTRIBUTE,
  SLOT,
  ITEM,
  HAS,
  KEY_AT,
  ITEM_AT,
  KEYS,
  INDEX,
  LENGTH,
  TRUTH,
  FUNCTION_PART,
  CELL,
  REFERENT,
  ALIAS,
  SKIP_IF_UNCHANGED,
  LAYOUT,
  CALL,
  MOVING
} step_kind;
typedef enum { UNCHECKED, BY_TYPE, BY_VALUE } step_mode;
enum { CODE = -1, DEFAULTS = -2, KEYWORD_DEFAULTS = -3 }; /* The other parts are closure cells. */
enum { MAX_ATTEMPTS = 16, PREFETCH_DISTANCE = 12 };

struct rlnp_step {
  uint8_t kind, mode;
  uint32_t holder;
  uint32_t later_holder; /* that of a step which runs a little later, to be prefetched */
  PyObject *key;
  /* An index, an address or an offset. For SKIP_IF_UNCHANGED it is how many steps to skip. */
  Py_ssize_t number;
  uint64_t version; /* of the dict when the skipped steps last read it */
};

static PyTypeObject *deque_type;
static PyObject *missing;

/* Until Python 3.13 a dict has a version, which no other dict has had and every change renews. */
RLNI_INLINE uint64_t version_of(PyObject *holder) {
#if PY_VERSION_HEX < 0x030d0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  if (holder && PyDict_Check(holder)) return ((PyDictObject *)holder)->ma_version_tag;
#pragma GCC diagnostic pop
#endif
  (void)holder;
  return 0;
}

static PyObject *borrowed(PyObject *owned_elsewhere) {
  if (!owned_elsewhere) PyErr_Clear();
  Py_XDECREF(owned_elsewhere);
  return owned_elsewhere;
}

static PyObject *attributes_of(PyObject *holder) {
  const PyTypeObject *type = Py_TYPE(holder);
  bool has_dict = type->tp_dictoffset != 0;
#ifdef Py_TPFLAGS_MANAGED_DICT
  has_dict |= (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) != 0;
#endif
  if (!has_dict || PyType_Check(holder)) return NULL;
  /* Making the dict could start a collection, whose finalizers could free what we have borrowed. */
  const int collects = PyGC_Disable();
  PyObject *dict = borrowed(PyObject_GenericGetDict(holder, NULL));
  if (collects) PyGC_Enable();
  return dict;
}

static PyObject *slot_of(PyObject *holder, PyObject *descriptor) {
  const PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
  if (!PyObject_TypeCheck(holder, PyDescr_TYPE(descriptor))) return NULL;
  return *(PyObject **)((char *)holder + member->offset);
}

/* Finds a key by its address, since hashing and comparing it might run its class's code. The keys
 * of one dict are asked for in order, so the search goes on from where the last one ended. */
static PyObject *entry_at(PyObject *dict, const void *address, bool wants_key) {
  static Py_ssize_t last;
  PyObject *key, *value;
  for (int round = 0; round < 2; round++) {
    for (Py_ssize_t next = round ? 0 : last, at = next; PyDict_Next(dict, &next, &key, &value);
         at = next) {
      if (key != address) continue;
      last = at;
      return wants_key ? key : value;
    }
  }
  return NULL;
}

static uint64_t digest_of_keys(PyObject *dict) {
  uint64_t digest = 0;
  PyObject *key;
  for (Py_ssize_t next = 0; PyDict_Next(dict, &next, &key, NULL);) {
    digest = rlnp_mix_words(digest, rlnp_words_by_value(key));
  }
  return digest;
}

RLNI_INLINE Py_ssize_t length_of(PyObject *holder) {
  if (PyDict_Check(holder)) return PyDict_GET_SIZE(holder);
  if (PyList_Check(holder) || PyTuple_Check(holder)) return Py_SIZE(holder);
  if (PyAnySet_Check(holder)) return PySet_GET_SIZE(holder);
  const bool is_deque = PyObject_TypeCheck(holder, deque_type);
  return is_deque ? deque_type->tp_as_sequence->sq_length(holder) : -1;
}

static PyObject *item_by_index(PyObject *holder, Py_ssize_t index) {
  const Py_ssize_t length = length_of(holder);
  if (index < 0) index += length;
  if (index < 0 || index >= length) return NULL;
  if (PyList_Check(holder)) return PyList_GET_ITEM(holder, index);
  if (PyTuple_Check(holder)) return PyTuple_GET_ITEM(holder, index);
  const bool is_deque = PyObject_TypeCheck(holder, deque_type);
  return is_deque ? borrowed(deque_type->tp_as_sequence->sq_item(holder, index)) : NULL;
}

static PyObject *has_key(PyObject *holder, PyObject *key) {
  const int found = PyDict_Check(holder)     ? PyDict_Contains(holder, key)
                    : PyAnySet_Check(holder) ? PySet_Contains(holder, key)
                                             : -1;
  if (found < 0) PyErr_Clear();
  return found < 0 ? NULL : found ? Py_True : Py_False;
}

RLNI_INLINE PyObject *function_part(PyObject *function, Py_ssize_t part) {
  if (part == CODE) return PyFunction_GET_CODE(function);
  if (part == DEFAULTS) return PyFunction_GET_DEFAULTS(function);
  if (part == KEYWORD_DEFAULTS) return PyFunction_GET_KW_DEFAULTS(function);
  PyObject *cells = PyFunction_GET_CLOSURE(function);
  return cells && (size_t)part < (size_t)Py_SIZE(cells) ? PyTuple_GET_ITEM(cells, part) : NULL;
}

static PyObject *referent_of(PyObject *reference) {
#if PY_VERSION_HEX >= 0x030d0000
  PyObject *referent;
  return PyWeakref_GetRef(reference, &referent) > 0 ? borrowed(referent) : NULL;
#else
  PyObject *referent = PyWeakref_GetObject(reference);
  return referent == Py_None ? NULL : referent;
#endif
}

RLNI_INLINE PyObject *item_of(PyObject *dict, PyObject *key) {
  PyObject *value = PyDict_GetItemWithError(dict, key);
  if (!value && !PyUnicode_CheckExact(key)) PyErr_Clear();
  return value;
}

RLNI_INLINE rlnp_words words_for(step_mode mode, PyObject *value) {
  if (mode == BY_VALUE) return rlnp_words_by_value(value);
  return (rlnp_words){mode == BY_TYPE && value ? (uintptr_t)Py_TYPE(value) : 0, 0};
}

/* A step that runs no Python code. It gives the value, which is borrowed and may be NULL. */
RLNI_INLINE PyObject *read_plainly(const rlnp_step *step, PyObject *holder, PyObject *const *values,
                                   rlnp_words *out_words) {
  PyObject *value = NULL;
  *out_words = (rlnp_words){0, 0};
  if (!holder) return NULL;
  switch (step->kind) {
    case ATTRIBUTES:
      out_words->first = (uintptr_t)Py_TYPE(holder);
      return attributes_of(holder);
    case CLASS_ATTRIBUTE:
      if (PyType_Check(holder)) value = _PyType_Lookup((PyTypeObject *)holder, step->key);
      break;
    case SLOT:
      value = slot_of(holder, step->key);
      break;
    case ITEM:
      if (PyDict_Check(holder)) value = item_of(holder, step->key);
      break;
    case HAS:
      value = has_key(holder, step->key);
      break;
    case KEY_AT:
    case ITEM_AT:
      if (PyDict_Check(holder))
        value = entry_at(holder, (void *)step->number, step->kind == KEY_AT);
      break;
    case KEYS:
      if (PyDict_Check(holder)) *out_words = (rlnp_words){1, digest_of_keys(holder)};
      return NULL;
    case INDEX:
      value = item_by_index(holder, step->number);
      break;
    case LENGTH:
    case TRUTH: {
      const Py_ssize_t length = length_of(holder);
      *out_words = (rlnp_words){1, (uint64_t)(step->kind == TRUTH && length > 0 ? 1 : length)};
      return NULL;
    }
    case ALIAS:
      out_words->first = values && holder == values[step->number];
      return NULL;
    case FUNCTION_PART:
      if (PyFunction_Check(holder)) value = function_part(holder, step->number);
      break;
    case CELL:
      if (PyCell_Check(holder)) value = PyCell_GET(holder);
      break;
    case REFERENT:
      if (PyWeakref_Check(holder)) value = referent_of(holder);
      break;
    default:
      break;
  }
  *out_words = words_for(step->mode, value);
  return value;
}

/* A step that may run Python code. It gives a new reference to the value, or NULL. An exception is
 * left only if it is not an Exception, as for Ctrl-C. */
static PyObject *read_by_calling(const rlnp_step *step, PyObject *holder, rlnp_words *out_words) {
  PyObject *value = NULL;
  if (step->kind == MOVING) {
    *out_words = words_for(BY_TYPE, holder);
    return Py_XNewRef(holder);
  }
  if (holder && step->kind == LAYOUT) {
    value = Py_NewRef(holder);
  } else if (holder) {
    /* The key is a function, and at most one argument that follows the holder. */
    const size_t count = (size_t)PyTuple_GET_SIZE(step->key);
    PyObject *args[] = {holder, PyTuple_GET_ITEM(step->key, count - 1)};
    value = PyObject_Vectorcall(PyTuple_GET_ITEM(step->key, 0), args, count, NULL);
  }
  *out_words = rlnp_words_in_depth(value);
  if (RLNI_UNLIKELY(!out_words->first) && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  return value;
}

RLNI_NOINLINE static void replace_words(rlnp_reads *self, size_t index, rlnp_words words) {
  self->digest ^= rlnp_mix_words(index, self->words[index]) ^ rlnp_mix_words(index, words);
  self->matches_last_set = false;
  self->words[index] = words;
}

RLNI_INLINE void store(rlnp_reads *self, size_t index, rlnp_words words) {
  const rlnp_words *stored = &self->words[index];
  if (RLNI_LIKELY(stored->first == words.first && stored->second == words.second)) return;
  replace_words(self, index, words);
}

RLNI_INLINE void run_plain_steps(rlnp_reads *self, PyObject *const *args, Py_ssize_t count) {
  PyObject **values = self->values;
  const size_t end = self->plain_count;
  rlnp_step *step = self->steps + self->constant_count;
  for (size_t i = self->constant_count; i < end; i++, step++) {
    PyObject *holder = values[step->holder];
    /* A large model's objects are not in the processor's cache, and seldom change between calls. */
    __builtin_prefetch(values[step->later_holder]);
    rlnp_words words;
    if (step->kind == SKIP_IF_UNCHANGED) {
      const uint64_t version = version_of(holder);
      if (RLNI_LIKELY(version && version == step->version)) {
        i += (size_t)step->number;
        step += step->number;
      } else {
        step->version = version;
      }
    } else if (step->kind == ARGUMENT) {
      values[i] = step->number < count ? args[step->number] : NULL;
    } else {
      values[i] = read_plainly(step, holder, values, &words);
      store(self, i, words);
    }
  }
}

/* 1 when it is done, and 0 if another evaluation, on any thread, began while a step ran code. */
RLNI_NOINLINE static int run_calling_steps(rlnp_reads *self, rlnp_held *held) {
  const uint32_t count = self->count - self->plain_count;
  const rlnp_step *steps = self->steps + self->plain_count;
  const uint64_t evaluation = self->evaluations;
  held->items = count <= RLNP_INLINE_HELD ? held->inline_items : PyMem_New(PyObject *, count);
  if (!held->items) return PyErr_NoMemory() ? 0 : -1;
  for (; held->count < count; held->count++) {
    held->items[held->count] = Py_XNewRef(self->values[steps[held->count].holder]);
  }
  for (uint32_t i = 0; i < count; i++) {
    rlnp_words words;
    PyObject *value = read_by_calling(&steps[i], held->items[i], &words);
    if (RLNI_UNLIKELY(!words.first) && PyErr_Occurred()) {
      Py_XDECREF(value);
      return -1;
    }
    /* A tuple only describes its holder, which may be a tensor, and is what has to be kept. */
    if (value && !PyTuple_Check(value)) {
      Py_XSETREF(held->items[i], value);
    } else {
      Py_XDECREF(value);
    }
    if (RLNI_UNLIKELY(self->evaluations != evaluation)) return 0;
    store(self, self->plain_count + i, words);
  }
  held->digest = self->digest;
  return 1;
}

/* 1 if `words` and `digest` describe the present, and 0 if other threads kept getting between. */
RLNI_INLINE int evaluate(rlnp_reads *self, PyObject *const *args, Py_ssize_t count,
                         rlnp_held *held) {
  for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    self->evaluations++;
    run_plain_steps(self, args, count);
    const int status = self->plain_count == self->count ? 1 : run_calling_steps(self, held);
    if (RLNI_LIKELY(status)) return status;
    rlnp_held_release(held);
  }
  return 0;
}

static const rlnp_words *words_of_set(PyObject *set) {
  return (const rlnp_words *)PyBytes_AS_STRING(PyTuple_GET_ITEM(set, 1));
}

static void set_last(rlnp_reads *self, PyObject *set) {
  self->last_id = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(set, 0));
  self->matches_last_set =
      !memcmp(words_of_set(set), self->words, self->count * sizeof *self->words);
  Py_XSETREF(self->last_set, Py_NewRef(set));
}

RLNI_NOINLINE static int find_set(rlnp_reads *self) {
  PyObject *digest = PyLong_FromUnsignedLongLong(self->digest);
  if (!digest) return -1;
  PyObject *set = PyDict_GetItem(self->sets, digest);
  Py_DECREF(digest);
  if (set) set_last(self, set);
  return self->matches_last_set;
}

int rlnp_reads_match(rlnp_reads *reads, PyObject *const *args, Py_ssize_t count, rlnp_held *held) {
  const int status = evaluate(reads, args, count, held);
  if (RLNI_UNLIKELY(status <= 0)) return status;
  return RLNI_LIKELY(reads->matches_last_set) ? 1 : find_set(reads);
}

bool rlnp_reads_may_match(rlnp_reads *reads, PyObject *const *args, Py_ssize_t count) {
  PyObject *set;
  if (PyDict_GET_SIZE(reads->sets) != 1 ||
      !PyDict_Next(reads->sets, &(Py_ssize_t){0}, NULL, &set)) {
    return true;
  }
  reads->evaluations++;
  run_plain_steps(reads, args, count);
  return !memcmp(words_of_set(set), reads->words, reads->plain_count * sizeof *reads->words);
}

void rlnp_reads_count_change(rlnp_reads *reads) {
  const rlnp_words *was = reads->last_set ? words_of_set(reads->last_set) : NULL;
  for (uint32_t i = 0; was && i < reads->count; i++) {
    if (!memcmp(&was[i], &reads->words[i], sizeof *was)) continue;
    reads->changes[i]++;
    return;
  }
}

static rlni_span span_of(PyObject *tensor) {
  rlnp_view view;
  if (!tensor || rlnp_any_tensor_open(tensor, &view) <= 0) {
    PyErr_Clear();
    return (rlni_span){0, 0};
  }
  const rlni_span span = rlni_tensor_span(&view.tensor);
  rlnp_view_close(&view);
  return span;
}

int rlnp_reads_overlap(rlnp_reads *reads, const rlnp_held *held, rlni_span span) {
  if (held->count && (!reads->spans || reads->digest_of_spans != held->digest)) {
    rlni_span *spans = PyMem_New(rlni_span, held->count);
    if (!spans) return PyErr_NoMemory() ? 0 : -1;
    for (uint32_t i = 0; i < held->count; i++) spans[i] = span_of(held->items[i]);
    PyMem_Free(reads->spans);
    reads->spans = spans;
    reads->digest_of_spans = held->digest;
  }
  for (uint32_t i = 0; i < held->count; i++) {
    if (reads->spans[i].begin < span.end && span.begin < reads->spans[i].end) return 1;
  }
  return 0;
}

static bool is_object_slot(PyObject *key) {
  if (!Py_IS_TYPE(key, &PyMemberDescr_Type)) return false;
  const int type = ((PyMemberDescrObject *)key)->d_member->type;
  return type == T_OBJECT || type == T_OBJECT_EX;
}

static int parse_step(long kind, long mode, PyObject *key, rlnp_step *out_step) {
  if (!deque_type && !(deque_type = (PyTypeObject *)rlnp_import("_collections", "deque")))
    return -1;
  const bool numbered = kind == ARGUMENT || kind == KEY_AT || kind == ITEM_AT || kind == INDEX ||
                        kind == FUNCTION_PART || kind == ALIAS || kind == SKIP_IF_UNCHANGED;
  *out_step = (rlnp_step){.kind = (uint8_t)kind,
                          .mode = (uint8_t)mode,
                          .key = key,
                          .number = numbered ? PyLong_AsSsize_t(key) : 0};
  if (PyErr_Occurred()) return -1;
  const bool is_call = PyTuple_CheckExact(key) && (Py_SIZE(key) == 1 || Py_SIZE(key) == 2);
  if (kind < 0 || kind > MOVING || (kind == SLOT && !is_object_slot(key)) ||
      (kind == CLASS_ATTRIBUTE && !PyUnicode_CheckExact(key)) || (kind == CALL && !is_call)) {
    PyErr_Format(PyExc_TypeError, "a step of kind %ld cannot have the key %R", kind, key);
    return -1;
  }
  return 0;
}

PyObject *rlnp_read(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  rlnp_step step;
  if (count != 4) return PyErr_Format(PyExc_TypeError, "give a kind, a mode, a holder and a key");
  if (parse_step(PyLong_AsLong(args[0]), PyLong_AsLong(args[1]), args[3], &step) < 0) return NULL;
  rlnp_words words;
  PyObject *value = step.kind >= LAYOUT ? read_by_calling(&step, args[2], &words)
                                        : Py_XNewRef(read_plainly(&step, args[2], NULL, &words));
  PyObject *result = PyErr_Occurred() ? NULL
                                      : Py_BuildValue("OKK", value ? value : missing,
                                                      (unsigned long long)words.first,
                                                      (unsigned long long)words.second);
  Py_XDECREF(value);
  return result;
}

static int add_step(rlnp_reads *self, PyObject *described) {
  long kind, mode;
  unsigned holder;
  PyObject *key;
  const uint32_t index = self->count;
  rlnp_step *step = &self->steps[index];
  if (!PyArg_Parse(described, "(llIO)", &kind, &mode, &holder, &key) ||
      parse_step(kind, mode, key, step) < 0) {
    return -1;
  }
  const bool follows_holder = kind <= CONSTANT ? !holder : holder < self->plain_count;
  const bool in_order = kind == CONSTANT ? self->constant_count == index
                        : kind >= LAYOUT ? kind == MOVING || !self->moving_count
                                         : self->plain_count == index;
  if (!follows_holder || !in_order || (kind == ALIAS && (size_t)step->number >= index) ||
      ((kind == ARGUMENT || kind == SKIP_IF_UNCHANGED) && step->number < 0)) {
    PyErr_Format(PyExc_ValueError, "step %u is out of order", index);
    return -1;
  }
  step->holder = holder;
  if (kind == CONSTANT) self->values[index] = key;
  self->digest ^= rlnp_mix_words(index, self->words[index]);
  self->constant_count += kind == CONSTANT;
  self->plain_count += kind < LAYOUT;
  self->moving_count += kind == MOVING;
  self->count++;
  return 0;
}

/* The index of the step that runs after this one, if no dict has changed. */
static size_t usual_next(const rlnp_reads *self, size_t index) {
  const rlnp_step *step = &self->steps[index];
  return index + 1 + (step->kind == SKIP_IF_UNCHANGED ? (size_t)step->number : 0);
}

static void plan_prefetches(rlnp_reads *self) {
  size_t later = 0;
  for (int i = 0; i < PREFETCH_DISTANCE && later < self->count; i++)
    later = usual_next(self, later);
  for (size_t i = 0; later < self->count;
       i = usual_next(self, i), later = usual_next(self, later)) {
    self->steps[i].later_holder = self->steps[later].holder;
  }
}

/* Takes a tuple of steps. Each is a tuple of its kind, its mode, its holder's index and its key. */
static PyObject *reads_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *description;
  if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &description)) return NULL;
  rlnp_reads *self = (rlnp_reads *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  const size_t count = (size_t)PyTuple_GET_SIZE(description);
  self->description = Py_NewRef(description);
  self->sets = PyDict_New();
  self->steps = PyMem_Calloc(count, sizeof *self->steps);
  self->values = (PyObject **)PyMem_Calloc(count, sizeof(PyObject *));
  self->words = PyMem_Calloc(count, sizeof *self->words);
  self->changes = PyMem_Calloc(count, sizeof *self->changes);
  bool failed = !self->sets || !self->steps || !self->values || !self->words || !self->changes;
  if (failed) PyErr_NoMemory();
  for (size_t i = 0; !failed && i < count; i++) {
    failed = add_step(self, PyTuple_GET_ITEM(description, i)) < 0;
  }
  if (!failed) plan_prefetches(self);
  if (failed) Py_CLEAR(self);
  return (PyObject *)self;
}

static int reads_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(((rlnp_reads *)self)->description);
  return 0;
}

static void reads_dealloc(PyObject *object) {
  rlnp_reads *self = (rlnp_reads *)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF(self->description);
  Py_XDECREF(self->sets);
  Py_XDECREF(self->last_set);
  PyMem_Free(self->steps);
  PyMem_Free((void *)self->values);
  PyMem_Free(self->words);
  PyMem_Free(self->changes);
  PyMem_Free(self->spans);
  Py_TYPE(self)->tp_free(self);
}

static PyObject *snapshot(PyObject *object, PyObject *args) {
  rlnp_reads *self = (rlnp_reads *)object;
  rlnp_held held = {0};
  const int status = evaluate(self, &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args), &held);
  PyObject *result = status < 0 ? NULL
                     : !status ? Py_NewRef(Py_None)
                               : Py_BuildValue("Ky#", (unsigned long long)self->digest, self->words,
                                               (Py_ssize_t)(self->count * sizeof *self->words));
  rlnp_held_release(&held);
  return result;
}

static PyObject *add_set(PyObject *object, PyObject *args) {
  rlnp_reads *self = (rlnp_reads *)object;
  PyObject *digest, *id, *words;
  if (!PyArg_ParseTuple(args, "O!O!S", &PyLong_Type, &digest, &PyLong_Type, &id, &words)) {
    return NULL;
  }
  if ((size_t)PyBytes_GET_SIZE(words) != self->count * sizeof *self->words) {
    return PyErr_Format(PyExc_ValueError, "these are the words of other steps");
  }
  PyObject *set = PyTuple_Pack(2, id, words);
  const int status = set ? PyDict_SetItem(self->sets, digest, set) : -1;
  if (!status) set_last(self, set);
  Py_XDECREF(set);
  return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *has_set(PyObject *self, PyObject *digest) {
  const int found = PyDict_Contains(((rlnp_reads *)self)->sets, digest);
  return found < 0 ? NULL : PyBool_FromLong(found);
}

static PyObject *remove_set(PyObject *object, PyObject *digest) {
  rlnp_reads *self = (rlnp_reads *)object;
  self->matches_last_set = false;
  if (PyDict_DelItem(self->sets, digest) < 0) return NULL;
  return PyLong_FromSsize_t(PyDict_GET_SIZE(self->sets));
}

static PyObject *get_changes(PyObject *object, void *Py_UNUSED(closure)) {
  const rlnp_reads *self = (rlnp_reads *)object;
  return PyBytes_FromStringAndSize((const char *)self->changes,
                                   (Py_ssize_t)(self->count * sizeof *self->changes));
}

static PyMethodDef methods[] = {{"snapshot", snapshot, METH_VARARGS, NULL},
                                {"add_set", add_set, METH_VARARGS, NULL},
                                {"has_set", has_set, METH_O, NULL},
                                {"remove_set", remove_set, METH_O, NULL},
                                {0}};

static PyMemberDef members[] = {
    {"steps", T_OBJECT, offsetof(rlnp_reads, description), READONLY, NULL}, {0}};

PyTypeObject rlnp_reads_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Reads",
    .tp_basicsize = sizeof(rlnp_reads),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = reads_new,
    .tp_traverse = reads_traverse,
    .tp_dealloc = reads_dealloc,
    .tp_methods = methods,
    .tp_members = members,
    .tp_getset = (PyGetSetDef[]){{"changes", get_changes, NULL, NULL, NULL}, {0}}};

int rlnp_reads_init(PyObject *module) {
  missing = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
  if (!missing || PyModule_AddObjectRef(module, "_MISSING", missing) < 0) return -1;
  return PyModule_AddType(module, &rlnp_reads_type);
}
