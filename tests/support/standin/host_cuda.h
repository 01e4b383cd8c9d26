// Lets a C++17 host compiler build a CUDA kernel's own source as its twin on the stand-in:
//
//   #include "host_cuda.h"
//   #include "kernels.cu"  // its <<<>>> launches, if any, under #ifdef __CUDACC__
//   STANDIN_KERNEL(axpy);
//   STANDIN_KERNEL(sum<float, 256>);  // spelled as a demangler would
//
// Blocks run one after another, and so do the threads of a block, until one waits at a barrier.
#ifndef STANDIN_HOST_CUDA_H_
#define STANDIN_HOST_CUDA_H_

#include <cxxabi.h>
#include <math.h>
#include <stdint.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#include "host_block.h"
#include "standin.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local

constexpr int warpSize = standin::kWarpSize;

using std::max;
using std::min;

inline void __syncthreads() { standin::Block::Current().WaitForBlock(); }
inline void __syncwarp(unsigned = ~0u) { standin::Block::Current().WaitForWarp(); }
inline void __threadfence() {}

using cudaGraphConditionalHandle = unsigned long long;
inline void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  standin_set_conditional(handle, value);
}

template <typename T>
T __ldg(const T *address) {
  return *address;
}

template <typename T, typename Value>
T atomicAdd(T *address, Value value) {
  return std::exchange(*address, *address + static_cast<T>(value));
}

// Every lane of the warp that has not returned must take part, whatever the mask.
template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  return standin::Block::Current().Exchange(value, static_cast<unsigned>(lane) % warpSize);
}

template <typename T>
T __shfl_down_sync(unsigned, T value, unsigned delta) {
  standin::Block &block = standin::Block::Current();
  return block.Exchange(value, block.lane() + delta);
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int lane_bits) {
  standin::Block &block = standin::Block::Current();
  return block.Exchange(value, block.lane() ^ static_cast<unsigned>(lane_bits));
}

namespace standin {

// True if `symbol` is `name` itself, or the mangled form of a function of that name.
inline bool IsNamed(const char *symbol, const std::string &name) {
  char *demangled = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string text = " " + (demangled ? demangled : symbol + std::string("("));
  std::free(demangled);
  return name == symbol || text.find(" " + name + "(") != std::string::npos ||
         text.find("namespace)::" + name + "(") != std::string::npos;
}

template <auto kKernel, typename = std::remove_const_t<decltype(kKernel)>>
class Twin;

template <auto kKernel, typename... Parameters>
class Twin<kKernel, void (*)(Parameters...)> {
 public:
  static bool Register(int (*matches)(const char *)) {
    const size_t sizes[] = {sizeof(Parameters)..., 0};
    standin_register_matching_kernels(matches, RunGrid, sizeof...(Parameters), sizes);
    return true;
  }

 private:
  template <size_t... kIndex>
  static void Call([[maybe_unused]] void **params, std::index_sequence<kIndex...>) {
    kKernel(*static_cast<Parameters *>(params[kIndex])...);
  }

  static void RunThread(void **params) { Call(params, std::index_sequence_for<Parameters...>()); }

  static void RunGrid(const unsigned grid[3], const unsigned block[3], void **params) {
    gridDim = {grid[0], grid[1], grid[2]};
    blockDim = {block[0], block[1], block[2]};
    for (blockIdx.z = 0; blockIdx.z < grid[2]; ++blockIdx.z) {
      for (blockIdx.y = 0; blockIdx.y < grid[1]; ++blockIdx.y) {
        for (blockIdx.x = 0; blockIdx.x < grid[0]; ++blockIdx.x) {
          Block::Current().Run(RunThread, params);
        }
      }
    }
  }
};

}  // namespace standin

#define STANDIN_PASTE(left, right) left##right
#define STANDIN_UNIQUE_NAME(number) STANDIN_PASTE(standin_twin_, number)
#define STANDIN_KERNEL(...)                                             \
  [[maybe_unused]] static const bool STANDIN_UNIQUE_NAME(__COUNTER__) = \
      standin::Twin<&__VA_ARGS__>::Register(                            \
          [](const char *symbol) -> int { return standin::IsNamed(symbol, #__VA_ARGS__); })

#endif  // STANDIN_HOST_CUDA_H_
