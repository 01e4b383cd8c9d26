/* Sees a VM's calls through its instrument hook, and records those that are CPU kernels. */
#ifndef RLNI_TVM_ROUTE_H
#define RLNI_TVM_ROUTE_H

#include "base/compiler.h"
#include "relaunch/ffi.h"

/* What the hook saw in the runs of one call. Starts as zeros. */
typedef struct rlni_vm_calls {
  bool saw_kernel;
  const rln_object *shape_heap; /* only compared */
  char obstacle[256];           /* why the function cannot be replayed; or empty */
} rlni_vm_calls;

/* Makes the hook report to `calls` on this thread, or do nothing if that is NULL. Gives the
 * previous value. */
rlni_vm_calls *rlni_route_exchange(rlni_vm_calls *calls);

/* After a run: why it must not be recorded, or NULL. */
const char *rlni_vm_calls_obstacle(const rlni_vm_calls *calls);

/* The hook: (callee, name, before, result, arguments...). */
int rlni_route_hook(void *self, const rln_value *args, int32_t count, rln_value *result);

#endif
