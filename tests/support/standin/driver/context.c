/* Primary contexts, and each thread's stack of current ones. */
#include "driver/model.h"

static struct context primaries[DEVICE_COUNT];

struct context *context_of_device(CUdevice device) {
  return device >= 0 && device < DEVICE_COUNT ? &primaries[device] : NULL;
}

static struct context *top_of_stack(void) {
  return this_thread.context_count ? this_thread.contexts[this_thread.context_count - 1] : NULL;
}

/* A NULL handle names the current context. */
static CUresult find_context(CUcontext handle, struct context **out_context) {
  *out_context = handle ? handle_find(KIND_CONTEXT, handle) : top_of_stack();
  REQUIRE(*out_context, INVALID_CONTEXT);
  REQUIRE((*out_context)->active, CONTEXT_IS_DESTROYED);
  return CUDA_SUCCESS;
}

CUresult context_current(struct context **out_context) { return find_context(NULL, out_context); }

static void note_busy_streams(const struct list *streams, struct mark *marks, size_t *count) {
  for (size_t i = 0; i < streams->count; ++i) {
    struct mark end = mark_end_of(streams->items[i]);
    if (!mark_reached(end)) mark_move(&marks[(*count)++], end);
  }
}

void context_finish(struct context *context) {
  size_t count = 0, most = context->blocking_streams.count + context->other_streams.count;
  struct mark *marks = allocate(most * sizeof *marks);
  note_busy_streams(&context->blocking_streams, marks, &count);
  note_busy_streams(&context->other_streams, marks, &count);
  for (size_t i = 0; i < count; ++i) {
    mark_wait(marks[i]);
    mark_move(&marks[i], (struct mark){0});
  }
  free(marks);
}

static void reset(struct context *context) {
  if (!context->active) return;
  context->active = false;
  struct stream *legacy = context->legacy, *stream;
  struct event *event;
  for (size_t cursor = 0; (stream = handle_next(KIND_STREAM, &cursor));) {
    if (stream->context == context) stream_destroy(stream);
  }
  for (size_t cursor = 0; (event = handle_next(KIND_EVENT, &cursor));) {
    if (event->context == context) event_destroy(event);
  }
  execs_destroy_all(context);
  modules_unload_all(context);
  blocks_free_all(context);
  context->legacy = NULL;
  stream_release(legacy);
}

CUresult model_cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice device) {
  struct context *context = context_of_device(device);
  REQUIRE(out_context, INVALID_VALUE);
  REQUIRE(context, INVALID_DEVICE);
  if (!context->handle) context->handle = handle_open(KIND_CONTEXT, context);
  if (!context->active) {
    /* GUESS(reset-identity): after a reset the primary context keeps its handle, with a new id. */
    context->id = ++driver.last_id;
    context->device = device;
    context->active = true;
    context->legacy = stream_create(context, false);
  }
  ++context->retains;
  *out_context = context->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  struct context *context = context_of_device(device);
  REQUIRE(context, INVALID_DEVICE);
  REQUIRE(context->retains > 0, INVALID_CONTEXT);
  if (--context->retains == 0) context_finish(context);
  if (context->retains == 0) reset(context); /* the wait lets another thread retain it */
  return CUDA_SUCCESS;
}

CUresult model_cuDevicePrimaryCtxReset_v2(CUdevice device) {
  struct context *context = context_of_device(device);
  REQUIRE(context, INVALID_DEVICE);
  context_finish(context);
  reset(context);
  return CUDA_SUCCESS;
}

CUresult model_cuDevicePrimaryCtxGetState(CUdevice device, unsigned *out_flags, int *out_active) {
  struct context *context = context_of_device(device);
  REQUIRE(context, INVALID_DEVICE);
  REQUIRE(out_flags && out_active, INVALID_VALUE);
  *out_flags = context->flags;
  *out_active = context->active;
  return CUDA_SUCCESS;
}

CUresult model_cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  struct context *context = context_of_device(device);
  REQUIRE(context, INVALID_DEVICE);
  context->flags = flags;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxGetCurrent(CUcontext *out_context) {
  REQUIRE(out_context, INVALID_VALUE);
  *out_context = top_of_stack() ? top_of_stack()->handle : NULL;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxPushCurrent_v2(CUcontext handle) {
  struct context *context = handle_find(KIND_CONTEXT, handle);
  REQUIRE(context, INVALID_CONTEXT);
  REQUIRE(this_thread.context_count < CONTEXT_STACK_DEPTH, OUT_OF_MEMORY);
  this_thread.contexts[this_thread.context_count++] = context;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxPopCurrent_v2(CUcontext *out_context) {
  REQUIRE(top_of_stack(), INVALID_CONTEXT);
  if (out_context) *out_context = top_of_stack()->handle;
  --this_thread.context_count;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxSetCurrent(CUcontext handle) {
  REQUIRE(!handle || handle_find(KIND_CONTEXT, handle), INVALID_CONTEXT);
  if (top_of_stack()) --this_thread.context_count;
  return handle ? model_cuCtxPushCurrent_v2(handle) : CUDA_SUCCESS;
}

CUresult model_cuCtxGetDevice_v2(CUdevice *out_device, CUcontext handle) {
  struct context *context;
  REQUIRE(out_device, INVALID_VALUE);
  TRY(find_context(handle, &context));
  *out_device = context->device;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxGetDevice(CUdevice *out_device) {
  return model_cuCtxGetDevice_v2(out_device, NULL);
}

CUresult model_cuCtxGetId(CUcontext handle, unsigned long long *out_id) {
  struct context *context;
  REQUIRE(out_id, INVALID_VALUE);
  TRY(find_context(handle, &context));
  *out_id = context->id;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxGetFlags(unsigned *out_flags) {
  struct context *context;
  REQUIRE(out_flags, INVALID_VALUE);
  TRY(context_current(&context));
  *out_flags = context->flags;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxSynchronize_v2(CUcontext handle) {
  struct context *context;
  TRY(find_context(handle, &context));
  TRY(capture_check_context_wait(context));
  context_finish(context);
  return driver.sticky_error;
}

CUresult model_cuCtxSynchronize(void) { return model_cuCtxSynchronize_v2(NULL); }
