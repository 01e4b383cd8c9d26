/* The back end and the traits of each of DLPack's device types. */
#include "backends/cpu/cpu.h"
#include "backends/cuda/backend.h"
#include "backends/opencl/backend.h"

enum { CUDA_HOST = 3, ROCM = 10, ROCM_HOST = 11, CUDA_MANAGED = 13 };

const rlni_backend *const rlni_backends[RLNI_BACKEND_TYPES] = {
    [RLN_DEVICE_CPU] = &rlni_cpu_backend,
    [RLN_DEVICE_CUDA] = &rlni_cuda_backend,
    [RLN_DEVICE_OPENCL] = &rlni_opencl_backend,
};

const uint8_t rlni_device_traits[RLN_MAX_DEVICE_TYPE + 1] = {
    [RLN_DEVICE_CPU] = RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_IS_HOST,
    [RLN_DEVICE_CUDA] =
        RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_HAS_DLPACK_STREAMS | RLNI_DEVICE_HAS_CUDA_STREAMS,
    [CUDA_HOST] = RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_IS_PINNED,
    [ROCM] = RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_HAS_DLPACK_STREAMS,
    [ROCM_HOST] = RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_IS_PINNED,
    [CUDA_MANAGED] = RLNI_DEVICE_HAS_ADDRESSES | RLNI_DEVICE_HAS_DLPACK_STREAMS,
};

rln_device rlni_ambient_open_device(bool *out_is_open) {
  *out_is_open = false;
  rln_device device = {RLN_DEVICE_CUDA, 0};
  return rlni_cuda_backend.ambient_device(&device.id, out_is_open) ? device : RLNI_CPU;
}

rln_device rlni_ambient_device(void) { return rlni_ambient_open_device(&(bool){false}); }
