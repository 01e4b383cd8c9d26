/* Allocation, copies and fills. */
#include "runtime/runtime.h"

CUresult model_cudaMalloc(void **out_pointer, size_t size) {
  CUdeviceptr address = 0;
  REQUIRE(out_pointer, INVALID_VALUE);
  if (size) TRY(cuMemAlloc(&address, size));
  *out_pointer = (void *)address;
  return CUDA_SUCCESS;
}

/* Unlike the driver's, these frees wait for queued work: PyTorch and TVM rely on it. */
CUresult model_cudaFree(void *pointer) {
  if (pointer) standin_finish();
  return cuMemFree((uintptr_t)pointer);
}

CUresult model_cudaFreeHost(void *pointer) {
  if (pointer) standin_finish();
  return cuMemFreeHost(pointer);
}

CUresult model_cudaHostUnregister(void *pointer) {
  standin_finish();
  return cuMemHostUnregister(pointer);
}

CUresult model_cudaFreeAsync(void *pointer, cudaStream_t stream) {
  return cuMemFreeAsync((uintptr_t)pointer, runtime_stream(stream));
}

/* With unified addresses the pointers tell the direction, so `kind` is only checked. */
CUresult model_cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                               cudaStream_t stream) {
  REQUIRE((unsigned)kind <= cudaMemcpyDefault, INVALID_VALUE);
  return cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, size, runtime_stream(stream));
}

CUresult cuMemcpy_ptds(CUdeviceptr to, CUdeviceptr from, size_t size);

CUresult model_cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  REQUIRE((unsigned)kind <= cudaMemcpyDefault, INVALID_VALUE);
  bool per_thread = runtime_stream(NULL) == CU_STREAM_PER_THREAD;
  return (per_thread ? cuMemcpy_ptds : cuMemcpy)((uintptr_t)to, (uintptr_t)from, size);
}

CUresult model_cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                   size_t size, cudaStream_t stream) {
  TRY(cuDeviceGet(&to_device, to_device));
  TRY(cuDeviceGet(&from_device, from_device));
  return cuMemcpyDtoDAsync((uintptr_t)to, (uintptr_t)from, size, runtime_stream(stream));
}

CUresult model_cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                                 size_t width, size_t height, enum cudaMemcpyKind kind,
                                 cudaStream_t stream) {
  REQUIRE((unsigned)kind <= cudaMemcpyDefault, INVALID_VALUE);
  CUDA_MEMCPY2D rows = {
      .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
      .srcDevice = (uintptr_t)from,
      .srcPitch = from_pitch,
      .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
      .dstDevice = (uintptr_t)to,
      .dstPitch = to_pitch,
      .WidthInBytes = width,
      .Height = height,
  };
  return cuMemcpy2DAsync(&rows, runtime_stream(stream));
}

CUresult model_cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
  return cuMemsetD8Async((uintptr_t)to, (unsigned char)value, size, runtime_stream(stream));
}

CUresult model_cudaMemset(void *to, int value, size_t size) {
  return model_cudaMemsetAsync(to, value, size, NULL);
}

CUresult model_cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer) {
  REQUIRE(out, INVALID_VALUE);
  CUpointer_attribute attributes[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
  void *fields[] = {&out->type, &out->device, &out->devicePointer, &out->hostPointer};
  *out = (struct cudaPointerAttributes){0};
  return cuPointerGetAttributes(4, attributes, fields, (uintptr_t)pointer);
}
