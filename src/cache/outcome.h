/* What the public ways of calling a cache have in common: an outcome that may be of an older size.
 */
#ifndef RLNI_CACHE_OUTCOME_H
#define RLNI_CACHE_OUTCOME_H

#include "base/compiler.h"
#include "relaunch/cache.h"

/* Whether the caller's outcome is NULL, or has its size set. */
RLNI_INLINE bool rlni_outcome_is_valid(const rln_outcome *outcome) {
  return !outcome || RLNI_LIKELY(outcome->struct_size >= offsetof(rln_outcome, reason));
}

/* Gives the caller, whose outcome is valid, the fields that it has room for. Takes the result. */
RLNI_INLINE void rlni_outcome_hand_over(const rln_outcome *outcome, rln_outcome *out_outcome) {
  if (!out_outcome) {
    if (RLNI_UNLIKELY(outcome->result)) rln_object_release(outcome->result);
    return;
  }
  out_outcome->how = outcome->how;
  out_outcome->result = outcome->result;
  out_outcome->notice = outcome->notice;
  if (out_outcome->struct_size >= sizeof *outcome) out_outcome->reason = outcome->reason;
}

#endif
