/* Records one segment on a queue, and replays it. */
#ifndef RLNI_BACKENDS_OPENCL_RECORDING_H
#define RLNI_BACKENDS_OPENCL_RECORDING_H

#include "backends/opencl/commands.h"
#include "graph/capture.h"

rln_status rlni_cl_capture_begin(rln_stream stream, uint32_t mode, bool run, void **out_recording);
rln_status rlni_cl_capture_end(rln_stream stream, void *recording, bool keep, rlni_recorded *out);
rln_status rlni_cl_launch(void *exec, rln_stream stream);
void rlni_cl_destroy(void *exec);

/* Whether the layer sees every OpenCL call of the process from now on; if not, the error says what
 * to do. */
rln_status rlni_cl_prepare_watch(void);

/* Adds an admitted command to the recording of `capture`, if it is making one, or refuses it. */
void rlni_cl_record(rlni_capture *capture, rln_stream stream, const rlni_cl_command *command,
                    const rlni_cl_kernel_state *state, const char *kernel_name);

/* Makes the replays of the segment that `capture` is recording wait until its work has ended. */
void rlni_cl_record_host_wait(rlni_capture *capture);

/* Notes that a thread with no capture has put work on `queue`. It may be working for the body, so a
 * recording of that queue would be incomplete. */
void rlni_cl_intrude(cl_command_queue queue);
extern RLNI_HIDDEN _Atomic size_t rlni_cl_open_recordings;

RLNI_INLINE bool rlni_cl_is_captured(const rlni_capture *capture) {
  return capture && capture->device.type == RLN_DEVICE_OPENCL;
}

#endif
