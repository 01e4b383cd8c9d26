/* The usual answer of the PyTorch adapter's `enter`, at half the cost. */
#ifndef RLNP_GRAPHED_TORCH_MODE_H
#define RLNP_GRAPHED_TORCH_MODE_H

#include "runtime/bridge.h"

/* (framework, is_grad_enabled, is_inference_mode_enabled, is_any_autocast_enabled, current_stream),
 * from the adapter, once PyTorch has started on CUDA. */
PyObject *rlnp_torch_mode_use(PyObject *module, PyObject *functions);

/* 1, with the call's stream and the mode for its key; 0 if only `enter` can tell; -1, with an
 * exception. `tensors` is a list, or NULL. */
int rlnp_torch_mode(PyObject *framework, rln_device device, PyObject *tensors,
                    rln_stream *out_stream, long *out_mode);

#endif
