#include "ffi/allocator.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/tensor.h"
#include "base/tvm_library.h"
#include "relaunch/tvm.h"

/* DLPack's DLManagedTensorVersioned. */
typedef struct managed {
  uint32_t major, minor;
  rln_object *owner;
  void (*deleter)(struct managed *self);
  uint64_t flags;
  rln_tensor tensor;
} managed;

typedef int (*allocator)(const rln_tensor *prototype, managed **out_tensor, void *context,
                         void (*set_error)(void *context, const char *kind, const char *message));

static void delete_managed(managed *self) {
  rln_object_release(self->owner);
  free(self);
}

/* A CPU kernel runs again in each replay and allocates again, so a capture must not see its memory.
 * A launcher does not, so rln_alloc gives its memory to the graph. */
static rln_status make_tensor(const rln_tensor *like, rln_object **out_tensor) {
  struct rlni_capture *capture = rlni_thread.capture;
  int32_t capturing = 0;
  if (rlni_is_host(like->device)) {
    rlni_thread.capture = NULL;
  } else if (!capture) {
    RLNI_TRY(rln_stream_is_capturing(like->device, rln_stream_current(like->device), &capturing));
  }
  const rln_status status =
      capturing ? rlni_fail(RLN_INVALID_STATE,
                            "a kernel cannot allocate through relaunch while another library "
                            "captures its stream, since that graph would outlive the memory")
                : rln_tensor_empty(like->device, like->dtype, like->shape, (size_t)like->ndim,
                                   out_tensor);
  rlni_thread.capture = capture;
  return status;
}

static int allocate(const rln_tensor *prototype, managed **out_tensor, void *context,
                    void (*set_error)(void *context, const char *kind, const char *message)) {
  managed *made = malloc(sizeof *made);
  rln_object *tensor = NULL;
  if ((made ? make_tensor(prototype, &tensor) : rlni_out_of_memory()) != RLN_OK) {
    free(made);
    set_error(context, rln_last_error_kind(), rln_last_error());
    return -1;
  }
  *made = (managed){1, 1, tensor, delete_managed, 0, *(const rln_tensor *)(tensor + 1)};
  *out_tensor = made;
  return 0;
}

void rlni_allocator_offer(void) {
  const rlni_tvm_library *tvm = rln_tvm_attached() ? rlni_tvm : NULL;
  if (!tvm) return;
  allocator (*get)(void), of_this_thread;
  int (*set)(allocator chosen, int for_every_thread, allocator *out_previous);
  *(void **)&get = dlsym(tvm->handle, "TVMFFIEnvGetDLPackManagedTensorAllocator");
  *(void **)&set = dlsym(tvm->handle, "TVMFFIEnvSetDLPackManagedTensorAllocator");
  if (!get || !set) return;
  /* This thread's own allocator would hide that of the process. */
  set(NULL, false, &of_this_thread);
  if (!get()) set(allocate, true, NULL);
  set(of_this_thread, false, NULL);
}
