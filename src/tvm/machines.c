/* Finds the cache of each VM. Nothing tells us that a VM has ended, and the next VM may have the
 * same address. But a VM owns the closures that it passes to us, so we keep a weak reference to
 * each. That shows when the closure has died, and stops its address from being used again. So a
 * closure that we know always leads to the cache of its own VM.
 *
 * We also wrap each closure's deleter, so that the VM's storage is freed as soon as the VM ends.
 * Without that, a later call would free it.
 *
 * A hit takes no lock. Bindings are reused but never freed, so a reader that races with a change
 * can at worst miss. It then looks again under the lock. */
#include "tvm/machines.h"

#include <stdlib.h>

#include "base/containers.h"
#include "base/error.h"
#include "base/object.h"
#include "base/tensor.h"
#include "ffi/abi.h"
#include "ffi/registry.h"
#include "relaunch/tvm.h"
#include "tvm/libraries.h"

enum { DEFAULT_MAX_GRAPHS = 8192 };

/* A VM's pointer and its module's handle lie within one object, which is larger than this. */
enum { SAME_OBJECT = 64 };

typedef rlni_binding binding;

typedef struct machine {
  void *vm;
  rln_cache *cache;
  binding *bindings;
  struct machine *next;
} machine;

/* All are changed under the lock. */
binding *_Atomic rlni_bindings[1 << RLNI_BINDING_BITS];
static binding *spares;
static machine *machines;
static rln_cache_options options_for_new = {.struct_size = sizeof options_for_new,
                                            .max_graphs = DEFAULT_MAX_GRAPHS,
                                            .name = "a TVM function"};

/* A VM has ended once one of its closures has died. A plain function may belong to anyone, so its
 * death counts only if all the others have died too. */
static bool has_ended(const machine *self) {
  bool all_dead = true;
  for (const binding *each = self->bindings; each; each = each->sibling) {
    const rln_object *func = each->func;
    const bool dead = !rlni_object_references(func);
    if (func->type_index != RLN_TYPE_FUNCTION && dead) return true;
    all_dead &= dead;
  }
  return all_dead;
}

/* Whether a new VM has taken this one's address, while someone keeps the old closures alive. It
 * shows as another closure for the same index, which one VM never has. */
static bool is_replaced(const machine *self, const rlni_region *region, bool allocates) {
  for (const binding *each = self->bindings; each; each = each->sibling) {
    if (each->index == region->index && each->allocates == allocates)
      return each->func != region->func;
  }
  return false;
}

/* Moves the machine at `link` to `ended`, where no reader can find it. The lock is held. */
static void withdraw(machine **link, machine **ended) {
  machine *self = *link;
  for (binding *each = self->bindings; each; each = each->sibling) {
    binding *_Atomic *place = rlni_binding_bucket(each->func, each->index);
    while (*place != each) place = &(*place)->next;
    *place = each->next;
    each->vm = NULL;
  }
  *link = self->next;
  self->next = *ended;
  *ended = self;
}

static void destroy(machine *self) {
  for (machine *next; self; self = next) {
    next = self->next;
    rln_cache_destroy(self->cache);
    for (binding *each = self->bindings, *sibling; each; each = sibling) {
      sibling = each->sibling;
      rlni_object_release_weak(atomic_exchange(&each->func, NULL));
      rlni_lock(RLNI_LOCK_TABLES);
      each->sibling = spares;
      spares = each;
      rlni_unlock(RLNI_LOCK_TABLES);
    }
    free(self);
  }
}

void rlni_machines_collect(void) {
  /* Freeing device memory would break the capture. */
  if (rlni_thread.capture) return;
  machine *ended = NULL;
  rlni_lock(RLNI_LOCK_TABLES);
  for (machine **link = &machines; *link;) {
    if (has_ended(*link)) {
      withdraw(link, &ended);
    } else {
      link = &(*link)->next;
    }
  }
  rlni_unlock(RLNI_LOCK_TABLES);
  destroy(ended);
}

/* TVM's closures are all of one class, so they have one deleter. Set once, under the lock. */
static void (*_Atomic delete_closure)(void *object, int flags);

static void delete_closure_and_collect(void *object, int flags) {
  delete_closure(object, flags);
  if (flags & RLNI_DELETE_CONTENTS) rlni_machines_collect();
}

/* Wraps the closure's deleter. The lock is held. This is safe because only the last release reads
 * the deleter, and our caller still has a reference. */
static void watch_for_end(rln_object *func) {
  if (func->type_index == RLN_TYPE_FUNCTION || !func->deleter) return;
  if (!delete_closure) delete_closure = func->deleter;
  if (func->deleter == delete_closure) func->deleter = delete_closure_and_collect;
}

static bool is_storage(const rln_value *value) {
  rlni_builtin_calls calls;
  return value->type_index >= RLNI_TYPE_FIRST_DYNAMIC &&
         rlni_builtin_calls_find(&calls) == RLN_OK &&
         !strcmp(calls.TVMFFIGetTypeInfo(value->type_index)->key.data, "vm.Storage");
}

/* A storage object is opaque, but an empty tensor in it tells its device. */
static rln_status find_device(const rlni_inputs *inputs, rln_device *out_device) {
  size_t i = 0;
  while (i < inputs->count && !is_storage(&inputs->args[i])) i++;
  if (i == inputs->count) return RLN_OK;
  rln_object *shape;
  RLNI_TRY(rln_shape_create(&(int64_t){0}, 1, &shape));
  rln_value args[4] = {inputs->args[i],
                       {.type_index = RLN_TYPE_INT},
                       rlni_object_value(shape),
                       {.type_index = RLN_TYPE_DTYPE}};
  args[3].as.dtype = (rln_dtype){RLN_DTYPE_UINT, 8, 1};
  rln_value probe;
  const rln_status status =
      rlni_call_global("vm.builtin.alloc_tensor", args, RLNI_COUNT(args), &probe);
  const rln_tensor *tensor = rlni_tensor_of(&probe);
  if (tensor) *out_device = tensor->device;
  rln_value_release(&probe);
  rln_object_release(shape);
  return status;
}

/* Under the lock. NULL if memory ran out, or if the VM is new and `*fresh` is NULL. */
static binding *bind(const rlni_region *region, bool allocates, machine **fresh, machine **ended) {
  machine **link = &machines;
  while (*link && (*link)->vm != region->vm) link = &(*link)->next;
  machine *owner = *link;
  if (owner && (has_ended(owner) || is_replaced(owner, region, allocates))) {
    withdraw(link, ended);
    owner = NULL;
  }
  binding *self = rlni_binding_search(region->vm, region->func, region->index, allocates, SIZE_MAX);
  if (self || (!owner && !*fresh) || (!spares && !(spares = calloc(1, sizeof *spares))))
    return self;
  if (!owner) {
    owner = *fresh;
    *fresh = NULL;
    owner->next = machines;
    machines = owner;
  }
  self = spares;
  spares = self->sibling;
  self->sibling = owner->bindings;
  owner->bindings = self;
  self->index = region->index;
  self->allocates = allocates;
  self->device = region->device;
  self->cache = owner->cache;
  self->last_hit = (rlni_last_hit){.has_repeated = false};
  self->vm = region->vm;
  rlni_object_retain_weak(region->func);
  watch_for_end(region->func);
  self->func = region->func;
  binding *_Atomic *bucket = rlni_binding_bucket(region->func, region->index);
  self->next = *bucket;
  *bucket = self;
  return self;
}

static rln_status machine_new(void *vm, machine **out_machine) {
  rlni_lock(RLNI_LOCK_TABLES);
  const rln_cache_options options = options_for_new;
  rlni_unlock(RLNI_LOCK_TABLES);
  machine *self = *out_machine = calloc(1, sizeof *self);
  if (!self) return rlni_out_of_memory();
  self->vm = vm;
  return rln_cache_create(&options, &self->cache);
}

rln_status rlni_machine_find_slowly(rlni_region *region, bool allocates) {
  rlni_machines_collect();
  RLNI_TRY(find_device(&region->inputs, &region->device));
  machine *fresh = NULL, *ended = NULL;
  rln_status status = RLN_OK;
  while (status == RLN_OK) {
    rlni_lock(RLNI_LOCK_TABLES);
    binding *found = bind(region, allocates, &fresh, &ended);
    if (found) {
      RLNI_STORE(found->calls, 0);
      rlni_binding_describe(found, region);
    }
    rlni_unlock(RLNI_LOCK_TABLES);
    if (found) break;
    status = fresh ? rlni_out_of_memory() : machine_new(region->vm, &fresh);
  }
  destroy(fresh);
  destroy(ended);
  return status;
}

rln_status rlni_machines_configure(const rln_cache_options *options) {
  rln_cache *trial;
  RLNI_TRY(rln_cache_create(options, &trial));
  rln_cache_destroy(trial);
  rln_cache_options given = {0};
  if (options) {
    const size_t numbers = offsetof(rln_cache_options, word_name_count);
    memcpy(&given, options, options->struct_size < numbers ? options->struct_size : numbers);
  }
  given.struct_size = sizeof given;
  if (!given.max_graphs) given.max_graphs = DEFAULT_MAX_GRAPHS;
  rlni_lock(RLNI_LOCK_TABLES);
  given.name = options_for_new.name;
  options_for_new = given;
  rlni_unlock(RLNI_LOCK_TABLES);
  return RLN_OK;
}

rln_status rlni_not_a_vm(const rln_object *object) {
  return rlni_fail(RLN_TYPE_MISMATCH, "this %s is not a Relax VM's module",
                   rln_type_name(object->type_index));
}

rln_status rln_tvm_cache(rln_object *vm_module, rln_cache **out_cache) {
  RLNI_REQUIRE(out_cache);
  *out_cache = NULL;
  RLNI_REQUIRE(vm_module);
  if (vm_module->type_index != RLNI_TYPE_MODULE) return rlni_not_a_vm(vm_module);
  rlni_machines_collect();
  rlni_lock(RLNI_LOCK_TABLES);
  for (const machine *each = machines; each && !*out_cache; each = each->next) {
    if ((uintptr_t)vm_module - (uintptr_t)each->vm < SAME_OBJECT && !has_ended(each)) {
      *out_cache = each->cache;
      rln_object_retain(rln_tvm_context(each->cache));
    }
  }
  rlni_unlock(RLNI_LOCK_TABLES);
  return *out_cache ? RLN_OK
                    : rlni_fail(RLN_NOT_FOUND, "this VM has not called relaunch's builtins");
}
