/* Turns the Python values of a call into the core's typed arguments. */
#ifndef RLNP_GRAPHED_ARGUMENTS_H
#define RLNP_GRAPHED_ARGUMENTS_H

#include "tensor/view.h"

/* A tensor, or an object that is in the key by identity. Calls with equal keys have their leaves in
 * the same order, so a replay can find its own by their indexes. */
typedef struct {
  PyObject *object; /* owned, since the function may empty the list that it came in */
  int32_t position; /* of its argument in the vectorcall; -1 if that is implicit */
  int32_t at;       /* for a tensor, the word of the call at which it begins */
} rlnp_leaf;
enum {
  RLNP_LEAF_IDENTITY = -1,
  RLNP_LEAF_OTHER = -2
}; /* `at`, for the leaves that are no tensor */

enum { RLNP_INLINE_WORDS = 128, RLNP_INLINE_LEAVES = 24, RLNP_MAX_NESTING = 64 };

/* The parameters of a function that are dynamic. */
enum { RLNP_MAX_DYNAMIC = 32 };
typedef struct {
  uint32_t count;
  uint32_t first_positions; /* a bit for each of the positions that is under 32 */
  int32_t
      positions[RLNP_MAX_DYNAMIC]; /* ascending; those of keyword-only ones are past any call's */
  PyObject *names;                 /* a tuple of interned strs */
} rlnp_dynamic_parameters;

typedef struct {
  int32_t position, at; /* in the vectorcall, and the word of the call that is for its value */
  uint64_t bits;
} rlnp_dynamic_argument;

/* It points into itself, so it must not be moved. */
typedef struct {
  rlni_call call;
  rlnp_leaf *leaves;
  size_t leaf_count, leaf_capacity;
  int32_t position;           /* of the argument that is being added */
  rln_device device;          /* of the first tensor that is not on the CPU; otherwise type 0 */
  PyObject *framework;        /* borrowed: the first adapter that owns an argument, or NULL */
  PyObject *framework_values; /* a list of the arguments that it owns */
  PyObject *refusal;          /* (code, text[, position]) if the call must run eagerly, or NULL */
  uint32_t dynamic_count;
  rlnp_dynamic_argument dynamic[RLNP_MAX_DYNAMIC];
  uint64_t inline_words[RLNP_INLINE_WORDS];
  rlnp_leaf inline_leaves[RLNP_INLINE_LEAVES];
} rlnp_arguments;

RLNI_INLINE void rlnp_arguments_open(rlnp_arguments *self) {
  rlni_call_begin(&self->call, self->inline_words, RLNP_INLINE_WORDS);
  self->leaves = self->inline_leaves;
  self->leaf_capacity = RLNP_INLINE_LEAVES;
  self->leaf_count = self->dynamic_count = 0;
  self->device = (rln_device){0, 0};
  self->framework = self->framework_values = self->refusal = NULL;
}

RLNI_INLINE void rlnp_arguments_close(rlnp_arguments *self) {
  for (size_t i = 0; i < self->leaf_count; i++) Py_DECREF(self->leaves[i].object);
  rlni_call_end(&self->call);
  if (self->leaves != self->inline_leaves) PyMem_Free(self->leaves);
  Py_XDECREF(self->framework_values);
  Py_XDECREF(self->refusal);
}

/* Puts the values of the dynamic scalars in the call. Until then they are zeros. */
RLNI_INLINE void rlnp_arguments_set_dynamic(rlnp_arguments *self) {
  for (uint32_t i = 0; i < self->dynamic_count; i++) {
    self->call.words[self->dynamic[i].at] = self->dynamic[i].bits;
  }
}

/* These three give -1, with an exception, on failure. */

/* Adds the arguments of a vectorcall, from the one at `first` on. It comes first, and only once. */
int rlnp_arguments_add(rlnp_arguments *self, const rlnp_dynamic_parameters *dynamic,
                       PyObject *const *args, Py_ssize_t first, Py_ssize_t count,
                       PyObject *keywords);

/* Adds a leaf that is no part of the key: a tensor that a replay has made for its result. */
int rlnp_arguments_add_result(rlnp_arguments *self, PyObject *tensor);

/* Adds a value that the call depends on, and that is no parameter's. */
int rlnp_arguments_add_implicit(rlnp_arguments *self, rlni_implicit role, PyObject *value);

/* As rlnp_view_open, and also for the tensors that an adapter has to describe. */
int rlnp_any_tensor_open(PyObject *object, rlnp_view *out_view);

#endif
