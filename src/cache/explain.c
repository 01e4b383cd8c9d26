/* What a cache tells of its calls: the statistics, the reasons, and both in words. */
#include <inttypes.h>

#include "cache/changes.h"
#include "cache/policy.h"

/* Other threads may be changing the counters. They are read once, so the counts always add up. */
typedef struct {
  rln_stats stats;
  uint64_t nested, eager[RLNI_MAX_REASONS];
} counts;

/* The caches' lock is held. */
static void read_counts(rln_cache *cache, counts *out) {
  rlni_note_skipped(cache);
  out->nested = RLNI_LOAD(cache->nested);
  rln_stats *stats = &out->stats;
  *stats = (rln_stats){.sealed = cache->sealed,
                       .replays = cache->checks,
                       .captures = cache->captures,
                       .eager = out->nested + cache->warm_ups,
                       .evictions = cache->evictions,
                       .failures = cache->failures,
                       .graphs = cache->graphs.count,
                       .bytes = rlni_cache_bytes(cache, NULL),
                       .checks = cache->checks,
                       .mismatches = cache->mismatches};
  for (size_t i = 0; i < cache->reasons.count; i++) {
    stats->eager += out->eager[i] = RLNI_LOAD(cache->reasons.items[i].eager);
  }
  for (size_t i = 0; i < cache->entries.count; i++) {
    stats->replays += RLNI_LOAD(cache->entries.items[i]->hits);
  }
  stats->calls = stats->replays + stats->captures + stats->eager;
}

rln_status rln_cache_stats(rln_cache *cache, rln_stats *out_stats) {
  RLNI_REQUIRE(cache && out_stats);
  if (out_stats->struct_size < sizeof *out_stats) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_stats");
  }
  counts read;
  rlni_lock(RLNI_LOCK_CACHES);
  read_counts(cache, &read);
  rlni_unlock(RLNI_LOCK_CACHES);
  read.stats.struct_size = out_stats->struct_size;
  *out_stats = read.stats;
  return RLN_OK;
}

rln_status rln_cache_refusal(rln_cache *cache, size_t index, rln_refusal *out_refusal) {
  RLNI_REQUIRE(cache && out_refusal);
  if (out_refusal->struct_size < sizeof *out_refusal) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_refusal");
  }
  *out_refusal = (rln_refusal){.struct_size = out_refusal->struct_size};
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_note_skipped(cache);
  const size_t count = cache->reasons.announced_count;
  if (index < count) {
    const rlni_reason *reason = &cache->reasons.items[cache->reasons.announced[index]];
    out_refusal->reason = reason->code;
    out_refusal->calls = RLNI_LOAD(reason->eager) + RLNI_LOAD(reason->others);
    out_refusal->text = rlni_reason_text(reason);
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  return index < count ? RLN_OK : rlni_fail(RLN_NOT_FOUND, "the cache has had %zu reasons", count);
}

static const char *noun_for(uint64_t calls) { return calls == 1 ? "call" : "calls"; }

static void add_count(rlni_text *text, uint64_t calls, const char *what) {
  if (calls) rlni_text_add(text, "  %" PRIu64 " %s: %s\n", calls, noun_for(calls), what);
}

/* These have no line above: they were replays or captures, or they failed and were not counted. */
static void add_others(rlni_text *text, const rlni_reason *reason, bool updates) {
  const uint64_t calls = RLNI_LOAD(reason->others);
  if (!calls) return;
  if (reason->code == (updates ? RLN_REASON_LAUNCHES_DIFFER : RLN_REASON_STALE_GRAPH)) {
    rlni_text_add(text, "  among the %s, %" PRIu64 " %s: %s\n", updates ? "captures" : "replays",
                  calls, noun_for(calls), rlni_reason_text(reason));
  } else {
    rlni_text_add(text, "  being strict, it also failed %" PRIu64 " %s: %s\n", calls,
                  noun_for(calls), rlni_reason_text(reason));
  }
}

/* Each of the few texts is given once. The caches' lock is held. */
static void add_control_notes(rlni_text *text, const rln_cache *cache) {
  const char *given[8];
  size_t count = 0;
  for (size_t i = 0; i < cache->graphs.count && count < RLNI_COUNT(given); i++) {
    const char *note = cache->graphs.items[i]->graph->control_note;
    for (size_t j = 0; j < count; j++) note = note == given[j] ? NULL : note;
    if (note) rlni_text_add(text, "  %s\n", given[count++] = note);
  }
}

rln_status rln_cache_explain(rln_cache *cache, char **out_text) {
  RLNI_REQUIRE(out_text);
  *out_text = NULL;
  RLNI_REQUIRE(cache);
  rlni_text text = {0};
  counts read;
  const rln_stats *stats = &read.stats;
  const rlni_reasons *reasons = &cache->reasons;
  rlni_lock(RLNI_LOCK_CACHES);
  read_counts(cache, &read);
  rlni_text_add(&text, "%s: %" PRIu64 " of %" PRIu64 " calls %s\n", cache->name, stats->replays,
                stats->calls, cache->updates ? "updated an executable in place" : "were replayed");
  add_count(&text, cache->warm_ups,
            cache->updates ? "warm-up" : "warm-up, for arguments not seen before");
  add_count(&text, stats->captures, "captured");
  add_count(&text, read.nested, "ran into a capture that was already open");
  for (size_t i = 0; i < reasons->count; i++) {
    add_count(&text, read.eager[i], rlni_reason_text(&reasons->items[i]));
  }
  for (size_t i = 0; i < reasons->count; i++) add_others(&text, &reasons->items[i], cache->updates);
  for (size_t i = 0; i < cache->changes.count; i++) {
    const rlni_change *change = &cache->changes.items[i];
    rlni_text_add(&text, "  %s", change->text);
    if (change->calls) {
      rlni_text_add(&text, " in %" PRIu64 " of %" PRIu64 " calls", change->calls, stats->calls);
    }
    const bool matters = change->advice && change->calls > 1 && 4 * change->calls > stats->calls;
    rlni_text_add(&text, "%s%s\n", matters ? ": " : "", matters ? change->advice : "");
  }
  add_control_notes(&text, cache);
  rlni_unlock(RLNI_LOCK_CACHES);
  if (stats->evictions) {
    rlni_text_add(&text, "  graphs evicted, for room or with a dead argument: %" PRIu64 "\n",
                  stats->evictions);
  }
  return rlni_text_finish(&text, out_text);
}
