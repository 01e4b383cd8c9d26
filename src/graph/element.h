/* Gives a dynamic scalar to code that we cannot patch: as one element of device memory. */
#ifndef RLNI_GRAPH_ELEMENT_H
#define RLNI_GRAPH_ELEMENT_H

#include "graph/capture.h"

/* The bits that an element holds for `number`, which is argument `position`. They are the same in
 * an eager run as in a replay, and so is the error for an integer that is out of range. */
rln_status rlni_element_encode(rln_dtype dtype, const rln_value *number, uint32_t position,
                               uint64_t *out_bits);

/* Gives memory on `device` that holds `number` for the work that the body launches from now on. If
 * the number is an `expression` of this thread's capture, each replay fills the memory again.
 * Otherwise `expression` is 0. `launch` and `position` say which argument it is for. The memory is
 * held as rln_capture_hold holds. */
rln_status rlni_element_of(rln_device device, rln_dtype dtype, const rln_value *number,
                           uint32_t expression, size_t launch, uint32_t position, void **out_data);

#endif
