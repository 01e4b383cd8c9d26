/* Follows memory objects, samplers and kernels, captured or not: a kernel's arguments may have been
 * set long before the capture that launches it. */
#include <stdlib.h>
#include <string.h>

#include "handles.h"

static void forget_memory(cl_mem memory, void *entry) {
  (void)memory;
  layer_remove(entry);
}

void layer_follow_memory(cl_mem memory) {
  layer_entry *entry = layer_add(memory, RLNI_CL_MEMORY, NULL);
  if (entry && BELOW(clSetMemObjectDestructorCallback)(memory, forget_memory, entry)) {
    layer_remove(entry);
    layer_go_blind("the driver would not report the end of a buffer");
  }
}

static cl_mem made_memory(cl_mem memory, const char *call, const void *host) {
  if (!memory) return NULL;
  layer_follow_memory(memory);
  const rlni_cl_observer *watcher = layer_watcher();
  if (watcher) watcher->created(memory, call, host != NULL);
  return memory;
}

/* Calls that make new memory, which may start with the host's. */
/* clang-format off */
#define ALLOCATORS(X)                                                                              \
  X(clCreateBuffer, host, (cl_context context, cl_ulong flags, size_t size, void *host),           \
    (context, flags, size, host))                                                                  \
  X(clCreateBufferWithProperties, host,                                                            \
    (cl_context context, const cl_ulong *properties, cl_ulong flags, size_t size, void *host),     \
    (context, properties, flags, size, host))                                                      \
  X(clCreateImage, host,                                                                           \
    (cl_context context, cl_ulong flags, const cl_image_format *format,                            \
     const cl_image_desc *shape, void *host),                                                      \
    (context, flags, format, shape, host))                                                         \
  X(clCreateImageWithProperties, host,                                                             \
    (cl_context context, const cl_ulong *properties, cl_ulong flags,                               \
     const cl_image_format *format, const cl_image_desc *shape, void *host),                       \
    (context, properties, flags, format, shape, host))                                             \
  X(clCreateImage2D, host,                                                                         \
    (cl_context context, cl_ulong flags, const cl_image_format *format, size_t width,              \
     size_t height, size_t pitch, void *host),                                                     \
    (context, flags, format, width, height, pitch, host))                                          \
  X(clCreateImage3D, host,                                                                         \
    (cl_context context, cl_ulong flags, const cl_image_format *format, size_t width,              \
     size_t height, size_t depth, size_t row_pitch, size_t slice_pitch, void *host),               \
    (context, flags, format, width, height, depth, row_pitch, slice_pitch, host))                  \
  X(clCreatePipe, NULL,                                                                            \
    (cl_context context, cl_ulong flags, cl_uint size, cl_uint count, const intptr_t *properties), \
    (context, flags, size, count, properties))                                                     \
  X(clCreateSubBuffer, NULL, (cl_mem parent, cl_ulong flags, cl_uint kind, const void *region),    \
    (parent, flags, kind, region))

/* Calls that name another API's memory. */
#define TEXTURE (cl_context context, cl_ulong flags, cl_uint target, cl_int level, cl_uint texture)
#define IMPORTERS(X)                                                                               \
  X(clCreateFromGLBuffer, (cl_context context, cl_ulong flags, cl_uint buffer),                    \
    (context, flags, buffer))                                                                      \
  X(clCreateFromGLRenderbuffer, (cl_context context, cl_ulong flags, cl_uint buffer),              \
    (context, flags, buffer))                                                                      \
  X(clCreateFromGLTexture, TEXTURE, (context, flags, target, level, texture))                      \
  X(clCreateFromGLTexture2D, TEXTURE, (context, flags, target, level, texture))                    \
  X(clCreateFromGLTexture3D, TEXTURE, (context, flags, target, level, texture))                    \
  X(clCreateFromEGLImageKHR,                                                                       \
    (cl_context context, void *display, void *image, cl_ulong flags, const intptr_t *properties),  \
    (context, display, image, flags, properties))

#define DEFINE_ALLOCATOR(name, host, parameters, arguments)                    \
  static cl_mem hook_##name(SPREAD parameters, cl_int *out_error) {            \
    return made_memory(BELOW(name)(SPREAD arguments, out_error), #name, host); \
  }
#define DEFINE_IMPORTER(name, parameters, arguments)                \
  static cl_mem hook_##name(SPREAD parameters, cl_int *out_error) { \
    cl_mem memory = BELOW(name)(SPREAD arguments, out_error);       \
    if (memory) layer_follow_memory(memory);                        \
    return memory;                                                  \
  }
ALLOCATORS(DEFINE_ALLOCATOR)
IMPORTERS(DEFINE_IMPORTER)
/* clang-format on */

static cl_int retained(const void *handle, cl_int status) {
  layer_entry *entry = status == RLNI_CL_SUCCESS ? layer_find(handle) : NULL;
  if (entry) entry->references++;
  return status;
}

/* Call this before the driver's release, since the address may belong to another object after
 * it. */
static void releasing(const void *handle, rlni_cl_handle kind) {
  layer_entry *entry = layer_find(handle);
  if (entry && RLNI_LOAD(entry->kind) == kind && --entry->references == 0) layer_remove(entry);
}

static cl_sampler made_sampler(cl_sampler sampler) {
  if (sampler) layer_add(sampler, RLNI_CL_SAMPLER, NULL);
  return sampler;
}

static cl_sampler hook_clCreateSampler(cl_context context, cl_uint normalized, cl_uint addressing,
                                       cl_uint filter, cl_int *out_error) {
  return made_sampler(BELOW(clCreateSampler)(context, normalized, addressing, filter, out_error));
}

static cl_sampler hook_clCreateSamplerWithProperties(cl_context context, const cl_ulong *properties,
                                                     cl_int *out_error) {
  return made_sampler(BELOW(clCreateSamplerWithProperties)(context, properties, out_error));
}

static cl_int hook_clRetainSampler(cl_sampler sampler) {
  return retained(sampler, BELOW(clRetainSampler)(sampler));
}

static cl_int hook_clReleaseSampler(cl_sampler sampler) {
  releasing(sampler, RLNI_CL_SAMPLER);
  return BELOW(clReleaseSampler)(sampler);
}

rlni_cl_kernel_state *layer_kernel_state(cl_kernel kernel) {
  const layer_entry *entry = layer_find(kernel);
  return entry ? entry->state : NULL;
}

static cl_kernel made_kernel(cl_kernel kernel) {
  if (!kernel) return NULL;
  cl_uint count = 0;
  rlni_cl_kernel_state *state = NULL;
  if (!BELOW(clGetKernelInfo)(kernel, RLNI_CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL)) {
    state = calloc(1, sizeof *state + count * sizeof *state->arguments);
  }
  if (state) state->count = count;
  layer_add(kernel, RLNI_CL_KERNEL, state);
  return kernel;
}

RLNI_NOINLINE static void store_slowly(rlni_cl_argument *argument, size_t size, const void *value) {
  layer_clear_argument(argument);
  *argument = (rlni_cl_argument){.kind = value ? RLNI_CL_VALUE : RLNI_CL_NO_VALUE, .size = size};
  if (!value) return;
  void *place = size <= sizeof argument->word ? (void *)&argument->word : malloc(size);
  if (!place) {
    argument->kind = RLNI_CL_UNSET;
    return;
  }
  if (size > sizeof argument->word) argument->bytes = place;
  memcpy(place, value, size);
}

/* This is most of what the layer costs outside a capture. */
static cl_int hook_clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  const cl_int status = BELOW(clSetKernelArg)(kernel, index, size, value);
  const layer_entry *entry = layer_find(kernel);
  if (RLNI_UNLIKELY(status || !entry || !entry->state || index >= entry->state->count)) {
    return status;
  }
  rlni_cl_argument *argument = &entry->state->arguments[index];
  const bool alike = value && argument->kind == RLNI_CL_VALUE && argument->size == size;
  if (alike && size == sizeof argument->word) {
    memcpy((void *)&argument->word, value, sizeof argument->word);
  } else if (alike && size == sizeof(cl_uint)) {
    memcpy((void *)&argument->word, value, sizeof(cl_uint));
  } else {
    store_slowly(argument, size, value);
  }
  return status;
}

static cl_int hook_clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint index, const void *pointer) {
  const cl_int status = BELOW(clSetKernelArgSVMPointer)(kernel, index, pointer);
  rlni_cl_kernel_state *state = layer_kernel_state(kernel);
  if (status == RLNI_CL_SUCCESS && state && index < state->count) {
    layer_clear_argument(&state->arguments[index]);
    state->arguments[index].kind = RLNI_CL_SVM;
  }
  return status;
}

static cl_int hook_clSetKernelExecInfo(cl_kernel kernel, cl_uint what, size_t size,
                                       const void *value) {
  const cl_int status = BELOW(clSetKernelExecInfo)(kernel, what, size, value);
  rlni_cl_kernel_state *state = layer_kernel_state(kernel);
  if (status == RLNI_CL_SUCCESS && state) state->unseen = "clSetKernelExecInfo";
  return status;
}

static cl_kernel hook_clCreateKernel(cl_program program, const char *name, cl_int *out_error) {
  return made_kernel(BELOW(clCreateKernel)(program, name, out_error));
}

static cl_int hook_clCreateKernelsInProgram(cl_program program, cl_uint capacity,
                                            cl_kernel *out_kernels, cl_uint *out_count) {
  cl_uint count = 0;
  if (!out_count) out_count = &count;
  const cl_int status = BELOW(clCreateKernelsInProgram)(program, capacity, out_kernels, out_count);
  for (cl_uint i = 0; !status && out_kernels && i < *out_count && i < capacity; i++) {
    made_kernel(out_kernels[i]);
  }
  return status;
}

static cl_kernel hook_clCloneKernel(cl_kernel source, cl_int *out_error) {
  cl_kernel clone = made_kernel(BELOW(clCloneKernel)(source, out_error));
  const rlni_cl_kernel_state *from = layer_kernel_state(source);
  rlni_cl_kernel_state *to = layer_kernel_state(clone);
  if (!to) return clone;
  to->unseen = from ? from->unseen : "clCloneKernel";
  for (cl_uint i = 0; from && i < from->count && i < to->count; i++) {
    const rlni_cl_argument *argument = &from->arguments[i];
    if (argument->kind == RLNI_CL_VALUE) {
      store_slowly(&to->arguments[i], argument->size, rlni_cl_argument_value(argument));
    } else {
      to->arguments[i] = *argument;
    }
  }
  return clone;
}

static cl_int hook_clRetainKernel(cl_kernel kernel) {
  return retained(kernel, BELOW(clRetainKernel)(kernel));
}

static cl_int hook_clReleaseKernel(cl_kernel kernel) {
  releasing(kernel, RLNI_CL_KERNEL);
  return BELOW(clReleaseKernel)(kernel);
}

void layer_hook_objects(rlni_cl_slot *table) {
#define HOOK_ROW(name, ...) HOOK(table, name);
  ALLOCATORS(HOOK_ROW)
  IMPORTERS(HOOK_ROW)
  HOOK(table, clCreateSampler);
  HOOK(table, clCreateSamplerWithProperties);
  HOOK(table, clRetainSampler);
  HOOK(table, clReleaseSampler);
  HOOK(table, clCreateKernel);
  HOOK(table, clCreateKernelsInProgram);
  HOOK(table, clCloneKernel);
  HOOK(table, clRetainKernel);
  HOOK(table, clReleaseKernel);
  HOOK(table, clSetKernelArg);
  HOOK(table, clSetKernelArgSVMPointer);
  HOOK(table, clSetKernelExecInfo);
}
