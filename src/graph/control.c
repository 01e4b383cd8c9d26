#include "graph/control.h"

#include "base/dtype.h"
#include "graph/capture.h"
#include "graph/element.h"

static const char *name_of(const rlni_control *self) { return self->is_loop ? "while" : "if"; }

static rln_status check_flag(const rln_tensor *flag) {
  uint64_t count = 1;
  for (int32_t i = 0; i < flag->ndim; i++) count *= (uint64_t)flag->shape[i];
  if (count != 1) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a flag must have one element, and this one has %zu",
                     (size_t)count);
  }
  const uint32_t dtype = rlni_dtype_word(flag->dtype);
  if (dtype != rlni_dtype_word((rln_dtype){RLN_DTYPE_BOOL, 8, 1}) &&
      dtype != rlni_dtype_word((rln_dtype){RLN_DTYPE_INT, 32, 1})) {
    return rlni_fail(RLN_TYPE_MISMATCH, "a flag's dtype must be bool or int32, not %s",
                     rlni_dtype_name(flag->dtype).text);
  }
  const rln_device device = rlni_thread.capture ? rlni_thread.capture->device
                            : rlni_thread.frame ? rlni_thread.frame->device
                                                : flag->device;
  if (!rlni_device_equal(device, flag->device)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a flag must be on the call's device, %s, and not on %s",
                     rlni_device_format(device).text, rlni_device_format(flag->device).text);
  }
  if (!rlni_backend_for(device.type)) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "a flag cannot be on %s, a device with no back end",
                     rlni_device_format(device).text);
  }
  return flag->data ? RLN_OK : rlni_fail(RLN_INVALID_ARGUMENT, "a flag's data is NULL");
}

static rln_status call_body(const rlni_control *self, size_t index, rln_stream stream) {
  const uint32_t serial = rlni_thread.error_serial;
  const rln_status status =
      self->bodies[index] ? self->bodies[index](self->context, stream) : RLN_OK;
  return status == RLN_OK ? RLN_OK : rlni_error_ensure(status, serial, "a body");
}

static rln_status iterate(void *self, rln_stream stream) { return call_body(self, 0, stream); }

static rln_status run_plainly(const rlni_control *self, const rlni_condition *condition,
                              uint64_t done, rln_stream stream) {
  if (self->is_loop) return rlni_condition_repeat(condition, done, iterate, (void *)self, stream);
  bool is_set;
  RLNI_TRY(rlni_condition_read(condition, stream, &is_set));
  return call_body(self, !is_set, stream);
}

/* Later iterations launch what the first did, so there is nothing more to learn from them. They are
 * not replayed, since only the front end can tell whether the first has changed any state. */
static rln_status run_unwatched(rlni_capture *capture, const rlni_control *self,
                                const rlni_condition *condition, uint64_t done, rln_stream stream) {
  rlni_watch_pause(&capture->watch);
  rlni_thread.capture = NULL;
  capture->watch.uses.is_repeating = true;
  const rln_status status = run_plainly(self, condition, done, stream);
  capture->watch.uses.is_repeating = false;
  rlni_thread.capture = capture;
  rlni_capture_resume_watch(capture);
  return status;
}

static void add_marker(rlni_capture *capture, rlni_trace_role role, const char *name) {
  rlni_capture_admit(capture, capture->device, rln_stream_current(capture->device), name, NULL);
  if (!rlni_is_refused(capture)) rlni_trace_set_role(&capture->graph->footprint.trace, role);
}

/* Gives the conversion of a dynamic limit, or 0. */
static uint32_t trace_condition(rlni_capture *capture, const rlni_control *self) {
  rlni_watch *watch = &capture->watch;
  const uint32_t conversion =
      self->limit_expression
          ? rlni_uses_convert(&watch->uses, self->limit_expression,
                              (rln_dtype){RLN_DTYPE_UINT, 64, 1}, capture->launches, 2)
          : 0;
  add_marker(capture, self->is_loop ? RLNI_TRACE_WHILE : RLNI_TRACE_IF, name_of(self));
  rlni_watch_tensor(watch, 1, self->flag, self->owner);
  rlni_watch_scalar(watch, 1, RLNI_TRACE_DIGEST,
                    rlni_tensor_handle(self->flag) ? self->flag->byte_offset : 0);
  if (conversion) {
    rlni_watch_dynamic(watch, 2, RLNI_TRACE_INT, self->limit, conversion);
  } else {
    rlni_watch_scalar(watch, 2, RLNI_TRACE_INT, self->limit);
  }
  return conversion;
}

/* The graph holds what a capture allocates. */
static rln_status allocate_counters(const rlni_control *self, rlni_condition *kept) {
  rln_object *owner;
  RLNI_TRY(rln_alloc(kept->device, sizeof(uint64_t), &kept->remaining, &owner));
  rln_object_release(owner);
  if (!self->limit_expression) return RLN_OK;
  const rln_value limit = {RLN_TYPE_INT, .as.integer = (int64_t)self->limit};
  return rlni_element_of(kept->device, (rln_dtype){RLN_DTYPE_UINT, 64, 1}, &limit,
                         self->limit_expression, rlni_thread.capture->launches - 1, 2,
                         &kept->dynamic_limit);
}

/* Adds a node with an empty sequence for each body, and gives the first of those. If the capture is
 * refused, it gives NULL. */
static rlni_node *add_node(rlni_capture *capture, const rlni_control *self,
                           const rlni_condition *condition, uint32_t conversion) {
  if (rlni_is_refused(capture)) return NULL;
  rlni_graph *graph = capture->graph;
  rlni_node node = {.kind = self->is_loop ? RLNI_NODE_LOOP : RLNI_NODE_BRANCH};
  const size_t count = self->is_loop ? 1 : 2;
  if (!RLNI_RESERVE(capture->sequence->children, 1) || !RLNI_RESERVE(graph->footprint.holds, 1) ||
      !RLNI_RESERVE(node.children, count) || !(node.condition = malloc(sizeof *condition))) {
    free(node.children.items);
    (void)rlni_out_of_memory();
    rlni_refuse_for_error(capture);
    return NULL;
  }
  rlni_condition *kept = node.condition;
  *kept = *condition;
  graph->footprint.holds.items[graph->footprint.holds.count++] = (rlni_hold){kept, free};
  while (node.children.count < count) node.children.items[node.children.count++] = (rlni_node){0};
  capture->sequence->children.items[capture->sequence->children.count++] = node;
  rlni_uses *uses = &capture->watch.uses;
  if (capture->backend->patches_launches) {
    rlni_uses_patch(uses, (rlni_patch){&kept->data, .span = rlni_tensor_span(self->flag)});
  }
  if (conversion) rlni_uses_patch(uses, (rlni_patch){&kept->limit, .conversion = conversion});
  const bool counts = self->is_loop && (self->limit != RLN_NO_LIMIT || conversion);
  if (counts && capture->backend->join && allocate_counters(self, kept) != RLN_OK) {
    rlni_refuse_for_error(capture);
  }
  return node.children.items;
}

/* The plain function might never have called a body whose work does not run. So its failure is not
 * the call's, and only refuses the capture. */
static rln_status excuse(rlni_capture *capture, rln_status status) {
  if (status == RLN_OK || status == RLN_CANCELLED) return status;
  rlni_error failure;
  rlni_error_take(status, &failure);
  rlni_refuse(capture, RLN_REASON_FUNCTION_FAILED,
              "the body of a loop or a branch failed as it was recorded: %.400s", failure.message);
  rlni_error_discard(&failure);
  return RLN_OK;
}

/* `sequence` is NULL unless the body is to be recorded. */
static rln_status visit_body(rlni_capture *capture, const rlni_control *self, size_t index,
                             bool is_reached, rlni_node *sequence, rln_stream stream) {
  if (!self->bodies[index]) return RLN_OK;
  if (!is_reached && (!sequence || rlni_is_refused(capture))) {
    if (!rlni_is_refused(capture)) rlni_trace_skip_body(&capture->graph->footprint.trace);
    return RLN_OK;
  }
  const unsigned mode = capture->mode;
  rlni_node *outer = capture->sequence;
  if (!is_reached) capture->mode = RLNI_RECORD;
  if (sequence) capture->sequence = sequence;
  const bool is_open = !(mode & RLNI_RECORD) || rlni_capture_begin_segment(capture) == RLN_OK;
  const rln_status status = is_open || is_reached ? call_body(self, index, stream) : RLN_OK;
  const rln_status result = is_reached ? status : excuse(capture, status);
  rlni_capture_end_segment(capture, status == RLN_OK);
  capture->sequence = outer;
  capture->mode = mode;
  return result;
}

static rln_status visit_bodies(rlni_capture *capture, const rlni_control *self,
                               const rlni_condition *condition, rlni_node *sequences,
                               rln_stream stream) {
  const bool runs = capture->mode & RLNI_RUN;
  bool is_set = false;
  if (runs) RLNI_TRY(rlni_condition_read(condition, stream, &is_set));
  is_set = is_set && self->limit;
  RLNI_TRY(visit_body(capture, self, 0, is_set, sequences, stream));
  if (self->is_loop) {
    add_marker(capture, RLNI_TRACE_END_WHILE, "end");
    return is_set ? run_unwatched(capture, self, condition, 1, stream) : RLN_OK;
  }
  add_marker(capture, RLNI_TRACE_ELSE, "else");
  RLNI_TRY(visit_body(capture, self, 1, runs && !is_set, sequences ? sequences + 1 : NULL, stream));
  add_marker(capture, RLNI_TRACE_END_IF, "end");
  return RLN_OK;
}

/* Each body is a sequence of segments of its own. A driver's capture of a body is then like any
 * other, so it can fail without harm, and a framework can make it. */
static rln_status run_watched(rlni_capture *capture, const rlni_control *self,
                              const rlni_condition *condition, rln_stream stream) {
  const bool records = capture->mode & RLNI_RECORD;
  if (records && stream != capture->stream) {
    rlni_refuse(capture, RLN_REASON_OUTSIDE_CAPTURE,
                "a loop or a branch is not on the stream being captured");
  }
  if (rlni_is_refused(capture) && !(capture->mode & RLNI_RUN)) return RLN_OK;
  const uint32_t conversion = trace_condition(capture, self);
  rlni_capture_end_segment(capture, true);
  rlni_node *sequences = records ? add_node(capture, self, condition, conversion) : NULL;
  rln_status status = visit_bodies(capture, self, condition, sequences, stream);
  rlni_error failure = {0};
  if (status != RLN_OK) {
    /* The function may handle this failure, and a replay would not. */
    rlni_error_take(status, &failure);
    rlni_refuse(capture, RLN_REASON_FUNCTION_FAILED, "a loop or a branch failed: %.400s",
                failure.message);
  }
  /* Even a refused recording goes on, or the rest of the function's work would run twice. */
  if (records) status = rlni_capture_begin_segment(capture);
  if (failure.status) return rlni_error_raise(&failure);
  return capture->mode & RLNI_RUN ? RLN_OK : status;
}

rln_status rlni_control_run(const rlni_control *self) {
  const rln_tensor *flag = self->flag;
  RLNI_TRY(check_flag(flag));
  const rlni_condition condition = {flag->device, (uintptr_t)flag->data, flag->byte_offset,
                                    flag->dtype.bits / 8, .limit = self->limit};
  rln_stream stream = rln_stream_current(flag->device);
  if (!rlni_recording() && rlni_driver_is_capturing(flag->device)) {
    return rlni_fail(RLN_CAPTURE_FAILED,
                     "a loop or a branch inside a capture that is not relaunch's");
  }
  return rlni_thread.capture ? run_watched(rlni_thread.capture, self, &condition, stream)
                             : run_plainly(self, &condition, 0, stream);
}

rln_status rln_while_loop(const rln_tensor *flag, rln_object *owner, uint64_t max_iterations,
                          rln_body body, void *context) {
  RLNI_REQUIRE(flag);
  RLNI_REQUIRE(body);
  return rlni_control_run(
      &(rlni_control){flag, owner, true, max_iterations, 0, {body, NULL}, context});
}

rln_status rln_cond(const rln_tensor *flag, rln_object *owner, rln_body then, rln_body otherwise,
                    void *context) {
  RLNI_REQUIRE(flag);
  return rlni_control_run(
      &(rlni_control){flag, owner, false, RLN_NO_LIMIT, 0, {then, otherwise}, context});
}
