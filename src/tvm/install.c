/* Hands our functions to TVM: the builtins to its registry, and the hook to a VM. */
#include <string.h>

#include "ffi/function.h"
#include "ffi/registry.h"
#include "relaunch/tvm.h"
#include "tvm/builtins.h"
#include "tvm/libraries.h"
#include "tvm/machines.h"
#include "tvm/route.h"

static int run_or_capture(void *self, const rln_value *args, int32_t count, rln_value *result) {
  return RLNI_LIKELY(!rlni_run_or_capture(self, args, count, result)) ? 0 : rlni_error_export();
}

static int get_cached_alloc(void *self, const rln_value *args, int32_t count, rln_value *result) {
  return RLNI_LIKELY(!rlni_get_cached_alloc(self, args, count, result)) ? 0 : rlni_error_export();
}

static struct {
  const char *name;
  rln_packed call;
  bool installed;
  rln_object *displaced; /* NULL in a TVM without CUDA */
} builtins[] = {{RLNI_RUN_OR_CAPTURE, run_or_capture, false, NULL},
                {RLNI_GET_CACHED_ALLOC, get_cached_alloc, false, NULL}};

/* TVM will own this function, so TVM-FFI's constructor makes it. */
static rln_status create(const rlni_builtin_calls *calls, rln_packed call,
                         rln_object **out_function) {
  const uint32_t serial = rlni_thread.error_serial;
  const int code = calls->TVMFFIFunctionCreate(NULL, call, NULL, out_function);
  return code ? rlni_error_import(code, serial) : RLN_OK;
}

static rln_status set_global(const rlni_builtin_calls *calls, const char *name,
                             rln_object *function) {
  if (!function) {
    const rln_value text = {.type_index = RLN_TYPE_RAW_STRING, .as.string = name};
    return rlni_call_global("ffi.FunctionRemoveGlobal", &text, 1, NULL);
  }
  const uint32_t serial = rlni_thread.error_serial;
  const int code = calls->TVMFFIFunctionSetGlobal(&(rlni_bytes){name, strlen(name)}, function, 1);
  return code ? rlni_error_import(code, serial) : RLN_OK;
}

static rln_status install(const rlni_builtin_calls *calls, size_t index) {
  rln_object *ours = NULL, *theirs;
  rln_status status = rlni_get_global(builtins[index].name, &theirs);
  if (status == RLN_OK || status == RLN_NOT_FOUND)
    status = create(calls, builtins[index].call, &ours);
  if (status == RLN_OK) status = set_global(calls, builtins[index].name, ours);
  rln_object_release(ours);
  if (status != RLN_OK) {
    rln_object_release(theirs);
    return status;
  }
  builtins[index].installed = true;
  builtins[index].displaced = theirs;
  return RLN_OK;
}

rln_status rln_tvm_install(const rln_cache_options *options) {
  rlni_builtin_calls calls;
  RLNI_TRY(rlni_builtin_calls_find(&calls));
  /* If TVM were loaded after this, it would find its names taken and end the process. */
  rln_object *sign_of_vm;
  if (rlni_get_global("vm.builtin.invoke_closure", &sign_of_vm) != RLN_OK) {
    return rlni_fail(RLN_UNAVAILABLE, "TVM's runtime is not loaded: load it before installing");
  }
  rln_object_release(sign_of_vm);
  RLNI_TRY(rlni_machines_configure(options));
  for (size_t i = 0; i < RLNI_COUNT(builtins); i++) {
    const rln_status status = builtins[i].installed ? RLN_OK : install(&calls, i);
    if (status == RLN_OK) continue;
    rlni_error first;
    rlni_error_take(status, &first);
    rln_tvm_uninstall();
    return rlni_error_raise(&first);
  }
  rlni_machines_collect();
  return RLN_OK;
}

rln_status rln_tvm_uninstall(void) {
  for (size_t i = 0; i < RLNI_COUNT(builtins); i++) {
    if (!builtins[i].installed) continue;
    rlni_builtin_calls calls;
    RLNI_TRY(rlni_builtin_calls_find(&calls));
    RLNI_TRY(set_global(&calls, builtins[i].name, builtins[i].displaced));
    rln_object_release(builtins[i].displaced);
    builtins[i].displaced = NULL;
    builtins[i].installed = false;
  }
  rlni_machines_collect();
  return RLN_OK;
}

rln_status rln_tvm_route_kernels(rln_object *vm_module) {
  RLNI_REQUIRE(vm_module);
  rlni_builtin_calls calls;
  RLNI_TRY(rlni_builtin_calls_find(&calls));
  const rln_value query[] = {rlni_object_value(vm_module),
                             {.type_index = RLN_TYPE_RAW_STRING, .as.string = "set_instrument"},
                             {.type_index = RLN_TYPE_BOOL}};
  rln_value setter = {0};
  if (vm_module->type_index == RLNI_TYPE_MODULE) {
    RLNI_TRY(rlni_call_global("ffi.ModuleGetFunction", query, RLNI_COUNT(query), &setter));
  }
  if (!setter.type_index) return rlni_not_a_vm(vm_module);
  rln_object *hook = NULL;
  rln_status status = create(&calls, rlni_route_hook, &hook);
  const rln_value argument = rlni_object_value(hook);
  if (status == RLN_OK) status = rln_function_call(setter.as.object, &argument, 1, NULL);
  rln_object_release(hook);
  rln_value_release(&setter);
  return status;
}
