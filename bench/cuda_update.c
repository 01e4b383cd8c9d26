/* Prints how often an updating cache instantiates in 1,000 calls of 200 launches whose sizes change
 * on each call, on the CUDA stand-in. */
#include <cuda.h>
#include <stdio.h>

#include "relaunch/relaunch.h"
#include "standin.h"

enum { CALLS = 1000, LAUNCHES = 200 };
static CUfunction kernel;
static unsigned long long blocks_run;

static void count_blocks(const unsigned grid[3], const unsigned block[3], void **params) {
  (void)block;
  if (grid[0] == *(unsigned *)params[0]) blocks_run += grid[0];
}

static rln_status body(void *length, rln_stream stream) {
  for (unsigned i = 0; i < LAUNCHES; i++) {
    unsigned size = (unsigned)*(uint64_t *)length + i;
    if (cuLaunchKernel(kernel, size, 1, 1, 32, 1, 1, 0, stream, (void *[]){&size}, NULL)) return -1;
  }
  return RLN_OK;
}

int main(void) {
  CUcontext context;
  CUmodule module;
  rln_cache *cache;
  const rln_cache_options options = {sizeof options, .flags = RLN_CACHE_UPDATE};
  standin_register_kernel("count_blocks", count_blocks, 1, (size_t[]){sizeof(unsigned)});
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuModuleLoadData(&module, "") || cuModuleGetFunction(&kernel, module, "count_blocks") ||
      rln_cache_create(&options, &cache)) {
    return 1;
  }
  unsigned long long expected = 0;
  for (uint64_t length = 1; length <= CALLS; length++) {
    const rln_call call = {sizeof call, 0, {RLN_DEVICE_CUDA, 0}, 0, &length, 1};
    if (rln_cache_run(cache, &call, body, &length, NULL) != RLN_OK) return 1;
    expected += LAUNCHES * length + LAUNCHES * (LAUNCHES - 1) / 2;
  }
  rln_cache_destroy(cache);
  standin_finish();
  /* A cache that ran every call eagerly would instantiate nothing. */
  if (blocks_run != expected || standin_calls("cuGraphLaunch") != CALLS - 1) {
    fputs("cuda_update: the sizes were wrong, or a call after the warm-up had no graph\n", stderr);
    return 1;
  }
  printf("%ld\n", standin_calls("cuGraphInstantiateWithFlags"));
  return 0;
}
