/* The runs that lead to a graph: the warm-up, the capture, and both at once in a precapture. */
#include <inttypes.h>

#include "base/nvtx.h"
#include "cache/check.h"
#include "cache/miss.h"
#include "cache/policy.h"
#include "call/describe.h"
#include "graph/retire.h"

static bool body_was_called(const rlni_capture *capture) {
  return capture->verdict.state != RLNI_NOT_STARTED;
}

/* One watched or recorded run. `before` is this key's last graph or warm-up, or NULL. */
static rln_status observe(const rlni_miss *self, unsigned mode, const rlni_graph *before,
                          bool checks, rlni_capture *capture) {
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
  rln_status status = capture->graph ? RLN_OK : RLN_OUT_OF_MEMORY;
  if (status == RLN_OK) {
    rlni_capture_prepare(capture, hooks->watches);
    rlni_declare_arguments(&cache->parameters, key, &capture->watch);
    if (hooks->prepare) status = hooks->prepare(request->context, capture);
  }
  if (status != RLN_OK) {
    rlni_refuse_for_error(capture);
    rlni_watch_end(&capture->watch);
    if (status == RLN_CANCELLED) return status; /* so the body must not be run eagerly either */
    capture->verdict.state = RLNI_NOT_STARTED;
    return RLN_OK;
  }
  rlni_frame frame = rlni_miss_frame(self);
  if (cache->profiled) rlni_nvtx_push(mode == RLNI_RUN ? "warm-up" : "capture", cache->name);
  status = rlni_capture_run(capture, &frame, request->body, request->context);
  if (cache->profiled) rlni_nvtx_pop();
  rlni_miss_retire(self, frame.holder, status);
  if (mode == RLNI_RUN) {
    rlni_miss_set_result(self, frame.result);
  } else {
    capture->graph->result = frame.result;
  }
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
  rlni_refuse(warm_up, RLN_REASON_OVER_BUDGET,
              "over budget: a graph of %" PRIu64 " bytes does not fit in max_bytes=%" PRIu64, bytes,
              cache->max_bytes);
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
  if (!reason) return status;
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
 * That is no fault, but this recording has had nothing to agree with, so the next one must. */
static bool becomes_warm_up(const rlni_miss *self, const rlni_capture *capture) {
  if (!capture->follows_set_up || capture->verdict.refusal.reason != RLN_REASON_LAUNCHES_DIFFER) {
    return false;
  }
  rlni_lock(RLNI_LOCK_CACHES);
  capture->graph->references++;
  rlni_entry_set(self->cache, self->entry, RLNI_KEY_WARM, capture->graph);
  rlni_unlock(RLNI_LOCK_CACHES);
  return true;
}

static rln_status fail_in_use(const rlni_miss *self) {
  return rlni_fail(RLN_INVALID_STATE, "%s", self->cache->reasons.items[RLNI_REASON_REENTERED].text);
}

static rln_status as_warm_up(const rlni_miss *self, const rlni_capture *capture) {
  rlni_lock(RLNI_LOCK_CACHES);
  self->cache->warm_ups++;
  rlni_unlock(RLNI_LOCK_CACHES);
  self->request->outcome->how = RLN_RAN_WARM_UP;
  const bool ran = capture->mode & RLNI_RUN;
  const rln_status status = launch_once(self, capture->graph, !ran, RLN_RAN_CAPTURE);
  if (status != RLNI_WOULD_DEADLOCK) return status;
  return ran ? fail_in_use(self) : rlni_miss_run_body(self, RLN_RAN_WARM_UP);
}

static rln_status after_capture(rlni_miss *self, const rlni_capture *capture, bool checks) {
  rln_cache *cache = self->cache;
  const uint32_t how = checks ? RLN_RAN_CHECK : RLN_RAN_CAPTURE;
  if (becomes_warm_up(self, capture)) return as_warm_up(self, capture);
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

rln_status rlni_miss_precapture(rlni_miss *self) {
  uint16_t reason;
  rln_status status = warm_up(self, &reason);
  bool captured = false;
  if (status == RLN_OK && !reason) {
    rlni_capture capture;
    status = observe(self, RLNI_RECORD, self->entry->graph, false, &capture);
    if (status == RLN_OK && becomes_warm_up(self, &capture)) {
      rlni_graph_release(capture.graph);
      status = observe(self, RLNI_RECORD, self->entry->graph, false, &capture);
    }
    if (status != RLN_CANCELLED) {
      const bool forced = self->request->flags & RLNI_PRECAPTURE;
      reason = capture.verdict.refusal.reason ? refuse_key(self, &capture)
                                              : keep(self, capture.graph, forced);
      captured = !reason;
      status = captured ? launch_once(self, capture.graph, false, RLNI_RAN_PRECAPTURE) : RLN_OK;
      if (status == RLNI_WOULD_DEADLOCK) status = RLN_OK;
    }
    rlni_graph_release(capture.graph);
  }
  self->request->outcome->how = captured ? RLN_RAN_CAPTURE : RLN_RAN_EAGERLY;
  rlni_lock(RLNI_LOCK_CACHES);
  self->cache->captures += captured;
  rlni_unlock(RLNI_LOCK_CACHES);
  if (reason) count_eager(self, reason);
  if (!reason && !captured) count_cancelled(self);
  const bool fails = status == RLN_OK && reason && rlni_miss_is_strict(self, reason);
  return fails ? rlni_miss_fail_strictly(self, reason) : status;
}
