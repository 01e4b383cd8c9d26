/* Says in words how a call differs from another. */
#ifndef RLNI_CALL_DESCRIBE_H
#define RLNI_CALL_DESCRIBE_H

#include "call/parameters.h"

/* What a parameter could be declared as, so that a change to its argument would not matter. */
typedef enum {
  RLNI_NO_REMEDY,
  RLNI_REMEDY_DYNAMIC,
  RLNI_REMEDY_COPY,
  RLNI_REMEDY_BUCKETS
} rlni_remedy;

/* Writes what it means that this word of the key changed, as in "argument 'x' changed shape". */
rlni_remedy rlni_describe_change(const rlni_parameters *parameters, const rln_call *key,
                                 size_t word, char *out_text, size_t capacity);

#endif
