/* The current stream: one for each thread and device, shared by the whole process. */
#ifndef RELAUNCH_STREAM_H
#define RELAUNCH_STREAM_H

#include "relaunch/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *rln_stream; /* NULL: the device's default stream */
typedef rln_status (*rln_body)(void *context, rln_stream stream);

/* The table stores any handle without looking at it or owning it. Each function here acts on the
 * calling thread alone, may be called from any thread, and is legal during capture. */

/* Gives NULL on a new thread, and for a device that rln_stream_set_current would refuse. */
RLN_API rln_stream rln_stream_current(rln_device device);

/* `out_previous` may be NULL. */
RLN_API rln_status rln_stream_set_current(rln_device device, rln_stream stream,
                                          rln_stream *out_previous);

/* Runs `body` with `stream` current, then restores the previous one. The body's status wins over a
 * failure to restore. `context` is not kept. */
RLN_API rln_status rln_with_stream(rln_device device, rln_stream stream, rln_body body,
                                   void *context);

/* Make `stream` current, and undo that. These scopes may end in any order, which coroutines and
 * generators need. Once all have ended, the original stream is back. `owner` is any address, and is
 * only compared: rln_scope_end ends this thread's latest scope with that owner. */
RLN_API rln_status rln_scope_begin(const void *owner, rln_device device, rln_stream stream);
RLN_API rln_status rln_scope_end(const void *owner);

/* Makes libtvm_ffi.so's stream table ours, for the life of the process. `path` names the library;
 * NULL takes the copy already loaded, which the first use of the table also looks for. This
 * thread's streams carry over. Fails if another thread has a stream set, if the library's ABI is
 * unknown, or under RELAUNCH_TVM_FFI=0. Any thread, while no other is setting a stream; not during
 * capture. */
RLN_API rln_status rln_tvm_attach(const char *path);

/* The attached library's path as static text, or NULL. Any thread; legal during capture. */
RLN_API const char *rln_tvm_attached(void);

#ifdef __cplusplus
}
#endif
#endif
