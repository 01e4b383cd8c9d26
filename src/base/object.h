/* Counted objects, with the strong and weak counts of TVM-FFI. */
#ifndef RLNI_BASE_OBJECT_H
#define RLNI_BASE_OBJECT_H

#include "base/compiler.h"

typedef void (*rlni_finalizer)(void *object);
enum { RLNI_PLAIN_OBJECT = 64 };
enum { RLNI_DELETE_CONTENTS = 1, RLNI_DELETE_STORAGE = 2 }; /* a deleter's flags */

/* Allocates `size` bytes that start with an rln_object and are otherwise uninitialized. Gives NULL,
 * with the error set, if memory ran out. `finalize` (may be NULL) runs when the last strong
 * reference is released. */
void *rlni_object_new(size_t size, int32_t type_index, rlni_finalizer finalize);

/* Whether we made `object` with this finalizer. Our kinds of object are told apart in this way. */
bool rlni_object_is(const rln_object *object, rlni_finalizer finalize);

/* rln_object_release, as a `drop` callback. */
void rlni_object_drop(void *object);

/* A weak reference keeps an object's address from being reused, and nothing else alive. */
void rlni_object_retain_weak(rln_object *object);
void rlni_object_release_weak(rln_object *object);

RLNI_INLINE uint32_t rlni_object_references(const rln_object *object) {
  return (uint32_t)__atomic_load_n(&object->counts, __ATOMIC_ACQUIRE);
}

#endif
