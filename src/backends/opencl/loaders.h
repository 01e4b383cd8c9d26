/* The ICD loaders of the process, and the layer that they may have loaded. There can be several:
 * PyOpenCL's wheel brings its own, while CLBlast uses the system's. */
#ifndef RLNI_BACKENDS_OPENCL_LOADERS_H
#define RLNI_BACKENDS_OPENCL_LOADERS_H

#include "backends/opencl/layer.h"
#include "base/error.h"

typedef struct {
  size_t count;
  void *first;         /* its dlopen handle */
  char unlayered[256]; /* the path of a loader that bypasses the layer, or empty */
} rlni_cl_loaders;

/* Starts each loader in the process, and tests that it uses `layer`, if that is not NULL. A loader
 * that has not been started would pass on calls for another loader's objects without any layer. */
rln_status rlni_cl_loaders_start(const rlni_cl_layer *layer, rlni_cl_loaders *out_loaders);

size_t rlni_cl_loaders_count(void);

/* The layer, if a loader has set it up; else NULL. */
const rlni_cl_layer *rlni_cl_layer_find(void);

/* Sets the error that says why `loader` has no layer, and what to do. */
rln_status rlni_cl_layer_missing(const char *loader);

#endif
