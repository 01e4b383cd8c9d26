/* Device names and limits, and what is known of each type of device. */
#ifndef RLNI_BASE_DEVICE_H
#define RLNI_BASE_DEVICE_H

#include "base/compiler.h"

RLNI_INLINE bool rlni_device_is_valid(rln_device device) {
  return (uint32_t)device.type - 1 < RLN_MAX_DEVICE_TYPE &&
         (uint32_t)device.id <= RLN_MAX_DEVICE_ID;
}

RLNI_INLINE bool rlni_device_equal(rln_device a, rln_device b) {
  return a.type == b.type && a.id == b.id;
}

RLNI_INLINE uint64_t rlni_device_word(rln_device device) {
  return (uint64_t)(uint32_t)device.id << 32 | (uint32_t)device.type;
}

#define RLNI_CPU ((rln_device){RLN_DEVICE_CPU, 0})

/* Code outside src/backends asks for a trait, and never for a device's type. Types with no back end
 * have traits too, since their tensors can be arguments. */
enum {
  RLNI_DEVICE_IS_HOST = 1,   /* its memory is the host's, and its kernels are host functions */
  RLNI_DEVICE_IS_PINNED = 2, /* host memory that a GPU can use; it never chooses a call's device */
  RLNI_DEVICE_HAS_ADDRESSES = 4,    /* otherwise a tensor's `data` is a handle, such as a cl_mem */
  RLNI_DEVICE_HAS_CUDA_STREAMS = 8, /* so any library's launches on it can be captured */
  RLNI_DEVICE_HAS_DLPACK_STREAMS = 16 /* __dlpack__ takes a stream for it */
};
extern RLNI_SHARED const uint8_t rlni_device_traits[RLN_MAX_DEVICE_TYPE + 1];

RLNI_INLINE bool rlni_device_has(rln_device device, unsigned trait) {
  return (uint32_t)device.type <= RLN_MAX_DEVICE_TYPE && (rlni_device_traits[device.type] & trait);
}

RLNI_INLINE bool rlni_is_host(rln_device device) {
  return rlni_device_has(device, RLNI_DEVICE_IS_HOST);
}

/* Whether the host can read the memory. Such a tensor never chooses the device of a call. */
RLNI_INLINE bool rlni_is_host_memory(rln_device device) {
  return rlni_device_has(device, RLNI_DEVICE_IS_HOST | RLNI_DEVICE_IS_PINNED);
}

/* Takes 64-bit numbers, so that a front end's huge value is refused and not cut down to a valid
 * one. */
rln_status rlni_device_check(int64_t type, int64_t id);

typedef struct {
  char text[32];
} rlni_device_text;
rlni_device_text rlni_device_format(rln_device device);

#endif
