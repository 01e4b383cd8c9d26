/* One run of a body that is watched or recorded, from its beginning to its end. */
#ifndef RLNI_GRAPH_CAPTURE_H
#define RLNI_GRAPH_CAPTURE_H

#include "graph/forks.h"
#include "graph/graph.h"

/* What a run does with its launches, and what becomes of one launch. A warm-up is RLNI_RUN alone.
 */
enum { RLNI_RUN = 1, RLNI_RECORD = 2 };

typedef struct rlni_capture {
  /* These are set before the run. */
  unsigned mode; /* lacks RLNI_RUN in the body of a loop or a branch that is not reached */
  rln_device device;
  const rlni_backend *backend;
  rln_stream caller_stream;
  uint32_t driver_mode;
  bool own_stream;            /* capture on a stream of the library's, and not on the caller's */
  bool checks_default_stream; /* for work that ignores the current stream; in check mode */
  const rlni_recorder *recorder;
  void *recorder_context;
  const rlni_graph *warm_up; /* what the recording is compared with; may be NULL */
  bool follows_set_up;       /* the warm-up did work that only a first call does */
  rln_object *last_notes;    /* borrowed from this key's last run; may be NULL */
  rlni_graph *graph;         /* what the run builds */

  rln_stream stream;
  rlni_node *sequence; /* the node of the graph that gets the next segment or break */
  void *recording;     /* the back end's, while a segment is open */
  bool segment_open;
  size_t launches;
  rlni_forks forks;
  rlni_watch watch;
  rlni_verdict verdict;
} rlni_capture;

/* Completes a capture whose first fields are set. With `looks_for_host_code` it is watched. */
void rlni_capture_prepare(rlni_capture *capture, bool looks_for_host_code);

/* One run of a body, of any kind. */
typedef struct rlni_frame {
  rln_device device;
  const rlni_backend *backend;
  const void *owner;
  rln_object *result;
  rlni_graph *holder; /* has the body's holds if no graph is being made; the caller retires it */
} rlni_frame;

RLNI_INLINE rln_status rlni_frame_run(rlni_frame *frame, rln_body body, void *context,
                                      rln_stream stream) {
  rlni_frame *outer = rlni_thread.frame;
  const uint32_t serial = rlni_thread.error_serial;
  rlni_thread.frame = frame;
  const rln_status status = body(context, stream);
  rlni_thread.frame = outer;
  return RLNI_LIKELY(status == RLN_OK) ? RLN_OK : rlni_error_ensure(status, serial, "the function");
}

/* Returns the body's status, or RLN_OK if the body was not called. The device is open. */
rln_status rlni_capture_run(rlni_capture *capture, rlni_frame *frame, rln_body body, void *context);

/* A segment that ends is added to `sequence`, if it is to be kept and has launches. A failure of
 * either refuses the capture. There need not be a segment to end. */
rln_status rlni_capture_begin_segment(rlni_capture *capture);
void rlni_capture_end_segment(rlni_capture *capture, bool keep);

/* Follows rlni_watch_pause, once code that was not watched has run. */
void rlni_capture_resume_watch(rlni_capture *capture);

/* This thread's capture, unless it is only a warm-up. */
RLNI_INLINE rlni_capture *rlni_recording(void) {
  rlni_capture *capture = rlni_thread.capture;
  return capture && (capture->mode & RLNI_RECORD) ? capture : NULL;
}

/* Takes a reason's code, and a format with its arguments. */
#define rlni_refuse(capture, ...) rlni_verdict_refuse(&(capture)->verdict, __VA_ARGS__)

RLNI_INLINE void rlni_refuse_for_error(rlni_capture *capture) {
  rlni_verdict_fail(&capture->verdict);
}

RLNI_INLINE bool rlni_is_refused(const rlni_capture *capture) {
  return capture->verdict.state != RLNI_ACCEPTED;
}

/* Refuses the thread's capture, if it has one and `status` is that of a launch that failed. */
rln_status rlni_capture_check_launch(rln_status status);

/* Whether `stream` is the capture's, or is forked from it. The device is open. */
bool rlni_capture_includes(const rlni_capture *capture, rln_device device, rln_stream stream);

/* Decides whether a launch is run, recorded or both, and starts its line in the trace. If a refused
 * recording is going to be followed by an eager run, the launch is neither. */
unsigned rlni_capture_admit(rlni_capture *capture, rln_device device, rln_stream stream,
                            const char *name, const void *identity);

/* The host is about to wait for a device. That is an error if the work was only recorded. */
rln_status rlni_capture_waits(const char *what);

/* Retains `object`, which may be NULL, for as long as the graph lives. */
RLNI_INLINE void rlni_capture_keep(rlni_capture *capture, rln_object *object) {
  rlni_watch_keep(&capture->watch, &capture->graph->footprint.holds, object);
}

#endif
