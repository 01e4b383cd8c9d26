/* The part of OpenCL that the back end and the layer use, so that neither needs its headers. The
 * types have Khronos's names, and a test compiles this file together with Khronos's. */
#ifndef RLNI_BACKENDS_OPENCL_API_H
#define RLNI_BACKENDS_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
/* NOLINTBEGIN(bugprone-reserved-identifier) */
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
typedef struct _cl_sampler *cl_sampler;
typedef struct _cl_image_format cl_image_format;
typedef struct _cl_image_desc cl_image_desc;
/* NOLINTEND(bugprone-reserved-identifier) */

#define RLNI_CL_CONSTANTS(X)                   \
  X(CL_SUCCESS, 0)                             \
  X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)      \
  X(CL_OUT_OF_HOST_MEMORY, -6)                 \
  X(CL_INVALID_VALUE, -30)                     \
  X(CL_INVALID_CONTEXT, -34)                   \
  X(CL_INVALID_MEM_OBJECT, -38)                \
  X(CL_INVALID_OPERATION, -59)                 \
  X(CL_INVALID_BUFFER_SIZE, -61)               \
  X(CL_COMPLETE, 0)                            \
  X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) \
  X(CL_MEM_READ_WRITE, 1)                      \
  X(CL_MEM_USE_HOST_PTR, 8)                    \
  X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101f)         \
  X(CL_DEVICE_NAME, 0x102b)                    \
  X(CL_DEVICE_PARENT_DEVICE, 0x1042)           \
  X(CL_QUEUE_CONTEXT, 0x1090)                  \
  X(CL_QUEUE_DEVICE, 0x1091)                   \
  X(CL_QUEUE_PROPERTIES, 0x1093)               \
  X(CL_MEM_FLAGS, 0x1101)                      \
  X(CL_MEM_SIZE, 0x1102)                       \
  X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)       \
  X(CL_MEM_OFFSET, 0x1108)                     \
  X(CL_KERNEL_FUNCTION_NAME, 0x1190)           \
  X(CL_KERNEL_NUM_ARGS, 0x1191)                \
  X(CL_KERNEL_PROGRAM, 0x1194)                 \
  X(CL_EVENT_COMMAND_QUEUE, 0x11d0)            \
  X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11d3) \
  X(CL_EVENT_CONTEXT, 0x11d4)                  \
  X(CL_LAYER_API_VERSION, 0x4240)              \
  X(CL_LAYER_NAME, 0x4241)                     \
  X(CL_LAYER_API_VERSION_100, 100)

#define RLNI_CL_DECLARE_CONSTANT(name, value) RLNI_##name = (value),
enum { RLNI_CL_CONSTANTS(RLNI_CL_DECLARE_CONSTANT) };
#define RLNI_CL_DEVICE_TYPE_ALL 0xffffffffU

/* The last parameters of every query, and of every enqueue. */
#define RLNI_CL_ANSWER cl_uint, size_t, void *, size_t *
#define RLNI_CL_EVENTS cl_uint, const cl_event *, cl_event *
#define RLNI_CL_BOX const size_t *, const size_t *, const size_t *

/* Each call has its slot in the ICD dispatch table. These are the ones that the back end makes. */
/* clang-format off */
#define RLNI_CL_DRIVER_CALLS(X)                                                                    \
  X(0, cl_int, clGetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                             \
  X(2, cl_int, clGetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)       \
  X(3, cl_int, clGetDeviceInfo, cl_device_id, RLNI_CL_ANSWER)                                      \
  X(4, cl_context, clCreateContext, const intptr_t *, cl_uint, const cl_device_id *,               \
    void (*)(const char *, const void *, size_t, void *), void *, cl_int *)                        \
  X(7, cl_int, clReleaseContext, cl_context)                                                       \
  X(9, cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)       \
  X(11, cl_int, clReleaseCommandQueue, cl_command_queue)                                           \
  X(12, cl_int, clGetCommandQueueInfo, cl_command_queue, RLNI_CL_ANSWER)                           \
  X(14, cl_mem, clCreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                    \
  X(17, cl_int, clRetainMemObject, cl_mem)                                                         \
  X(18, cl_int, clReleaseMemObject, cl_mem)                                                        \
  X(20, cl_int, clGetMemObjectInfo, cl_mem, RLNI_CL_ANSWER)                                        \
  X(23, cl_int, clRetainSampler, cl_sampler)                                                       \
  X(24, cl_int, clReleaseSampler, cl_sampler)                                                      \
  X(34, cl_kernel, clCreateKernel, cl_program, const char *, cl_int *)                             \
  X(37, cl_int, clReleaseKernel, cl_kernel)                                                        \
  X(38, cl_int, clSetKernelArg, cl_kernel, cl_uint, size_t, const void *)                          \
  X(39, cl_int, clGetKernelInfo, cl_kernel, RLNI_CL_ANSWER)                                        \
  X(41, cl_int, clWaitForEvents, cl_uint, const cl_event *)                                        \
  X(42, cl_int, clGetEventInfo, cl_event, RLNI_CL_ANSWER)                                          \
  X(43, cl_int, clRetainEvent, cl_event)                                                           \
  X(44, cl_int, clReleaseEvent, cl_event)                                                          \
  X(46, cl_int, clFlush, cl_command_queue)                                                         \
  X(47, cl_int, clFinish, cl_command_queue)                                                        \
  X(48, cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *,    \
    RLNI_CL_EVENTS)                                                                                \
  X(49, cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t,           \
    const void *, RLNI_CL_EVENTS)                                                                  \
  X(50, cl_int, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,     \
    RLNI_CL_EVENTS)                                                                                \
  X(59, cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, RLNI_CL_BOX,         \
    RLNI_CL_EVENTS)                                                                                \
  X(88, cl_int, clEnqueueCopyBufferRect, cl_command_queue, cl_mem, cl_mem, RLNI_CL_BOX, size_t,    \
    size_t, size_t, size_t, RLNI_CL_EVENTS)                                                        \
  X(102, cl_int, clEnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t,      \
    size_t, RLNI_CL_EVENTS)                                                                        \
  X(105, cl_int, clEnqueueMarkerWithWaitList, cl_command_queue, RLNI_CL_EVENTS)                    \
  X(106, cl_int, clEnqueueBarrierWithWaitList, cl_command_queue, RLNI_CL_EVENTS)

/* The back end does not make these calls. The layer only passes them on. */
#define RLNI_CL_LAYER_CALLS(X)                                                                     \
  X(15, cl_mem, clCreateImage2D, cl_context, cl_ulong, const cl_image_format *, size_t, size_t,    \
    size_t, void *, cl_int *)                                                                      \
  X(16, cl_mem, clCreateImage3D, cl_context, cl_ulong, const cl_image_format *, size_t, size_t,    \
    size_t, size_t, size_t, void *, cl_int *)                                                      \
  X(22, cl_sampler, clCreateSampler, cl_context, cl_uint, cl_uint, cl_uint, cl_int *)              \
  X(35, cl_int, clCreateKernelsInProgram, cl_program, cl_uint, cl_kernel *, cl_uint *)             \
  X(36, cl_int, clRetainKernel, cl_kernel)                                                         \
  X(51, cl_int, clEnqueueReadImage, cl_command_queue, cl_mem, cl_uint, const size_t *,             \
    const size_t *, size_t, size_t, void *, RLNI_CL_EVENTS)                                        \
  X(52, cl_int, clEnqueueWriteImage, cl_command_queue, cl_mem, cl_uint, const size_t *,            \
    const size_t *, size_t, size_t, const void *, RLNI_CL_EVENTS)                                  \
  X(53, cl_int, clEnqueueCopyImage, cl_command_queue, cl_mem, cl_mem, RLNI_CL_BOX, RLNI_CL_EVENTS) \
  X(54, cl_int, clEnqueueCopyImageToBuffer, cl_command_queue, cl_mem, cl_mem, const size_t *,      \
    const size_t *, size_t, RLNI_CL_EVENTS)                                                        \
  X(55, cl_int, clEnqueueCopyBufferToImage, cl_command_queue, cl_mem, cl_mem, size_t,              \
    const size_t *, const size_t *, RLNI_CL_EVENTS)                                                \
  X(56, void *, clEnqueueMapBuffer, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t,   \
    RLNI_CL_EVENTS, cl_int *)                                                                      \
  X(57, void *, clEnqueueMapImage, cl_command_queue, cl_mem, cl_uint, cl_ulong, const size_t *,    \
    const size_t *, size_t *, size_t *, RLNI_CL_EVENTS, cl_int *)                                  \
  X(58, cl_int, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, RLNI_CL_EVENTS)         \
  X(60, cl_int, clEnqueueTask, cl_command_queue, cl_kernel, RLNI_CL_EVENTS)                        \
  X(61, cl_int, clEnqueueNativeKernel, cl_command_queue, void (*)(void *), void *, size_t,         \
    cl_uint, const cl_mem *, const void **, RLNI_CL_EVENTS)                                        \
  X(63, cl_int, clEnqueueWaitForEvents, cl_command_queue, cl_uint, const cl_event *)               \
  X(65, void *, clGetExtensionFunctionAddress, const char *)                                       \
  X(66, cl_mem, clCreateFromGLBuffer, cl_context, cl_ulong, cl_uint, cl_int *)                     \
  X(67, cl_mem, clCreateFromGLTexture2D, cl_context, cl_ulong, cl_uint, cl_int, cl_uint, cl_int *) \
  X(68, cl_mem, clCreateFromGLTexture3D, cl_context, cl_ulong, cl_uint, cl_int, cl_uint, cl_int *) \
  X(69, cl_mem, clCreateFromGLRenderbuffer, cl_context, cl_ulong, cl_uint, cl_int *)               \
  X(72, cl_int, clEnqueueAcquireGLObjects, cl_command_queue, cl_uint, const cl_mem *,              \
    RLNI_CL_EVENTS)                                                                                \
  X(73, cl_int, clEnqueueReleaseGLObjects, cl_command_queue, cl_uint, const cl_mem *,              \
    RLNI_CL_EVENTS)                                                                                \
  X(81, cl_int, clSetEventCallback, cl_event, cl_int, void (*)(cl_event, cl_int, void *), void *)  \
  X(82, cl_mem, clCreateSubBuffer, cl_mem, cl_ulong, cl_uint, const void *, cl_int *)              \
  X(83, cl_int, clSetMemObjectDestructorCallback, cl_mem, void (*)(cl_mem, void *), void *)        \
  X(85, cl_int, clSetUserEventStatus, cl_event, cl_int)                                            \
  X(86, cl_int, clEnqueueReadBufferRect, cl_command_queue, cl_mem, cl_uint, RLNI_CL_BOX, size_t,   \
    size_t, size_t, size_t, void *, RLNI_CL_EVENTS)                                                \
  X(87, cl_int, clEnqueueWriteBufferRect, cl_command_queue, cl_mem, cl_uint, RLNI_CL_BOX, size_t,  \
    size_t, size_t, size_t, const void *, RLNI_CL_EVENTS)                                          \
  X(96, cl_mem, clCreateImage, cl_context, cl_ulong, const cl_image_format *,                      \
    const cl_image_desc *, void *, cl_int *)                                                       \
  X(103, cl_int, clEnqueueFillImage, cl_command_queue, cl_mem, const void *, const size_t *,       \
    const size_t *, RLNI_CL_EVENTS)                                                                \
  X(104, cl_int, clEnqueueMigrateMemObjects, cl_command_queue, cl_uint, const cl_mem *, cl_ulong,  \
    RLNI_CL_EVENTS)                                                                                \
  X(107, void *, clGetExtensionFunctionAddressForPlatform, cl_platform_id, const char *)           \
  X(108, cl_mem, clCreateFromGLTexture, cl_context, cl_ulong, cl_uint, cl_int, cl_uint, cl_int *)  \
  X(119, cl_mem, clCreateFromEGLImageKHR, cl_context, void *, void *, cl_ulong, const intptr_t *,  \
    cl_int *)                                                                                      \
  X(120, cl_int, clEnqueueAcquireEGLObjectsKHR, cl_command_queue, cl_uint, const cl_mem *,         \
    RLNI_CL_EVENTS)                                                                                \
  X(121, cl_int, clEnqueueReleaseEGLObjectsKHR, cl_command_queue, cl_uint, const cl_mem *,         \
    RLNI_CL_EVENTS)                                                                                \
  X(124, cl_mem, clCreatePipe, cl_context, cl_ulong, cl_uint, cl_uint, const intptr_t *, cl_int *) \
  X(128, cl_int, clEnqueueSVMFree, cl_command_queue, cl_uint, void **,                             \
    void (*)(cl_command_queue, cl_uint, void **, void *), void *, RLNI_CL_EVENTS)                  \
  X(129, cl_int, clEnqueueSVMMemcpy, cl_command_queue, cl_uint, void *, const void *, size_t,      \
    RLNI_CL_EVENTS)                                                                                \
  X(130, cl_int, clEnqueueSVMMemFill, cl_command_queue, void *, const void *, size_t, size_t,      \
    RLNI_CL_EVENTS)                                                                                \
  X(131, cl_int, clEnqueueSVMMap, cl_command_queue, cl_uint, cl_ulong, void *, size_t,             \
    RLNI_CL_EVENTS)                                                                                \
  X(132, cl_int, clEnqueueSVMUnmap, cl_command_queue, void *, RLNI_CL_EVENTS)                      \
  X(133, cl_sampler, clCreateSamplerWithProperties, cl_context, const cl_ulong *, cl_int *)        \
  X(134, cl_int, clSetKernelArgSVMPointer, cl_kernel, cl_uint, const void *)                       \
  X(135, cl_int, clSetKernelExecInfo, cl_kernel, cl_uint, size_t, const void *)                    \
  X(137, cl_kernel, clCloneKernel, cl_kernel, cl_int *)                                            \
  X(139, cl_int, clEnqueueSVMMigrateMem, cl_command_queue, cl_uint, const void **, const size_t *, \
    cl_ulong, RLNI_CL_EVENTS)                                                                      \
  X(146, cl_mem, clCreateBufferWithProperties, cl_context, const cl_ulong *, cl_ulong, size_t,     \
    void *, cl_int *)                                                                              \
  X(147, cl_mem, clCreateImageWithProperties, cl_context, const cl_ulong *, cl_ulong,              \
    const cl_image_format *, const cl_image_desc *, void *, cl_int *)
/* clang-format on */

#define RLNI_CL_DECLARE_CALL(slot, result, name, ...) \
  typedef result (*rlni_##name##_fn)(__VA_ARGS__);    \
  enum { RLNI_SLOT_##name = (slot) };
RLNI_CL_DRIVER_CALLS(RLNI_CL_DECLARE_CALL)
RLNI_CL_LAYER_CALLS(RLNI_CL_DECLARE_CALL)

typedef void (*rlni_cl_slot)(void);
enum { RLNI_CL_SLOTS = 149 }; /* in the table of OpenCL 3.0 */
#define RLNI_CL_CALL(table, name) ((rlni_##name##_fn)(table)[RLNI_SLOT_##name])

#endif
