/* The way into a cache, and the one hit path, which every language takes. A hit takes no lock but
 * its entry's, allocates nothing and formats nothing. */
#include "base/nvtx.h"
#include "cache/miss.h"
#include "cache/outcome.h"
#include "graph/retire.h"
#include "stream/table.h"

/* With `forget` it also drops the key, unless the cache is sealed. */
RLNI_COLD static void unlock_slowly(rln_cache *cache, rlni_entry *entry, bool forget) {
  rlni_lock(RLNI_LOCK_CACHES);
  if (forget && !cache->sealed) rlni_entry_remove(cache, entry);
  rlni_entry_unlock(cache, entry);
  rlni_unlock(RLNI_LOCK_CACHES);
  rlni_destroy_retired(NULL);
}

RLNI_INLINE void unlock(rln_cache *cache, rlni_entry *entry) {
  uint32_t expected = RLNI_ENTRY_READY | RLNI_ENTRY_BUSY;
  if (RLNI_UNLIKELY(!atomic_compare_exchange_strong_explicit(
          &entry->lock, &expected, RLNI_ENTRY_READY, memory_order_release, memory_order_relaxed))) {
    unlock_slowly(cache, entry, false);
  }
}

/* Locks `entry` for a replay if it holds this key's graph. `entry` may be NULL. */
RLNI_INLINE bool lock_if_match(rln_cache *cache, rlni_entry *entry, const rln_call *key) {
  uint32_t expected = RLNI_ENTRY_READY;
  if (RLNI_UNLIKELY(!entry || RLNI_LOAD(entry->lock) != expected ||
                    !atomic_compare_exchange_strong_explicit(
                        &entry->lock, &expected, RLNI_ENTRY_READY | RLNI_ENTRY_BUSY,
                        memory_order_acquire, memory_order_relaxed))) {
    return false;
  }
  if (RLNI_LIKELY(rlni_entry_matches(entry, key) && entry->until_check != 1)) return true;
  unlock(cache, entry);
  return false;
}

/* Gives the key's entry, locked; or NULL if it has no graph, or if the caches' lock is needed to
 * tell. The hash is set in either case. */
RLNI_INLINE rlni_entry *find(const rlni_request *request, uint64_t *out_hash) {
  enum { LONG_KEY = 24 }; /* words */
  rln_cache *cache = request->cache;
  const rln_call *key = request->key;
  const bool may_hit = RLNI_LIKELY(!rlni_thread.capture && !request->refusal);
  const bool remembers = request->last_entry && key->word_count >= LONG_KEY;
  rlni_entry *entry = may_hit && remembers ? *request->last_entry : NULL;
  if (lock_if_match(cache, entry, key)) {
    *out_hash = RLNI_LOAD(entry->hash);
    return entry;
  }
  *out_hash = rlni_key_hash(key);
  entry = may_hit ? rlni_entry_peek(&cache->chains, *out_hash) : NULL;
  if (!lock_if_match(cache, entry, key)) return NULL;
  if (remembers) atomic_store_explicit(request->last_entry, entry, memory_order_release);
  return entry;
}

/* A graph that the driver would not launch is dropped, and the next call captures it anew. */
RLNI_COLD static bool is_driver_failure(rln_status status) {
  return status == RLN_DRIVER_ERROR || (status == RLN_OUT_OF_MEMORY && rln_last_driver_code());
}

RLNI_INLINE rln_status replay(const rlni_request *request, rlni_entry *entry, rln_stream stream) {
  rln_cache *cache = request->cache;
  rlni_graph *graph = entry->graph;
  const rlni_delivery delivery = {request->hooks->deliver, request->context, RLN_RAN_REPLAY};
  /* A break is the user's code, and may drop the very cache that runs it. */
  const bool calls_out = RLNI_UNLIKELY(!graph->only_exec),
             profiled = RLNI_UNLIKELY(cache->profiled);
  if (calls_out) rln_object_retain(&cache->header);
  if (profiled) rlni_nvtx_push("replay", cache->name);
  const rln_status status = rlni_graph_launch(graph, stream, delivery);
  if (profiled) rlni_nvtx_pop();
  if (RLNI_LIKELY(status != RLNI_WOULD_DEADLOCK)) {
    RLNI_STORE(entry->hits, RLNI_LOAD(entry->hits) + 1);
    RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock));
    if (RLNI_UNLIKELY(entry->until_check)) entry->until_check--;
    request->outcome->how = RLN_RAN_REPLAY;
    if (!delivery.fn && graph->result && status == RLN_OK) {
      rln_object_retain(request->outcome->result = graph->result);
    }
  }
  if (RLNI_UNLIKELY(status != RLN_OK) && is_driver_failure(status)) {
    unlock_slowly(cache, entry, true);
  } else {
    unlock(cache, entry);
  }
  if (calls_out) rln_object_release(&cache->header);
  return status;
}

rln_status rlni_cache_replay(const rlni_request *request, rlni_entry *entry, rln_stream stream) {
  return replay(request, entry, stream);
}

/* False if the device cannot be opened, or if another library is capturing the stream. */
RLNI_INLINE bool open_for_replay(rln_device device, rln_stream stream, rlni_open_device *open) {
  const rlni_backend *backend = open->backend;
  if (!backend->enter) return true;
  bool capturing = false;
  return backend->enter(device.id, &open->token) == RLN_OK &&
         (!stream || !backend->is_capturing ||
          (backend->is_capturing(stream, &capturing) == RLN_OK && !capturing));
}

RLNI_INLINE rln_status serve(const rlni_request *request) {
  uint64_t hash;
  rlni_entry *entry = find(request, &hash);
  if (RLNI_LIKELY(entry)) {
    const rln_device device = request->key->device;
    rln_stream stream = rlni_stream_current(device);
    rlni_open_device open = {entry->graph->backend, NULL};
    rln_status status = RLNI_WOULD_DEADLOCK;
    if (RLNI_LIKELY(open_for_replay(device, stream, &open))) {
      status = replay(request, entry, stream);
    } else {
      unlock(request->cache, entry);
    }
    rlni_device_close(&open, status);
    if (RLNI_LIKELY(status != RLNI_WOULD_DEADLOCK)) return status;
  }
  /* With this copy, a hit in rln_cache_run does not have to build its request in memory. */
  const rlni_request missed = *request;
  return rlni_cache_miss(&missed, hash);
}

RLNI_HOT rln_status rlni_cache_serve(const rlni_request *request) { return serve(request); }

static const rlni_hooks NO_HOOKS;

RLNI_COLD static rln_status reject(const rln_cache *cache, const rln_call *call, rln_body body,
                                   rln_outcome *out_outcome) {
  const bool has_size = rlni_outcome_is_valid(out_outcome);
  if (has_size) rlni_outcome_hand_over(&(rln_outcome){0}, out_outcome);
  const char *missing = !cache ? "the cache" : !call ? "the call" : !body ? "the body" : NULL;
  if (missing) return rlni_fail(RLN_INVALID_ARGUMENT, "%s is NULL", missing);
  if (call->struct_size < sizeof *call || !has_size) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "set struct_size in rln_call and in rln_outcome");
  }
  if (call->flags & ~(uint32_t)RLN_CALL_OWN_STREAM) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "unknown call flags 0x%x", call->flags);
  }
  if (!call->words) return rlni_fail(RLN_INVALID_ARGUMENT, "the key's words are NULL");
  return rlni_fail(RLN_LIMIT_EXCEEDED, "a key of %zu words is over the limit of %d",
                   call->word_count, RLN_MAX_KEY_WORDS);
}

RLNI_INLINE bool accepts(const rln_cache *cache, const rln_call *call, rln_body body,
                         const rln_outcome *out_outcome) {
  return RLNI_LIKELY(
      cache && call && body && rlni_outcome_is_valid(out_outcome) &&
      call->struct_size >= sizeof *call && !(call->flags & ~(uint32_t)RLN_CALL_OWN_STREAM) &&
      call->word_count <= RLN_MAX_KEY_WORDS && (RLNI_LIKELY(call->words) || !call->word_count));
}

RLNI_HOT rln_status rln_cache_run(rln_cache *cache, const rln_call *call, rln_body body,
                                  void *context, rln_outcome *out_outcome) {
  if (!accepts(cache, call, body, out_outcome)) return reject(cache, call, body, out_outcome);
  rln_outcome outcome = {0};
  const rln_status status =
      serve(&(rlni_request){cache, call, 0, &NO_HOOKS, body, context, &outcome, NULL, NULL});
  rlni_outcome_hand_over(&outcome, out_outcome);
  return status;
}

rln_status rln_cache_precapture(rln_cache *cache, const rln_call *call, rln_body body,
                                void *context, rln_outcome *out_outcome) {
  if (!accepts(cache, call, body, out_outcome)) return reject(cache, call, body, out_outcome);
  rln_outcome outcome = {0};
  const rln_status status = rlni_cache_serve(&(rlni_request){
      cache, call, RLNI_PRECAPTURE, &NO_HOOKS, body, context, &outcome, NULL, NULL});
  rlni_outcome_hand_over(&outcome, out_outcome);
  return status;
}
