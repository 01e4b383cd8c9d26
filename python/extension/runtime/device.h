/* relaunch.Device, and what stands for one. */
#ifndef RLNP_DEVICE_H
#define RLNP_DEVICE_H

#include "runtime/bridge.h"

/* Reads a Device, a string, a tvm_ffi.Device or a torch.device; -1, with an exception, if not. */
int rlnp_device_read(PyObject *object, rln_device *out_device);
PyObject *rlnp_device_new(rln_device device);

int rlnp_device_init(PyObject *module);

#endif
