/* The current device, which is that of the current context, and device properties. */
#include <stddef.h>

#include "runtime/runtime.h"

enum { MAX_DEVICES = 8 };

static CUcontext primaries[MAX_DEVICES]; /* each retained once */

CUresult model_cudaSetDevice(int device) {
  REQUIRE(device >= 0 && device < MAX_DEVICES, INVALID_DEVICE);
  runtime_lock();
  CUresult status =
      primaries[device] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&primaries[device], device);
  CUcontext context = primaries[device];
  runtime_unlock();
  return status ? status : cuCtxSetCurrent(context);
}

CUresult device_ensure_context(void) {
  CUcontext context;
  TRY(cuCtxGetCurrent(&context));
  return context ? CUDA_SUCCESS : model_cudaSetDevice(0);
}

CUresult model_cudaGetDevice(int *out_device) {
  CUcontext context;
  REQUIRE(out_device, INVALID_VALUE);
  TRY(cuCtxGetCurrent(&context));
  *out_device = 0;
  return context ? cuCtxGetDevice(out_device) : CUDA_SUCCESS;
}

/* The next runtime call would start the context again, so this one does. */
CUresult model_cudaDeviceReset(void) {
  CUdevice device;
  CUcontext context;
  TRY(cuCtxGetDevice(&device));
  TRY(cuDevicePrimaryCtxReset(device));
  TRY(cuDevicePrimaryCtxRetain(&context, device));
  return cuDevicePrimaryCtxRelease(device);
}

#define PROPERTY(field, attribute)                                                      \
  {offsetof(struct cudaDeviceProp, field), sizeof(((struct cudaDeviceProp *)0)->field), \
   CU_DEVICE_ATTRIBUTE_##attribute}

static const struct {
  size_t offset, size;
  CUdevice_attribute attribute;
} properties[] = {
    PROPERTY(major, COMPUTE_CAPABILITY_MAJOR),
    PROPERTY(minor, COMPUTE_CAPABILITY_MINOR),
    PROPERTY(warpSize, WARP_SIZE),
    PROPERTY(memPitch, MAX_PITCH),
    PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
    PROPERTY(maxThreadsDim[0], MAX_BLOCK_DIM_X),
    PROPERTY(maxThreadsDim[1], MAX_BLOCK_DIM_Y),
    PROPERTY(maxThreadsDim[2], MAX_BLOCK_DIM_Z),
    PROPERTY(maxGridSize[0], MAX_GRID_DIM_X),
    PROPERTY(maxGridSize[1], MAX_GRID_DIM_Y),
    PROPERTY(maxGridSize[2], MAX_GRID_DIM_Z),
    PROPERTY(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK),
    PROPERTY(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    PROPERTY(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    PROPERTY(regsPerBlock, MAX_REGISTERS_PER_BLOCK),
    PROPERTY(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR),
    PROPERTY(totalConstMem, TOTAL_CONSTANT_MEMORY),
    PROPERTY(textureAlignment, TEXTURE_ALIGNMENT),
    PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT),
    PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
    PROPERTY(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR),
    PROPERTY(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH),
    PROPERTY(l2CacheSize, L2_CACHE_SIZE),
    PROPERTY(pciBusID, PCI_BUS_ID),
    PROPERTY(asyncEngineCount, ASYNC_ENGINE_COUNT),
    PROPERTY(canMapHostMemory, CAN_MAP_HOST_MEMORY),
    PROPERTY(concurrentKernels, CONCURRENT_KERNELS),
    PROPERTY(unifiedAddressing, UNIFIED_ADDRESSING),
    PROPERTY(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED),
    PROPERTY(hostRegisterSupported, HOST_REGISTER_SUPPORTED),
    PROPERTY(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED),
};

CUresult model_cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
  REQUIRE(out, INVALID_VALUE);
  *out = (struct cudaDeviceProp){0};
  TRY(cuDeviceGetName(out->name, sizeof out->name, device));
  TRY(cuDeviceGetUuid(&out->uuid, device));
  TRY(cuDeviceTotalMem(&out->totalGlobalMem, device));
  for (size_t i = 0; i < sizeof properties / sizeof *properties; ++i) {
    void *field = (char *)out + properties[i].offset;
    int value;
    TRY(cuDeviceGetAttribute(&value, properties[i].attribute, device));
    if (properties[i].size == sizeof(int)) {
      *(int *)field = value;
    } else {
      *(size_t *)field = (size_t)value;
    }
  }
  return CUDA_SUCCESS;
}
