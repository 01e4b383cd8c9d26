#include "cache/hit.h"

#include "cache/outcome.h"
#include "graph/retire.h"

/* A graph that the driver would not launch is dropped, and the next call captures it anew. */
void rlni_hit_unlock_slowly(rln_cache *cache, rlni_entry *entry, rln_status status) {
  const bool driver_failed =
      status == RLN_DRIVER_ERROR || (status == RLN_OUT_OF_MEMORY && rln_last_driver_code());
  rlni_lock(RLNI_LOCK_CACHES);
  if (driver_failed && !cache->sealed) rlni_entry_remove(cache, entry);
  rlni_entry_unlock(cache, entry);
  rlni_unlock(RLNI_LOCK_CACHES);
  rlni_destroy_retired(NULL);
}

rln_status rlni_cache_replay(const rlni_request *request, rlni_entry *entry, rln_stream stream) {
  return rlni_hit_replay(request, entry, stream);
}

RLNI_HOT rln_status rlni_cache_serve(const rlni_request *request) { return rlni_serve(request); }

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
  const rln_status status = rlni_serve(
      &(rlni_request){cache, call, 0, &NO_HOOKS, body, context, &outcome, NULL, NULL, 0});
  rlni_outcome_hand_over(&outcome, out_outcome);
  return status;
}

rln_status rln_cache_precapture(rln_cache *cache, const rln_call *call, rln_body body,
                                void *context, rln_outcome *out_outcome) {
  if (!accepts(cache, call, body, out_outcome)) return reject(cache, call, body, out_outcome);
  rln_outcome outcome = {0};
  const rln_status status = rlni_cache_serve(&(rlni_request){
      cache, call, RLNI_PRECAPTURE, &NO_HOOKS, body, context, &outcome, NULL, NULL, 0});
  rlni_outcome_hand_over(&outcome, out_outcome);
  return status;
}
