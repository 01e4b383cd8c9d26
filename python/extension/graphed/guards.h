/* _core.Guards: finds the guard set that matches a call. The set's id is the id of the call's key.
 *
 * relaunch._graphed.guards.sets fills the table, after each watched run. */
#ifndef RLNP_GRAPHED_GUARDS_H
#define RLNP_GRAPHED_GUARDS_H

#include "graphed/arguments.h"
#include "graphed/reads.h"

/* For a while, the calls of this group that match no set run eagerly, and are not watched. */
typedef struct {
  uint64_t group, calls;
  PyObject *refusal; /* as in rlnp_arguments */
} rlnp_guard_pause;
enum { RLNP_GUARD_PAUSES = 16 };

typedef struct {
  PyObject ob_base;
  rlnp_reads **buckets; /* Each is a chain, in which the one that matched last comes first. */
  size_t bucket_count, count;
  PyObject *sets;   /* A dict that has the id of each guard set as a key. */
  char is_mild;     /* A strict call does not raise for what only a guard objects to. */
  char has_dropped; /* A set's graphs have gone because of something that it guarded. */
  char has_varied;  /* Some arguments have had more than one set. */
  rlnp_guard_pause pauses[RLNP_GUARD_PAUSES];
} rlnp_guards;

extern RLNI_HIDDEN PyTypeObject rlnp_guards_type;

/* What one call found in the table. */
typedef struct {
  uint64_t group;    /* A hash of the arguments, without the addresses of tensors. */
  uint64_t id;       /* That of the set which matched, or else one that no set has. */
  uint64_t latest;   /* If none matched, that of the set which did last, or else 0. */
  rlnp_reads *reads; /* Owned. These matched, or else were the last to be tried, or it is NULL. */
  bool has_matched;
  PyObject *const *args; /* The caller's own, with the values of the keywords. */
  Py_ssize_t count;
  rlnp_held held;
} rlnp_guard_lookup;

/* `arguments` have been made from `args`. With `ignores_tensors`, even their shapes are left out
 * of the group, as they must be if they will be padded. -1, with an exception, on failure. Call
 * rlnp_guard_lookup_end either way. */
int rlnp_guards_find(rlnp_guards *guards, const rlnp_arguments *arguments, bool ignores_tensors,
                     PyObject *const *args, Py_ssize_t count, rlnp_guard_lookup *out_lookup);

RLNI_INLINE void rlnp_guard_lookup_end(rlnp_guard_lookup *lookup) {
  rlnp_held_release(&lookup->held);
  Py_XDECREF(lookup->reads);
}

/* For a call that matched no set. Gives a new reference to a refusal if it is paused, or NULL. */
PyObject *rlnp_guards_refusal(rlnp_guards *guards, const rlnp_guard_lookup *lookup);

/* 1 if the set that matched still does, or if none did. */
int rlnp_guards_hold(const rlnp_guard_lookup *lookup);

/* Whether the call would have been replayed, or had room, if there were no guards. */
bool rlnp_guards_excuse(const rlnp_guards *guards, const rlnp_guard_lookup *lookup,
                        rln_reason reason);

#endif
