/* Reads the parameters that the calls for any type of node take. */
#include "driver/model.h"

/* An initializer does not promise zeros in all of a union. */
static void clear(CUgraphNodeParams *params, CUgraphNodeType type) {
  memset(params, 0, sizeof *params);
  params->type = type;
}

void kernel_params_wrap(const void *kernel, size_t size, CUgraphNodeParams *out_params) {
  clear(out_params, CU_GRAPH_NODE_TYPE_KERNEL);
  if (kernel) memcpy(&out_params->kernel, kernel, size);
}

void copy_params_wrap(const CUDA_MEMCPY3D *copy, CUcontext context, CUgraphNodeParams *out_params) {
  clear(out_params, CU_GRAPH_NODE_TYPE_MEMCPY);
  if (copy) out_params->memcpy.copyParams = *copy;
  out_params->memcpy.copyCtx = context;
}

void fill_params_wrap(const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context,
                      CUgraphNodeParams *out_params) {
  clear(out_params, CU_GRAPH_NODE_TYPE_MEMSET);
  if (fill) memcpy(&out_params->memset, fill, sizeof *fill);
  out_params->memset.ctx = context;
}

static bool is_zero(const void *bytes, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (((const char *)bytes)[i]) return false;
  }
  return true;
}

CUresult node_params_check_unused(const CUgraphNodeParams *params, size_t used) {
  REQUIRE(is_zero(params->reserved0, sizeof params->reserved0) && !params->reserved2 &&
              is_zero((const char *)params->reserved1 + used, sizeof params->reserved1 - used),
          INVALID_VALUE);
  return CUDA_SUCCESS;
}

/* A function has a context of its own. A kernel takes the one given, or else the current one. */
static struct context *kernel_context(const CUDA_KERNEL_NODE_PARAMS *params) {
  const struct function *function = handle_find(KIND_FUNCTION, params->func);
  struct context *context = NULL;
  if (function) return function->context;
  if (!params->func && params->ctx) return handle_find(KIND_CONTEXT, params->ctx);
  return context_current(&context) ? NULL : context;
}

static CUresult kernel_create(const CUgraphNodeParams *params, struct launch_attributes attributes,
                              struct work **out_work) {
  CUDA_KERNEL_NODE_PARAMS kernel;
  memcpy(&kernel, &params->kernel, sizeof kernel);
  struct context *context = kernel_context(&kernel);
  REQUIRE(context && (kernel.func || kernel.kern), INVALID_VALUE);
  return launch_create(&kernel, attributes, context, out_work);
}

CUresult node_work_create(const CUgraphNodeParams *params, struct launch_attributes attributes,
                          struct work **out_work) {
  struct context *context;
  CUDA_MEMSET_NODE_PARAMS fill;
  switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      TRY(node_params_check_unused(params, sizeof params->kernel));
      return kernel_create(params, attributes, out_work);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      TRY(node_params_check_unused(params, sizeof params->memcpy));
      context = handle_find(KIND_CONTEXT, params->memcpy.copyCtx);
      REQUIRE(context && !params->memcpy.flags && !params->memcpy.reserved, INVALID_VALUE);
      return copy_create(&params->memcpy.copyParams, context, out_work);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      TRY(node_params_check_unused(params, sizeof params->memset));
      context = handle_find(KIND_CONTEXT, params->memset.ctx);
      REQUIRE(context, INVALID_VALUE);
      memcpy(&fill, &params->memset, sizeof fill);
      return fill_create(&fill, context, out_work);
    case CU_GRAPH_NODE_TYPE_EMPTY:
      TRY(node_params_check_unused(params, 0));
      *out_work = work_create(CU_GRAPH_NODE_TYPE_EMPTY, NULL);
      return CUDA_SUCCESS;
    default:
      return call_not_modelled("the generic form of this type of node");
  }
}
