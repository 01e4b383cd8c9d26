/* Element types: their names, and numbers as elements. */
#ifndef RLNI_BASE_DTYPE_H
#define RLNI_BASE_DTYPE_H

#include "base/compiler.h"
#include "relaunch/ffi.h"

typedef struct {
  char text[32];
} rlni_dtype_text;
rlni_dtype_text rlni_dtype_name(rln_dtype dtype);

/* The bytes of one element that holds `scalar`, in the low end of `*out_bits`. */
rln_status rlni_dtype_encode(rln_dtype dtype, const rln_value *scalar, uint64_t *out_bits);

#endif
