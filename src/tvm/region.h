/* One call of either builtin, once its arguments have been read. */
#ifndef RLNI_TVM_REGION_H
#define RLNI_TVM_REGION_H

#include "cache/request.h"
#include "tvm/arguments.h"

typedef struct {
  rln_cache *cache;
  void *vm; /* TVM's; NULL for a context of ours */
  rln_object *func;
  int64_t index;
  rln_device device; /* of the VM's storage; type 0 if unknown */
  rlni_inputs inputs;
  rlni_last_hit *last_hit; /* NULL unless there is a VM */
} rlni_region;

/* The caller owns `*out_result`, which starts as None. */
rln_status rlni_region_run(const rlni_region *region, rln_value *out_result);
rln_status rlni_region_allocate(const rlni_region *region, rln_value *out_result);

#endif
