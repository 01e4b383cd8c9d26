/* An extension's function is called through a pointer straight into the driver, so no layer sees
 * it. If it enqueues work or sets up a kernel, we give the application a wrapper instead, which
 * makes a capture refuse that work. */
#include <stdlib.h>
#include <string.h>

#include "hooks.h"

/* We do not know these functions' signatures. But OpenCL passes only integers and pointers, and
 * under Linux's calling conventions a function ignores extra arguments. */
#define WORDS                                                                               \
  void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j, \
      void *k, void *l, void *m, void *n, void *o, void *p
#define ITS_WORDS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p
typedef intptr_t (*any_call)(WORDS);

typedef struct {
  any_call function;
  bool enqueues;
  char name[];
} extension;

enum { WRAPPER_COUNT = 64 };
static const extension *_Atomic wrapped[WRAPPER_COUNT];

/* In nearly every extension, `first` is the queue or the kernel. It is only compared. */
RLNI_NOINLINE static bool announce(const extension *call, void *first) {
  if (call->enqueues) {
    return layer_allows(first, call->name, UNSUPPORTED("enqueues through an extension"));
  }
  rlni_cl_kernel_state *state = layer_kernel_state(first);
  if (state) state->unseen = call->name;
  return true;
}

/* clang-format off */
#define EIGHT(X, high) \
  X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define IN_OCTAL(X) \
  EIGHT(X, 00) EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define DEFINE_WRAPPER(index)                                                         \
  static intptr_t wrapper_##index(WORDS) {                                            \
    const extension *call = wrapped[index];                                           \
    return announce(call, a) ? call->function(ITS_WORDS) : RLNI_CL_INVALID_OPERATION; \
  }
#define NAME_WRAPPER(index) wrapper_##index,
IN_OCTAL(DEFINE_WRAPPER)
static const any_call wrappers[WRAPPER_COUNT] = {IN_OCTAL(NAME_WRAPPER)};
/* clang-format on */

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static void *wrapper_for(const char *name, void *function) {
  const bool enqueues = function && starts_with(name, "clEnqueue");
  if (!function || (!enqueues && !starts_with(name, "clSetKernel"))) return function;
  const size_t size = strlen(name) + 1;
  extension *fresh = malloc(sizeof *fresh + size);
  if (fresh) {
    *fresh = (extension){(any_call)function, enqueues};
    memcpy(fresh->name, name, size);
  }
  for (size_t i = 0; fresh && i < WRAPPER_COUNT; i++) {
    const extension *present = NULL;
    if (atomic_compare_exchange_strong(&wrapped[i], &present, fresh)) return (void *)wrappers[i];
    if (present->function == fresh->function) {
      free(fresh);
      return (void *)wrappers[i];
    }
  }
  layer_go_blind(fresh ? "more than 64 functions of extensions enqueue work or set up kernels"
                       : "it ran out of host memory");
  free(fresh);
  return function;
}

static void *hook_clGetExtensionFunctionAddress(const char *name) {
  return wrapper_for(name, BELOW(clGetExtensionFunctionAddress)(name));
}

static void *hook_clGetExtensionFunctionAddressForPlatform(cl_platform_id platform,
                                                           const char *name) {
  return wrapper_for(name, BELOW(clGetExtensionFunctionAddressForPlatform)(platform, name));
}

void layer_hook_extensions(rlni_cl_slot *table) {
  HOOK(table, clGetExtensionFunctionAddress);
  HOOK(table, clGetExtensionFunctionAddressForPlatform);
}
