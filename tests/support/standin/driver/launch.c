/* Kernel launches: the arguments are copied at the call, and checked when the kernel runs. */
#include "driver/model.h"

enum { ARGUMENT_ALIGNMENT = 16, MAX_SHARED_BYTES = 163 << 10 };

static CUresult check_sizes(const CUDA_KERNEL_NODE_PARAMS *params) {
  uint64_t threads = (uint64_t)params->blockDimX * params->blockDimY * params->blockDimZ;
  REQUIRE(threads && threads <= MAX_THREADS_PER_BLOCK && params->blockDimZ <= 64, INVALID_VALUE);
  REQUIRE(params->gridDimX && params->gridDimY && params->gridDimZ, INVALID_VALUE);
  REQUIRE(params->gridDimX <= INT32_MAX && params->gridDimY <= 65535 && params->gridDimZ <= 65535,
          INVALID_VALUE);
  REQUIRE(params->sharedMemBytes <= MAX_SHARED_BYTES, INVALID_VALUE);
  return CUDA_SUCCESS;
}

static CUresult check_cluster(const CUDA_KERNEL_NODE_PARAMS *params, const unsigned cluster[3]) {
  const unsigned grid[] = {params->gridDimX, params->gridDimY, params->gridDimZ};
  for (int i = 0; i < 3 && (cluster[0] || cluster[1] || cluster[2]); ++i) {
    REQUIRE(cluster[i] && grid[i] % cluster[i] == 0, INVALID_CLUSTER_SIZE);
  }
  return CUDA_SUCCESS;
}

static CUresult find_packed_arguments(void **extra, const struct signature *signature,
                                      const char **out_buffer) {
  size_t size = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) *out_buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *(size_t *)extra[1];
  }
  const struct parameter *last = &signature->parameters[signature->count - 1];
  REQUIRE(*out_buffer && last->offset + last->size <= size, INVALID_VALUE);
  return CUDA_SUCCESS;
}

static void keep_arguments(struct launch *launch, const struct signature *signature,
                           void *const *values, const char *packed) {
  size_t count = signature->count, header = count * (sizeof(void *) + sizeof(size_t));
  size_t total = header;
  for (size_t i = 0; i < count; ++i) {
    total += round_up(signature->parameters[i].size, ARGUMENT_ALIGNMENT);
  }
  launch->count = count;
  launch->values = reallocate(NULL, total);
  launch->sizes = (size_t *)(launch->values + count);
  char *next = (char *)launch->values + header;
  for (size_t i = 0; i < count; ++i) {
    const struct parameter *parameter = &signature->parameters[i];
    launch->sizes[i] = parameter->size;
    launch->values[i] =
        memcpy(next, values ? values[i] : packed + parameter->offset, parameter->size);
    next += round_up(parameter->size, ARGUMENT_ALIGNMENT);
  }
}

CUresult launch_create(const CUDA_KERNEL_NODE_PARAMS *params, struct launch_attributes attributes,
                       struct context *context, struct work **out_work) {
  struct function *function;
  TRY(function_find(params->func ? params->func : (CUfunction)params->kern, context, &function));
  /* GUESS(foreign-function): a function cannot be launched in another device's stream: 400. */
  REQUIRE(function->context == context, INVALID_HANDLE);
  TRY(check_sizes(params));
  TRY(check_cluster(params, attributes.cluster));
  REQUIRE(!params->kernelParams || !params->extra, INVALID_VALUE);
  const struct signature *signature = function->kernel->signature;
  bool has_arguments = signature && signature->count;
  const char *packed = NULL;
  if (has_arguments && !params->kernelParams) {
    TRY(find_packed_arguments(params->extra, signature, &packed));
  }
  struct work *work = *out_work = work_create(CU_GRAPH_NODE_TYPE_KERNEL, context);
  work->launch = (struct launch){
      .function = function,
      .grid = {params->gridDimX, params->gridDimY, params->gridDimZ},
      .block = {params->blockDimX, params->blockDimY, params->blockDimZ},
      .shared_bytes = params->sharedMemBytes,
      .attributes = attributes,
      .twin = function->kernel->twin,
  };
  ++function->kernel->references;
  if (has_arguments) keep_arguments(&work->launch, signature, params->kernelParams, packed);
  return CUDA_SUCCESS;
}

struct work *launch_clone(const struct work *original) {
  const struct launch *source = &original->launch;
  struct work *work = work_create(CU_GRAPH_NODE_TYPE_KERNEL, original->context);
  work->launch = *source;
  ++source->function->kernel->references;
  if (!source->count) return work;
  struct signature *signature = signature_create("", 0);
  for (size_t i = 0; i < source->count; ++i) signature_append(signature, source->sizes[i], 1);
  keep_arguments(&work->launch, signature, source->values, NULL);
  signature_free(signature);
  return work;
}

static CUdeviceptr word_at(const void *value, size_t index) {
  return ((const CUdeviceptr *)value)[index];
}

/* A large struct may have stale pointers in its padding and unused fields, so it is judged only if
 * it is all pointers or its kernel has a twin. */
static bool holds_only_pointers(const void *value, size_t size) {
  for (size_t i = 0; i < size / sizeof(CUdeviceptr); ++i) {
    if (word_at(value, i) && !is_own_address(word_at(value, i))) return false;
  }
  return size % sizeof(CUdeviceptr) == 0;
}

static const char *pointer_fault(CUdeviceptr address, const struct context *context) {
  if (!is_own_address(address)) return NULL;
  const struct block *block = block_find(address);
  if (!block) block = block_find(address - 1); /* one past the end is a valid pointer */
  if (!block || !block->mapped) return "was given a pointer to freed memory";
  if (block_on_device(block) && block->context != context) {
    return "was given a pointer to another device's memory";
  }
  return NULL;
}

static const char *launch_fault(const struct work *work) {
  const struct launch *launch = &work->launch;
  if (!launch->function->kernel->module) return "belongs to a module that was unloaded";
  for (size_t i = 0; i < launch->count; ++i) {
    if (!launch->twin && !holds_only_pointers(launch->values[i], launch->sizes[i])) continue;
    for (size_t j = 0; j < launch->sizes[i] / sizeof(CUdeviceptr); ++j) {
      const char *fault = pointer_fault(word_at(launch->values[i], j), work->context);
      if (fault) return fault;
    }
  }
  return NULL;
}

void launch_run(const struct work *work) {
  const struct launch *launch = &work->launch;
  const char *fault = launch_fault(work);
  if (fault) {
    driver_fault(launch->function->kernel->name, fault);
    return;
  }
  ++driver.kernels_run;
  trace_launch(launch);
  if (!launch->twin) return;
  this_thread.kernel = work;
  callback_enter();
  launch->twin(launch->grid, launch->block, launch->values);
  callback_leave();
  this_thread.kernel = NULL;
}

unsigned standin_cluster_size(void) {
  if (!this_thread.kernel) die("only a twin may call", "standin_cluster_size");
  const unsigned *cluster = this_thread.kernel->launch.attributes.cluster;
  return cluster[0] ? cluster[0] * cluster[1] * cluster[2] : 1;
}

static CUresult submit(const CUDA_KERNEL_NODE_PARAMS *params, struct launch_attributes attributes,
                       CUstream handle) {
  struct stream *stream;
  struct work *work;
  TRY(stream_for_work(handle, &stream));
  TRY(launch_create(params, attributes, stream->context, &work));
  stream_submit(stream, work);
  return CUDA_SUCCESS;
}

CUresult model_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, CUstream handle, void **values, void **extra) {
  CUDA_KERNEL_NODE_PARAMS params = {function, grid_x,       grid_y, grid_z, block_x, block_y,
                                    block_z,  shared_bytes, values, extra,  NULL,    NULL};
  return submit(&params, (struct launch_attributes){0}, handle);
}

/* The other attributes only loosen the order or shape the scheduling, so they are ignored. */
static struct launch_attributes read_attributes(const CUlaunchConfig *config) {
  struct launch_attributes attributes = {0};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute *given = &config->attrs[i];
    if (given->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
      attributes.cooperative = given->value.cooperative;
    } else if (given->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      memcpy(attributes.cluster, &given->value.clusterDim, sizeof attributes.cluster);
    }
  }
  return attributes;
}

CUresult model_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **values,
                                void **extra) {
  REQUIRE(config && (config->attrs || !config->numAttrs), INVALID_VALUE);
  const CUDA_KERNEL_NODE_PARAMS params = {function,
                                          config->gridDimX,
                                          config->gridDimY,
                                          config->gridDimZ,
                                          config->blockDimX,
                                          config->blockDimY,
                                          config->blockDimZ,
                                          config->sharedMemBytes,
                                          values,
                                          extra,
                                          NULL,
                                          NULL};
  return submit(&params, read_attributes(config), config->hStream);
}
