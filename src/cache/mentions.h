/* An index of the typed keys by what can make them be forgotten: the key's id, and each object that
 * is in it by identity. With it, forgetting takes time in proportion to the keys that go. It also
 * finds the keys of a family.
 *
 * Everything here needs the caches' lock. */
#ifndef RLNI_CACHE_MENTIONS_H
#define RLNI_CACHE_MENTIONS_H

#include "call/call.h"

struct rlni_entry;

typedef enum { RLNI_BY_OBJECT, RLNI_BY_ID, RLNI_BY_FAMILY } rlni_mention_kind;

typedef struct rlni_mention {
  uint64_t word; /* an object's address, an id, or a family's hash */
  rlni_mention_kind kind;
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

/* Any one entry that has this word, or NULL. */
struct rlni_entry *rlni_mentions_find(const rlni_mentions *index, uint64_t word,
                                      rlni_mention_kind kind);

#endif
