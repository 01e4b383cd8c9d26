#include "cache/entries.h"

#include "cache/cache.h"
#include "graph/retire.h"

enum { MAX_SEEN_WORDS = 1 << 21, KEPT_WORDS = 256, KEPT_MENTIONS = 16 };

static rlni_entry *_Atomic *head_of(rlni_chains *chains, uint64_t hash) {
  return &chains->heads[hash & chains->mask];
}

static void link_chain(rlni_chains *chains, rlni_entry *entry) {
  rlni_entry *_Atomic *head = head_of(chains, RLNI_LOAD(entry->hash));
  atomic_store_explicit(&entry->next, RLNI_LOAD(*head), memory_order_release);
  atomic_store_explicit(head, entry, memory_order_release);
}

static void unlink_chain(rln_cache *cache, rlni_entry *entry) {
  rlni_entry *_Atomic *link = head_of(RLNI_LOAD(cache->chains), RLNI_LOAD(entry->hash));
  while (RLNI_LOAD(*link) != entry) link = &RLNI_LOAD(*link)->next;
  atomic_store_explicit(link, RLNI_LOAD(entry->next), memory_order_release);
}

/* Most chains are empty, so that a new key seldom has an entry to look at. If there is no
 * memory for more of them, the chains only get longer. */
static void grow_chains(rln_cache *cache) {
  rlni_chains *old = RLNI_LOAD(cache->chains);
  const size_t count = (old->mask + 1) * 2;
  if (cache->entries.count * 16 <= count) return;
  rlni_chains *grown = calloc(1, sizeof *grown + count * sizeof grown->heads[0]);
  if (!grown) return;
  grown->mask = count - 1;
  grown->smaller = old;
  for (size_t i = 0; i <= old->mask; i++) {
    for (rlni_entry *entry = RLNI_LOAD(old->heads[i]), *next; entry; entry = next) {
      next = RLNI_LOAD(entry->next);
      link_chain(grown, entry);
    }
  }
  atomic_store_explicit(&cache->chains, grown, memory_order_release);
}

static void enlist(rln_cache *cache, rlni_entry *entry) {
  if (entry->state == RLNI_KEY_CAPTURED) {
    entry->slot = (uint32_t)cache->graphs.count;
    cache->graphs.items[cache->graphs.count++] = entry;
    cache->graph_bytes += entry->graph->footprint.bytes;
    const rlni_replay_order *order = entry->graph->order;
    entry->pooled = entry->graph->adopted || order->shared || RLNI_LOAD(order->bytes);
    cache->pooled_graphs += entry->pooled;
    return;
  }
  entry->newer = NULL;
  entry->older = cache->newest_seen;
  *(entry->older ? &entry->older->newer : &cache->oldest_seen) = entry;
  cache->newest_seen = entry;
  cache->seen_count++;
  cache->seen_words += entry->words.count;
}

static void delist(rln_cache *cache, rlni_entry *entry) {
  if (entry->state == RLNI_KEY_CAPTURED) {
    rlni_entry *moved = cache->graphs.items[--cache->graphs.count];
    cache->graphs.items[moved->slot = entry->slot] = moved;
    cache->graph_bytes -= entry->graph->footprint.bytes;
    cache->pooled_graphs -= entry->pooled;
    return;
  }
  *(entry->older ? &entry->older->newer : &cache->oldest_seen) = entry->newer;
  *(entry->newer ? &entry->newer->older : &cache->newest_seen) = entry->older;
  cache->seen_count--;
  cache->seen_words -= entry->words.count;
}

static void recycle(rln_cache *cache, rlni_entry *entry) {
  rlni_graph_release(entry->graph);
  entry->graph = NULL;
  entry->words.count = entry->domain = 0;
  if (entry->words.capacity > KEPT_WORDS) RLNI_FREE(entry->words);
  if (entry->mentions.capacity > KEPT_MENTIONS) RLNI_FREE(entry->mentions);
  if (cache->last_added == entry) cache->last_added = NULL;
  entry->newer = cache->spare;
  cache->spare = entry;
}

rlni_entry *rlni_entry_find(rln_cache *cache, const rln_call *key, uint64_t hash) {
  rlni_entry *entry = RLNI_LOAD(*head_of(RLNI_LOAD(cache->chains), hash));
  while (entry && (RLNI_LOAD(entry->hash) != hash || !rlni_entry_matches(entry, key))) {
    entry = RLNI_LOAD(entry->next);
  }
  return entry;
}

/* Entries are allocated in blocks, so that hits on many keys touch few pages. This gives the size
 * of the block that starts at an index, or 0 if none does. */
static size_t block_size_at(size_t index) {
  enum { LARGEST = 64 };
  if (index >= LARGEST) return index % LARGEST ? 0 : LARGEST;
  return index & (index - 1) ? 0 : index + !index;
}

static bool add_spare(rln_cache *cache) {
  if (!RLNI_RESERVE(cache->entries, 1) ||
      !RLNI_RESERVE(cache->graphs, cache->entries.count + 1 - cache->graphs.count)) {
    return false;
  }
  const size_t index = cache->entries.count, block = block_size_at(index);
  rlni_entry *entry = block ? aligned_alloc(_Alignof(rlni_entry), block * sizeof *entry)
                            : cache->entries.items[index - 1] + 1;
  if (!entry) return false;
  memset(entry, 0, sizeof *entry);
  cache->entries.items[cache->entries.count++] = cache->spare = entry;
  grow_chains(cache);
  return true;
}

void rlni_entries_free(rln_cache *cache) {
  for (size_t i = cache->entries.count; i-- > 0;) {
    free(cache->entries.items[i]->words.items);
    free(cache->entries.items[i]->mentions.items);
    if (block_size_at(i)) free(cache->entries.items[i]);
  }
  free((void *)cache->entries.items);
  free((void *)cache->mentions.chains);
}

rlni_entry *rlni_entry_add(rln_cache *cache, const rln_call *key, uint64_t hash,
                           rlni_family *family) {
  while (cache->seen_count >= rlni_seen_limit(cache) ||
         cache->seen_words + key->word_count > MAX_SEEN_WORDS) {
    rlni_entry_remove(cache, cache->oldest_seen);
  }
  if (!cache->spare && !add_spare(cache)) return NULL;
  rlni_entry *entry = cache->spare;
  if (!RLNI_RESERVE(entry->words, key->word_count)) return NULL;
  if (key->word_count) memcpy(entry->words.items, key->words, key->word_count * sizeof(uint64_t));
  entry->words.count = key->word_count;
  for (size_t i = 0; i < key->word_count && i < RLNI_SHORT_KEY; i++) {
    entry->first_words[i] = key->words[i];
  }
  entry->domain = rlni_key_domain(key);
  entry->id = key->id;
  entry->family = family;
  entry->varying = (rlni_varying){0, 0};
  if ((key->flags & RLNI_CALL_TYPED) && !rlni_mentions_add(&cache->mentions, entry)) return NULL;
  cache->spare = entry->newer;
  entry->state = RLNI_KEY_NEW;
  entry->sightings = entry->pause = entry->refusals = 0;
  entry->refused_for_good = entry->is_precaptured = entry->is_for_one_stream = false;
  RLNI_STORE(entry->last_used, 0);
  RLNI_STORE(entry->hash, hash);
  link_chain(RLNI_LOAD(cache->chains), entry);
  enlist(cache, entry);
  return cache->last_added = entry;
}

void rlni_entry_touch(rln_cache *cache, rlni_entry *entry) {
  entry->previous_use = RLNI_LOAD(entry->last_used);
  RLNI_STORE(entry->last_used, RLNI_LOAD(cache->clock));
  if (entry->sightings < UINT32_MAX) entry->sightings++;
  if (entry == cache->newest_seen) return;
  delist(cache, entry);
  enlist(cache, entry);
}

void rlni_entry_set(rln_cache *cache, rlni_entry *entry, rlni_key_state state, rlni_graph *graph) {
  const bool listed = !(RLNI_LOAD(entry->lock) & RLNI_ENTRY_REMOVED);
  if (listed) delist(cache, entry);
  rlni_graph_release(entry->graph);
  entry->graph = graph;
  if (state == RLNI_KEY_CAPTURED) {
    entry->backend = graph->backend;
    entry->result = graph->result;
    const bool is_direct = graph->needs_no_event && graph->only_exec;
    entry->handle = is_direct ? graph->backend->handle_of(graph->only_exec) : NULL;
  }
  entry->state = (uint8_t)state;
  if (listed) enlist(cache, entry);
}

static void leave_family(rlni_entry *entry) {
  rlni_family *family = entry->family;
  entry->family = NULL;
  if (family && family->latest == entry) family->latest = NULL;
  if (family && !--family->members) free(family);
}

void rlni_entry_remove(rln_cache *cache, rlni_entry *entry) {
  if (RLNI_LOAD(entry->lock) & RLNI_ENTRY_REMOVED) return;
  unlink_chain(cache, entry);
  rlni_mentions_remove(&cache->mentions, entry);
  leave_family(entry);
  delist(cache, entry);
  /* A hit may lock a ready entry at any moment, so that case needs an atomic change. */
  const uint32_t lock = RLNI_LOAD(entry->lock);
  if (lock && (atomic_fetch_or(&entry->lock, RLNI_ENTRY_REMOVED) & RLNI_ENTRY_BUSY)) {
    cache->removed_while_busy++;
    return;
  }
  RLNI_STORE(entry->lock, 0);
  recycle(cache, entry);
}

bool rlni_entry_lock_or_wait(rlni_entry *entry, bool may_wait) {
  uint32_t lock = RLNI_ENTRY_READY;
  if (atomic_compare_exchange_strong(&entry->lock, &lock, RLNI_ENTRY_READY | RLNI_ENTRY_BUSY)) {
    return true;
  }
  if (may_wait && atomic_compare_exchange_strong(&entry->lock, &lock, lock | RLNI_ENTRY_AWAITED)) {
    rlni_wait(RLNI_LOCK_CACHES);
  }
  return false;
}

void rlni_entry_unlock(rln_cache *cache, rlni_entry *entry) {
  const uint32_t lock = RLNI_LOAD(entry->lock);
  const bool removed = lock & RLNI_ENTRY_REMOVED;
  entry->worker = NULL;
  const bool ready = !removed && entry->state == RLNI_KEY_CAPTURED;
  atomic_store_explicit(&entry->lock, ready ? RLNI_ENTRY_READY : 0, memory_order_release);
  if (removed) {
    cache->removed_while_busy--;
    recycle(cache, entry);
  }
  if (lock & (RLNI_ENTRY_AWAITED | RLNI_ENTRY_REMOVED)) rlni_wake(RLNI_LOCK_CACHES);
}
