/* The live OpenCL objects that a capture must know. No operation takes a lock. */
#ifndef RLNI_LAYER_HANDLES_H
#define RLNI_LAYER_HANDLES_H

#include "hooks.h"

/* An entry stays in its bucket for ever, and is reused, so readers can always follow `next`. */
typedef struct layer_entry {
  const void *_Atomic handle; /* NULL: free */
  rlni_cl_kernel_state *state;
  struct layer_entry *next;
  _Atomic uint32_t references; /* the application's, of a kernel or a sampler */
  _Atomic rlni_cl_handle kind;
} layer_entry;

enum { LAYER_BUCKET_BITS = 15 };
extern RLNI_HIDDEN layer_entry *_Atomic layer_buckets[1 << LAYER_BUCKET_BITS];

RLNI_INLINE layer_entry *_Atomic *layer_bucket(const void *handle) {
  const uint64_t hash = (uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15);
  return &layer_buckets[hash >> (64 - LAYER_BUCKET_BITS)];
}

RLNI_INLINE layer_entry *layer_find(const void *handle) {
  if (!handle) return NULL;
  layer_entry *entry = *layer_bucket(handle);
  while (entry && entry->handle != handle) entry = entry->next;
  return entry;
}

/* Takes `state`, which is NULL unless the object is a kernel. If memory ran out, it returns NULL,
 * and no later capture can be trusted. */
layer_entry *layer_add(const void *handle, rlni_cl_handle kind, rlni_cl_kernel_state *state);
void layer_remove(layer_entry *entry);

void layer_clear_argument(rlni_cl_argument *argument);

#endif
