/* Reads a function's parameters, buckets and trim into a cache's options. */
#ifndef RLNP_GRAPHED_PARAMETERS_H
#define RLNP_GRAPHED_PARAMETERS_H

#include "runtime/bridge.h"

/* The three are tuples, as relaunch._graphed.parameters makes them. The options point into those,
 * and into the object that this returns. It gives NULL, with an exception, on failure. */
PyObject *rlnp_parameters_read(PyObject *parameters, PyObject *buckets, PyObject *trim,
                               rln_cache_options *options);

#endif
