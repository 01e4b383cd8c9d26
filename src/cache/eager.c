/* Runs a call without a graph, and says why. */
#include <stdio.h>

#include "cache/changes.h"
#include "graph/retire.h"

void rlni_miss_set_reason(rlni_miss *self, uint16_t reason) {
  self->request->outcome->reason = self->cache->reasons.items[reason].code;
  if (!rlni_reasons_announce(&self->cache->reasons, reason)) return;
  self->announced = reason;
  rlni_miss_retain_cache(self);
}

static void name_commonest_change(const rln_cache *cache, char *out_note, size_t capacity) {
  rlni_lock(RLNI_LOCK_CACHES);
  const rlni_change *change = rlni_commonest_change(cache);
  if (change && change->advice) {
    snprintf(out_note, capacity, ". Most often, %s: %s", change->text, change->advice);
  }
  rlni_unlock(RLNI_LOCK_CACHES);
}

const char *rlni_miss_reason_text(const rlni_miss *self, uint16_t reason) {
  const rlni_request *request = self->request;
  rlni_reason *known = &self->cache->reasons.items[reason];
  /* A refusal that arose inside the body has its note already. */
  if (reason == self->announced && !known->text_with_note) {
    char note[2 * RLNI_REFUSAL_SIZE] = "";
    if (reason == RLNI_REASON_ARGUMENTS_CHANGE) {
      name_commonest_change(self->cache, note, RLNI_REFUSAL_SIZE);
    }
    if (request->hooks->annotate) {
      request->hooks->annotate(request->context, known->code, note + strlen(note),
                               RLNI_REFUSAL_SIZE);
    }
    rlni_reason_add_note(known, note);
  }
  return rlni_reason_text(known);
}

void rlni_miss_set_result(const rlni_miss *self, rln_object *result) {
  rln_outcome *outcome = self->request->outcome;
  rln_object *previous = outcome->result;
  outcome->result = result;
  rln_object_release(previous);
}

void rlni_miss_retire(const rlni_miss *self, rlni_graph *graph, rln_status status) {
  if (graph && (graph->footprint.holds.count || graph->result)) {
    rlni_graph_record_use(graph, self->stream, status);
  }
  rlni_graph_release(graph);
}

rln_status rlni_miss_run_body(const rlni_miss *self, uint32_t how) {
  const rlni_request *request = self->request;
  rlni_frame frame = rlni_miss_frame(self);
  request->outcome->how = how;
  const rln_status status = rlni_frame_run(&frame, request->body, request->context, self->stream);
  if (frame.result || request->outcome->result) rlni_miss_set_result(self, frame.result);
  if (!frame.holder) return status;
  if (how != RLN_RAN_NESTED || rlni_thread.capture) {
    rlni_miss_retire(self, frame.holder, status);
    return status;
  }
  rlni_lock(RLNI_LOCK_CACHES);
  frame.holder->next = self->cache->held_for_others;
  self->cache->held_for_others = frame.holder;
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

bool rlni_miss_is_strict(const rlni_miss *self, uint16_t reason) {
  const rlni_request *request = self->request;
  const rlni_reason *known = &self->cache->reasons.items[reason];
  if (!self->cache->strict || reason == RLNI_REASON_DISABLED || known->mild) return false;
  if (self->varying.tensors)
    return false; /* with its addresses in the key, it would be a warm-up */
  return !request->hooks->excuses || !request->hooks->excuses(request->context, known->code);
}

rln_status rlni_miss_fail_strictly(const rlni_miss *self, uint16_t reason) {
  const rlni_reason *known = &self->cache->reasons.items[reason];
  rlni_set_error(RLN_NOT_REPLAYED, known->driver_code, "%s cannot be replayed, and is strict: %s",
                 self->cache->name, rlni_miss_reason_text(self, reason));
  rlni_error *error = rlni_error_current();
  if (error) error->reason = known->code;
  return RLN_NOT_REPLAYED;
}

rln_status rlni_miss_run_eagerly(const rlni_miss *self, uint16_t reason) {
  rlni_reason *known = &self->cache->reasons.items[reason];
  if (rlni_miss_is_strict(self, reason)) {
    rlni_count(&known->others);
    return rlni_miss_fail_strictly(self, reason);
  }
  rlni_count(&known->eager);
  return rlni_miss_run_body(self, RLN_RAN_EAGERLY);
}
