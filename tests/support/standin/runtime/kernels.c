/* The calls that nvcc writes into a program: registering kernels, and launching them. */
#include <stdlib.h>

#include "runtime/runtime.h"

struct binary {
  const void *image;
  CUlibrary library; /* loaded at the first use of one of its kernels */
  struct entry *entries;
};

struct entry {
  const void *host_function;
  const char *name;
  struct binary *binary;
  CUkernel kernel;
  struct entry *next_in_bucket, *next_in_binary;
};

/* PyTorch registers tens of thousands of kernels. */
enum { BUCKET_COUNT = 16381, CONFIGURATION_DEPTH = 16 };

static struct entry *buckets[BUCKET_COUNT];

static struct entry **bucket_of(const void *host_function) {
  return &buckets[(uintptr_t)host_function % BUCKET_COUNT];
}

EXPORTED void **__cudaRegisterFatBinary(void *image) {
  struct binary *binary = malloc(sizeof *binary);
  if (!binary) abort();
  *binary = (struct binary){.image = image};
  return (void **)binary;
}

/* nvcc passes more arguments after these, all of them unused placeholders. */
EXPORTED void __cudaRegisterFunction(void **handle, const char *host_function,
                                     char *device_function, const char *name) {
  struct binary *binary = (struct binary *)handle;
  struct entry *entry = malloc(sizeof *entry), **bucket = bucket_of(host_function);
  (void)device_function;
  if (!entry) abort();
  runtime_lock();
  *entry = (struct entry){host_function, name, binary, NULL, *bucket, binary->entries};
  *bucket = binary->entries = entry;
  runtime_unlock();
}

/* The library stays loaded: unloading would run queued work while the process exits. */
EXPORTED void __cudaUnregisterFatBinary(void **handle) {
  struct binary *binary = (struct binary *)handle;
  runtime_lock();
  while (binary->entries) {
    struct entry *entry = binary->entries, **link = bucket_of(entry->host_function);
    while (*link != entry) link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    binary->entries = entry->next_in_binary;
    free(entry);
  }
  runtime_unlock();
  free(binary);
}

/* Programs call these as they load. Device variables are not modelled: any use of one gives 801. */
EXPORTED void __cudaRegisterFatBinaryEnd(void) {}
EXPORTED void __cudaRegisterVar(void) {}
EXPORTED void __cudaRegisterHostVar(void) {}
EXPORTED void __cudaRegisterManagedVar(void) {}
EXPORTED char __cudaInitModule(void) { return 1; }

static CUresult load_kernel(struct entry *entry) {
  struct binary *binary = entry->binary;
  if (!binary->library) {
    TRY(cuLibraryLoadData(&binary->library, binary->image, NULL, NULL, 0, NULL, NULL, 0));
  }
  return cuLibraryGetKernel(&entry->kernel, binary->library, entry->name);
}

/* `function` is a registered host function, or else already a kernel handle. */
static CUresult find_kernel(const void *function, CUkernel *out_kernel) {
  runtime_lock();
  struct entry *entry = *bucket_of(function);
  while (entry && entry->host_function != function) entry = entry->next_in_bucket;
  CUresult status = entry && !entry->kernel ? load_kernel(entry) : CUDA_SUCCESS;
  *out_kernel = entry ? entry->kernel : (CUkernel)function;
  runtime_unlock();
  return status;
}

static CUresult find_function(const void *function, CUfunction *out_function) {
  CUkernel kernel;
  TRY(find_kernel(function, &kernel));
  return cuKernelGetFunction(out_function, kernel);
}

CUresult model_cudaGetKernel(cudaKernel_t *out_kernel, const void *function) {
  REQUIRE(out_kernel, INVALID_VALUE);
  return find_kernel(function, out_kernel);
}

CUresult model_cudaGetFuncBySymbol(cudaFunction_t *out_function, const void *function) {
  return find_function(function, out_function);
}

CUresult model_cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **values,
                                size_t shared_bytes, cudaStream_t stream) {
  CUkernel kernel;
  REQUIRE(shared_bytes <= UINT32_MAX, INVALID_VALUE);
  TRY(find_kernel(function, &kernel));
  return cuLaunchKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                        (unsigned)shared_bytes, runtime_stream(stream), values, NULL);
}

CUresult model_cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function,
                                   void **values) {
  CUkernel kernel;
  REQUIRE(config && config->dynamicSmemBytes <= UINT32_MAX, INVALID_VALUE);
  TRY(find_kernel(function, &kernel));
  const dim3 grid = config->gridDim, block = config->blockDim;
  const CUlaunchConfig launch = {grid.x,
                                 grid.y,
                                 grid.z,
                                 block.x,
                                 block.y,
                                 block.z,
                                 (unsigned)config->dynamicSmemBytes,
                                 runtime_stream(config->stream),
                                 (CUlaunchAttribute *)config->attrs,
                                 config->numAttrs};
  return cuLaunchKernelEx(&launch, (CUfunction)kernel, values, NULL);
}

/* The caller keeps this handle for ever and only passes it back, so it is one that cannot fail. */
EXPORTED cudaError_t __cudaGetKernel(cudaKernel_t *out_kernel, const void *function) {
  *out_kernel = (cudaKernel_t)function;
  return cudaSuccess;
}

EXPORTED cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **values,
                                        size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, values, shared_bytes, stream);
}

EXPORTED cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3 grid, dim3 block,
                                             void **values, size_t shared_bytes,
                                             cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, values, shared_bytes,
                          stream ? stream : cudaStreamPerThread);
}

/* A stack, since evaluating a launch's arguments may launch another kernel. */
static _Thread_local cudaLaunchConfig_t configurations[CONFIGURATION_DEPTH];
static _Thread_local int configuration_count;

EXPORTED unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                              cudaStream_t stream) {
  if (configuration_count == CONFIGURATION_DEPTH) return runtime_end(CUDA_ERROR_OUT_OF_MEMORY);
  configurations[configuration_count++] = (cudaLaunchConfig_t){
      .gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared_bytes, .stream = stream};
  return 0;
}

EXPORTED cudaError_t __cudaPopCallConfiguration(dim3 *out_grid, dim3 *out_block,
                                                size_t *out_shared_bytes,
                                                cudaStream_t *out_stream) {
  if (!configuration_count) return cudaErrorMissingConfiguration;
  const cudaLaunchConfig_t *config = &configurations[--configuration_count];
  *out_grid = config->gridDim;
  *out_block = config->blockDim;
  *out_shared_bytes = config->dynamicSmemBytes;
  *out_stream = config->stream;
  return cudaSuccess;
}

CUresult model_cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *host_function) {
  CUfunction function;
  REQUIRE(out, INVALID_VALUE);
  TRY(find_function(host_function, &function));
  *out = (struct cudaFuncAttributes){0};
  TRY(cuFuncGetAttribute(&out->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
  TRY(cuFuncGetAttribute(&out->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, function));
  TRY(cuFuncGetAttribute(&out->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION, function));
  TRY(cuFuncGetAttribute(&out->maxDynamicSharedSizeBytes,
                         CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
  return cuFuncGetAttribute(&out->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                            function);
}

CUresult model_cudaFuncSetAttribute(const void *host_function, enum cudaFuncAttribute attribute,
                                    int value) {
  CUfunction function;
  TRY(find_function(host_function, &function));
  return cuFuncSetAttribute(function, (CUfunction_attribute)attribute, value);
}

CUresult model_cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *out_blocks,
                                                             const void *host_function,
                                                             int block_size, size_t shared_bytes) {
  CUfunction function;
  TRY(find_function(host_function, &function));
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(out_blocks, function, block_size,
                                                     shared_bytes);
}

CUresult model_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *out_blocks, const void *function, int block_size, size_t shared_bytes, unsigned flags) {
  REQUIRE(flags <= cudaOccupancyDisableCachingOverride, INVALID_VALUE);
  return model_cudaOccupancyMaxActiveBlocksPerMultiprocessor(out_blocks, function, block_size,
                                                             shared_bytes);
}
