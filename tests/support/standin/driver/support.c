#include "driver/support.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(const char *what, const char *detail) {
  fprintf(stderr, "stand-in: %s: %s\n", what, detail);
  abort();
}

void *reallocate(void *old, size_t size) {
  void *memory = realloc(old, size ? size : 1);
  if (!memory) die("out of memory", "host");
  return memory;
}

void *allocate(size_t size) { return memset(reallocate(NULL, size), 0, size); }

void *duplicate(const void *bytes, size_t size) {
  return memcpy(reallocate(NULL, size), bytes, size);
}

char *duplicate_text(const char *text, size_t length) {
  return memcpy(allocate(length + 1), text, length);
}

char *read_whole_file(const char *path) {
  enum { STEP = 1 << 16 };
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  char *bytes = NULL;
  size_t size = 0, got;
  do {
    bytes = reallocate(bytes, size + STEP);
    size += got = fread(bytes + size, 1, STEP, file);
  } while (got == STEP);
  bytes[size] = '\0';
  fclose(file);
  return bytes;
}

void list_insert(struct list *list, size_t index, void *item) {
  if (list->count == list->capacity) {
    list->capacity = list->capacity ? 2 * list->capacity : 2;
    list->items = reallocate(list->items, list->capacity * sizeof(void *));
  }
  memmove(list->items + index + 1, list->items + index, (list->count++ - index) * sizeof(void *));
  list->items[index] = item;
}

void list_append(struct list *list, void *item) { list_insert(list, list->count, item); }

void list_append_once(struct list *list, void *item) {
  for (size_t i = 0; i < list->count; ++i) {
    if (list->items[i] == item) return;
  }
  list_append(list, item);
}

void list_remove_at(struct list *list, size_t index) {
  memmove(list->items + index, list->items + index + 1, (--list->count - index) * sizeof(void *));
}

void list_remove(struct list *list, const void *item) {
  for (size_t i = list->count; i-- > 0;) {
    if (list->items[i] == item) {
      list_remove_at(list, i);
      return;
    }
  }
}

void list_assign(struct list *list, const struct list *source) {
  list->count = 0;
  for (size_t i = 0; i < source->count; ++i) list_append(list, source->items[i]);
}

void list_free(struct list *list) {
  free(list->items);
  *list = (struct list){0};
}

/* The low bits stay zero, since PyTorch keeps tags in those of a stream's address. */
enum { ALIGNMENT_BITS = 4, INDEX_BITS = 26 };

struct slot {
  uintptr_t handle;
  enum kind kind;
  uint32_t next_free; /* index + 1 */
  void *object;
};

static struct slot *slots;
static size_t slot_count, slot_capacity;
static uint32_t first_free; /* index + 1 */

static size_t index_of(const void *handle) {
  return ((uintptr_t)handle >> ALIGNMENT_BITS) & ((1u << INDEX_BITS) - 1);
}

static struct slot *take_slot(void) {
  if (first_free) {
    struct slot *slot = &slots[first_free - 1];
    first_free = slot->next_free;
    return slot;
  }
  if (slot_count == slot_capacity) {
    if (slot_count >> INDEX_BITS) die("out of memory", "handles");
    slot_capacity = slot_capacity ? 2 * slot_capacity : 256;
    slots = reallocate(slots, slot_capacity * sizeof *slots);
  }
  slots[slot_count].handle = slot_count << ALIGNMENT_BITS;
  return &slots[slot_count++];
}

void *handle_open(enum kind kind, void *object) {
  struct slot *slot = take_slot();
  slot->handle += (uintptr_t)1 << (ALIGNMENT_BITS + INDEX_BITS);
  slot->kind = kind;
  slot->object = object;
  return (void *)slot->handle;
}

void *handle_find(enum kind kind, const void *handle) {
  if (index_of(handle) >= slot_count) return NULL;
  const struct slot *slot = &slots[index_of(handle)];
  return slot->handle == (uintptr_t)handle && slot->kind == kind ? slot->object : NULL;
}

void handle_close(const void *handle) {
  struct slot *slot = &slots[index_of(handle)];
  slot->kind = KIND_FREE;
  slot->object = NULL;
  slot->next_free = first_free;
  first_free = (uint32_t)index_of(handle) + 1;
}

void *handle_next(enum kind kind, size_t *cursor) {
  while (*cursor < slot_count) {
    const struct slot *slot = &slots[(*cursor)++];
    if (slot->kind == kind) return slot->object;
  }
  return NULL;
}
