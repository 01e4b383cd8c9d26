/* Making, sealing, clearing and destroying a cache. */
#include "cache/cache.h"

#include <errno.h>
#include <stdlib.h>

#include "base/nvtx.h"
#include "cache/policy.h"
#include "graph/capture.h"
#include "graph/retire.h"

enum { DEFAULT_MAX_GRAPHS = 256, FIRST_CHAINS = 16 };

static rln_cache *all_caches;

/* Threads that were replaying or capturing are gone, and will never unlock their entries. */
static void repair_after_fork(void) {
  for (rln_cache *cache = all_caches; cache; cache = cache->next) {
    for (size_t i = 0; i < cache->entries.count; i++) {
      rlni_entry *entry = cache->entries.items[i];
      const uint32_t lock = RLNI_LOAD(entry->lock);
      const bool ours = entry->worker ? entry->worker == &rlni_thread : rlni_thread.replay_depth;
      if (!(lock & RLNI_ENTRY_BUSY) || ours) continue;
      /* Retiring takes a lock that is held just now, so the child leaks this one graph. */
      if (lock & RLNI_ENTRY_REMOVED) entry->graph = NULL;
      rlni_entry_unlock(cache, entry);
    }
    for (size_t i = 0; i < cache->allocations.count; i++) {
      rlni_allocation *allocation = &cache->allocations.items[i];
      if (allocation->maker != &rlni_thread) allocation->maker = NULL;
    }
  }
}

static void remove_all(rln_cache *cache) {
  while (cache->graphs.count) rlni_entry_remove(cache, cache->graphs.items[0]);
  while (cache->oldest_seen) rlni_entry_remove(cache, cache->oldest_seen);
}

static void finalize(void *object) {
  rln_cache *cache = object;
  rlni_lock(RLNI_LOCK_CACHES);
  remove_all(cache);
  *cache->link = cache->next;
  if (cache->next) cache->next->link = cache->link;
  rlni_unlock(RLNI_LOCK_CACHES);
  for (rlni_graph *graph = cache->held_for_others, *next; graph; graph = next) {
    next = graph->next;
    rlni_graph_release(graph);
  }
  rlni_copies_clear(&cache->copies);
  rlni_destroy_retired(cache);
  for (size_t i = 0; i < cache->allocations.count; i++) {
    rln_object_release(cache->allocations.items[i].object);
  }
  rlni_entries_free(cache);
  for (rlni_chains *chains = cache->chains, *smaller; chains; chains = smaller) {
    smaller = chains->smaller;
    free(chains);
  }
  for (size_t i = 0; i < cache->changes.count; i++) free(cache->changes.items[i].text);
  free(cache->changes.items);
  free(cache->word_changes.items);
  free(cache->key_words.items);
  rlni_variables_clear(&cache->variables);
  rlni_reasons_free(&cache->reasons);
  rlni_parameters_clear(&cache->parameters);
  free(cache->allocations.items);
  free((void *)cache->graphs.items);
  free(cache->name);
}

rln_cache *rlni_cache_of(rln_object *object) {
  return rlni_object_is(object, finalize) ? (rln_cache *)object : NULL;
}

static rln_status check_from_environment(uint32_t *out_check) {
  const char *text = getenv("RELAUNCH_CHECK");
  if (!text || !*text) return RLN_OK;
  char *end;
  errno = 0;
  const unsigned long value = strtoul(text, &end, 10);
  if (*end || errno || *text == '-' || value > UINT32_MAX) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "RELAUNCH_CHECK=%.32s is not a count of hits", text);
  }
  *out_check = (uint32_t)value;
  return RLN_OK;
}

static rln_status read_options(const rln_cache_options *given, rln_cache_options *options) {
  if (given && given->struct_size < offsetof(rln_cache_options, max_graphs)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_cache_options");
  }
  if (given) {
    memcpy(options, given,
           given->struct_size < sizeof *options ? given->struct_size : sizeof *options);
  }
  if (options->flags & ~(uint32_t)(RLN_CACHE_STRICT | RLN_CACHE_UPDATE)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "unknown cache flags 0x%x", options->flags);
  }
  if (options->capture_mode > RLN_CAPTURE_RELAXED) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "unknown capture mode %u", options->capture_mode);
  }
  if (options->max_graphs > RLN_MAX_GRAPHS) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "max_graphs=%u is over the limit of %d",
                     options->max_graphs, RLN_MAX_GRAPHS);
  }
  return options->check ? RLN_OK : check_from_environment(&options->check);
}

static bool reserve_buffer_bytes(void *owner, uint64_t bytes) {
  rln_cache *cache = owner;
  rlni_lock(RLNI_LOCK_CACHES);
  const bool fits = !cache->max_bytes || bytes <= cache->buffer_bytes ||
                    rlni_cache_bytes(cache, NULL) - cache->buffer_bytes + bytes <= cache->max_bytes;
  if (fits) cache->buffer_bytes = bytes;
  rlni_unlock(RLNI_LOCK_CACHES);
  return fits;
}

static rln_status create(const rln_cache_options *given, uint32_t private_flags,
                         rln_cache **out_cache) {
  RLNI_REQUIRE(out_cache);
  *out_cache = NULL;
  rln_cache_options options = {0};
  RLNI_TRY(read_options(given, &options));
  rln_cache *cache = rlni_object_new(sizeof *cache, RLNI_PLAIN_OBJECT, finalize);
  if (!cache) return RLN_OUT_OF_MEMORY;
  const char *disable = getenv("RELAUNCH_DISABLE");
  rlni_chains *chains = calloc(1, sizeof *chains + FIRST_CHAINS * sizeof chains->heads[0]);
  *cache = (rln_cache){.header = cache->header,
                       .chains = chains,
                       .strict = options.flags & RLN_CACHE_STRICT,
                       .updates = options.flags & RLN_CACHE_UPDATE,
                       .disabled = disable && *disable && strcmp(disable, "0") != 0,
                       .profiled = rlni_nvtx_attached(),
                       .max_graphs = options.max_graphs ? options.max_graphs : DEFAULT_MAX_GRAPHS,
                       .check = options.check,
                       .capture_mode = options.capture_mode,
                       .max_bytes = options.max_bytes,
                       .name = strdup(options.name ? options.name : "the function"),
                       .copies = {.parameters = &cache->parameters,
                                  .buffers = {.owner = cache, .reserve = reserve_buffer_bytes}},
                       .link = &all_caches};
  rlni_reasons_init(&cache->reasons);
  rlni_policy_reset(cache);
  rlni_on_fork(RLNI_LOCK_CACHES, repair_after_fork);
  rlni_lock(RLNI_LOCK_CACHES);
  cache->next = all_caches;
  if (all_caches) all_caches->link = &cache->next;
  all_caches = cache;
  rlni_unlock(RLNI_LOCK_CACHES);
  const rln_status status = chains && cache->name
                                ? rlni_parameters_read(&options, private_flags, &cache->parameters)
                                : rlni_out_of_memory();
  if (status != RLN_OK) {
    rln_cache_destroy(cache);
    return status;
  }
  chains->mask = FIRST_CHAINS - 1;
  *out_cache = cache;
  return RLN_OK;
}

rln_status rln_cache_create(const rln_cache_options *options, rln_cache **out_cache) {
  return create(options, 0, out_cache);
}

rln_status rlni_cache_create_with_keywords(const rln_cache_options *options,
                                           rln_cache **out_cache) {
  return create(options, RLNI_PARAMETER_KEYWORD_ONLY | RLNI_PARAMETER_REST, out_cache);
}

void rln_cache_destroy(rln_cache *cache) { rln_object_release((rln_object *)cache); }

static void set_seal(rln_cache *cache, bool sealed) {
  if (!cache) return;
  rlni_lock(RLNI_LOCK_CACHES);
  cache->sealed = sealed;
  RLNI_STORE(cache->sampling, false);
  rlni_unlock(RLNI_LOCK_CACHES);
}

void rln_cache_seal(rln_cache *cache) { set_seal(cache, true); }
void rln_cache_unseal(rln_cache *cache) { set_seal(cache, false); }

/* A capture under way is not waited for: it finds its entry gone, and keeps nothing. */
static bool has_removed_replay(const rln_cache *cache) {
  for (size_t i = 0; cache->removed_while_busy && i < cache->entries.count; i++) {
    const rlni_entry *entry = cache->entries.items[i];
    if ((RLNI_LOAD(entry->lock) & RLNI_ENTRY_REMOVED) && entry->state == RLNI_KEY_CAPTURED &&
        entry->worker != &rlni_thread) {
      return true;
    }
  }
  return false;
}

rln_status rln_cache_clear(rln_cache *cache) {
  RLNI_REQUIRE(cache);
  if (rlni_recording() || rlni_thread.replay_depth ||
      rlni_driver_is_capturing(rlni_ambient_device())) {
    return rlni_fail(RLN_INVALID_STATE, "a cache cannot be cleared during a capture or a replay");
  }
  /* No call may come between the end of the graphs and that of the buffers which they use. */
  const bool has_copies = cache->parameters.has_copies;
  if (has_copies && !rlni_turn_take(&cache->copies.turn, true)) {
    return rlni_fail(RLN_INVALID_STATE,
                     "a function's buffers cannot be cleared during its own call");
  }
  rlni_lock(RLNI_LOCK_CACHES);
  remove_all(cache);
  cache->buffer_bytes = 0;
  rlni_policy_reset(cache);
  while (has_removed_replay(cache)) rlni_wait(RLNI_LOCK_CACHES);
  rlni_unlock(RLNI_LOCK_CACHES);
  if (has_copies) {
    rlni_copies_clear(&cache->copies);
    rlni_turn_end(&cache->copies.turn);
  }
  rlni_destroy_retired(cache);
  return RLN_OK;
}

static void forget(rln_cache *cache, uint64_t word, rlni_mention_kind kind) {
  rlni_lock(RLNI_LOCK_CACHES);
  for (rlni_entry *entry; (entry = rlni_mentions_find(&cache->mentions, word, kind));) {
    cache->evictions += entry->state == RLNI_KEY_CAPTURED;
    rlni_entry_remove(cache, entry);
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  rlni_destroy_retired(NULL);
}

void rlni_cache_forget(rln_cache *cache, const void *object) {
  forget(cache, (uintptr_t)object, RLNI_BY_OBJECT);
}

void rlni_cache_forget_id(rln_cache *cache, uint64_t id) { forget(cache, id, RLNI_BY_ID); }
