/* CUDA's streams and events, and the back end's table of functions. */
#include "backends/cuda/backend.h"

#include "backends/cuda/graph.h"
#include "backends/cuda/memory.h"

static rln_status stream_create(int32_t id, rln_stream *out_stream) {
  (void)id;
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cu.stream_create(out_stream, RLNI_CU_STREAM_NON_BLOCKING);
  if (code) *out_stream = NULL;
  return rlni_cuda_check(rlni_cuda_relaxed_end(relaxed, code), "create a stream");
}

static rln_status stream_destroy(rln_stream stream) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.stream_destroy(stream));
  return rlni_cuda_check(code, "destroy a stream");
}

static rln_status stream_synchronize(rln_stream stream) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(true);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.stream_synchronize(stream));
  return rlni_cuda_check(code, "synchronize a stream");
}

static bool is_legacy_stream(rln_stream stream) {
  return (uintptr_t)stream <= RLNI_CU_STREAM_LEGACY;
}

/* The legacy stream can never be captured. We do not ask the driver about it, since that call fails
 * while a blocking stream is being captured. */
static rln_status is_capturing(rln_stream stream, bool *out) {
  int status = RLNI_CU_STREAM_CAPTURE_STATUS_NONE;
  const int code = is_legacy_stream(stream) ? 0 : rlni_cu.is_capturing(stream, &status);
  *out = !code && status != RLNI_CU_STREAM_CAPTURE_STATUS_NONE;
  return rlni_cuda_check(code, "tell whether a stream is being captured");
}

static rln_status event_create(int32_t id, rln_event *out_event) {
  (void)id;
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cu.event_create(out_event, RLNI_CU_EVENT_DISABLE_TIMING);
  if (code) *out_event = NULL;
  return rlni_cuda_check(rlni_cuda_relaxed_end(relaxed, code), "create an event");
}

static rln_status event_destroy(rln_event event) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.event_destroy(event));
  return rlni_cuda_check(code, "destroy an event");
}

static rln_status event_record(rln_event event, rln_stream stream) {
  return rlni_cuda_check(rlni_cu.event_record(event, stream), "record an event");
}

static rln_status event_wait(rln_stream stream, rln_event event) {
  return rlni_cuda_check(rlni_cu.stream_wait(stream, event, 0), "make a stream wait for an event");
}

static rln_status event_query(rln_event event, bool *out_done) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(false);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.event_query(event));
  *out_done = !code;
  return code == RLNI_CUDA_ERROR_NOT_READY ? RLN_OK : rlni_cuda_check(code, "query an event");
}

static rln_status event_synchronize(rln_event event, bool for_user) {
  const rlni_cuda_relaxed relaxed = rlni_cuda_relaxed_begin(true);
  const int code = rlni_cuda_relaxed_end(relaxed, rlni_cu.event_synchronize(event));
  if (!for_user && rlni_cuda_is_fatal(code)) return RLN_OK; /* nothing is running any more */
  return rlni_cuda_check(code, "synchronize an event");
}

const rlni_backend rlni_cuda_backend = {
    .orders_own_launches = true,
    .per_thread_stream = (rln_stream)RLNI_CU_STREAM_PER_THREAD,
    .device_count = rlni_cuda_device_count,
    .device_name = rlni_cuda_device_name,
    .ambient_device = rlni_cuda_ambient_device,
    .enter = rlni_cuda_enter,
    .leave = rlni_cuda_leave,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .is_capturing = is_capturing,
    .is_default_stream = is_legacy_stream,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .alloc = rlni_cuda_alloc,
    .free = rlni_cuda_free,
    .copy = rlni_cuda_copy,
    .fill = rlni_cuda_fill,
    .upload = rlni_cuda_upload,
    .download = rlni_cuda_download,
    .capture_begin = rlni_cuda_capture_begin,
    .capture_end = rlni_cuda_capture_end,
    .update = rlni_cuda_update,
    .adopt = rlni_cuda_adopt,
    .join = rlni_cuda_join,
    .can_join = rlni_cuda_can_join,
    .default_stream_check_begin = rlni_cuda_default_stream_check_begin,
    .default_stream_check_end = rlni_cuda_default_stream_check_end,
    .launch = rlni_cuda_launch,
    .handle_of = rlni_cuda_handle_of,
    .launch_handle = rlni_cuda_launch_handle,
    .destroy = rlni_cuda_destroy,
    .describe = rlni_cuda_describe,
};
