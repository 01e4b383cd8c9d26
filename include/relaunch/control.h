/* Loops and branches whose condition is in device memory, so that a graph can hold them.
 *
 * `flag` is a tensor of one bool or int32, and is set if it is not zero. It is read in order with
 * the work on its device's current stream, which each body is given. Inside a cache's call it must
 * be on that call's device. `owner` may be NULL. If it is not, a graph retains it to keep the
 * flag's memory alive. Otherwise that memory must outlive any graph of it.
 *
 * A body is called before the function returns, and is not kept. A capture records each body once,
 * even one that the flag does not reach, whose work and graph breaks then do not run. So a body
 * must launch the same work each time, and should do nothing else.
 *
 * Any thread may call these, and they nest. They are legal during a capture of relaunch's, and fail
 * in any other. Outside a capture they wait for the stream each time that they read the flag. */
#ifndef RELAUNCH_CONTROL_H
#define RELAUNCH_CONTROL_H

#include "relaunch/ffi.h"
#include "relaunch/stream.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RLN_NO_LIMIT UINT64_MAX

/* Runs `body` for as long as the flag is set before it, and at most `max_iterations` times. */
RLN_API rln_status rln_while_loop(const rln_tensor *flag, rln_object *owner,
                                  uint64_t max_iterations, rln_body body, void *context);

/* Runs `then` if the flag is set, and else `otherwise`. Either may be NULL. */
RLN_API rln_status rln_cond(const rln_tensor *flag, rln_object *owner, rln_body then,
                            rln_body otherwise, void *context);

#ifdef __cplusplus
}
#endif
#endif
