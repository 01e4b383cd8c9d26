/* A call that is not a plain hit. miss.c decides what it does, eager.c runs it without a graph, and
 * record.c warms it up or captures it. */
#ifndef RLNI_CACHE_MISS_H
#define RLNI_CACHE_MISS_H

#include "cache/cache.h"
#include "graph/capture.h"

typedef struct {
  const rlni_request *request;
  rln_cache *cache;
  uint64_t given_hash; /* of the request's key */

  /* The key that families.c has chosen, which is the request's without what is `varying`. */
  rln_call key;
  uint64_t hash, instance;
  rlni_varying varying;
  rlni_varying excluded; /* what this call has to keep in its key, since a graph did not fit it */
  bool has_family;
  bool has_pinned;    /* its run has shown that some of `varying` has to stay in the key */
  bool records_again; /* the entry's graph has been recorded at only one address */

  const rlni_backend *backend; /* NULL if the device has none */
  rln_stream stream;
  rlni_entry *entry;  /* which this call has locked, or NULL */
  uint16_t look;      /* the reason of a warm-up that looked at a dynamic scalar */
  uint16_t announced; /* a reason that this call is the first to have */
  bool retains_cache;
  bool checks_another; /* the entry has been given the graph of other guards, for check mode */
} rlni_miss;

rln_status rlni_cache_miss(const rlni_request *request, uint64_t hash);

/* After a run that `has_pinned`, exchanges the call's entry for that of the key that it has now.
 * False if that key needs no recording from this call, which may then have no entry. */
bool rlni_miss_change_key(rlni_miss *self);

/* rlni_hit_replay, for a miss that turns out to have a graph. */
rln_status rlni_cache_replay(const rlni_request *request, rlni_entry *entry, rln_stream stream);

/* A body may drop the cache that runs it, so a call that needs the cache afterwards retains it. */
RLNI_INLINE void rlni_miss_retain_cache(rlni_miss *self) {
  if (!self->retains_cache) rln_object_retain(&self->cache->header);
  self->retains_cache = true;
}

RLNI_INLINE rlni_frame rlni_miss_frame(const rlni_miss *self) {
  return (rlni_frame){self->request->key->device, self->backend, self->cache, NULL, NULL};
}

/* Calls the front end's `bind` hook, if the graph needs it. The graph's entry is locked. */
RLNI_INLINE rln_status rlni_request_bind(const rlni_request *request, const rlni_graph *graph,
                                         bool will_run) {
  const rlni_graph_bindings *bindings = request->hooks->bind ? graph->bindings : NULL;
  if (!bindings || !(bindings->results.count | bindings->expressions.count)) return RLN_OK;
  rlni_thread.replay_depth++;
  const rln_status status =
      request->hooks->bind(request->context, graph->result, bindings->expressions.items,
                           will_run ? bindings->results.items : NULL);
  rlni_thread.replay_depth--;
  return status;
}

RLNI_INLINE void rlni_count(_Atomic uint64_t *counter) {
  atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

/* eager.c */

/* Makes `reason` the call's. It needs the caches' lock, and does not count the call. */
void rlni_miss_set_reason(rlni_miss *self, uint16_t reason);

/* The text of a reason of this call's, with the front end's note. No lock may be held. */
const char *rlni_miss_reason_text(const rlni_miss *self, uint16_t reason);

/* Takes `result`, which becomes the outcome's. */
void rlni_miss_set_result(const rlni_miss *self, rln_object *result);

/* Retires a graph, or NULL, that holds things for work that has just been launched. If `status` is
 * a failure, its error is kept. */
void rlni_miss_retire(const rlni_miss *self, rlni_graph *graph, rln_status status);

/* Runs the body, and neither watches it nor counts the call. */
rln_status rlni_miss_run_body(const rlni_miss *self, uint32_t how);

/* Counts the call, and runs it eagerly; or fails, if the cache is strict. */
rln_status rlni_miss_run_eagerly(const rlni_miss *self, uint16_t reason);

/* Whether the call fails for this reason, rather than run eagerly. */
bool rlni_miss_is_strict(const rlni_miss *self, uint16_t reason);

/* Sets the error of a strict cache. */
rln_status rlni_miss_fail_strictly(const rlni_miss *self, uint16_t reason);

/* record.c. The call has locked its entry, and each of these leaves that in its next state. */

/* The call has been counted as a warm-up. */
rln_status rlni_miss_warm_up(rlni_miss *self);

/* With `checks`, the entry has a graph, which check mode compares with the new one. */
rln_status rlni_miss_capture(rlni_miss *self, bool checks);
rln_status rlni_miss_precapture(rlni_miss *self);

#endif
