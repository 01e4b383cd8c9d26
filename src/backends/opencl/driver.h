/* The OpenCL driver, opened at first use: its calls, its devices and their default queues. */
#ifndef RLNI_BACKENDS_OPENCL_DRIVER_H
#define RLNI_BACKENDS_OPENCL_DRIVER_H

#include "backends/opencl/layer.h"
#include "base/error.h"
#include "relaunch/stream.h"

/* Both are set once the driver is open. The calls bypass the layer. The layer is NULL if it is not
 * loaded. */
extern RLNI_HIDDEN rlni_cl_slot rlni_cl_calls[RLNI_CL_SLOTS];
extern RLNI_HIDDEN const rlni_cl_layer *rlni_cl_loaded_layer;
#define CL(name) RLNI_CL_CALL(rlni_cl_calls, name)

/* Sets the error, with the driver's code. */
RLNI_COLD rln_status rlni_cl_fail(cl_int code, const char *call);

RLNI_INLINE rln_status rlni_cl_check(cl_int code, const char *call) {
  return RLNI_LIKELY(code == RLNI_CL_SUCCESS) ? RLN_OK : rlni_cl_fail(code, call);
}
#define CL_CHECK(name, ...) rlni_cl_check(CL(name)(__VA_ARGS__), #name)

/* Asks `object` for a value of the size of `*out`. */
#define CL_ASK(name, object, question, out)                                                       \
  CL_CHECK(name, object, RLNI_##question, sizeof *(out) /* NOLINT(bugprone-sizeof-expression) */, \
           (void *)(out), NULL)

rln_status rlni_cl_device_count(int32_t *out_count);
rln_status rlni_cl_device_name(int32_t id, char *out_name, size_t capacity);
rln_status rlni_cl_enter(int32_t id, void **out_token);
void rlni_cl_leave(void *token);

/* Gives the queue that `stream` names. NULL names a queue of ours for the entered device, in a
 * context of ours. */
rln_status rlni_cl_queue(rln_stream stream, cl_command_queue *out_queue);

/* Where a queue runs. Borrowed from it. */
typedef struct {
  cl_context context;
  cl_device_id device;
} rlni_cl_place;
rln_status rlni_cl_place_of(rln_stream stream, rlni_cl_place *out_place);

#endif
