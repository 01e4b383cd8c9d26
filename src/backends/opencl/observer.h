/* Adds the application's own OpenCL calls to the thread's capture. */
#ifndef RLNI_BACKENDS_OPENCL_OBSERVER_H
#define RLNI_BACKENDS_OPENCL_OBSERVER_H

#include "backends/opencl/layer.h"
#include "base/compiler.h"

extern RLNI_HIDDEN const rlni_cl_observer rlni_cl_capture_observer;

#endif
