#include "host_cuda.h"

#include "selftest/kernels.cu"

STANDIN_KERNEL(axpy);
STANDIN_KERNEL(tree_sum<float, 256>);
STANDIN_KERNEL(tree_sum<int, 256>);
STANDIN_KERNEL(second_warp_sum);
STANDIN_KERNEL(reverse_later_rows);
STANDIN_KERNEL(halve_while_even);
