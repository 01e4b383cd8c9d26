/* OpenCL. A stream is a cl_command_queue, and device memory is named by its cl_mem. A layer of the
 * ICD loader shows a capture what any code enqueues on the current stream. */
#ifndef RELAUNCH_OPENCL_H
#define RELAUNCH_OPENCL_H

#include "relaunch/stream.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Switches the layer on, by adding it to OPENCL_LAYERS. The loader reads that variable at the
 * process's first OpenCL call. If this comes later, or the loader has no layers, calls run eagerly
 * and the cache keeps the reason. `layer_path` is not kept. If it is NULL, the layer is looked for
 * beside this library, and then on the library search path. Opens no driver. Any thread, while no
 * other uses the environment; legal during capture. */
RLN_API rln_status rln_opencl_enable(const char *layer_path);

/* The device on which `queue`, a live cl_command_queue, runs. Devices are numbered across all
 * platforms, and a sub-device counts as its root. Keeps nothing. Any thread; legal during capture.
 */
RLN_API rln_status rln_opencl_device(rln_stream queue, rln_device *out_device);

#ifdef __cplusplus
}
#endif
#endif
