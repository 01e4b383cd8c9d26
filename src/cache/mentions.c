#include "cache/mentions.h"

#include "cache/entries.h"
#include "call/reader.h"

static rlni_mention **chain_of(const rlni_mentions *index, uint64_t word) {
  return &index->chains[rlni_hash(0, &word, sizeof word) & (index->chain_count - 1)];
}

static void link_mention(rlni_mentions *index, rlni_mention *mention) {
  mention->link = chain_of(index, mention->word);
  if ((mention->next = *mention->link)) mention->next->link = &mention->next;
  *mention->link = mention;
}

static bool reserve_chains(rlni_mentions *index, size_t count) {
  if (count <= index->chain_count) return true;
  rlni_mentions grown = {NULL, 8, index->count};
  while (grown.chain_count < count) grown.chain_count *= 2;
  grown.chains = (rlni_mention **)calloc(grown.chain_count, sizeof *grown.chains);
  if (!grown.chains) return false;
  for (size_t i = 0; i < index->chain_count; i++) {
    for (rlni_mention *each = index->chains[i], *next; each; each = next) {
      next = each->next;
      link_mention(&grown, each);
    }
  }
  free((void *)index->chains);
  *index = grown;
  return true;
}

bool rlni_mentions_add(rlni_mentions *index, rlni_entry *entry) {
  bool listed = RLNI_PUSH(entry->mentions, (rlni_mention){entry->id, RLNI_BY_ID, .entry = entry});
  if (listed && entry->family) {
    listed = RLNI_PUSH(entry->mentions,
                       (rlni_mention){entry->family->hash, RLNI_BY_FAMILY, .entry = entry});
  }
  for (rlni_reader reader = rlni_reader_of(entry->words.items, entry->words.count);
       listed && rlni_reader_next(&reader);) {
    if (reader.kind != RLNI_IDENTITY) continue;
    listed =
        RLNI_PUSH(entry->mentions, (rlni_mention){rlni_reader_scalar(&reader), .entry = entry});
  }
  if (!listed || !reserve_chains(index, index->count + entry->mentions.count)) {
    entry->mentions.count = 0;
    return false;
  }
  for (size_t i = 0; i < entry->mentions.count; i++) link_mention(index, &entry->mentions.items[i]);
  index->count += entry->mentions.count;
  return true;
}

void rlni_mentions_remove(rlni_mentions *index, rlni_entry *entry) {
  for (size_t i = 0; i < entry->mentions.count; i++) {
    const rlni_mention *each = &entry->mentions.items[i];
    if ((*each->link = each->next)) each->next->link = each->link;
  }
  index->count -= entry->mentions.count;
  entry->mentions.count = 0;
}

rlni_entry *rlni_mentions_find(const rlni_mentions *index, uint64_t word, rlni_mention_kind kind) {
  const rlni_mention *each = index->count ? *chain_of(index, word) : NULL;
  while (each && (each->word != word || each->kind != kind)) each = each->next;
  return each ? each->entry : NULL;
}
