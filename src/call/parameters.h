/* A cache's parameters: their names, and how each may vary. They never change. */
#ifndef RLNI_CALL_PARAMETERS_H
#define RLNI_CALL_PARAMETERS_H

#include "base/holds.h"
#include "call/parameter_flags.h"
#include "call/reader.h"
#include "relaunch/call.h"

typedef struct {
  const char *name;
  const int64_t *sizes; /* ascending */
  size_t size_count;
} rlni_bucket;

typedef struct {
  int32_t dimension;
  size_t bucket; /* its index */
} rlni_bucket_dimension;

typedef struct {
  const char *name; /* may be NULL */
  uint32_t flags;   /* one that is padded has RLN_PARAMETER_COPY */
  const rlni_bucket_dimension *padded;
  size_t padded_count;
  rln_value fill;
  rln_dtype dtype;
} rlni_cache_parameter;

typedef struct {
  rlni_cache_parameter *items;
  size_t count, positional_count;
  rlni_bucket *buckets;
  size_t bucket_count;
  const rlni_bucket_dimension *trim;
  size_t trim_count;
  bool has_copies, has_moving, has_dynamic;
  rlni_holds memory; /* of all the above */
} rlni_parameters;

/* Checks and copies what the options say. `out` starts as zeros; clear it on failure too. A
 * parameter may have `private_flags` besides the public ones. */
rln_status rlni_parameters_read(const rln_cache_options *options, uint32_t private_flags,
                                rlni_parameters *out);
void rlni_parameters_clear(rlni_parameters *parameters);

/* The parameter of the argument that the reader is in, or NULL. */
const rlni_cache_parameter *rlni_parameter_of(const rlni_parameters *parameters,
                                              const rlni_reader *reader);

/* "argument 'x'", "argument 3", "the value of key=", ... */
typedef struct {
  char text[128];
} rlni_argument_name;
rlni_argument_name rlni_argument_name_of(const rlni_parameters *parameters,
                                         const rlni_reader *reader);

rln_status rlni_bucket_find(const rlni_parameters *parameters, const char *name, size_t *out_index);

/* The least of the bucket's sizes that is at least `size`, or -1. */
int64_t rlni_bucket_round_up(const rlni_bucket *bucket, int64_t size);

#endif
