#include "call/bind.h"

enum { BUFFER_ALIGNMENT = 256 }; /* the most that libraries choose their kernels by */

static size_t size_of(rlni_span span) { return span.end - span.begin; }

/* Whether the tensor stands for a group that moves, and has memory. */
static bool leads(const rlni_binder *self, size_t index) {
  const rlni_call_tensor *tensor = &self->variables.tensors.items[index];
  return (self->varying.tensors & rlni_bit_of(index)) && tensor->first == index &&
         size_of(tensor->group);
}

/* The run is to use the buffer as it would the tensor, so both are the same argument to it. */
static rln_status add_buffer(rlni_binder *self, size_t index, const char *name) {
  rlni_capture *capture = self->capture;
  rlni_moved_copy copy = {self->variables.tensors.items[index].group, NULL, NULL};
  const size_t offset = copy.given.begin % BUFFER_ALIGNMENT, size = size_of(copy.given);
  if (!RLNI_RESERVE(capture->watch.uses.copies, 1)) return RLN_OUT_OF_MEMORY;
  RLNI_TRY(rln_alloc(capture->device, offset + size, &copy.buffer, &copy.owner));
  const bool is_held = rlni_holds_retain(&capture->graph->footprint.holds, copy.owner);
  rln_object_release(copy.owner);
  if (!is_held) return RLN_OUT_OF_MEMORY;
  copy.buffer = (char *)copy.buffer + offset;
  capture->watch.uses.copies.items[capture->watch.uses.copies.count++] = copy;
  const rlni_span span = {(uintptr_t)copy.buffer, (uintptr_t)copy.buffer + size};
  rlni_watch_argument(&capture->watch, span, false, name, index);
  rlni_watch_new(&capture->watch, span, RLNI_NEW_COUNTED); /* so that check mode allows for it */
  capture->graph->footprint.bytes += offset + size;
  return RLN_OK;
}

static rln_status declare_tensor(rlni_binder *self, const rlni_parameters *parameters,
                                 const rlni_reader *reader, size_t index) {
  rlni_capture *capture = self->capture;
  const rlni_call_tensor *tensor = &self->variables.tensors.items[index];
  const rlni_argument_name name = rlni_argument_name_of(parameters, reader);
  rlni_watch_argument(&capture->watch, tensor->span,
                      rlni_is_host(rlni_reader_tensor(reader).device), name.text, tensor->first);
  const bool is_copied =
      (capture->mode & RLNI_RECORD) && !capture->backend->patches_launches && leads(self, index);
  return is_copied ? add_buffer(self, index, name.text) : RLN_OK;
}

rln_status rlni_binder_begin(rlni_binder *self, const rlni_parameters *parameters,
                             bool follows_uses) {
  const rln_call *key = self->key;
  rlni_capture *capture = self->capture;
  rlni_uses *uses = &capture->watch.uses;
  if (!(key->flags & RLNI_CALL_TYPED)) return RLN_OK;
  RLNI_TRY(rlni_variables_find(&self->variables, parameters, key));
  if (follows_uses) {
    uses->verdict = &capture->verdict;
    if (!RLNI_RESERVE(capture->graph->call, key->word_count + 1)) return RLN_OUT_OF_MEMORY;
    memcpy(capture->graph->call.items, key->words, key->word_count * sizeof *key->words);
    capture->graph->call.count = key->word_count;
  }
  size_t tensors = 0;
  for (rlni_reader reader = rlni_reader_of(key->words, key->word_count);
       rlni_reader_next(&reader);) {
    if (reader.kind == RLNI_TENSOR) RLNI_TRY(declare_tensor(self, parameters, &reader, tensors++));
    if (rlni_reader_is_dynamic(&reader) &&
        !rlni_expression_input(&uses->expressions, (uint32_t)reader.at + 1,
                               rlni_bit_of(uses->expressions.count), reader.kind == RLNI_REAL,
                               (rlni_number){.bits = rlni_reader_scalar(&reader)})) {
      return RLN_OUT_OF_MEMORY;
    }
  }
  return RLN_OK;
}

bool rlni_binder_describe_look(const rlni_binder *self, const rlni_parameters *parameters,
                               rlni_refusal *out_refusal) {
  const rlni_uses *uses = &self->capture->watch.uses;
  if (!uses->looked_at) return false;
  const uint32_t at = self->variables.scalars.items[__builtin_ctzll(uses->first_looked_at)];
  rlni_reader reader = rlni_reader_of(self->key->words, self->key->word_count);
  while (rlni_reader_next(&reader) && reader.end <= at) continue;
  rlni_refusal_set(out_refusal, RLN_REASON_VALUE_NEEDED,
                   "%s is dynamic, but its value is needed by %.200s, so that value is in the key",
                   rlni_argument_name_of(parameters, &reader).text, uses->look.text);
  memcpy(out_refusal->note, uses->look.note, sizeof out_refusal->note);
  return true;
}

void rlni_binder_clear(rlni_binder *self) {
  rlni_variables_clear(&self->variables);
  rlni_uses_clear(&self->capture->watch.uses);
}

static bool is_written(const rlni_uses *uses, rlni_span span) {
  const rlni_range *range = rlni_ranges_find(&uses->used, span.begin, span.end);
  return range && ((range->flags & RLNI_USE_WRITES) ||
                   is_written(uses, (rlni_span){span.begin, range->begin}) ||
                   is_written(uses, (rlni_span){range->end, span.end}));
}

/* Copying a tensor back would also overwrite its gaps, which may be in use elsewhere. */
static bool can_be_copied(const rlni_uses *uses, const rlni_call_tensor *tensor, rlni_span used) {
  return size_of(tensor->group) <= RLNI_MAX_MOVED_COPY &&
         rlni_ranges_find(&uses->copyable, tensor->span.begin, tensor->span.end) &&
         (tensor->is_dense || !is_written(uses, used));
}

static rlni_span buffer_span(const rlni_moved_copy *copy) {
  return (rlni_span){(uintptr_t)copy->buffer, (uintptr_t)copy->buffer + size_of(copy->given)};
}

/* Whether the recording went past the buffer, to the caller's own memory. The driver is asked too,
 * since compiled code launches kernels that no front end sees. */
static bool bypasses(const rlni_uses *uses, const rlni_trace *launched, rlni_span given) {
  for (size_t i = 0; i < launched->arguments.count; i++) {
    const rlni_trace_argument *each = &launched->arguments.items[i];
    const bool may_be_address = each->kind == RLNI_TRACE_WORD64 || each->kind == RLNI_TRACE_ADDRESS;
    if (may_be_address && each->bits >= given.begin && each->bits < given.end) return true;
  }
  return rlni_ranges_find(&uses->used, given.begin, given.end) != NULL;
}

static uint64_t find_pinned(const rlni_binder *self) {
  const rlni_capture *capture = self->capture;
  const rlni_uses *uses = &capture->watch.uses;
  rlni_trace scratch = {0};
  const rlni_trace *launched = &scratch;
  const bool is_unknown = capture->watch.uses.copies.count &&
                          rlni_graph_describe(capture->graph, &scratch, &launched) != RLN_OK;
  uint64_t pinned = 0;
  for (size_t i = 0, copies = 0; i < self->variables.tensors.count; i++) {
    const rlni_call_tensor *tensor = &self->variables.tensors.items[i];
    bool stays = rlni_uses_pins(uses, tensor->group);
    if (!capture->backend->patches_launches && size_of(tensor->span)) {
      const rlni_moved_copy *copy = capture->watch.uses.copies.count && leads(self, i)
                                        ? &capture->watch.uses.copies.items[copies++]
                                        : NULL;
      const rlni_span used = copy ? buffer_span(copy) : tensor->group;
      stays = stays || !can_be_copied(uses, tensor, used) || rlni_uses_pins(uses, used) ||
              (copy && (is_unknown || bypasses(uses, launched, tensor->group)));
    }
    if (stays) pinned |= rlni_bit_of(i);
  }
  rlni_trace_clear(&scratch);
  return pinned;
}

/* Lists, in order, the ranges within [begin, end). The recursion is as deep as the tree. */
static bool list_ranges(const rlni_ranges *ranges, uintptr_t begin, uintptr_t end,
                        const rlni_ranges *moving, rlni_graph_bindings *out) {
  for (const rlni_range *range; (range = rlni_ranges_find(ranges, begin, end));) {
    const rlni_range *tensor = rlni_ranges_find(moving, range->begin, range->end);
    const bool is_fixed = !tensor || range->begin < tensor->begin || range->end > tensor->end;
    if (!list_ranges(ranges, begin, range->begin, moving, out) ||
        (is_fixed && !RLNI_PUSH(out->fixed, (rlni_span){range->begin, range->end}))) {
      return false;
    }
    begin = range->end;
  }
  return true;
}

/* Each range of `moving` has the index of its value. */
typedef struct {
  const rlni_binder *binder;
  rlni_graph_bindings *made;
  rlni_ranges moving;
} builder;

static bool add_value(builder *self, const uint64_t *value, rlni_span span) {
  const rlni_range range = {span.begin, span.end, self->made->values.count, 0};
  return (!size_of(span) || rlni_ranges_add(&self->moving, range, false)) &&
         RLNI_PUSH(self->made->values, (rlni_bound_value){value, *value, NULL, NULL});
}

static bool was_proven(const rlni_graph *before, uint32_t at) {
  const rlni_graph_bindings *bindings = before ? before->bindings : NULL;
  size_t low = 0, high = bindings ? bindings->tensors.count : 0;
  while (low < high) {
    const rlni_moving_tensor *middle = &bindings->tensors.items[(low + high) / 2];
    if (middle->at == at) return middle->kept_bits != RLNI_UNPROVEN;
    if (middle->at < at) {
      low = (low + high) / 2 + 1;
    } else {
      high = (low + high) / 2;
    }
  }
  return false;
}

static bool has_moved(const rlni_binder *self, const rlni_graph *before, uint32_t at) {
  return before && before->call.count == self->key->word_count &&
         before->call.items[at] != self->key->words[at];
}

static bool add_tensors(builder *self, const rlni_graph *before) {
  const rlni_binder *binder = self->binder;
  rlni_capture *capture = binder->capture;
  rlni_graph_bindings *made = self->made;
  const uint64_t *words = binder->key->words;
  const rlni_call_tensor *tensors = binder->variables.tensors.items;
  if (!RLNI_RESERVE(made->tensors, binder->variables.tensors.count)) return false;
  for (size_t i = 0; i < binder->variables.tensors.count; i++) {
    const rlni_call_tensor *each = &tensors[i];
    const uint32_t at = each->at, first = tensors[each->first].at;
    if (!(binder->varying.tensors & rlni_bit_of(i))) {
      rlni_uses_add(&capture->watch.uses, each->span, 0);
      continue;
    }
    made->call.items[at].compared_bits = 0;
    if (at != first &&
        !RLNI_PUSH(made->overlaps, (rlni_overlap){at, first, words[at] - words[first]}))
      return false;
    if (!leads(binder, i)) continue;
    const rlni_moved_copy *copy = capture->watch.uses.copies.count
                                      ? &capture->watch.uses.copies.items[made->tensors.count]
                                      : NULL;
    const bool is_proven = copy || has_moved(binder, before, at) || was_proven(before, at);
    rlni_moving_tensor *tensor = &made->tensors.items[made->tensors.count++];
    *tensor = (rlni_moving_tensor){
        words[at],
        words[at],
        is_proven ? 0 : RLNI_UNPROVEN,
        each->group.begin - words[at],
        size_of(each->group),
        at,
        .is_written = copy && is_written(&capture->watch.uses, buffer_span(copy)),
        .buffer = copy ? copy->buffer : NULL};
    made->uses_stream |= copy != NULL;
    if (!add_value(self, &tensor->address, each->group)) return false;
  }
  return true;
}

static bool add_results(builder *self) {
  const rlni_uses *uses = &self->binder->capture->watch.uses;
  rlni_graph_bindings *made = self->made;
  if (!RLNI_RESERVE(made->results, uses->results.count)) return false;
  for (size_t i = 0; i < uses->results.count; i++) {
    made->results.items[made->results.count++] = uses->results.items[i].begin;
    if (!add_value(self, &made->results.items[i], uses->results.items[i])) return false;
  }
  return true;
}

/* The value of each conversion is found by its `conversion`, which has no other use by now. */
static bool add_scalars(builder *self) {
  const rlni_binder *binder = self->binder;
  rlni_graph_bindings *made = self->made;
  for (size_t i = 0; i < binder->variables.scalars.count; i++) {
    if (!(binder->varying.scalars & rlni_bit_of(i))) continue;
    made->call.items[binder->variables.scalars.items[i]].compared_bits = 0;
  }
  made->expressions = binder->capture->watch.uses.expressions;
  binder->capture->watch.uses.expressions = (rlni_expressions){0};
  for (size_t i = 0; i < made->expressions.count; i++) {
    rlni_expression *each = &made->expressions.items[i];
    if (each->operation != RLNI_CONVERT) continue;
    each->conversion = (uint32_t)made->values.count;
    /* An element in host memory is written as any other bound word is. */
    made->uses_stream |= each->element && !rlni_is_host(binder->capture->device);
    if (!add_value(self, &each->value.bits, (rlni_span){0, 0})) return false;
  }
  return true;
}

/* The index of the value that a patch holds, or SIZE_MAX if it holds one that never changes. */
static size_t value_of(const builder *self, const rlni_patch *patch) {
  if (patch->conversion) return self->made->expressions.items[patch->conversion - 1].conversion;
  const rlni_range *range =
      rlni_ranges_find(&self->moving, patch->span.begin, patch->span.begin + 1);
  return range && patch->span.end <= range->end ? range->value : SIZE_MAX;
}

static void keep_alignment(rlni_moving_tensor *tensor, const rlni_patch *patch) {
  if (!patch->alignment || patch->alignment - 1 <= tensor->kept_bits) return;
  tensor->kept_bits = patch->alignment - 1;
  tensor->launch = patch->launch;
  tensor->position = patch->position;
}

/* Sorts the patches by their values, with a count of each value's in `scratch`. */
static bool add_words(builder *self) {
  const rlni_uses *uses = &self->binder->capture->watch.uses;
  rlni_graph_bindings *made = self->made;
  if (!RLNI_RESERVE(made->scratch, made->values.count + made->tensors.count + 1)) return false;
  uint64_t *counts = memset(made->scratch.items, 0, made->values.count * sizeof *counts);
  size_t total = 0;
  for (size_t i = 0; i < uses->patches.count; i++) {
    const size_t index = value_of(self, &uses->patches.items[i]);
    if (index != SIZE_MAX) counts[index]++, total++;
  }
  if (!RLNI_RESERVE(made->words, total + 1)) return false;
  for (size_t i = 0; i < made->values.count; made->words.count += counts[i++]) {
    made->values.items[i].begin = made->values.items[i].end = made->words.items + made->words.count;
  }
  for (size_t i = 0; i < uses->patches.count; i++) {
    const rlni_patch *patch = &uses->patches.items[i];
    const size_t index = value_of(self, patch);
    if (index == SIZE_MAX) continue;
    rlni_bound_value *value = &made->values.items[index];
    made->words.items[value->end++ - made->words.items] =
        (rlni_bound_word){patch->word, patch->conversion ? 0 : *patch->word - value->written};
    if (index < made->tensors.count) keep_alignment(&made->tensors.items[index], patch);
  }
  return true;
}

static bool build(builder *self, const rlni_graph *before) {
  const rlni_binder *binder = self->binder;
  rlni_graph_bindings *made = self->made;
  if (!RLNI_RESERVE(made->call, binder->key->word_count)) return false;
  for (; made->call.count < binder->key->word_count; made->call.count++) {
    made->call.items[made->call.count] =
        (rlni_call_word){binder->key->words[made->call.count], UINT64_MAX};
  }
  return add_tensors(self, before) &&
         (!made->tensors.count ||
          list_ranges(&binder->capture->watch.uses.used, 0, UINTPTR_MAX, &self->moving, made)) &&
         add_results(self) && add_scalars(self) && add_words(self);
}

/* Where a tensor lies on other memory that the function uses, we cannot tell which of the two a
 * launch meant. The graph is then right only for this address. If that happens at a second address
 * too, the tensor stays in the key. */
static uint64_t find_ambiguous(const rlni_binder *self, rlni_graph_bindings *made,
                               const rlni_graph *before) {
  uint64_t pinned = 0;
  for (size_t i = 0, count = 0; i < self->variables.tensors.count; i++) {
    if (!leads(self, i)) continue;
    const rlni_span group = self->variables.tensors.items[i].group;
    rlni_moving_tensor *tensor = &made->tensors.items[count++];
    const rlni_uses *uses = &self->capture->watch.uses;
    if (!rlni_bindings_overlap(made, group) &&
        !rlni_ranges_find(&uses->guarded, group.begin, group.end)) {
      continue;
    }
    tensor->kept_bits = RLNI_UNPROVEN;
    if (tensor->buffer || has_moved(self, before, tensor->at)) pinned |= rlni_bit_of(i);
  }
  return pinned;
}

/* A break's context may have any address in it, and a result is the same object in each replay. */
static void pin_what_is_opaque(rlni_capture *capture) {
  rlni_uses *uses = &capture->watch.uses;
  const rlni_trace *trace = &capture->graph->footprint.trace;
  for (size_t i = 0; i < trace->launches.count; i++) {
    uses->pins_all |= trace->launches.items[i].role == RLNI_TRACE_BREAK;
  }
  if (!capture->graph->result) return;
  const rln_value result = rln_value_of_object(capture->graph->result);
  const rln_tensor *tensor = rlni_tensor_of(&result);
  if (tensor) rlni_uses_pin(uses, rlni_tensor_span(tensor));
  uses->pins_all |= !tensor;
}

rlni_varying rlni_binder_finish(rlni_binder *self, const rlni_graph *before) {
  rlni_capture *capture = self->capture;
  const rlni_uses *uses = &capture->watch.uses;
  if (!uses->verdict) return (rlni_varying){0, 0};
  if (!self->follows_breaks) pin_what_is_opaque(capture);
  rlni_varying pinned = {find_pinned(self), uses->looked_at};
  if (!(capture->mode & RLNI_RECORD) ||
      !(self->varying.tensors || uses->results.count || uses->expressions.count)) {
    return pinned;
  }
  builder building = {self, calloc(1, sizeof(rlni_graph_bindings)), {0}};
  capture->graph->bindings = building.made;
  if (building.made && build(&building, before)) {
    pinned.tensors |= find_ambiguous(self, building.made, before);
    capture->graph->footprint.bytes += rlni_bindings_bytes(building.made);
  } else {
    (void)rlni_out_of_memory();
    rlni_refuse_for_error(capture);
  }
  rlni_ranges_clear(&building.moving);
  return pinned;
}
