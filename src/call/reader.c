#include "call/reader.h"

static size_t rank_of(uint64_t header) { return header >> RLNI_HEADER_NDIM_SHIFT & 0x7f; }

static size_t length_of(rlni_kind kind, uint64_t header) {
  switch (kind) {
    case RLNI_TENSOR:
      return rlni_tensor_words(header, rank_of(header));
    case RLNI_BYTES:
    case RLNI_KEYWORD:
      return 1 + ((header >> 32) + 7) / 8;
    default:
      return kind >= RLNI_WORD && kind <= RLNI_IDENTITY ? RLNI_SCALAR_WORDS : 1;
  }
}

static uint64_t step(rlni_reader *reader) {
  const uint64_t header = reader->words[reader->at = reader->end];
  reader->kind = header & RLNI_HEADER_TENSOR ? RLNI_TENSOR : (rlni_kind)((uint8_t)header >> 1);
  reader->end += length_of(reader->kind, header);
  return header;
}

/* Reads the keyword or the implicit marker, if the argument has one, and gives its own header. */
static uint64_t begin_argument(rlni_reader *reader, uint64_t header) {
  reader->keyword = NULL;
  reader->implicit = 0;
  reader->unread = 1;
  if (reader->kind == RLNI_KEYWORD) {
    reader->keyword = (const char *)&reader->words[reader->at + 1];
    reader->keyword_size = header >> 32;
  } else if (reader->kind == RLNI_IMPLICIT) {
    reader->implicit = (rlni_implicit)(header >> 8 & RLNI_MAX_LABEL);
  } else {
    reader->position = reader->next_position++;
    return header;
  }
  return step(reader);
}

bool rlni_reader_next(rlni_reader *reader) {
  if (reader->end >= reader->count) return false;
  if (reader->unread == reader->unread_after_fixed) reader->is_reading_fixed = false;
  uint64_t header = step(reader);
  reader->is_argument = !reader->unread;
  if (reader->is_argument) header = begin_argument(reader, header);
  reader->is_in_fixed_group = reader->is_reading_fixed;
  reader->unread--;
  if (reader->kind == RLNI_FIXED_GROUP && !reader->is_reading_fixed) {
    reader->is_reading_fixed = true;
    reader->unread_after_fixed = reader->unread;
  }
  if (reader->kind == RLNI_GROUP || reader->kind == RLNI_FIXED_GROUP)
    reader->unread += header >> 32;
  return true;
}

rln_tensor rlni_reader_tensor(const rlni_reader *reader) {
  const uint64_t *words = &reader->words[reader->at], header = words[0];
  const bool has_offset = header & RLNI_HEADER_HAS_OFFSET;
  const size_t ndim = rank_of(header);
  int64_t *shape = (int64_t *)&words[2 + has_offset];
  return (rln_tensor){
      .data = (void *)(uintptr_t)words[1],
      .device = {(uint8_t)(header >> RLNI_HEADER_TYPE_SHIFT),
                 (int32_t)(header >> RLNI_HEADER_ID_SHIFT & RLN_MAX_DEVICE_ID)},
      .ndim = (int32_t)ndim,
      .dtype = {(uint8_t)(header >> 32), (uint8_t)(header >> 40), (uint16_t)(header >> 48)},
      .shape = shape,
      .strides = shape + ndim,
      .byte_offset = has_offset ? words[2] : 0};
}
