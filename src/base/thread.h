/* What each thread has of its own, the library's locks, and what happens to both in a fork. */
#ifndef RLNI_BASE_THREAD_H
#define RLNI_BASE_THREAD_H

#include <pthread.h>

#include "base/compiler.h"
#include "base/thread_local.h"

/* Keep this small, so that it fits in glibc's spare static TLS, which is the quickest to reach. */
typedef struct rlni_thread_state {
  struct rlni_streams *streams;
  struct rlni_capture *capture; /* the watched or recorded run in progress */
  struct rlni_frame *frame;     /* the innermost body in progress */
  struct rlni_errors *errors;
  rln_status kernel_status; /* set by a host kernel that failed */
  uint32_t error_serial;    /* counts failures, to tell whether a callee recorded one */
  uint32_t replay_depth;
  struct rlnp_call *front_end_call; /* the innermost call of the Python extension */
  struct rlni_vm_calls *vm_calls;   /* where TVM's instrument hook reports */
} rlni_thread_state;

/* Use it through `rlni_thread`. */
extern RLNI_SHARED _Thread_local rlni_thread_state rlni_thread_storage;

/* These are held briefly and never around users' code. They may be nested only in this order. */
typedef enum {
  RLNI_LOCK_DRIVERS,
  RLNI_LOCK_CACHES,
  RLNI_LOCK_GRAPHS,
  RLNI_LOCK_CPU,
  RLNI_LOCK_TABLES,
  RLNI_LOCK_COUNT
} rlni_lock_name;

void rlni_lock(rlni_lock_name lock);
void rlni_unlock(rlni_lock_name lock);
void rlni_wake(rlni_lock_name lock);

/* Releases the lock and waits for rlni_wake. It may also return early, so call it in a loop. */
void rlni_wait(rlni_lock_name lock);
void rlni_wait_on(rlni_lock_name lock, pthread_cond_t *condition);

/* How many forks lie between the first process and this one. */
extern RLNI_HIDDEN uint32_t rlni_fork_generation;

/* Registers `repair` to run in a forked child, where one thread is left and the lock is held. Each
 * lock can have one such function. */
void rlni_on_fork(rlni_lock_name lock, void (*repair)(void));

/* Lets a front end give up its interpreter's lock while we wait (`waits`) or run kernels. */
typedef struct {
  void *(*begin)(bool waits);
  void (*end)(void *token);
  rln_status (*poll)(void); /* optional: a long loop calls it now and then, and ends if it fails */
} rlni_blocking_hooks;
extern RLNI_HIDDEN const rlni_blocking_hooks *_Atomic rlni_blocking;
void rlni_set_blocking_hooks(const rlni_blocking_hooks *hooks);

RLNI_INLINE void *rlni_blocking_begin(bool waits) {
  const rlni_blocking_hooks *hooks = RLNI_LOAD(rlni_blocking);
  return RLNI_UNLIKELY(hooks) ? hooks->begin(waits) : NULL;
}

RLNI_INLINE void rlni_blocking_end(void *token) {
  if (RLNI_UNLIKELY(token)) RLNI_LOAD(rlni_blocking)->end(token);
}

#endif
