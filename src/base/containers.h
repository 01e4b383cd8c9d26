/* A growing array, growing text, a set of address ranges, and a hash. All start as zeros. */
#ifndef RLNI_BASE_CONTAINERS_H
#define RLNI_BASE_CONTAINERS_H

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

#define RLNI_VECTOR(type)   \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

/* Makes room for `extra` more items. False, with the error set, if memory ran out. */
#define RLNI_RESERVE(vector, extra)                                                         \
  ((vector).capacity - (vector).count >= (size_t)(extra) ||                                 \
   rlni_grow((void *)&(vector).items, &(vector).capacity, (vector).count + (size_t)(extra), \
             sizeof *(vector).items)) /* NOLINT(bugprone-sizeof-expression) */
#define RLNI_PUSH(vector, ...) \
  (RLNI_RESERVE(vector, 1) && ((vector).items[(vector).count++] = (__VA_ARGS__), true))
/* Frees the items, and leaves the vector empty. */
#define RLNI_FREE(vector) (free((void *)(vector).items), memset(&(vector), 0, sizeof(vector)))

bool rlni_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);

typedef struct {
  RLNI_VECTOR(char) bytes;
  bool failed;
} rlni_text;

void rlni_text_add(rlni_text *text, const char *format, ...) RLNI_PRINTF(2, 3);

/* Hands the text over, for free(), or reports that memory ran out on the way. */
rln_status rlni_text_finish(rlni_text *text, char **out_text);

typedef struct {
  uintptr_t begin, end;
  uint64_t value;
  uint32_t flags;
} rlni_range;

/* Ranges that do not overlap, in a balanced tree. */
typedef struct {
  void *root;
} rlni_ranges;

/* Some range that overlaps [begin, end), or NULL. */
rlni_range *rlni_ranges_find(const rlni_ranges *ranges, uintptr_t begin, uintptr_t end);

/* Adds a range, and removes those that it overlaps. With `merge`, the new range grows to cover them
 * and takes on their flags. */
rlni_range *rlni_ranges_add(rlni_ranges *ranges, rlni_range range, bool merge);
void rlni_ranges_remove(rlni_ranges *ranges, rlni_range *range);
void rlni_ranges_clear(rlni_ranges *ranges);

RLNI_INLINE uint64_t rlni_mix(uint64_t a, uint64_t b) {
  const __uint128_t product = (__uint128_t)a * b;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The products do not depend on each other, so a long key costs about a cycle a word. */
RLNI_INLINE uint64_t rlni_hash(uint64_t seed, const void *data, size_t size) {
  const uint64_t step = UINT64_C(0x9e3779b97f4a7c15), other = UINT64_C(0xd1b54a32d192ed03);
  const unsigned char *bytes = data;
  uint64_t sum = seed + size, salt = step, pair[2];
  for (; size >= sizeof pair; size -= sizeof pair, bytes += sizeof pair, salt += step) {
    memcpy(pair, bytes, sizeof pair);
    sum += rlni_mix(pair[0] ^ salt, pair[1] ^ other);
  }
  if (size >= sizeof pair[0]) {
    memcpy(pair, bytes, sizeof pair[0]);
    sum += rlni_mix(pair[0] ^ salt, other);
    size -= sizeof pair[0];
    bytes += sizeof pair[0];
  }
  while (size--) sum = (sum ^ *bytes++) * step;
  return rlni_mix(sum ^ other, step);
}

#endif
