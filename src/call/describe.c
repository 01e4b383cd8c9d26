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

void rlni_describe_change(const rlni_parameters *parameters, const rln_call *key, size_t word,
                          char *out_text, size_t capacity) {
  if (key->flags & RLNI_CALL_TYPED) {
    rlni_reader reader = rlni_reader_of(key->words, key->word_count);
    while (rlni_reader_next(&reader) && reader.end <= word) continue;
    snprintf(out_text, capacity, "%s %s", rlni_argument_name_of(parameters, &reader).text,
             change_at(&reader, word));
  } else if (word < parameters->count && parameters->items[word].name) {
    snprintf(out_text, capacity, "argument '%.160s' changed", parameters->items[word].name);
  } else {
    snprintf(out_text, capacity, "word %zu of the key changed", word);
  }
}

void rlni_declare_arguments(const rlni_parameters *parameters, const rln_call *key,
                            rlni_watch *watch) {
  if (!(key->flags & RLNI_CALL_TYPED)) return;
  for (rlni_reader reader = rlni_reader_of(key->words, key->word_count);
       rlni_reader_next(&reader);) {
    if (reader.kind != RLNI_TENSOR) continue;
    const rln_tensor tensor = rlni_reader_tensor(&reader);
    rlni_watch_argument(watch, rlni_tensor_span(&tensor), rlni_is_host(tensor.device),
                        rlni_argument_name_of(parameters, &reader).text);
  }
}
