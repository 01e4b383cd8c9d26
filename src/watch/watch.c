#include "watch/watch.h"

#include <stdlib.h>

#include "base/error.h"

enum {
  HASHED_WHOLE = 4 << 20, /* a larger buffer is sampled */
  SAMPLES = 4096,
  SAMPLE_SIZE = 64,
  BUDGET = 1 << 29, /* bytes hashed in one run */
  PATTERN_LIMIT = 64 << 20
};
enum { USED = 8 };      /* beside RLNI_NEW_*, on a temporary */
enum { IN_FLIGHT = 1 }; /* on hashed memory that a worker may be writing */

_Atomic uint32_t rlni_watched_runs;
_Atomic uint64_t rlni_kernels_elsewhere;

static unsigned char *bytes_at(uintptr_t address) {
  return (unsigned char *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Other threads may be writing, which is harmless here and allowed for in `verify`. */
__attribute__((no_sanitize("thread"))) static uint64_t contents(rlni_watch *watch,
                                                                const rlni_range *range) {
  const unsigned char *data = bytes_at(range->begin);
  const size_t size = range->end - range->begin;
  const size_t cost = size <= HASHED_WHOLE ? size + SAMPLE_SIZE : (size_t)SAMPLES * SAMPLE_SIZE * 4;
  watch->budget -= cost < watch->budget ? cost : watch->budget;
  if (size <= HASHED_WHOLE) return rlni_hash(0, data, size);
  uint64_t hash = rlni_hash(0, data + size - SAMPLE_SIZE, SAMPLE_SIZE);
  for (size_t i = 0; i < SAMPLES; i++)
    hash = rlni_hash(hash, data + size / SAMPLES * i, SAMPLE_SIZE);
  return hash;
}

static bool is_refused(const rlni_watch *watch) { return watch->verdict->state != RLNI_ACCEPTED; }

static bool is_hashing(const rlni_watch *watch) { return watch->hashes && !is_refused(watch); }

static void verify(rlni_watch *watch, const rlni_range *range) {
  if ((range->flags & IN_FLIGHT) || is_refused(watch) || contents(watch, range) == range->value) {
    return;
  }
  /* Next time the host may write what is already there, and then the hash would not change. */
  const bool permanent = watch->kernels_elsewhere == rlni_kernels_elsewhere;
  const rlni_range *argument = rlni_ranges_find(&watch->arguments, range->begin, range->end);
  rlni_verdict_refuse(
      watch->verdict, RLN_REASON_HOST_CODE, "host code wrote to %s, and only kernels are replayed",
      argument ? (const char *)bytes_at(argument->value) : "a buffer that a kernel uses");
  watch->verdict->refusal.permanent = permanent;
}

static void rehash(rlni_watch *watch, rlni_range *range) {
  if (!(range->flags & IN_FLIGHT)) range->value = contents(watch, range);
}

/* Visits the hashed ranges within [begin, end). The recursion is as deep as the tree. */
static void visit(rlni_watch *watch, uintptr_t begin, uintptr_t end, bool verifies) {
  for (rlni_range *range; (range = rlni_ranges_find(&watch->hashed, begin, end));) {
    if (verifies) {
      verify(watch, range);
    } else {
      rehash(watch, range);
    }
    visit(watch, begin, range->begin, verifies);
    begin = range->end;
  }
}

static rlni_range *start_hashing(rlni_watch *watch, rlni_span span) {
  if (span.begin == span.end) return NULL;
  rlni_range *range =
      rlni_ranges_add(&watch->hashed, (rlni_range){span.begin, span.end, 0, 0}, true);
  if (!range) rlni_verdict_fail(watch->verdict);
  return range;
}

void rlni_watch_begin(rlni_watch *watch, bool hashes, const rlni_footprint *warm_up) {
  rlni_watched_runs++;
  watch->looks_for_host_code = true;
  watch->hashes = hashes;
  watch->budget = BUDGET;
  watch->kernels_elsewhere = rlni_kernels_elsewhere;
  for (size_t i = 0; warm_up && i < warm_up->outside.count; i++) {
    const rlni_range *range = &warm_up->outside.items[i];
    if (is_hashing(watch)) start_hashing(watch, (rlni_span){range->begin, range->end});
  }
}

void rlni_watch_argument(rlni_watch *watch, rlni_span span, bool on_host, const char *name,
                         size_t group) {
  char *copy = RLNI_RESERVE(watch->run_holds, 1) ? strdup(name) : NULL;
  if (copy) {
    watch->run_holds.items[watch->run_holds.count++] = (rlni_hold){copy, free};
  } else {
    (void)rlni_out_of_memory();
  }
  const rlni_range range = {span.begin, span.end, (uintptr_t)copy,
                            span.begin == span.end ? 0 : (uint32_t)group};
  if (!copy || !rlni_ranges_add(&watch->arguments, range, true)) rlni_verdict_fail(watch->verdict);
  if (on_host && is_hashing(watch)) start_hashing(watch, span);
}

void rlni_watch_keep(rlni_watch *watch, rlni_holds *holds, rln_object *object) {
  if (!rlni_holds_retain(holds, object)) rlni_verdict_fail(watch->verdict);
}

static unsigned char pattern_at(size_t offset) { return (unsigned char)(0xa7 ^ (offset * 37)); }

static size_t patterned_size(const rlni_range *range) {
  return range->end - range->begin < PATTERN_LIMIT ? range->end - range->begin : PATTERN_LIMIT;
}

void rlni_watch_new(rlni_watch *watch, rlni_span span, unsigned flags) {
  if (is_refused(watch) || span.begin == span.end) return;
  const rlni_range range = {span.begin, span.end, 0, flags};
  if (!rlni_ranges_add(&watch->footprint->temporaries, range, false))
    rlni_verdict_fail(watch->verdict);
  if (!watch->looks_for_host_code || !(flags & RLNI_NEW_BLANK)) return;
  unsigned char *data = bytes_at(span.begin);
  for (size_t i = 0, size = patterned_size(&range); i < size; i++) data[i] = pattern_at(i);
}

static bool is_blank(const rlni_range *range) {
  const unsigned char *data = bytes_at(range->begin);
  unsigned char differs = !(range->flags & RLNI_NEW_BLANK);
  for (size_t i = 0, size = patterned_size(range); i < size && !differs; i++) {
    differs = data[i] ^ pattern_at(i);
  }
  return !differs;
}

static rlni_range *containing(const rlni_ranges *ranges, rlni_span span) {
  rlni_range *range = rlni_ranges_find(ranges, span.begin, span.begin + 1);
  return range && range->end >= span.end ? range : NULL;
}

rlni_memory_kind rlni_watch_classify(const rlni_watch *watch, rlni_span span) {
  if (containing(&watch->arguments, span)) return RLNI_MEMORY_ARGUMENT;
  const rlni_range *temporary = containing(&watch->footprint->temporaries, span);
  if (!temporary) return RLNI_MEMORY_OUTSIDE;
  return temporary->flags & USED ? RLNI_MEMORY_TEMPORARY : RLNI_MEMORY_UNUSED;
}

/* Names a temporary by when it was first used, which is the same from run to run. */
static uint64_t use_temporary(rlni_watch *watch, uint32_t position, rlni_span span) {
  rlni_footprint *footprint = watch->footprint;
  rlni_range *range = containing(&footprint->temporaries, span);
  if (!(range->flags & USED)) {
    range->flags |= USED;
    range->value = ++watch->temporaries_used;
    if (!(range->flags & RLNI_NEW_COUNTED)) footprint->bytes += range->end - range->begin;
    /* A warm-up may be filling a table that it keeps, so only a recording is checked. */
    if (watch->looks_for_host_code && watch->recording && (range->flags & RLNI_NEW_ON_HOST) &&
        !footprint->trace.incomplete && !is_blank(range)) {
      const size_t launches = footprint->trace.launches.count;
      rlni_launch_name user = {"the function"};
      if (launches) user = rlni_trace_name(&footprint->trace, launches - 1);
      rlni_verdict_refuse(
          watch->verdict, RLN_REASON_HOST_CODE,
          "host code computed argument %u of %s, and only kernels are replayed: start "
          "from an empty tensor, and fill it with a kernel",
          position, user.text);
    }
  }
  return range->value << 40 ^ (span.begin - range->begin);
}

/* Names an address by its place in an argument, which is the same wherever that argument is. */
static uint64_t name_in_argument(const rlni_watch *watch, rlni_span span) {
  const rlni_range *range = span.begin == span.end ? NULL : containing(&watch->arguments, span);
  if (!range) return 0;
  return RLNI_NAME_OF_ARGUMENT | (uint64_t)range->flags << 44 | (span.begin - range->begin);
}

void rlni_watch_guarded(rlni_watch *watch, rlni_span span) {
  rlni_uses_add_guarded(&watch->uses, span);
  const rlni_range range = {span.begin, span.end, 0, 0};
  if (!rlni_ranges_add(&watch->guarded, range, true)) rlni_verdict_fail(watch->verdict);
}

bool rlni_watch_must_keep(const rlni_watch *watch, rlni_span span) {
  return !containing(&watch->guarded, span) &&
         rlni_watch_classify(watch, span) == RLNI_MEMORY_OUTSIDE;
}

rlni_memory_kind rlni_watch_use(rlni_watch *watch, uint32_t position, rlni_span span, bool on_host,
                                rln_object *owner) {
  const rlni_memory_kind kind = rlni_watch_classify(watch, span);
  if (is_refused(watch)) return kind;
  rlni_footprint *footprint = watch->footprint;
  const bool temporary = kind >= RLNI_MEMORY_TEMPORARY;
  const bool must_keep = rlni_watch_must_keep(watch, span);
  const uint64_t name =
      temporary ? use_temporary(watch, position, span) : name_in_argument(watch, span);
  if (!temporary) rlni_uses_add(&watch->uses, span, 0);
  const uint64_t address = span.begin == span.end ? 0 : span.begin;
  rlni_trace_add_argument(&footprint->trace,
                          (rlni_trace_argument){address, name, position, RLNI_TRACE_ADDRESS});
  /* A warm-up lets its temporaries be freed, so it cannot hash them. The capture will. */
  if (temporary && !watch->recording) return kind;
  /* A warm-up holds the outside memory that it used until the capture. So if the host makes such
   * memory anew for each run, its address differs and the comparison of the two runs sees it. */
  if (kind != RLNI_MEMORY_ARGUMENT) {
    const bool only_for_the_run = !temporary && !must_keep;
    rlni_watch_keep(watch, only_for_the_run ? &watch->run_holds : &footprint->holds, owner);
  }
  if (!on_host || !is_hashing(watch) || (!owner && kind != RLNI_MEMORY_ARGUMENT)) return kind;
  const rlni_range *known = containing(&watch->hashed, span);
  visit(watch, span.begin, span.end, true);
  rlni_range *range = known ? NULL : start_hashing(watch, span);
  if (range) rehash(watch, range);
  if (range && must_keep && !watch->recording &&
      !RLNI_PUSH(footprint->outside, (rlni_range){span.begin, span.end, 0, 0})) {
    rlni_verdict_fail(watch->verdict);
  }
  watch->hashes = watch->budget != 0;
  return kind;
}

static uint64_t layout_digest(const rln_tensor *tensor) {
  const size_t size = (size_t)tensor->ndim * sizeof *tensor->shape;
  const uint64_t digest = rlni_hash(rlni_dtype_word(tensor->dtype), tensor->shape, size);
  return rlni_tensor_is_contiguous(tensor) ? digest : rlni_hash(digest, tensor->strides, size);
}

void rlni_watch_tensor(rlni_watch *watch, uint32_t position, const rln_tensor *tensor,
                       rln_object *owner) {
  rlni_watch_use(watch, position, rlni_tensor_span(tensor), rlni_is_host(tensor->device), owner);
  rlni_watch_scalar(watch, position, RLNI_TRACE_LAYOUT, layout_digest(tensor));
}

void rlni_watch_scalar(rlni_watch *watch, uint32_t position, rlni_trace_kind kind, uint64_t bits) {
  if (is_refused(watch)) return;
  uint64_t name = 0;
  if (kind == RLNI_TRACE_ADDRESS &&
      !(name = name_in_argument(watch, (rlni_span){bits, bits + 1}))) {
    name = rlni_ranges_find(&watch->footprint->temporaries, bits, bits + 1) != NULL;
  }
  rlni_trace_add_argument(&watch->footprint->trace,
                          (rlni_trace_argument){bits, name, position, kind});
}

void rlni_watch_dynamic(rlni_watch *watch, uint32_t position, rlni_trace_kind kind, uint64_t bits,
                        uint32_t conversion) {
  const uint64_t digest = watch->uses.expressions.items[conversion - 1].digest;
  const rlni_trace_argument argument = {bits, RLNI_NAME_OF_EXPRESSION | digest >> 2, position,
                                        kind};
  if (!is_refused(watch)) rlni_trace_add_argument(&watch->footprint->trace, argument);
}

void rlni_watch_forbid_writes(rlni_watch *watch, rlni_span span) {
  const rlni_range range = {span.begin, span.end, 0, 0};
  if (!rlni_ranges_add(&watch->copied_by_breaks, range, true)) rlni_verdict_fail(watch->verdict);
}

static void check_write(rlni_watch *watch, rlni_span span) {
  if (is_refused(watch) || !rlni_ranges_find(&watch->copied_by_breaks, span.begin, span.end))
    return;
  rlni_verdict_refuse(watch->verdict, RLN_REASON_GRAPH_BREAK,
                      "a kernel may write to memory that a graph break returned, and a replay "
                      "would use a copy of it");
  watch->verdict->refusal.mild = true;
}

void rlni_watch_written(rlni_watch *watch, rlni_span span, bool queued) {
  check_write(watch, span);
  if (!is_hashing(watch)) return;
  rlni_range *range = rlni_ranges_find(&watch->hashed, span.begin, span.end);
  if (range && queued) range->flags |= IN_FLIGHT;
  if (range) rehash(watch, range);
}

void rlni_watch_pause(rlni_watch *watch) {
  if (is_hashing(watch)) visit(watch, 0, UINTPTR_MAX, true);
}

void rlni_watch_resume(rlni_watch *watch) {
  if (!watch->budget) watch->hashes = false;
  if (is_hashing(watch)) visit(watch, 0, UINTPTR_MAX, false);
}

void rlni_watch_stop_hashing(rlni_watch *watch) {
  check_write(watch, (rlni_span){0, UINTPTR_MAX});
  rlni_watch_pause(watch);
  watch->hashes = false;
}

void rlni_watch_lose_track(rlni_watch *watch) {
  watch->uses.pins_all = true;
  rlni_watch_stop_hashing(watch);
}

void rlni_watch_end(rlni_watch *watch) {
  if (watch->looks_for_host_code) rlni_watched_runs--;
  watch->looks_for_host_code = watch->hashes = false;
  rlni_ranges_clear(&watch->arguments);
  rlni_ranges_clear(&watch->guarded);
  rlni_ranges_clear(&watch->hashed);
  rlni_ranges_clear(&watch->copied_by_breaks);
  memset((void *)watch->descriptions, 0, sizeof watch->descriptions);
  rlni_holds_drop(&watch->run_holds);
}

void rlni_footprint_clear(rlni_footprint *footprint) {
  rlni_holds_drop(&footprint->holds);
  rlni_trace_clear(&footprint->trace);
  rlni_ranges_clear(&footprint->temporaries);
  free(footprint->outside.items);
}
