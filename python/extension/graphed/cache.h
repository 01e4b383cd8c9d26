/* _core.Cache: a cache and its controls. */
#ifndef RLNP_GRAPHED_CACHE_H
#define RLNP_GRAPHED_CACHE_H

#include "runtime/bridge.h"

typedef struct {
  PyObject ob_base;
  rln_cache *cache;
  bool has_copies, has_trim;
  PyObject *buffers; /* a dict of the objects that copies.c has made over its buffers, or NULL */
  /* Its graphs' results, notes and breaks, which may refer back to whatever holds the cache. */
  rlnp_holders holders;
} rlnp_cache;

extern PyTypeObject rlnp_cache_type;

#endif
