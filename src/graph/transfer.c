/* Strided copies and fills are made of the plain ones that every back end has. */
#include "graph/transfer.h"

#include "base/dtype.h"
#include "graph/launch.h"

typedef struct {
  int64_t count, to_pitch, from_pitch;
} axis;

/* Runs of `width` bytes, repeated along axes from the innermost out. */
typedef struct {
  char *to;
  const char *from; /* NULL for a fill */
  int64_t to_offset, from_offset;
  uint64_t pattern;
  size_t pattern_size, width;
  int32_t rank;
  axis axes[RLN_MAX_DIMENSIONS];
} plan;

typedef struct {
  unsigned action;
  rln_device device;
  rln_stream stream;
} destination;

/* Joins the axes that both tensors cross without a gap. */
static rln_status make_plan(const rln_tensor *to, const rln_tensor *from, plan *out) {
  const int64_t bits = (int64_t)to->dtype.bits * to->dtype.lanes, element = bits / 8;
  if (to->ndim > RLN_MAX_DIMENSIONS) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a tensor has over %d dimensions", RLN_MAX_DIMENSIONS);
  }
  out->to = to->data;
  out->from = from->data;
  out->to_offset = (int64_t)to->byte_offset;
  out->from_offset = (int64_t)from->byte_offset;
  out->rank = 0;
  if (rlni_tensor_is_contiguous(to) && rlni_tensor_is_contiguous(from)) {
    const rlni_span span = rlni_tensor_extent(to);
    out->width = span.end - span.begin;
    return RLN_OK;
  }
  if (bits % 8) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a tensor of %s has to be contiguous",
                     rlni_dtype_name(to->dtype).text);
  }
  out->width = (size_t)element;
  int64_t row_major = 1;
  for (int32_t i = to->ndim; i-- > 0; row_major *= to->shape[i]) {
    const axis next = {to->shape[i], element * (to->strides ? to->strides[i] : row_major),
                       element * (from->strides ? from->strides[i] : row_major)};
    if (next.count == 1 || (!next.to_pitch && !next.from_pitch)) continue;
    axis *inner = out->rank ? &out->axes[out->rank - 1] : NULL;
    if (!inner && next.to_pitch == (int64_t)out->width && next.from_pitch == next.to_pitch) {
      out->width *= (size_t)next.count;
    } else if (inner && next.to_pitch == inner->to_pitch * inner->count &&
               next.from_pitch == inner->from_pitch * inner->count) {
      inner->count *= next.count;
    } else {
      out->axes[out->rank++] = next;
    }
  }
  return RLN_OK;
}

static void walk(const plan *self, int32_t rank, char *to, ptrdiff_t from_offset) {
  if (rank) {
    const axis *outer = &self->axes[rank - 1];
    for (int64_t i = 0; i < outer->count; i++) {
      walk(self, rank - 1, to + i * outer->to_pitch, from_offset + i * outer->from_pitch);
    }
  } else if (self->from) {
    memmove(to, self->from + from_offset, self->width);
  } else {
    memcpy(to, &self->pattern, self->pattern_size);
    for (size_t done = self->pattern_size; done < self->width; done *= 2) {
      memcpy(to + done, to, done < self->width - done ? done : self->width - done);
    }
  }
}

static void run_on_host(void *args) {
  const plan *self = args;
  walk(self, self->rank, self->to + self->to_offset, self->from_offset);
}

typedef struct {
  rln_object header;
  rln_object *owners[2];
  plan work;
} queued_plan;

static void release_owners(void *object) {
  const queued_plan *self = object;
  rln_object_release(self->owners[0]);
  rln_object_release(self->owners[1]);
}

static rln_status submit_to_host(const destination *where, const plan *work, rln_object *to_owner,
                                 rln_object *from_owner) {
  const size_t size = offsetof(plan, axes) + (size_t)work->rank * sizeof(axis);
  const rlni_host_launch copied = {run_on_host, work, size, .keep = NULL};
  if (!where->stream) return rlni_host_submit(where->action, NULL, &copied, &copied);
  queued_plan *queued =
      rlni_object_new(offsetof(queued_plan, work) + size, RLNI_PLAIN_OBJECT, release_owners);
  if (!queued) {
    if (rlni_thread.capture) rlni_refuse_for_error(rlni_thread.capture);
    return RLN_OUT_OF_MEMORY;
  }
  rln_object_retain(queued->owners[0] = to_owner);
  rln_object_retain(queued->owners[1] = from_owner);
  memcpy(&queued->work, work, size);
  const rlni_host_launch held = {run_on_host, &queued->work, size, .keep = &queued->header};
  const rln_status status = rlni_host_submit(where->action, where->stream, &held, &copied);
  rln_object_release(&queued->header);
  return status;
}

/* One axis, the longest that a driver takes, becomes the rows of each copy. */
static int32_t choose_rows(const plan *work) {
  int32_t best = -1;
  for (int32_t i = 0; i < work->rank; i++) {
    const axis *each = &work->axes[i];
    const bool fits = each->to_pitch >= (int64_t)work->width && each->to_pitch <= INT32_MAX &&
                      each->from_pitch >= (int64_t)work->width && each->from_pitch <= INT32_MAX;
    if (fits && (best < 0 || each->count > work->axes[best].count)) best = i;
  }
  return best;
}

static rln_status copy_along(const destination *where, const plan *work, int32_t rank, int32_t rows,
                             rlni_copy copy) {
  if (!rank) return rlni_submit_copy(where->action, where->device, where->stream, &copy);
  if (rank - 1 == rows) return copy_along(where, work, rank - 1, rows, copy);
  const axis *outer = &work->axes[rank - 1];
  for (int64_t i = 0; i < outer->count; i++) {
    RLNI_TRY(copy_along(where, work, rank - 1, rows, copy));
    copy.to_offset += (size_t)outer->to_pitch;
    copy.from_offset += (size_t)outer->from_pitch;
  }
  return RLN_OK;
}

static rln_status copy_on_device(const destination *where, const plan *work) {
  rlni_copy copy = {work->to,
                    work->from,
                    work->width,
                    1,
                    work->width,
                    work->width,
                    (size_t)work->to_offset,
                    (size_t)work->from_offset};
  const int32_t rows = choose_rows(work);
  if (rows >= 0) {
    copy.rows = (size_t)work->axes[rows].count;
    copy.to_pitch = (size_t)work->axes[rows].to_pitch;
    copy.from_pitch = (size_t)work->axes[rows].from_pitch;
  }
  return copy_along(where, work, work->rank, rows, copy);
}

/* Fills the first run, then doubles what is filled along each axis in turn. */
static rln_status fill_on_device(const destination *where, const plan *work) {
  const rlni_fill fill = {work->to, work->pattern, work->pattern_size,
                          work->width / work->pattern_size, (size_t)work->to_offset};
  RLNI_TRY(rlni_submit_fill(where->action, where->device, where->stream, &fill));
  plan part = *work;
  part.from = work->to;
  part.from_offset = work->to_offset;
  for (int32_t i = 0; i < work->rank; i++) {
    const axis *whole = &work->axes[i];
    part.rank = i + 1;
    for (int64_t done = 1; done < whole->count; done *= 2) {
      part.to_offset = work->to_offset + done * whole->to_pitch;
      part.axes[i].count = done < whole->count - done ? done : whole->count - done;
      RLNI_TRY(copy_on_device(where, &part));
    }
    part.axes[i] = *whole;
  }
  return RLN_OK;
}

static rln_status submit(const plan *work, const rln_tensor *to, rln_object *to_owner,
                         const rln_tensor *from, rln_object *from_owner) {
  destination where = {RLNI_RUN, to->device, rln_stream_current(to->device)};
  rlni_capture *capture = rlni_thread.capture;
  if (capture) {
    where.action =
        rlni_capture_admit(capture, to->device, where.stream, from ? "copy" : "fill", NULL);
    rlni_watch_tensor(&capture->watch, 1, to, to_owner);
    if (from) {
      rlni_watch_tensor(&capture->watch, 2, from, from_owner);
    } else {
      rlni_watch_scalar(&capture->watch, 2, RLNI_TRACE_WORD64, work->pattern);
    }
  }
  if (!rlni_is_host(to->device)) {
    if (capture && !capture->backend->patches_launches) {
      rlni_uses_pin(&capture->watch.uses, rlni_tensor_span(to));
      if (from) rlni_uses_pin(&capture->watch.uses, rlni_tensor_span(from));
    }
    return from ? copy_on_device(&where, work) : fill_on_device(&where, work);
  }
  const rln_status status = submit_to_host(&where, work, to_owner, from_owner);
  if (!capture) return status;
  rlni_uses *uses = &capture->watch.uses;
  rlni_uses_patch_address(uses, offsetof(plan, to), rlni_tensor_span(to));
  if (from) rlni_uses_patch_address(uses, offsetof(plan, from), rlni_tensor_span(from));
  rlni_watch_written(&capture->watch, rlni_tensor_span(to), where.stream);
  return status;
}

static bool is_empty(const rln_tensor *tensor) {
  const rlni_span span = rlni_tensor_span(tensor);
  return span.begin == span.end;
}

rln_status rlni_tensor_copy(const rln_tensor *to, rln_object *to_owner, const rln_tensor *from,
                            rln_object *from_owner) {
  if (!rlni_device_equal(to->device, from->device)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "cannot copy a tensor on %s to one on %s",
                     rlni_device_format(from->device).text, rlni_device_format(to->device).text);
  }
  if (rlni_dtype_word(to->dtype) != rlni_dtype_word(from->dtype)) {
    return rlni_fail(RLN_TYPE_MISMATCH, "cannot copy a tensor of %s to one of %s",
                     rlni_dtype_name(from->dtype).text, rlni_dtype_name(to->dtype).text);
  }
  if (to->ndim != from->ndim ||
      (to->ndim && memcmp(to->shape, from->shape, (size_t)to->ndim * sizeof *to->shape) != 0)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "cannot copy between tensors of different shapes");
  }
  if (is_empty(to)) return RLN_OK;
  plan work;
  RLNI_TRY(make_plan(to, from, &work));
  work.pattern = work.pattern_size = 0;
  bool same = rlni_tensor_handle(to) == rlni_tensor_handle(from) &&
              (uintptr_t)work.to + to->byte_offset == (uintptr_t)work.from + from->byte_offset;
  for (int32_t i = 0; i < work.rank; i++) same &= work.axes[i].to_pitch == work.axes[i].from_pitch;
  return same ? RLN_OK : submit(&work, to, to_owner, from, from_owner);
}

rln_status rlni_tensor_fill(const rln_tensor *to, rln_object *owner, const rln_value *scalar) {
  plan work;
  RLNI_TRY(rlni_dtype_encode(to->dtype, scalar, &work.pattern));
  if (is_empty(to)) return RLN_OK;
  RLNI_TRY(make_plan(to, to, &work));
  work.from = NULL;
  work.pattern_size = work.pattern ? to->dtype.bits / 8 : 1;
  return submit(&work, to, owner, NULL, NULL);
}
