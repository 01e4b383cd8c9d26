/* _core.Cache: a cache and its controls. */
#ifndef RLNP_GRAPHED_CACHE_H
#define RLNP_GRAPHED_CACHE_H

#include "graphed/arguments.h"

typedef struct {
  PyObject ob_base;
  rln_cache *cache;
  bool has_copies;
  unsigned varies; /* as in an rlni_request */
  rlni_last_hit last_hit;
  rlnp_dynamic_parameters dynamic;
  bool has_nested_trim; /* each part of a result has its own trimmed dimensions */
  size_t trim_count;
  PyObject *buffers; /* a dict of the objects that copies.c has made over its buffers, or NULL */
  /* Its graphs' results, notes and breaks, which may refer back to whatever holds the cache. */
  rlnp_holders holders;
} rlnp_cache;

extern PyTypeObject rlnp_cache_type;

#endif
