#include "base/thread.h"

__attribute__((used)) _Thread_local rlni_thread_state rlni_thread_storage;
RLNI_DEFINE_THREAD_OFFSET
uint32_t rlni_fork_generation;
const rlni_blocking_hooks *_Atomic rlni_blocking;

#define UNLOCKED {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}
static struct {
  _Alignas(64) pthread_mutex_t mutex;
  pthread_cond_t changed;
  void (*_Atomic repair)(void);
} locks[RLNI_LOCK_COUNT] = {UNLOCKED, UNLOCKED, UNLOCKED, UNLOCKED, UNLOCKED};

void rlni_lock(rlni_lock_name lock) { pthread_mutex_lock(&locks[lock].mutex); }
void rlni_unlock(rlni_lock_name lock) { pthread_mutex_unlock(&locks[lock].mutex); }
void rlni_wake(rlni_lock_name lock) { pthread_cond_broadcast(&locks[lock].changed); }

void rlni_wait_on(rlni_lock_name lock, pthread_cond_t *condition) {
  pthread_cond_wait(condition, &locks[lock].mutex);
}

void rlni_wait(rlni_lock_name lock) {
  void *token = rlni_blocking_begin(true);
  rlni_wait_on(lock, &locks[lock].changed);
  if (!token) return;
  /* The interpreter's lock must be taken before ours, or the two could deadlock. */
  rlni_unlock(lock);
  rlni_blocking_end(token);
  rlni_lock(lock);
}

void rlni_set_blocking_hooks(const rlni_blocking_hooks *hooks) { RLNI_STORE(rlni_blocking, hooks); }

void rlni_on_fork(rlni_lock_name lock, void (*repair)(void)) {
  RLNI_STORE(locks[lock].repair, repair);
}

static void lock_all(void) {
  for (int lock = 0; lock < RLNI_LOCK_COUNT; lock++) rlni_lock((rlni_lock_name)lock);
}

static void unlock_all(void) {
  for (int lock = 0; lock < RLNI_LOCK_COUNT; lock++) rlni_unlock((rlni_lock_name)lock);
}

static void repair_child(void) {
  rlni_fork_generation++;
  for (int lock = 0; lock < RLNI_LOCK_COUNT; lock++) {
    pthread_cond_init(&locks[lock].changed, NULL);
    void (*repair)(void) = RLNI_LOAD(locks[lock].repair);
    if (repair) repair();
  }
  unlock_all();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(lock_all, unlock_all, repair_child);
}
