/* Two identical devices, with the limits of compute capability 8.0. */
#include <stdio.h>

#include "driver/model.h"

#define ATTRIBUTE(name) [CU_DEVICE_ATTRIBUTE_##name]

static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR) = 8,
    ATTRIBUTE(MAX_THREADS_PER_BLOCK) = MAX_THREADS_PER_BLOCK,
    ATTRIBUTE(MAX_BLOCK_DIM_X) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Y) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Z) = 64,
    ATTRIBUTE(MAX_GRID_DIM_X) = INT32_MAX,
    ATTRIBUTE(MAX_GRID_DIM_Y) = 65535,
    ATTRIBUTE(MAX_GRID_DIM_Z) = 65535,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK) = 48 << 10,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = 163 << 10,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 164 << 10,
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY) = 64 << 10,
    ATTRIBUTE(WARP_SIZE) = 32,
    ATTRIBUTE(MAX_PITCH) = INT32_MAX,
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK) = 64 << 10,
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR) = 64 << 10,
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
    ATTRIBUTE(MULTIPROCESSOR_COUNT) = 8,
    ATTRIBUTE(CLOCK_RATE) = 1000000,
    ATTRIBUTE(MEMORY_CLOCK_RATE) = 1000000,
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH) = 256,
    ATTRIBUTE(L2_CACHE_SIZE) = 4 << 20,
    ATTRIBUTE(TEXTURE_ALIGNMENT) = 512,
    ATTRIBUTE(ASYNC_ENGINE_COUNT) = 2,
    ATTRIBUTE(CAN_MAP_HOST_MEMORY) = 1,
    ATTRIBUTE(CONCURRENT_KERNELS) = 1,
    ATTRIBUTE(UNIFIED_ADDRESSING) = 1,
    ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED) = 1,
    ATTRIBUTE(HOST_REGISTER_SUPPORTED) = 1,
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED) = 1,
};

static int device_count(void) { return getenv("STANDIN_ONE_DEVICE") ? 1 : DEVICE_COUNT; }

static CUresult check_query(CUdevice device, const void *output) {
  REQUIRE(output, INVALID_VALUE);
  REQUIRE(device >= 0 && device < device_count(), INVALID_DEVICE);
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGetCount(int *out_count) {
  REQUIRE(out_count, INVALID_VALUE);
  *out_count = device_count();
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGet(CUdevice *out_device, int ordinal) {
  TRY(check_query(ordinal, out_device));
  *out_device = ordinal;
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGetName(char *out_name, int size, CUdevice device) {
  TRY(check_query(device, out_name));
  REQUIRE(size > 0, INVALID_VALUE);
  snprintf(out_name, (size_t)size, "CUDA stand-in %d (not a GPU)", device);
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGetUuid_v2(CUuuid *out_uuid, CUdevice device) {
  TRY(check_query(device, out_uuid));
  *out_uuid = (CUuuid){"stand-in"};
  out_uuid->bytes[15] = (char)device;
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGetUuid(CUuuid *out_uuid, CUdevice device) {
  return model_cuDeviceGetUuid_v2(out_uuid, device);
}

CUresult model_cuDeviceTotalMem_v2(size_t *out_bytes, CUdevice device) {
  TRY(check_query(device, out_bytes));
  *out_bytes = DEVICE_MEMORY_BYTES;
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice device) {
  TRY(check_query(device, out_value));
  REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
  *out_value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? device + 1 : attributes[attribute];
  return CUDA_SUCCESS;
}

CUresult model_cuDeviceCanAccessPeer(int *out_can, CUdevice device, CUdevice peer) {
  TRY(check_query(device, out_can));
  TRY(check_query(peer, out_can));
  *out_can = 0;
  return CUDA_SUCCESS;
}
