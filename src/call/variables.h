/* The parts of a call that a graph may leave open: where its tensors are, and the values of its
 * dynamic scalars. */
#ifndef RLNI_CALL_VARIABLES_H
#define RLNI_CALL_VARIABLES_H

#include "call/overlaps.h"
#include "call/parameters.h"

/* A set of a call's tensors and a set of its dynamic scalars, each in the order of the call. The
 * last bit stands for all those from the 64th on. */
typedef struct {
  uint64_t tensors, scalars;
} rlni_varying;

RLNI_INLINE uint64_t rlni_bit_of(size_t index) { return UINT64_C(1) << (index < 63 ? index : 63); }

/* Tensors that overlap, directly or through others, are a group, and can only move together. */
typedef struct {
  rlni_span span;
  rlni_span group; /* the memory of all the group, if this is its first tensor */
  uint32_t at;     /* the word of the call that has its address */
  uint32_t first;  /* the index of its group's first tensor */
  bool is_dense;   /* it has no gaps, and is alone in its group */
} rlni_call_tensor;

/* Starts as zeros, and may be used for one call after another. */
typedef struct {
  RLNI_VECTOR(rlni_call_tensor) tensors;
  RLNI_VECTOR(uint32_t) scalars; /* the words that have their values */
  rlni_varying declared;         /* the tensors whose parameters may move, and all the scalars */
  uint64_t family;               /* a hash of everything else in the key */
  RLNI_VECTOR(rlni_tensor_memory) memory;
} rlni_variables;

/* `key` is typed. */
rln_status rlni_variables_find(rlni_variables *variables, const rlni_parameters *parameters,
                               const rln_call *key);
void rlni_variables_clear(rlni_variables *variables);

/* Takes out of `tensors` each one that overlaps a tensor which is not in it. */
uint64_t rlni_whole_groups(const rlni_variables *variables, uint64_t tensors);

/* Makes the words of a call into those of a key that is the same wherever these tensors are, and
 * whatever these scalars' values. The tensors are whole groups, and how they overlap stays in the
 * key. Keys that differ in `instance`, which is under 2 ** 56, are different. */
void rlni_leave_out(const rlni_variables *variables, rlni_varying varying, uint64_t instance,
                    uint64_t *words);

#endif
