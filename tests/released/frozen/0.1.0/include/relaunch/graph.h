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

/* Work already queued still runs; on the CPU this waits for it and reports its error. Accepts NULL.
 * Legal during capture, for a stream that is not part of it. */
RLN_API rln_status rln_stream_destroy(rln_device device, rln_stream stream);

/* Waits for the stream's work, and reports the first error in it, once. Refuses a capture. */
RLN_API rln_status rln_stream_synchronize(rln_device device, rln_stream stream);

/* Whether anyone is capturing `stream`. Keeps nothing. Legal during capture. */
RLN_API rln_status rln_stream_is_capturing(rln_device device, rln_stream stream,
                                           int32_t *out_capturing);

/* The caller owns the event, and may destroy it (or NULL) while it is pending. Recording on one
 * stream and waiting on another forks a capture, and the reverse joins it. Legal during capture. */
RLN_API rln_status rln_event_create(rln_device device, rln_event *out_event);
RLN_API rln_status rln_event_destroy(rln_device device, rln_event event);
RLN_API rln_status rln_event_record(rln_device device, rln_event event, rln_stream stream);
RLN_API rln_status rln_stream_wait_event(rln_device device, rln_stream stream, rln_event event);

/* Ask for, or wait for, the work before the event's last record. Both refuse a capture. */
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

/* From inside such a function: fails the launch, or the stream's next synchronize, with `status`.
 * Copies the message. Legal during capture. */
RLN_API void rln_kernel_fail(rln_status status, const char *message);

/* The rest are for a body, on the thread that runs it, and are legal during capture. */

/* Keeps `owner` until the graph is gone and its last replay has ended, then calls `drop`, on any
 * thread. If no graph is being made, that is when the body's work has ended. Outside a body it is
 * an error. On failure `drop` is not called. */
RLN_API rln_status rln_capture_hold(void *owner, void (*drop)(void *));

/* Makes `result` (retained; may be NULL) the outcome of this run, and of each replay of it. */
RLN_API rln_status rln_capture_set_result(rln_object *result);

/* Refuses the capture, if there is one: for a body that knows it cannot be replayed. Copies. */
RLN_API void rln_capture_refuse(const char *reason);

/* A graph break. Ends one graph and begins the next; `fn` runs between them on every call, in
 * order, with the current stream of `device`. A CPU stream is synchronized first. While recording,
 * `fn` may run only after the body has returned, so it passes results on in fixed buffers. Takes
 * `context`, on failure too, and calls `drop` (may be NULL) when done with it. */
RLN_API rln_status rln_capture_break(rln_device device, const char *name, rln_body fn,
                                     void *context, void (*drop)(void *));

#ifdef __cplusplus
}
#endif
#endif
