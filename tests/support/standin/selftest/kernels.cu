// Compiled twice: by nvcc into the test, and by the host compiler into its twins.

extern "C" __global__ void axpy(int n, float a, const float *__restrict__ x, float *y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    y[i] += a * x[i];
  }
}

template <typename T, int kThreads>
__global__ void tree_sum(const T *values, T *total) {
  __shared__ T partial[kThreads];
  partial[threadIdx.x] = values[blockIdx.x * kThreads + threadIdx.x];
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

// Only the second warp shuffles, while the first waits at the block's barrier for its result.
static __global__ void second_warp_sum(int *total) {
  __shared__ int result;
  if (threadIdx.x >= 32) {
    int value = threadIdx.x;
    for (int delta = 16; delta > 0; delta /= 2) value += __shfl_down_sync(~0u, value, delta);
    if (threadIdx.x == 32) result = value;
  }
  __syncthreads();
  if (threadIdx.x == 0) *total = result;
}

__global__ void halve_while_even(cudaGraphConditionalHandle again, int *value) {
  *value /= 2;
  cudaGraphSetConditional(again, *value % 2 == 0);
}

namespace {

// The first row returns before the barrier.
__global__ void reverse_later_rows(int *values) {
  __shared__ int copy[4][4];
  if (threadIdx.y == 0) return;
  copy[threadIdx.y][threadIdx.x] = values[4 * threadIdx.y + threadIdx.x];
  __syncthreads();
  values[4 * threadIdx.y + threadIdx.x] = copy[4 - threadIdx.y][3 - threadIdx.x];
}

}  // namespace
