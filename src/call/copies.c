#include "call/copies.h"

#include "graph/transfer.h"
#include "stream/table.h"

enum { KEPT_SNAPSHOT_BYTES = 1 << 16 };
static const size_t NOT_COPIED = SIZE_MAX;

static rlni_copied_list list_of(const rlni_copies *self) {
  return (rlni_copied_list){self->items.items, self->items.count, self->stream};
}

static const char *name_of(const rlni_copies *self, const rlni_copied *item) {
  const char *name = self->parameters->items[item->parameter].name;
  return name ? name : "";
}

RLNI_COLD static rln_status not_a_tensor(const rlni_copies *self, const rlni_reader *reader) {
  static const char *const NAMES[] = {[RLNI_WORD] = "a word",
                                      [RLNI_INTEGER] = "int",
                                      [RLNI_REAL] = "float",
                                      [RLNI_IDENTITY] = "an object of another kind",
                                      [RLNI_BYTES] = "text"};
  return rlni_fail(RLN_TYPE_MISMATCH,
                   "%s is copied, so it must be a tensor, or a list, tuple or dict of them, not %s",
                   rlni_argument_name_of(self->parameters, reader).text, NAMES[reader->kind]);
}

/* The tensor's shape and strides are about to be overwritten in the call, so they are saved. */
static void add_item(rlni_copies *self, const rlni_reader *reader, const rln_tensor *tensor,
                     size_t parameter) {
  const size_t ndim = (size_t)tensor->ndim;
  int64_t *extents = self->extents.items + self->extents.count;
  self->extents.count += 4 * ndim;
  for (size_t i = 0; i < ndim; i++) {
    extents[i] = extents[2 * ndim + i] = tensor->shape[i];
    extents[ndim + i] = tensor->strides[i];
  }
  rlni_copied *item = &self->items.items[self->items.count++];
  *item = (rlni_copied){.at = reader->at,
                        .given = *tensor,
                        .buffer = *tensor,
                        .read_only = rlni_reader_is_read_only(reader),
                        .parameter = parameter,
                        .ordinal = self->counts.items[parameter]++};
  item->given.shape = extents;
  item->given.strides = extents + ndim;
  item->buffer.shape = extents + 2 * ndim;
  item->buffer.strides = extents + 3 * ndim;
  item->buffer.byte_offset = 0;
}

/* A sub-buffer's memory is counted as part of its parent's, so that their overlap is seen. */
static rln_status move_to_parent(rln_device device, rlni_tensor_memory *memory) {
  const rlni_backend *backend = rlni_backend_for(device.type);
  rlni_open_device open;
  /* A device that cannot be opened is reported if anything on it is to be copied. */
  if (!backend || !backend->parent_of || rlni_device_open(device, &open) != RLN_OK) return RLN_OK;
  const void *parent = NULL;
  size_t offset = 0;
  RLNI_TRY(rlni_device_close(&open, backend->parent_of(memory->handle, &parent, &offset)));
  if (!parent) return RLN_OK;
  const uintptr_t shift = (uintptr_t)parent + offset - (uintptr_t)memory->handle;
  memory->handle = parent;
  memory->extent = (rlni_span){memory->extent.begin + shift, memory->extent.end + shift};
  return RLN_OK;
}

/* Lists the tensors that are copied, and the memory of all tensors. If the front end could not
 * describe part of a copied argument, nothing is copied. */
static rln_status find_tensors(rlni_copies *self, const rlni_call *call) {
  const rlni_parameters *parameters = self->parameters;
  const size_t size = rlni_call_size(call);
  self->items.count = self->extents.count = self->memory.count = 0;
  if (!RLNI_RESERVE(self->extents, 2 * size + 1) ||
      !RLNI_RESERVE(self->counts, parameters->count) ||
      !RLNI_RESERVE(self->sizes, parameters->bucket_count)) {
    return RLN_OUT_OF_MEMORY;
  }
  for (size_t i = 0; i < parameters->count; i++) self->counts.items[i] = 0;
  const rlni_cache_parameter *parameter = NULL;
  for (rlni_reader reader = rlni_reader_of(call->words, size); rlni_reader_next(&reader);) {
    if (reader.is_argument) parameter = rlni_parameter_of(parameters, &reader);
    const bool is_copied =
        parameter && (parameter->flags & RLN_PARAMETER_COPY) && !reader.is_in_fixed_group;
    if (is_copied && reader.kind == RLNI_UNKNOWN) {
      self->items.count = 0;
      return RLN_OK;
    }
    if (is_copied && reader.is_argument && reader.kind >= RLNI_WORD && reader.kind <= RLNI_BYTES) {
      return not_a_tensor(self, &reader);
    }
    if (reader.kind != RLNI_TENSOR) continue;
    if (!RLNI_RESERVE(self->items, 1) || !RLNI_RESERVE(self->memory, 1)) return RLN_OUT_OF_MEMORY;
    const rln_tensor tensor = rlni_reader_tensor(&reader);
    const rlni_span extent = rlni_tensor_extent(&tensor);
    if (extent.begin != extent.end) {
      rlni_tensor_memory *memory = &self->memory.items[self->memory.count++];
      *memory = (rlni_tensor_memory){rlni_tensor_handle(&tensor), extent,
                                     is_copied ? self->items.count : NOT_COPIED, reader.at, false};
      if (memory->handle) RLNI_TRY(move_to_parent(tensor.device, memory));
    }
    if (is_copied) add_item(self, &reader, &tensor, (size_t)(parameter - parameters->items));
  }
  return RLN_OK;
}

/* Memory that is known by a handle belongs to a context, so it is on whichever device uses it. */
static void choose_device(rlni_copies *self, rln_device calls, rlni_refusal *refusal) {
  for (size_t i = 0; i < self->items.count; i++) {
    rlni_copied *item = &self->items.items[i];
    if (item->given.device.type == calls.type &&
        !rlni_device_has(calls, RLNI_DEVICE_HAS_ADDRESSES)) {
      item->given.device = item->buffer.device = calls;
    }
    if (!i) self->device = item->given.device;
    if (rlni_device_equal(item->given.device, self->device)) continue;
    rlni_refusal_set(refusal, RLN_REASON_NOT_COPIED,
                     "argument '%s' is on %s, and another copied one on %s", name_of(self, item),
                     rlni_device_format(item->given.device).text,
                     rlni_device_format(self->device).text);
    return;
  }
}

/* A write to one of two tensors that overlap would not show in the other. */
static void refuse_overlaps(rlni_copies *self, rlni_refusal *refusal) {
  rlni_find_overlaps(self->memory.items, self->memory.count);
  size_t first = NOT_COPIED;
  for (size_t i = 0; i < self->memory.count; i++) {
    const rlni_tensor_memory *each = &self->memory.items[i];
    if (each->overlaps && each->number < first) first = each->number;
  }
  if (first == NOT_COPIED) return;
  rlni_refusal_set(refusal, RLN_REASON_NOT_COPIED,
                   "argument '%s' is copied, and shares memory with another",
                   name_of(self, &self->items.items[first]));
}

static rln_status ask_front_end(rlni_copies *self, rlni_refusal *refusal) {
  for (size_t i = 0; self->hooks->admit && i < self->items.count; i++) {
    char text[RLNI_REFUSAL_SIZE / 2];
    text[0] = '\0';
    RLNI_TRY(self->hooks->admit(self->context, &self->items.items[i], text, sizeof text));
    if (!*text) continue;
    rlni_refusal_set(refusal, RLN_REASON_NOT_COPIED, "argument '%s' %s",
                     name_of(self, &self->items.items[i]), text);
    break;
  }
  return RLN_OK;
}

static rln_status lay_out(rlni_copied *item) {
  rln_tensor *buffer = &item->buffer;
  int64_t bits = (int64_t)buffer->dtype.bits * buffer->dtype.lanes;
  for (int32_t i = 0; i < buffer->ndim; i++) {
    if (buffer->shape[i] >= 0 && !__builtin_mul_overflow(bits, buffer->shape[i], &bits)) continue;
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a copied tensor's size is negative, or over 64 bits");
  }
  rlni_row_major_strides(buffer->shape, buffer->ndim, buffer->strides);
  item->size = ((size_t)bits + 7) / 8;
  return RLN_OK;
}

/* Most calls differ from the one before only in their tensors' addresses. If this one does, the
 * plan is moved to the new addresses. If not, the plan is spoiled and has to be made again. */
static bool reuse_plan(rlni_copies *self, const rlni_call *call, rln_device device) {
  const size_t size = rlni_call_size(call);
  if (!size || size != self->planned.count || !rlni_device_equal(device, self->call_device))
    return false;
  for (size_t i = 0; i < self->memory.count; i++) {
    rlni_tensor_memory *each = &self->memory.items[i];
    if (each->handle) return false; /* a new handle may have another parent */
    uint64_t *planned = &self->planned.items[each->at + 1];
    const uint64_t address = call->words[each->at + 1];
    each->extent.begin += address - *planned;
    each->extent.end += address - *planned;
    *planned = address;
    if (each->number != NOT_COPIED)
      self->items.items[each->number].given.data = (void *)(uintptr_t)address;
  }
  return !memcmp(self->planned.items, call->words, size * sizeof *call->words);
}

/* Finds the tensors that are copied, and the shapes of their buffers. */
RLNI_NOINLINE static rln_status make_plan(rlni_copies *self, const rlni_call *call,
                                          rln_device device, rlni_refusal *refusal) {
  const size_t size = rlni_call_size(call);
  self->planned.count = 0;
  self->holder = NULL;
  RLNI_TRY(find_tensors(self, call));
  if (!self->items.count) return RLN_OK;
  choose_device(self, device, refusal);
  if (!refusal->reason && self->parameters->bucket_count) {
    RLNI_TRY(rlni_pad_shapes(self->parameters, list_of(self), self->sizes.items, refusal));
  }
  if (refusal->reason) return RLN_OK;
  for (size_t i = 0; i < self->items.count; i++) RLNI_TRY(lay_out(&self->items.items[i]));
  if (!RLNI_RESERVE(self->planned, size)) return RLN_OUT_OF_MEMORY;
  memcpy(self->planned.items, call->words, size * sizeof *call->words);
  self->planned.count = size;
  self->call_device = device;
  return RLN_OK;
}

/* Decides whether the tensors can be copied, and to what shapes. It has no other effect. */
static rln_status plan(rlni_copies *self, const rlni_call *call, rln_device device,
                       rlni_refusal *refusal) {
  if (!reuse_plan(self, call, device)) RLNI_TRY(make_plan(self, call, device, refusal));
  if (!self->items.count || refusal->reason) return RLN_OK;
  refuse_overlaps(self, refusal);
  return refusal->reason ? RLN_OK : ask_front_end(self, refusal);
}

/* Gives each tensor its buffer, and has the stream wait for the buffers' last use. */
static rln_status assign_buffers(rlni_copies *self, const rlni_backend *backend,
                                 rlni_refusal *refusal) {
  const void *context = NULL;
  rlni_device_buffers *on_device;
  if (backend->memory_context) RLNI_TRY(backend->memory_context(self->stream, &context));
  RLNI_TRY(rlni_buffers_of(&self->buffers, self->device, backend, &on_device));
  for (size_t i = 0; i < self->items.count; i++) {
    rlni_copied *item = &self->items.items[i];
    if (item->block && !backend->memory_context)
      continue; /* it has the buffer of the call before */
    item->block = NULL;
    RLNI_TRY(
        rlni_buffers_assign(&self->buffers, on_device, context, item->size ? item->size : 1, item));
    if (item->block) continue;
    rlni_refusal_set(refusal, RLN_REASON_OVER_BUDGET,
                     "over budget: a copy of '%s' does not fit in max_bytes", name_of(self, item));
    return RLN_OK;
  }
  RLNI_TRY(rlni_replay_order_follow(on_device->holder->order, backend, self->stream));
  self->holder = on_device->holder;
  return RLN_OK;
}

static rln_status open_buffers(rlni_copies *self, rlni_refusal *refusal) {
  /* If the call before had this plan and ran at once, the buffers are assigned and idle. */
  if (self->has_snapshots && self->holder && !rlni_stream_current(self->device)) return RLN_OK;
  self->holder = NULL;
  rlni_open_device open;
  const rln_status status = rlni_device_open(self->device, &open);
  if (status == RLN_UNAVAILABLE) {
    rlni_refusal_set(refusal, RLN_REASON_UNAVAILABLE, "%s", rln_last_error());
    return RLN_OK;
  }
  RLNI_TRY(status);
  self->stream = rlni_stream_current(self->device);
  self->has_snapshots = !self->stream && open.backend->default_stream_is_inline;
  return rlni_device_close(&open, assign_buffers(self, open.backend, refusal));
}

/* Whether more than the outermost dimension has gaps, so that one strided copy by the driver would
 * not do. Frameworks refuse to write to a tensor that is broadcast, so those are left to us. */
static bool is_scattered(const rln_tensor *tensor) {
  bool inner_has_gaps = false, has_gaps = false;
  int64_t expected = 1;
  for (int32_t i = tensor->ndim; i-- > 0; expected *= tensor->shape[i]) {
    if (tensor->shape[i] <= 1) continue;
    if (!tensor->strides[i]) return false;
    inner_has_gaps = has_gaps;
    has_gaps |= tensor->strides[i] != expected;
  }
  return inner_has_gaps;
}

RLNI_NOINLINE static rln_status launch_copy(rlni_copies *self, const rlni_copied *item,
                                            bool inward) {
  rln_tensor part = item->buffer;
  part.shape = item->given.shape;
  bool done = false;
  if (self->hooks->copy_strided && !rlni_is_host(self->device) && is_scattered(&item->given)) {
    RLNI_TRY(self->hooks->copy_strided(self->context, item, &part, inward, &done));
  }
  if (done) return RLN_OK;
  return inward ? rlni_tensor_copy(&part, item->block, &item->given, NULL)
                : rlni_tensor_copy(&item->given, NULL, &part, item->block);
}

/* A small copy costs less than its launch, so a block of host memory that nothing is queued for is
 * moved at once. */
RLNI_INLINE rln_status transfer(rlni_copies *self, const rlni_copied *item, bool inward) {
  const rln_tensor *given = &item->given;
  if (!self->has_snapshots) return launch_copy(self, item, inward);
  uint64_t bits = (uint64_t)given->dtype.bits * given->dtype.lanes;
  for (int32_t i = 0; i < given->ndim; i++) {
    if (given->strides[i] != item->buffer.strides[i] ||
        (i && given->shape[i] != item->buffer.shape[i])) {
      return launch_copy(self, item, inward);
    }
    bits *= (uint64_t)given->shape[i];
  }
  rlni_watch_count_kernel();
  char *memory = (char *)given->data + given->byte_offset, *buffer = item->buffer.data;
  if (bits) memmove(inward ? buffer : memory, inward ? memory : buffer, (bits + 7) / 8);
  return RLN_OK;
}

static rln_status copy_in(rlni_copies *self) {
  self->snapshots.count = 0;
  for (size_t i = 0; i < self->items.count; i++) {
    rlni_copied *item = &self->items.items[i];
    item->is_not_copied_back = false;
    if (self->parameters->bucket_count) RLNI_TRY(rlni_fill_padding(self->parameters, item));
    RLNI_TRY(transfer(self, item, true));
    if (!self->has_snapshots) continue;
    const size_t size = item->size;
    if (!RLNI_RESERVE(self->snapshots, size + 1)) return RLN_OUT_OF_MEMORY;
    item->snapshot = self->snapshots.count;
    memcpy(self->snapshots.items + item->snapshot, item->buffer.data, size);
    self->snapshots.count += size;
  }
  return RLN_OK;
}

static rln_status copy_back(rlni_copies *self, const rlni_copied *item) {
  if (item->is_not_copied_back ||
      (self->has_snapshots &&
       !memcmp(self->snapshots.items + item->snapshot, item->buffer.data, item->size))) {
    return RLN_OK;
  }
  if (!item->read_only) return transfer(self, item, false);
  if (!self->has_snapshots) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, "the function wrote to argument '%s', which is read-only",
                   name_of(self, item));
}

/* Each tensor has the rank that it had, so it takes the same words. */
static void rewrite_call(const rlni_copies *self, rlni_call *call) {
  for (size_t i = 0; i < self->items.count; i++) {
    const rlni_copied *item = &self->items.items[i];
    rlni_encode_tensor(call->words + item->at, call->words[item->at], &item->buffer, 0);
  }
}

static rln_status record_use(const rlni_copies *self, rln_status status) {
  if (self->has_snapshots) return status; /* the work has ended already */
  rlni_error first = {0};
  if (status != RLN_OK) rlni_error_take(status, &first);
  rlni_open_device open;
  rln_status recorded = rlni_device_open(self->device, &open);
  if (recorded == RLN_OK) {
    recorded = rlni_device_close(&open, rlni_graph_record_use(self->holder, self->stream, RLN_OK));
  }
  return status == RLN_OK ? recorded : rlni_error_raise(&first);
}

static rln_status end_turn(rlni_copies *self, rln_status status) {
  if (RLNI_UNLIKELY(self->snapshots.capacity > KEPT_SNAPSHOT_BYTES)) RLNI_FREE(self->snapshots);
  rlni_turn_end(&self->turn);
  return status;
}

static bool has_copied_tensor(const rlni_copies *self, const rlni_call *call) {
  for (rlni_reader reader = rlni_reader_of(call->words, rlni_call_size(call));
       rlni_reader_next(&reader);) {
    if (reader.kind != RLNI_TENSOR || reader.is_in_fixed_group) continue;
    const rlni_cache_parameter *parameter = rlni_parameter_of(self->parameters, &reader);
    if (parameter && (parameter->flags & RLN_PARAMETER_COPY)) return true;
  }
  return false;
}

rln_status rlni_copies_begin(rlni_copies *self, rlni_call *call, rln_device device,
                             const rlni_copy_hooks *hooks, void *context,
                             rlni_copied_list *out_copied, rlni_refusal *out_refusal) {
  *out_copied = (rlni_copied_list){0};
  out_refusal->reason = RLN_REASON_NONE;
  /* A capture that is open has arguments of its own, and would record our copies. */
  if (rlni_thread.capture || rlni_driver_is_capturing(device)) return RLN_OK;
  if (RLNI_UNLIKELY(!rlni_turn_take(&self->turn, true))) {
    if (has_copied_tensor(self, call)) {
      rlni_refusal_set(out_refusal, RLN_REASON_REENTERED,
                       "the function was called from inside itself, so its buffers are in use");
    }
    return RLN_OK;
  }
  self->hooks = hooks;
  self->context = context;
  rln_status status = plan(self, call, device, out_refusal);
  const bool can_copy = status == RLN_OK && self->items.count && !out_refusal->reason;
  if (can_copy) status = open_buffers(self, out_refusal);
  if (!can_copy || status != RLN_OK || out_refusal->reason) return end_turn(self, status);
  if ((status = copy_in(self)) != RLN_OK) return end_turn(self, record_use(self, status));
  rewrite_call(self, call);
  *out_copied = list_of(self);
  return RLN_OK;
}

bool rlni_copies_note_result(rlni_copies *self, const rln_tensor *result) {
  bool is_in_buffer = false;
  for (size_t i = 0; i < self->items.count; i++) {
    rlni_copied *item = &self->items.items[i];
    is_in_buffer |= rlni_tensors_overlap(result, &item->buffer);
    item->is_not_copied_back |= rlni_tensors_overlap(result, &item->given);
  }
  return is_in_buffer;
}

rln_status rlni_copies_trim(rlni_copies *self, size_t first, size_t end, int64_t *shape,
                            int32_t ndim, bool *out_trimmed) {
  return rlni_trim_shape(self->parameters, self->sizes.items, first, end, shape, ndim, out_trimmed);
}

rln_status rlni_copies_end(rlni_copies *self, rln_status status) {
  rlni_error first;
  if (RLNI_UNLIKELY(status != RLN_OK)) rlni_error_take(status, &first);
  for (size_t i = 0; i < self->items.count; i++) {
    const rln_status copied = copy_back(self, &self->items.items[i]);
    if (RLNI_UNLIKELY(copied != RLN_OK && status == RLN_OK))
      rlni_error_take(status = copied, &first);
  }
  if (RLNI_UNLIKELY(status != RLN_OK)) rlni_error_raise(&first);
  return end_turn(self, record_use(self, status));
}

void rlni_copies_clear(rlni_copies *self) {
  rlni_buffers_clear(&self->buffers);
  RLNI_FREE(self->planned);
  RLNI_FREE(self->items);
  RLNI_FREE(self->extents);
  RLNI_FREE(self->memory);
  RLNI_FREE(self->sizes);
  RLNI_FREE(self->counts);
  RLNI_FREE(self->snapshots);
}
