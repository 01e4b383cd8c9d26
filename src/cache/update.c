/* Each device and id has one entry, whose graph is that of the latest call. A call is recorded with
 * no lock held. It then locks the entry, takes over the last graph's executables and launches them.
 * The last graph is retired like any other, so it keeps its holds until its launch has ended. */
#include "cache/update.h"

#include "base/nvtx.h"
#include "cache/policy.h"
#include "graph/retire.h"
#include "graph/update.h"

/* An instantiation costs far more than an eager run. After this many in a row that did not pay for
 * themselves, the calls run eagerly for a while. */
enum { MAX_REPLACEMENTS = 3 };

/* Retired graphs are destroyed only while no thread records, and once their launches have ended. So
 * with this many waiting, calls stop recording until there are fewer. */
enum { MAX_RETIRED = 64 };

typedef struct {
  rlni_miss *miss;
  rln_cache *cache;
  rln_call key;
  uint64_t hash;
  bool forced; /* a precapture */
} update;

static rlni_entry *find(const update *self) {
  return rlni_entry_find(self->cache, &self->key, self->hash);
}

/* A thread inside a break may be what the entry's holder is waiting for. */
static bool may_wait(void) { return !rlni_thread.replay_depth; }

/* The caches' lock is held. */
static rlni_decision decide(const update *self) {
  rln_cache *cache = self->cache;
  rlni_entry *entry = find(self);
  rlni_policy_miss(cache, true);
  if (cache->sealed && !self->forced && !(entry && entry->state == RLNI_KEY_CAPTURED)) {
    return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_SEALED};
  }
  if (!entry && !(entry = rlni_entry_add(cache, &self->key, self->hash, NULL))) {
    return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_MEMORY};
  }
  if (entry->state != RLNI_KEY_CAPTURED) rlni_entry_touch(cache, entry);
  if (entry->refused_for_good || (entry->pause && !self->forced)) {
    entry->pause -= entry->pause != 0;
    return (rlni_decision){RLNI_DO_EAGER, entry->reason};
  }
  if (!may_wait() && (RLNI_LOAD(entry->lock) & RLNI_ENTRY_BUSY)) {
    return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_REENTERED};
  }
  const bool is_new = entry->state == RLNI_KEY_NEW;
  if (is_new) entry->state = RLNI_KEY_WARM;
  if (is_new || self->forced) return (rlni_decision){RLNI_DO_WARM_UP, RLNI_REASON_NONE};
  if (entry->state == RLNI_KEY_CAPTURED || rlni_policy_admits(cache, entry)) {
    return (rlni_decision){RLNI_DO_CAPTURE, RLNI_REASON_NONE};
  }
  return (rlni_decision){RLNI_DO_EAGER, RLNI_REASON_FULL};
}

/* The next call may well be fine, so a strict cache, which would only fail it, never pauses. The
 * caches' lock is held. */
static void pause_for(const update *self, uint16_t reason, bool for_good) {
  rlni_entry *entry = find(self);
  if (entry && (for_good || !self->cache->strict)) rlni_policy_pause(entry, reason, for_good);
}

static uint16_t refuse(const update *self, const rlni_verdict *verdict) {
  rlni_lock(RLNI_LOCK_CACHES);
  const uint16_t reason = rlni_reasons_add(&self->cache->reasons, &verdict->refusal);
  if (verdict->state != RLNI_EMPTY) pause_for(self, reason, verdict->refusal.permanent);
  self->cache->failures++;
  rlni_miss_set_reason(self->miss, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  return reason;
}

static rln_status record(const update *self, rlni_capture *capture) {
  const rlni_miss *miss = self->miss;
  const rlni_request *request = miss->request;
  rln_cache *cache = self->cache;
  *capture = (rlni_capture){.mode = RLNI_RECORD,
                            .device = self->key.device,
                            .backend = miss->backend,
                            .caller_stream = miss->stream,
                            .driver_mode = cache->capture_mode | RLNI_CAPTURE_FOR_UPDATE,
                            .own_stream = request->key->flags & RLN_CALL_OWN_STREAM,
                            .checks_default_stream = cache->check,
                            .graph = rlni_graph_new(self->key.device, miss->backend, cache)};
  if (!capture->graph) {
    rlni_refuse_for_error(capture);
    return RLN_OK;
  }
  rlni_capture_prepare(capture, false);
  rlni_frame frame = rlni_miss_frame(miss);
  if (cache->profiled) rlni_nvtx_push("capture", cache->name);
  const rln_status status = rlni_capture_run(capture, &frame, request->body, request->context);
  if (cache->profiled) rlni_nvtx_pop();
  rlni_miss_retire(miss, frame.holder, status);
  capture->graph->result = frame.result;
  return status;
}

/* NULL if the entry has gone since the call began, or cannot be waited for. */
static rlni_entry *lock_entry(const update *self) {
  rlni_entry *entry;
  rlni_lock(RLNI_LOCK_CACHES);
  while ((entry = find(self)) && RLNI_LOAD(entry->lock) &&
         !rlni_entry_lock_or_wait(entry, may_wait())) {
    if (may_wait()) continue;
    entry = NULL;
    break;
  }
  if (entry && !RLNI_LOAD(entry->lock)) RLNI_STORE(entry->lock, RLNI_ENTRY_BUSY);
  if (entry) entry->worker = &rlni_thread;
  rlni_unlock(RLNI_LOCK_CACHES);
  return entry;
}

static uint16_t add_reason(const update *self, const char *what, const char *why) {
  rlni_refusal refusal;
  rlni_refusal_set(&refusal, RLN_REASON_LAUNCHES_DIFFER, "%s: %s", what, why);
  return rlni_reasons_add(&self->cache->reasons, &refusal);
}

/* One replacement is ordinary, so it is explained without a warning. The caches' lock is held. */
static void note_replacement(const update *self, rlni_entry *entry, const char *why) {
  rlni_reasons *reasons = &self->cache->reasons;
  const uint16_t reason = add_reason(self, "the executable could not be updated", why);
  if (reason != RLNI_REASON_MEMORY) {
    rlni_reasons_announce(reasons, reason);
    rlni_count(&reasons->items[reason].others);
  }
  self->miss->request->outcome->reason = RLN_REASON_LAUNCHES_DIFFER;
  if (++entry->replacements < MAX_REPLACEMENTS) return;
  entry->replacements = 0;
  pause_for(self,
            add_reason(self,
                       "few calls can update the executable, so give each kind of call an id or "
                       "a cache of its own",
                       why),
            false);
}

/* Makes `graph` the entry's and counts the call; or else gives the reason why it cannot stay.
 * `why_not` is as rlni_graph_update gave it. */
static uint16_t keep(const update *self, rlni_entry *entry, rlni_graph *graph,
                     const char *why_not) {
  rln_cache *cache = self->cache;
  uint16_t reason = RLNI_REASON_NONE;
  rlni_lock(RLNI_LOCK_CACHES);
  const bool replaces = entry && entry->state == RLNI_KEY_CAPTURED;
  if (entry && !(RLNI_LOAD(entry->lock) & RLNI_ENTRY_REMOVED)) {
    rlni_entry_set(cache, entry, RLNI_KEY_WARM, NULL);
    reason = rlni_policy_make_room(cache, entry, graph, self->forced || replaces);
  }
  if (reason) {
    pause_for(self, reason, false);
    cache->failures++;
    rlni_miss_set_reason(self->miss, reason);
  } else if (entry) {
    graph->references++;
    rlni_entry_set(cache, entry, RLNI_KEY_CAPTURED, graph);
    entry->until_check = 1; /* so that the hit path never takes it */
    RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock));
  }
  const bool updated = !reason && replaces && !why_not && !self->forced;
  if (updated) {
    RLNI_STORE(entry->hits, RLNI_LOAD(entry->hits) + 1);
    if (rlni_policy_was_worthwhile(entry)) entry->refusals = entry->replacements = 0;
  } else if (!reason) {
    cache->captures++;
    if (entry) entry->hits_at_capture = RLNI_LOAD(entry->hits);
    if (entry && !replaces) entry->replacements = 0;
    if (replaces && why_not) note_replacement(self, entry, why_not);
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  self->miss->request->outcome->how = updated ? RLN_RAN_UPDATE : RLN_RAN_CAPTURE;
  return reason;
}

/* Makes a recording take effect. If it has a `reason`, the call is counted here. */
static rln_status launch(const update *self, rlni_graph *graph, uint16_t reason) {
  const rlni_miss *miss = self->miss;
  if (reason) {
    rlni_reason *known = &self->cache->reasons.items[reason];
    const bool fails = rlni_miss_is_strict(miss, reason);
    rlni_count(fails && !self->forced ? &known->others : &known->eager);
    miss->request->outcome->how = RLN_RAN_EAGERLY;
    if (fails) return rlni_miss_fail_strictly(miss, reason);
  }
  if (self->forced) return RLN_OK; /* its warm-up has done the work */
  RLNI_TRY(rlni_graph_submit(graph, miss->stream, true, (rlni_delivery){0}));
  rln_object_retain(graph->result);
  rlni_miss_set_result(miss, graph->result);
  return RLN_OK;
}

/* Refuses the capture if its graph cannot be made ready, in which case nothing has been launched.
 */
static rln_status update_and_launch(const update *self, rlni_capture *capture) {
  rlni_entry *entry = lock_entry(self);
  const char *why_not;
  rln_status status = RLN_OK;
  const bool ready =
      rlni_graph_update(capture->graph, entry ? entry->graph : NULL, &why_not) == RLN_OK;
  if (ready) {
    status = launch(self, capture->graph, keep(self, entry, capture->graph, why_not));
  } else {
    rlni_refuse_for_error(capture);
  }
  if (!entry) return status;
  rlni_lock(RLNI_LOCK_CACHES);
  /* The last graph may have lost its executables, and the driver may never launch this one's. */
  if (!ready || status == RLN_DRIVER_ERROR) rlni_entry_set(self->cache, entry, RLNI_KEY_WARM, NULL);
  rlni_entry_unlock(self->cache, entry);
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

static rln_status after_refusal(const update *self, const rlni_capture *capture,
                                rln_status status) {
  const uint16_t reason = refuse(self, &capture->verdict);
  const rlni_run_state state = capture->verdict.state;
  /* Only the breaks of an empty recording are still to run. */
  if (self->forced || state == RLNI_EMPTY) return launch(self, capture->graph, reason);
  const bool is_own_error = status != RLN_OK && state == RLNI_REFUSED;
  self->miss->request->outcome->how = RLN_RAN_EAGERLY;
  return is_own_error && rlni_miss_is_strict(self->miss, reason)
             ? status
             : rlni_miss_run_eagerly(self->miss, reason);
}

/* Counts a call for a reason that needs no warning. */
static void count_quietly(rln_cache *cache, uint16_t reason) {
  if (atomic_fetch_add_explicit(&cache->reasons.items[reason].eager, 1, memory_order_relaxed)) {
    return;
  }
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_reasons_announce(&cache->reasons, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
}

/* Nothing is amiss in the program, so even a strict cache does this. */
static rln_status just_run(const rlni_miss *miss, uint16_t reason) {
  count_quietly(miss->cache, reason);
  miss->request->outcome->reason = miss->cache->reasons.items[reason].code;
  return rlni_miss_run_body(miss, RLN_RAN_EAGERLY);
}

RLNI_NOINLINE static rln_status record_and_launch(const update *self) {
  rlni_capture capture;
  rln_status status = record(self, &capture);
  if (status == RLN_CANCELLED) {
    count_quietly(self->cache, RLNI_REASON_CANCELLED);
  } else {
    if (!rlni_is_refused(&capture)) status = update_and_launch(self, &capture);
    if (rlni_is_refused(&capture)) status = after_refusal(self, &capture, status);
  }
  rlni_graph_release(capture.graph);
  return status;
}

rln_status rlni_miss_update(rlni_miss *miss) {
  const rlni_request *request = miss->request;
  rln_cache *cache = miss->cache;
  if (!miss->backend->update) return just_run(miss, RLNI_REASON_NO_UPDATES);
  if (RLNI_LOAD(rlni_retired_count) > MAX_RETIRED && !(request->flags & RLNI_PRECAPTURE)) {
    return just_run(miss, RLNI_REASON_BACKLOG);
  }
  update self = {miss, cache, .key = {.device = request->key->device, .id = request->key->id},
                 .forced = request->flags & RLNI_PRECAPTURE};
  self.hash = rlni_key_hash(&self.key);
  rlni_miss_retain_cache(miss);
  rlni_lock(RLNI_LOCK_CACHES);
  const rlni_decision decision = decide(&self);
  if (decision.reason) rlni_miss_set_reason(miss, decision.reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  if (decision.reason) return rlni_miss_run_eagerly(miss, decision.reason);
  if (decision.action == RLNI_DO_CAPTURE) return record_and_launch(&self);
  const rln_status status = rlni_miss_run_body(miss, RLN_RAN_WARM_UP);
  if (status == RLN_OK && self.forced) return record_and_launch(&self);
  rlni_lock(RLNI_LOCK_CACHES);
  cache->warm_ups++;
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}
