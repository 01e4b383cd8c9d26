/* Calls a kernel with dynamic scalars among its arguments. */
#ifndef RLNI_FFI_DYNAMIC_H
#define RLNI_FFI_DYNAMIC_H

#include "base/compiler.h"
#include "relaunch/ffi.h"

/* An argument that is dynamic, and is no expression of this thread's capture. */
#define RLNI_UNRECORDED UINT32_MAX

/* As rlni_kernel_call. `expressions` has a number for each argument, which is 0 unless it is
 * dynamic. A CPU kernel takes such a scalar as it takes any other. A CUDA launcher takes it for a
 * `const T *`, and gets an element on its device; if it takes it by value, that value counts as
 * looked at. This changes both arrays. */
rln_status rlni_kernel_call_dynamic(rln_object *kernel, rln_value *args, int32_t count,
                                    uint64_t read_only_mask, uint32_t *expressions);

#endif
