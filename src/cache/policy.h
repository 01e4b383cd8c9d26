/* What a miss does, and which graphs stay. It counts calls, and never looks at a clock. All but
 * rlni_policy_skips need the caches' lock. */
#ifndef RLNI_CACHE_POLICY_H
#define RLNI_CACHE_POLICY_H

#include <inttypes.h>

#include "cache/cache.h"

/* The text of a refusal, which takes the graph's bytes and the cache's limit. */
#define RLNI_OVER_BUDGET \
  "over budget: a graph of %" PRIu64 " bytes does not fit in max_bytes=%" PRIu64

typedef enum {
  RLNI_DO_EAGER,
  RLNI_DO_UNWATCHED_WARM_UP,
  RLNI_DO_WARM_UP,
  RLNI_DO_CAPTURE,
  RLNI_DO_PRECAPTURE
} rlni_action;

typedef struct {
  rlni_action action;
  uint16_t reason;
} rlni_decision;

void rlni_policy_reset(rln_cache *cache);
void rlni_policy_miss(rln_cache *cache, bool known);

/* Whether this call is only counted, and run as a warm-up without its key being remembered.
 *
 * That begins once as many new keys have come in a row as the cache can remember. From then on one
 * new key in 32 is remembered, and so is any that comes twice in a row. Steps of the golden ratio
 * choose the one in 32, since they leave only short gaps and follow no workload's period. */
RLNI_INLINE bool rlni_policy_skips(rln_cache *cache, uint64_t hash) {
  if (!RLNI_LOAD(cache->sampling) || RLNI_LOAD(cache->skipped_hash) == hash ||
      rlni_entry_peek(&cache->chains, hash)) {
    return false;
  }
  const uint64_t draw = RLNI_LOAD(cache->draw) + UINT64_C(0x9e3779b97f4a7c15);
  RLNI_STORE(cache->draw, draw);
  if (draw < UINT64_MAX / 32) return false;
  RLNI_STORE(cache->skipped_hash, hash);
  atomic_fetch_add_explicit(&cache->skipped, 1, memory_order_relaxed);
  return true;
}

/* If the last skipped call had the key of this new entry, counts that call as its first. */
void rlni_policy_count_skipped_call(rln_cache *cache, rlni_entry *entry, bool watches);

rlni_decision rlni_policy_decide(rln_cache *cache, rlni_entry *entry, unsigned flags, bool watches);
void rlni_policy_refuse(rln_cache *cache, rlni_entry *entry, uint16_t reason, bool for_good);

/* Sets how many of the key's next calls run eagerly, which is more each time. */
void rlni_policy_pause(rlni_entry *entry, uint16_t reason, bool for_good);

/* Whether a key without a graph may get one, and whether a key's graph has paid for itself. */
bool rlni_policy_admits(rln_cache *cache, const rlni_entry *entry);
bool rlni_policy_was_worthwhile(const rlni_entry *entry);

/* Evicts until `graph` fits, and gives RLNI_REASON_NONE; or else gives why it cannot stay. */
uint16_t rlni_policy_make_room(rln_cache *cache, const rlni_entry *entry, const rlni_graph *graph,
                               bool forced);

/* What the cache holds, with `extra` if that is not NULL. */
uint64_t rlni_cache_bytes(const rln_cache *cache, const rlni_graph *extra);

#endif
