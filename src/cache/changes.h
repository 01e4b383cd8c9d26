/* Counts which parts of the key keep changing, for rln_cache_explain. Needs the caches' lock. */
#ifndef RLNI_CACHE_CHANGES_H
#define RLNI_CACHE_CHANGES_H

#include "cache/miss.h"

/* Compares a call's key, which is new, with the last one that was. */
void rlni_note_changes(const rlni_miss *miss);

/* Notes how each tensor moves, for a call whose graph has just been kept. */
void rlni_note_moves(const rlni_miss *miss);

/* The change that has been counted most often, or NULL. */
const rlni_change *rlni_commonest_change(const rln_cache *cache);

/* Counts the calls that the policy has skipped since the last miss. They are taken to have changed
 * what that miss did. */
void rlni_note_skipped(rln_cache *cache);

#endif
