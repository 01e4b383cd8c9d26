/* The current stream, and streams and events that Python owns. */
#ifndef RLNP_STREAM_H
#define RLNP_STREAM_H

#include "runtime/bridge.h"

/* Reads an int or a ctypes.c_void_p; -1, with a ValueError, for anything else. */
int rlnp_stream_handle_read(PyObject *object, rln_stream *out_stream);

int rlnp_scope_init(PyObject *module);
int rlnp_stream_init(PyObject *module);

#endif
