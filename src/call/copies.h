/* Passes tensor arguments through buffers that the cache owns, so that a new tensor still replays.
 *
 * The tensors are copied in, and the call's words are rewritten to describe the buffers. The cache
 * then serves that call like any other. We cannot see all that a kernel writes, so afterwards each
 * buffer is copied back. Calls take turns with the buffers, on any threads and streams. */
#ifndef RLNI_CALL_COPIES_H
#define RLNI_CALL_COPIES_H

#include "call/buffers.h"
#include "call/overlaps.h"
#include "call/padding.h"

typedef struct rlni_copies {
  const rlni_parameters *parameters;
  rlni_turn turn;
  rlni_buffers buffers;

  /* The rest belongs to the call that has the turn, and is kept so that a hit allocates nothing. */
  const rlni_copy_hooks *hooks;
  void *context;
  rln_device call_device, device;
  rln_stream stream;
  rlni_graph *holder;
  RLNI_VECTOR(uint64_t) planned; /* the words of the call that the next five describe, if any */
  RLNI_VECTOR(rlni_copied) items;
  RLNI_VECTOR(int64_t) extents;           /* the shapes and strides of those */
  RLNI_VECTOR(rlni_tensor_memory) memory; /* of every tensor of the call */
  RLNI_VECTOR(rlni_bucket_size) sizes;    /* by bucket */
  RLNI_VECTOR(size_t) counts;             /* of tensors, by parameter */
  RLNI_VECTOR(char) snapshots; /* what host buffers held before the body, to tell if it wrote */
  bool has_snapshots;
} rlni_copies;

/* Copies the tensors in, and gives them. The call is to run on `device`. If the list is empty, the
 * call is unchanged and runs on the caller's own tensors: eagerly, if there is also a refusal.
 * Otherwise this thread has the turn until rlni_copies_end. */
rln_status rlni_copies_begin(rlni_copies *copies, rlni_call *call, rln_device device,
                             const rlni_copy_hooks *hooks, void *context,
                             rlni_copied_list *out_copied, rlni_refusal *out_refusal);

/* Tells whether a tensor of the result lies in one of the buffers. If it lies in a caller's tensor
 * instead, as when a reused result came back as an argument, that tensor is not copied back. */
bool rlni_copies_note_result(rlni_copies *copies, const rln_tensor *result);

/* rlni_trim_shape, with this call's sizes. */
rln_status rlni_copies_trim(rlni_copies *copies, size_t first, size_t end, int64_t *shape,
                            int32_t ndim, bool *out_trimmed);

/* Copies back, also after a body that failed. `status` is the call's so far; if it is a failure, it
 * is returned and its error is kept. */
rln_status rlni_copies_end(rlni_copies *copies, rln_status status);

/* Retires the buffers, and frees the rest. This thread has the turn, or is the last user. */
void rlni_copies_clear(rlni_copies *copies);

#endif
