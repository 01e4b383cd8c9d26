#include "call/overlaps.h"

#include <stdlib.h>

static int compare(const void *a, const void *b) {
  const rlni_tensor_memory *left = a, *right = b;
  if (left->handle != right->handle) {
    return (uintptr_t)left->handle < (uintptr_t)right->handle ? -1 : 1;
  }
  return (left->extent.begin > right->extent.begin) - (left->extent.begin < right->extent.begin);
}

void rlni_find_overlaps(rlni_tensor_memory *list, size_t count) {
  if (count > 2) {
    qsort(list, count, sizeof *list, compare);
  } else if (count == 2 && compare(&list[0], &list[1]) > 0) {
    const rlni_tensor_memory first = list[0];
    list[0] = list[1];
    list[1] = first;
  }
  /* In this order, a tensor overlaps an earlier one only if it overlaps the one that ends last. */
  rlni_tensor_memory *ends_last = NULL;
  for (size_t i = 0; i < count; i++) {
    rlni_tensor_memory *each = &list[i];
    if (ends_last && ends_last->handle != each->handle) ends_last = NULL;
    each->overlaps = ends_last && each->extent.begin < ends_last->extent.end;
    if (each->overlaps) ends_last->overlaps = true;
    if (!ends_last || each->extent.end > ends_last->extent.end) ends_last = each;
  }
}
