/* CPU streams and events. One lock covers them all; kernels run outside it. */
#include <signal.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "graph/capture.h"

enum { MAX_PENDING = 1 << 16 }; /* a producer that is this far ahead waits */

typedef struct item {
  struct item *next;
  /* If this is NULL, the item waits until the queue `keep` has reached the position `size`. */
  void (*fn)(void *args);
  void *args;
  rln_object *keep;
  uint64_t size;
  _Alignas(16) char copied[];
} item;

typedef struct queue {
  rln_object header;
  uintptr_t handle;
  pthread_t worker;
  pthread_cond_t has_work;
  item *first, **last;
  /* Users' threads release the finished items, since that may need an interpreter's lock. */
  item *finished;
  uint64_t submitted, completed, failed_at;
  rlni_error failure;
  uint32_t generation, waiters;
  bool stopping;
} queue;

typedef struct {
  queue *source;
  uint64_t position;
} event;

/* A handle is made of a slot and a serial number. So a foreign or dead handle can be rejected
 * without being dereferenced. */
enum { SLOT_BITS = 16 };
static RLNI_VECTOR(queue *) slots;
static uintptr_t last_serial = 1 << 20;
static _Thread_local const queue *own_queue;

static bool is_dead(const queue *self) { return self->generation != rlni_fork_generation; }

/* Takes the lock, and keeps it only on success. */
static rln_status lock_queue(rln_stream stream, queue **out_queue) {
  const size_t slot = (uintptr_t)stream & ((1U << SLOT_BITS) - 1);
  rlni_lock(RLNI_LOCK_CPU);
  queue *self = slot < slots.count ? slots.items[slot] : NULL;
  const bool known = self && self->handle == (uintptr_t)stream;
  *out_queue = self;
  if (known && !is_dead(self)) return RLN_OK;
  rlni_unlock(RLNI_LOCK_CPU);
  if (known) return rlni_fail(RLN_UNAVAILABLE, "this CPU stream's worker did not survive fork()");
  return rlni_fail(RLN_INVALID_ARGUMENT,
                   "%zu is not a CPU stream: relaunch did not create it, or it was destroyed",
                   (size_t)(uintptr_t)stream);
}

static void unlock_and_collect(queue *self) {
  item *finished = self->finished;
  self->finished = NULL;
  rlni_unlock(RLNI_LOCK_CPU);
  for (item *next; finished; finished = next) {
    next = finished->next;
    rln_object_release(finished->keep);
    free(finished);
  }
}

void rlni_cpu_collect(void) {
  rlni_lock(RLNI_LOCK_CPU);
  for (size_t slot = 0; slot < slots.count; slot++) {
    if (!slots.items[slot] || !slots.items[slot]->finished) continue;
    unlock_and_collect(slots.items[slot]);
    rlni_lock(RLNI_LOCK_CPU);
  }
  rlni_unlock(RLNI_LOCK_CPU);
}

static bool has_reached(const queue *self, uint64_t position) {
  return !self || self->completed >= position || is_dead(self);
}

/* The caller holds the lock, and a reference. */
static void wait_for(queue *self, uint64_t position) {
  self->waiters++;
  while (!has_reached(self, position)) rlni_wait(RLNI_LOCK_CPU);
  self->waiters--;
}

static void run_item(queue *self, item *work) {
  rlni_unlock(RLNI_LOCK_CPU);
  rlni_watch_count_kernel();
  work->fn(work->args);
  rlni_watch_count_kernel();
  rlni_error failure = {0};
  if (rlni_thread.kernel_status != RLN_OK) rlni_error_take(rlni_thread.kernel_status, &failure);
  rlni_thread.kernel_status = RLN_OK;
  rlni_lock(RLNI_LOCK_CPU);
  if (!failure.status) return;
  if (!self->failure.status) {
    self->failure = failure;
    self->failed_at = self->completed + 1;
    return;
  }
  rlni_unlock(RLNI_LOCK_CPU);
  rlni_error_discard(&failure);
  rlni_lock(RLNI_LOCK_CPU);
}

static void *serve(void *pointer) {
  queue *self = pointer;
  own_queue = self;
  rlni_lock(RLNI_LOCK_CPU);
  while (self->first || !self->stopping) {
    item *work = self->first;
    if (!work) {
      rlni_wait_on(RLNI_LOCK_CPU, &self->has_work);
      continue;
    }
    self->first = work->next;
    if (!self->first) self->last = &self->first;
    if (work->fn) {
      run_item(self, work);
    } else {
      wait_for((queue *)work->keep, work->size);
    }
    work->next = self->finished;
    self->finished = work;
    self->completed++;
    if (self->waiters) rlni_wake(RLNI_LOCK_CPU);
  }
  rlni_unlock(RLNI_LOCK_CPU);
  return NULL;
}

static void finalize_queue(void *object) {
  queue *self = object;
  rlni_error_discard(&self->failure);
  if (!is_dead(self)) pthread_cond_destroy(&self->has_work);
}

static rln_status start_worker(queue *self) {
  /* Signals are for the program's own threads, except those that a kernel's fault raises. */
  sigset_t blocked, previous;
  sigfillset(&blocked);
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
  for (size_t i = 0; i < RLNI_COUNT(faults); i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  const int error = pthread_create(&self->worker, NULL, serve, self);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return error ? rlni_fail(RLN_OUT_OF_MEMORY, "cannot start a worker thread: %s", strerror(error))
               : RLN_OK;
}

static void stop_worker(queue *self) {
  rlni_lock(RLNI_LOCK_CPU);
  self->stopping = true;
  pthread_cond_signal(&self->has_work);
  rlni_unlock(RLNI_LOCK_CPU);
  void *token = rlni_blocking_begin(true);
  pthread_join(self->worker, NULL);
  rlni_blocking_end(token);
}

static uintptr_t assign_handle(queue *self) {
  rlni_lock(RLNI_LOCK_CPU);
  size_t slot = 0;
  while (slot < slots.count && slots.items[slot]) slot++;
  if (slot < slots.count || (slot < 1U << SLOT_BITS && RLNI_PUSH(slots, NULL))) {
    slots.items[slot] = self;
    self->handle = ++last_serial << SLOT_BITS | slot;
  }
  rlni_unlock(RLNI_LOCK_CPU);
  return self->handle;
}

rln_status rlni_cpu_stream_create(int32_t id, rln_stream *out_stream) {
  (void)id;
  queue *self = rlni_object_new(sizeof *self, RLNI_PLAIN_OBJECT, finalize_queue);
  if (!self) return RLN_OUT_OF_MEMORY;
  *self = (queue){.header = self->header, .last = &self->first, .generation = rlni_fork_generation};
  pthread_cond_init(&self->has_work, NULL);
  rln_status status = start_worker(self);
  if (status == RLN_OK && !assign_handle(self)) {
    stop_worker(self);
    status = rlni_fail(RLN_OUT_OF_MEMORY, "no room for another CPU stream");
  }
  if (status == RLN_OK) {
    *out_stream = (rln_stream)self->handle; /* NOLINT(performance-no-int-to-ptr) */
  } else {
    rln_object_release(&self->header);
  }
  return status;
}

/* Waits for the queue to reach `position`. The caller holds the lock, and this releases it. */
static rln_status finish(queue *self, uint64_t position, bool reports) {
  if (self == own_queue && !has_reached(self, position)) {
    rlni_unlock(RLNI_LOCK_CPU);
    return rlni_fail(RLN_INVALID_STATE, "a kernel cannot wait for its own stream");
  }
  rln_object_retain(&self->header);
  wait_for(self, position);
  rlni_error failure = {0};
  if (reports && self->failure.status && self->failed_at <= position) {
    failure = self->failure;
    self->failure = (rlni_error){0};
  }
  unlock_and_collect(self);
  rln_object_release(&self->header);
  return failure.status ? rlni_error_raise(&failure) : RLN_OK;
}

rln_status rlni_cpu_stream_synchronize(rln_stream stream) {
  queue *self;
  if (!stream) return RLN_OK;
  RLNI_TRY(lock_queue(stream, &self));
  return finish(self, self->submitted, true);
}

rln_status rlni_cpu_stream_destroy(rln_stream stream) {
  queue *self;
  const rln_status found = lock_queue(stream, &self);
  if (found != RLN_OK) return found == RLN_UNAVAILABLE ? RLN_OK : found;
  if (self == own_queue) return finish(self, self->submitted, false);
  slots.items[self->handle & ((1U << SLOT_BITS) - 1)] = NULL;
  rlni_unlock(RLNI_LOCK_CPU);
  stop_worker(self);
  rlni_lock(RLNI_LOCK_CPU);
  const rln_status status = finish(self, self->submitted, true);
  rln_object_release(&self->header);
  return status;
}

static rln_status push(rln_stream stream, item *work) {
  queue *self;
  rln_status status;
  while ((status = lock_queue(stream, &self)) == RLN_OK &&
         self->submitted - self->completed >= MAX_PENDING && !own_queue) {
    finish(self, self->submitted - MAX_PENDING / 2, false);
  }
  if (status != RLN_OK) {
    free(work);
    return status;
  }
  rln_object_retain(work->keep);
  *self->last = work;
  self->last = &work->next;
  if (self->submitted++ == self->completed) pthread_cond_signal(&self->has_work);
  unlock_and_collect(self);
  return RLN_OK;
}

rln_status rlni_cpu_enqueue(rln_stream stream, const rlni_host_launch *launch) {
  const size_t size = launch->keep ? 0 : launch->size;
  item *work = size < SIZE_MAX / 2 ? malloc(sizeof *work + size) : NULL;
  if (!work) return rlni_out_of_memory();
  *work =
      (item){NULL, launch->fn, launch->keep ? (void *)launch->args : work->copied, launch->keep, 0};
  if (size) memcpy(work->copied, launch->args, size);
  return push(stream, work);
}

rln_status rlni_cpu_event_create(int32_t id, rln_event *out_event) {
  (void)id;
  *out_event = calloc(1, sizeof(event));
  return *out_event ? RLN_OK : rlni_out_of_memory();
}

rln_status rlni_cpu_event_destroy(rln_event handle) {
  event *self = handle;
  rln_object_release((rln_object *)self->source);
  free(self);
  return RLN_OK;
}

rln_status rlni_cpu_event_record(rln_event handle, rln_stream stream) {
  event *self = handle;
  queue *source = NULL;
  if (stream) {
    RLNI_TRY(lock_queue(stream, &source));
  } else {
    rlni_lock(RLNI_LOCK_CPU);
  }
  queue *previous = self->source;
  rln_object_retain((rln_object *)source);
  *self = (event){source, source ? source->submitted : 0};
  rlni_unlock(RLNI_LOCK_CPU);
  rln_object_release((rln_object *)previous);
  return RLN_OK;
}

rln_status rlni_cpu_event_query(rln_event handle, bool *out_done) {
  const event *self = handle;
  rlni_lock(RLNI_LOCK_CPU);
  *out_done = has_reached(self->source, self->position);
  rlni_unlock(RLNI_LOCK_CPU);
  return RLN_OK;
}

rln_status rlni_cpu_event_synchronize(rln_event handle, bool for_user) {
  const event *self = handle;
  rlni_lock(RLNI_LOCK_CPU);
  if (self->source) return finish(self->source, self->position, for_user);
  rlni_unlock(RLNI_LOCK_CPU);
  return RLN_OK;
}

rln_status rlni_cpu_event_wait(rln_stream stream, rln_event handle) {
  if (!stream) return rlni_cpu_event_synchronize(handle, false);
  queue *waiting;
  RLNI_TRY(lock_queue(stream, &waiting));
  const event now = *(event *)handle;
  rln_object *source = has_reached(now.source, now.position) ? NULL : &now.source->header;
  rln_object_retain(source);
  rlni_unlock(RLNI_LOCK_CPU);
  if (!source) return RLN_OK;
  item *work = malloc(sizeof *work);
  if (work) *work = (item){.keep = source, .size = now.position};
  const rln_status status = work ? push(stream, work) : rlni_out_of_memory();
  rln_object_release(source);
  return status;
}
