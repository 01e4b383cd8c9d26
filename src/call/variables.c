#include "call/variables.h"

#include "base/error.h"

enum { DISTANCE_BITS = 40 };

static bool is_dense(const rln_tensor *tensor, rlni_span span) {
  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  for (int32_t i = 0; i < tensor->ndim; i++) bits *= (uint64_t)tensor->shape[i];
  return bits == 8 * (span.end - span.begin);
}

static bool add_tensor(rlni_variables *self, const rlni_reader *reader) {
  const rln_tensor tensor = rlni_reader_tensor(reader);
  const rlni_span span = rlni_tensor_span(&tensor);
  const uint32_t index = (uint32_t)self->tensors.count;
  return RLNI_PUSH(self->tensors, (rlni_call_tensor){span, span, (uint32_t)reader->at + 1, index,
                                                     is_dense(&tensor, span)}) &&
         (span.begin == span.end ||
          RLNI_PUSH(self->memory, (rlni_tensor_memory){.extent = span, .number = index}));
}

static void find_groups(rlni_variables *self) {
  const rlni_tensor_memory *sorted = self->memory.items;
  rlni_find_overlaps(self->memory.items, self->memory.count);
  for (size_t begin = 0, end; begin < self->memory.count; begin = end) {
    rlni_span group = sorted[begin].extent;
    size_t first = sorted[begin].number;
    for (end = begin + 1; end < self->memory.count && sorted[end].extent.begin < group.end; end++) {
      if (sorted[end].extent.end > group.end) group.end = sorted[end].extent.end;
      if (sorted[end].number < first) first = sorted[end].number;
    }
    for (size_t i = begin; end - begin > 1 && i < end; i++) {
      rlni_call_tensor *each = &self->tensors.items[sorted[i].number];
      *each = (rlni_call_tensor){each->span, group, each->at, (uint32_t)first, false};
    }
  }
}

rln_status rlni_variables_find(rlni_variables *self, const rlni_parameters *parameters,
                               const rln_call *key) {
  self->tensors.count = self->scalars.count = self->memory.count = 0;
  self->declared = (rlni_varying){0, 0};
  self->family =
      rlni_mix(key->id + 1, UINT64_C(0x9e3779b97f4a7c15)) + rlni_device_word(key->device);
  size_t hashed = 0;
  for (rlni_reader reader = rlni_reader_of(key->words, key->word_count);
       rlni_reader_next(&reader);) {
    if (reader.kind == RLNI_TENSOR) {
      const rlni_cache_parameter *parameter =
          parameters->has_moving ? rlni_parameter_of(parameters, &reader) : NULL;
      if (parameter && (parameter->flags & RLN_PARAMETER_MOVES)) {
        self->declared.tensors |= rlni_bit_of(self->tensors.count);
      }
      if (!add_tensor(self, &reader)) return RLN_OUT_OF_MEMORY;
    } else if (rlni_reader_is_dynamic(&reader)) {
      self->declared.scalars |= rlni_bit_of(self->scalars.count);
      if (!RLNI_PUSH(self->scalars, (uint32_t)reader.at + 1)) return RLN_OUT_OF_MEMORY;
    } else {
      continue;
    }
    self->family = rlni_hash(self->family, key->words + hashed, 8 * (reader.at + 1 - hashed));
    hashed = reader.at + 2;
  }
  self->family = rlni_hash(self->family, key->words + hashed, 8 * (key->word_count - hashed));
  find_groups(self);
  return RLN_OK;
}

void rlni_variables_clear(rlni_variables *self) {
  free(self->tensors.items);
  free(self->scalars.items);
  free(self->memory.items);
  *self = (rlni_variables){0};
}

uint64_t rlni_whole_groups(const rlni_variables *self, uint64_t tensors) {
  for (uint64_t before = 0; tensors != before;) {
    before = tensors;
    for (size_t i = 0; i < self->tensors.count; i++) {
      const rlni_call_tensor *each = &self->tensors.items[i];
      const uint64_t pair = rlni_bit_of(i) | rlni_bit_of(each->first);
      const bool is_too_far = (each->group.end - each->group.begin) >> (DISTANCE_BITS - 1);
      if ((tensors & pair) != pair || is_too_far) tensors &= ~pair;
    }
  }
  return tensors;
}

/* No address has the top bits that these words have. A group's first tensor is changed last, since
 * the others are measured from it. */
void rlni_leave_out(const rlni_variables *self, rlni_varying varying, uint64_t instance,
                    uint64_t *words) {
  for (size_t i = self->tensors.count; i-- > 0;) {
    if (!(varying.tensors & rlni_bit_of(i))) continue;
    const rlni_call_tensor *each = &self->tensors.items[i];
    const uint64_t distance = words[each->at] - words[self->tensors.items[each->first].at];
    words[each->at] = each->first == i
                          ? ~instance
                          : UINT64_C(0xfe) << 56 | (uint64_t)each->first << DISTANCE_BITS |
                                (distance & ((UINT64_C(1) << DISTANCE_BITS) - 1));
  }
  for (size_t i = 0; i < self->scalars.count; i++) {
    if (!(varying.scalars & rlni_bit_of(i))) continue;
    words[self->scalars.items[i] - 1] |= rlni_header(RLNI_NONE, 0, 1);
    words[self->scalars.items[i]] = 0;
  }
}
