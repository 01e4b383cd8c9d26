// Every constant, layout and signature in backends/cuda/api.h, against NVIDIA's headers.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdint>
#include <type_traits>

#include "backends/cuda/api.h"
#include "harness.h"

namespace {

// What we write for each of NVIDIA's types.
template <class T, class = void>
struct Ours {
  using type = T;
};
template <class T>
using ours = typename Ours<T>::type;
template <class T>
struct Ours<T, std::enable_if_t<std::is_enum_v<T> && sizeof(T) == sizeof(int)>> {
  using type = int;
};
template <class T>
struct Ours<T *> {
  using type = ours<T> *;
};
template <class T>
struct Ours<const T> {
  using type = const ours<T>;
};
template <class Result, class... Parameters>
struct Ours<Result(Parameters...)> {
  using type = ours<Result>(ours<Parameters>...);
};

#define WRITTEN_AS(theirs, mine) \
  template <>                    \
  struct Ours<theirs> {          \
    using type = mine;           \
  }
WRITTEN_AS(CUctx_st, void);
WRITTEN_AS(CUstream_st, void);
WRITTEN_AS(CUevent_st, void);
WRITTEN_AS(CUgraph_st, void);
WRITTEN_AS(CUgraphExec_st, void);
WRITTEN_AS(CUgraphNode_st, void);
WRITTEN_AS(CUfunc_st, void);
WRITTEN_AS(CUkern_st, void);
WRITTEN_AS(CUmod_st, void);
WRITTEN_AS(CUdeviceptr, uint64_t);
WRITTEN_AS(CUDA_MEMCPY2D, rlni_cu_copy_2d);
WRITTEN_AS(CUDA_MEMCPY3D, rlni_cu_copy_node);
WRITTEN_AS(CUDA_KERNEL_NODE_PARAMS, rlni_cu_kernel_node);
WRITTEN_AS(CUDA_MEMSET_NODE_PARAMS, rlni_cu_fill_node);
WRITTEN_AS(CUDA_HOST_NODE_PARAMS, rlni_cu_host_node);
WRITTEN_AS(CUDA_MEM_ALLOC_NODE_PARAMS, rlni_cu_allocation_node);
WRITTEN_AS(CUDA_CONDITIONAL_NODE_PARAMS, rlni_cu_conditional_node);
WRITTEN_AS(CUgraphNodeParams, rlni_cu_node);
WRITTEN_AS(CUgraphEdgeData, rlni_cu_edge);
WRITTEN_AS(CUkernelNodeAttrValue, rlni_cu_attribute);
WRITTEN_AS(CUgraphExecUpdateResultInfo, rlni_cu_update_result);

}  // namespace

TEST(each_call_has_the_signature_of_the_version_it_asks_for) {
#define SAME_CALL(field, name, version, parameters) \
  CHECK((std::is_same_v<ours<PFN_##name##_v##version>, decltype(rlni_cuda_calls::field)>));
  RLNI_CUDA_CALLS(SAME_CALL)
  CHECK((std::is_same_v<ours<PFN_cuDriverGetVersion_v2020>, rlni_cu_driver_version>));
  CHECK((std::is_same_v<ours<decltype(&cuGetProcAddress_v2)>, rlni_cu_find>));
  EXPECT(sizeof(CUdeviceptr), sizeof(uint64_t));
}

TEST(each_constant_has_the_drivers_value) {
#define SAME_CONSTANT(name, value) EXPECT(RLNI_##name, (intptr_t)(name));
  RLNI_CUDA_CONSTANTS(SAME_CONSTANT)
  CHECK(CU_LAUNCH_PARAM_END == nullptr);
}

#define SAME_SIZE(theirs) EXPECT(sizeof(ours<theirs>), sizeof(theirs))
#define SAME_FIELD(theirs, their_field, field)                           \
  (EXPECT(offsetof(ours<theirs>, field), offsetof(theirs, their_field)), \
   EXPECT(sizeof(ours<theirs>::field), sizeof(theirs::their_field)))
#define SAME_SIDE(theirs, prefix, side)                                                            \
  (SAME_FIELD(theirs, prefix##XInBytes, side.x), SAME_FIELD(theirs, prefix##Y, side.y),            \
   SAME_FIELD(theirs, prefix##MemoryType, side.type), SAME_FIELD(theirs, prefix##Host, side.host), \
   SAME_FIELD(theirs, prefix##Device, side.device), SAME_FIELD(theirs, prefix##Array, side.array), \
   SAME_FIELD(theirs, prefix##Pitch, side.pitch))

// NOLINTBEGIN(bugprone-sizeof-expression)
TEST(copies_have_the_drivers_layout) {
  SAME_SIZE(CUDA_MEMCPY2D);
  SAME_SIDE(CUDA_MEMCPY2D, src, from);
  SAME_SIDE(CUDA_MEMCPY2D, dst, to);
  SAME_FIELD(CUDA_MEMCPY2D, WidthInBytes, width);
  SAME_FIELD(CUDA_MEMCPY2D, Height, height);
  SAME_SIZE(CUDA_MEMCPY3D);
  SAME_SIDE(CUDA_MEMCPY3D, src, from);
  SAME_SIDE(CUDA_MEMCPY3D, dst, to);
  SAME_FIELD(CUDA_MEMCPY3D, srcZ, from.z);
  SAME_FIELD(CUDA_MEMCPY3D, dstZ, to.z);
  SAME_FIELD(CUDA_MEMCPY3D, srcHeight, from.height);
  SAME_FIELD(CUDA_MEMCPY3D, dstHeight, to.height);
  SAME_FIELD(CUDA_MEMCPY3D, WidthInBytes, width);
  SAME_FIELD(CUDA_MEMCPY3D, Height, height);
  SAME_FIELD(CUDA_MEMCPY3D, Depth, depth);
}

TEST(nodes_have_the_drivers_layout) {
  SAME_SIZE(CUDA_KERNEL_NODE_PARAMS);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, func, function);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimX, grid[0]);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimZ, grid[2]);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimX, block[0]);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimZ, block[2]);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes, shared_bytes);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, kernelParams, arguments);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, extra, extra);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, kern, kernel);
  SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, ctx, context);
  SAME_SIZE(CUDA_MEMSET_NODE_PARAMS);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, dst, to);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, pitch, pitch);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, value, value);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, elementSize, element_size);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, width, width);
  SAME_FIELD(CUDA_MEMSET_NODE_PARAMS, height, height);
  SAME_SIZE(CUDA_HOST_NODE_PARAMS);
  SAME_FIELD(CUDA_HOST_NODE_PARAMS, fn, function);
  SAME_FIELD(CUDA_HOST_NODE_PARAMS, userData, data);
  SAME_SIZE(CUDA_MEM_ALLOC_NODE_PARAMS);
  SAME_FIELD(CUDA_MEM_ALLOC_NODE_PARAMS, poolProps, pool);
  SAME_FIELD(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize, size);
  SAME_FIELD(CUDA_MEM_ALLOC_NODE_PARAMS, dptr, address);
  SAME_SIZE(CUDA_CONDITIONAL_NODE_PARAMS);
  SAME_FIELD(CUDA_CONDITIONAL_NODE_PARAMS, handle, handle);
  SAME_FIELD(CUDA_CONDITIONAL_NODE_PARAMS, type, type);
  SAME_FIELD(CUDA_CONDITIONAL_NODE_PARAMS, size, size);
  SAME_FIELD(CUDA_CONDITIONAL_NODE_PARAMS, phGraph_out, bodies);
  SAME_FIELD(CUDA_CONDITIONAL_NODE_PARAMS, ctx, context);
  SAME_SIZE(CUgraphNodeParams);
  SAME_FIELD(CUgraphNodeParams, type, type);
  SAME_FIELD(CUgraphNodeParams, kernel, kernel);
  SAME_FIELD(CUgraphNodeParams, conditional, conditional);
  EXPECT(offsetof(rlni_cu_node, child), offsetof(CUgraphNodeParams, graph.graph));
  SAME_SIZE(CUgraphEdgeData);
  SAME_SIZE(CUkernelNodeAttrValue);
  SAME_FIELD(CUkernelNodeAttrValue, clusterDim, cluster);
  SAME_SIZE(CUgraphExecUpdateResultInfo);
  SAME_FIELD(CUgraphExecUpdateResultInfo, result, result);
}
// NOLINTEND(bugprone-sizeof-expression)
