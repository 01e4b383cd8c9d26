/* The opened driver: its calls, its errors, its devices and their contexts. */
#ifndef RLNI_BACKENDS_CUDA_DRIVER_H
#define RLNI_BACKENDS_CUDA_DRIVER_H

#include "backends/cuda/api.h"
#include "base/error.h"

/* Filled once any device has been entered. */
extern RLNI_HIDDEN rlni_cuda_calls rlni_cu;

rln_status rlni_cuda_device_count(int32_t *out_count);
rln_status rlni_cuda_device_name(int32_t id, char *out_name, size_t capacity);
bool rlni_cuda_ambient_device(int32_t *out_id, bool *out_is_open);
rln_status rlni_cuda_enter(int32_t id, void **out_token);
void rlni_cuda_leave(void *token);

/* After such an error the device runs nothing more in this process. */
bool rlni_cuda_is_fatal(int code);

/* Records that `action` ("launch a graph") failed with the driver's `code`. */
RLNI_COLD void rlni_cuda_set_error(int code, const char *action);

RLNI_INLINE rln_status rlni_cuda_check(int code, const char *action) {
  if (RLNI_LIKELY(!code)) return RLN_OK;
  rlni_cuda_set_error(code, action);
  return code == RLNI_CUDA_ERROR_OUT_OF_MEMORY ? RLN_OUT_OF_MEMORY : RLN_DRIVER_ERROR;
}

/* Between these two, the thread's driver calls cannot break a capture that they are not part of,
 * whoever began it and in whichever mode. With `waits`, other Python threads can run meanwhile. */
typedef struct {
  int mode;
  bool exchanged;
  void *token;
} rlni_cuda_relaxed;

rlni_cuda_relaxed rlni_cuda_relaxed_begin(bool waits);
int rlni_cuda_relaxed_end(rlni_cuda_relaxed relaxed, int code); /* returns `code` */

RLNI_INLINE void *rlni_cuda_pointer(uint64_t value) {
  return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
