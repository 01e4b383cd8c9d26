#include "cache/changes.h"

#include <stdio.h>

#include "call/describe.h"

enum { MAX_CHANGES = 256 };

/* One more than the change's index, or 0 if it cannot be kept. */
static uint16_t change_named(rln_cache *cache, const char *text, const char *advice) {
  for (size_t i = 0; i < cache->changes.count; i++) {
    if (!strcmp(cache->changes.items[i].text, text)) return (uint16_t)(i + 1);
  }
  if (cache->changes.count == MAX_CHANGES || !RLNI_RESERVE(cache->changes, 1)) return 0;
  char *copy = strdup(text);
  if (!copy) return 0;
  cache->changes.items[cache->changes.count++] = (rlni_change){copy, advice, 0, 0};
  return (uint16_t)cache->changes.count;
}

static void count_change(rln_cache *cache, uint16_t number) {
  if (!number) return;
  rlni_change *change = &cache->changes.items[number - 1];
  change->calls += change->last_call != RLNI_LOAD(cache->clock);
  change->last_call = RLNI_LOAD(cache->clock);
}

/* Only Python watches its runs, and TVM's form has no parameters to declare. */
static const char *advice_for(const rlni_miss *miss, rlni_remedy remedy) {
  const rlni_request *request = miss->request;
  static const char *const IN_C[] = {
      [RLNI_REMEDY_DYNAMIC] = "declare it with RLN_PARAMETER_DYNAMIC",
      [RLNI_REMEDY_COPY] = "declare it with RLN_PARAMETER_MOVES or RLN_PARAMETER_COPY",
      [RLNI_REMEDY_BUCKETS] = "pad it to a bucket"};
  static const char *const IN_PYTHON[] = {
      [RLNI_REMEDY_DYNAMIC] = "declare it in dynamic=",
      [RLNI_REMEDY_COPY] = "a graph cannot follow it as it is, so name it in copy=",
      [RLNI_REMEDY_BUCKETS] = "pad it with buckets= and pad="};
  if (request->flags & RLNI_PRECAPTURE_IF_NEW) return NULL;
  if (request->hooks->watches) return IN_PYTHON[remedy];
  const bool cannot_move = remedy == RLNI_REMEDY_COPY && !miss->backend->patches_launches;
  return cannot_move ? "declare it with RLN_PARAMETER_COPY" : IN_C[remedy];
}

RLNI_COLD static uint16_t change_of_word(const rlni_miss *miss, size_t word) {
  rln_cache *cache = miss->cache;
  char text[192];
  if (cache->changes.count == MAX_CHANGES) return 0;
  const rlni_remedy remedy =
      rlni_describe_change(&cache->parameters, &miss->key, word, text, sizeof text);
  return change_named(cache, text, advice_for(miss, remedy));
}

void rlni_note_changes(const rlni_miss *miss) {
  rln_cache *cache = miss->cache;
  const rln_call *key = &miss->key;
  const rlni_entry *last = cache->last_added;
  if (!last || last->varying.tensors != miss->varying.tensors ||
      last->varying.scalars != miss->varying.scalars) {
    return;
  }
  const size_t count = key->word_count;
  const char *other = last->id != key->id && !(key->flags & RLNI_CALL_GUARDED) ? "the id changed"
                      : last->domain != rlni_key_domain(key) ? "the device changed"
                      : last->words.count != count
                          ? "the arguments changed in number, rank or nesting"
                          : NULL;
  if (other) {
    cache->word_changes.count = 0;
    count_change(cache, change_named(cache, other, NULL));
    return;
  }
  if (count && cache->word_changes.count != count) {
    cache->word_changes.count = 0;
    if (!RLNI_RESERVE(cache->word_changes, count)) return;
    memset(cache->word_changes.items, 0, count * sizeof *cache->word_changes.items);
    cache->word_changes.count = count;
  }
  for (size_t i = 0; i < count; i++) {
    const bool is_left_out = key->words[i] != miss->request->key->words[i];
    if (last->words.items[i] == key->words[i] || is_left_out) continue;
    uint16_t *number = &cache->word_changes.items[i];
    if (!*number) *number = change_of_word(miss, i);
    count_change(cache, *number);
  }
}

void rlni_note_moves(const rlni_miss *miss) {
  const rln_call *key = miss->request->key;
  size_t index = 0;
  for (rlni_reader reader = rlni_reader_of(key->words, key->word_count);
       miss->varying.tensors && rlni_reader_next(&reader);) {
    if (reader.kind != RLNI_TENSOR || !(miss->varying.tensors & rlni_bit_of(index++))) continue;
    char text[192];
    snprintf(text, sizeof text, "%s moves, and is %s",
             rlni_argument_name_of(&miss->cache->parameters, &reader).text,
             miss->backend->patches_launches ? "used where it is" : "copied");
    change_named(miss->cache, text, NULL);
  }
}

const rlni_change *rlni_commonest_change(const rln_cache *cache) {
  const rlni_change *found = NULL;
  for (size_t i = 0; i < cache->changes.count; i++) {
    const rlni_change *each = &cache->changes.items[i];
    if (each->calls > (found ? found->calls : 0)) found = each;
  }
  return found;
}

void rlni_note_skipped(rln_cache *cache) {
  const uint64_t calls = RLNI_LOAD(cache->skipped) - cache->skipped_and_noted;
  if (!calls) return;
  cache->skipped_and_noted += calls;
  cache->reasons.items[RLNI_REASON_ARGUMENTS_CHANGE].eager += calls;
  for (size_t i = 0; i < cache->changes.count; i++) {
    rlni_change *change = &cache->changes.items[i];
    if (change->calls && change->last_call == RLNI_LOAD(cache->clock)) change->calls += calls;
  }
}
