// The kernels of kernels.c, for CUDA. No sum uses atomics, so every run gives the same bits.
#include <stdint.h>

namespace cg {

constexpr int kThreads = 256;

__device__ inline int64_t Index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void Multiply(int64_t n, const int32_t *starts, const int32_t *columns,
                         const double *values, const double *x, double *y) {
  const int64_t row = Index();
  if (row >= n) return;
  double sum = 0;
  for (int64_t i = starts[row]; i < starts[row + 1]; i++) sum += values[i] * x[columns[i]];
  y[row] = sum;
}

// Launched as one block, which suits the small systems that replay is for.
__global__ void Dot(int64_t n, const double *x, const double *y, double *result) {
  __shared__ double partial[kThreads];
  double sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += kThreads) sum += x[i] * y[i];
  partial[threadIdx.x] = sum;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *result = partial[0];
}

__global__ void Descend(int64_t n, const double *top, const double *bottom, const double *p,
                        const double *q, double *x, double *r) {
  const int64_t i = Index();
  if (i >= n) return;
  const double alpha = *top / *bottom;
  x[i] += alpha * p[i];
  r[i] -= alpha * q[i];
}

__global__ void Precondition(int64_t n, const double *inverse_diagonal, const double *r,
                             double *z) {
  const int64_t i = Index();
  if (i < n) z[i] = inverse_diagonal[i] * r[i];
}

__global__ void Turn(int64_t n, const double *top, const double *bottom, const double *z,
                     double *p) {
  const int64_t i = Index();
  if (i < n) p[i] = z[i] + *top / *bottom * p[i];
}

__global__ void Advance(const double *next_rz, double *rz, int64_t *iterations) {
  *rz = *next_rz;
  ++*iterations;
}

__global__ void Check(double tolerance, const double *rr, const double *bb, int32_t *unfinished) {
  *unfinished = *rr > tolerance * tolerance * *bb;
}

}  // namespace cg
