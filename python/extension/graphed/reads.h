/* _core.Reads: what a watched run read besides its arguments, as steps that a hit repeats.
 *
 * Each step takes the value of an earlier one, its holder, and reads something of it: the global
 * `config`, its attributes, the item "solver" of those, and so on. Each gives two words that
 * describe the value it found. A graph is right for a call only if all the words are as they were.
 * A step whose holder has become something else finds nothing, and runs no code of that object. */
#ifndef RLNP_GRAPHED_READS_H
#define RLNP_GRAPHED_READS_H

#include "value_words.h"

typedef struct rlnp_step rlnp_step;

typedef struct rlnp_reads {
  PyObject ob_base;
  rlnp_step *steps;
  PyObject **values; /* They are borrowed, and are stale once any other code has run. */
  rlnp_words *words; /* These are from the last evaluation. */
  uint32_t *changes; /* For each step, how often it was the first to differ in a miss. */
  uint32_t count;
  uint32_t constant_count; /* These steps come first. */
  uint32_t plain_count;  /* The steps after these may run Python code, and are no step's holder. */
  uint32_t moving_count; /* These come last, and their tensors are in the call's key. */
  uint64_t digest;       /* A hash of `words`. */
  uint64_t evaluations;
  PyObject *description; /* The tuple that the steps were made from, which owns their keys. */

  /* The guard sets that have these steps. Each is a tuple of its id and its words, by digest. */
  PyObject *sets;
  PyObject *last_set; /* It is the last one that matched or was added, or NULL. */
  uint64_t last_id;
  bool matches_last_set;

  rlni_span *spans; /* Of the tensors that the calling steps found, if they have been asked for. */
  uint64_t digest_of_spans;

  /* These belong to the table in guards.c. */
  uint64_t group;
  struct rlnp_reads *next;
  const void *successor; /* The steps that matched after these last did not. It may have died. */
} rlnp_reads;

extern RLNI_HIDDEN PyTypeObject rlnp_reads_type;

enum { RLNP_INLINE_HELD = 8 };

/* The guarded tensors of a call. A graph does not keep them alive, so each call does. */
typedef struct {
  PyObject **items;
  uint32_t count;
  uint64_t digest; /* of the evaluation that found them */
  PyObject *inline_items[RLNP_INLINE_HELD];
} rlnp_held;

RLNI_INLINE void rlnp_held_release(rlnp_held *held) {
  if (!held->count) return;
  while (held->count) Py_XDECREF(held->items[--held->count]);
  if (held->items != held->inline_items) PyMem_Free((void *)held->items);
}

/* Repeats the steps for a call with these arguments, and fills `held`, which must be empty. Gives 1
 * if a guard set has the words that it found, and that set is then `last_set`. Gives 0 if none has,
 * and -1 with an exception. */
int rlnp_reads_match(rlnp_reads *reads, PyObject *const *args, Py_ssize_t count, rlnp_held *held);

/* A quicker test, which runs no Python code. If it is false, no guard set would match. */
bool rlnp_reads_may_match(rlnp_reads *reads, PyObject *const *args, Py_ssize_t count);

/* After a miss, counts the first step that differs from `last_set`. */
void rlnp_reads_count_change(rlnp_reads *reads);

/* 1 if one of the tensors that the steps have just found, and put in `held`, overlaps `span`. */
int rlnp_reads_overlap(rlnp_reads *reads, const rlnp_held *held, rlni_span span);

/* One step by itself: (kind, mode, holder, key) gives the value, or MISSING, and its two words. */
PyObject *rlnp_read(PyObject *module, PyObject *const *args, Py_ssize_t count);

int rlnp_reads_init(PyObject *module);

#endif
