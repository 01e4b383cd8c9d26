/* Hooks for every call that puts work on a queue or waits for it. Only clEnqueueMarker and
 * clEnqueueBarrier are not reported. They ask only for order, which a replay keeps anyway. */
#include <string.h>

#include "hooks.h"

#define EVENTS cl_uint wait_count, const cl_event *waits, cl_event *out_event
#define ITS_EVENTS wait_count, waits, out_event

/* Work that is only recorded must still give its caller an event, so a marker is enqueued
 * instead. */
#define RUN_OR_MARK(watcher, call) \
  ((watcher)->runs() ? (call) : BELOW(clEnqueueMarkerWithWaitList)(queue, ITS_EVENTS))

static cl_int report(const rlni_cl_observer *watcher, cl_int status, cl_command_queue queue,
                     const rlni_cl_command *command, cl_uint wait_count, const cl_event *waits) {
  if (!watcher || status != RLNI_CL_SUCCESS) return status;
  watcher->waited(queue, wait_count, waits);
  if (command) watcher->enqueued(queue, command);
  return status;
}

static void copy_sizes(size_t *to, const size_t *from, cl_uint count) {
  if (from) memcpy(to, from, count * sizeof *to);
}

RLNI_NOINLINE static cl_int launch_watched(const rlni_cl_observer *watcher, cl_command_queue queue,
                                           cl_kernel kernel, cl_uint dimensions,
                                           const size_t *offset, const size_t *global,
                                           const size_t *local, EVENTS) {
  rlni_cl_command command = {RLNI_CL_LAUNCH,
                             .launch = {kernel, dimensions, .has_local = local != NULL}};
  const bool fits = kernel && dimensions >= 1 && dimensions <= RLNI_COUNT(command.launch.global);
  if (fits) {
    copy_sizes(command.launch.offset, offset, dimensions);
    copy_sizes(command.launch.global, global, dimensions);
    copy_sizes(command.launch.local, local, dimensions);
  } else if (!watcher->unrecordable(queue, "clEnqueueNDRangeKernel",
                                    UNSUPPORTED("makes an invalid launch"))) {
    return RLNI_CL_INVALID_OPERATION;
  }
  const cl_int status = RUN_OR_MARK(
      watcher,
      BELOW(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local, ITS_EVENTS));
  return report(watcher, status, queue, fits ? &command : NULL, wait_count, waits);
}

static cl_int hook_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel,
                                          cl_uint dimensions, const size_t *offset,
                                          const size_t *global, const size_t *local, EVENTS) {
  const rlni_cl_observer *watcher = layer_watcher();
  if (RLNI_UNLIKELY(watcher)) {
    return launch_watched(watcher, queue, kernel, dimensions, offset, global, local, ITS_EVENTS);
  }
  return BELOW(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local,
                                       ITS_EVENTS);
}

static cl_int hook_clEnqueueTask(cl_command_queue queue, cl_kernel kernel, EVENTS) {
  const size_t one = 1;
  const rlni_cl_observer *watcher = layer_watcher();
  return watcher ? launch_watched(watcher, queue, kernel, 1, NULL, &one, &one, ITS_EVENTS)
                 : BELOW(clEnqueueTask)(queue, kernel, ITS_EVENTS);
}

static cl_int hook_clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to,
                                       size_t from_offset, size_t to_offset, size_t size, EVENTS) {
#define CALL BELOW(clEnqueueCopyBuffer)(queue, from, to, from_offset, to_offset, size, ITS_EVENTS)
  const rlni_cl_observer *watcher = layer_watcher();
  if (!watcher || !from || !to) return CALL;
  const rlni_cl_command command = {
      RLNI_CL_COPY, .copy = {to, from, {to_offset}, {from_offset}, .region = {size, 1, 1}}};
  return report(watcher, RUN_OR_MARK(watcher, CALL), queue, &command, wait_count, waits);
#undef CALL
}

static cl_int hook_clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem from, cl_mem to,
                                           const size_t *from_origin, const size_t *to_origin,
                                           const size_t *region, size_t from_row, size_t from_slice,
                                           size_t to_row, size_t to_slice, EVENTS) {
#define CALL                                                                                \
  BELOW(clEnqueueCopyBufferRect)(queue, from, to, from_origin, to_origin, region, from_row, \
                                 from_slice, to_row, to_slice, ITS_EVENTS)
  const rlni_cl_observer *watcher = layer_watcher();
  if (!watcher || !from || !to) return CALL;
  rlni_cl_command command = {RLNI_CL_COPY_BOX, .copy = {to, from, .to_pitch = {to_row, to_slice},
                                                        .from_pitch = {from_row, from_slice}}};
  copy_sizes(command.copy.to_origin, to_origin, 3);
  copy_sizes(command.copy.from_origin, from_origin, 3);
  copy_sizes(command.copy.region, region, 3);
  return report(watcher, RUN_OR_MARK(watcher, CALL), queue, &command, wait_count, waits);
#undef CALL
}

static cl_int hook_clEnqueueFillBuffer(cl_command_queue queue, cl_mem to, const void *pattern,
                                       size_t pattern_size, size_t offset, size_t size, EVENTS) {
#define CALL BELOW(clEnqueueFillBuffer)(queue, to, pattern, pattern_size, offset, size, ITS_EVENTS)
  const rlni_cl_observer *watcher = layer_watcher();
  if (!watcher || !to || !pattern || pattern_size > RLNI_CL_MAX_PATTERN) return CALL;
  rlni_cl_command command = {RLNI_CL_FILL,
                             .fill = {to, offset, size, .pattern_size = pattern_size}};
  memcpy(command.fill.pattern, pattern, pattern_size);
  return report(watcher, RUN_OR_MARK(watcher, CALL), queue, &command, wait_count, waits);
#undef CALL
}

/* These four change no contents: only what they wait for matters. */
static cl_int hook_clEnqueueMarkerWithWaitList(cl_command_queue queue, EVENTS) {
  const cl_int status = BELOW(clEnqueueMarkerWithWaitList)(queue, ITS_EVENTS);
  return report(layer_watcher(), status, queue, NULL, wait_count, waits);
}

static cl_int hook_clEnqueueBarrierWithWaitList(cl_command_queue queue, EVENTS) {
  const cl_int status = BELOW(clEnqueueBarrierWithWaitList)(queue, ITS_EVENTS);
  return report(layer_watcher(), status, queue, NULL, wait_count, waits);
}

static cl_int hook_clEnqueueWaitForEvents(cl_command_queue queue, cl_uint wait_count,
                                          const cl_event *waits) {
  const cl_int status = BELOW(clEnqueueWaitForEvents)(queue, wait_count, waits);
  return report(layer_watcher(), status, queue, NULL, wait_count, waits);
}

static cl_int hook_clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count,
                                              const cl_mem *objects, cl_ulong flags, EVENTS) {
#define CALL BELOW(clEnqueueMigrateMemObjects)(queue, count, objects, flags, ITS_EVENTS)
  const rlni_cl_observer *watcher = layer_watcher();
  if (!watcher) return CALL;
  return report(watcher, RUN_OR_MARK(watcher, CALL), queue, NULL, wait_count, waits);
#undef CALL
}

static cl_int hook_clWaitForEvents(cl_uint count, const cl_event *events) {
  const cl_int status = BELOW(clWaitForEvents)(count, events);
  return report(layer_watcher(), status, NULL, NULL, count, events);
}

/* The next three calls are made whatever the observer says. They cause no work to be done twice,
 * and without them a caller could wait for ever for its callback or event. */
static cl_int hook_clFinish(cl_command_queue queue) {
  layer_allows(NULL, "clFinish", ON_HOST("waits for a queue"));
  return BELOW(clFinish)(queue);
}

static cl_int hook_clSetEventCallback(cl_event event, cl_int state,
                                      void (*callback)(cl_event, cl_int, void *), void *context) {
  layer_allows(NULL, "clSetEventCallback", UNSUPPORTED("asks for a host callback"));
  return BELOW(clSetEventCallback)(event, state, callback, context);
}

static cl_int hook_clSetUserEventStatus(cl_event event, cl_int state) {
  layer_allows(NULL, "clSetUserEventStatus", UNSUPPORTED("signals from the host"));
  return BELOW(clSetUserEventStatus)(event, state);
}

#define READS ON_HOST("reads device memory")
#define WRITES ON_HOST("writes host data to the device")
#define MAPS ON_HOST("maps device memory")
#define IMAGES UNSUPPORTED("copies or fills an image")
#define SHARES UNSUPPORTED("shares memory with another API")
#define SVM UNSUPPORTED("uses shared virtual memory")

static bool may_map(cl_command_queue queue, const char *call, cl_int *out_error) {
  const bool allowed = layer_allows(queue, call, MAPS);
  if (!allowed && out_error) *out_error = RLNI_CL_INVALID_OPERATION;
  return allowed;
}

static void *hook_clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_uint blocks,
                                     cl_ulong flags, size_t offset, size_t size, EVENTS,
                                     cl_int *out_error) {
  if (!may_map(queue, "clEnqueueMapBuffer", out_error)) return NULL;
  return BELOW(clEnqueueMapBuffer)(queue, buffer, blocks, flags, offset, size, ITS_EVENTS,
                                   out_error);
}

static void *hook_clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_uint blocks,
                                    cl_ulong flags, const size_t *origin, const size_t *region,
                                    size_t *out_row, size_t *out_slice, EVENTS, cl_int *out_error) {
  if (!may_map(queue, "clEnqueueMapImage", out_error)) return NULL;
  return BELOW(clEnqueueMapImage)(queue, image, blocks, flags, origin, region, out_row, out_slice,
                                  ITS_EVENTS, out_error);
}

/* Each row has a call, its effect, and its parameters between the queue and the
 * events. */
/* clang-format off */
#define LINE(pointer) (cl_mem buffer, cl_uint blocks, size_t offset, size_t size, pointer host)
#define ITS_LINE (buffer, blocks, offset, size, host)
#define BOX(pointer)                                                                             \
  (cl_mem buffer, cl_uint blocks, const size_t *origin, const size_t *host_origin,               \
   const size_t *region, size_t row, size_t slice, size_t host_row, size_t host_slice,           \
   pointer host)
#define ITS_BOX (buffer, blocks, origin, host_origin, region, row, slice, host_row, host_slice, host)
#define PICTURE(pointer)                                                                         \
  (cl_mem image, cl_uint blocks, const size_t *origin, const size_t *region, size_t row,         \
   size_t slice, pointer host)
#define ITS_PICTURE (image, blocks, origin, region, row, slice, host)
#define OBJECTS (cl_uint count, const cl_mem *objects)

#define UNRECORDABLE(X)                                                                          \
  X(clEnqueueReadBuffer, READS, LINE(void *), ITS_LINE)                                          \
  X(clEnqueueReadBufferRect, READS, BOX(void *), ITS_BOX)                                        \
  X(clEnqueueReadImage, READS, PICTURE(void *), ITS_PICTURE)                                     \
  X(clEnqueueWriteBuffer, WRITES, LINE(const void *), ITS_LINE)                                  \
  X(clEnqueueWriteBufferRect, WRITES, BOX(const void *), ITS_BOX)                                \
  X(clEnqueueWriteImage, WRITES, PICTURE(const void *), ITS_PICTURE)                             \
  X(clEnqueueUnmapMemObject, MAPS, (cl_mem memory, void *host), (memory, host))                  \
  X(clEnqueueCopyImage, IMAGES,                                                                  \
    (cl_mem from, cl_mem to, const size_t *from_origin, const size_t *to_origin,                 \
     const size_t *region),                                                                      \
    (from, to, from_origin, to_origin, region))                                                  \
  X(clEnqueueCopyImageToBuffer, IMAGES,                                                          \
    (cl_mem from, cl_mem to, const size_t *origin, const size_t *region, size_t offset),         \
    (from, to, origin, region, offset))                                                          \
  X(clEnqueueCopyBufferToImage, IMAGES,                                                          \
    (cl_mem from, cl_mem to, size_t offset, const size_t *origin, const size_t *region),         \
    (from, to, offset, origin, region))                                                          \
  X(clEnqueueFillImage, IMAGES,                                                                  \
    (cl_mem image, const void *color, const size_t *origin, const size_t *region),               \
    (image, color, origin, region))                                                              \
  X(clEnqueueNativeKernel, UNSUPPORTED("enqueues a host function"),                              \
    (void (*function)(void *), void *args, size_t size, cl_uint count, const cl_mem *objects,    \
     const void **places),                                                                       \
    (function, args, size, count, objects, places))                                              \
  X(clEnqueueAcquireGLObjects, SHARES, OBJECTS, (count, objects))                                \
  X(clEnqueueReleaseGLObjects, SHARES, OBJECTS, (count, objects))                                \
  X(clEnqueueAcquireEGLObjectsKHR, SHARES, OBJECTS, (count, objects))                            \
  X(clEnqueueReleaseEGLObjectsKHR, SHARES, OBJECTS, (count, objects))                            \
  X(clEnqueueSVMFree, SVM,                                                                       \
    (cl_uint count, void **pointers, void (*release)(cl_command_queue, cl_uint, void **, void *),\
     void *context),                                                                             \
    (count, pointers, release, context))                                                         \
  X(clEnqueueSVMMemcpy, SVM, (cl_uint blocks, void *to, const void *from, size_t size),          \
    (blocks, to, from, size))                                                                    \
  X(clEnqueueSVMMemFill, SVM, (void *to, const void *pattern, size_t pattern_size, size_t size), \
    (to, pattern, pattern_size, size))                                                           \
  X(clEnqueueSVMMap, MAPS, (cl_uint blocks, cl_ulong flags, void *pointer, size_t size),         \
    (blocks, flags, pointer, size))                                                              \
  X(clEnqueueSVMUnmap, MAPS, (void *pointer), (pointer))                                         \
  X(clEnqueueSVMMigrateMem, SVM,                                                                 \
    (cl_uint count, const void **pointers, const size_t *sizes, cl_ulong flags),                 \
    (count, pointers, sizes, flags))

#define DEFINE_UNRECORDABLE(name, effect, parameters, arguments)                 \
  static cl_int hook_##name(cl_command_queue queue, SPREAD parameters, EVENTS) { \
    if (!layer_allows(queue, #name, effect)) return RLNI_CL_INVALID_OPERATION;   \
    return BELOW(name)(queue, SPREAD arguments, ITS_EVENTS);                     \
  }
UNRECORDABLE(DEFINE_UNRECORDABLE)

void layer_hook_enqueues(rlni_cl_slot *table) {
#define HOOK_ROW(name, ...) HOOK(table, name);
  UNRECORDABLE(HOOK_ROW)
  /* clang-format on */
  HOOK(table, clEnqueueNDRangeKernel);
  HOOK(table, clEnqueueTask);
  HOOK(table, clEnqueueCopyBuffer);
  HOOK(table, clEnqueueCopyBufferRect);
  HOOK(table, clEnqueueFillBuffer);
  HOOK(table, clEnqueueMarkerWithWaitList);
  HOOK(table, clEnqueueBarrierWithWaitList);
  HOOK(table, clEnqueueWaitForEvents);
  HOOK(table, clEnqueueMigrateMemObjects);
  HOOK(table, clEnqueueMapBuffer);
  HOOK(table, clEnqueueMapImage);
  HOOK(table, clWaitForEvents);
  HOOK(table, clFinish);
  HOOK(table, clSetEventCallback);
  HOOK(table, clSetUserEventStatus);
}
