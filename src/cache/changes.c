#include "cache/changes.h"

#include "call/describe.h"

enum { MAX_CHANGES = 256 };

/* One more than the change's index, or 0 if it cannot be kept. */
static uint16_t change_named(rln_cache *cache, const char *text) {
  for (size_t i = 0; i < cache->changes.count; i++) {
    if (!strcmp(cache->changes.items[i].text, text)) return (uint16_t)(i + 1);
  }
  if (cache->changes.count == MAX_CHANGES || !RLNI_RESERVE(cache->changes, 1)) return 0;
  char *copy = strdup(text);
  if (!copy) return 0;
  cache->changes.items[cache->changes.count++] = (rlni_change){copy, 0, 0};
  return (uint16_t)cache->changes.count;
}

static void count_change(rln_cache *cache, uint16_t number) {
  if (!number) return;
  rlni_change *change = &cache->changes.items[number - 1];
  change->calls += change->last_call != RLNI_LOAD(cache->clock);
  change->last_call = RLNI_LOAD(cache->clock);
}

RLNI_COLD static uint16_t change_of_word(rln_cache *cache, const rln_call *key, size_t word) {
  char text[192];
  if (cache->changes.count == MAX_CHANGES) return 0;
  rlni_describe_change(&cache->parameters, key, word, text, sizeof text);
  return change_named(cache, text);
}

void rlni_note_changes(rln_cache *cache, const rln_call *key) {
  const rlni_entry *last = cache->last_added;
  if (!last) return;
  const size_t count = key->word_count;
  const char *other = last->id != key->id && !(key->flags & RLNI_CALL_GUARDED) ? "the id changed"
                      : last->domain != rlni_key_domain(key) ? "the device changed"
                      : last->words.count != count
                          ? "the arguments changed in number, rank or nesting"
                          : NULL;
  if (other) {
    cache->word_changes.count = 0;
    count_change(cache, change_named(cache, other));
    return;
  }
  if (count && cache->word_changes.count != count) {
    cache->word_changes.count = 0;
    if (!RLNI_RESERVE(cache->word_changes, count)) return;
    memset(cache->word_changes.items, 0, count * sizeof *cache->word_changes.items);
    cache->word_changes.count = count;
  }
  for (size_t i = 0; i < count; i++) {
    if (last->words.items[i] == key->words[i]) continue;
    uint16_t *number = &cache->word_changes.items[i];
    if (!*number) *number = change_of_word(cache, key, i);
    count_change(cache, *number);
  }
}

void rlni_note_skipped(rln_cache *cache) {
  const uint64_t calls = RLNI_LOAD(cache->skipped) - cache->skipped_and_noted;
  if (!calls) return;
  cache->skipped_and_noted += calls;
  cache->reasons.items[RLNI_REASON_ARGUMENTS_CHANGE].eager += calls;
  for (size_t i = 0; i < cache->changes.count; i++) {
    rlni_change *change = &cache->changes.items[i];
    if (change->last_call == RLNI_LOAD(cache->clock)) change->calls += calls;
  }
}
