/* Admission, eviction and retries.
 *
 * When the cache is full, a new key evicts a graph that has been idle for long, unless even that
 * one was used after the new key's previous call. So a loop over too many keys keeps the graphs
 * that it has, and runs the rest eagerly.
 *
 * Some work may turn out to be wasted: evicting a graph that has hardly been used, or watching a
 * new key when few keys come back. Each miss earns one unit of credit, and such work costs PRICE
 * units. So whatever the order of the keys, it is only a small share of the calls. */
#include "cache/policy.h"

enum {
  PRICE = 64,      /* in misses */
  WORTHWHILE = 16, /* replays after which a graph has paid for itself */
  MIN_ALLOWANCE = 16,
  SAMPLE = 2,            /* graphs that a miss looks at */
  EVICTION_SAMPLE = 256, /* graphs that a capture looks at */
  MAX_REFUSALS = 8       /* the pause is 4 ** refusals calls */
};

static uint64_t allowance(const rln_cache *cache) {
  return cache->max_graphs > MIN_ALLOWANCE ? cache->max_graphs : MIN_ALLOWANCE;
}

void rlni_policy_reset(rln_cache *cache) {
  cache->credit = allowance(cache) * PRICE;
  cache->unpaid = 0;
  RLNI_STORE(cache->sampling, false);
  cache->hand = cache->likely_victim = cache->new_keys_in_a_row = 0;
}

void rlni_policy_miss(rln_cache *cache, bool known) {
  RLNI_STORE(cache->clock, RLNI_LOAD(cache->clock) + 1);
  if (cache->credit < allowance(cache) * PRICE) cache->credit++;
  cache->new_keys_in_a_row = known || cache->sealed ? 0 : cache->new_keys_in_a_row + 1;
  RLNI_STORE(cache->sampling, cache->new_keys_in_a_row > rlni_seen_limit(cache) &&
                                  cache->reasons.items[RLNI_REASON_ARGUMENTS_CHANGE].announced);
}

void rlni_policy_count_skipped_call(rln_cache *cache, rlni_entry *entry, bool watches) {
  if (!RLNI_LOAD(cache->sampling) || RLNI_LOAD(cache->skipped_hash) != RLNI_LOAD(entry->hash))
    return;
  entry->sightings = 1;
  if (!watches) entry->state = RLNI_KEY_WARM;
  RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock) - 1);
  cache->new_keys_in_a_row = 0;
  RLNI_STORE(cache->sampling, false);
}

static bool can_pay(const rln_cache *cache, const rlni_entry *entry) {
  return cache->credit >= PRICE || entry->sightings >= PRICE;
}

static void pay(rln_cache *cache) {
  cache->credit -= cache->credit < PRICE ? cache->credit : PRICE;
}

bool rlni_policy_was_worthwhile(const rlni_entry *entry) {
  return RLNI_LOAD(entry->hits) - entry->hits_at_capture >= WORTHWHILE;
}

/* Gives the least recently used of the last victim found and the next `count` graphs. The hand goes
 * round the graphs as in a clock algorithm, so all are looked at in time. */
static rlni_entry *find_victim(rln_cache *cache, size_t count) {
  rlni_entry **graphs = cache->graphs.items;
  const size_t total = cache->graphs.count;
  if (!total) return NULL;
  rlni_entry *victim = graphs[cache->likely_victim < total ? cache->likely_victim : 0];
  for (size_t i = 0; i < count && i < total; i++) {
    if (++cache->hand >= total) cache->hand = 0;
    rlni_entry *entry = graphs[cache->hand];
    if (RLNI_LOAD(entry->last_used) < RLNI_LOAD(victim->last_used)) victim = entry;
  }
  cache->likely_victim = victim->slot;
  return victim;
}

static bool outranks(const rlni_entry *entry, const rlni_entry *victim) {
  return victim && RLNI_LOAD(victim->last_used) < entry->previous_use;
}

bool rlni_policy_admits(rln_cache *cache, const rlni_entry *entry) {
  if (cache->graphs.count < cache->max_graphs) return true;
  const rlni_entry *victim = find_victim(cache, SAMPLE);
  return outranks(entry, victim) && (rlni_policy_was_worthwhile(victim) || can_pay(cache, entry));
}

static rlni_decision decide_new(rln_cache *cache, rlni_entry *entry, bool watches) {
  const rlni_decision unwatched = {RLNI_DO_UNWATCHED_WARM_UP, RLNI_REASON_NONE};
  const bool settled = cache->unpaid < allowance(cache);
  if (entry->sightings == 1 && !settled) {
    if (!watches) entry->state = RLNI_KEY_WARM;
    return (rlni_decision){RLNI_DO_UNWATCHED_WARM_UP, RLNI_REASON_ARGUMENTS_CHANGE};
  }
  if (!settled && watches) {
    if (!rlni_policy_admits(cache, entry)) return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_FULL};
    if (!can_pay(cache, entry)) return unwatched;
    pay(cache);
  }
  if (settled && entry->sightings == 1) cache->unpaid++;
  return (rlni_decision){RLNI_DO_WARM_UP, RLNI_REASON_NONE};
}

rlni_decision rlni_policy_decide(rln_cache *cache, rlni_entry *entry, unsigned flags,
                                 bool watches) {
  const bool forced = flags & RLNI_PRECAPTURE;
  if (entry->state == RLNI_KEY_REFUSED) {
    if (entry->refused_for_good || (!forced && (cache->sealed || entry->pause))) {
      entry->pause -= entry->pause != 0;
      return (rlni_decision){RLNI_DO_EAGER, entry->reason};
    }
    entry->state = watches ? RLNI_KEY_NEW : RLNI_KEY_WARM;
  }
  if (forced) return (rlni_decision){RLNI_DO_PRECAPTURE, RLNI_REASON_NONE};
  if (cache->sealed) return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_SEALED};
  const bool first_call_captures = flags & RLNI_PRECAPTURE_IF_NEW;
  if (entry->state == RLNI_KEY_NEW && !first_call_captures)
    return decide_new(cache, entry, watches);
  if (!rlni_policy_admits(cache, entry)) {
    return entry->sightings == 1 ? (rlni_decision){RLNI_DO_UNWATCHED_WARM_UP, RLNI_REASON_NONE}
                                 : (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_FULL};
  }
  return (rlni_decision){first_call_captures ? RLNI_DO_PRECAPTURE : RLNI_DO_CAPTURE,
                         RLNI_REASON_NONE};
}

void rlni_policy_pause(rlni_entry *entry, uint16_t reason, bool for_good) {
  if (entry->refusals < MAX_REFUSALS) entry->refusals++;
  entry->pause = 1U << (2 * entry->refusals);
  entry->reason = reason;
  entry->refused_for_good = for_good;
}

void rlni_policy_refuse(rln_cache *cache, rlni_entry *entry, uint16_t reason, bool for_good) {
  rlni_entry_set(cache, entry, RLNI_KEY_REFUSED, NULL);
  rlni_policy_pause(entry, reason, for_good);
  cache->failures++;
}

static uint64_t pool_bytes(const rlni_graph *graph) { return RLNI_LOAD(graph->order->bytes); }

/* A pool counts once, however many graphs share it. A cache seldom has more than one for
 * each device. */
uint64_t rlni_cache_bytes(const rln_cache *cache, const rlni_graph *extra) {
  const rlni_replay_order *counted[64];
  size_t pools = 0;
  uint64_t bytes = cache->graph_bytes + cache->buffer_bytes + (extra ? extra->footprint.bytes : 0);
  const size_t first = cache->pooled_graphs ? 0 : cache->graphs.count;
  for (size_t i = first; i < cache->graphs.count + (extra != NULL); i++) {
    const rlni_graph *graph = i < cache->graphs.count ? cache->graphs.items[i]->graph : extra;
    size_t known = 0;
    while (graph->order->shared && known < pools && counted[known] != graph->order) known++;
    if (graph->order->shared && known < pools) continue;
    if (graph->order->shared && pools < RLNI_COUNT(counted)) counted[pools++] = graph->order;
    bytes += pool_bytes(graph);
  }
  return bytes;
}

static uint16_t over_budget(rln_cache *cache, const rlni_graph *graph) {
  rlni_refusal refusal;
  rlni_refusal_set(&refusal, RLN_REASON_OVER_BUDGET, RLNI_OVER_BUDGET,
                   graph->footprint.bytes + pool_bytes(graph), cache->max_bytes);
  return rlni_reasons_add(&cache->reasons, &refusal);
}

uint16_t rlni_policy_make_room(rln_cache *cache, const rlni_entry *entry, const rlni_graph *graph,
                               bool forced) {
  if (cache->sealed && !forced) return RLNI_REASON_SEALED;
  if (cache->max_bytes &&
      graph->footprint.bytes + pool_bytes(graph) + cache->buffer_bytes > cache->max_bytes) {
    return over_budget(cache, graph);
  }
  for (;;) {
    const bool full = cache->graphs.count >= cache->max_graphs;
    if (!full && (!cache->max_bytes || rlni_cache_bytes(cache, graph) <= cache->max_bytes)) break;
    rlni_entry *victim = cache->sealed ? NULL : find_victim(cache, EVICTION_SAMPLE);
    if (!victim) return full ? RLNI_REASON_FULL : over_budget(cache, graph);
    const bool affordable = rlni_policy_was_worthwhile(victim) || can_pay(cache, entry);
    if (!full && !forced && !(outranks(entry, victim) && affordable)) {
      return over_budget(cache, graph);
    }
    if (!rlni_policy_was_worthwhile(victim)) pay(cache);
    rlni_entry_remove(cache, victim);
    cache->evictions++;
    find_victim(cache, EVICTION_SAMPLE); /* for the next key that asks */
  }
  cache->unpaid -= cache->unpaid != 0;
  return RLNI_REASON_NONE;
}
