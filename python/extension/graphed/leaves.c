#include "graphed/leaves.h"

PyObject *rlnp_given_leaves(const rlnp_arguments *arguments) {
  PyObject *leaves = PyList_New((Py_ssize_t)arguments->leaf_count);
  for (size_t i = 0; leaves && i < arguments->leaf_count; i++) {
    PyList_SET_ITEM(leaves, i, Py_NewRef(arguments->leaves[i].object));
  }
  return leaves;
}

static void drop_when_reached(void *args) { rlnp_drop(*(PyObject **)args); }

rln_status rlnp_hold_leaves(const rlnp_arguments *arguments, const rlnp_held *guarded,
                            rln_stream stream) {
  const uint32_t count = guarded ? guarded->count : 0;
  if (!arguments->leaf_count && !count) return RLN_OK;
  PyObject *leaves = rlnp_given_leaves(arguments);
  for (uint32_t i = 0; leaves && i < count; i++) {
    if (guarded->items[i] && PyList_Append(leaves, guarded->items[i]) < 0) Py_CLEAR(leaves);
  }
  if (leaves && rln_launch_host(stream, drop_when_reached, (const void *)&leaves,
                                sizeof(PyObject *)) == RLN_OK) {
    return RLN_OK;
  }
  PyErr_Clear();
  Py_XDECREF(leaves);
  return rln_stream_synchronize(RLNI_CPU, stream);
}
