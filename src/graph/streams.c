/* Devices, streams and events: the back end's, with what a capture needs to know on the way. */
#include "base/device.h"
#include "graph/capture.h"
#include "graph/retire.h"

static rln_status find_backend(int32_t type, const rlni_backend **out_backend) {
  *out_backend = rlni_backend_for(type);
  if (*out_backend) return RLN_OK;
  const char *name = rln_device_type_name(type);
  return rlni_fail(RLN_UNAVAILABLE, "relaunch has no back end for device type %d (%s)", type,
                   name ? name : "unknown");
}

rln_status rlni_device_open(rln_device device, rlni_open_device *out) {
  *out = (rlni_open_device){0};
  if (!rlni_device_is_valid(device)) RLNI_TRY(rlni_device_check(device.type, device.id));
  RLNI_TRY(find_backend(device.type, &out->backend));
  return out->backend->enter ? out->backend->enter(device.id, &out->token) : RLN_OK;
}

/* Opens the device as `open`, and returns `call` once it is closed again. */
#define RETURN_ON_DEVICE(device, call)       \
  rlni_open_device open;                     \
  RLNI_TRY(rlni_device_open(device, &open)); \
  return rlni_device_close(&open, call)

rln_status rln_device_count(int32_t device_type, int32_t *out_count) {
  RLNI_REQUIRE(out_count);
  *out_count = 0;
  const rlni_backend *backend;
  RLNI_TRY(rlni_device_check(device_type, 0));
  RLNI_TRY(find_backend(device_type, &backend));
  return backend->device_count(out_count);
}

rln_status rln_device_name(rln_device device, char *out_name, size_t capacity) {
  RLNI_REQUIRE(out_name);
  if (!capacity) return rlni_fail(RLN_INVALID_ARGUMENT, "rln_device_name: capacity is 0");
  *out_name = '\0';
  const rlni_backend *backend;
  RLNI_TRY(rlni_device_check(device.type, device.id));
  RLNI_TRY(find_backend(device.type, &backend));
  return backend->device_name(device.id, out_name, capacity);
}

rln_status rln_stream_create(rln_device device, rln_stream *out_stream) {
  RLNI_REQUIRE(out_stream);
  *out_stream = NULL;
  RETURN_ON_DEVICE(device, open.backend->stream_create(device.id, out_stream));
}

rln_status rln_stream_destroy(rln_device device, rln_stream stream) {
  if (!stream) return RLN_OK;
  RETURN_ON_DEVICE(device, open.backend->stream_destroy(stream));
}

static rln_status synchronize(rln_device device, rln_stream stream) {
  RETURN_ON_DEVICE(device, open.backend->stream_synchronize(stream));
}

rln_status rln_stream_synchronize(rln_device device, rln_stream stream) {
  RLNI_TRY(rlni_capture_waits("synchronizes a stream"));
  RLNI_TRY(synchronize(device, stream));
  rlni_destroy_retired(NULL);
  return RLN_OK;
}

static rln_status is_capturing(const rlni_backend *backend, rln_device device, rln_stream stream,
                               int32_t *out_capturing) {
  const rlni_capture *capture = rlni_recording();
  bool capturing = capture && rlni_capture_includes(capture, device, stream);
  if (!capturing && backend->is_capturing) RLNI_TRY(backend->is_capturing(stream, &capturing));
  *out_capturing = capturing;
  return RLN_OK;
}

rln_status rln_stream_is_capturing(rln_device device, rln_stream stream, int32_t *out_capturing) {
  RLNI_REQUIRE(out_capturing);
  *out_capturing = 0;
  RETURN_ON_DEVICE(device, is_capturing(open.backend, device, stream, out_capturing));
}

bool rlni_driver_is_capturing(rln_device device) {
  const rlni_backend *backend = rlni_backend_for(device.type);
  rln_stream stream = backend && backend->is_capturing ? rln_stream_current(device) : NULL;
  int32_t capturing = 0;
  return stream && rln_stream_is_capturing(device, stream, &capturing) == RLN_OK && capturing;
}

rln_status rln_event_create(rln_device device, rln_event *out_event) {
  RLNI_REQUIRE(out_event);
  *out_event = NULL;
  RETURN_ON_DEVICE(device, open.backend->event_create(device.id, out_event));
}

rln_status rln_event_destroy(rln_device device, rln_event event) {
  if (!event) return RLN_OK;
  if (rlni_recording()) rlni_forks_forget(&rlni_thread.capture->forks, event);
  RETURN_ON_DEVICE(device, open.backend->event_destroy(event));
}

/* This thread's capture, if it is on a back end whose forks and joins forks.c has to follow. */
static rlni_capture *following(rln_device device) {
  rlni_capture *capture = rlni_recording();
  const bool ours = capture && capture->backend->runs_while_recording;
  return ours && capture->device.type == device.type ? capture : NULL;
}

rln_status rln_event_record(rln_device device, rln_event event, rln_stream stream) {
  RLNI_REQUIRE(event);
  rlni_capture *capture = following(device);
  if (capture) {
    const rlni_fork_fault *fault = rlni_forks_record(&capture->forks, event, stream);
    if (fault) rlni_refuse(capture, fault->reason, "%s", fault->text);
    if (!(capture->mode & RLNI_RUN)) return RLN_OK;
  }
  RETURN_ON_DEVICE(device, open.backend->event_record(event, stream));
}

rln_status rln_stream_wait_event(rln_device device, rln_stream stream, rln_event event) {
  RLNI_REQUIRE(event);
  rlni_capture *capture = following(device);
  if (capture) {
    const rlni_fork_fault *fault = rlni_forks_wait(&capture->forks, stream, event);
    if (fault) rlni_refuse(capture, fault->reason, "%s", fault->text);
    if (!(capture->mode & RLNI_RUN)) return RLN_OK;
  }
  RETURN_ON_DEVICE(device, open.backend->event_wait(stream, event));
}

static rln_status query(const rlni_backend *backend, rln_event event, int32_t *out_done) {
  bool done = false;
  RLNI_TRY(backend->event_query(event, &done));
  *out_done = done;
  return RLN_OK;
}

rln_status rln_event_query(rln_device device, rln_event event, int32_t *out_done) {
  RLNI_REQUIRE(out_done);
  *out_done = 0;
  RLNI_REQUIRE(event);
  RLNI_TRY(rlni_capture_waits("queries an event"));
  RETURN_ON_DEVICE(device, query(open.backend, event, out_done));
}

rln_status rln_event_synchronize(rln_device device, rln_event event) {
  RLNI_REQUIRE(event);
  RLNI_TRY(rlni_capture_waits("synchronizes an event"));
  RETURN_ON_DEVICE(device, open.backend->event_synchronize(event, true));
}

rln_status rln_upload(rln_device device, rln_stream stream, void *to, const void *host,
                      size_t size) {
  if (!size) return RLN_OK;
  RLNI_REQUIRE(to && host);
  RLNI_TRY(rlni_capture_waits("copies from host memory"));
  RETURN_ON_DEVICE(device, open.backend->upload(stream, to, host, size));
}

rln_status rln_download(rln_device device, rln_stream stream, void *host, const void *from,
                        size_t size) {
  if (!size) return RLN_OK;
  RLNI_REQUIRE(host && from);
  RLNI_TRY(rlni_capture_waits("copies to host memory"));
  RETURN_ON_DEVICE(device, open.backend->download(stream, host, from, 0, size));
}
