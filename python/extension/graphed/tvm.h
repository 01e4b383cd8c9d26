/* The calls behind relaunch.tvm. */
#ifndef RLNP_TVM_H
#define RLNP_TVM_H

#include "runtime/bridge.h"

int rlnp_tvm_init(PyObject *module);

#endif
