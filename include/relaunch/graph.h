/* The work that a graph records (streams, events, memory and host kernels on any back end), and
 * what a body can say to the capture around it.
 *
 * Any thread may call these. "Refuses a capture" means that the call is then run eagerly, with the
 * right result, and that the cache keeps the reason. */
#ifndef RELAUNCH_GRAPH_H
#define RELAUNCH_GRAPH_H

#include "relaunch/stream.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *rln_event;
enum { RLN_MAX_LAUNCHES = 1 << 20 }; /* in one graph; one more refuses the capture */

/* Both open the driver at first use, and give RLN_UNAVAILABLE, with the reason, where there is
 * none. The name is cut to fit the caller's buffer. Legal during capture. */
RLN_API rln_status rln_device_count(int32_t device_type, int32_t *out_count);
RLN_API rln_status rln_device_name(rln_device device, char *out_name, size_t capacity);

/* A new stream that the caller owns: a worker thread on the CPU, a non-blocking CUstream on CUDA.
 * Legal during capture. */
RLN_API rln_status rln_stream_create(rln_device device, rln_stream *out_stream);

/* Destroys a stream, which may be NULL. Work already queued still runs. On the CPU this waits for
 * that work and reports its error. Legal during capture, for a stream that is not part of it. */
RLN_API rln_status rln_stream_destroy(rln_device device, rln_stream stream);

/* Waits for the stream's work, and reports the first error in it, once. Refuses a capture. */
RLN_API rln_status rln_stream_synchronize(rln_device device, rln_stream stream);

/* Whether anyone is capturing `stream`. Keeps nothing. Legal during capture. */
RLN_API rln_status rln_stream_is_capturing(rln_device device, rln_stream stream,
                                           int32_t *out_capturing);

/* The caller owns the event, and may destroy it (or NULL) while it is pending. During a capture,
 * another stream joins the capture by waiting for an event that was recorded on the captured
 * stream. The captured stream must later wait for that stream's work in the same way. Legal during
 * capture. */
RLN_API rln_status rln_event_create(rln_device device, rln_event *out_event);
RLN_API rln_status rln_event_destroy(rln_device device, rln_event event);
RLN_API rln_status rln_event_record(rln_device device, rln_event event, rln_stream stream);
RLN_API rln_status rln_stream_wait_event(rln_device device, rln_stream stream, rln_event event);

/* The first asks whether the work before the event's last record has ended, and the second waits
 * for it. Both refuse a capture. */
RLN_API rln_status rln_event_query(rln_device device, rln_event event, int32_t *out_done);
RLN_API rln_status rln_event_synchronize(rln_device device, rln_event event);

/* Uninitialized device memory, which lives as long as `*out_owner`: release that to free it. Legal
 * during capture; the graph then keeps the memory too, and counts it. On the CPU, keep the owner
 * until queued work on the memory has run. On OpenCL the data is a cl_mem. */
RLN_API rln_status rln_alloc(rln_device device, size_t size, void **out_data,
                             rln_object **out_owner);

/* Queue a copy between, or a fill of, device memory that the caller keeps alive. `pattern` is
 * copied, and is 1, 2, 4 or 8 bytes, repeated `count` times. Both are recorded during capture. */
RLN_API rln_status rln_copy(rln_device device, rln_stream stream, void *to, const void *from,
                            size_t size);
RLN_API rln_status rln_fill(rln_device device, rln_stream stream, void *to, const void *pattern,
                            size_t pattern_size, size_t count);

/* Copy from and to host memory, in stream order, and wait. Both refuse a capture. */
RLN_API rln_status rln_upload(rln_device device, rln_stream stream, void *to, const void *host,
                              size_t size);
RLN_API rln_status rln_download(rln_device device, rln_stream stream, void *host, const void *from,
                                size_t size);

/* Launches a plain function on a CPU stream; on the NULL stream it runs before this returns.
 * Copies `args`, which `fn` must only read. What they point to stays the caller's, and must outlive
 * the work and any graph of it (see rln_capture_hold). Recorded during capture. */
RLN_API rln_status rln_launch_host(rln_stream stream, void (*fn)(void *args), const void *args,
                                   size_t size);

/* A function that rln_launch_host has launched calls this to fail. `status` is then returned by the
 * launch, or by the stream's next synchronize. Copies the message. Legal during capture. */
RLN_API void rln_kernel_fail(rln_status status, const char *message);

/* The rest are for a body, on the thread that runs it, and are legal during capture. */

/* Keeps `owner` until the graph is gone and its last replay has ended, then calls `drop`, on any
 * thread. If no graph is being made, that is when the body's work has ended. Work on another
 * stream counts only if the call's stream has waited for it. Outside a body it is an error. On
 * failure `drop` is not called. */
RLN_API rln_status rln_capture_hold(void *owner, void (*drop)(void *));

/* Makes `result` (retained; may be NULL) the outcome of this run, and of each replay of it. */
RLN_API rln_status rln_capture_set_result(rln_object *result);

/* A body calls this if it knows that it cannot be replayed. It refuses the capture, if there is
 * one. Copies `reason`. */
RLN_API void rln_capture_refuse(const char *reason);

/* Makes a graph break: `fn` runs on every call, after the work launched so far and before the work
 * launched next. It gets the current stream of `device`, and a CPU stream is synchronized first.
 * During a capture, `fn` may not run until the body has returned, so it must pass its results on in
 * fixed buffers. Takes `context`, even on failure, and calls `drop` (may be NULL) when done with
 * it. */
RLN_API rln_status rln_capture_break(rln_device device, const char *name, rln_body fn,
                                     void *context, void (*drop)(void *));

#ifdef __cplusplus
}
#endif
#endif
