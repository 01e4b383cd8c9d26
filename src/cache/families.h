/* Chooses the key of a call whose tensors may move, or that has dynamic scalars.
 *
 * Calls that differ only in those addresses and values are a family. A family's keys leave out the
 * scalars, and the tensors that have been seen to move, unless a run has shown that they must stay.
 * So calls that never move a tensor have the ordinary keys. All of this needs the caches' lock. */
#ifndef RLNI_CACHE_FAMILIES_H
#define RLNI_CACHE_FAMILIES_H

#include "cache/miss.h"

/* Sets the call's key, and gives that key's entry or NULL. The key's words last only while the lock
 * is held. */
rlni_entry *rlni_family_find(rlni_miss *miss);

/* Adds the entry of the call's key; NULL if memory ran out. If the family's latest run was of the
 * same call at other addresses, it becomes this key's warm-up. */
rlni_entry *rlni_family_add(rlni_miss *miss);

/* Notes what a run of the call's entry has shown must stay in the key. */
void rlni_family_pin(rlni_miss *miss, rlni_varying pinned);

/* Makes the locked entry the first that the next call tries. */
void rlni_family_remember(rln_cache *cache, rlni_entry *entry);

#endif
