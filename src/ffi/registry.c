/* Functions by name. */
#include "ffi/registry.h"

#include <stdlib.h>

#include "base/containers.h"
#include "ffi/allocator.h"
#include "ffi/function.h"

typedef struct {
  char *name;
  rln_object *function;
} entry;

static RLNI_VECTOR(entry) entries; /* sorted; under the lock */

/* Gives the index of the name, or the index at which it should be inserted. */
static size_t find(const char *name, bool *out_found) {
  size_t low = 0, high = entries.count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (strcmp(entries.items[middle].name, name) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  *out_found = low < entries.count && !strcmp(entries.items[low].name, name);
  return low;
}

static bool make_room(void) {
  if (entries.count < entries.capacity) return true;
  entry *items = realloc(entries.items, (2 * entries.capacity + 16) * sizeof *items);
  if (!items) return false;
  entries.items = items;
  entries.capacity = 2 * entries.capacity + 16;
  return true;
}

/* The lock is held, so this sets no error. It leaves in `given` whatever the caller has to free. */
static rln_status exchange(entry *given, bool replace) {
  bool found;
  const size_t index = find(given->name, &found);
  if (given->function && !replace && (found || rlni_builtin(given->name)))
    return RLN_INVALID_ARGUMENT;
  if (!found && !given->function) return RLN_OK;
  if (!found && !make_room()) return RLN_OUT_OF_MEMORY;
  entry *place = &entries.items[index];
  const entry previous = found ? *place : (entry){0};
  if (!given->function) {
    free(given->name);
    memmove(place, place + 1, (--entries.count - index) * sizeof *place);
  } else {
    if (!found) memmove(place + 1, place, (entries.count++ - index) * sizeof *place);
    *place = *given;
  }
  *given = previous;
  return RLN_OK;
}

rln_status rln_registry_set(const char *name, rln_object *function, int32_t replace) {
  RLNI_REQUIRE(name);
  if (function) RLNI_TRY(rlni_function_check(function, __func__));
  entry given = {strdup(name), function};
  if (!given.name) return rlni_out_of_memory();
  rln_object_retain(function);
  rlni_lock(RLNI_LOCK_TABLES);
  const rln_status status = exchange(&given, replace);
  rlni_unlock(RLNI_LOCK_TABLES);
  free(given.name);
  rln_object_release(given.function);
  if (status == RLN_OUT_OF_MEMORY) return rlni_out_of_memory();
  return status == RLN_OK ? RLN_OK : rlni_fail(status, "'%.200s' is already registered", name);
}

rln_status rlni_get_global(const char *name, rln_object **out_function) {
  *out_function = NULL;
  const rlni_tvm_library *tvm = rln_tvm_attached() ? rlni_tvm : NULL;
  const uint32_t serial = rlni_thread.error_serial;
  const int code =
      tvm ? tvm->TVMFFIFunctionGetGlobal(&(rlni_bytes){name, strlen(name)}, out_function) : 0;
  if (code) return rlni_error_import(code, serial);
  return *out_function ? RLN_OK
                       : rlni_fail(RLN_NOT_FOUND, "no function is registered as '%.200s'", name);
}

rln_status rlni_call_global(const char *name, const rln_value *args, int32_t count,
                            rln_value *out_result) {
  if (out_result) *out_result = (rln_value){0};
  rln_object *function;
  RLNI_TRY(rlni_get_global(name, &function));
  const rln_status status = rln_function_call(function, args, count, out_result);
  rln_object_release(function);
  return status;
}

rln_status rln_registry_get(const char *name, rln_object **out_function) {
  RLNI_REQUIRE(out_function);
  *out_function = NULL;
  RLNI_REQUIRE(name);
  bool found;
  rlni_lock(RLNI_LOCK_TABLES);
  const size_t index = find(name, &found);
  if (found) rln_object_retain(*out_function = entries.items[index].function);
  rlni_unlock(RLNI_LOCK_TABLES);
  if (found) return RLN_OK;
  const rln_packed builtin = rlni_builtin(name);
  if (!builtin) rlni_allocator_offer();
  return builtin ? rln_function_create(NULL, builtin, NULL, out_function)
                 : rlni_get_global(name, out_function);
}
