// The stand-in's twin of the kernel in triton_kernels.py.
#include "standin.h"

namespace {

constexpr unsigned kBlock = 128;

void AddScaled(const unsigned grid[3], const unsigned * /*block*/, void **params) {
  const float *x = *static_cast<const float **>(params[0]);
  float *y = *static_cast<float **>(params[1]);
  const float scale = *static_cast<const float *>(params[2]);
  for (unsigned i = 0; i < grid[0] * kBlock; ++i) y[i] += scale * x[i];
}

// Triton adds two parameters of its own, for scratch memory.
__attribute__((constructor)) void Register() {
  const size_t sizes[] = {8, 8, 4, 8, 8};
  standin_register_kernel("add_scaled", AddScaled, 5, sizes);
}

}  // namespace
