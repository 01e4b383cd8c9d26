/* The runtime is a thin layer over the driver's entry points, so it keeps no model of its own, and
 * its calls are counted, and can be failed, under the driver's names. Inside, a status is always
 * the driver's: the runtime's codes have the same numbers. */
#ifndef STANDIN_RUNTIME_RUNTIME_H_
#define STANDIN_RUNTIME_RUNTIME_H_

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stdint.h>

#include "driver/status.h"
#include "runtime_entries.h"
#include "standin.h"

#define EXPORTED __attribute__((visibility("default")))

enum needs { NEEDS_NOTHING, NEEDS_DRIVER, NEEDS_CONTEXT };

CUresult runtime_begin(enum needs needs, bool per_thread_default);
cudaError_t runtime_end(CUresult status);
CUresult runtime_not_modelled(const char *symbol);
/* Replaces stream 0 by what it means in the present call. */
CUstream runtime_stream(cudaStream_t stream);
void runtime_lock(void);
void runtime_unlock(void);

/* Makes device 0's context current if the thread has none. */
CUresult device_ensure_context(void);

struct runtime_error {
  cudaError_t code;
  const char *name;
};

extern const struct runtime_error runtime_errors[]; /* ends with a NULL name */

#endif /* STANDIN_RUNTIME_RUNTIME_H_ */
