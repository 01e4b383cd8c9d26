#include "cache/families.h"

#include "graph/retire.h"

enum {
  /* A copy costs time on every call, and an allocator often goes round a few addresses. So a tensor
   * is copied only if its address is new after this many calls have found no graph. */
  MISSES_BEFORE_COPY = 3,
  MAX_INSTANCES = 16
};

static rlni_entry *find_key(rlni_miss *self, rlni_varying varying, uint64_t instance) {
  rln_cache *cache = self->cache;
  const rln_call *given = self->request->key;
  self->key = *given;
  self->hash = self->given_hash;
  self->varying = varying;
  if (varying.tensors || varying.scalars) {
    uint64_t *words = memcpy(cache->key_words.items, given->words, 8 * given->word_count);
    rlni_leave_out(&cache->variables, varying, instance, words);
    self->key.words = words;
    self->hash = rlni_key_hash(&self->key);
  }
  self->instance = instance;
  return rlni_entry_find(cache, &self->key, self->hash);
}

/* One graph replays one call at a time, where host work on different tensors could run at once. So
 * each CPU stream has a graph of its own, and so has a thread that finds the others busy. */
static rlni_entry *find_moving(rlni_miss *self, const rlni_family *family, rlni_varying varying) {
  const bool on_host = self->backend->run_host != NULL;
  if (on_host && self->cache->sealed) { /* there will be no more graphs, so any one has to do */
    rlni_entry *entry = find_key(self, varying, (uintptr_t)self->stream);
    return entry ? entry : find_key(self, varying, (uintptr_t)family->moving_stream);
  }
  for (uint64_t instance = on_host ? (uintptr_t)self->stream : 0;; instance++) {
    rlni_entry *entry = find_key(self, varying, instance);
    const uint32_t busy = RLNI_ENTRY_READY | RLNI_ENTRY_BUSY;
    if (!on_host || !entry || instance + 1 >= MAX_INSTANCES ||
        (RLNI_LOAD(entry->lock) & busy) != busy) {
      return entry;
    }
  }
}

static rlni_family *family_of(const rlni_miss *self) {
  const rlni_entry *member =
      rlni_mentions_find(&self->cache->mentions, self->cache->variables.family, RLNI_BY_FAMILY);
  return member ? member->family : NULL;
}

static uint64_t tensors_that_may_move(const rlni_miss *self, const rlni_family *family) {
  const rlni_request *request = self->request;
  /* Without a front end that watches, we cannot know what a driver's launches do with memory. */
  if (!family || (request->flags & RLNI_PRECAPTURE) ||
      !(self->backend->patches_launches || request->hooks->watches)) {
    return 0;
  }
  const uint64_t declared =
      request->varies & RLNI_VARY_TENSORS ? UINT64_MAX : self->cache->variables.declared.tensors;
  return declared & ~family->pinned.tensors & ~self->excluded.tensors;
}

static uint64_t moved_since(const rlni_miss *self, const rlni_entry *latest) {
  const rlni_variables *variables = &self->cache->variables;
  const rln_call *given = self->request->key;
  uint64_t moved = 0;
  for (size_t i = 0; latest->words.count == given->word_count && i < variables->tensors.count;
       i++) {
    const uint32_t at = variables->tensors.items[i].at;
    if (latest->words.items[at] != given->words[at]) moved |= rlni_bit_of(i);
  }
  return moved;
}

/* While a key without addresses is refused, its calls have the keys with them. */
static bool is_paused(const rln_cache *cache, rlni_entry *entry) {
  if (entry->state != RLNI_KEY_REFUSED) return false;
  if (!entry->pause && !entry->refused_for_good && !cache->sealed) return false;
  entry->pause -= entry->pause != 0;
  return true;
}

static rlni_entry *find_in(rlni_miss *self, rlni_family *family) {
  const rlni_variables *variables = &self->cache->variables;
  const uint64_t may_move = tensors_that_may_move(self, family);
  const rlni_varying fixed = {0, variables->declared.scalars & ~self->excluded.scalars &
                                     ~(family ? family->pinned.scalars : 0)};
  if (!may_move) return find_key(self, fixed, 0);
  rlni_varying moving = {rlni_whole_groups(variables, family->moving & may_move), fixed.scalars};
  rlni_entry *entry = moving.tensors ? find_moving(self, family, moving) : NULL;
  const bool is_refused = entry && is_paused(self->cache, entry);
  if (!entry || is_refused) entry = find_key(self, fixed, 0);
  const bool has_graph = entry && entry->state == RLNI_KEY_CAPTURED;
  family->misses += !has_graph && family->misses < MISSES_BEFORE_COPY;
  if (entry || is_refused || self->cache->sealed) return entry;
  const bool is_due = self->backend->patches_launches || family->misses == MISSES_BEFORE_COPY;
  if (is_due && family->latest) family->moving |= moved_since(self, family->latest) & may_move;
  moving.tensors = rlni_whole_groups(variables, family->moving & may_move);
  entry = moving.tensors ? find_moving(self, family, moving) : NULL;
  return entry && is_paused(self->cache, entry) ? find_key(self, fixed, 0) : entry;
}

rlni_entry *rlni_family_find(rlni_miss *self) {
  rln_cache *cache = self->cache;
  const rlni_request *request = self->request;
  const rlni_variables *variables = &cache->variables;
  /* If memory runs out, the call just keeps its addresses and values in its key. */
  self->has_family =
      request->varies && RLNI_RESERVE(cache->key_words, 2 * request->key->word_count) &&
      rlni_variables_find(&cache->variables, &cache->parameters, request->key) == RLN_OK &&
      (variables->scalars.count || variables->declared.tensors ||
       (variables->tensors.count && (request->varies & RLNI_VARY_TENSORS)));
  return self->has_family ? find_in(self, family_of(self))
                          : find_key(self, (rlni_varying){0, 0}, 0);
}

/* Whether the latest run would have had this call's key. Its tensors may overlap in another way,
 * which is why it has to be read again. */
static bool is_same_call(const rlni_miss *self, const rlni_entry *latest) {
  rln_cache *cache = self->cache;
  const size_t count = self->key.word_count;
  const rlni_graph *run = latest->graph;
  rln_call before = self->key;
  before.words = run ? run->call.items : latest->words.items;
  if ((run ? run->call.count : latest->words.count) != count ||
      !rlni_entry_is_like(latest, &self->key) ||
      rlni_variables_find(&cache->variables, &cache->parameters, &before) != RLN_OK ||
      rlni_whole_groups(&cache->variables, self->varying.tensors) != self->varying.tensors) {
    return false;
  }
  uint64_t *words = memcpy(cache->key_words.items + count, before.words, 8 * count);
  rlni_leave_out(&cache->variables, self->varying, self->instance, words);
  return !memcmp(words, self->key.words, 8 * count);
}

/* A graph is given up only for one that will serve all of its calls. */
static bool can_give_up(const rlni_miss *self, const rlni_entry *latest) {
  if (latest->state == RLNI_KEY_WARM) return !RLNI_LOAD(latest->lock);
  const uint64_t tensors = latest->varying.tensors;
  return RLNI_LOAD(latest->lock) == RLNI_ENTRY_READY && !latest->is_precaptured &&
         self->backend->patches_launches && tensors != self->varying.tensors &&
         !(tensors & ~self->varying.tensors) && latest->varying.scalars == self->varying.scalars;
}

static void take_over(rlni_miss *self, rlni_entry *entry, rlni_entry *latest) {
  rlni_graph *run = latest->graph;
  if (self->excluded.tensors || self->excluded.scalars || !can_give_up(self, latest) ||
      !is_same_call(self, latest)) {
    return;
  }
  /* A hit may lock it at any moment, and the graph's buffers must not be in use twice. */
  if (latest->state == RLNI_KEY_CAPTURED && !rlni_entry_lock_or_wait(latest, false)) return;
  const bool is_locked = latest->state == RLNI_KEY_CAPTURED;
  if (run) run->references++;
  entry->sightings = 1;
  RLNI_STORE(entry->last_used, RLNI_LOAD(latest->last_used));
  rlni_entry_set(self->cache, entry, RLNI_KEY_WARM, run);
  rlni_entry_remove(self->cache, latest);
  if (is_locked) rlni_entry_unlock(self->cache, latest);
}

rlni_entry *rlni_family_add(rlni_miss *self) {
  rln_cache *cache = self->cache;
  rlni_family *family = self->has_family ? family_of(self) : NULL;
  if (self->has_family && !family) {
    if (!(family = calloc(1, sizeof *family))) return NULL;
    family->hash = cache->variables.family;
  }
  if (family) family->members++; /* first, since adding an entry may remove the others */
  rlni_entry *entry = rlni_entry_add(cache, &self->key, self->hash, family);
  if (!entry && family && !--family->members) free(family);
  if (!entry || !family) return entry;
  entry->varying = self->varying;
  entry->is_for_one_stream = self->varying.tensors && self->backend->run_host;
  entry->stream = self->stream;
  if (entry->is_for_one_stream) family->moving_stream = self->stream;
  rlni_entry *latest = family->latest;
  family->latest = entry;
  if (latest) take_over(self, entry, latest);
  return entry;
}

void rlni_family_pin(rlni_miss *self, rlni_varying pinned) {
  self->has_pinned =
      (pinned.tensors & self->varying.tensors) || (pinned.scalars & self->varying.scalars);
  rlni_family *family = self->entry->family;
  if (!family) return;
  family->pinned.tensors |= pinned.tensors;
  family->pinned.scalars |= pinned.scalars;
  if (self->has_pinned) family->latest = self->entry;
}

void rlni_family_remember(rln_cache *cache, rlni_entry *entry) {
  rlni_entry *last = RLNI_LOAD(cache->last_bound);
  if (last == entry) return;
  if (last) atomic_store_explicit(&last->successor, entry, memory_order_release);
  atomic_store_explicit(&cache->last_bound, entry, memory_order_release);
}
