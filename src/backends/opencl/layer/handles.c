#include "handles.h"

#include <stdlib.h>

layer_entry *_Atomic layer_buckets[1 << LAYER_BUCKET_BITS];

void layer_clear_argument(rlni_cl_argument *argument) {
  if (argument->kind == RLNI_CL_VALUE && argument->size > sizeof argument->word) {
    free(argument->bytes);
  }
  argument->kind = RLNI_CL_UNSET;
}

static void free_state(rlni_cl_kernel_state *state) {
  for (cl_uint i = 0; state && i < state->count; i++) layer_clear_argument(&state->arguments[i]);
  free(state);
}

static layer_entry *claim(const void *handle) {
  layer_entry *_Atomic *bucket = layer_bucket(handle);
  for (layer_entry *entry = *bucket; entry; entry = entry->next) {
    const void *vacant = NULL;
    if (!entry->handle && atomic_compare_exchange_strong(&entry->handle, &vacant, handle)) {
      return entry;
    }
  }
  layer_entry *entry = calloc(1, sizeof *entry);
  if (!entry) return NULL;
  entry->handle = handle;
  entry->next = *bucket;
  while (!atomic_compare_exchange_weak(bucket, &entry->next, entry)) continue;
  return entry;
}

layer_entry *layer_add(const void *handle, rlni_cl_handle kind, rlni_cl_kernel_state *state) {
  /* An earlier object at this address may have been released through a loader without layers. */
  layer_entry *entry = layer_find(handle);
  if (!entry) entry = claim(handle);
  if (!entry) {
    free_state(state);
    layer_go_blind("it ran out of host memory");
    return NULL;
  }
  free_state(entry->state);
  entry->state = state;
  RLNI_STORE(entry->references, 1);
  RLNI_STORE(entry->kind, kind);
  return entry;
}

void layer_remove(layer_entry *entry) {
  free_state(entry->state);
  entry->state = NULL;
  RLNI_STORE(entry->kind, RLNI_CL_NO_HANDLE);
  atomic_store_explicit(&entry->handle, NULL, memory_order_release);
}
