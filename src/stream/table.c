/* The current-stream table: our own, or TVM-FFI's once attached. */
#include "stream/table.h"

#include <stdlib.h>

#include "base/containers.h"
#include "base/device.h"
#include "base/error.h"
#include "base/tvm_library.h"

typedef struct {
  rln_device device;
  rln_stream stream;
} far_slot;

typedef struct {
  const void *owner;
  rln_device device;
  rln_stream previous;
} scope;

typedef struct streams {
  rlni_streams near;
  RLNI_VECTOR(far_slot) far; /* only streams that are set; changed under the lock */
  RLNI_VECTOR(scope) scopes;
  struct streams *next, **link;
} streams;

typedef void *(*getter)(int32_t type, int32_t id);
static void *look_then_get(int32_t type, int32_t id);

/* If this is not NULL, reads go through it. At first it looks for TVM-FFI. After that, it is
 * TVM-FFI's getter if we are attached. */
static _Atomic getter foreign_get = look_then_get;
static streams *all_threads;
static pthread_key_t exit_key;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static bool has_exit_key;

RLNI_INLINE streams *own_table(void) { return (streams *)rlni_thread.streams; }

static void unlink_and_free(streams *table) {
  *table->link = table->next;
  if (table->next) table->next->link = table->link;
  free(table->far.items);
  free(table->scopes.items);
  free(table);
}

static void end_thread(void *table) {
  rlni_thread.streams = NULL;
  rlni_lock(RLNI_LOCK_TABLES);
  unlink_and_free(table);
  rlni_unlock(RLNI_LOCK_TABLES);
}

static void forget_other_threads(void) {
  for (streams *table = all_threads, *next; table; table = next) {
    next = table->next;
    if (table != own_table()) unlink_and_free(table);
  }
}

static void create_exit_key(void) {
  has_exit_key = !pthread_key_create(&exit_key, end_thread);
  rlni_on_fork(RLNI_LOCK_TABLES, forget_other_threads);
}

static void look_for_tvm(void) {
  if (RLNI_LOAD(foreign_get) != look_then_get) return;
  if (!rlni_tvm_library_disabled() && rlni_tvm_library_loaded() && rln_tvm_attach(NULL) != RLN_OK) {
    rlni_log(RLN_LOG_WARNING, "not attached to TVM-FFI: %s", rln_last_error());
  }
  getter expected = look_then_get;
  atomic_compare_exchange_strong(&foreign_get, &expected, NULL);
}

RLNI_COLD static streams *begin_thread(void) {
  look_for_tvm();
  if (own_table()) return own_table(); /* a log callback has set a stream */
  pthread_once(&exit_key_once, create_exit_key);
  streams *table = calloc(1, sizeof *table);
  if (!table) return NULL;
  rlni_lock(RLNI_LOCK_TABLES);
  RLNI_STORE(table->near.limit, RLNI_LOAD(foreign_get) ? 0 : RLNI_NEAR);
  table->next = all_threads;
  table->link = &all_threads;
  if (all_threads) all_threads->link = &table->next;
  all_threads = table;
  rlni_unlock(RLNI_LOCK_TABLES);
  if (has_exit_key) pthread_setspecific(exit_key, table);
  rlni_thread.streams = &table->near;
  return table;
}

RLNI_INLINE streams *thread_table(void) {
  return RLNI_LIKELY(own_table()) ? own_table() : begin_thread();
}

static far_slot *find_far(const streams *table, rln_device device) {
  for (size_t i = 0; i < table->far.count; i++) {
    if (rlni_device_equal(table->far.items[i].device, device)) return &table->far.items[i];
  }
  return NULL;
}

RLNI_COLD static rln_stream get_far(const streams *table, rln_device device) {
  const far_slot *slot = find_far(table, device);
  return slot ? slot->stream : NULL;
}

RLNI_HOT rln_stream rln_stream_current(rln_device device) {
  _Atomic rln_stream *slot;
  if (RLNI_LIKELY(rlni_stream_slot(device, &slot))) return RLNI_LOAD(*slot);
  const getter foreign = atomic_load_explicit(&foreign_get, memory_order_acquire);
  if (RLNI_LIKELY(foreign)) return foreign(device.type, device.id);
  return own_table() ? get_far(own_table(), device) : NULL;
}

static void *look_then_get(int32_t type, int32_t id) {
  look_for_tvm();
  return rln_stream_current((rln_device){type, id});
}

RLNI_COLD static rln_status tvm_could_not_set(void) {
  rln_object *error = NULL;
  RLNI_LOAD(rlni_tvm)->TVMFFIErrorMoveFromRaised(&error);
  rln_object_release(error);
  return rlni_fail(RLN_OUT_OF_MEMORY, "TVM-FFI could not grow its stream table");
}

RLNI_COLD static rln_status set_rarely(rln_device device, rln_stream stream,
                                       rln_stream *out_previous) {
  if (out_previous) *out_previous = NULL;
  RLNI_TRY(rlni_device_check(device.type, device.id));
  streams *table = thread_table();
  if (!table) return rlni_out_of_memory();
  _Atomic rln_stream *near;
  if (rlni_stream_slot(device, &near) || RLNI_LOAD(rlni_tvm)) {
    return rln_stream_set_current(device, stream, out_previous);
  }
  /* Room is made first, since recording an error may run foreign code. */
  if (stream && !find_far(table, device) && !RLNI_RESERVE(table->far, 1)) return RLN_OUT_OF_MEMORY;
  rlni_lock(RLNI_LOCK_TABLES);
  far_slot *slot = find_far(table, device);
  if (slot && out_previous) *out_previous = slot->stream;
  if (slot) *slot = table->far.items[--table->far.count];
  if (stream) table->far.items[table->far.count++] = (far_slot){device, stream};
  rlni_unlock(RLNI_LOCK_TABLES);
  return RLN_OK;
}

RLNI_HOT rln_status rln_stream_set_current(rln_device device, rln_stream stream,
                                           rln_stream *out_previous) {
  const rlni_tvm_library *tvm = atomic_load_explicit(&rlni_tvm, memory_order_acquire);
  if (RLNI_LIKELY(tvm && rlni_device_is_valid(device))) {
    const int failed = tvm->TVMFFIEnvSetStream(device.type, device.id, stream, out_previous);
    return RLNI_UNLIKELY(failed) ? tvm_could_not_set() : RLN_OK;
  }
  _Atomic rln_stream *slot;
  if (!rlni_stream_slot(device, &slot)) return set_rarely(device, stream, out_previous);
  if (out_previous) *out_previous = RLNI_LOAD(*slot);
  RLNI_STORE(*slot, stream);
  return RLN_OK;
}

rln_status rln_scope_begin(const void *owner, rln_device device, rln_stream stream) {
  streams *table = thread_table();
  if (!table || !RLNI_RESERVE(table->scopes, 1)) return rlni_out_of_memory();
  rln_stream previous;
  RLNI_TRY(rln_stream_set_current(device, stream, &previous));
  table->scopes.items[table->scopes.count++] = (scope){owner, device, previous};
  return RLN_OK;
}

rln_status rln_scope_end(const void *owner) {
  streams *table = own_table();
  size_t index = table ? table->scopes.count : 0;
  while (index && table->scopes.items[index - 1].owner != owner) index--;
  if (!index) return rlni_fail(RLN_INVALID_STATE, "this stream scope is not open on this thread");
  scope *scopes = table->scopes.items;
  const scope ended = scopes[index - 1];
  /* If a later scope on the same device is still open, its stream stays current. That scope will
   * restore what this one would have. */
  bool inherited = false;
  for (; index < table->scopes.count; index++) {
    scopes[index - 1] = scopes[index];
    if (!inherited && rlni_device_equal(scopes[index].device, ended.device)) {
      scopes[index - 1].previous = ended.previous;
      inherited = true;
    }
  }
  table->scopes.count--;
  return inherited ? RLN_OK : rln_stream_set_current(ended.device, ended.previous, NULL);
}

rln_status rln_with_stream(rln_device device, rln_stream stream, rln_body body, void *context) {
  RLNI_REQUIRE(body);
  const char owner = 0;
  RLNI_TRY(rln_scope_begin(&owner, device, stream));
  const uint32_t serial = rlni_thread.error_serial;
  const rln_status status = rlni_error_ensure(body(context, stream), serial, "the function");
  if (status == RLN_OK) return rln_scope_end(&owner);
  rlni_error first;
  rlni_error_take(status, &first);
  rln_scope_end(&owner);
  return rlni_error_raise(&first);
}

static bool has_a_stream(streams *table) {
  for (int i = 0; i < RLNI_NEAR * RLNI_NEAR; i++) {
    if (RLNI_LOAD(table->near.slots[i])) return true;
  }
  return table->far.count != 0;
}

static void carry_over(streams *table, const rlni_tvm_library *tvm) {
  for (int i = 0; i < RLNI_NEAR * RLNI_NEAR; i++) {
    rln_stream stream = RLNI_LOAD(table->near.slots[i]);
    if (stream) tvm->TVMFFIEnvSetStream(i % RLNI_NEAR + 1, i / RLNI_NEAR, stream, NULL);
  }
  for (size_t i = 0; i < table->far.count; i++) {
    const far_slot slot = table->far.items[i];
    tvm->TVMFFIEnvSetStream(slot.device.type, slot.device.id, slot.stream, NULL);
  }
}

rln_status rln_tvm_attach(const char *path) {
  static rlni_tvm_library attached;
  if (rlni_tvm_library_disabled()) {
    return rlni_fail(RLN_UNAVAILABLE, "RELAUNCH_TVM_FFI=0 keeps relaunch apart from TVM-FFI");
  }
  rlni_tvm_library library;
  RLNI_TRY(rlni_tvm_library_open(path, &library));
  rlni_lock(RLNI_LOCK_TABLES);
  bool others = false;
  for (streams *table = all_threads; table; table = table->next) {
    others |= table != own_table() && has_a_stream(table);
  }
  const bool first = !attached.handle && !others;
  if (first) {
    attached = library;
    atomic_store(&rlni_tvm, &attached);
    atomic_store(&foreign_get, attached.TVMFFIEnvGetStream);
    for (streams *table = all_threads; table; table = table->next) RLNI_STORE(table->near.limit, 0);
  }
  const bool done = attached.handle != NULL;
  rlni_unlock(RLNI_LOCK_TABLES);
  if (first) {
    if (own_table()) carry_over(own_table(), &attached);
    return RLN_OK;
  }
  free(library.path);
  if (!done) {
    return rlni_fail(RLN_INVALID_STATE,
                     "cannot attach to TVM-FFI: another thread has a stream set");
  }
  if (attached.TVMFFIEnvGetStream == library.TVMFFIEnvGetStream) return RLN_OK;
  return rlni_fail(RLN_INVALID_STATE, "already attached to another TVM-FFI, %s", attached.path);
}

const char *rln_tvm_attached(void) {
  look_for_tvm();
  const rlni_tvm_library *tvm = atomic_load(&rlni_tvm);
  return tvm ? tvm->path : NULL;
}
