#include "call/describe.h"

#include <stdio.h>

static const char *change_at(const rlni_reader *reader, size_t word) {
  if (reader->implicit) return "changed";
  if (word < reader->at) return "was given by another keyword";
  if (reader->kind == RLNI_IDENTITY) return "was another object";
  if (reader->kind != RLNI_TENSOR) {
    return word == reader->at ? "changed type or length" : "changed value";
  }
  const size_t ndim = (size_t)rlni_reader_tensor(reader).ndim;
  if (word == reader->at) return "changed dtype, rank, device or writability";
  if (word < reader->end - 2 * ndim) return "changed address";
  return word < reader->end - ndim ? "changed shape" : "changed strides";
}

static rlni_remedy remedy_at(const rlni_reader *reader, size_t word) {
  if (reader->implicit || word <= reader->at) return RLNI_NO_REMEDY;
  if (reader->kind == RLNI_TENSOR) {
    const size_t ndim = (size_t)rlni_reader_tensor(reader).ndim;
    const bool is_shape = word >= reader->end - 2 * ndim && word < reader->end - ndim;
    return is_shape ? RLNI_REMEDY_BUCKETS : RLNI_REMEDY_COPY;
  }
  const bool is_number = reader->kind == RLNI_INTEGER || reader->kind == RLNI_REAL;
  return is_number && reader->is_argument && !rlni_reader_is_dynamic(reader) ? RLNI_REMEDY_DYNAMIC
                                                                             : RLNI_NO_REMEDY;
}

rlni_remedy rlni_describe_change(const rlni_parameters *parameters, const rln_call *key,
                                 size_t word, char *out_text, size_t capacity) {
  if (key->flags & RLNI_CALL_TYPED) {
    rlni_reader reader = rlni_reader_of(key->words, key->word_count);
    while (rlni_reader_next(&reader) && reader.end <= word) continue;
    snprintf(out_text, capacity, "%s %s", rlni_argument_name_of(parameters, &reader).text,
             change_at(&reader, word));
    return remedy_at(&reader, word);
  }
  if (word < parameters->count && parameters->items[word].name) {
    snprintf(out_text, capacity, "argument '%.160s' changed", parameters->items[word].name);
  } else {
    snprintf(out_text, capacity, "word %zu of the key changed", word);
  }
  return RLNI_NO_REMEDY;
}
