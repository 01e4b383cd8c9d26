/* Counts a replay's writes to PyTorch's tensors. Its own function takes five times as long. */
#ifndef RLNP_GRAPHED_TORCH_VERSIONS_H
#define RLNP_GRAPHED_TORCH_VERSIONS_H

#include "runtime/bridge.h"

/* (the address of torch::autograd::impl::bump_version, bytes with each tensor's `_cdata`, what
 * keeps the tensors alive). None may be an inference tensor, for which that function throws. */
PyObject *rlnp_bump_versions(PyObject *module, PyObject *const *args, Py_ssize_t count);

#endif
