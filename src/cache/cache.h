/* The inside of a cache. One lock, RLNI_LOCK_CACHES, covers all of it that is not atomic. */
#ifndef RLNI_CACHE_CACHE_H
#define RLNI_CACHE_CACHE_H

#include "cache/entries.h"
#include "cache/reasons.h"
#include "cache/request.h"
#include "call/copies.h"

/* A part of the key that differed from one new key to the next. One that has no calls says instead
 * how an argument moves. */
typedef struct {
  char *text;
  const char *advice; /* may be NULL */
  uint64_t calls, last_call;
} rlni_change;

typedef struct {
  uint64_t device, index;
  rln_object *object;
  const void *maker; /* the thread that is making it */
} rlni_allocation;

struct rln_cache {
  rln_object header;
  char padding[40]; /* misses count references, so keep that off the cache line that hits read */
  rlni_chains *_Atomic chains;
  _Atomic uint64_t clock; /* counts misses; a hit only reads it */
  /* The entry that last replayed a call without its addresses or values, or NULL. */
  rlni_entry *_Atomic last_bound;
  bool strict, updates, disabled, profiled;
  uint32_t max_graphs, check, capture_mode;
  uint64_t max_bytes;
  char *name;
  rlni_parameters parameters;

  RLNI_VECTOR(rlni_entry *) entries, graphs;
  rlni_entry *oldest_seen, *newest_seen; /* the keys without a graph */
  rlni_entry *spare, *last_added;
  rlni_mentions mentions;
  size_t seen_count, seen_words;
  size_t removed_while_busy;
  size_t pooled_graphs;
  uint64_t graph_bytes, buffer_bytes;
  bool sealed;

  /* Each call is counted once: here, as a hit of an entry, or as an eager call of a reason. */
  _Atomic uint64_t nested;
  uint64_t warm_ups, captures, checks;
  uint64_t evictions, failures, mismatches;

  /* See policy.c. */
  uint64_t credit, unpaid;
  size_t hand, likely_victim;
  size_t new_keys_in_a_row;
  _Atomic bool sampling;
  _Atomic uint64_t draw, skipped, skipped_hash;
  uint64_t skipped_and_noted;

  rlni_reasons reasons;
  RLNI_VECTOR(rlni_change) changes;
  RLNI_VECTOR(uint16_t) word_changes; /* for each word of the last key: 1 + its change, or 0 */

  /* See families.c. These are of the call that holds the lock. */
  rlni_variables variables;
  RLNI_VECTOR(uint64_t) key_words;

  rlni_copies copies;
  RLNI_VECTOR(rlni_allocation) allocations; /* sorted */
  /* What bodies held during other libraries' captures. We cannot know when those graphs end. */
  rlni_graph *held_for_others;
  struct rln_cache *next, **link;
};

/* A cache is a counted object. This gives the cache that `object` is, or NULL. */
rln_cache *rlni_cache_of(rln_object *object);

/* As rln_cache_create, and its parameters may also have the flags of call/parameter_flags.h. */
rln_status rlni_cache_create_with_keywords(const rln_cache_options *options, rln_cache **out_cache);

/* Forgets each key that has this object in it by identity, even if the cache is sealed. Legal
 * during capture. */
void rlni_cache_forget(rln_cache *cache, const void *object);

/* Likewise for each typed key that has this id. */
void rlni_cache_forget_id(rln_cache *cache, uint64_t id);

/* How many keys without a graph are remembered. */
RLNI_INLINE size_t rlni_seen_limit(const rln_cache *cache) {
  const size_t limit = (size_t)cache->max_graphs * 4;
  return limit > 1024 ? limit : 1024;
}

#endif
