/* Conditional nodes, which the runtime puts in the current context. */
#include <string.h>

#include "runtime/runtime.h"

CUresult model_cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle *out_handle,
                                                cudaGraph_t graph, unsigned default_value,
                                                unsigned flags) {
  CUcontext context;
  TRY(cuCtxGetCurrent(&context));
  return cuGraphConditionalHandleCreate((CUgraphConditionalHandle *)out_handle, graph, context,
                                        default_value, flags);
}

CUresult model_cudaGraphAddNode(cudaGraphNode_t *out_node, cudaGraph_t graph,
                                const cudaGraphNode_t *dependencies, const cudaGraphEdgeData *edges,
                                size_t count, struct cudaGraphNodeParams *params) {
  REQUIRE(params, INVALID_VALUE);
  if (params->type != cudaGraphNodeTypeConditional) {
    return runtime_not_modelled("cudaGraphAddNode for this type of node");
  }
  CUgraphNodeParams converted; /* which has the same layout */
  _Static_assert(sizeof converted == sizeof *params, "the two interfaces differ");
  memcpy(&converted, params, sizeof converted);
  if (converted.conditional.ctx) return runtime_not_modelled("an execution context");
  TRY(cuCtxGetCurrent(&converted.conditional.ctx));
  TRY(cuGraphAddNode(out_node, graph, dependencies, (const CUgraphEdgeData *)edges, count,
                     &converted));
  params->conditional.phGraph_out = converted.conditional.phGraph_out;
  return CUDA_SUCCESS;
}
