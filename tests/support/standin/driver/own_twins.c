/* Twins of the kernels that relaunch itself loads, so that every test has them. */
#include "driver/model.h"

/* The kernel is in src/backends/cuda/conditional.c. */
static void test_flag(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)grid, (void)block;
  enum { HANDLE, FLAG, SIZE, NEGATES, LIMIT, FROM, REMAINING };
  const void *flag = *(void **)params[FLAG];
  const uint64_t *from = *(uint64_t **)params[FROM];
  uint64_t *remaining = *(uint64_t **)params[REMAINING];
  const bool is_set =
      *(uint64_t *)params[SIZE] == 1 ? *(const uint8_t *)flag : *(const uint32_t *)flag;
  const uint64_t left = from ? *from : *(uint64_t *)params[LIMIT];
  if (remaining) *remaining = left - 1;
  standin_set_conditional(*(uint64_t *)params[HANDLE],
                          is_set != (*(uint64_t *)params[NEGATES] != 0) && left);
}

__attribute__((constructor)) static void register_twins(void) {
  standin_register_kernel("relaunch_test_flag", test_flag, 7, (size_t[]){8, 8, 8, 8, 8, 8, 8});
}
