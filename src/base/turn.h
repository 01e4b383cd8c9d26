/* A lock that a thread may hold while users' code runs, so that threads take turns with a buffer.
 * Unlike a mutex, it says who holds it, lets the interpreter run while a thread waits for it, and
 * is free in a forked child whose parent held it on another thread. It starts as zeros. */
#ifndef RLNI_BASE_TURN_H
#define RLNI_BASE_TURN_H

#include "base/thread.h"

typedef struct {
  const rlni_thread_state *_Atomic holder;
  _Atomic uint32_t waiters;
  _Atomic uint32_t fork_generation; /* of the process that last asked for it */
} rlni_turn;

/* False if this thread already has the turn, or if another has it and `may_wait` is false. */
bool rlni_turn_take(rlni_turn *turn, bool may_wait);
void rlni_turn_end(rlni_turn *turn);

#endif
