/* The runs that lead to a graph: the warm-up, the capture, and both at once in a precapture. */
#include "base/nvtx.h"
#include "cache/changes.h"
#include "cache/check.h"
#include "cache/families.h"
#include "cache/policy.h"
#include "call/bind.h"
#include "graph/retire.h"

static bool body_was_called(const rlni_capture *capture) {
  return capture->verdict.state != RLNI_NOT_STARTED;
}

/* Tells the family what the run has pinned. If the run looked at a dynamic scalar, that is given as
 * the call's reason. */
static uint16_t learn_from(rlni_miss *self, rlni_binder *binder, const rlni_graph *before) {
  rlni_refusal look;
  const bool has_looked = rlni_binder_describe_look(binder, &self->cache->parameters, &look);
  const rlni_varying pinned = rlni_binder_finish(binder, before);
  uint16_t reason = RLNI_REASON_NONE;
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_family_pin(self, pinned);
  if (has_looked && !(binder->capture->mode & RLNI_RECORD)) {
    rlni_miss_set_reason(self, reason = rlni_reasons_add(&self->cache->reasons, &look));
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  return reason;
}

static rln_status run_observed(rlni_miss *self, rlni_capture *capture) {
  const rlni_request *request = self->request;
  const rln_cache *cache = self->cache;
  rlni_frame frame = rlni_miss_frame(self);
  const bool records = capture->mode & RLNI_RECORD;
  if (cache->profiled) rlni_nvtx_push(records ? "capture" : "warm-up", cache->name);
  const rln_status status = rlni_capture_run(capture, &frame, request->body, request->context);
  if (cache->profiled) rlni_nvtx_pop();
  rlni_miss_retire(self, frame.holder, status);
  if (records) {
    capture->graph->result = frame.result;
  } else {
    rlni_miss_set_result(self, frame.result);
  }
  return status;
}

/* One watched or recorded run. `before` is this key's last graph or warm-up, or NULL. */
static rln_status observe(rlni_miss *self, unsigned mode, const rlni_graph *before, bool checks,
                          rlni_capture *capture) {
  const rlni_request *request = self->request;
  const rlni_hooks *hooks = request->hooks;
  const rln_call *key = request->key;
  rln_cache *cache = self->cache;
  *capture =
      (rlni_capture){.mode = mode,
                     .device = key->device,
                     .backend = self->backend,
                     .caller_stream = self->stream,
                     .driver_mode = cache->capture_mode,
                     .own_stream = (mode & RLNI_RECORD) && (key->flags & RLN_CALL_OWN_STREAM),
                     .checks_default_stream = (mode & RLNI_RECORD) && cache->check,
                     .warm_up = checks ? NULL : before,
                     .last_notes = before ? before->notes : NULL,
                     .graph = rlni_graph_new(key->device, self->backend, cache),
                     .verdict = {.annotate = hooks->annotate, .context = request->context}};
  rlni_binder binder = {capture, key, self->varying, .follows_breaks = hooks->watches};
  rln_status status = capture->graph ? RLN_OK : RLN_OUT_OF_MEMORY;
  if (status == RLN_OK) {
    rlni_capture_prepare(capture, hooks->watches);
    status = rlni_binder_begin(&binder, &cache->parameters, request->varies);
    if (status == RLN_OK && hooks->prepare) status = hooks->prepare(request->context, capture);
  }
  self->has_pinned = false;
  if (status == RLN_OK) {
    status = run_observed(self, capture);
    const rlni_run_state state = capture->verdict.state;
    if (status == RLN_OK && (state == RLNI_ACCEPTED || state == RLNI_EMPTY)) {
      self->look = learn_from(self, &binder, before);
    }
  } else {
    rlni_refuse_for_error(capture);
    rlni_watch_end(&capture->watch);
    /* After RLN_CANCELLED the body must not be run eagerly either. */
    if (status != RLN_CANCELLED) capture->verdict.state = RLNI_NOT_STARTED, status = RLN_OK;
  }
  rlni_binder_clear(&binder);
  return status;
}

static uint16_t refuse_key(rlni_miss *self, const rlni_capture *capture) {
  const rlni_refusal *refusal = &capture->verdict.refusal;
  rlni_lock(RLNI_LOCK_CACHES);
  const uint16_t reason = rlni_reasons_add(&self->cache->reasons, refusal);
  rlni_policy_refuse(self->cache, self->entry, reason, refusal->permanent);
  rlni_miss_set_reason(self, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  return reason;
}

static void count_eager(const rlni_miss *self, uint16_t reason) {
  rlni_count(&self->cache->reasons.items[reason].eager);
}

/* The function's own error is all that the caller needs, so this reason gets no warning. */
static void count_cancelled(const rlni_miss *self) {
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_reasons_announce(&self->cache->reasons, RLNI_REASON_CANCELLED);
  rlni_unlock(RLNI_LOCK_CACHES);
  count_eager(self, RLNI_REASON_CANCELLED);
}

/* A capture holds all its temporaries at once, so it is not tried if they alone cannot fit. */
static void refuse_if_over_budget(const rln_cache *cache, rlni_capture *warm_up) {
  const uint64_t bytes = warm_up->graph->footprint.bytes;
  if (!cache->max_bytes || bytes <= cache->max_bytes || cache->strict) return;
  rlni_refuse(warm_up, RLN_REASON_OVER_BUDGET, RLNI_OVER_BUDGET, bytes, cache->max_bytes);
}

/* Leaves the entry warm or refused; or as it was, if the body failed. */
static rln_status warm_up(rlni_miss *self, uint16_t *out_reason) {
  rlni_capture capture = {0};
  const bool watches = self->request->hooks->watches;
  rln_status status = watches ? observe(self, RLNI_RUN, NULL, false, &capture) : RLN_OK;
  self->request->outcome->how = RLN_RAN_WARM_UP;
  if (!watches || !body_was_called(&capture)) status = rlni_miss_run_body(self, RLN_RAN_WARM_UP);
  if (status == RLN_OK && capture.graph) refuse_if_over_budget(self->cache, &capture);
  *out_reason = RLNI_REASON_NONE;
  if (status == RLN_OK && !rlni_is_refused(&capture)) {
    rlni_lock(RLNI_LOCK_CACHES);
    rlni_entry_set(self->cache, self->entry, RLNI_KEY_WARM, capture.graph);
    rlni_unlock(RLNI_LOCK_CACHES);
    return RLN_OK;
  }
  if (status == RLN_OK || capture.verdict.refusal.permanent)
    *out_reason = refuse_key(self, &capture);
  rlni_miss_retire(self, capture.graph, status);
  return status;
}

rln_status rlni_miss_warm_up(rlni_miss *self) {
  uint16_t reason;
  const rln_status status = warm_up(self, &reason);
  if (!reason && !(reason = self->look)) return status;
  rlni_lock(RLNI_LOCK_CACHES);
  self->cache->warm_ups--;
  count_eager(self, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

/* Gives the entry a reference to `graph`, or else gives the reason why it cannot have one. */
static uint16_t keep(rlni_miss *self, rlni_graph *graph, bool forced) {
  rln_cache *cache = self->cache;
  rlni_entry *entry = self->entry;
  uint16_t reason = RLNI_REASON_NONE;
  rlni_lock(RLNI_LOCK_CACHES);
  const uint64_t evictions = cache->evictions;
  const bool replaces = entry->state == RLNI_KEY_CAPTURED;
  if (!(RLNI_LOAD(entry->lock) & RLNI_ENTRY_REMOVED)) {
    rlni_entry_set(cache, entry, RLNI_KEY_WARM, NULL);
    reason = rlni_policy_make_room(cache, entry, graph, forced || replaces);
  }
  if (reason) {
    rlni_policy_refuse(cache, entry, reason, false);
    rlni_miss_set_reason(self, reason);
  } else {
    graph->references++;
    rlni_entry_set(cache, entry, RLNI_KEY_CAPTURED, graph);
    if (!replaces) entry->hits_at_capture = RLNI_LOAD(entry->hits);
    entry->until_check = cache->check;
    entry->refusals = 0;
    entry->is_precaptured |= (self->request->flags & RLNI_PRECAPTURE) != 0;
    rlni_note_moves(self);
    RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock));
  }
  const unsigned long evicted = cache->evictions - evictions;
  rlni_unlock(RLNI_LOCK_CACHES);
  if (evicted) {
    rlni_log(RLN_LOG_INFO, "%s: evicted %lu of its graphs to make room", cache->name, evicted);
  }
  if (!reason) {
    rlni_log(RLN_LOG_DEBUG, "%s: captured %zu launch%s on %s", cache->name, graph->launches,
             graph->launches == 1 ? "" : "es", rlni_device_format(graph->device).text);
  }
  return reason;
}

static void report_if_stale(rlni_miss *self, const rlni_capture *fresh) {
  rln_cache *cache = self->cache;
  char difference[RLNI_REASON_SIZE / 2];
  if (!rlni_graphs_differ(self->entry->graph, fresh, difference, sizeof difference)) return;
  rlni_refusal stale;
  rlni_refusal_set(&stale, RLN_REASON_STALE_GRAPH, "check mode found the cached graph stale: %s",
                   difference);
  rlni_lock(RLNI_LOCK_CACHES);
  const uint16_t reason = rlni_reasons_add(&cache->reasons, &stale);
  rlni_count(&cache->reasons.items[reason].others);
  cache->mismatches++;
  rlni_miss_set_reason(self, reason);
  rlni_unlock(RLNI_LOCK_CACHES);
  if (self->announced != reason) rlni_log(RLN_LOG_WARNING, "%s: %s", cache->name, stale.text);
}

/* Makes a recording take effect if it is still to `run`, and hands its result over. */
static rln_status launch_once(const rlni_miss *self, rlni_graph *graph, bool run, uint32_t how) {
  const rlni_request *request = self->request;
  const rlni_delivery delivery = {request->hooks->deliver, request->context, how};
  if (how != RLNI_RAN_PRECAPTURE) RLNI_TRY(rlni_request_bind(request, graph, run));
  RLNI_TRY(rlni_graph_submit(graph, self->stream, run, delivery));
  if (how == RLNI_RAN_PRECAPTURE && !delivery.fn) return RLN_OK;
  if (!delivery.fn) rln_object_retain(graph->result);
  rlni_miss_set_result(self, delivery.fn ? NULL : graph->result);
  return RLN_OK;
}

/* For a call whose work has been done, or has been recorded and is now dropped. */
static rln_status fail_strictly(const rlni_miss *self, uint16_t reason) {
  rlni_count(&self->cache->reasons.items[reason].others);
  return rlni_miss_fail_strictly(self, reason);
}

static rln_status after_refusal(rlni_miss *self, const rlni_capture *capture, rln_status status) {
  const uint16_t reason = refuse_key(self, capture);
  const rlni_run_state state = capture->verdict.state;
  rlni_graph *graph = capture->graph;
  const bool ran = body_was_called(capture) && (capture->mode & RLNI_RUN);
  self->request->outcome->how = RLN_RAN_EAGERLY;
  if (!ran && state != RLNI_EMPTY) {
    const bool is_own_error = status != RLN_OK && state == RLNI_REFUSED;
    return rlni_miss_is_strict(self, reason) && is_own_error ? status
                                                             : rlni_miss_run_eagerly(self, reason);
  }
  /* The work has been done, except for the breaks of an empty recording. */
  if (status == RLN_OK && rlni_miss_is_strict(self, reason)) return fail_strictly(self, reason);
  count_eager(self, reason);
  if (status != RLN_OK) return status;
  if (!ran && graph->root.children.count) return launch_once(self, graph, true, RLN_RAN_CAPTURE);
  rln_object_retain(graph->result);
  rlni_miss_set_result(self, graph->result);
  return RLN_OK;
}

/* A function that set something up in its warm-up may have launched more there than it does now.
 * That is no fault, but this recording has had nothing to agree with, so the next one must. Nor is
 * it one to depend on an address that the key left out: later calls have it in their keys. */
static bool becomes_warm_up(const rlni_miss *self, const rlni_capture *capture) {
  const rln_reason reason = capture->verdict.refusal.reason;
  const bool differs = reason == RLN_REASON_LAUNCHES_DIFFER;
  const bool is_warm =
      (self->has_pinned && (differs || !reason)) || (differs && capture->follows_set_up);
  if (!is_warm && !(differs && self->varying.tensors)) return false;
  rlni_lock(RLNI_LOCK_CACHES);
  if (is_warm) {
    capture->graph->references++;
    rlni_entry_set(self->cache, self->entry, RLNI_KEY_WARM, capture->graph);
  } else {
    rlni_entry_set(self->cache, self->entry, RLNI_KEY_REFUSED, NULL);
    rlni_policy_pause(self->entry, RLNI_REASON_NONE, false);
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  return true;
}

static rln_status fail_in_use(const rlni_miss *self) {
  return rlni_fail(RLN_INVALID_STATE, "%s", self->cache->reasons.items[RLNI_REASON_REENTERED].text);
}

/* A recording that used both a tensor and its copy is not right even for its own call. */
static bool is_spoiled(const rlni_miss *self, const rlni_capture *capture) {
  return self->has_pinned && self->varying.tensors && !(capture->mode & RLNI_RUN);
}

static rln_status as_warm_up(const rlni_miss *self, const rlni_capture *capture) {
  rlni_lock(RLNI_LOCK_CACHES);
  self->cache->warm_ups++;
  rlni_unlock(RLNI_LOCK_CACHES);
  self->request->outcome->how = RLN_RAN_WARM_UP;
  const bool ran = capture->mode & RLNI_RUN;
  if (is_spoiled(self, capture)) return rlni_miss_run_body(self, RLN_RAN_WARM_UP);
  const rln_status status = launch_once(self, capture->graph, !ran, RLN_RAN_CAPTURE);
  if (status != RLNI_WOULD_DEADLOCK) return status;
  return ran ? fail_in_use(self) : rlni_miss_run_body(self, RLN_RAN_WARM_UP);
}

static rln_status after_capture(rlni_miss *self, const rlni_capture *capture, bool checks) {
  rln_cache *cache = self->cache;
  const uint32_t how = checks ? RLN_RAN_CHECK : RLN_RAN_CAPTURE;
  if (becomes_warm_up(self, capture)) return as_warm_up(self, capture);
  if (is_spoiled(self, capture)) return rlni_miss_run_eagerly(self, refuse_key(self, capture));
  if (checks) report_if_stale(self, capture);
  const uint16_t reason = capture->verdict.refusal.reason ? refuse_key(self, capture)
                                                          : keep(self, capture->graph, checks);
  if (reason && rlni_miss_is_strict(self, reason)) return fail_strictly(self, reason);
  self->request->outcome->how = reason ? RLN_RAN_EAGERLY : how;
  const bool ran = capture->mode & RLNI_RUN;
  rln_status status = launch_once(self, capture->graph, !ran, how);
  if (status == RLNI_WOULD_DEADLOCK && !ran) {
    rlni_lock(RLNI_LOCK_CACHES);
    rlni_miss_set_reason(self, RLNI_REASON_REENTERED);
    rlni_unlock(RLNI_LOCK_CACHES);
    return rlni_miss_run_eagerly(self, RLNI_REASON_REENTERED);
  }
  if (status == RLNI_WOULD_DEADLOCK) status = fail_in_use(self);
  rlni_lock(RLNI_LOCK_CACHES);
  if (reason) {
    count_eager(self, reason);
  } else {
    *(checks ? &cache->checks : &cache->captures) += 1;
  }
  if (status == RLN_DRIVER_ERROR) rlni_entry_remove(cache, self->entry);
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

rln_status rlni_miss_capture(rlni_miss *self, bool checks) {
  const unsigned mode = RLNI_RECORD | (self->backend->runs_while_recording ? RLNI_RUN : 0);
  rlni_capture capture;
  rln_status status = observe(self, mode, self->entry->graph, checks, &capture);
  if (status == RLN_CANCELLED) {
    count_cancelled(self);
  } else {
    status = rlni_is_refused(&capture) ? after_refusal(self, &capture, status)
                                       : after_capture(self, &capture, checks);
  }
  if ((mode & RLNI_RUN) && (capture.verdict.refusal.reason || status != RLN_OK)) {
    rlni_miss_retire(self, capture.graph, status);
  } else {
    rlni_graph_release(capture.graph);
  }
  return status;
}

/* Records a key that is warm, without launching anything. The key has no graph afterwards if this
 * gives a reason, or is cancelled, or finds that the call has another key that needs no recording.
 */
static rln_status record_ahead(rlni_miss *self, uint16_t *out_reason, bool *out_captured) {
  rlni_capture capture;
  rln_status status;
  for (bool is_first = true;; is_first = false) {
    if (self->has_pinned && !rlni_miss_change_key(self)) return RLN_OK;
    status = observe(self, RLNI_RECORD, self->entry->graph, false, &capture);
    if (status != RLN_OK || !(is_first || self->has_pinned) || !becomes_warm_up(self, &capture))
      break;
    rlni_graph_release(capture.graph);
  }
  if (status != RLN_CANCELLED) {
    const bool forced = self->request->flags & RLNI_PRECAPTURE;
    *out_reason = capture.verdict.refusal.reason ? refuse_key(self, &capture)
                                                 : keep(self, capture.graph, forced);
    *out_captured = !*out_reason;
    status = *out_captured ? launch_once(self, capture.graph, false, RLNI_RAN_PRECAPTURE) : RLN_OK;
  }
  rlni_graph_release(capture.graph);
  return status == RLNI_WOULD_DEADLOCK ? RLN_OK : status;
}

rln_status rlni_miss_precapture(rlni_miss *self) {
  uint16_t reason;
  rln_status status = warm_up(self, &reason);
  bool captured = false;
  if (status == RLN_OK && !reason) status = record_ahead(self, &reason, &captured);
  self->request->outcome->how = captured ? RLN_RAN_CAPTURE : RLN_RAN_EAGERLY;
  rlni_lock(RLNI_LOCK_CACHES);
  self->cache->captures += captured;
  self->cache->warm_ups += status == RLN_OK && !reason && !captured;
  rlni_unlock(RLNI_LOCK_CACHES);
  if (reason) count_eager(self, reason);
  if (status != RLN_OK && !reason && !captured) count_cancelled(self);
  const bool fails = status == RLN_OK && reason && rlni_miss_is_strict(self, reason);
  return fails ? rlni_miss_fail_strictly(self, reason) : status;
}
