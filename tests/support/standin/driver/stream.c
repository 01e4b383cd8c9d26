/* Stream handles, and the calls that wait on a stream or put host code in it. */
#include <pthread.h>

#include "driver/model.h"

enum { HIGHEST_PRIORITY = -5, ABANDONED_STREAM_LIMIT = 64 };

static struct list *list_of(struct stream *stream) {
  return stream->blocking ? &stream->context->blocking_streams : &stream->context->other_streams;
}

struct stream *stream_create(struct context *context, bool blocking) {
  struct stream *stream = allocate(sizeof *stream);
  stream->context = context;
  stream->id = ++driver.last_id;
  stream->references = 1;
  stream->blocking = blocking;
  list_append(list_of(stream), stream);
  return stream;
}

void stream_release(struct stream *stream) {
  if (--stream->references) return;
  list_remove(list_of(stream), stream);
  list_free(&stream->frontier);
  free(stream);
}

/* Work left in a destroyed stream may never be waited for, so the oldest is run in time. */
static void abandon_work(struct stream *stream) {
  static struct mark abandoned[ABANDONED_STREAM_LIMIT];
  static size_t next;
  struct mark *oldest = &abandoned[next++ % ABANDONED_STREAM_LIMIT];
  if (!mark_reached(*oldest)) mark_move(&this_thread.backlog, *oldest);
  mark_move(oldest, mark_end_of(stream));
}

void stream_destroy(struct stream *stream) {
  /* GUESS(destroy-origin): destroying the stream that began a capture ends that capture. */
  if (stream->capture && stream->capture->origin == stream) capture_abandon(stream->capture);
  if (stream->first) abandon_work(stream);
  handle_close(stream->handle);
  stream->handle = NULL;
  driver.live[LIVE_STREAM] -= stream->counted;
  stream_release(stream);
}

static pthread_key_t exit_key;

static void destroy_own_streams(void *thread) {
  driver_lock();
  for (int device = 0; device < DEVICE_COUNT; ++device) {
    struct stream *stream =
        handle_find(KIND_STREAM, ((struct thread *)thread)->own_streams[device]);
    if (stream) stream_destroy(stream);
    mark_wait(this_thread.backlog);
    mark_move(&this_thread.backlog, (struct mark){0});
  }
  driver_unlock();
}

__attribute__((constructor)) static void create_exit_key(void) {
  pthread_key_create(&exit_key, destroy_own_streams);
}

static struct stream *own_stream(struct context *context) {
  struct stream *stream = handle_find(KIND_STREAM, this_thread.own_streams[context->device]);
  if (stream) return stream;
  /* GUESS(per-thread-blocks): the per-thread stream is a blocking one. */
  stream = stream_create(context, true);
  stream->handle = this_thread.own_streams[context->device] = handle_open(KIND_STREAM, stream);
  pthread_setspecific(exit_key, &this_thread);
  return stream;
}

CUresult stream_find(CUstream handle, struct stream **out_stream) {
  if (!handle) handle = this_thread.per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    struct context *context;
    TRY(context_current(&context));
    *out_stream = handle == CU_STREAM_LEGACY ? context->legacy : own_stream(context);
    return CUDA_SUCCESS;
  }
  REQUIRE(*out_stream = handle_find(KIND_STREAM, handle), INVALID_HANDLE);
  return CUDA_SUCCESS;
}

CUresult stream_use(CUstream handle, struct stream **out_stream) {
  TRY(stream_find(handle, out_stream));
  struct stream *stream = *out_stream;
  if (stream == stream->context->legacy) return capture_check_legacy_use(stream->context);
  REQUIRE(!stream->capture || !stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}

CUresult stream_for_work(CUstream handle, struct stream **out_stream) {
  struct context *current;
  TRY(context_current(&current));
  return stream_use(handle, out_stream);
}

CUresult model_cuStreamCreateWithPriority(CUstream *out_stream, unsigned flags, int priority) {
  struct context *context;
  REQUIRE(out_stream && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  TRY(context_current(&context));
  struct stream *stream = stream_create(context, flags != CU_STREAM_NON_BLOCKING);
  stream->priority = priority > 0 ? 0 : priority < HIGHEST_PRIORITY ? HIGHEST_PRIORITY : priority;
  stream->counted = true;
  ++driver.live[LIVE_STREAM];
  *out_stream = stream->handle = handle_open(KIND_STREAM, stream);
  return CUDA_SUCCESS;
}

CUresult model_cuStreamCreate(CUstream *out_stream, unsigned flags) {
  return model_cuStreamCreateWithPriority(out_stream, flags, 0);
}

CUresult model_cuStreamDestroy_v2(CUstream handle) {
  struct stream *stream = handle_find(KIND_STREAM, handle);
  REQUIRE(stream, INVALID_HANDLE);
  stream_destroy(stream);
  return CUDA_SUCCESS;
}

static CUresult stream_for_wait(CUstream handle, struct stream **out_stream) {
  TRY(stream_use(handle, out_stream));
  struct stream *stream = *out_stream;
  /* GUESS(wait-on-capturing): waiting on a capturing stream gives 900 and invalidates. */
  if (stream->capture) {
    return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  /* GUESS(unsafe-stream-wait): synchronizing or querying any other stream is an unsafe call. */
  TRY(capture_check_unsafe_call());
  /* GUESS(legacy-wait): a wait on the legacy stream also waits for the blocking streams. */
  if (stream == stream->context->legacy) stream_follow_implicitly(stream);
  return CUDA_SUCCESS;
}

CUresult model_cuStreamSynchronize(CUstream handle) {
  struct stream *stream;
  TRY(stream_for_wait(handle, &stream));
  return stream_finish(stream);
}

CUresult model_cuStreamQuery(CUstream handle) {
  struct stream *stream;
  TRY(stream_for_wait(handle, &stream));
  return mark_poll(mark_end_of(stream), &stream->polled);
}

CUresult model_cuLaunchHostFunc(CUstream handle, CUhostFn fn, void *user_data) {
  struct stream *stream;
  REQUIRE(fn, INVALID_VALUE);
  TRY(stream_for_work(handle, &stream));
  struct work *work = work_create(CU_GRAPH_NODE_TYPE_HOST, stream->context);
  work->host = (CUDA_HOST_NODE_PARAMS){fn, user_data};
  stream_submit(stream, work);
  return CUDA_SUCCESS;
}

CUresult model_cuLaunchHostFunc_v2(CUstream handle, CUhostFn fn, void *user_data, unsigned mode) {
  (void)mode; /* only says how the driver's thread waits */
  return model_cuLaunchHostFunc(handle, fn, user_data);
}

static CUresult stream_for_query(CUstream handle, const void *output, struct stream **out_stream) {
  REQUIRE(output, INVALID_VALUE);
  /* GUESS(describe-capturing): a capturing stream can be asked for its context, id and flags. */
  return stream_find(handle, out_stream);
}

CUresult model_cuStreamGetCtx(CUstream handle, CUcontext *out_context) {
  struct stream *stream;
  TRY(stream_for_query(handle, out_context, &stream));
  *out_context = stream->context->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamGetCtx_v2(CUstream handle, CUcontext *out_context, CUgreenCtx *out_green) {
  if (out_green) *out_green = NULL;
  return model_cuStreamGetCtx(handle, out_context);
}

CUresult model_cuStreamGetDevice(CUstream handle, CUdevice *out_device) {
  struct stream *stream;
  TRY(stream_for_query(handle, out_device, &stream));
  *out_device = stream->context->device;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamGetId(CUstream handle, unsigned long long *out_id) {
  struct stream *stream;
  TRY(stream_for_query(handle, out_id, &stream));
  *out_id = stream->id;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamGetFlags(CUstream handle, unsigned *out_flags) {
  struct stream *stream;
  TRY(stream_for_query(handle, out_flags, &stream));
  bool blocking = stream->blocking || stream == stream->context->legacy;
  *out_flags = blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}

CUresult model_cuStreamGetPriority(CUstream handle, int *out_priority) {
  struct stream *stream;
  TRY(stream_for_query(handle, out_priority, &stream));
  *out_priority = stream->priority;
  return CUDA_SUCCESS;
}

CUresult model_cuCtxGetStreamPriorityRange(int *out_least, int *out_greatest) {
  if (out_least) *out_least = 0;
  if (out_greatest) *out_greatest = HIGHEST_PRIORITY;
  return CUDA_SUCCESS;
}
