/* An index of the typed keys by what can make them be forgotten: the key's id, and each object that
 * is in it by identity. With it, forgetting takes time in proportion to the keys that go.
 *
 * Everything here needs the caches' lock. */
#ifndef RLNI_CACHE_MENTIONS_H
#define RLNI_CACHE_MENTIONS_H

#include "call/call.h"

struct rlni_entry;

typedef struct rlni_mention {
  uint64_t word; /* an id, or an object's address */
  bool is_id;
  struct rlni_entry *entry;
  struct rlni_mention *next, **link; /* in its chain; `link` is what points to it */
} rlni_mention;

/* Starts as zeros. */
typedef struct {
  rlni_mention **chains;
  size_t chain_count, count;
} rlni_mentions;

/* Adds a typed key that is not in the index yet. False if memory ran out. */
bool rlni_mentions_add(rlni_mentions *index, struct rlni_entry *entry);

/* Does nothing for an entry that is not in the index. */
void rlni_mentions_remove(rlni_mentions *index, struct rlni_entry *entry);

/* Any one entry that has this id or this object, or NULL. */
struct rlni_entry *rlni_mentions_find(const rlni_mentions *index, uint64_t word, bool is_id);

#endif
