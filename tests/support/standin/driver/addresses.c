/* Addresses. Blocks are cut in order from one large mapping, so that an address inside it and in
 * no block is known to be freed. An address comes round again only after 64 GiB of allocations. */
#include <sys/mman.h>

#include "driver/model.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define MAPPING_BYTES ((size_t)64 << 30)
enum { ALIGNMENT = 256, CHUNK = 64 << 10 };

static CUdeviceptr mapping, cursor;
static struct list blocks; /* by address; registered ones lie outside the mapping */

bool is_own_address(CUdeviceptr address) { return mapping && address - mapping < MAPPING_BYTES; }

static struct block *block_at(size_t index) {
  return index < blocks.count ? blocks.items[index] : NULL;
}

static size_t first_above(CUdeviceptr address) {
  size_t low = 0, high = blocks.count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (block_at(middle)->base <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

struct block *block_find(CUdeviceptr address) {
  struct block *block = block_at(first_above(address) - 1);
  return block && address - block->base < block->size ? block : NULL;
}

/* With a gap, so that one past a block's end is never the start of the next. */
static size_t footprint(size_t size) { return round_up(size + 1, ALIGNMENT); }

static struct block *last_overlapping(CUdeviceptr base, size_t size) {
  struct block *block = block_at(first_above(base + size - 1) - 1);
  return block && block->base + block->size > base ? block : NULL;
}

static bool chunk_in_use(CUdeviceptr chunk) {
  return cursor - chunk < CHUNK || last_overlapping(chunk, CHUNK);
}

static void return_pages(CUdeviceptr base, size_t size) {
  CUdeviceptr first = base / CHUNK * CHUNK, end = round_up(base + size, CHUNK);
  if (chunk_in_use(first)) first += CHUNK;
  if (first < end && chunk_in_use(end - CHUNK)) end -= CHUNK;
  if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}

static void reserve_addresses(void) {
  void *memory = mmap(NULL, MAPPING_BYTES + 2 * CHUNK, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) die("cannot reserve addresses", "device memory");
  madvise(memory, MAPPING_BYTES, MADV_NOHUGEPAGE);
  madvise(memory, MAPPING_BYTES, MADV_DONTDUMP);
  cursor = mapping = round_up((uintptr_t)memory, CHUNK);
}

static CUdeviceptr find_room(size_t size) {
  bool wrapped = false;
  for (CUdeviceptr base = cursor;;) {
    if (base + size > mapping + MAPPING_BYTES) {
      if (wrapped) return 0;
      wrapped = true;
      base = mapping;
    }
    const struct block *obstacle = last_overlapping(base - 1, size + 1);
    if (!obstacle) return base;
    base = obstacle->base + footprint(obstacle->size);
  }
}

static struct block *insert(struct context *context, enum block_kind kind, CUdeviceptr base,
                            size_t size) {
  struct block *block = allocate(sizeof *block);
  *block = (struct block){base, size, kind, context, ++driver.last_id, .references = 1};
  list_insert(&blocks, first_above(base), block);
  if (block_on_device(block)) context->bytes_used += size;
  return block;
}

struct block *block_create(struct context *context, enum block_kind kind, size_t size) {
  if (size > DEVICE_MEMORY_BYTES - (kind == BLOCK_PINNED ? 0 : context->bytes_used)) return NULL;
  if (!mapping) reserve_addresses();
  CUdeviceptr base = find_room(footprint(size)), previous = cursor;
  if (!base) return NULL;
  struct block *block = insert(context, kind, base, size);
  cursor = base + footprint(size);
  return_pages(previous, 1);
  ASAN_POISON_MEMORY_REGION((void *)(base + size), footprint(size) - size);
  return block;
}

struct block *block_register(struct context *context, void *base, size_t size) {
  if (last_overlapping((uintptr_t)base, size)) return NULL;
  return insert(context, BLOCK_REGISTERED, (uintptr_t)base, size);
}

void block_release(struct block *block) {
  if (--block->references) return;
  list_remove_at(&blocks, first_above(block->base) - 1);
  if (block_on_device(block)) block->context->bytes_used -= block->size;
  if (block->kind != BLOCK_REGISTERED) {
    ASAN_UNPOISON_MEMORY_REGION((void *)block->base, footprint(block->size));
    return_pages(block->base, footprint(block->size));
  }
  free(block);
}

void block_map(struct block *block) {
  if (block->kind != BLOCK_REGISTERED) memset((void *)block->base, 0xFF, block->size);
  block->mapped = true;
}

void block_set_owed(struct block *block, bool owed) {
  if (block->owed == owed) return;
  block->owed = owed;
  driver.live[LIVE_MEMORY] += owed ? 1 : -1;
  if (owed) {
    ++block->references;
  } else {
    block_release(block);
  }
}

void blocks_free_all(struct context *context) {
  for (size_t i = blocks.count; i-- > 0;) {
    struct block *block = block_at(i);
    if (block->context != context) continue;
    block->mapped = false;
    block_set_owed(block, false);
  }
}
