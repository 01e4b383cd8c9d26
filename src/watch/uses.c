#include "watch/uses.h"

void rlni_uses_clear(rlni_uses *uses) {
  rlni_ranges_clear(&uses->used);
  rlni_ranges_clear(&uses->guarded);
  rlni_ranges_clear(&uses->pinned);
  rlni_ranges_clear(&uses->copyable);
  free(uses->copies.items);
  free(uses->patches.items);
  free(uses->results.items);
  free(uses->expressions.items);
  free(uses->set_arguments.items);
  *uses = (rlni_uses){0};
}

static void add_range(const rlni_uses *uses, rlni_ranges *ranges, rlni_span span, uint32_t flags) {
  if (!uses->verdict || span.begin == span.end) return;
  if (!rlni_ranges_add(ranges, (rlni_range){span.begin, span.end, 0, flags}, true)) {
    rlni_verdict_fail(uses->verdict);
  }
}

void rlni_uses_add(rlni_uses *uses, rlni_span span, uint32_t flags) {
  add_range(uses, &uses->used, span, flags);
}

void rlni_uses_add_guarded(rlni_uses *uses, rlni_span span) {
  add_range(uses, &uses->guarded, span, 0);
  rlni_uses_add(uses, span, 0);
}

void rlni_uses_pin(rlni_uses *uses, rlni_span span) { add_range(uses, &uses->pinned, span, 0); }

bool rlni_uses_pins(const rlni_uses *uses, rlni_span span) {
  return uses->pins_all || rlni_ranges_find(&uses->pinned, span.begin, span.end);
}

void rlni_uses_allow_copy(rlni_uses *uses, rlni_span span) {
  add_range(uses, &uses->copyable, span, 0);
}

void rlni_uses_patch(rlni_uses *uses, rlni_patch patch) {
  if (uses->verdict && !RLNI_PUSH(uses->patches, patch)) rlni_verdict_fail(uses->verdict);
}

void rlni_uses_patch_address(rlni_uses *uses, size_t offset, rlni_span span) {
  if (!uses->recorded_args) return;
  rlni_uses_patch(uses, (rlni_patch){(uint64_t *)(uses->recorded_args + offset), .span = span});
}

void rlni_uses_look(rlni_uses *uses, uint64_t inputs, const char *what) {
  if (uses->is_repeating) return;
  const rlni_verdict *verdict = uses->verdict;
  const bool is_first = !uses->looked_at;
  uses->looked_at |= inputs;
  if (!is_first || !inputs) return;
  rlni_refusal_set(&uses->look, RLN_REASON_VALUE_NEEDED, "%s", what);
  uses->first_looked_at = inputs;
  if (!verdict->annotate) return;
  verdict->annotate(verdict->context, uses->look.reason, uses->look.note, sizeof uses->look.note);
}

uint32_t rlni_uses_convert(rlni_uses *uses, uint32_t expression, rln_dtype dtype, size_t launch,
                           uint32_t position) {
  rlni_expressions *list = &uses->expressions;
  uint32_t made = list->items[expression - 1].conversion;
  if (made && rlni_dtype_word(list->items[made - 1].dtype) == rlni_dtype_word(dtype)) return made;
  if ((made = rlni_expression_add(list, RLNI_CONVERT, dtype, expression, 0))) {
    list->items[made - 1].launch = (uint32_t)launch;
    list->items[made - 1].position = position;
  } else {
    rlni_uses_look(uses, list->items[expression - 1].inputs,
                   "a kernel's parameter of another kind");
  }
  return list->items[expression - 1].conversion = made;
}

static rlni_set_argument *find(const rlni_uses *uses, const void *kernel, uint32_t index) {
  for (size_t i = 0; i < uses->set_arguments.count; i++) {
    rlni_set_argument *each = &uses->set_arguments.items[i];
    if (each->kernel == kernel && each->index == index) return each;
  }
  return NULL;
}

void rlni_uses_set_argument(rlni_uses *uses, const void *kernel, uint32_t index,
                            uint32_t conversion) {
  rlni_set_argument *known = find(uses, kernel, index);
  if (known) {
    known->conversion = conversion;
  } else if (conversion &&
             !RLNI_PUSH(uses->set_arguments, (rlni_set_argument){kernel, index, conversion})) {
    rlni_verdict_fail(uses->verdict);
  }
}

uint32_t rlni_uses_find_argument(const rlni_uses *uses, const void *kernel, uint32_t index) {
  const rlni_set_argument *known = find(uses, kernel, index);
  return known ? known->conversion : 0;
}
