/* Decides what becomes of a call that is not a plain hit, and sees it through. */
#include "cache/miss.h"

#include "cache/changes.h"
#include "cache/families.h"
#include "cache/policy.h"
#include "cache/update.h"
#include "graph/retire.h"
#include "stream/table.h"

/* `refusal` is NULL for one of the fixed reasons. */
static rln_status run_for_reason(rlni_miss *self, const rlni_refusal *refusal, uint16_t reason) {
  rlni_lock(RLNI_LOCK_CACHES);
  if (self->cache->disabled) {
    reason = RLNI_REASON_DISABLED;
  } else if (refusal) {
    reason = rlni_reasons_add(&self->cache->reasons, refusal);
  }
  rlni_miss_set_reason(self, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  return rlni_miss_run_eagerly(self, reason);
}

/* In check mode, a call whose guards match no graph counts as a hit of the latest graph for its
 * arguments. This gives that graph if it is the turn for a check. The caches' lock is held. */
static rlni_graph *graph_to_check(const rlni_miss *self) {
  const rlni_request *request = self->request;
  if (!self->cache->check || !request->hooks->latest_id || request->flags) return NULL;
  rln_call key = self->key;
  if (!(key.id = request->hooks->latest_id(request->context))) return NULL;
  rlni_entry *latest = rlni_entry_find(self->cache, &key, rlni_key_hash(&key));
  uint32_t lock = RLNI_ENTRY_READY;
  if (!latest || !atomic_compare_exchange_strong(&latest->lock, &lock, lock | RLNI_ENTRY_BUSY)) {
    return NULL;
  }
  rlni_graph *graph = latest->until_check == 1 ? latest->graph : NULL;
  latest->until_check = graph ? self->cache->check : latest->until_check - 1;
  rlni_entry_unlock(self->cache, latest);
  return graph;
}

/* Whether the graph of an entry that the call has locked is one to replay, or to record again. If
 * not, the entry is unlocked; and either the call keeps more in its key, or `invalid` has a text.
 */
static bool fit(rlni_miss *self, rlni_entry *entry, rlni_refusal *invalid) {
  if (!self->varying.tensors && !self->varying.scalars) return true;
  const rlni_graph *graph = entry->graph;
  const uint64_t *words = self->request->key->words;
  const rlni_fit found = rlni_bindings_fit(graph->bindings, words);
  if (found == RLNI_FITS) rlni_family_remember(self->cache, entry);
  self->records_again = found == RLNI_NEEDS_RECORDING && !self->cache->sealed;
  if (found == RLNI_FITS || self->records_again) return true;
  /* In a loop or a branch, the launch that would refuse its argument may never be reached. */
  if (found == RLNI_INVALID && !graph->control_note) {
    rlni_bindings_explain(graph->bindings, words, &graph->footprint.trace, invalid->text,
                          sizeof invalid->text);
  } else if (found == RLNI_NEEDS_VALUES || !self->varying.tensors) {
    self->excluded.scalars = UINT64_MAX;
  } else {
    self->excluded.tensors = UINT64_MAX;
  }
  rlni_entry_unlock(self->cache, entry);
  return false;
}

/* The caches' lock is held. If the key turns out to have a graph, this only locks its entry. */
static rlni_decision decide(rlni_miss *self, rlni_refusal *invalid) {
  const rlni_request *request = self->request;
  rln_cache *cache = self->cache;
  const bool forced = request->flags & RLNI_PRECAPTURE, watches = request->hooks->watches;
  rlni_entry *entry;
  while ((entry = rlni_family_find(self)) && RLNI_LOAD(entry->lock)) {
    /* A thread inside a body or a break may be what the other one is waiting for. */
    const bool may_wait = !rlni_thread.replay_depth && entry->worker != &rlni_thread;
    const bool ready = RLNI_LOAD(entry->lock) & RLNI_ENTRY_READY;
    if (!ready && !(forced && may_wait && !rlni_thread.frame)) {
      return (rlni_decision){RLNI_DO_UNWATCHED_WARM_UP, RLNI_REASON_NONE};
    }
    if (rlni_entry_lock_or_wait(entry, may_wait)) {
      if (fit(self, entry, invalid)) self->entry = entry;
      if (!self->entry && !*invalid->text) continue;
      return (rlni_decision){RLNI_DO_CAPTURE, RLNI_REASON_NONE};
    }
    if (!may_wait) return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_REENTERED};
  }
  rlni_note_skipped(cache);
  rlni_policy_miss(cache, entry != NULL);
  rlni_graph *checked = entry ? NULL : graph_to_check(self);
  if (!entry) {
    rlni_note_changes(self);
    if (cache->sealed && !forced && !checked)
      return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_SEALED};
    if (checked) checked->references++;
    entry = rlni_family_add(self);
    if (!entry) rlni_graph_release(checked);
    if (!entry) return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_MEMORY};
    rlni_policy_count_skipped_call(cache, entry, watches);
  }
  rlni_entry_touch(cache, entry);
  if (checked) rlni_entry_set(cache, entry, RLNI_KEY_WARM, checked);
  self->checks_another = checked != NULL;
  const rlni_decision decision = checked
                                     ? (rlni_decision){RLNI_DO_CAPTURE, RLNI_REASON_NONE}
                                     : rlni_policy_decide(cache, entry, request->flags, watches);
  if (decision.action >= RLNI_DO_WARM_UP) {
    RLNI_STORE(entry->lock, RLNI_ENTRY_BUSY);
    self->entry = entry;
  }
  return decision;
}

bool rlni_miss_change_key(rlni_miss *self) {
  rlni_refusal invalid;
  invalid.text[0] = '\0';
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_entry_unlock(self->cache, self->entry);
  self->entry = NULL;
  self->has_pinned = false;
  const bool records = decide(self, &invalid).action == RLNI_DO_PRECAPTURE;
  if (self->entry) self->entry->worker = &rlni_thread;
  rlni_unlock(RLNI_LOCK_CACHES);
  return records;
}

RLNI_NOINLINE static rln_status decide_and_run(rlni_miss *self) {
  rln_cache *cache = self->cache;
  rlni_refusal invalid;
  invalid.text[0] = '\0';
  rlni_lock(RLNI_LOCK_CACHES);
  const rlni_decision decision = decide(self, &invalid);
  rlni_entry *entry = self->entry;
  const bool captured = entry && entry->state == RLNI_KEY_CAPTURED && !self->records_again;
  const bool replays = captured && entry->until_check != 1;
  const bool warms_up =
      decision.action == RLNI_DO_UNWATCHED_WARM_UP || decision.action == RLNI_DO_WARM_UP;
  if (entry && !replays) entry->worker = &rlni_thread;
  if (decision.reason) rlni_miss_set_reason(self, decision.reason);
  if (warms_up && decision.reason) rlni_count(&cache->reasons.items[decision.reason].eager);
  cache->warm_ups += warms_up && !decision.reason;
  rlni_unlock(RLNI_LOCK_CACHES);

  if (*invalid.text) return rlni_fail(RLN_INVALID_ARGUMENT, "%s", invalid.text);
  if (!entry) {
    return warms_up ? rlni_miss_run_body(self, RLN_RAN_WARM_UP)
                    : rlni_miss_run_eagerly(self, decision.reason);
  }
  rlni_miss_retain_cache(self);
  rln_status status;
  if (replays) {
    status = rlni_cache_replay(self->request, entry, self->stream);
    return status == RLNI_WOULD_DEADLOCK ? run_for_reason(self, NULL, RLNI_REASON_REENTERED)
                                         : status;
  }
  status = warms_up ? rlni_miss_warm_up(self)
           : decision.action == RLNI_DO_PRECAPTURE
               ? rlni_miss_precapture(self)
               : rlni_miss_capture(self, captured || self->checks_another);
  rlni_lock(RLNI_LOCK_CACHES);
  if (self->entry) rlni_entry_unlock(cache, self->entry);
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

/* Runs the body into a capture that is already open. A driver's launches do not pass through us, so
 * this is the only place where we can see that they would go to a stream outside it. */
static rln_status run_nested(rlni_miss *self) {
  const rln_device device = self->request->key->device;
  rlni_capture *outer = rlni_recording();
  if (outer && self->backend && !self->backend->runs_while_recording &&
      !rlni_capture_includes(outer, device, self->stream)) {
    rlni_refuse(outer, RLN_REASON_OUTSIDE_CAPTURE,
                "%s was called on a stream of %s that is outside the capture on %s",
                self->cache->name, rlni_device_format(device).text,
                rlni_device_format(outer->device).text);
    if (!(outer->mode & RLNI_RUN)) {
      outer->verdict.state = RLNI_FAILED;
      return rlni_fail(RLN_CAPTURE_FAILED, "%s", outer->verdict.refusal.text);
    }
  }
  rlni_count(&self->cache->nested);
  rlni_miss_retain_cache(self);
  return rlni_miss_run_body(self, RLN_RAN_NESTED);
}

RLNI_COLD static rln_status run_without_driver(rlni_miss *self) {
  rlni_refusal refusal;
  rlni_refusal_set(&refusal, RLN_REASON_UNAVAILABLE, "%s", rln_last_error());
  refusal.driver_code = rln_last_driver_code();
  return run_for_reason(self, &refusal, RLNI_REASON_NONE);
}

static rln_status run_on_device(rlni_miss *self) {
  const rlni_request *request = self->request;
  const rln_device device = request->key->device;
  rlni_open_device open;
  rln_status status = rlni_device_open(device, &open);
  if (status == RLN_INVALID_ARGUMENT) return status;
  self->stream = rlni_stream_current(device);
  self->backend = status == RLN_OK ? open.backend : NULL;
  bool nested = rlni_thread.capture != NULL;
  if (!nested && self->backend && self->backend->is_capturing) {
    status = self->backend->is_capturing(self->stream, &nested);
  }
  if (nested) {
    status = run_nested(self);
  } else if (status == RLN_UNAVAILABLE) {
    status = run_without_driver(self);
  } else if (status == RLN_OK && (request->refusal || self->cache->disabled)) {
    status = run_for_reason(self, request->refusal, RLNI_REASON_NONE);
  } else if (status == RLN_OK && self->cache->updates) {
    status = rlni_miss_update(self);
  } else if (status == RLN_OK && !request->flags && rlni_policy_skips(self->cache, self->hash)) {
    request->outcome->reason = RLN_REASON_ARGUMENTS_CHANGE;
    status = rlni_miss_run_body(self, RLN_RAN_WARM_UP);
  } else if (status == RLN_OK) {
    status = decide_and_run(self);
  }
  return rlni_device_close(&open, status);
}

rln_status rlni_cache_miss(const rlni_request *request, uint64_t hash) {
  rln_cache *cache = request->cache;
  rlni_miss self = {.request = request, .cache = cache, .given_hash = hash, .hash = hash};
  const rln_status status = run_on_device(&self);
  rlni_error failure;
  if (status != RLN_OK) {
    rlni_error_take(status, &failure);
    rlni_miss_set_result(&self, NULL);
  }
  if (RLNI_LOAD(rlni_retired_count)) rlni_destroy_retired(NULL);
  if (self.announced && self.announced != RLNI_REASON_DISABLED) {
    const char *text = rlni_miss_reason_text(&self, self.announced);
    rlni_log(RLN_LOG_WARNING, "%s: %s", cache->name, text);
    request->outcome->notice = rlni_notice(text);
    request->outcome->reason = cache->reasons.items[self.announced].code;
  }
  if (self.retains_cache) rln_object_release(&cache->header);
  return status == RLN_OK ? RLN_OK : rlni_error_raise(&failure);
}
