/* What lets one graph serve calls whose tensors are elsewhere, or whose scalars are other ones.
 *
 * A call is first fitted: that finds the values that it gives the graph, and checks them. Binding
 * then writes those values into the recorded launches. On a back end whose launches we cannot
 * change, it puts them into memory of the graph's own instead. Only the thread that has locked the
 * graph's entry may fit or bind. */
#ifndef RLNI_GRAPH_BINDINGS_H
#define RLNI_GRAPH_BINDINGS_H

#include "graph/backend.h"

/* A tensor that moves, together with any others that overlap it. */
typedef struct {
  uint64_t address;          /* in the call that was last fitted */
  uint64_t recorded;         /* in the call that was recorded */
  uint64_t kept_bits;        /* of the address, which must be as they were recorded */
  uint64_t offset, size;     /* its memory begins at the address plus this offset */
  uint32_t at;               /* the word of a call that has the address */
  uint32_t launch, position; /* that need the alignment in `kept_bits` */
  bool is_written;
  void *buffer; /* that it is copied through, or NULL */
} rlni_moving_tensor;

/* Until two recordings at different addresses have agreed, all the bits of an address are kept. */
#define RLNI_UNPROVEN UINT64_MAX

/* The word `at` of a call must be this far from the word `first`. */
typedef struct {
  uint32_t at, first;
  uint64_t distance;
} rlni_overlap;

typedef struct {
  uint64_t *word, offset;
} rlni_bound_word;

/* One value, and the words of the recorded launches that hold it, each plus an offset. */
typedef struct {
  const uint64_t *value;
  uint64_t written; /* belongs to the thread that runs the launches */
  const rlni_bound_word *begin, *end;
} rlni_bound_value;

typedef struct {
  uint64_t recorded, compared_bits;
} rlni_call_word;

typedef struct rlni_graph_bindings {
  RLNI_VECTOR(rlni_call_word) call;
  RLNI_VECTOR(rlni_moving_tensor) tensors;
  RLNI_VECTOR(rlni_overlap) overlaps;
  RLNI_VECTOR(rlni_span) fixed; /* in order: the other memory that the function uses */
  rlni_expressions expressions;
  RLNI_VECTOR(uint64_t) results; /* their addresses, which the front end sets for each replay */
  RLNI_VECTOR(rlni_bound_value) values;
  RLNI_VECTOR(rlni_bound_word) words;
  RLNI_VECTOR(uint64_t) scratch; /* has room for two words a tensor, or one a value and one more */
  bool uses_stream;              /* it has buffers or elements on a device */
} rlni_graph_bindings;

typedef enum {
  RLNI_FITS,
  RLNI_OTHER_CALL,      /* it differs in something that does not vary */
  RLNI_NEEDS_RECORDING, /* a tensor has moved for the first time */
  RLNI_NEEDS_ADDRESSES, /* a tensor has moved onto other memory that the function uses */
  RLNI_NEEDS_VALUES,    /* the arithmetic has no plain result */
  RLNI_INVALID          /* a launch would refuse an argument */
} rlni_fit;

/* `words` are those of a call with as many as the recorded one. */
rlni_fit rlni_bindings_fit(rlni_graph_bindings *bindings, const uint64_t *words);

/* Whether this overlaps memory that the function uses, and that does not move. */
bool rlni_bindings_overlap(const rlni_graph_bindings *bindings, rlni_span span);

/* After RLNI_INVALID, says what the launch would have said. */
void rlni_bindings_explain(const rlni_graph_bindings *bindings, const uint64_t *words,
                           const rlni_trace *trace, char *out_text, size_t capacity);

RLNI_INLINE void rlni_bound_value_write(rlni_bound_value *self, uint64_t value) {
  if (value == self->written) return;
  self->written = value;
  for (const rlni_bound_word *each = self->begin, *end = self->end; each != end; each++) {
    *each->word = value + each->offset;
  }
}

/* Binds a graph whose launches are about to be made by this thread. */
RLNI_INLINE void rlni_bindings_write(const rlni_graph_bindings *self) {
  for (size_t i = 0; i < self->values.count; i++) {
    rlni_bound_value_write(&self->values.items[i], *self->values.items[i].value);
  }
}

/* These come before and after the launches on `stream`, in any case. The device is open. */
rln_status rlni_bindings_begin(rlni_graph_bindings *bindings, const rlni_backend *backend,
                               rln_stream stream);
rln_status rlni_bindings_end(const rlni_graph_bindings *bindings, const rlni_backend *backend,
                             rln_stream stream);

/* Accepts NULL. */
void rlni_bindings_free(rlni_graph_bindings *bindings);
size_t rlni_bindings_bytes(const rlni_graph_bindings *bindings);

#endif
