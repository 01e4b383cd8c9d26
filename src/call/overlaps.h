/* Finds the tensors of a call that share memory with another. */
#ifndef RLNI_CALL_OVERLAPS_H
#define RLNI_CALL_OVERLAPS_H

#include "base/tensor.h"

typedef struct {
  const void *handle; /* as rlni_tensor_handle gives it */
  rlni_span extent;   /* is not empty */
  size_t number, at;  /* the caller's, since the list is reordered */
  bool overlaps;
} rlni_tensor_memory;

/* Sorts the list, and sets `overlaps` in each. Its time is that of the sort. */
void rlni_find_overlaps(rlni_tensor_memory *list, size_t count);

#endif
