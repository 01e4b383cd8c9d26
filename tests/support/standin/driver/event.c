/* Events: a point in a stream, or a set of nodes in a capture. */
#include <time.h>

#include "driver/model.h"

CUresult model_cuEventCreate(CUevent *out_event, unsigned flags) {
  struct context *context;
  REQUIRE(out_event && !(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)),
          INVALID_VALUE);
  TRY(context_current(&context));
  struct event *event = allocate(sizeof *event);
  event->context = context;
  event->flags = flags;
  ++driver.live[LIVE_EVENT];
  *out_event = event->handle = handle_open(KIND_EVENT, event);
  return CUDA_SUCCESS;
}

void event_destroy(struct event *event) {
  handle_close(event->handle);
  --driver.live[LIVE_EVENT];
  mark_move(&event->mark, (struct mark){0});
  list_free(&event->frontier);
  free(event);
}

CUresult model_cuEventDestroy_v2(CUevent handle) {
  struct event *event = handle_find(KIND_EVENT, handle);
  REQUIRE(event, INVALID_HANDLE);
  event_destroy(event);
  return CUDA_SUCCESS;
}

void event_record(struct event *event, struct stream *stream) {
  stream_follow_implicitly(stream);
  mark_move(&event->mark, mark_end_of(stream));
  event->capture_id = 0;
  event->polled = false;
  if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
  }
}

static CUresult add_event_node(struct stream *stream, CUgraphNodeType type, CUevent event) {
  /* GUESS(external-outside): the EXTERNAL flags give 401 on a stream that is not capturing. */
  REQUIRE(stream->capture, ILLEGAL_STATE);
  struct work *work = work_create(type, stream->context);
  work->event = event;
  stream_submit(stream, work);
  return CUDA_SUCCESS;
}

CUresult model_cuEventRecordWithFlags(CUevent handle, CUstream stream_handle, unsigned flags) {
  struct event *event = handle_find(KIND_EVENT, handle);
  struct stream *stream;
  REQUIRE(event, INVALID_HANDLE);
  REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL, INVALID_VALUE);
  TRY(stream_use(stream_handle, &stream));
  REQUIRE(stream->context == event->context, INVALID_HANDLE);
  if (flags) return add_event_node(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle);
  if (stream->capture) {
    event->capture_id = stream->capture->id;
    list_assign(&event->frontier, &stream->frontier);
  } else {
    event_record(event, stream);
  }
  return CUDA_SUCCESS;
}

CUresult model_cuEventRecord(CUevent event, CUstream stream) {
  return model_cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

static CUresult follow_captured_event(struct stream *stream, const struct event *event) {
  struct capture *capture = capture_find(event->capture_id);
  /* GUESS(wait-ended-event): a stream cannot wait on an event of a capture that has ended: 1. */
  REQUIRE(capture, INVALID_VALUE);
  REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  /* GUESS(legacy-joins): the legacy stream cannot join a capture: 906, and it invalidates. */
  if (stream == stream->context->legacy) {
    return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  /* GUESS(merge): waiting on another capture's event gives 902 and invalidates both. */
  if (stream->capture && stream->capture != capture) {
    capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  if (!stream->capture) capture_join(capture, stream);
  for (size_t i = 0; i < event->frontier.count; ++i) {
    list_append_once(&stream->frontier, event->frontier.items[i]);
  }
  return CUDA_SUCCESS;
}

CUresult model_cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  struct event *event = handle_find(KIND_EVENT, handle);
  struct stream *stream;
  REQUIRE(event, INVALID_HANDLE);
  REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL, INVALID_VALUE);
  TRY(stream_use(stream_handle, &stream));
  if (flags) return add_event_node(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle);
  if (event->capture_id) return follow_captured_event(stream, event);
  /* GUESS(isolation): in a capture, waiting on an outside event gives 905, even a completed one. */
  if (stream->capture && event->mark.stream) {
    return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  stream_follow(stream, event->mark);
  return CUDA_SUCCESS;
}

static CUresult event_for_wait(CUevent handle, struct event **out_event) {
  REQUIRE(*out_event = handle_find(KIND_EVENT, handle), INVALID_HANDLE);
  if ((*out_event)->capture_id) {
    struct capture *capture = capture_find((*out_event)->capture_id);
    /* GUESS(query-ended-event): it is still 907 once that capture has ended. */
    REQUIRE(capture, CAPTURED_EVENT);
    /* GUESS(query-captured-event): querying a captured event gives 907 and invalidates. */
    return capture_invalidate(capture, CUDA_ERROR_CAPTURED_EVENT);
  }
  /* GUESS(unsafe-event-wait): synchronizing or querying any other event is an unsafe call. */
  return capture_check_unsafe_call();
}

CUresult model_cuEventQuery(CUevent handle) {
  struct event *event;
  TRY(event_for_wait(handle, &event));
  return mark_poll(event->mark, &event->polled);
}

CUresult model_cuEventSynchronize(CUevent handle) {
  struct event *event;
  TRY(event_for_wait(handle, &event));
  mark_wait(event->mark);
  return driver.sticky_error;
}

static CUresult event_for_timing(CUevent handle, struct event **out_event) {
  TRY(event_for_wait(handle, out_event));
  const struct event *event = *out_event;
  REQUIRE(event->mark.stream && !(event->flags & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
  REQUIRE(mark_reached(event->mark), NOT_READY);
  return CUDA_SUCCESS;
}

/* The host's time between the two record calls: it says nothing about a GPU. */
CUresult model_cuEventElapsedTime_v2(float *out_milliseconds, CUevent first, CUevent second) {
  struct event *start, *end;
  REQUIRE(out_milliseconds, INVALID_VALUE);
  TRY(event_for_timing(first, &start));
  TRY(event_for_timing(second, &end));
  *out_milliseconds = (float)(end->milliseconds - start->milliseconds);
  return CUDA_SUCCESS;
}

CUresult model_cuEventElapsedTime(float *out_milliseconds, CUevent first, CUevent second) {
  return model_cuEventElapsedTime_v2(out_milliseconds, first, second);
}
