/* The hook cannot give the VM a result. So when a call has to run, the VM makes it, and we record
 * the kernel afterwards. Only in a run that records without running do we tell the VM to skip its
 * kernels. */
#include "tvm/route.h"

#include <stdio.h>

#include "ffi/abi.h"
#include "ffi/kernel.h"
#include "graph/capture.h"

enum { CALLEE, NAME, BEFORE, RESULT, ARGUMENTS };
enum { SKIP_CALL = 1 };
typedef enum { BOOKKEEPING, KERNEL, HOST_CODE } call_kind;

rlni_vm_calls *rlni_route_exchange(rlni_vm_calls *calls) {
  rlni_vm_calls *previous = rlni_thread.vm_calls;
  rlni_thread.vm_calls = calls;
  return previous;
}

const char *rlni_vm_calls_obstacle(const rlni_vm_calls *calls) {
  if (*calls->obstacle) return calls->obstacle;
  if (calls->saw_kernel) return NULL;
  return "the VM's CPU kernels are not routed through relaunch: call relaunch.tvm.route_kernels "
         "(rln_tvm_route_kernels) on a VM that runs bytecode";
}

/* Whether a replay can skip this builtin. These depend only on shapes and addresses, which are in
 * the key. */
static bool keeps_books(const char *builtin) {
  static const char names[][20] = {
      "alloc_shape_heap", "alloc_storage",   "alloc_tensor", "copy",
      "make_prim_value",  "make_shape",      "make_tuple",   "match_prim_value",
      "match_shape",      "null_value",      "reshape",      "shape_of",
      "tuple_getitem",    "tuple_reset_item"};
  for (size_t i = 0; i < RLNI_COUNT(names); i++) {
    if (!strcmp(builtin, names[i])) return true;
  }
  return !strncmp(builtin, "check_", strlen("check_"));
}

/* The VM finds its kernels in the executable, and all else in the registry. */
static bool is_registered(rlni_bytes name) {
  rln_object *function = NULL;
  const rlni_tvm_library *tvm = rlni_tvm;
  const bool registered = tvm->TVMFFIFunctionGetGlobal(&name, &function) || function;
  rln_object_release(function);
  return registered;
}

static call_kind classify(const rlni_vm_calls *calls, rlni_bytes name, const rln_value *args,
                          int32_t count) {
  static const char prefix[] = "vm.builtin.";
  /* This is another bytecode function, and the hook will see the calls that it makes. */
  if (args[CALLEE].type_index != RLN_TYPE_FUNCTION) return BOOKKEEPING;
  if (!strncmp(name.data, prefix, sizeof prefix - 1)) {
    return keeps_books(name.data + sizeof prefix - 1) ? BOOKKEEPING : HOST_CODE;
  }
  /* This compiled function only works out sizes, which the VM reads straight away. */
  if (count == ARGUMENTS + 1 && args[ARGUMENTS].type_index == RLN_TYPE_TENSOR &&
      args[ARGUMENTS].as.object == calls->shape_heap) {
    return BOOKKEEPING;
  }
  return is_registered(name) ? HOST_CODE : KERNEL;
}

static void obstruct(rlni_vm_calls *calls, const char *name, const char *why) {
  if (*calls->obstacle) return;
  snprintf(calls->obstacle, sizeof calls->obstacle, "the function calls %.120s, which %s", name,
           why);
}

static void record(rlni_capture *capture, const char *name, const rln_value *args, int32_t count) {
  const unsigned mode = capture->mode;
  rln_object *kernel;
  capture->mode = RLNI_RECORD;
  if (rln_kernel_create(name, args[CALLEE].as.object, &kernel) != RLN_OK ||
      rlni_kernel_call(kernel, args + ARGUMENTS, count - ARGUMENTS, 0) != RLN_OK) {
    rlni_refuse_for_error(capture);
  }
  capture->mode = mode;
  rln_object_release(kernel);
}

int rlni_route_hook(void *self, const rln_value *args, int32_t count, rln_value *result) {
  (void)self;
  rlni_vm_calls *calls = rlni_thread.vm_calls;
  rlni_bytes name;
  if (RLNI_LIKELY(!calls) || count < ARGUMENTS || !rlni_value_bytes(&args[NAME], &name)) return 0;
  rlni_capture *capture = rlni_recording();
  const bool before = args[BEFORE].as.integer;
  const bool only_records = capture && !(capture->mode & RLNI_RUN);
  if (!before && !strcmp(name.data, "vm.builtin.alloc_shape_heap")) {
    calls->shape_heap = args[RESULT].as.object;
  }
  if (before != only_records) return 0;
  const call_kind kind = classify(calls, name, args, count);
  if (kind == HOST_CODE) obstruct(calls, name.data, "is host code, and not a compiled kernel");
  if (kind != KERNEL) return 0;
  calls->saw_kernel = true;
  if (args[RESULT].type_index != RLN_TYPE_NONE) obstruct(calls, name.data, "returns a value");
  if (capture) record(capture, name.data, args, count);
  if (only_records) *result = (rln_value){.type_index = RLN_TYPE_INT, .as.integer = SKIP_CALL};
  return 0;
}
