/* The one table that every device type is behind. docs/internals/backends.md says how to add one.
 */
#ifndef RLNI_GRAPH_BACKEND_H
#define RLNI_GRAPH_BACKEND_H

#include "graph/steps.h"
#include "relaunch/graph.h"
#include "watch/trace.h"

/* What the recording of one segment left. `exec` is NULL if nothing was launched. */
typedef struct {
  void *exec;
  size_t launches, bytes;
  rlni_steps steps; /* for host work: all that launching `exec` on the default stream does */
} rlni_recorded;

/* `rows` runs of `width` bytes, a pitch apart. `to` and `from` may be handles, to which nothing can
 * be added, so the offsets are kept apart from them. */
typedef struct {
  void *to;
  const void *from;
  size_t width, rows, to_pitch, from_pitch, to_offset, from_offset;
} rlni_copy;

typedef struct {
  void *to;
  uint64_t pattern; /* in its first `pattern_size` bytes */
  size_t pattern_size, count, offset;
} rlni_fill;

/* A host function. With a `keep` object, `args` is a pointer that it keeps valid; without one, it
 * is `size` bytes to copy. */
typedef struct {
  void (*fn)(void *args);
  const void *args;
  size_t size;
  rln_object *keep;
  bool users_own; /* the user's function may write to `args` by mistake, which a capture checks */
} rlni_host_launch;

struct rlni_node;

/* A flag in a capture's mode: its end makes no executable, and leaves that to `update`. */
enum { RLNI_CAPTURE_FOR_UPDATE = 1 << 8 };

/* The functions after `leave` are called only between `enter` and `leave`. Each sets the thread's
 * error when it fails. */
typedef struct rlni_backend {
  /* Work can be run as it is recorded, so a capture that is refused never needs a second run. Such
   * a back end captures on the caller's stream, and forks.c follows its events. */
  bool runs_while_recording;
  /* Every launch passes through us, and the back end notes which of its recorded words are
   * addresses and dynamic scalars. A graph can then be bound to others: see bindings.h. */
  bool patches_launches;
  bool default_stream_is_inline; /* work on NULL has ended when its launch returns */
  /* The driver never lets two launches of one executable overlap, and lets a launch finish even if
   * its executable is destroyed. */
  bool orders_own_launches;
  rln_stream per_thread_stream; /* a handle that names another stream on each thread, or NULL */

  rln_status (*device_count)(int32_t *out_count);
  rln_status (*device_name)(int32_t id, char *out_name, size_t capacity);
  /* Optional. Gives the thread's current device, if it has one, without opening the driver. It sets
   * `*out_is_open` if it knows that `enter` would have nothing to do. */
  bool (*ambient_device)(int32_t *out_id, bool *out_is_open);

  /* Optional. Makes the device current for this thread. `leave` is called only if that gave a
   * token. */
  rln_status (*enter)(int32_t id, void **out_token);
  void (*leave)(void *token);

  rln_status (*stream_create)(int32_t id, rln_stream *out_stream);
  rln_status (*stream_destroy)(rln_stream stream);
  rln_status (*stream_synchronize)(rln_stream stream);
  /* Optional. Needed where other libraries can also capture a stream. */
  rln_status (*is_capturing)(rln_stream stream, bool *out);
  /* Needed unless `runs_while_recording`. Tells the streams that the driver cannot capture. */
  bool (*is_default_stream)(rln_stream stream);

  rln_status (*event_create)(int32_t id, rln_event *out_event);
  rln_status (*event_destroy)(rln_event event);
  rln_status (*event_record)(rln_event event, rln_stream stream);
  rln_status (*event_wait)(rln_stream stream, rln_event event);
  rln_status (*event_query)(rln_event event, bool *out_done);
  /* With `for_user`, it also reports an error in the work that it waited for, and so clears it. */
  rln_status (*event_synchronize)(rln_event event, bool for_user);

  rln_status (*alloc)(int32_t id, size_t size, void **out_data);
  void (*free)(void *data); /* once work already launched is done with it */
  /* Optional. Needed where memory belongs to a context, and not to the device: gives the context
   * whose memory work on `stream` can use, which is where `alloc` puts it if that is current. */
  rln_status (*memory_context)(rln_stream stream, const void **out_context);
  /* Optional. Needed where one handle can name part of another's memory: gives that other handle,
   * or NULL, and where in it the part begins. */
  rln_status (*parent_of)(const void *handle, const void **out_parent, size_t *out_offset);
  /* A back end that has `run_host` needs neither of these. */
  rln_status (*copy)(rln_stream stream, const rlni_copy *copy);
  rln_status (*fill)(rln_stream stream, const rlni_fill *fill);
  rln_status (*upload)(rln_stream stream, void *to, const void *host, size_t size); /* waits */
  rln_status (*download)(rln_stream stream, void *host, const void *from, size_t offset,
                         size_t size);

  /* Only the host's back end has these. */
  rln_status (*run_host)(rln_stream stream, const rlni_host_launch *launch);
  /* Gives where the recording keeps the launch's arguments. */
  rln_status (*record_host)(void *recording, const rlni_host_launch *launch, char **out_args);

  /* Optional. Needed where the back end sees launches by itself: comes before a warm-up that is
   * watched, and fails if some launch could go unseen. */
  rln_status (*prepare_watch)(void);

  /* `run` asks for the work to run too. Each begin that succeeds gets one end. */
  rln_status (*capture_begin)(rln_stream stream, uint32_t mode, bool run, void **out_recording);
  rln_status (*capture_end)(rln_stream stream, void *recording, bool keep, rlni_recorded *out);
  /* Optional. Makes `exec`, which was recorded for an update, ready to launch. It takes over the
   * executable of `previous`, which may be NULL, and affects no launch already made. If it has to
   * make another instead, it gives a fixed text that says why. */
  rln_status (*update)(void *exec, void *previous, const char **out_why_not);
  /* Optional. Wraps a graph and an executable that a framework made, and goes on owning. */
  rln_status (*adopt)(void *graph, void *exec, rlni_recorded *out);
  /* Optional. Makes one executable that does what these nodes do: they have segments, loops and
   * branches, and nothing for the host. Their own executables can then only be described. */
  rln_status (*join)(const struct rlni_node *nodes, size_t count, void **out_exec);
  bool (*can_join)(void); /* needed with `join`: whether this driver has what it takes */
  /* Optional. Between the two, work on the default stream fails. The end tells whether any did. */
  rln_status (*default_stream_check_begin)(void **out_check);
  bool (*default_stream_check_end)(void *check);

  rln_status (*launch)(void *exec, rln_stream stream);
  /* Needed with `orders_own_launches`: the driver's own handle, and a launch that takes just that.
   */
  void *(*handle_of)(void *exec);
  rln_status (*launch_handle)(void *handle, rln_stream stream);
  void (*destroy)(void *exec);
  /* Optional. Appends the launches, and edges, as the driver has them. */
  rln_status (*describe)(void *exec, const rlni_ranges *temporaries, rlni_trace *trace);
} rlni_backend;

/* By device type. These are defined in src/backends/backends.c. */
enum { RLNI_BACKEND_TYPES = RLN_DEVICE_OPENCL + 1 };
extern RLNI_HIDDEN const rlni_backend *const rlni_backends[RLNI_BACKEND_TYPES];

/* The device that a driver has made current for this thread, or else the CPU. It opens no driver.
 */
rln_device rlni_ambient_device(void);
/* The same, and whether that device is known to be open already. */
rln_device rlni_ambient_open_device(bool *out_is_open);

RLNI_INLINE const rlni_backend *rlni_host_backend(void) { return rlni_backends[RLN_DEVICE_CPU]; }

/* NULL if there is none. */
RLNI_INLINE const rlni_backend *rlni_backend_for(int32_t device_type) {
  return (uint32_t)device_type < RLNI_BACKEND_TYPES ? rlni_backends[device_type] : NULL;
}

/* A device that is current for this thread until it is closed. */
typedef struct {
  const rlni_backend *backend;
  void *token;
} rlni_open_device;

rln_status rlni_device_open(rln_device device, rlni_open_device *out);

RLNI_INLINE rln_status rlni_device_close(const rlni_open_device *open, rln_status status) {
  if (open->token) open->backend->leave(open->token);
  return status;
}

/* Whether the driver is capturing the device's current stream, for us or for another library. */
bool rlni_driver_is_capturing(rln_device device);

#endif
