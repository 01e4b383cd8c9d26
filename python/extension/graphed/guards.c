#include "graphed/guards.h"

#include <structmember.h>

enum { FIRST_BUCKETS = 8 };

/* Arguments whose hashes collide only share their guard sets, so a weak hash will do. */
RLNI_INLINE uint64_t add_words(uint64_t hash, const uint64_t *word, const uint64_t *end) {
  for (; word < end; word++) hash = (hash << 23 | hash >> 41) + *word;
  return hash;
}

RLNI_INLINE uint64_t group_of(const rlnp_arguments *arguments, bool ignores_tensors) {
  const uint64_t *words = arguments->call.words, *from = words;
  uint64_t hash = 1;
  for (size_t i = 0; i < arguments->leaf_count; i++) {
    if (arguments->leaves[i].at < 0) continue;
    const uint64_t *header = words + arguments->leaves[i].at;
    hash = add_words(hash, from, header + 1);
    from = header + rlni_tensor_words(*header, ignores_tensors ? rlni_header_ndim(*header) : 0);
  }
  return rlnp_mix(0, add_words(hash, from, arguments->call.next));
}

RLNI_INLINE rlnp_reads **bucket_of(const rlnp_guards *self, uint64_t group) {
  return &self->buckets[group >> 32 & (self->bucket_count - 1)];
}

/* The link that leads to `reads`, or NULL if it is not in the table. */
static rlnp_reads **link_to(const rlnp_guards *self, const rlnp_reads *reads) {
  rlnp_reads **link = bucket_of(self, reads->group);
  while (*link && *link != reads) link = &(*link)->next;
  return *link ? link : NULL;
}

static void push(rlnp_guards *self, rlnp_reads *reads) {
  rlnp_reads **bucket = bucket_of(self, reads->group);
  reads->next = *bucket;
  *bucket = reads;
}

static rlnp_reads *first_of(const rlnp_guards *self, uint64_t group) {
  rlnp_reads *reads = *bucket_of(self, group);
  while (reads && reads->group != group) reads = reads->next;
  return reads;
}

RLNI_NOINLINE static void move_to_front(rlnp_guards *self, rlnp_reads *reads) {
  rlnp_reads **link = link_to(self, reads);
  if (!link) return;
  first_of(self, reads->group)->successor = reads;
  *link = reads->next;
  push(self, reads);
}

/* A program that goes round a ring of buffers needs the same steps after these as it did before. */
RLNI_NOINLINE static void try_successor_next(rlnp_reads *reads) {
  rlnp_reads **link = &reads->next;
  while (*link && *link != reads->successor) link = &(*link)->next;
  rlnp_reads *successor = *link;
  if (!successor || link == &reads->next) return;
  *link = successor->next;
  successor->next = reads->next;
  reads->next = successor;
}

/* Values that come back must give the same id, so that the cache can tell that they have. */
RLNI_NOINLINE static int choose_free_id(rlnp_guards *self, rlnp_guard_lookup *lookup,
                                        uint64_t digest) {
  self->has_varied = true;
  for (lookup->id = rlnp_mix(lookup->group, digest);; lookup->id++) {
    PyObject *id = PyLong_FromUnsignedLongLong(lookup->id);
    const int is_taken = id ? PyDict_Contains(self->sets, id) : -1;
    Py_XDECREF(id);
    if (is_taken <= 0) return is_taken;
  }
}

int rlnp_guards_find(rlnp_guards *guards, const rlnp_arguments *arguments, bool ignores_tensors,
                     PyObject *const *args, Py_ssize_t count, rlnp_guard_lookup *out_lookup) {
  const uint64_t group = out_lookup->id = out_lookup->group = group_of(arguments, ignores_tensors);
  out_lookup->latest = 0;
  out_lookup->reads = NULL;
  out_lookup->has_matched = false;
  out_lookup->args = args;
  out_lookup->count = count;
  out_lookup->held.count = 0;
  uint64_t digest = 0;
  for (rlnp_reads *reads = *bucket_of(guards, group); reads; reads = reads->next) {
    if (reads->group != group) continue;
    if (out_lookup->reads && !rlnp_reads_may_match(reads, args, count)) continue;
    /* A step may run code that takes these out of the table, which then ends the loop. */
    Py_INCREF(reads);
    rlnp_reads *tried = out_lookup->reads;
    out_lookup->reads = reads;
    if (RLNI_UNLIKELY(tried)) {
      rlnp_held_release(&out_lookup->held);
      Py_DECREF(tried);
    }
    const int status = rlnp_reads_match(reads, args, count, &out_lookup->held);
    if (RLNI_LIKELY(status > 0)) {
      out_lookup->id = reads->last_id;
      out_lookup->has_matched = true;
      if (RLNI_UNLIKELY(tried)) move_to_front(guards, reads);
      return 0;
    }
    if (status < 0) return -1;
    if (tried) continue;
    try_successor_next(reads);
    digest = reads->digest;
    out_lookup->latest = reads->last_id;
  }
  if (RLNI_LIKELY(!out_lookup->reads)) return 0;
  rlnp_reads *first = first_of(guards, group);
  if (first) rlnp_reads_count_change(first);
  return choose_free_id(guards, out_lookup, digest);
}

static rlnp_guard_pause *pause_of(rlnp_guards *self, uint64_t group) {
  return &self->pauses[(group >> 32) % RLNP_GUARD_PAUSES];
}

PyObject *rlnp_guards_refusal(rlnp_guards *guards, const rlnp_guard_lookup *lookup) {
  rlnp_guard_pause *pause = pause_of(guards, lookup->group);
  if (!pause->calls || pause->group != lookup->group) return NULL;
  pause->calls--;
  return Py_NewRef(pause->refusal);
}

int rlnp_guards_hold(const rlnp_guard_lookup *lookup) {
  if (!lookup->has_matched) return 1;
  rlnp_held held;
  held.count = 0;
  const int status = rlnp_reads_match(lookup->reads, lookup->args, lookup->count, &held);
  bool holds = status > 0 && lookup->reads->last_id == lookup->id;
  for (uint32_t i = held.count - lookup->reads->moving_count; holds && i < held.count; i++) {
    holds = held.items[i] == lookup->held.items[i];
  }
  rlnp_held_release(&held);
  return status < 0 ? -1 : holds;
}

bool rlnp_guards_excuse(const rlnp_guards *guards, const rlnp_guard_lookup *lookup,
                        rln_reason reason) {
  if (!guards->is_mild) return false;
  /* The first set of a group has the group's own number as its id. */
  if (lookup->id != lookup->group) return true;
  if (reason == RLN_REASON_SEALED || reason == RLN_REASON_ARGUMENTS_CHANGE)
    return guards->has_dropped && !lookup->has_matched;
  return guards->has_varied &&
         (reason == RLN_REASON_CACHE_FULL || reason == RLN_REASON_OVER_BUDGET);
}

static int grow(rlnp_guards *self) {
  rlnp_reads **old = self->buckets;
  const size_t old_count = self->bucket_count, count = old ? 2 * old_count : FIRST_BUCKETS;
  rlnp_reads **buckets = (rlnp_reads **)PyMem_Calloc(count, sizeof(rlnp_reads *));
  if (!buckets) return PyErr_NoMemory() ? 0 : -1;
  self->buckets = buckets;
  self->bucket_count = count;
  for (size_t i = 0; i < old_count; i++) {
    for (rlnp_reads *reads = old[i], *next; reads; reads = next) {
      next = reads->next;
      push(self, reads);
    }
  }
  PyMem_Free((void *)old);
  return 0;
}

static PyObject *insert(PyObject *object, PyObject *args) {
  rlnp_guards *self = (rlnp_guards *)object;
  rlnp_reads *reads;
  unsigned long long group;
  if (!PyArg_ParseTuple(args, "O!K", &rlnp_reads_type, &reads, &group) ||
      (2 * self->count >= self->bucket_count && grow(self) < 0)) {
    return NULL;
  }
  if (link_to(self, reads)) Py_RETURN_NONE;
  reads->group = group;
  push(self, (rlnp_reads *)Py_NewRef(reads));
  self->count++;
  Py_RETURN_NONE;
}

static void unlink_reads(rlnp_guards *self, rlnp_reads **link) {
  rlnp_reads *reads = *link;
  *link = reads->next;
  reads->next = NULL;
  self->count--;
  Py_DECREF(reads);
}

static PyObject *remove_reads(PyObject *self, PyObject *args) {
  rlnp_reads *reads;
  if (!PyArg_ParseTuple(args, "O!", &rlnp_reads_type, &reads)) return NULL;
  rlnp_reads **link = link_to((rlnp_guards *)self, reads);
  if (link) unlink_reads((rlnp_guards *)self, link);
  Py_RETURN_NONE;
}

static PyObject *pause_group(PyObject *self, PyObject *args) {
  unsigned long long group, calls;
  int reason;
  PyObject *text;
  if (!PyArg_ParseTuple(args, "KKiU", &group, &calls, &reason, &text)) return NULL;
  PyObject *refusal = Py_BuildValue("iO", reason, text);
  if (!refusal) return NULL;
  rlnp_guard_pause *pause = pause_of((rlnp_guards *)self, group);
  pause->group = group;
  pause->calls = calls;
  Py_XSETREF(pause->refusal, refusal);
  Py_RETURN_NONE;
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
  PyObject *sets;
  int is_mild;
  if (!PyArg_ParseTuple(args, "O!p", &PyDict_Type, &sets, &is_mild)) return NULL;
  rlnp_guards *self = (rlnp_guards *)type->tp_alloc(type, 0);
  if (!self) return NULL;
  self->sets = Py_NewRef(sets);
  self->is_mild = (char)is_mild;
  if (grow(self) < 0) Py_CLEAR(self);
  return (PyObject *)self;
}

static int guards_traverse(PyObject *object, visitproc visit, void *arg) {
  const rlnp_guards *self = (rlnp_guards *)object;
  Py_VISIT(self->sets);
  for (size_t i = 0; i < self->bucket_count; i++) {
    for (rlnp_reads *reads = self->buckets[i]; reads; reads = reads->next) Py_VISIT(reads);
  }
  return 0;
}

static int guards_clear(PyObject *object) {
  rlnp_guards *self = (rlnp_guards *)object;
  for (size_t i = 0; i < self->bucket_count; i++) {
    while (self->buckets[i]) unlink_reads(self, &self->buckets[i]);
  }
  return 0;
}

static void guards_dealloc(PyObject *self) {
  PyObject_GC_UnTrack(self);
  guards_clear(self);
  Py_XDECREF(((rlnp_guards *)self)->sets);
  for (int i = 0; i < RLNP_GUARD_PAUSES; i++) Py_XDECREF(((rlnp_guards *)self)->pauses[i].refusal);
  PyMem_Free((void *)((rlnp_guards *)self)->buckets);
  Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {{"pause", pause_group, METH_VARARGS, NULL},
                                {"insert", insert, METH_VARARGS, NULL},
                                {"remove", remove_reads, METH_VARARGS, NULL},
                                {0}};

static PyMemberDef members[] = {
    {"sets", T_OBJECT, offsetof(rlnp_guards, sets), READONLY, NULL},
    {"has_dropped", T_BOOL, offsetof(rlnp_guards, has_dropped), 0, NULL},
    {0}};

PyTypeObject rlnp_guards_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "relaunch._core.Guards",
    .tp_basicsize = sizeof(rlnp_guards),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = guards_new,
    .tp_traverse = guards_traverse,
    .tp_clear = guards_clear,
    .tp_dealloc = guards_dealloc,
    .tp_methods = methods,
    .tp_members = members};
