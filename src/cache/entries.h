/* The table of keys. It has an entry for each graph, and for a bounded number of keys without one.
 *
 * A hit does not take the caches' lock, and writes nothing that another key's hit reads. That works
 * because entries and arrays of chains are reused, but never freed while the cache lives. A hit may
 * therefore be led to the wrong entry, so it locks the entry first and compares the key second. */
#ifndef RLNI_CACHE_ENTRIES_H
#define RLNI_CACHE_ENTRIES_H

#include "cache/mentions.h"
#include "call/variables.h"
#include "graph/graph.h"

/* The bits of an entry's lock. A hit may change READY to READY | BUSY and back. Every other change
 * is made under the caches' lock. */
enum {
  RLNI_ENTRY_READY = 1,   /* it has a graph */
  RLNI_ENTRY_BUSY = 2,    /* a thread is warming up, capturing or replaying its key */
  RLNI_ENTRY_AWAITED = 4, /* another thread has to be woken when that ends */
  RLNI_ENTRY_REMOVED = 8  /* it has left the table, and is recycled when that ends */
};
typedef enum { RLNI_KEY_NEW, RLNI_KEY_WARM, RLNI_KEY_CAPTURED, RLNI_KEY_REFUSED } rlni_key_state;

enum { RLNI_SHORT_KEY = 4 }; /* words */

/* What the keys of a family share: see families.h. It goes with the last of them. */
typedef struct {
  uint64_t hash;
  size_t members;
  struct rlni_entry *latest; /* the member that was added last, or NULL */
  uint64_t moving;           /* the tensors that have been seen to move */
  rln_stream moving_stream;  /* of the last member that is for one stream */
  rlni_varying pinned;
  uint32_t misses; /* calls after the first that found no graph, up to a limit */
} rlni_family;

typedef struct rlni_entry {
  _Alignas(64) _Atomic uint32_t lock;
  uint32_t until_check;  /* hits until check mode's turn; 0 if that never comes */
  _Atomic uint64_t hits; /* of all the keys that have had this entry */
  _Atomic uint64_t last_used;
  rlni_graph *graph; /* the captured one, or what the warm-up left */
  uint64_t domain, id;
  RLNI_VECTOR(uint64_t) words;
  /* These are copies, so that a hit among thousands of graphs waits for no memory but this. */
  uint64_t first_words[RLNI_SHORT_KEY];
  const rlni_backend *backend;
  rln_object *result;
  void *handle; /* the driver's, if the graph is one segment and needs no event */

  /* The look-ups of other keys read these, so they are kept off the cache lines that a hit writes.
   */
  _Alignas(64) _Atomic uint64_t hash;
  struct rlni_entry *_Atomic next;
  struct rlni_entry *older, *newer; /* among the keys without a graph, or among the spare entries */
  const void *worker;               /* the thread that is warming up or capturing */
  RLNI_VECTOR(rlni_mention) mentions;
  rlni_family *family;                  /* may be NULL */
  rlni_varying varying;                 /* what the key leaves out */
  rln_stream stream;                    /* of the call that added it */
  struct rlni_entry *_Atomic successor; /* that replayed after it, when it was `last_bound` */
  uint64_t previous_use, hits_at_capture;
  uint32_t slot; /* its index among the graphs */
  uint32_t sightings, pause, refusals;
  uint16_t reason; /* the index of its last refusal among the cache's reasons */
  uint8_t state;
  uint8_t replacements; /* see update.c */
  bool refused_for_good, pooled, is_precaptured, is_for_one_stream;
} rlni_entry;

typedef struct rlni_chains {
  size_t mask;
  struct rlni_chains *smaller;
  rlni_entry *_Atomic heads[];
} rlni_chains;

/* Compilers fill a call with stores that overlap, and a load that spans two of them stalls. */
RLNI_INLINE uint64_t rlni_load_halves(const void *place) {
  typedef volatile uint32_t __attribute__((may_alias)) half;
  const uint32_t halves[2] = {((const half *)place)[0], ((const half *)place)[1]};
  return (uint64_t)halves[1] << 32 | halves[0];
}

RLNI_INLINE uint64_t rlni_key_hash(const rln_call *key) {
  const uint64_t seed =
      rlni_load_halves(&key->id) * UINT64_C(0x9e3779b97f4a7c15) + rlni_load_halves(&key->device);
  return rlni_hash(seed, key->words, key->word_count * sizeof *key->words);
}

/* The device, and whether the words are typed. A valid device leaves that bit free. */
RLNI_INLINE uint64_t rlni_key_domain(const rln_call *key) {
  return rlni_device_word(key->device) | (key->flags & RLNI_CALL_TYPED);
}

/* Whether they are equal in all but the values of their words. */
RLNI_INLINE bool rlni_entry_is_like(const rlni_entry *entry, const rln_call *key) {
  return entry->id == key->id && entry->domain == rlni_key_domain(key) &&
         entry->words.count == key->word_count;
}

RLNI_INLINE bool rlni_entry_matches(const rlni_entry *entry, const rln_call *key) {
  const size_t count = key->word_count;
  if (RLNI_UNLIKELY(!rlni_entry_is_like(entry, key))) return false;
  if (count > RLNI_SHORT_KEY) {
    return !memcmp(entry->words.items, key->words, count * sizeof *key->words);
  }
  for (size_t i = 0; i < count; i++) {
    if (entry->first_words[i] != key->words[i]) return false;
  }
  return true;
}

/* Gives the entry that most likely has this hash, without any lock. NULL may be wrong too. */
RLNI_INLINE rlni_entry *rlni_entry_peek(rlni_chains *_Atomic *table, uint64_t hash) {
  enum { MAX_HOPS = 16 };
  rlni_chains *chains = atomic_load_explicit(table, memory_order_acquire);
  rlni_entry *entry =
      atomic_load_explicit(&chains->heads[hash & chains->mask], memory_order_acquire);
  if (entry) { /* it is most likely the one, so all its lines are fetched at once */
    __builtin_prefetch(entry);
    __builtin_prefetch(&entry->handle);
  }
  for (int hops = 0; RLNI_UNLIKELY(entry && RLNI_LOAD(entry->hash) != hash); hops++) {
    if (hops == MAX_HOPS) return NULL;
    entry = atomic_load_explicit(&entry->next, memory_order_acquire);
  }
  return entry;
}

/* For a cache that is ending, and has no keys left. */
void rlni_entries_free(rln_cache *cache);

/* The rest need the caches' lock. */

rlni_entry *rlni_entry_find(rln_cache *cache, const rln_call *key, uint64_t hash);

/* NULL if memory ran out. `family` may be NULL, and otherwise counts the new member already. */
rlni_entry *rlni_entry_add(rln_cache *cache, const rln_call *key, uint64_t hash,
                           rlni_family *family);

/* Notes another call of a key that has no graph. */
void rlni_entry_touch(rln_cache *cache, rlni_entry *entry);

/* Gives a busy entry its state and `graph`, and moves it to the list for that state. This cannot
 * fail, since rlni_entry_add has made room among the graphs. */
void rlni_entry_set(rln_cache *cache, rlni_entry *entry, rlni_key_state state, rlni_graph *graph);

/* Locks an entry that is ready; or else waits for the thread that has it, and returns false so that
 * the caller looks again. */
bool rlni_entry_lock_or_wait(rlni_entry *entry, bool may_wait);

/* Forgets a key. If a thread is using the entry, it is recycled when that thread unlocks it. */
void rlni_entry_remove(rln_cache *cache, rlni_entry *entry);
void rlni_entry_unlock(rln_cache *cache, rlni_entry *entry);

#endif
