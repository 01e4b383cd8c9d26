#include "base/tvm_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { KNOWN_MAJOR = 0, KNOWN_MINOR = 1 };

const rlni_tvm_library *_Atomic rlni_tvm;

void *rlni_tvm_library_loaded(void) { return dlopen("libtvm_ffi.so", RTLD_LAZY | RTLD_NOLOAD); }

bool rlni_tvm_library_disabled(void) {
  const char *setting = getenv("RELAUNCH_TVM_FFI");
  return setting && !strcmp(setting, "0");
}

static rln_status resolve(const char *name, rlni_tvm_library *library) {
  *(void **)&library->TVMFFIGetVersion = dlsym(library->handle, "TVMFFIGetVersion");
  if (library->TVMFFIGetVersion) {
    rlni_tvm_version version = {0};
    library->TVMFFIGetVersion(&version);
    if (version.major != KNOWN_MAJOR || version.minor != KNOWN_MINOR) {
      return rlni_fail(RLN_UNAVAILABLE,
                       "%s has TVM-FFI ABI %u.%u.%u, and relaunch knows only %d.%d", name,
                       version.major, version.minor, version.patch, KNOWN_MAJOR, KNOWN_MINOR);
    }
  }
#define RESOLVE(call, result, parameters)                                                      \
  *(void **)&library->call = dlsym(library->handle, #call);                                    \
  if (!library->call)                                                                          \
    return rlni_fail(RLN_UNAVAILABLE, "%s is not a TVM-FFI that relaunch knows: it has no %s", \
                     name, #call);
  RLNI_TVM_CALLS(RESOLVE)
#undef RESOLVE
  return RLN_OK;
}

rln_status rlni_tvm_library_open(const char *path, rlni_tvm_library *out_library) {
  *out_library = (rlni_tvm_library){0};
  void *handle = path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : rlni_tvm_library_loaded();
  if (!handle) {
    return path ? rlni_fail(RLN_UNAVAILABLE, "cannot open TVM-FFI: %s", dlerror())
                : rlni_fail(RLN_UNAVAILABLE, "libtvm_ffi.so is not loaded");
  }
  out_library->handle = handle;
  const char *name = path ? path : "libtvm_ffi.so";
  Dl_info where;
  const void *symbol = dlsym(handle, "TVMFFIGetVersion");
  if (symbol && dladdr(symbol, &where) && where.dli_fname) name = where.dli_fname;
  RLNI_TRY(resolve(name, out_library));
  /* tvm_ffi makes the library's symbols global, and modules that were not linked to it rely on
   * that. */
  dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  out_library->path = strdup(name);
  return out_library->path ? RLN_OK : rlni_out_of_memory();
}
