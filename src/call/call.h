/* A call: a list of typed arguments. This file is the one encoder of keys, for every front end.
 *
 * Arguments are added straight to an array of words, and that array is the call's key. Each begins
 * with a header word that gives its kind and its length, so two different calls never have the same
 * words, and reader.h can read the arguments back.
 *
 *   a tensor      header, address, [offset in the buffer], shape..., strides...
 *   a scalar      header, value
 *   bytes         header, the bytes padded to whole words
 *   a group       header, and then its items
 *
 * A `label` is a number of the front end's own. It tells apart values that are alike to the core,
 * such as 1 and True, or a list and a tuple. */
#ifndef RLNI_CALL_CALL_H
#define RLNI_CALL_CALL_H

#include <stdlib.h>
#include <string.h>

#include "base/tensor.h"
#include "relaunch/cache.h"

typedef enum {
  RLNI_NONE,
  RLNI_UNKNOWN, /* a value that the front end could not describe, so the call has no key */
  RLNI_WORD,
  RLNI_INTEGER,
  RLNI_REAL,
  RLNI_IDENTITY, /* an object's address: see rlni_cache_forget */
  RLNI_BYTES,
  RLNI_GROUP,
  RLNI_FIXED_GROUP, /* the front end cannot rebuild it, so the tensors in it are never copied */
  RLNI_KEYWORD,     /* names the argument that follows */
  RLNI_IMPLICIT,    /* says that the argument that follows is no parameter's; see below */
  RLNI_TENSOR
} rlni_kind;

/* What a call depends on besides its parameters. */
typedef enum {
  RLNI_EXPLICIT,
  RLNI_IMPLICIT_KEY,
  RLNI_IMPLICIT_MODE,
  RLNI_IMPLICIT_SHAPE,
  RLNI_IMPLICIT_GUARDED /* a tensor that the function finds for itself */
} rlni_implicit;

/* A tensor's header has its lowest bit set. Any other is kind << 1 | label << 8 | size << 32. */
enum {
  RLNI_HEADER_TENSOR = 1,
  RLNI_HEADER_READ_ONLY = 2,
  RLNI_HEADER_HAS_OFFSET = 4,
  RLNI_HEADER_NDIM_SHIFT = 3,   /* 7 bits */
  RLNI_HEADER_TYPE_SHIFT = 10,  /* 8 bits, of the device */
  RLNI_HEADER_ID_SHIFT = 18,    /* 12 bits */
  RLNI_HEADER_LABEL_SHIFT = 30, /* 2 bits; the dtype has the upper 32 */
  RLNI_MAX_LABEL = (1 << 24) - 1,
  RLNI_LABEL_DYNAMIC = 1 << 23 /* on an integer or a real whose value need not be in the key */
};

typedef struct {
  uint64_t *words, *next, *end;
  uint64_t *storage; /* the caller's, which `words` is until the call outgrows it */
} rlni_call;

RLNI_INLINE void rlni_call_begin(rlni_call *call, uint64_t *storage, size_t count) {
  *call = (rlni_call){storage, storage, storage + count, storage};
}

RLNI_INLINE void rlni_call_end(rlni_call *call) {
  if (RLNI_UNLIKELY(call->words != call->storage)) free(call->words);
}

RLNI_INLINE size_t rlni_call_size(const rlni_call *call) {
  return (size_t)(call->next - call->words);
}

/* In the flags of an rln_call: its words were made here, and are not the user's own. */
#define RLNI_CALL_TYPED UINT32_C(0x80000000)
/* Likewise: its id stands for the values of guards, whose changes the front end explains. */
#define RLNI_CALL_GUARDED UINT32_C(0x40000000)

/* The key borrows the call's words, so add nothing while it is in use. */
RLNI_INLINE rln_call rlni_call_key(const rlni_call *call, rln_device device, uint64_t id,
                                   uint32_t flags) {
  return (rln_call){sizeof(rln_call), flags | RLNI_CALL_TYPED, device, id,
                    call->words,      rlni_call_size(call)};
}

RLNI_SHARED RLNI_COLD rln_status rlni_call_grow(rlni_call *call, size_t extra);

RLNI_INLINE rln_status rlni_call_reserve(rlni_call *call, size_t extra) {
  return RLNI_LIKELY(extra <= (size_t)(call->end - call->next)) ? RLN_OK
                                                                : rlni_call_grow(call, extra);
}

RLNI_INLINE uint64_t rlni_header(rlni_kind kind, uint32_t label, size_t size) {
  return (uint64_t)kind << 1 | (uint64_t)(label & RLNI_MAX_LABEL) << 8 | (uint64_t)size << 32;
}

/* For the kinds that are a header alone. A group's `size` is how many items follow it. */
RLNI_INLINE rln_status rlni_call_add_header(rlni_call *call, rlni_kind kind, uint32_t label,
                                            size_t size) {
  RLNI_TRY(rlni_call_reserve(call, 1));
  *call->next++ = rlni_header(kind, label, size);
  return RLN_OK;
}

/* The two rlni_encode functions write at `next`, where the caller has made room, and give the word
 * after. They let a loop over many arguments keep its place in a register. */
enum { RLNI_SCALAR_WORDS = 2 };
RLNI_INLINE uint64_t *rlni_encode_scalar(uint64_t *next, rlni_kind kind, uint32_t label,
                                         uint64_t bits) {
  next[0] = rlni_header(kind, label, 0);
  next[1] = bits;
  return next + RLNI_SCALAR_WORDS;
}

/* For the kinds from RLNI_WORD to RLNI_IDENTITY. */
RLNI_INLINE rln_status rlni_call_add_scalar(rlni_call *call, rlni_kind kind, uint32_t label,
                                            uint64_t bits) {
  RLNI_TRY(rlni_call_reserve(call, RLNI_SCALAR_WORDS));
  call->next = rlni_encode_scalar(call->next, kind, label, bits);
  return RLN_OK;
}

/* For RLNI_BYTES, and for RLNI_KEYWORD, whose bytes are UTF-8. */
RLNI_INLINE rln_status rlni_call_add_bytes(rlni_call *call, rlni_kind kind, uint32_t label,
                                           const void *data, size_t size) {
  const size_t count = size / 8 + (size % 8 != 0);
  RLNI_TRY(rlni_call_reserve(call, 1 + count));
  uint64_t *next = call->next;
  next[count] = 0;
  next[0] = rlni_header(kind, label, size);
  if (size == sizeof *next) { /* as a shape of one size is, which is not worth a call */
    memcpy(next + 1, data, sizeof *next);
  } else if (size) {
    memcpy(next + 1, data, size);
  }
  call->next = next + 1 + count;
  return RLN_OK;
}

/* The part of a tensor's header that depends on its device, which is valid. */
RLNI_INLINE uint64_t rlni_device_header(rln_device device, bool has_addresses) {
  return RLNI_HEADER_TENSOR | (has_addresses ? 0 : RLNI_HEADER_HAS_OFFSET) |
         (uint64_t)device.type << RLNI_HEADER_TYPE_SHIFT |
         (uint64_t)device.id << RLNI_HEADER_ID_SHIFT;
}

RLNI_INLINE size_t rlni_header_ndim(uint64_t header) {
  return header >> RLNI_HEADER_NDIM_SHIFT & 127;
}

RLNI_INLINE size_t rlni_tensor_words(uint64_t header, size_t ndim) {
  return 2 + ((header & RLNI_HEADER_HAS_OFFSET) != 0) + 2 * ndim;
}

/* `header` has the device, the writability and the label already, and the rank is valid. The
 * strides are shifted right by `stride_shift`, so they may be given in bytes. */
RLNI_INLINE uint64_t *rlni_encode_tensor(uint64_t *next, uint64_t header, const rln_tensor *tensor,
                                         int stride_shift) {
  const int64_t *shape = tensor->shape, *strides = tensor->strides;
  const size_t ndim = (uint32_t)tensor->ndim;
  const uint64_t data = (uintptr_t)tensor->data, offset = tensor->byte_offset;
  const bool has_offset = header & RLNI_HEADER_HAS_OFFSET;
  *next++ =
      header | ndim << RLNI_HEADER_NDIM_SHIFT | (uint64_t)rlni_dtype_word(tensor->dtype) << 32;
  *next++ = has_offset ? data : data + offset;
  if (has_offset) *next++ = offset;
  if (RLNI_UNLIKELY(!strides)) {
    for (size_t i = 0; i < ndim; i++) next[i] = (uint64_t)shape[i];
    rlni_row_major_strides(shape, (int32_t)ndim, (int64_t *)next + ndim);
  } else if (ndim == 2 && !stride_shift) { /* as most weights are: the loop below, in two moves */
    memcpy(next, shape, 2 * sizeof *next);
    memcpy(next + 2, strides, 2 * sizeof *next);
  } else {
    for (size_t i = 0; i < ndim; i++) {
      next[i] = (uint64_t)shape[i];
      next[ndim + i] = (uint64_t)(strides[i] >> stride_shift);
    }
  }
  return next + 2 * ndim;
}

/* Fails if the tensor's rank or device is not valid. `label` is from 0 to 3. */
rln_status rlni_call_add_tensor(rlni_call *call, const rln_tensor *tensor, bool read_only,
                                unsigned label);

#endif
