/* Reads the arguments of a call back from its words. */
#ifndef RLNI_CALL_READER_H
#define RLNI_CALL_READER_H

#include "call/call.h"

/* The reader stands on one value: an argument, or an item of a group. Values come in the order in
 * which they were added, and a group comes before its items. */
typedef struct {
  const uint64_t *words;
  size_t count;

  rlni_kind kind;
  size_t at, end;   /* the value's own words, without its items */
  bool is_argument; /* and not an item */
  bool is_in_fixed_group;

  /* The argument that the value is part of. It has a keyword, or is implicit, or has a position. */
  size_t position;
  const char *keyword; /* does not end in NUL */
  size_t keyword_size;
  rlni_implicit implicit;

  size_t next_position;
  size_t unread;             /* values that the argument still has */
  size_t unread_after_fixed; /* what `unread` is once the outermost fixed group has been read */
  bool is_reading_fixed;
} rlni_reader;

RLNI_INLINE rlni_reader rlni_reader_of(const uint64_t *words, size_t count) {
  return (rlni_reader){.words = words, .count = count};
}

/* Moves to the next value. False at the end of the call. */
bool rlni_reader_next(rlni_reader *reader);

/* For a tensor. Its shape and strides point into the call's words. */
rln_tensor rlni_reader_tensor(const rlni_reader *reader);

RLNI_INLINE bool rlni_reader_is_read_only(const rlni_reader *reader) {
  return reader->words[reader->at] & RLNI_HEADER_READ_ONLY;
}

RLNI_INLINE bool rlni_reader_is_dynamic(const rlni_reader *reader) {
  return (reader->kind == RLNI_INTEGER || reader->kind == RLNI_REAL) &&
         (reader->words[reader->at] & rlni_header(RLNI_NONE, RLNI_LABEL_DYNAMIC, 0));
}

/* For the kinds from RLNI_WORD to RLNI_IDENTITY. */
RLNI_INLINE uint64_t rlni_reader_scalar(const rlni_reader *reader) {
  return reader->words[reader->at + 1];
}

#endif
