/* Counts which parts of the key keep changing, for rln_cache_explain. Needs the caches' lock. */
#ifndef RLNI_CACHE_CHANGES_H
#define RLNI_CACHE_CHANGES_H

#include "cache/cache.h"

/* Compares a key that is new with the last one that was. */
void rlni_note_changes(rln_cache *cache, const rln_call *key);

/* Counts the calls that the policy has skipped since the last miss. They are taken to have changed
 * what that miss did. */
void rlni_note_skipped(rln_cache *cache);

#endif
