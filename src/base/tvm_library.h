/* Finding libtvm_ffi.so, and the calls that we make into it. */
#ifndef RLNI_BASE_TVM_LIBRARY_H
#define RLNI_BASE_TVM_LIBRARY_H

#include "base/compiler.h"

typedef struct {
  const char *data;
  size_t size;
} rlni_bytes;

typedef struct {
  uint32_t major, minor, patch;
} rlni_tvm_version;

/* Each row has a name, a result and parameters. Values are void pointers here, since this layer
 * does not know their type. */
#define RLNI_TVM_CALLS(X)                                             \
  X(TVMFFIGetVersion, void, (rlni_tvm_version *))                     \
  X(TVMFFIEnvGetStream, void *, (int32_t, int32_t))                   \
  X(TVMFFIEnvSetStream, int, (int32_t, int32_t, void *, void **))     \
  X(TVMFFIErrorMoveFromRaised, void, (rln_object **))                 \
  X(TVMFFIErrorSetRaised, void, (rln_object *))                       \
  X(TVMFFIErrorSetRaisedFromCStr, void, (const char *, const char *)) \
  X(TVMFFIFunctionGetGlobal, int, (const rlni_bytes *, rln_object **))

typedef struct {
  void *handle; /* for dlsym; never closed */
  char *path;
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define RLNI_FIELD(name, result, parameters) result(*name) parameters;
  RLNI_TVM_CALLS(RLNI_FIELD)
#undef RLNI_FIELD
} rlni_tvm_library;

/* The attached library, or NULL. Set once. */
extern RLNI_HIDDEN const rlni_tvm_library *_Atomic rlni_tvm;

/* A handle to the copy that is loaded, or NULL. */
void *rlni_tvm_library_loaded(void);
bool rlni_tvm_library_disabled(void);

/* Opens `path`, or the copy that is already loaded, and checks its version. The caller frees
 * `out_library->path`. */
rln_status rlni_tvm_library_open(const char *path, rlni_tvm_library *out_library);

#endif
