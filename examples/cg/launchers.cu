// The functions of kernels.c, each of which launches its CUDA kernel on the current stream.
#include <relaunch/relaunch.h>

#include "kernels.cu"

template <typename Kernel, typename... Arguments>
static void Launch(Kernel kernel, int64_t threads, Arguments... arguments) {
  const unsigned blocks = (threads + cg::kThreads - 1) / cg::kThreads;
  const unsigned size = threads < cg::kThreads ? threads : cg::kThreads;
  rln_device device = {RLN_DEVICE_CUDA, 0};
  cudaGetDevice(&device.id);
  const auto stream = static_cast<cudaStream_t>(rln_stream_current(device));
  kernel<<<blocks, size, 0, stream>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError()) {
    rln_kernel_fail(RLN_DRIVER_ERROR, cudaGetErrorString(error));
  }
}

extern "C" {

void multiply(int64_t n, const int32_t *starts, const int32_t *columns, const double *values,
              const double *x, double *y) {
  Launch(cg::Multiply, n, n, starts, columns, values, x, y);
}

void dot(int64_t n, const double *x, const double *y, double *result) {
  Launch(cg::Dot, cg::kThreads, n, x, y, result);
}

void descend(int64_t n, const double *top, const double *bottom, const double *p, const double *q,
             double *x, double *r) {
  Launch(cg::Descend, n, n, top, bottom, p, q, x, r);
}

void precondition(int64_t n, const double *inverse_diagonal, const double *r, double *z) {
  Launch(cg::Precondition, n, n, inverse_diagonal, r, z);
}

void turn(int64_t n, const double *top, const double *bottom, const double *z, double *p) {
  Launch(cg::Turn, n, n, top, bottom, z, p);
}

void advance(const double *next_rz, double *rz, int64_t *iterations) {
  Launch(cg::Advance, 1, next_rz, rz, iterations);
}

void check(double tolerance, const double *rr, const double *bb, int32_t *unfinished) {
  Launch(cg::Check, 1, tolerance, rr, bb, unfinished);
}
}
