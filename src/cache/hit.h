/* The one hit path, which every language takes. A hit takes no lock but its entry's, allocates
 * nothing and formats nothing. It is inline so that a caller's constant hooks cost no call. */
#ifndef RLNI_CACHE_HIT_H
#define RLNI_CACHE_HIT_H

#include "base/nvtx.h"
#include "cache/miss.h"
#include "stream/table.h"

/* Unlocks an entry that another thread waits for, or whose replay ended with a failed `status`. */
RLNI_COLD void rlni_hit_unlock_slowly(rln_cache *cache, rlni_entry *entry, rln_status status);

RLNI_INLINE void rlni_hit_unlock(rln_cache *cache, rlni_entry *entry) {
  uint32_t expected = RLNI_ENTRY_READY | RLNI_ENTRY_BUSY;
  if (RLNI_UNLIKELY(!atomic_compare_exchange_strong_explicit(
          &entry->lock, &expected, RLNI_ENTRY_READY, memory_order_release, memory_order_relaxed))) {
    rlni_hit_unlock_slowly(cache, entry, RLN_OK);
  }
}

/* Locks an entry if it has a graph that no other thread is using. */
RLNI_INLINE bool rlni_hit_lock(rlni_entry *entry) {
  uint32_t expected = RLNI_ENTRY_READY;
  return RLNI_LIKELY(RLNI_LOAD(entry->lock) == expected &&
                     atomic_compare_exchange_strong_explicit(
                         &entry->lock, &expected, RLNI_ENTRY_READY | RLNI_ENTRY_BUSY,
                         memory_order_acquire, memory_order_relaxed));
}

/* Locks `entry` for a replay if it holds this key's graph. `entry` may be NULL. */
RLNI_INLINE bool rlni_hit_lock_if_match(rln_cache *cache, rlni_entry *entry, const rln_call *key) {
  if (RLNI_UNLIKELY(!entry) || !rlni_hit_lock(entry)) return false;
  if (RLNI_LIKELY(rlni_entry_matches(entry, key) && entry->until_check != 1)) return true;
  rlni_hit_unlock(cache, entry);
  return false;
}

/* Gives the key's entry, locked; or NULL if it has no graph, or if the caches' lock is needed to
 * tell. The hash is set in either case, and the current stream with an entry. */
RLNI_INLINE rlni_entry *rlni_hit_find(const rlni_request *request, uint64_t *out_hash,
                                      rln_stream *out_stream) {
  enum { LONG_KEY = 8 }; /* words */
  rln_cache *cache = request->cache;
  const rln_call *key = request->key;
  const bool may_hit = RLNI_LIKELY(!rlni_thread.capture && !request->refusal);
  rlni_last_hit *last = key->word_count >= LONG_KEY ? request->last_hit : NULL;
  const bool expects_last = may_hit && last && RLNI_LOAD(last->has_repeated);
  rlni_entry *entry = expects_last ? last->entry : NULL;
  if (rlni_hit_lock_if_match(cache, entry, key)) {
    *out_hash = RLNI_LOAD(entry->hash);
    *out_stream = rlni_stream_current(key->device);
    return entry;
  }
  if (expects_last) RLNI_STORE(last->has_repeated, false);
  *out_hash = rlni_key_hash(key);
  entry = may_hit ? rlni_entry_peek(&cache->chains, *out_hash) : NULL;
  if (!entry) return NULL;
  *out_stream = rlni_stream_current(key->device); /* while the entry comes from memory */
  if (!rlni_hit_lock_if_match(cache, entry, key)) return NULL;
  if (last) {
    RLNI_STORE(last->has_repeated, entry == RLNI_LOAD(last->entry));
    atomic_store_explicit(&last->entry, entry, memory_order_release);
  }
  return entry;
}

/* Locks `entry` for a replay if its graph can be bound to this call, and fits the call to it. */
RLNI_INLINE bool rlni_hit_lock_if_fits(rln_cache *cache, rlni_entry *entry, const rln_call *key,
                                       rln_stream stream) {
  if (!rlni_hit_lock(entry)) return false;
  if (RLNI_LIKELY((entry->varying.tensors | entry->varying.scalars) &&
                  rlni_entry_is_like(entry, key) && entry->until_check != 1 &&
                  (entry->stream == stream || !entry->is_for_one_stream) &&
                  rlni_bindings_fit(entry->graph->bindings, key->words) == RLNI_FITS)) {
    return true;
  }
  rlni_hit_unlock(cache, entry);
  return false;
}

/* A key without its addresses would have to be made and hashed. It is quicker to try the graph that
 * replayed last, and then the one that followed it the time before. A miss finds any other. */
RLNI_INLINE rlni_entry *rlni_hit_find_bound(const rlni_request *request, rln_stream *out_stream) {
  rln_cache *cache = request->cache;
  rlni_entry *entry = atomic_load_explicit(&cache->last_bound, memory_order_acquire);
  if (!entry || RLNI_UNLIKELY(rlni_thread.capture || request->refusal)) return NULL;
  *out_stream = rlni_stream_current(request->key->device);
  for (int tries = 0; !rlni_hit_lock_if_fits(cache, entry, request->key, *out_stream); tries++) {
    entry = tries ? NULL : atomic_load_explicit(&entry->successor, memory_order_acquire);
    if (!entry) return NULL;
  }
  if (RLNI_UNLIKELY(entry != RLNI_LOAD(cache->last_bound))) {
    atomic_store_explicit(&cache->last_bound, entry, memory_order_release);
  }
  return entry;
}

RLNI_INLINE rln_status rlni_hit_launch(const rlni_request *request, const rlni_entry *entry,
                                       rln_stream stream, rlni_delivery delivery) {
  if (!entry->handle) {
    RLNI_TRY(rlni_request_bind(request, entry->graph, true));
    return rlni_graph_launch(entry->graph, stream, delivery);
  }
  RLNI_TRY(entry->backend->launch_handle(entry->handle, stream));
  return delivery.fn ? delivery.fn(delivery.context, entry->result, delivery.how, stream) : RLN_OK;
}

/* Replays an entry that the caller has locked, on a device that is open, and unlocks it. If it
 * gives RLNI_WOULD_DEADLOCK, nothing has run. */
RLNI_INLINE rln_status rlni_hit_replay(const rlni_request *request, rlni_entry *entry,
                                       rln_stream stream) {
  rln_cache *cache = request->cache;
  const rlni_delivery delivery = {request->hooks->deliver, request->context, RLN_RAN_REPLAY};
  /* A break is the user's code, and may drop the very cache that runs it. */
  const bool calls_out = RLNI_UNLIKELY(!entry->handle && !entry->graph->only_exec),
             profiled = RLNI_UNLIKELY(cache->profiled);
  if (calls_out) rln_object_retain(&cache->header);
  if (profiled) rlni_nvtx_push("replay", cache->name);
  const rln_status status = rlni_hit_launch(request, entry, stream, delivery);
  if (profiled) rlni_nvtx_pop();
  if (RLNI_LIKELY(status != RLNI_WOULD_DEADLOCK)) {
    RLNI_STORE(entry->hits, RLNI_LOAD(entry->hits) + 1);
    RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock));
    if (RLNI_UNLIKELY(entry->until_check)) entry->until_check--;
    request->outcome->how = RLN_RAN_REPLAY;
    if (!delivery.fn && entry->result && status == RLN_OK) {
      rln_object_retain(request->outcome->result = entry->result);
    }
  }
  if (RLNI_UNLIKELY(status != RLN_OK)) {
    rlni_hit_unlock_slowly(cache, entry, status);
  } else {
    rlni_hit_unlock(cache, entry);
  }
  if (calls_out) rln_object_release(&cache->header);
  return status;
}

/* False if the device cannot be opened, or if another library is capturing the stream. */
RLNI_INLINE bool rlni_hit_open_device(const rlni_request *request, rln_stream stream,
                                      rlni_open_device *open) {
  const rlni_backend *backend = open->backend;
  if (!backend->enter) return true;
  bool capturing = false;
  return ((request->flags & RLNI_DEVICE_IS_OPEN) ||
          backend->enter(request->key->device.id, &open->token) == RLN_OK) &&
         (!stream || !backend->is_capturing ||
          (backend->is_capturing(stream, &capturing) == RLN_OK && !capturing));
}

/* As rlni_cache_serve. */
RLNI_INLINE rln_status rlni_serve(const rlni_request *request) {
  uint64_t hash = 0;
  rln_stream stream;
  rlni_entry *entry = request->varies ? rlni_hit_find_bound(request, &stream) : NULL;
  const bool is_bound = entry != NULL;
  if (!is_bound) entry = rlni_hit_find(request, &hash, &stream);
  if (RLNI_LIKELY(entry)) {
    rlni_open_device open = {entry->backend, NULL};
    rln_status status = RLNI_WOULD_DEADLOCK;
    if (RLNI_LIKELY(rlni_hit_open_device(request, stream, &open))) {
      status = rlni_hit_replay(request, entry, stream);
    } else {
      rlni_hit_unlock(request->cache, entry);
    }
    rlni_device_close(&open, status);
    if (RLNI_LIKELY(status != RLNI_WOULD_DEADLOCK)) return status;
  }
  /* With this copy, a hit does not have to build its request in memory. */
  const rlni_request missed = *request;
  return rlni_cache_miss(&missed, is_bound ? rlni_key_hash(request->key) : hash);
}

#endif
