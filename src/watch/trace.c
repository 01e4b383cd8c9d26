#include "watch/trace.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_NAME = INT32_MAX };

void rlni_trace_add_launch(rlni_trace *trace, const char *name, const void *identity) {
  const size_t size = name ? strlen(name) + 1 : 0;
  trace->incomplete |= !RLNI_RESERVE(trace->names, size) || !RLNI_RESERVE(trace->launches, 1);
  if (trace->incomplete) return;
  trace->launches.items[trace->launches.count++] =
      (rlni_trace_launch){identity,
                          name ? (uint32_t)trace->names.count : NO_NAME,
                          (uint32_t)trace->arguments.count,
                          0,
                          RLNI_TRACE_LAUNCH,
                          false};
  if (name) memcpy(trace->names.items + trace->names.count, name, size);
  trace->names.count += size;
}

void rlni_trace_set_role(rlni_trace *trace, rlni_trace_role role) {
  if (!trace->incomplete) trace->launches.items[trace->launches.count - 1].role = (uint8_t)role;
}

void rlni_trace_skip_body(rlni_trace *trace) {
  if (!trace->incomplete) trace->launches.items[trace->launches.count - 1].skips_body = true;
}

size_t rlni_trace_body_end(const rlni_trace *trace, size_t index) {
  for (size_t depth = 0; ++index < trace->launches.count;) {
    const rlni_trace_role role = trace->launches.items[index].role;
    if (role >= RLNI_TRACE_ELSE && !depth) break;
    depth += role == RLNI_TRACE_WHILE || role == RLNI_TRACE_IF;
    depth -= role >= RLNI_TRACE_END_WHILE;
  }
  return index;
}

void rlni_trace_add_argument(rlni_trace *trace, rlni_trace_argument argument) {
  if (trace->incomplete || !trace->launches.count) return;
  trace->incomplete = !RLNI_PUSH(trace->arguments, argument);
  if (!trace->incomplete) trace->launches.items[trace->launches.count - 1].count++;
}

void rlni_trace_add_edge(rlni_trace *trace, size_t from, size_t to) {
  trace->incomplete |= !RLNI_PUSH(trace->edges, (rlni_trace_edge){(uint32_t)from, (uint32_t)to});
}

void rlni_trace_add_bytes(rlni_trace *trace, uint32_t position, const void *bytes, size_t size,
                          const rlni_ranges *temporaries) {
  const uint32_t kind = size > 8   ? RLNI_TRACE_MEMBER
                        : size > 4 ? RLNI_TRACE_WORD64
                                   : RLNI_TRACE_WORD32;
  for (size_t offset = 0; offset < size; offset += 8) {
    uint64_t word = 0;
    memcpy(&word, (const char *)bytes + offset, size - offset < 8 ? size - offset : 8);
    const bool temporary = rlni_ranges_find(temporaries, word, word + 1) != NULL;
    rlni_trace_add_argument(trace, (rlni_trace_argument){word, temporary, position, kind});
  }
}

rlni_launch_name rlni_trace_name(const rlni_trace *trace, size_t launch) {
  const rlni_trace_launch *item = &trace->launches.items[launch];
  rlni_launch_name out;
  Dl_info symbol;
  if (item->name != NO_NAME) {
    snprintf(out.text, sizeof out.text, "%s", trace->names.items + item->name);
  } else if (dladdr(item->identity, &symbol) && symbol.dli_saddr == item->identity) {
    snprintf(out.text, sizeof out.text, "%s", symbol.dli_sname);
  } else {
    snprintf(out.text, sizeof out.text, "the function at %p", item->identity);
  }
  return out;
}

typedef struct {
  char text[64];
} value_text;

/* The fewest digits that read back as the same number. */
static value_text format_real(double value) {
  value_text out;
  const bool single = fabs(value) < 1e38 && (double)(float)value == value;
  for (int digits = 6; digits <= 17; digits++) {
    snprintf(out.text, sizeof out.text, "%.*g", digits, value);
    const double read = strtod(out.text, NULL);
    if (single ? (float)read == (float)value : read == value) break;
  }
  const size_t length = strlen(out.text);
  if (strspn(out.text, "-0123456789") == length) memcpy(out.text + length, ".0", 3);
  return out;
}

static double as_real(uint64_t bits, bool single) {
  const uint32_t low = (uint32_t)bits;
  float narrow;
  double wide;
  memcpy(&narrow, &low, sizeof narrow);
  memcpy(&wide, &bits, sizeof wide);
  return single ? narrow : wide;
}

static bool looks_real(double value) { return fabs(value) > 1e-20 && fabs(value) < 1e20; }

/* Untyped words are shown as what they look like. `other` helps to read a zero. */
static value_text format_value(const rlni_trace_argument *argument, uint64_t other) {
  value_text out;
  const uint64_t bits = argument->bits, sample = bits ? bits : other;
  const uint32_t kind = argument->kind;
  const bool untyped = kind >= RLNI_TRACE_WORD32 && kind <= RLNI_TRACE_MEMBER;
  if (argument->name && argument->name < RLNI_NAME_OF_EXPRESSION) {
    snprintf(out.text, sizeof out.text, "a temporary at 0x%" PRIx64, bits);
  } else if (kind == RLNI_TRACE_FLOAT || (untyped && looks_real(as_real(sample, false)))) {
    out = format_real(as_real(bits, false));
  } else if (untyped && sample <= UINT32_MAX && looks_real(as_real(sample, true))) {
    out = format_real(as_real(bits, true));
  } else if (kind >= RLNI_TRACE_GRID && kind <= RLNI_TRACE_OFFSET) {
    snprintf(out.text, sizeof out.text, "(%u, %u, %u)", (unsigned)(uint32_t)bits,
             (unsigned)(uint16_t)(bits >> 32), (unsigned)(bits >> 48));
  } else if (kind == RLNI_TRACE_ADDRESS || (untyped && (int64_t)bits > UINT32_MAX)) {
    snprintf(out.text, sizeof out.text, "0x%" PRIx64, bits);
  } else {
    snprintf(out.text, sizeof out.text, "%" PRId64,
             kind == RLNI_TRACE_WORD32 ? (int64_t)(int32_t)bits : (int64_t)bits);
  }
  return out;
}

typedef struct {
  const rlni_trace *was, *now;
  size_t before, after; /* the launches that are being compared */
  bool compares_structs;
  bool has_skipped; /* a body, so the temporaries may be numbered in another order */
} comparison;

/* An address that has only now come to lie in an argument is not that argument's. */
static bool same_argument(const comparison *self, const rlni_trace_argument *was,
                          const rlni_trace_argument *now) {
  if (was->kind != now->kind) return false;
  const bool are_temporaries =
      was->name && now->name && (was->name | now->name) < RLNI_NAME_OF_EXPRESSION;
  if (are_temporaries && self->has_skipped) return true;
  if (was->name && now->name) return was->name == now->name;
  return was->bits == now->bits && !(now->name & RLNI_NAME_OF_ARGUMENT);
}

static void describe_argument(const rlni_trace_argument *was, const rlni_trace_argument *now,
                              char *out, size_t capacity) {
  char what[32];
  snprintf(what, sizeof what, "argument %u", now->position);
  if (now->kind == RLNI_TRACE_GRID) snprintf(what, sizeof what, "grid size");
  if (now->kind == RLNI_TRACE_BLOCK) snprintf(what, sizeof what, "block size");
  if (now->kind == RLNI_TRACE_OFFSET) snprintf(what, sizeof what, "global offset");
  if (now->kind == RLNI_TRACE_SHARED) snprintf(what, sizeof what, "shared memory");
  if (was->kind != now->kind) {
    snprintf(out, capacity, "%s: has another type", what);
  } else if (now->kind == RLNI_TRACE_LAYOUT) {
    snprintf(out, capacity, "%s: has another shape, strides or dtype", what);
  } else if (now->kind == RLNI_TRACE_DIGEST) {
    snprintf(out, capacity, "%s: has another value", what);
  } else {
    snprintf(out, capacity, "%s: was %s, now %s", what, format_value(was, now->bits).text,
             format_value(now, was->bits).text);
  }
}

static bool same_code(const comparison *self, const rlni_trace_launch *a,
                      const rlni_trace_launch *b) {
  if (a->identity != b->identity || a->role != b->role ||
      (a->name == NO_NAME) != (b->name == NO_NAME)) {
    return false;
  }
  return a->name == NO_NAME ||
         !strcmp(self->was->names.items + a->name, self->now->names.items + b->name);
}

static bool launch_differs(const comparison *self, char *out, size_t capacity) {
  const rlni_trace *was = self->was, *now = self->now;
  const size_t index = self->after;
  const rlni_trace_launch *a = &was->launches.items[self->before], *b = &now->launches.items[index];
  if (!same_code(self, a, b)) {
    snprintf(out, capacity, "launch %zu: was %s, now %s", index + 1,
             rlni_trace_name(was, self->before).text, rlni_trace_name(now, index).text);
    return true;
  }
  char detail[192] = "";
  for (uint32_t i = 0; i < a->count && i < b->count && !*detail; i++) {
    const rlni_trace_argument *before = &was->arguments.items[a->first + i];
    const rlni_trace_argument *after = &now->arguments.items[b->first + i];
    if (!self->compares_structs && after->kind == RLNI_TRACE_MEMBER) continue;
    if (!same_argument(self, before, after))
      describe_argument(before, after, detail, sizeof detail);
  }
  if (!*detail && a->count != b->count) snprintf(detail, sizeof detail, "has other arguments");
  if (!*detail) return false;
  snprintf(out, capacity, "launch %zu (%s), %s", index + 1, rlni_trace_name(now, index).text,
           detail);
  return true;
}

bool rlni_trace_differs(const rlni_trace *was, const rlni_trace *now, bool compare_structs,
                        char *out_text, size_t capacity) {
  const size_t before = was->launches.count, after = now->launches.count;
  comparison self = {was, now, .compares_structs = compare_structs};
  for (; self.before < before && self.after < after; self.before++, self.after++) {
    if (launch_differs(&self, out_text, capacity)) return true;
    if (!was->launches.items[self.before].skips_body) continue;
    self.after = rlni_trace_body_end(now, self.after) - 1;
    self.has_skipped = true;
  }
  if (self.before < before || self.after < after) {
    const bool is_gone = self.before < before;
    const size_t index = is_gone ? self.before : self.after;
    snprintf(out_text, capacity, "launch %zu (%s) is %s: there were %zu launches, now %zu",
             index + 1, rlni_trace_name(is_gone ? was : now, index).text, is_gone ? "gone" : "new",
             before, after);
    return true;
  }
  if (was->edges.count == now->edges.count &&
      (!was->edges.count ||
       !memcmp(was->edges.items, now->edges.items, was->edges.count * sizeof *was->edges.items))) {
    return false;
  }
  snprintf(out_text, capacity, "the launches wait for each other in another order");
  return true;
}

size_t rlni_trace_bytes(const rlni_trace *trace) {
  return trace->launches.capacity * sizeof *trace->launches.items +
         trace->arguments.capacity * sizeof *trace->arguments.items + trace->names.capacity;
}

void rlni_trace_clear(rlni_trace *trace) {
  free(trace->launches.items);
  free(trace->arguments.items);
  free(trace->edges.items);
  free(trace->names.items);
  *trace = (rlni_trace){0};
}
