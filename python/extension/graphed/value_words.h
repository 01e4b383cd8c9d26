/* Describes a guarded value in two words, which are equal only if a replay could not tell the
 * difference. Strings and layouts are hashed to 64 bits. NULL, for no value, gives two zeros. */
#ifndef RLNP_GRAPHED_VALUE_WORDS_H
#define RLNP_GRAPHED_VALUE_WORDS_H

#include "runtime/bridge.h"

typedef struct {
  uint64_t first, second;
} rlnp_words;

/* The finalizer of SplitMix64, in which each bit of the input changes half of the output. */
RLNI_INLINE uint64_t rlnp_mix(uint64_t state, uint64_t word) {
  word += state * UINT64_C(0x9e3779b97f4a7c15) + 1;
  word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
  return word ^ word >> 31;
}

RLNI_INLINE uint64_t rlnp_mix_words(uint64_t state, rlnp_words words) {
  return rlnp_mix(rlnp_mix(state, words.first), words.second);
}

/* A float, an int that fits a word, a complex, a str or a bytes is described by its value, and
 * anything else by its identity. Runs no Python code. */
RLNI_INLINE rlnp_words rlnp_words_by_value(PyObject *value) {
  if (!value) return (rlnp_words){0, 0};
  const PyTypeObject *type = Py_TYPE(value);
  rlnp_words words = {(uintptr_t)type, 0};
  if (type == &PyFloat_Type) {
    memcpy(&words.second, &((PyFloatObject *)value)->ob_fval, sizeof words.second);
    return words;
  }
  if (type == &PyLong_Type) {
    int overflow;
    words.second = (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) return words;
  } else if (type == &PyUnicode_Type || type == &PyBytes_Type) {
    words.second = (uint64_t)type->tp_hash(value);
    /* A str's hash is that of its storage, which says nothing of how wide its characters are. */
    if (type == &PyUnicode_Type) words.first += PyUnicode_KIND(value);
    return words;
  } else if (type == &PyComplex_Type) {
    memcpy(&words, &((PyComplexObject *)value)->cval, sizeof words);
    return (rlnp_words){(uintptr_t)type, rlnp_mix_words(0, words)};
  }
  return (rlnp_words){1, (uintptr_t)value};
}

/* Likewise, but a tensor is described by its address and layout, and a tuple by its items. This may
 * run Python code. On failure the first word is zero, and there is an exception. */
rlnp_words rlnp_words_in_depth(PyObject *value);

#endif
