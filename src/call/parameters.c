#include "call/parameters.h"

#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "watch/expressions.h"

enum { PUBLIC_FLAGS = RLN_PARAMETER_COPY | RLN_PARAMETER_MOVES | RLN_PARAMETER_DYNAMIC };

/* Zeros that last as long as the parameters. NULL, with the error set, if memory ran out. */
static void *allocate(rlni_parameters *self, size_t count, size_t size) {
  void *memory = RLNI_RESERVE(self->memory, 1) ? calloc(count, size) : NULL;
  if (memory) {
    self->memory.items[self->memory.count++] = (rlni_hold){memory, free};
  } else {
    (void)rlni_out_of_memory();
  }
  return memory;
}

static rln_status copy_name(rlni_parameters *self, const char *name, const char **out_name) {
  if (!name) return RLN_OK;
  char *copy = allocate(self, strlen(name) + 1, 1);
  if (!copy) return RLN_OUT_OF_MEMORY;
  *out_name = memcpy(copy, name, strlen(name) + 1);
  return RLN_OK;
}

static int compare_sizes(const void *a, const void *b) {
  const int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
  return (left > right) - (left < right);
}

static rln_status add_bucket(rlni_parameters *self, const rln_bucket *given) {
  if (!given->name) return rlni_fail(RLN_INVALID_ARGUMENT, "a bucket's name is NULL");
  for (size_t i = 0; i < self->bucket_count; i++) {
    if (strcmp(self->buckets[i].name, given->name) != 0) continue;
    return rlni_fail(RLN_INVALID_ARGUMENT, "two buckets are named '%s'", given->name);
  }
  int64_t *sizes = NULL;
  if (given->sizes && given->size_count) {
    if (!(sizes = allocate(self, given->size_count, sizeof *sizes))) return RLN_OUT_OF_MEMORY;
    memcpy(sizes, given->sizes, given->size_count * sizeof *sizes);
    qsort(sizes, given->size_count, sizeof *sizes, compare_sizes);
  }
  if (!sizes || sizes[0] < 1) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "bucket '%s' needs one or more sizes, each at least 1",
                     given->name);
  }
  rlni_bucket *bucket = &self->buckets[self->bucket_count++];
  *bucket = (rlni_bucket){NULL, sizes, given->size_count};
  return copy_name(self, given->name, &bucket->name);
}

static rln_status read_dimensions(rlni_parameters *self, const rln_bucket_dimension *given,
                                  size_t count, const rlni_bucket_dimension **out) {
  if (!count) return RLN_OK;
  if (!given) return rlni_fail(RLN_INVALID_ARGUMENT, "a list of a bucket's dimensions is NULL");
  rlni_bucket_dimension *read = allocate(self, count, sizeof *read);
  if (!read) return RLN_OUT_OF_MEMORY;
  for (size_t i = 0; i < count; i++) {
    read[i].dimension = given[i].dimension;
    RLNI_TRY(rlni_bucket_find(self, given[i].bucket, &read[i].bucket));
  }
  *out = read;
  return RLN_OK;
}

static rln_status add_parameter(rlni_parameters *self, const rln_parameter *given,
                                uint32_t private_flags) {
  const int32_t fill = given->fill.type_index;
  const char *name = given->name ? given->name : "";
  if (given->flags & ~(PUBLIC_FLAGS | private_flags)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "parameter '%s' has unknown flags 0x%x", name,
                     given->flags);
  }
  if (given->padded_count && fill != RLN_TYPE_INT && fill != RLN_TYPE_BOOL &&
      fill != RLN_TYPE_FLOAT) {
    return rlni_fail(RLN_INVALID_ARGUMENT,
                     "parameter '%s' is padded, so it needs a fill: an int, a bool or a float",
                     name);
  }
  const bool is_dynamic = given->flags & RLN_PARAMETER_DYNAMIC;
  if (is_dynamic &&
      (given->padded_count || (given->flags & (RLN_PARAMETER_COPY | RLN_PARAMETER_MOVES)))) {
    return rlni_fail(RLN_INVALID_ARGUMENT,
                     "parameter '%s' is dynamic, which is for a number, and is also copied, padded "
                     "or moving, which is for a tensor",
                     name);
  }
  if (is_dynamic && given->dtype.bits && !rlni_is_number(given->dtype)) {
    return rlni_fail(RLN_INVALID_ARGUMENT,
                     "dynamic parameter '%s' can be an integer type, float32 or float64, not %s",
                     name, rlni_dtype_name(given->dtype).text);
  }
  rlni_cache_parameter *parameter = &self->items[self->count++];
  parameter->dtype = given->dtype;
  self->has_moving |= (given->flags & RLN_PARAMETER_MOVES) != 0;
  self->has_dynamic |= is_dynamic;
  parameter->flags = given->flags | (given->padded_count ? RLN_PARAMETER_COPY : 0);
  parameter->padded_count = given->padded_count;
  parameter->fill = given->fill;
  self->has_copies |= parameter->flags & RLN_PARAMETER_COPY;
  self->positional_count += !(given->flags & (RLNI_PARAMETER_KEYWORD_ONLY | RLNI_PARAMETER_REST));
  RLNI_TRY(copy_name(self, given->name, &parameter->name));
  return read_dimensions(self, given->padded, given->padded_count, &parameter->padded);
}

static bool is_used(const rlni_parameters *self, size_t bucket) {
  for (size_t i = 0; i < self->count; i++) {
    for (size_t j = 0; j < self->items[i].padded_count; j++) {
      if (self->items[i].padded[j].bucket == bucket) return true;
    }
  }
  return false;
}

rln_status rlni_parameters_read(const rln_cache_options *options, uint32_t private_flags,
                                rlni_parameters *out) {
  RLNI_REQUIRE(options->word_names || !options->word_name_count);
  RLNI_REQUIRE(options->parameters || !options->parameter_count);
  RLNI_REQUIRE(options->buckets || !options->bucket_count);
  if (options->word_name_count && options->parameter_count) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "give a cache parameters or word_names, not both");
  }
  const size_t count = options->word_name_count + options->parameter_count;
  if ((count && !(out->items = allocate(out, count, sizeof *out->items))) ||
      (options->bucket_count &&
       !(out->buckets = allocate(out, options->bucket_count, sizeof *out->buckets)))) {
    return RLN_OUT_OF_MEMORY;
  }
  for (size_t i = 0; i < options->bucket_count; i++) {
    RLNI_TRY(add_bucket(out, &options->buckets[i]));
  }
  for (size_t i = 0; i < options->word_name_count; i++) {
    RLNI_TRY(add_parameter(out, &(rln_parameter){.name = options->word_names[i]}, 0));
  }
  for (size_t i = 0; i < options->parameter_count; i++) {
    RLNI_TRY(add_parameter(out, &options->parameters[i], private_flags));
  }
  RLNI_TRY(read_dimensions(out, options->trim, options->trim_count, &out->trim));
  out->trim_count = options->trim_count;
  for (size_t i = 0; i < out->bucket_count; i++) {
    if (is_used(out, i)) continue;
    return rlni_fail(RLN_INVALID_ARGUMENT, "no padded argument has a dimension in bucket '%s'",
                     out->buckets[i].name);
  }
  return RLN_OK;
}

void rlni_parameters_clear(rlni_parameters *parameters) { rlni_holds_drop(&parameters->memory); }

const rlni_cache_parameter *rlni_parameter_of(const rlni_parameters *parameters,
                                              const rlni_reader *reader) {
  if (reader->implicit) return NULL;
  if (!reader->keyword) {
    return reader->position < parameters->positional_count ? &parameters->items[reader->position]
                                                           : NULL;
  }
  for (size_t i = 0; i < parameters->count; i++) {
    const rlni_cache_parameter *each = &parameters->items[i];
    if (each->name && !(each->flags & RLNI_PARAMETER_REST) &&
        strlen(each->name) == reader->keyword_size &&
        !memcmp(each->name, reader->keyword, reader->keyword_size)) {
      return each;
    }
  }
  return NULL;
}

static const char *name_of_rest(const rlni_parameters *parameters) {
  for (size_t i = parameters->positional_count; i < parameters->count; i++) {
    if (parameters->items[i].flags & RLNI_PARAMETER_REST) return parameters->items[i].name;
  }
  return NULL;
}

rlni_argument_name rlni_argument_name_of(const rlni_parameters *parameters,
                                         const rlni_reader *reader) {
  enum { LONGEST = 90 };
  static const char *const IMPLICIT[] = {
      [RLNI_IMPLICIT_KEY] = "the value of key=",
      [RLNI_IMPLICIT_MODE] = "the framework's autocast, grad or training mode",
      [RLNI_IMPLICIT_SHAPE] = "the symbolic shape",
      [RLNI_IMPLICIT_GUARDED] = "a tensor that the function reads"};
  rlni_argument_name out;
  const rlni_cache_parameter *parameter = rlni_parameter_of(parameters, reader);
  const char *rest = parameter ? NULL : name_of_rest(parameters);
  if (reader->implicit) {
    snprintf(out.text, sizeof out.text, "%s", IMPLICIT[reader->implicit]);
  } else if (reader->keyword) {
    const int size = reader->keyword_size < LONGEST ? (int)reader->keyword_size : LONGEST;
    snprintf(out.text, sizeof out.text, "argument '%.*s'", size, reader->keyword);
  } else if (parameter && parameter->name) {
    snprintf(out.text, sizeof out.text, "argument '%.*s'", LONGEST, parameter->name);
  } else if (rest) {
    snprintf(out.text, sizeof out.text, "argument '%.*s[%zu]'", LONGEST, rest,
             reader->position - parameters->positional_count);
  } else {
    snprintf(out.text, sizeof out.text, "argument %zu", reader->position + 1);
  }
  return out;
}

rln_status rlni_bucket_find(const rlni_parameters *parameters, const char *name,
                            size_t *out_index) {
  char known[256] = "";
  for (size_t i = 0; i < parameters->bucket_count; i++) {
    *out_index = i;
    if (name && !strcmp(parameters->buckets[i].name, name)) return RLN_OK;
    const size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s'%s'", i ? ", " : "",
             parameters->buckets[i].name);
  }
  return rlni_fail(RLN_INVALID_ARGUMENT, "there is no bucket '%s'; the buckets are [%s]",
                   name ? name : "", known);
}

int64_t rlni_bucket_round_up(const rlni_bucket *bucket, int64_t size) {
  size_t low = 0, high = bucket->size_count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (bucket->sizes[middle] < size) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < bucket->size_count ? bucket->sizes[low] : -1;
}
