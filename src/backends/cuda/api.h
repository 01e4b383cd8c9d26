/* The part of the CUDA driver's interface that we use, so that building needs no toolkit.
 * tests/c/cuda checks all of it against NVIDIA's headers. */
#ifndef RLNI_BACKENDS_CUDA_API_H
#define RLNI_BACKENDS_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

/* Handles are `void *`, device addresses `uint64_t`, and results and enumerations `int`. */

#define RLNI_CUDA_CONSTANTS(X)                        \
  X(CUDA_ERROR_INVALID_VALUE, 1)                      \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                      \
  X(CUDA_ERROR_DEINITIALIZED, 4)                      \
  X(CUDA_ERROR_CONTAINED, 226)                        \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                   \
  X(CUDA_ERROR_NOT_READY, 600)                        \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                  \
  X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                   \
  X(CUDA_ERROR_ASSERT, 710)                           \
  X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)             \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)                    \
  X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721)               \
  X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810)            \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)       \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)       \
  X(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)          \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)          \
  X(CUDA_ERROR_EXTERNAL_DEVICE, 911)                  \
  X(CU_GET_PROC_ADDRESS_LEGACY_STREAM, 1)             \
  X(CU_STREAM_DEFAULT, 0)                             \
  X(CU_STREAM_NON_BLOCKING, 1)                        \
  X(CU_STREAM_LEGACY, 1)                              \
  X(CU_STREAM_PER_THREAD, 2)                          \
  X(CU_EVENT_DISABLE_TIMING, 2)                       \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                 \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                 \
  X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)           \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                \
  X(CU_MEMORYTYPE_HOST, 1)                            \
  X(CU_MEMORYTYPE_UNIFIED, 4)                         \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)              \
  X(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 1)         \
  X(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 2)            \
  X(CU_GRAPH_NODE_TYPE_KERNEL, 0)                     \
  X(CU_GRAPH_NODE_TYPE_MEMCPY, 1)                     \
  X(CU_GRAPH_NODE_TYPE_MEMSET, 2)                     \
  X(CU_GRAPH_NODE_TYPE_HOST, 3)                       \
  X(CU_GRAPH_NODE_TYPE_GRAPH, 4)                      \
  X(CU_GRAPH_NODE_TYPE_EMPTY, 5)                      \
  X(CU_GRAPH_NODE_TYPE_WAIT_EVENT, 6)                 \
  X(CU_GRAPH_NODE_TYPE_EVENT_RECORD, 7)               \
  X(CU_GRAPH_NODE_TYPE_MEM_ALLOC, 10)                 \
  X(CU_GRAPH_NODE_TYPE_MEM_FREE, 11)                  \
  X(CU_GRAPH_NODE_TYPE_CONDITIONAL, 13)               \
  X(CU_GRAPH_COND_TYPE_IF, 0)                         \
  X(CU_GRAPH_COND_TYPE_WHILE, 1)                      \
  X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)         \
  X(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, 2)   \
  X(CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, 3)  \
  X(CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, 5) \
  X(CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED, 6)

#define RLNI_CUDA_ENUMERATOR(name, value) RLNI_##name = (value),
enum { RLNI_CUDA_CONSTANTS(RLNI_CUDA_ENUMERATOR) };

typedef struct {
  size_t x, y;
  int type;
  const void *host;
  uint64_t device;
  void *array;
  size_t pitch;
} rlni_cu_side_2d;

typedef struct {
  rlni_cu_side_2d from, to;
  size_t width, height;
} rlni_cu_copy_2d;

typedef struct {
  size_t x, y, z, level;
  int type;
  const void *host;
  uint64_t device;
  void *array, *reserved;
  size_t pitch, height;
} rlni_cu_side_3d;

typedef struct {
  rlni_cu_side_3d from, to;
  size_t width, height, depth;
} rlni_cu_copy_node;

typedef struct {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  void *kernel, *context;
} rlni_cu_kernel_node;

typedef struct {
  uint64_t to;
  size_t pitch;
  unsigned value, element_size;
  size_t width, height;
} rlni_cu_fill_node;

typedef struct {
  void *function, *data;
} rlni_cu_host_node;

typedef struct {
  uint64_t pool[11];
  const void *access;
  size_t access_count, size;
  uint64_t address;
} rlni_cu_allocation_node;

typedef struct {
  uint64_t handle;
  int type;
  unsigned size;
  void **bodies, *context;
} rlni_cu_conditional_node;

/* A node of any type. */
typedef struct {
  int type, unused[3];
  union {
    uint64_t words[30];
    rlni_cu_kernel_node kernel;
    rlni_cu_conditional_node conditional;
    void *child;
  };
} rlni_cu_node;

typedef struct {
  unsigned char bytes[8];
} rlni_cu_edge;

typedef union {
  uint64_t words[8];
  unsigned cluster[3];
} rlni_cu_attribute;

typedef struct {
  int result;
  void *node, *from_node;
} rlni_cu_update_result;

enum { RLNI_CUDA_OLDEST_DRIVER = 12000 };

/* X(field, the driver's name, the version that has this signature, parameters). A call newer than
 * the oldest driver may be NULL. */
/* clang-format off */
#define RLNI_CUDA_CALLS(X)                                                                         \
  X(error_name, cuGetErrorName, 6000, (int, const char **))                                        \
  X(init, cuInit, 2000, (unsigned))                                                                \
  X(device_count, cuDeviceGetCount, 2000, (int *))                                                 \
  X(device_get, cuDeviceGet, 2000, (int *, int))                                                   \
  X(device_name, cuDeviceGetName, 2000, (char *, int, int))                                        \
  X(context_retain, cuDevicePrimaryCtxRetain, 7000, (void **, int))                                \
  X(context_current, cuCtxGetCurrent, 4000, (void **))                                             \
  X(context_set, cuCtxSetCurrent, 4000, (void *))                                                  \
  X(context_push, cuCtxPushCurrent, 4000, (void *))                                                \
  X(context_pop, cuCtxPopCurrent, 4000, (void **))                                                 \
  X(context_device, cuCtxGetDevice, 2000, (int *))                                                 \
  X(context_synchronize, cuCtxSynchronize, 2000, (void))                                           \
  X(stream_create, cuStreamCreate, 2000, (void **, unsigned))                                      \
  X(stream_destroy, cuStreamDestroy, 4000, (void *))                                               \
  X(stream_synchronize, cuStreamSynchronize, 2000, (void *))                                       \
  X(stream_wait, cuStreamWaitEvent, 3020, (void *, void *, unsigned))                              \
  X(is_capturing, cuStreamIsCapturing, 10000, (void *, int *))                                     \
  X(capture_begin, cuStreamBeginCapture, 10010, (void *, int))                                     \
  X(capture_end, cuStreamEndCapture, 10000, (void *, void **))                                     \
  X(exchange_mode, cuThreadExchangeStreamCaptureMode, 10010, (int *))                              \
  X(event_create, cuEventCreate, 2000, (void **, unsigned))                                        \
  X(event_destroy, cuEventDestroy, 4000, (void *))                                                 \
  X(event_record, cuEventRecord, 2000, (void *, void *))                                           \
  X(event_query, cuEventQuery, 2000, (void *))                                                     \
  X(event_synchronize, cuEventSynchronize, 2000, (void *))                                         \
  X(allocate, cuMemAlloc, 3020, (uint64_t *, size_t))                                              \
  X(release, cuMemFree, 3020, (uint64_t))                                                          \
  X(pointer_attributes, cuPointerGetAttributes, 7000, (unsigned, int *, void **, uint64_t))        \
  X(copy, cuMemcpyAsync, 4000, (uint64_t, uint64_t, size_t, void *))                               \
  X(copy_2d, cuMemcpy2DAsync, 3020, (const rlni_cu_copy_2d *, void *))                             \
  X(upload, cuMemcpyHtoDAsync, 3020, (uint64_t, const void *, size_t, void *))                     \
  X(download, cuMemcpyDtoHAsync, 3020, (void *, uint64_t, size_t, void *))                         \
  X(fill_8, cuMemsetD8Async, 3020, (uint64_t, unsigned char, size_t, void *))                      \
  X(fill_16, cuMemsetD16Async, 3020, (uint64_t, unsigned short, size_t, void *))                   \
  X(fill_32, cuMemsetD32Async, 3020, (uint64_t, unsigned, size_t, void *))                         \
  X(fill_2d, cuMemsetD2D32Async, 3020, (uint64_t, size_t, unsigned, size_t, size_t, void *))       \
  X(module_load, cuModuleLoadData, 2000, (void **, const void *))                                  \
  X(module_function, cuModuleGetFunction, 2000, (void **, void *, const char *))                   \
  X(graph_create, cuGraphCreate, 10000, (void **, unsigned))                                       \
  X(add_node, cuGraphAddNode, 12030,                                                               \
    (void **, void *, void *const *, const rlni_cu_edge *, size_t, rlni_cu_node *))                \
  X(handle_create, cuGraphConditionalHandleCreate, 12030,                                          \
    (uint64_t *, void *, void *, unsigned, unsigned))                                              \
  X(instantiate, cuGraphInstantiateWithFlags, 11040, (void **, void *, uint64_t))                  \
  X(launch, cuGraphLaunch, 10000, (void *, void *))                                                \
  X(exec_update, cuGraphExecUpdate, 12000, (void *, void *, rlni_cu_update_result *))              \
  X(exec_destroy, cuGraphExecDestroy, 10000, (void *))                                             \
  X(graph_destroy, cuGraphDestroy, 10000, (void *))                                                \
  X(nodes, cuGraphGetNodes, 10000, (void *, void **, size_t *))                                    \
  X(plain_edges, cuGraphGetEdges, 10000, (void *, void **, void **, size_t *))                     \
  X(edges, cuGraphGetEdges, 12030, (void *, void **, void **, rlni_cu_edge *, size_t *))           \
  X(node_type, cuGraphNodeGetType, 10000, (void *, int *))                                         \
  X(kernel_node, cuGraphKernelNodeGetParams, 12000, (void *, rlni_cu_kernel_node *))               \
  X(kernel_attribute, cuGraphKernelNodeGetAttribute, 11000, (void *, int, rlni_cu_attribute *))    \
  X(copy_node, cuGraphMemcpyNodeGetParams, 10000, (void *, rlni_cu_copy_node *))                   \
  X(fill_node, cuGraphMemsetNodeGetParams, 10000, (void *, rlni_cu_fill_node *))                   \
  X(host_node, cuGraphHostNodeGetParams, 10000, (void *, rlni_cu_host_node *))                     \
  X(child_node, cuGraphChildGraphNodeGetGraph, 10000, (void *, void **))                           \
  X(allocation_node, cuGraphMemAllocNodeGetParams, 11040, (void *, rlni_cu_allocation_node *))     \
  X(free_node, cuGraphMemFreeNodeGetParams, 11040, (void *, uint64_t *))                           \
  X(function_name, cuFuncGetName, 12030, (const char **, void *))                                  \
  X(kernel_name, cuKernelGetName, 12030, (const char **, void *))                                  \
  X(function_parameter, cuFuncGetParamInfo, 12040, (void *, size_t, size_t *, size_t *))           \
  X(kernel_parameter, cuKernelGetParamInfo, 12040, (void *, size_t, size_t *, size_t *))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define RLNI_CUDA_FIELD(field, name, version, parameters) int(*field) parameters;
typedef struct {
  RLNI_CUDA_CALLS(RLNI_CUDA_FIELD)
  int version;
} rlni_cuda_calls;

/* These two are found with dlsym, and the rest through the driver. */
typedef int (*rlni_cu_driver_version)(int *);
typedef int (*rlni_cu_find)(const char *, void **, int, uint64_t, int *);

#endif
