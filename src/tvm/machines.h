/* The cache of each of TVM's VMs. */
#ifndef RLNI_TVM_MACHINES_H
#define RLNI_TVM_MACHINES_H

#include "tvm/region.h"

/* The function that one VM passes for one index of one builtin. */
typedef struct rlni_binding {
  rln_object *_Atomic func; /* weak; set last */
  void *_Atomic vm;
  int64_t index;
  bool allocates;
  _Atomic uint32_t calls; /* calls since the last search for VMs that have ended */
  rln_cache *cache;
  rlni_last_hit last_hit;
  struct rlni_binding *_Atomic next; /* in its bucket */
  rln_device device;
  struct rlni_binding *sibling; /* of the same VM, or among the spares */
} rlni_binding;

enum { RLNI_BINDING_BITS = 10 };
extern RLNI_HIDDEN rlni_binding *_Atomic rlni_bindings[1 << RLNI_BINDING_BITS];

RLNI_INLINE rlni_binding *_Atomic *rlni_binding_bucket(const rln_object *func, int64_t index) {
  const uint64_t mixed = ((uintptr_t)func + (uint64_t)index) * UINT64_C(0x9e3779b97f4a7c15);
  return &rlni_bindings[mixed >> (64 - RLNI_BINDING_BITS)];
}

RLNI_INLINE rlni_binding *rlni_binding_search(const void *vm, const rln_object *func, int64_t index,
                                              bool allocates, size_t hops) {
  for (rlni_binding *each = *rlni_binding_bucket(func, index); each && hops--; each = each->next) {
    if (RLNI_LIKELY(each->func == func && each->vm == vm && each->index == index &&
                    each->allocates == allocates)) {
      return each;
    }
  }
  return NULL;
}

/* It takes no lock, so it may give NULL for a binding that exists. */
RLNI_INLINE rlni_binding *rlni_binding_peek(const void *vm, const rln_object *func, int64_t index,
                                            bool allocates) {
  enum { MAX_HOPS = 64 };
  return rlni_binding_search(vm, func, index, allocates, MAX_HOPS);
}

/* Counts a call. False when it is time for rlni_machine_find to look for VMs that have ended. */
RLNI_INLINE bool rlni_binding_count(rlni_binding *binding) {
  enum { CALLS_PER_COLLECTION = 1024 };
  const uint32_t calls = RLNI_LOAD(binding->calls) + 1;
  RLNI_STORE(binding->calls, calls);
  return calls < CALLS_PER_COLLECTION;
}

RLNI_INLINE void rlni_binding_describe(rlni_binding *binding, rlni_region *region) {
  region->cache = binding->cache;
  region->device = binding->device;
  region->last_hit = &binding->last_hit;
}

RLNI_COLD rln_status rlni_machine_find_slowly(rlni_region *region, bool allocates);

/* Fills in the cache, the device and `last_hit` of a region whose other fields are set. They are
 * borrowed for as long as the VM is in this call. */
RLNI_INLINE rln_status rlni_machine_find(rlni_region *region, bool allocates) {
  rlni_binding *found = rlni_binding_peek(region->vm, region->func, region->index, allocates);
  if (RLNI_UNLIKELY(!found || !rlni_binding_count(found))) {
    return rlni_machine_find_slowly(region, allocates);
  }
  rlni_binding_describe(found, region);
  return RLN_OK;
}

/* Releases the graphs and storage of VMs that have ended, now. Does nothing during capture. */
void rlni_machines_collect(void);

/* For the VMs that have no cache yet. NULL: the defaults. */
rln_status rlni_machines_configure(const rln_cache_options *options);

/* Fails, for an object that was given as a VM's module. */
rln_status rlni_not_a_vm(const rln_object *object);

#endif
