#include "graph/capture.h"

#include "graph/join.h"
#include "graph/own_streams.h"
#include "graph/retire.h"

void rln_capture_refuse(const char *reason) {
  if (!rlni_thread.capture) return;
  rlni_refuse(rlni_thread.capture, RLN_REASON_REQUESTED, "%s", reason ? reason : "refused");
}

rln_status rlni_capture_check_launch(rln_status status) {
  if (status != RLN_OK && rlni_thread.capture) {
    rlni_refuse(rlni_thread.capture, RLN_REASON_FUNCTION_FAILED, "a launch failed: %s",
                rln_last_error());
  }
  return status;
}

/* Whether the caller's stream has no work left that could write. If that work has failed, the error
 * stays for the user's own synchronize. */
static bool is_idle(const rlni_capture *capture, bool waits) {
  const rlni_backend *backend = capture->backend;
  bool done = !capture->caller_stream;
  rln_event event;
  if (done || backend->event_create(capture->device.id, &event) != RLN_OK) return done;
  if (backend->event_record(event, capture->caller_stream) == RLN_OK) {
    if (waits) backend->event_synchronize(event, false);
    backend->event_query(event, &done);
  }
  backend->event_destroy(event);
  return done;
}

void rlni_capture_prepare(rlni_capture *capture, bool looks_for_host_code) {
  capture->sequence = &capture->graph->root;
  capture->watch.footprint = &capture->graph->footprint;
  capture->watch.verdict = &capture->verdict;
  capture->watch.recording = capture->mode & RLNI_RECORD;
  if (!looks_for_host_code) return;
  rlni_watch_begin(&capture->watch, rlni_is_host(capture->device) && is_idle(capture, false),
                   capture->warm_up ? &capture->warm_up->footprint : NULL);
}

/* Work may have been queued, whose writes would later be taken for the host's. */
void rlni_capture_resume_watch(rlni_capture *capture) {
  rlni_watch *watch = &capture->watch;
  if (watch->hashes && !rlni_is_refused(capture) && !is_idle(capture, true)) watch->hashes = false;
  rlni_watch_resume(watch);
}

rln_status rlni_capture_waits(const char *what) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture) return RLN_OK;
  rlni_refuse(capture, RLN_REASON_HOST_WAIT,
              "the function %s, and what the host does next cannot be replayed", what);
  if (capture->mode & RLNI_RUN) return RLN_OK;
  capture->verdict.state = RLNI_FAILED;
  return rlni_fail(RLN_CAPTURE_FAILED, "the function %s during a capture", what);
}

bool rlni_capture_includes(const rlni_capture *capture, rln_device device, rln_stream stream) {
  if (device.type != capture->device.type) return false;
  if (capture->backend->runs_while_recording) {
    return stream == capture->stream || rlni_forks_include(&capture->forks, stream);
  }
  bool capturing = stream == capture->stream;
  if (!capturing && stream) capture->backend->is_capturing(stream, &capturing);
  return capturing;
}

static bool count_launch(rlni_capture *capture) {
  if (++capture->launches > RLN_MAX_LAUNCHES) {
    rlni_refuse(capture, RLN_REASON_LIMIT_EXCEEDED,
                "the function makes more than %d launches, the limit for one graph",
                RLN_MAX_LAUNCHES);
  }
  return !rlni_is_refused(capture);
}

unsigned rlni_capture_admit(rlni_capture *capture, rln_device device, rln_stream stream,
                            const char *name, const void *identity) {
  if ((capture->mode & RLNI_RECORD) && !rlni_capture_includes(capture, device, stream)) {
    rlni_refuse(capture, RLN_REASON_OUTSIDE_CAPTURE,
                "%s was launched on a stream of %s that is outside the capture on %s",
                name ? name : "a host function", rlni_device_format(device).text,
                rlni_device_format(capture->device).text);
  }
  if (!count_launch(capture)) return capture->mode & RLNI_RUN;
  rlni_forks_launch(&capture->forks, stream);
  rlni_trace_add_launch(&capture->graph->footprint.trace, name, identity);
  return capture->mode;
}

rln_status rln_capture_hold(void *owner, void (*drop)(void *)) {
  RLNI_REQUIRE(drop);
  const rlni_capture *capture = rlni_recording();
  rlni_frame *frame = rlni_thread.frame;
  if (!capture && !frame) return rlni_fail(RLN_INVALID_STATE, "rln_capture_hold outside a body");
  if (!capture && !frame->holder) {
    frame->holder = rlni_graph_new(frame->device, frame->backend, frame->owner);
  }
  rlni_graph *graph = capture ? capture->graph : frame->holder;
  return graph && RLNI_PUSH(graph->footprint.holds, (rlni_hold){owner, drop}) ? RLN_OK
                                                                              : RLN_OUT_OF_MEMORY;
}

rln_status rln_capture_set_result(rln_object *result) {
  rlni_frame *frame = rlni_thread.frame;
  if (!frame) return rlni_fail(RLN_INVALID_STATE, "rln_capture_set_result outside a body");
  rln_object *previous = frame->result;
  rln_object_retain(result);
  frame->result = result;
  rln_object_release(previous);
  return RLN_OK;
}

rln_status rlni_capture_begin_segment(rlni_capture *capture) {
  const rln_status status =
      capture->recorder
          ? capture->recorder->begin(capture->recorder_context, capture->stream)
          : capture->backend->capture_begin(capture->stream, capture->driver_mode,
                                            capture->mode & RLNI_RUN, &capture->recording);
  capture->segment_open = status == RLN_OK;
  if (!capture->segment_open) rlni_refuse_for_error(capture);
  return status;
}

void rlni_capture_end_segment(rlni_capture *capture, bool keep) {
  if (!capture->segment_open) return;
  capture->segment_open = false;
  rlni_graph *graph = capture->graph;
  rlni_node *sequence = capture->sequence;
  const rlni_fork_fault *fault = rlni_forks_finish(&capture->forks);
  if (keep && fault) rlni_refuse(capture, fault->reason, "%s", fault->text);
  if (!RLNI_RESERVE(sequence->children, 1)) rlni_refuse_for_error(capture);
  keep = keep && !rlni_is_refused(capture);
  rlni_recorded recorded = {0};
  rlni_framework_graph adopted = {0};
  rln_status status;
  if (capture->recorder) {
    status = capture->recorder->end(capture->recorder_context, keep, &adopted);
    if (status == RLN_OK && adopted.graph) {
      status = capture->backend->adopt(adopted.graph, adopted.exec, &recorded);
    }
    graph->adopted = true;
  } else {
    status = capture->backend->capture_end(capture->stream, capture->recording, keep, &recorded);
  }
  if (status != RLN_OK) rlni_refuse_for_error(capture);
  if (!recorded.exec) return;
  sequence->children.items[sequence->children.count++] =
      (rlni_node){RLNI_NODE_SEGMENT, .exec = recorded.exec, .launch = adopted.launch,
                  .context = adopted.launch_context};
  graph->steps = recorded.steps;
  graph->launches += recorded.launches;
  graph->footprint.bytes += recorded.bytes;
}

static void drop_nothing(void *context) { (void)context; }

static rln_status break_now(rln_device device, rln_body fn, void *context) {
  if (rlni_driver_is_capturing(device)) {
    return rlni_fail(RLN_CAPTURE_FAILED, "a graph break inside a capture that is not relaunch's");
  }
  return rlni_run_break(device, rln_stream_current(device), fn, context);
}

static rln_status break_run(rlni_capture *capture, rln_device device, const char *name, rln_body fn,
                            void *context) {
  rlni_graph *graph = capture->graph;
  if (capture->mode & RLNI_RECORD) {
    if (!rlni_device_equal(device, capture->device) ||
        rln_stream_current(device) != capture->stream) {
      rlni_refuse(capture, RLN_REASON_GRAPH_BREAK,
                  "the graph break '%s' is not on the stream being captured", name);
    }
    rlni_capture_end_segment(capture, true);
    const rlni_node node = {RLNI_NODE_BREAK, .fn = fn, .context = context};
    if (!RLNI_PUSH(capture->sequence->children, node)) {
      rlni_refuse_for_error(capture);
    }
  }
  if (count_launch(capture)) {
    rlni_trace_add_launch(&graph->footprint.trace, name, NULL);
    rlni_trace_set_role(&graph->footprint.trace, RLNI_TRACE_BREAK);
  }
  rln_status status = RLN_OK;
  if (capture->mode & RLNI_RUN) {
    rlni_watch_pause(&capture->watch);
    status = break_now(device, fn, context);
    rlni_capture_resume_watch(capture);
    if (status != RLN_OK)
      rlni_refuse(capture, RLN_REASON_FUNCTION_FAILED, "the graph break '%s' failed", name);
  }
  if (status != RLN_OK || !(capture->mode & RLNI_RECORD)) return status;
  /* Even a refused recording goes on, or the rest of the body's work would run twice. */
  status = rlni_capture_begin_segment(capture);
  return capture->mode & RLNI_RUN ? RLN_OK : status;
}

rln_status rln_capture_break(rln_device device, const char *name, rln_body fn, void *context,
                             void (*drop)(void *)) {
  rlni_capture *capture = rlni_thread.capture;
  if (!drop) drop = drop_nothing;
  if (!name) name = "break";
  rln_status status = fn ? rlni_device_check(device.type, device.id)
                         : rlni_fail(RLN_INVALID_ARGUMENT, "rln_capture_break: fn is NULL");
  const bool kept = status == RLN_OK && rlni_recording() &&
                    RLNI_PUSH(capture->graph->footprint.holds, (rlni_hold){context, drop});
  if (status == RLN_OK) {
    if (rlni_recording() && !kept) rlni_refuse_for_error(capture);
    status =
        capture ? break_run(capture, device, name, fn, context) : break_now(device, fn, context);
  }
  if (!kept) drop(context);
  return status;
}

/* Refuses a recording that has ended, if it is no use or is unlike the warm-up. */
static void check_recording(rlni_capture *capture) {
  const rlni_graph *graph = capture->graph;
  char difference[RLNI_REASON_SIZE / 2];
  if (!graph->launches) {
    rlni_refuse(capture, RLN_REASON_NOTHING_LAUNCHED,
                "the function launched nothing on the current stream of %s: host code, and work on "
                "another stream or device, is not replayed",
                rlni_device_format(capture->device).text);
    capture->verdict.state = RLNI_EMPTY;
  } else if (graph->launches > RLN_MAX_LAUNCHES) {
    rlni_refuse(capture, RLN_REASON_LIMIT_EXCEEDED,
                "the graph has more than %d launches, the limit", RLN_MAX_LAUNCHES);
  } else if (capture->warm_up && !capture->verdict.refusal.reason &&
             rlni_trace_differs(&capture->warm_up->footprint.trace, &graph->footprint.trace, true,
                                difference, sizeof difference)) {
    rlni_refuse(capture, RLN_REASON_LAUNCHES_DIFFER,
                "the launches differ from the warm-up's, with the same arguments: %s", difference);
    capture->verdict.state = RLNI_ACCEPTED; /* They are this call's own, and are launched once. */
  }
}

/* Counts the graph's own bytes, and finds the quickest way to launch it. */
static void finish_graph(rlni_graph *graph) {
  rlni_footprint *footprint = &graph->footprint;
  footprint->bytes += sizeof *graph + rlni_trace_bytes(&footprint->trace) +
                      footprint->holds.capacity * sizeof *footprint->holds.items;
  const rlni_node *first = graph->root.children.items;
  if (graph->root.children.count == 1 && !first->launch) graph->only_exec = first->exec;
  if (!graph->only_exec || graph->order->shared) graph->steps = (rlni_steps){0};
}

static void finish_run(rlni_capture *capture) {
  if (capture->graph->footprint.trace.incomplete) {
    rlni_refuse(capture, RLN_REASON_OUT_OF_MEMORY, "the capture failed: out of host memory");
  }
  if (!(capture->mode & RLNI_RECORD) || rlni_is_refused(capture)) return;
  check_recording(capture);
  rlni_graph_join(capture->graph, capture->driver_mode & RLNI_CAPTURE_FOR_UPDATE);
  finish_graph(capture->graph);
}

/* This takes the place of any earlier refusal, which the failed work may well have caused. */
static void refuse_default_stream_work(rlni_capture *capture) {
  capture->verdict.state = RLNI_ACCEPTED;
  rlni_refuse(capture, RLN_REASON_OUTSIDE_CAPTURE,
              "check mode found work on the default stream of %s, which no graph holds: a launch "
              "ignores the current stream",
              rlni_device_format(capture->device).text);
  capture->verdict.state = RLNI_FAILED;
  capture->verdict.refusal.permanent = true;
}

static void fail_to_start(rlni_capture *capture) {
  rlni_refuse_for_error(capture);
  capture->verdict.state = RLNI_NOT_STARTED;
}

/* Runs the body between the first begin and the last end, and keeps its error in `failure`. */
static void run_body(rlni_capture *capture, rlni_frame *frame, rln_body body, void *context,
                     rlni_error *failure) {
  const rlni_backend *backend = capture->backend;
  void *check = NULL;
  if (capture->checks_default_stream && backend->default_stream_check_begin &&
      backend->default_stream_check_begin(&check) != RLN_OK) {
    fail_to_start(capture);
    return;
  }
  rlni_thread.capture = capture;
  if (!(capture->mode & RLNI_RECORD) || rlni_capture_begin_segment(capture) == RLN_OK) {
    rlni_capture_resume_watch(capture);
    const rln_status status = rlni_frame_run(frame, body, context, capture->stream);
    if (status != RLN_OK) rlni_error_take(status, failure);
    rlni_watch_pause(&capture->watch);
    if (check && backend->default_stream_check_end(check)) refuse_default_stream_work(capture);
    rlni_capture_end_segment(capture, status == RLN_OK);
  } else {
    fail_to_start(capture);
    if (check) backend->default_stream_check_end(check);
  }
  rlni_thread.capture = NULL;
}

rln_status rlni_capture_run(rlni_capture *capture, rlni_frame *frame, rln_body body,
                            void *context) {
  const rlni_backend *backend = capture->backend;
  const bool records = capture->mode & RLNI_RECORD;
  const bool in_driver = records && !backend->runs_while_recording;
  const bool borrows =
      !backend->runs_while_recording &&
      (capture->own_stream || (records && backend->is_default_stream(capture->caller_stream)));
  /* A recorder launches work of its own before the driver begins to record. */
  const bool runs = !records || capture->recorder;
  rlni_graph *graph = capture->graph;
  rlni_error failure = {0};
  rlni_own_stream *own = NULL;
  capture->stream = capture->caller_stream;
  rln_status status = records && !graph->order
                          ? rlni_replay_order_create(capture->device, false, &graph->order)
                          : RLN_OK;
  if (status == RLN_OK && borrows) {
    status = rlni_own_stream_take(capture->device, backend, capture->caller_stream, runs, &own);
    if (status == RLN_OK) capture->stream = own->stream;
  }
  if (status == RLN_OK) status = rln_scope_begin(capture, capture->device, capture->stream);
  if (status == RLN_OK) {
    capture->forks.origin = capture->stream;
    if (in_driver) rlni_capture_opens();
    run_body(capture, frame, body, context, &failure);
    if (in_driver) rlni_capture_closes();
    rln_scope_end(capture);
  } else {
    fail_to_start(capture);
  }
  if (own && (status = rlni_own_stream_return(own, backend, capture->caller_stream, runs)) &&
      !failure.status) {
    rlni_error_take(status, &failure);
  }
  rlni_forks_finish(&capture->forks);
  rlni_watch_end(&capture->watch);
  if (failure.status == RLN_OK) {
    finish_run(capture);
    return RLN_OK;
  }
  rlni_refuse(capture, RLN_REASON_FUNCTION_FAILED, "the function failed: %.400s", failure.message);
  return rlni_error_raise(&failure);
}
