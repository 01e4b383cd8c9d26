/* Modules, libraries, their kernels, and the host twins that give those kernels an effect. */
#include "driver/model.h"

struct module {
  void *handle;
  struct context *context; /* NULL in a library, which serves every context */
  struct list signatures, kernels;
  bool fully_read;
};

struct twin {
  int (*matches)(const char *name); /* NULL to go by the signature's name */
  standin_kernel_fn fn;
  struct signature *signature;
};

static struct list twins; /* only grows, so kernels can point into it */

static void add_twin(const char *name, int (*matches)(const char *name), standin_kernel_fn fn,
                     int param_count, const size_t *param_sizes) {
  struct twin *twin = allocate(sizeof *twin);
  twin->matches = matches;
  twin->fn = fn;
  twin->signature = signature_create(name, strlen(name));
  for (int i = 0; i < param_count; ++i) {
    size_t size = param_sizes[i], lowest_bit = size & -size;
    signature_append(twin->signature, size, lowest_bit && lowest_bit < 8 ? lowest_bit : 8);
  }
  driver_lock();
  list_append(&twins, twin);
  driver_unlock();
}

void standin_register_kernel(const char *name, standin_kernel_fn fn, int param_count,
                             const size_t *param_sizes) {
  add_twin(name, NULL, fn, param_count, param_sizes);
}

void standin_register_matching_kernels(int (*matches)(const char *name), standin_kernel_fn fn,
                                       int param_count, const size_t *param_sizes) {
  add_twin("", matches, fn, param_count, param_sizes);
}

static bool same_sizes(const struct signature *left, const struct signature *right) {
  bool same = left->count == right->count;
  for (size_t i = 0; same && i < left->count; ++i) {
    same = left->parameters[i].size == right->parameters[i].size;
  }
  return same;
}

static void adopt_new_twins(struct kernel *kernel) {
  for (; kernel->twins_seen < twins.count; ++kernel->twins_seen) {
    const struct twin *twin = twins.items[kernel->twins_seen];
    bool fits = twin->matches ? twin->matches(kernel->name)
                              : strcmp(twin->signature->name, kernel->name) == 0;
    if (!fits) continue;
    kernel->twin = twin->fn;
    if (!kernel->declared) {
      kernel->signature = twin->signature;
    } else if (!same_sizes(kernel->signature, twin->signature)) {
      die("a twin's parameters differ from its kernel's", kernel->name);
    }
  }
}

void kernel_release(struct kernel *kernel) {
  if (--kernel->references) return;
  free(kernel->name);
  free(kernel);
}

static CUresult find_kernel(struct module *module, const char *name, struct kernel **out_kernel) {
  REQUIRE(module, INVALID_HANDLE);
  REQUIRE(name, INVALID_VALUE);
  for (size_t i = 0; i < module->kernels.count; ++i) {
    *out_kernel = module->kernels.items[i];
    if (strcmp((*out_kernel)->name, name) == 0) return CUDA_SUCCESS;
  }
  struct kernel *kernel = allocate(sizeof *kernel);
  kernel->module = module;
  kernel->references = 1;
  kernel->name = duplicate_text(name, strlen(name));
  for (size_t i = 0; i < module->signatures.count; ++i) {
    const struct signature *signature = module->signatures.items[i];
    if (strcmp(signature->name, name) == 0) kernel->signature = signature;
  }
  kernel->declared = kernel->signature != NULL;
  adopt_new_twins(kernel);
  if (!kernel->signature && module->fully_read) {
    kernel_release(kernel);
    return CUDA_ERROR_NOT_FOUND;
  }
  kernel->handle = handle_open(KIND_KERNEL, kernel);
  for (CUdevice device = 0; device < DEVICE_COUNT; ++device) {
    struct function *function = &kernel->functions[device];
    *function =
        (struct function){handle_open(KIND_FUNCTION, function), kernel, context_of_device(device)};
  }
  list_append(&module->kernels, *out_kernel = kernel);
  return CUDA_SUCCESS;
}

CUresult function_find(CUfunction handle, struct context *context, struct function **out_function) {
  struct kernel *kernel = handle_find(KIND_KERNEL, handle);
  *out_function = kernel ? &kernel->functions[context->device] : handle_find(KIND_FUNCTION, handle);
  REQUIRE(*out_function, INVALID_HANDLE);
  adopt_new_twins((*out_function)->kernel);
  return CUDA_SUCCESS;
}

static void *load(const void *image, struct context *context) {
  struct module *module = allocate(sizeof *module);
  module->context = context;
  module->fully_read = image_read(image, &module->signatures);
  return module->handle = handle_open(context ? KIND_MODULE : KIND_LIBRARY, module);
}

static void unload(struct module *module) {
  for (size_t i = 0; i < module->kernels.count; ++i) {
    struct kernel *kernel = module->kernels.items[i];
    handle_close(kernel->handle);
    for (int j = 0; j < DEVICE_COUNT; ++j) handle_close(kernel->functions[j].handle);
    kernel->module = NULL;
    kernel->signature = NULL;
    kernel_release(kernel);
  }
  for (size_t i = 0; i < module->signatures.count; ++i) signature_free(module->signatures.items[i]);
  list_free(&module->kernels);
  list_free(&module->signatures);
  handle_close(module->handle);
  free(module);
}

void modules_unload_all(struct context *context) {
  struct module *module;
  for (size_t cursor = 0; (module = handle_next(KIND_MODULE, &cursor));) {
    if (module->context == context) unload(module);
  }
}

static CUresult finish_and_unload(enum kind kind, const void *handle) {
  for (CUdevice device = 0; device < DEVICE_COUNT; ++device) {
    context_finish(context_of_device(device));
  }
  struct module *module = handle_find(kind, handle);
  REQUIRE(module, INVALID_HANDLE);
  unload(module);
  return CUDA_SUCCESS;
}

CUresult model_cuModuleLoadData(CUmodule *out_module, const void *image) {
  struct context *context;
  REQUIRE(out_module && image, INVALID_VALUE);
  TRY(context_current(&context));
  *out_module = load(image, context);
  return CUDA_SUCCESS;
}

CUresult model_cuModuleLoadDataEx(CUmodule *out_module, const void *image, unsigned option_count,
                                  CUjit_option *options, void **values) {
  REQUIRE(!option_count || (options && values), INVALID_VALUE);
  return model_cuModuleLoadData(out_module, image);
}

CUresult model_cuModuleLoadFatBinary(CUmodule *out_module, const void *image) {
  return model_cuModuleLoadData(out_module, image);
}

CUresult model_cuModuleLoad(CUmodule *out_module, const char *path) {
  REQUIRE(path, INVALID_VALUE);
  void *image = read_whole_file(path);
  REQUIRE(image, FILE_NOT_FOUND);
  CUresult status = model_cuModuleLoadData(out_module, image);
  free(image);
  return status;
}

CUresult model_cuModuleUnload(CUmodule module) { return finish_and_unload(KIND_MODULE, module); }

CUresult model_cuModuleGetFunction(CUfunction *out_function, CUmodule handle, const char *name) {
  struct module *module = handle_find(KIND_MODULE, handle);
  struct kernel *kernel;
  REQUIRE(out_function, INVALID_VALUE);
  TRY(find_kernel(module, name, &kernel));
  *out_function = kernel->functions[module->context->device].handle;
  return CUDA_SUCCESS;
}

CUresult model_cuLibraryLoadData(CUlibrary *out_library, const void *image,
                                 CUjit_option *jit_options, void **jit_values, unsigned jit_count,
                                 CUlibraryOption *options, void **values, unsigned count) {
  REQUIRE(out_library && image, INVALID_VALUE);
  REQUIRE((!jit_count || (jit_options && jit_values)) && (!count || (options && values)),
          INVALID_VALUE);
  *out_library = load(image, NULL);
  return CUDA_SUCCESS;
}

CUresult model_cuLibraryUnload(CUlibrary library) {
  return finish_and_unload(KIND_LIBRARY, library);
}

CUresult model_cuLibraryGetKernel(CUkernel *out_kernel, CUlibrary library, const char *name) {
  struct kernel *kernel;
  REQUIRE(out_kernel, INVALID_VALUE);
  TRY(find_kernel(handle_find(KIND_LIBRARY, library), name, &kernel));
  *out_kernel = kernel->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuKernelGetFunction(CUfunction *out_function, CUkernel handle) {
  struct kernel *kernel = handle_find(KIND_KERNEL, handle);
  struct context *context;
  REQUIRE(out_function, INVALID_VALUE);
  REQUIRE(kernel, INVALID_HANDLE);
  TRY(context_current(&context));
  *out_function = kernel->functions[context->device].handle;
  return CUDA_SUCCESS;
}

static struct kernel *kernel_of_function(CUfunction handle) {
  struct function *function = handle_find(KIND_FUNCTION, handle);
  return function ? function->kernel : NULL;
}

static CUresult get_name(const struct kernel *kernel, const char **out_name) {
  REQUIRE(kernel, INVALID_HANDLE);
  REQUIRE(out_name, INVALID_VALUE);
  *out_name = kernel->name;
  return CUDA_SUCCESS;
}

CUresult model_cuFuncGetName(const char **out_name, CUfunction function) {
  return get_name(kernel_of_function(function), out_name);
}

CUresult model_cuKernelGetName(const char **out_name, CUkernel kernel) {
  return get_name(handle_find(KIND_KERNEL, kernel), out_name);
}

static CUresult get_parameter_count(struct kernel *kernel, size_t *out_count) {
  REQUIRE(kernel, INVALID_HANDLE);
  REQUIRE(out_count, INVALID_VALUE);
  adopt_new_twins(kernel);
  *out_count = kernel->signature ? kernel->signature->count : 0;
  return CUDA_SUCCESS;
}

static CUresult get_parameter(struct kernel *kernel, size_t index, size_t *out_offset,
                              size_t *out_size) {
  size_t count;
  TRY(get_parameter_count(kernel, &count));
  /* GUESS(parameter-past-end): an index past the last parameter gives 1. */
  REQUIRE(index < count && out_offset, INVALID_VALUE);
  *out_offset = kernel->signature->parameters[index].offset;
  if (out_size) *out_size = kernel->signature->parameters[index].size;
  return CUDA_SUCCESS;
}

CUresult model_cuFuncGetParamInfo(CUfunction function, size_t index, size_t *out_offset,
                                  size_t *out_size) {
  return get_parameter(kernel_of_function(function), index, out_offset, out_size);
}

CUresult model_cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *out_offset,
                                    size_t *out_size) {
  return get_parameter(handle_find(KIND_KERNEL, kernel), index, out_offset, out_size);
}

#if CUDA_VERSION >= 13020
CUresult model_cuFuncGetParamCount(CUfunction function, size_t *out_count) {
  return get_parameter_count(kernel_of_function(function), out_count);
}

CUresult model_cuKernelGetParamCount(CUkernel kernel, size_t *out_count) {
  return get_parameter_count(handle_find(KIND_KERNEL, kernel), out_count);
}
#endif

CUresult model_cuFuncGetAttribute(int *out_value, CUfunction_attribute attribute,
                                  CUfunction function) {
  static const int values[CU_FUNC_ATTRIBUTE_MAX] = {
      [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_THREADS_PER_BLOCK,
      [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
      [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 80,
      [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 80,
      [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 48 << 10,
  };
  REQUIRE(kernel_of_function(function), INVALID_HANDLE);
  REQUIRE(out_value && (unsigned)attribute < CU_FUNC_ATTRIBUTE_MAX, INVALID_VALUE);
  *out_value = values[attribute];
  return CUDA_SUCCESS;
}

/* Attributes and cache preferences tune the hardware, so they are checked and dropped. */
CUresult model_cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  REQUIRE(kernel_of_function(function), INVALID_HANDLE);
  REQUIRE((unsigned)attribute < CU_FUNC_ATTRIBUTE_MAX && value >= -1, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult model_cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference) {
  REQUIRE(kernel_of_function(function), INVALID_HANDLE);
  REQUIRE((unsigned)preference <= CU_FUNC_CACHE_PREFER_EQUAL, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult model_cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out_blocks, CUfunction function,
                                                           int block_size, size_t shared_bytes) {
  REQUIRE(kernel_of_function(function), INVALID_HANDLE);
  REQUIRE(out_blocks && block_size > 0, INVALID_VALUE);
  int by_threads = block_size < 64 ? 32 : 2048 / block_size;
  int by_memory = (int)((164 << 10) / (shared_bytes + 1));
  *out_blocks = by_threads < by_memory ? by_threads : by_memory;
  return CUDA_SUCCESS;
}
