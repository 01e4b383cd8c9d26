/* A tensor argument that is passed through a buffer of the cache's, as front ends see it. */
#ifndef RLNI_CALL_COPIED_H
#define RLNI_CALL_COPIED_H

#include "relaunch/ffi.h"
#include "watch/refusal.h"

typedef struct {
  size_t at;         /* the word of the call at which it begins */
  rln_tensor given;  /* the caller's */
  rln_tensor buffer; /* row-major and padded: what the body gets */
  rln_object *block; /* keeps the buffer's memory alive; borrowed */
  bool read_only;
  /* A front end sets this if the function wrote to the caller's memory by another way, since
   * copying the buffer back would undo that write. */
  bool is_not_copied_back;

  size_t parameter, ordinal; /* it is this tensor, counting from 0, of that parameter */
  size_t size;               /* of the buffer, in bytes */
  size_t snapshot;           /* where its contents were saved, if they were */
} rlni_copied;

typedef struct {
  rlni_copied *items; /* in the order of the call */
  size_t count;
  rln_stream stream; /* that the copies are launched on */
} rlni_copied_list;

/* Each hook may be NULL. */
typedef struct {
  /* Comes before anything is copied. If a copy would not do for this tensor, it writes why, as in
   * "is a memoryview, which cannot be copied". Otherwise it leaves the text empty. */
  rln_status (*admit)(void *context, const rlni_copied *item, char *out_text, size_t capacity);

  /* Is offered the copies for which the driver would need a call for each row, where a framework
   * has one kernel. `part` is the buffer without its padding. It sets `*out_done` if it copied. */
  rln_status (*copy_strided)(void *context, const rlni_copied *item, const rln_tensor *part,
                             bool inward, bool *out_done);
} rlni_copy_hooks;

#endif
