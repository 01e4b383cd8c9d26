#include "frontend.h"

#include "cache/cache.h"
#include "ffi/kernel.h"
#include "graph/capture.h"
#include "graph/transfer.h"

static void set_error_origin(rln_object *origin, int32_t driver_code) {
  rlni_error *error = rlni_error_current();
  if (error) {
    error->origin = origin;
    error->driver_code = driver_code;
  } else {
    rln_object_release(origin);
  }
}

static rln_object *take_error_origin(void) {
  rlni_error *error = rlni_error_current();
  rln_object *origin = error ? error->origin : NULL;
  if (origin) error->origin = NULL;
  return origin;
}

static rln_reason last_error_reason(void) {
  const rlni_error *error = rlni_error_current();
  return error ? error->reason : RLN_REASON_NONE;
}

static rln_status device_prepare_watch(rln_device device) {
  const rlni_backend *backend = rlni_backend_for(device.type);
  return backend && backend->prepare_watch ? backend->prepare_watch() : RLN_OK;
}

static rln_status copies_begin(rln_cache *cache, rlni_call *call, rln_device device,
                               const rlni_copy_hooks *hooks, void *context,
                               rlni_copied_list *out_copied, rlni_refusal *out_refusal) {
  return rlni_copies_begin(&cache->copies, call, device, hooks, context, out_copied, out_refusal);
}

static bool copies_note_result(rln_cache *cache, const rln_tensor *result) {
  return rlni_copies_note_result(&cache->copies, result);
}

static rln_status copies_trim(rln_cache *cache, size_t first, size_t end, int64_t *shape,
                              int32_t ndim, bool *out_trimmed) {
  return rlni_copies_trim(&cache->copies, first, end, shape, ndim, out_trimmed);
}

static rln_status copies_end(rln_cache *cache, rln_status status) {
  return rlni_copies_end(&cache->copies, status);
}

static void capture_set_notes(rlni_capture *capture, rln_object *notes) {
  rln_object_retain(capture->graph->notes = notes);
}

static void capture_use_own_stream(rlni_capture *capture) { capture->own_stream = true; }

static void capture_set_recorder(rlni_capture *capture, const rlni_recorder *recorder,
                                 void *context) {
  capture->recorder = recorder;
  capture->recorder_context = context;
}

static void capture_set_order(rlni_capture *capture, rln_object *order) {
  rln_object_retain(order);
  rln_object_release((rln_object *)capture->graph->order);
  capture->graph->order = (rlni_replay_order *)order;
}

static rlni_capture_info capture_info(const rlni_capture *capture) {
  return (rlni_capture_info){.device = capture->device,
                             .recording = capture->mode & RLNI_RECORD,
                             .running = capture->mode & RLNI_RUN,
                             .refused = rlni_is_refused(capture),
                             .will_be_checked = capture->checks_default_stream,
                             .launches = capture->launches,
                             .last_notes = capture->last_notes};
}

static void capture_refuse(rlni_capture *capture, rln_reason reason, unsigned flags,
                           const char *text) {
  const bool is_first = !rlni_is_refused(capture);
  rlni_refuse(capture, reason, "%s", text);
  if (flags & RLNI_REFUSE_PERMANENTLY) capture->verdict.refusal.permanent = true;
  if (is_first && (flags & RLNI_REFUSE_MILDLY)) capture->verdict.refusal.mild = true;
  if (is_first && (flags & RLNI_REFUSE_AFTER_LAUNCH)) capture->verdict.state = RLNI_ACCEPTED;
}

static void capture_forbid_writes(rlni_capture *capture, rlni_span span) {
  rlni_watch_forbid_writes(&capture->watch, span);
}

static void capture_ignore_warm_up(rlni_capture *capture) { capture->warm_up = NULL; }

static void capture_follow_set_up(rlni_capture *capture) { capture->follows_set_up = true; }

static void capture_keep(rlni_capture *capture, rln_object *object, size_t bytes) {
  rlni_capture_keep(capture, object);
  capture->graph->footprint.bytes += bytes;
}

static void capture_add_launch(rlni_capture *capture, const char *name) {
  rlni_capture_admit(capture, capture->device, capture->stream, name, NULL);
}

static void capture_add_scalar(rlni_capture *capture, uint32_t position, rln_value value) {
  const rlni_trace_kind kind = value.type_index == RLN_TYPE_INT     ? RLNI_TRACE_INT
                               : value.type_index == RLN_TYPE_FLOAT ? RLNI_TRACE_FLOAT
                                                                    : RLNI_TRACE_DIGEST;
  rlni_watch_scalar(&capture->watch, position, kind, (uint64_t)value.as.integer);
}

static rlni_memory_kind capture_add_memory(rlni_capture *capture, uint32_t position, rlni_span span,
                                           bool on_host, rln_object *owner) {
  return rlni_watch_use(&capture->watch, position, span, on_host, owner);
}

static void capture_note_new(rlni_capture *capture, rlni_span span, unsigned flags) {
  rlni_watch_new(&capture->watch, span, flags);
}

static void capture_note_guarded(rlni_capture *capture, rlni_span span) {
  rlni_watch_guarded(&capture->watch, span);
}

static bool capture_must_keep(const rlni_capture *capture, rlni_span span) {
  return rlni_watch_must_keep(&capture->watch, span);
}

static rlni_memory_kind capture_classify(const rlni_capture *capture, rlni_span span) {
  return rlni_watch_classify(&capture->watch, span);
}

static bool capture_add_result(rlni_capture *capture, rlni_span span) {
  rlni_uses *uses = &capture->watch.uses;
  const rlni_range *made =
      rlni_ranges_find(&capture->graph->footprint.temporaries, span.begin, span.end);
  return uses->verdict && capture->backend->patches_launches && made && made->begin == span.begin &&
         made->end == span.end && !rlni_uses_pins(uses, span) && RLNI_PUSH(uses->results, span);
}

static rlni_uses *capture_uses(rlni_capture *capture) { return &capture->watch.uses; }

static rln_status order_create(rln_device device, rln_object **out_order) {
  rlni_replay_order *order;
  const rln_status status = rlni_replay_order_create(device, true, &order);
  *out_order = (rln_object *)order;
  return status;
}

static void order_set_bytes(rln_object *order, uint64_t bytes) {
  RLNI_STORE(((rlni_replay_order *)order)->bytes, bytes);
}

const rlni_core_table rlni_core = {
    .set_blocking_hooks = rlni_set_blocking_hooks,
    .set_error_origin = set_error_origin,
    .take_error_origin = take_error_origin,
    .last_error_reason = last_error_reason,
    .object_new = rlni_object_new,
    .object_is = rlni_object_is,
    .device_check = rlni_device_check,
    .device_format = rlni_device_format,
    .ambient_device = rlni_ambient_device,
    .device_prepare_watch = device_prepare_watch,
    .is_kernel = rlni_is_kernel,
    .kernel_name = rlni_kernel_name,
    .kernel_signature = rlni_kernel_signature,
    .kernel_call = rlni_kernel_call,
    .kernel_call_borrowed = rlni_kernel_call_borrowed,
    .kernel_call_dynamic = rlni_kernel_call_dynamic,
    .tensor_copy = rlni_tensor_copy,
    .tensor_fill = rlni_tensor_fill,
    .control_run = rlni_control_run,
    .call_add_tensor = rlni_call_add_tensor,
    .cache_create_with_keywords = rlni_cache_create_with_keywords,
    .cache_serve = rlni_cache_serve,
    .cache_forget = rlni_cache_forget,
    .cache_forget_id = rlni_cache_forget_id,
    .copies_begin = copies_begin,
    .copies_note_result = copies_note_result,
    .copies_trim = copies_trim,
    .copies_end = copies_end,
    .capture_set_notes = capture_set_notes,
    .capture_use_own_stream = capture_use_own_stream,
    .capture_set_recorder = capture_set_recorder,
    .capture_set_order = capture_set_order,
    .capture_info = capture_info,
    .capture_refuse = capture_refuse,
    .capture_ignore_warm_up = capture_ignore_warm_up,
    .capture_follow_set_up = capture_follow_set_up,
    .capture_keep = capture_keep,
    .capture_add_launch = capture_add_launch,
    .capture_add_scalar = capture_add_scalar,
    .capture_add_memory = capture_add_memory,
    .capture_note_new = capture_note_new,
    .capture_note_guarded = capture_note_guarded,
    .capture_must_keep = capture_must_keep,
    .capture_forbid_writes = capture_forbid_writes,
    .capture_classify = capture_classify,
    .capture_add_result = capture_add_result,
    .capture_uses = capture_uses,
    .uses_add = rlni_uses_add,
    .uses_pin = rlni_uses_pin,
    .uses_allow_copy = rlni_uses_allow_copy,
    .uses_look = rlni_uses_look,
    .uses_convert = rlni_uses_convert,
    .uses_set_argument = rlni_uses_set_argument,
    .expression_constant = rlni_expression_constant,
    .expression_add = rlni_expression_add,
    .order_create = order_create,
    .order_set_bytes = order_set_bytes,
};
