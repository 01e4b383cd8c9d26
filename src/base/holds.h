/* A list of things that are kept alive together. It starts as zeros. */
#ifndef RLNI_BASE_HOLDS_H
#define RLNI_BASE_HOLDS_H

#include "base/containers.h"

typedef struct {
  void *owner;
  void (*drop)(void *);
} rlni_hold;
typedef RLNI_VECTOR(rlni_hold) rlni_holds;

/* Retains `object`, which may be NULL. False, with the error set, if memory ran out. */
bool rlni_holds_retain(rlni_holds *holds, rln_object *object);

/* Drops everything, the newest first, and leaves the list empty. */
void rlni_holds_drop(rlni_holds *holds);

#endif
