/* Streams, events and memory. */
#include "backends/opencl/backend.h"

#include <sched.h>
#include <stdlib.h>

#include "backends/opencl/recording.h"

/* New streams and memory go into the context of the device's current stream, since the work that
 * uses them is there. */
static rln_status current_place(int32_t id, rlni_cl_place *out_place) {
  return rlni_cl_place_of(rln_stream_current((rln_device){RLN_DEVICE_OPENCL, id}), out_place);
}

static rln_status stream_create(int32_t id, rln_stream *out_stream) {
  rlni_cl_place place;
  RLNI_TRY(current_place(id, &place));
  cl_int code;
  *out_stream = CL(clCreateCommandQueue)(place.context, place.device, 0, &code);
  return rlni_cl_check(code, "clCreateCommandQueue");
}

static rln_status stream_destroy(rln_stream stream) {
  return CL_CHECK(clReleaseCommandQueue, stream);
}

static rln_status stream_synchronize(rln_stream stream) {
  cl_command_queue queue;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  void *token = rlni_blocking_begin(true);
  const cl_int code = CL(clFinish)(queue);
  rlni_blocking_end(token);
  return rlni_cl_check(code, "clFinish");
}

/* A cl_event stands for one command, so each record makes a new one. */
typedef struct {
  atomic_flag busy;
  cl_event marker; /* NULL until the first record */
} reusable_event;

static void lock(reusable_event *event) {
  while (atomic_flag_test_and_set_explicit(&event->busy, memory_order_acquire)) sched_yield();
}

static void unlock(reusable_event *event) {
  atomic_flag_clear_explicit(&event->busy, memory_order_release);
}

/* The caller releases it, if it is not NULL. */
static cl_event last_marker(reusable_event *event) {
  lock(event);
  cl_event marker = event->marker;
  if (marker) CL(clRetainEvent)(marker);
  unlock(event);
  return marker;
}

static rln_status release_after(rln_status status, cl_event marker) {
  if (marker) CL(clReleaseEvent)(marker);
  return status;
}

static rln_status event_create(int32_t id, rln_event *out_event) {
  (void)id;
  *out_event = calloc(1, sizeof(reusable_event));
  return *out_event ? RLN_OK : rlni_out_of_memory();
}

static rln_status event_destroy(rln_event event) {
  cl_event marker = ((reusable_event *)event)->marker;
  free(event);
  return release_after(RLN_OK, marker);
}

static rln_status event_record(rln_event handle, rln_stream stream) {
  reusable_event *event = handle;
  cl_command_queue queue;
  cl_event marker;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  RLNI_TRY(CL_CHECK(clEnqueueMarkerWithWaitList, queue, 0, NULL, &marker));
  lock(event);
  cl_event previous = event->marker;
  event->marker = marker;
  unlock(event);
  /* Unflushed work may never start, and whoever polls it or waits on another queue would hang. */
  return release_after(CL_CHECK(clFlush, queue), previous);
}

static rln_status wait_on_host(cl_event marker) {
  void *token = rlni_blocking_begin(true);
  const cl_int code = CL(clWaitForEvents)(1, &marker);
  rlni_blocking_end(token);
  return rlni_cl_check(code, "clWaitForEvents");
}

static rln_status wait_on_queue(rln_stream stream, cl_event marker) {
  cl_command_queue queue;
  rlni_cl_place place;
  cl_context context;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  RLNI_TRY(rlni_cl_place_of(queue, &place));
  RLNI_TRY(CL_ASK(clGetEventInfo, marker, CL_EVENT_CONTEXT, &context));
  if (context != place.context) return wait_on_host(marker);
  return CL_CHECK(clEnqueueBarrierWithWaitList, queue, 1, &marker, NULL);
}

static rln_status event_wait(rln_stream stream, rln_event event) {
  cl_event marker = last_marker(event);
  return marker ? release_after(wait_on_queue(stream, marker), marker) : RLN_OK;
}

/* Work that failed has ended too. */
static rln_status has_ended(cl_event marker, bool *out_ended) {
  cl_int state = RLNI_CL_COMPLETE;
  if (marker) RLNI_TRY(CL_ASK(clGetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS, &state));
  *out_ended = state <= RLNI_CL_COMPLETE;
  return RLN_OK;
}

static rln_status event_query(rln_event event, bool *out_done) {
  cl_event marker = last_marker(event);
  return release_after(has_ended(marker, out_done), marker);
}

static rln_status event_synchronize(rln_event event, bool for_user) {
  cl_event marker = last_marker(event);
  rln_status status = marker ? wait_on_host(marker) : RLN_OK;
  bool ended = false;
  if (status != RLN_OK && !for_user && has_ended(marker, &ended) == RLN_OK && ended)
    status = RLN_OK;
  return release_after(status, marker);
}

static rln_status allocate(int32_t id, size_t size, void **out_data) {
  rlni_cl_place place;
  RLNI_TRY(current_place(id, &place));
  cl_int code;
  *out_data = CL(clCreateBuffer)(place.context, RLNI_CL_MEM_READ_WRITE, size, NULL, &code);
  RLNI_TRY(rlni_cl_check(code, "clCreateBuffer"));
  if (rlni_cl_loaded_layer) rlni_cl_loaded_layer->follow_memory(*out_data);
  return RLN_OK;
}

static rln_status memory_context(rln_stream stream, const void **out_context) {
  rlni_cl_place place;
  RLNI_TRY(rlni_cl_place_of(stream, &place));
  *out_context = place.context;
  return RLN_OK;
}

static rln_status parent_of(const void *handle, const void **out_parent, size_t *out_offset) {
  RLNI_TRY(CL_ASK(clGetMemObjectInfo, (cl_mem)handle, CL_MEM_ASSOCIATED_MEMOBJECT, out_parent));
  return *out_parent ? CL_ASK(clGetMemObjectInfo, (cl_mem)handle, CL_MEM_OFFSET, out_offset)
                     : RLN_OK;
}

static void release(void *data) { CL(clReleaseMemObject)(data); }

/* The core has already admitted and traced this command, and the layer does not see it. */
static rln_status submit(rln_stream stream, const rlni_cl_command *command) {
  rlni_capture *capture = rlni_thread.capture;
  if (!capture || (capture->mode & RLNI_RUN)) {
    cl_command_queue queue;
    rln_status status = rlni_cl_queue(stream, &queue);
    if (status == RLN_OK) status = rlni_cl_command_run(command, queue);
    RLNI_TRY(rlni_capture_check_launch(status));
  }
  rlni_cl_record(capture, stream, command, NULL, NULL);
  return RLN_OK;
}

static rln_status copy(rln_stream stream, const rlni_copy *copy) {
  /* OpenCL rejects a copy onto itself. */
  if (copy->to == copy->from && copy->to_offset == copy->from_offset &&
      copy->to_pitch == copy->from_pitch)
    return RLN_OK;
  return submit(
      stream,
      &(rlni_cl_command){
          copy->rows == 1 ? RLNI_CL_COPY : RLNI_CL_COPY_BOX,
          .copy = {copy->to, (cl_mem)copy->from, .to_origin = {copy->to_offset},
                   .from_origin = {copy->from_offset}, .region = {copy->width, copy->rows, 1},
                   .to_pitch = {copy->to_pitch}, .from_pitch = {copy->from_pitch}}});
}

static rln_status fill(rln_stream stream, const rlni_fill *fill) {
  rlni_cl_command command = {RLNI_CL_FILL,
                             .fill = {fill->to, fill->offset, fill->pattern_size * fill->count,
                                      .pattern_size = fill->pattern_size}};
  memcpy(command.fill.pattern, &fill->pattern, fill->pattern_size);
  return submit(stream, &command);
}

/* Uploads if `from_host` is not NULL, and otherwise downloads. */
static rln_status transfer(rln_stream stream, cl_mem memory, const void *from_host, void *to_host,
                           size_t offset, size_t size) {
  cl_command_queue queue;
  cl_event done;
  RLNI_TRY(rlni_cl_queue(stream, &queue));
  RLNI_TRY(rlni_cl_order(queue));
  RLNI_TRY(from_host ? CL_CHECK(clEnqueueWriteBuffer, queue, memory, 0, offset, size, from_host, 0,
                                NULL, &done)
                     : CL_CHECK(clEnqueueReadBuffer, queue, memory, 0, offset, size, to_host, 0,
                                NULL, &done));
  return release_after(wait_on_host(done), done);
}

static rln_status upload(rln_stream stream, void *to, const void *host, size_t size) {
  return transfer(stream, to, host, NULL, 0, size);
}

static rln_status download(rln_stream stream, void *host, const void *from, size_t offset,
                           size_t size) {
  return transfer(stream, (cl_mem)from, NULL, host, offset, size);
}

const rlni_backend rlni_opencl_backend = {
    .runs_while_recording = true,
    .patches_launches = true,
    .device_count = rlni_cl_device_count,
    .device_name = rlni_cl_device_name,
    .enter = rlni_cl_enter,
    .leave = rlni_cl_leave,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .alloc = allocate,
    .free = release,
    .memory_context = memory_context,
    .parent_of = parent_of,
    .copy = copy,
    .fill = fill,
    .upload = upload,
    .download = download,
    .prepare_watch = rlni_cl_prepare_watch,
    .capture_begin = rlni_cl_capture_begin,
    .capture_end = rlni_cl_capture_end,
    .launch = rlni_cl_launch,
    .destroy = rlni_cl_destroy,
};
