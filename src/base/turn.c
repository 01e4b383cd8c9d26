#include "base/turn.h"

static bool try_take(rlni_turn *turn) {
  const rlni_thread_state *nobody = NULL;
  return atomic_compare_exchange_strong(&turn->holder, &nobody, &rlni_thread);
}

RLNI_COLD static void forget_parents_threads(rlni_turn *turn) {
  rlni_lock(RLNI_LOCK_GRAPHS);
  if (turn->fork_generation != rlni_fork_generation) {
    if (turn->holder != &rlni_thread) turn->holder = NULL;
    turn->waiters = 0;
    turn->fork_generation = rlni_fork_generation;
  }
  rlni_unlock(RLNI_LOCK_GRAPHS);
}

bool rlni_turn_take(rlni_turn *turn, bool may_wait) {
  if (RLNI_UNLIKELY(turn->fork_generation != rlni_fork_generation)) forget_parents_threads(turn);
  if (RLNI_LIKELY(try_take(turn))) return true;
  if (!may_wait || turn->holder == &rlni_thread) return false;
  rlni_lock(RLNI_LOCK_GRAPHS);
  turn->waiters++;
  while (!try_take(turn)) rlni_wait(RLNI_LOCK_GRAPHS);
  turn->waiters--;
  rlni_unlock(RLNI_LOCK_GRAPHS);
  return true;
}

void rlni_turn_end(rlni_turn *turn) {
  turn->holder = NULL;
  if (RLNI_LIKELY(!turn->waiters)) return;
  rlni_lock(RLNI_LOCK_GRAPHS);
  rlni_wake(RLNI_LOCK_GRAPHS);
  rlni_unlock(RLNI_LOCK_GRAPHS);
}
