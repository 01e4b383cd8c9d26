#include "base/holds.h"

#include <stdlib.h>

#include "base/object.h"

bool rlni_holds_retain(rlni_holds *holds, rln_object *object) {
  if (object && !RLNI_PUSH(*holds, (rlni_hold){object, rlni_object_drop})) return false;
  rln_object_retain(object);
  return true;
}

void rlni_holds_drop(rlni_holds *holds) {
  while (holds->count) {
    const rlni_hold hold = holds->items[--holds->count];
    hold.drop(hold.owner);
  }
  free(holds->items);
  *holds = (rlni_holds){0};
}
