// The CUDA kernels of examples/cg, compiled for the host so that the stand-in can run them.
#include "host_cuda.h"

// After the definitions of __global__ and the rest.
#include "../../examples/cg/kernels.cu"

STANDIN_KERNEL(cg::Multiply);
STANDIN_KERNEL(cg::Dot);
STANDIN_KERNEL(cg::Descend);
STANDIN_KERNEL(cg::Precondition);
STANDIN_KERNEL(cg::Turn);
STANDIN_KERNEL(cg::Advance);
STANDIN_KERNEL(cg::Check);
