/* Copies and fills of strided tensors.
 *
 * Both are launched on the current stream of the tensors' device, and are watched and recorded as
 * a kernel is. An owner keeps its tensor's memory alive, and is held while a CPU queue or a graph
 * needs it. It may be NULL. */
#ifndef RLNI_GRAPH_TRANSFER_H
#define RLNI_GRAPH_TRANSFER_H

#include "base/tensor.h"

/* The two have one device, shape and dtype, and either are the same view or do not overlap. */
rln_status rlni_tensor_copy(const rln_tensor *to, rln_object *to_owner, const rln_tensor *from,
                            rln_object *from_owner);

/* `scalar` is an int, a bool or a float. One that the dtype cannot hold is an error. */
rln_status rlni_tensor_fill(const rln_tensor *to, rln_object *owner, const rln_value *scalar);

#endif
