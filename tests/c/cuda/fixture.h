/* A program that uses the driver itself, as the code that people wrap in a cache does. */
#ifndef RLN_TESTS_CUDA_FIXTURE_H
#define RLN_TESTS_CUDA_FIXTURE_H

#include <cuda.h>
#include <stdbool.h>

#include "harness.h"
#include "relaunch/cache.h"
#include "relaunch/ffi.h"

/* With ANY_DRIVER the tests are built for gpu-check, and the stand-in's controls are not declared.
 * A statement that uses one goes inside ON_STANDIN, which then leaves it out. */
#ifdef ANY_DRIVER
#define ON_STANDIN(statement)
#else
#include "standin.h"
#define ON_STANDIN(statement) statement
#endif

#define CUDA0 ((rln_device){RLN_DEVICE_CUDA, 0})
#define CUDA1 ((rln_device){RLN_DEVICE_CUDA, 1})

/* Makes the device's primary context current, as the runtime does, and loads the kernel there. */
CUcontext use_device(int id);

/* Does nothing on a real driver, which runs the PTX. */
typedef void (*twin_function)(const unsigned grid[3], const unsigned block[3], void **params);
void register_twin(const char *name, twin_function twin, int count, const size_t *sizes);

/* A non-blocking stream, made the current one of device 0. */
CUstream use_new_stream(void);

CUdeviceptr new_number(float value);
float read_number(CUdeviceptr number);  /* after all work */
rln_tensor flag_at(CUdeviceptr number); /* is set unless the number is 0 */

/* The kernel `axpy`: *y += a * *x, once for each block. */
typedef struct {
  float a;
  CUdeviceptr x, y;
  unsigned blocks;
  int host_runs;
} axpy;

axpy new_axpy(void); /* adds 1 to a y of 0 */
CUfunction axpy_function(void);
rln_status status_of(CUresult result);
rln_status launch_axpy(void *arguments, rln_stream stream); /* a body */

rln_cache *new_cache(rln_cache_options options);
rln_status try_run(rln_cache *cache, rln_body body, void *context);
uint32_t run(rln_cache *cache, rln_body body, void *context); /* gives RLN_RAN_* */
uint32_t run_keyed(rln_cache *cache, rln_device device, uint64_t key, rln_body body, void *context);
rln_cache *captured(rln_cache_options options, rln_body body, void *context); /* by two calls */
rln_stats stats_of(rln_cache *cache);
void expect_explained(rln_cache *cache, const char *part);
/* Check mode finds a difference once in two calls, and describes it with these words. */
void expect_mismatch(rln_cache *cache, rln_body body, void *context, const char *words);
void expect_no_graphs(void);
void on_another_thread(void *(*action)(void *), void *context);

/* Counts the host allocations of the library and the tests. Number `failing_allocation` fails. */
extern _Atomic long allocations, failing_allocation;

#endif
