/* Shared libraries of packed functions. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/object.h"
#include "ffi/allocator.h"
#include "ffi/function.h"
#include "ffi/library.h"
#include "ffi/registry.h"

#define SYMBOL_PREFIX "__tvm_ffi_"

typedef struct {
  rln_object header;
  void *handle;
  rln_value foreign; /* TVM-FFI's module, if the library needs one; else None */
  char path[];
} module;

static void finalize(void *object) { rln_value_release(&((module *)object)->foreign); }

static rln_value text_value(const char *text) {
  return (rln_value){.type_index = RLN_TYPE_RAW_STRING, .as.string = text};
}

/* A library that asks TVM-FFI for its stream must get ours. */
static rln_status share_streams(void *handle) {
  if (rln_tvm_attached() || rlni_tvm_library_disabled() || !dlsym(handle, "TVMFFIEnvGetStream")) {
    return RLN_OK;
  }
  return rln_tvm_attach(NULL);
}

/* Code from TVM's compiler calls its runtime through these pointers. They start as NULL, and
 * TVM-FFI's loader fills in those that a loaded library has registered. */
static const char HOOKS[][32] = {"__TVMBackendAllocWorkspace",    "__TVMBackendFreeWorkspace",
                                 "__TVMBackendParallelLaunch",    "__TVMBackendParallelBarrier",
                                 "__TVMBackendGetFuncFromEnv",    "__TVMFFIFunctionCall",
                                 "__TVMFFIErrorSetRaisedFromCStr"};

static const char *empty_hook(const module *self) {
  for (size_t i = 0; i < RLNI_COUNT(HOOKS); i++) {
    void *const *hook = (void *const *)dlsym(self->handle, HOOKS[i]);
    if (hook && !*hook) return HOOKS[i];
  }
  return NULL;
}

/* A library from TVM's compiler embeds device code, or has hooks that only TVM-FFI can fill in. So
 * TVM-FFI has to load it too. */
static rln_status load_foreign(module *self) {
  if (!dlsym(self->handle, SYMBOL_PREFIX "_library_bin") &&
      !dlsym(self->handle, SYMBOL_PREFIX "_library_ctx") && !empty_hook(self)) {
    return RLN_OK;
  }
  if (!rln_tvm_attached()) {
    return rlni_fail(RLN_UNAVAILABLE, "%s was made by TVM's compiler, and needs TVM-FFI attached",
                     self->path);
  }
  const rln_value path = text_value(self->path);
  RLNI_TRY(rlni_call_global("ffi.ModuleLoadFromFile", &path, 1, &self->foreign));
  const char *missing = empty_hook(self);
  /* The library points back at TVM-FFI's module, and its functions may outlive our module. So that
   * module is kept for good. */
  RLNI_TRY(rlni_call_global("ffi.ModuleGlobalsAdd", &self->foreign, 1, NULL));
  if (!missing) return RLN_OK;
  return rlni_fail(RLN_UNAVAILABLE,
                   "%s calls %s, so TVM's runtime (libtvm_runtime.so) has to be loaded first",
                   self->path, missing + 2);
}

rln_status rln_module_load(const char *path, rln_object **out_module) {
  RLNI_REQUIRE(out_module);
  *out_module = NULL;
  RLNI_REQUIRE(path);
  char absolute[PATH_MAX];
  if (!realpath(path, absolute)) {
    return rlni_fail(RLN_NOT_FOUND, "cannot load %.1000s: %s", path, strerror(errno));
  }
  void *handle;
  RLNI_TRY(rlni_library_open(absolute, &handle));
  RLNI_TRY(share_streams(handle));
  rlni_allocator_offer();
  const size_t size = strlen(absolute) + 1;
  module *self = rlni_object_new(sizeof *self + size, RLNI_PLAIN_OBJECT, finalize);
  if (!self) return RLN_OUT_OF_MEMORY;
  self->handle = handle;
  self->foreign = (rln_value){0};
  memcpy(self->path, absolute, size);
  const rln_status status = load_foreign(self);
  if (status == RLN_OK) {
    *out_module = &self->header;
  } else {
    rln_object_release(&self->header);
  }
  return status;
}

static rln_status find_foreign(rln_value foreign, const char *name, rln_object **out_function) {
  const rln_value args[] = {
      foreign, text_value(name), {.type_index = RLN_TYPE_BOOL, .as.integer = 1}};
  rln_value found;
  RLNI_TRY(rlni_call_global("ffi.ModuleGetFunction", args, RLNI_COUNT(args), &found));
  *out_function = found.as.object;
  return RLN_OK;
}

static rln_status find_symbol(const module *self, const char *name, rln_object **out_function) {
  const size_t size = sizeof SYMBOL_PREFIX + strlen(name);
  char *symbol = malloc(size);
  if (!symbol) return rlni_out_of_memory();
  snprintf(symbol, size, SYMBOL_PREFIX "%s", name);
  rlni_callee callee = {.foreign = true};
  *(void **)&callee.call = dlsym(self->handle, symbol);
  free(symbol);
  if (!callee.call) return RLN_OK;
  *out_function = rlni_function_new(sizeof(rlni_function), NULL, callee);
  return *out_function ? RLN_OK : RLN_OUT_OF_MEMORY;
}

rln_status rln_module_function(rln_object *object, const char *name, rln_object **out_function) {
  RLNI_REQUIRE(out_function);
  *out_function = NULL;
  RLNI_REQUIRE(name);
  if (!rlni_object_is(object, finalize)) {
    return rlni_fail(RLN_TYPE_MISMATCH, "expected a module from rln_module_load, not %s",
                     rln_type_name(rlni_object_value(object).type_index));
  }
  const module *self = (const module *)object;
  RLNI_TRY(self->foreign.type_index ? find_foreign(self->foreign, name, out_function)
                                    : find_symbol(self, name, out_function));
  if (*out_function) return RLN_OK;
  return rlni_fail(RLN_NOT_FOUND,
                   "%s has no function '%.200s' (the symbol " SYMBOL_PREFIX "%.200s)", self->path,
                   name, name);
}

rln_status rln_module_kernel(rln_object *object, const char *name, rln_object **out_kernel) {
  RLNI_REQUIRE(out_kernel);
  *out_kernel = NULL;
  rln_object *function;
  RLNI_TRY(rln_module_function(object, name, &function));
  const rln_status status = rln_kernel_create(name, function, out_kernel);
  rln_object_release(function);
  return status;
}
