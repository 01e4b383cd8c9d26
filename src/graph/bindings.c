#include "graph/bindings.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/dtype.h"

enum { FEW_TENSORS = 8 }; /* which are quicker to compare in pairs than to sort */

RLNI_INLINE rlni_span span_of(const rlni_moving_tensor *tensor) {
  const uintptr_t begin = tensor->address + tensor->offset;
  return (rlni_span){begin, begin + tensor->size};
}

RLNI_INLINE bool overlaps_fixed(const rlni_graph_bindings *self, rlni_span span) {
  size_t low = 0, high = self->fixed.count;
  while (low < high) {
    const rlni_span *middle = &self->fixed.items[(low + high) / 2];
    if (middle->end <= span.begin) {
      low = (low + high) / 2 + 1;
    } else if (span.end <= middle->begin) {
      high = (low + high) / 2;
    } else {
      return true;
    }
  }
  return false;
}

bool rlni_bindings_overlap(const rlni_graph_bindings *self, rlni_span span) {
  return overlaps_fixed(self, span);
}

RLNI_NOINLINE static bool many_overlap(const rlni_graph_bindings *self) {
  rlni_span *spans = (rlni_span *)self->scratch.items;
  for (size_t i = 0; i < self->tensors.count; i++) spans[i] = span_of(&self->tensors.items[i]);
  qsort(spans, self->tensors.count, sizeof *spans, rlni_span_order);
  for (size_t i = 1; i < self->tensors.count; i++) {
    if (spans[i].begin < spans[i - 1].end) return true;
  }
  return false;
}

RLNI_INLINE bool overlap_each_other(const rlni_graph_bindings *self) {
  const size_t count = self->tensors.count;
  if (RLNI_UNLIKELY(count > FEW_TENSORS)) return many_overlap(self);
  for (size_t i = 1; i < count; i++) {
    const rlni_span span = span_of(&self->tensors.items[i]);
    for (size_t j = 0; j < i; j++) {
      const rlni_span other = span_of(&self->tensors.items[j]);
      if (RLNI_UNLIKELY((span.begin < other.end) & (other.begin < span.end))) return true;
    }
  }
  return false;
}

RLNI_INLINE rlni_fit fit_tensors(rlni_graph_bindings *self, const uint64_t *words) {
  rlni_fit fit = RLNI_FITS;
  for (size_t i = 0; i < self->tensors.count; i++) {
    rlni_moving_tensor *each = &self->tensors.items[i];
    each->address = words[each->at];
    const uint64_t moved = each->address ^ each->recorded;
    if (RLNI_UNLIKELY(moved && overlaps_fixed(self, span_of(each)))) return RLNI_NEEDS_ADDRESSES;
    if (RLNI_UNLIKELY(moved & each->kept_bits) && fit != RLNI_NEEDS_RECORDING) {
      fit = each->kept_bits == RLNI_UNPROVEN ? RLNI_NEEDS_RECORDING : RLNI_INVALID;
    }
  }
  return overlap_each_other(self) ? RLNI_OTHER_CALL : fit;
}

RLNI_HOT rlni_fit rlni_bindings_fit(rlni_graph_bindings *self, const uint64_t *words) {
  uint64_t differences = 0;
  const rlni_call_word *call = self->call.items;
  for (size_t i = 0, count = self->call.count; i < count; i++) {
    differences |= (words[i] ^ call[i].recorded) & call[i].compared_bits;
  }
  for (size_t i = 0; RLNI_UNLIKELY(i < self->overlaps.count); i++) {
    const rlni_overlap *each = &self->overlaps.items[i];
    differences |= (words[each->at] - words[each->first]) ^ each->distance;
  }
  if (RLNI_UNLIKELY(differences)) return RLNI_OTHER_CALL;
  const rlni_fit fit = fit_tensors(self, words);
  if (fit != RLNI_FITS || !self->expressions.count) return fit;
  const uint32_t failed = rlni_expressions_evaluate(&self->expressions, words);
  if (RLNI_LIKELY(!failed)) return RLNI_FITS;
  return self->expressions.items[failed - 1].operation == RLNI_CONVERT ? RLNI_INVALID
                                                                       : RLNI_NEEDS_VALUES;
}

void rlni_bindings_explain(const rlni_graph_bindings *self, const uint64_t *words,
                           const rlni_trace *trace, char *out_text, size_t capacity) {
  for (size_t i = 0; i < self->tensors.count; i++) {
    const rlni_moving_tensor *each = &self->tensors.items[i];
    if (!((each->address ^ each->recorded) & each->kept_bits)) continue;
    snprintf(out_text, capacity, "%s: argument %u is not aligned for its type",
             rlni_trace_name(trace, each->launch).text, each->position);
    return;
  }
  const rlni_expression *failed =
      &self->expressions.items[rlni_expressions_evaluate(&self->expressions, words) - 1];
  rlni_launch_name name = {"the call"};
  if (failed->launch < trace->launches.count) name = rlni_trace_name(trace, failed->launch);
  snprintf(out_text, capacity, "%s: argument %u is %" PRId64 ", out of range for %s", name.text,
           failed->position, failed->value.integer, rlni_dtype_name(failed->dtype).text);
}

/* Takes the bindings' address, and then a word for each value. */
static void write_on_worker(void *args) {
  const uint64_t *words = args;
  const rlni_graph_bindings *self = (const rlni_graph_bindings *)(uintptr_t)words[0];
  for (size_t i = 0; i < self->values.count; i++) {
    rlni_bound_value_write(&self->values.items[i], words[i + 1]);
  }
}

/* Earlier replays may still be waiting on the stream, so the values have to wait behind them. */
static rln_status write_in_order(rlni_graph_bindings *self, const rlni_backend *backend,
                                 rln_stream stream) {
  uint64_t *words = self->scratch.items;
  words[0] = (uintptr_t)self;
  for (size_t i = 0; i < self->values.count; i++) words[i + 1] = *self->values.items[i].value;
  const size_t size = (self->values.count + 1) * sizeof *words;
  return backend->run_host(stream, &(rlni_host_launch){write_on_worker, words, size, .keep = NULL});
}

static rln_status copy_tensors(const rlni_graph_bindings *self, const rlni_backend *backend,
                               rln_stream stream, bool inward) {
  for (size_t i = 0; i < self->tensors.count; i++) {
    const rlni_moving_tensor *each = &self->tensors.items[i];
    if (!each->buffer || !(inward || each->is_written)) continue;
    void *memory = (void *)span_of(each).begin;
    const rlni_copy copy = {inward ? each->buffer : memory,
                            inward ? memory : each->buffer,
                            each->size,
                            1,
                            each->size,
                            each->size,
                            0,
                            0};
    RLNI_TRY(backend->copy(stream, &copy));
  }
  return RLN_OK;
}

rln_status rlni_bindings_begin(rlni_graph_bindings *self, const rlni_backend *backend,
                               rln_stream stream) {
  if (stream && backend->run_host) return write_in_order(self, backend, stream);
  rlni_bindings_write(self);
  if (!self->uses_stream) return RLN_OK;
  for (size_t i = 0; i < self->expressions.count; i++) {
    const rlni_expression *each = &self->expressions.items[i];
    if (!each->element) continue;
    const rlni_fill fill = {each->element, each->value.bits, each->dtype.bits / 8, 1, 0};
    RLNI_TRY(backend->fill(stream, &fill));
  }
  return copy_tensors(self, backend, stream, true);
}

rln_status rlni_bindings_end(const rlni_graph_bindings *self, const rlni_backend *backend,
                             rln_stream stream) {
  return self->uses_stream ? copy_tensors(self, backend, stream, false) : RLN_OK;
}

#define VECTORS(X) \
  X(call) X(tensors) X(overlaps) X(fixed) X(expressions) X(results) X(values) X(words) X(scratch)

void rlni_bindings_free(rlni_graph_bindings *self) {
  if (!self) return;
#define FREE(name) free(self->name.items);
  VECTORS(FREE)
  free(self);
}

size_t rlni_bindings_bytes(const rlni_graph_bindings *self) {
#define BYTES(name) \
  +self->name.capacity * sizeof *self->name.items /* NOLINT(*-macro-parentheses) */
  return sizeof *self VECTORS(BYTES);
}
