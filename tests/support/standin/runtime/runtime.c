/* What every runtime call passes through: lazy start-up and the thread's last error. */
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local cudaError_t last_error;
static _Thread_local CUstream default_stream;

void runtime_lock(void) { pthread_mutex_lock(&lock); }

void runtime_unlock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void guard_fork(void) {
  pthread_atfork(runtime_lock, runtime_unlock, runtime_unlock);
}

CUresult runtime_begin(enum needs needs, bool per_thread_default) {
  static atomic_bool initialized;
  default_stream = per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (needs != NEEDS_NOTHING && !initialized) {
    TRY(cuInit(0));
    initialized = true;
  }
  return needs == NEEDS_CONTEXT ? device_ensure_context() : CUDA_SUCCESS;
}

cudaError_t runtime_end(CUresult status) {
  if (status && status != CUDA_ERROR_NOT_READY) last_error = (cudaError_t)status;
  return (cudaError_t)status;
}

CUresult runtime_not_modelled(const char *symbol) {
  fprintf(stderr, "stand-in: %s is not modelled\n", symbol);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUstream runtime_stream(cudaStream_t stream) { return stream ? stream : default_stream; }

cudaError_t cudaPeekAtLastError(void) {
  return last_error ? last_error : (cudaError_t)standin_sticky_error();
}

cudaError_t cudaGetLastError(void) {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorName(cudaError_t code) {
  const struct runtime_error *error = runtime_errors;
  while (error->name && error->code != code) ++error;
  return error->name ? error->name : "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t code) {
  const char *text;
  return cuGetErrorString((CUresult)code, &text) ? cudaGetErrorName(code) : text;
}

CUresult model_cudaRuntimeGetVersion(int *out_version) {
  REQUIRE(out_version, INVALID_VALUE);
  *out_version = CUDART_VERSION;
  return CUDA_SUCCESS;
}

CUresult model_cudaGetDriverEntryPointByVersion(const char *name, void **out_address,
                                                unsigned version, unsigned long long flags,
                                                enum cudaDriverEntryPointQueryResult *out_result) {
  if (flags == cudaEnableDefault && default_stream == CU_STREAM_PER_THREAD) {
    flags = cudaEnablePerThreadDefaultStream;
  }
  return cuGetProcAddress(name, out_address, (int)version, flags, (void *)out_result);
}

CUresult model_cudaStreamCreate(cudaStream_t *out_stream) { return cuStreamCreate(out_stream, 0); }

CUresult model_cudaEventCreate(cudaEvent_t *out_event) { return cuEventCreate(out_event, 0); }
