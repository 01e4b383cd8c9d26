#include "ffi/errors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ffi/abi.h"

enum { FAILED = -1, INTERPRETER_HAS_ERROR = -2 };

typedef struct {
  void (*take)(rln_object **);
  void (*raise)(rln_object *);
  void (*raise_text)(const char *kind, const char *message);
} error_slot;

/* Finds TVM-FFI's error slot. Even when it is not attached, functions and errors cross between
 * us. */
static bool find_slot(error_slot *out) {
  const rlni_tvm_library *tvm = rlni_tvm;
  if (tvm) {
    *out = (error_slot){tvm->TVMFFIErrorMoveFromRaised, tvm->TVMFFIErrorSetRaised,
                        tvm->TVMFFIErrorSetRaisedFromCStr};
    return true;
  }
  void *handle = rlni_tvm_library_loaded();
  if (!handle) return false;
  *(void **)&out->take = dlsym(handle, "TVMFFIErrorMoveFromRaised");
  *(void **)&out->raise = dlsym(handle, "TVMFFIErrorSetRaised");
  *(void **)&out->raise_text = dlsym(handle, "TVMFFIErrorSetRaisedFromCStr");
  return out->take && out->raise && out->raise_text;
}

int rlni_error_export(void) {
  error_slot slot;
  if (!find_slot(&slot)) return FAILED;
  const rlni_error *error = rlni_error_current();
  if (error && error->origin && error->origin->type_index == RLN_TYPE_ERROR) {
    slot.raise(error->origin);
  } else {
    slot.raise_text(rln_last_error_kind(), rln_last_error());
  }
  return FAILED;
}

static bool equals(rlni_bytes bytes, const char *text) {
  return bytes.size == strlen(text) && !memcmp(bytes.data, text, bytes.size);
}

static rln_status adopt(rlni_error_object *raised) {
  const rlni_bytes kind = raised->kind, message = raised->message;
  const bool cancels = equals(kind, "KeyboardInterrupt") || equals(kind, "SystemExit") ||
                       equals(kind, "EnvErrorAlreadySet");
  rlni_error error = {.status = cancels ? RLN_CANCELLED : RLN_FUNCTION_ERROR,
                      .origin = &raised->header};
  snprintf(error.kind, sizeof error.kind, "%.*s", (int)kind.size, kind.data);
  snprintf(error.message, sizeof error.message, "%.*s", (int)message.size, message.data);
  if (message.size >= sizeof error.message)
    error.long_message = strndup(message.data, message.size);
  return rlni_error_raise(&error);
}

rln_status rlni_error_import(int code, uint32_t serial) {
  if (code == INTERPRETER_HAS_ERROR && serial == rlni_thread.error_serial) {
    return rln_set_error(RLN_CANCELLED, "KeyboardInterrupt", "the call was interrupted");
  }
  error_slot slot;
  rln_object *object = NULL;
  if (find_slot(&slot)) slot.take(&object);
  rlni_error_object *raised = (rlni_error_object *)object;
  const rlni_error *ours = serial == rlni_thread.error_serial ? NULL : rlni_error_current();
  /* If the error is our own and only passed through TVM-FFI, it keeps its status and origin. */
  if (raised && !(ours && equals(raised->kind, rln_last_error_kind()) &&
                  equals(raised->message, rln_last_error()))) {
    return adopt(raised);
  }
  const rln_status status = ours ? ours->status : RLN_OK;
  rln_object_release(object);
  if (status != RLN_OK) return status;
  return rlni_fail(RLN_FUNCTION_ERROR, "a packed function returned %d, and set no error", code);
}
