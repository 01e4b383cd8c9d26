/* Calling kernels, for our own front ends. Not installed. */
#ifndef RLNI_FFI_KERNEL_H
#define RLNI_FFI_KERNEL_H

#include "base/compiler.h"
#include "ffi/signature.h"
#include "relaunch/ffi.h"

/* Accepts any object, or NULL. */
bool rlni_is_kernel(const rln_object *object);

/* Borrowed from the kernel. */
const char *rlni_kernel_name(const rln_object *kernel);

/* Borrowed from the kernel; NULL unless it is a plain C function's. */
const rlni_signature *rlni_kernel_signature(const rln_object *kernel);

/* rln_function_call, for a kernel. Bit i of `read_only_mask` says that argument i is a tensor that
 * must not be written, which a C pointer that is not const then refuses. A launch that is queued
 * or recorded holds tensor objects, and cannot hold the memory behind a tensor pointer. */
rln_status rlni_kernel_call(rln_object *kernel, const rln_value *args, int32_t count,
                            uint64_t read_only_mask);

/* Like rlni_kernel_call, but it takes tensor pointers, so it works only if nothing has to be held.
 * If something does, it gives RLNI_KERNEL_NEEDS_OBJECTS without running anything or setting an
 * error, and the caller then uses rlni_kernel_call with tensor objects. */
enum { RLNI_KERNEL_NEEDS_OBJECTS = RLN_USER_STATUS - 2 };
rln_status rlni_kernel_call_borrowed(rln_object *kernel, const rln_value *args, int32_t count,
                                     uint64_t read_only_mask);

#endif
