#include "base/object.h"

#include <stdlib.h>

#include "base/error.h"

static const uint64_t STRONG = 1, WEAK = UINT64_C(1) << 32;

/* TVM-FFI reads the word before any object as its allocator's header, where NULL means "none". */
typedef struct {
  rlni_finalizer finalize;
  void *allocator_header;
} prefix;

typedef struct {
  rln_object header;
  void *data;
  void (*drop)(void *);
} wrapper;

static void delete_object(void *object, int flags) {
  prefix *start = (prefix *)object - 1;
  if ((flags & RLNI_DELETE_CONTENTS) && start->finalize) start->finalize(object);
  if (flags & RLNI_DELETE_STORAGE) free(start);
}

void *rlni_object_new(size_t size, int32_t type_index, rlni_finalizer finalize) {
  prefix *start = size < SIZE_MAX / 2 ? malloc(sizeof *start + size) : NULL;
  if (!start) {
    (void)rlni_out_of_memory();
    return NULL;
  }
  *start = (prefix){finalize, NULL};
  rln_object *object = (rln_object *)(start + 1);
  *object = (rln_object){STRONG + WEAK, type_index, 0, delete_object};
  return object;
}

bool rlni_object_is(const rln_object *object, rlni_finalizer finalize) {
  return object && object->deleter == delete_object &&
         ((const prefix *)object - 1)->finalize == finalize;
}

/* Leaked references could make the count wrap around, and free an object that is in use. So a count
 * that passes 2^31 is kept in the middle of what lies above, and the object is never freed. */
RLNI_INLINE bool is_saturated(uint64_t counts) { return RLNI_UNLIKELY(counts & UINT32_C(1) << 31); }

RLNI_COLD static void keep_saturated(rln_object *object) {
  uint64_t counts = __atomic_load_n(&object->counts, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&object->counts, &counts, counts / WEAK * WEAK + 0xC0000000,
                                      true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

void rln_object_retain(rln_object *object) {
  if (object && is_saturated(__atomic_fetch_add(&object->counts, STRONG, __ATOMIC_RELAXED))) {
    keep_saturated(object);
  }
}

void rlni_object_retain_weak(rln_object *object) {
  __atomic_fetch_add(&object->counts, WEAK, __ATOMIC_RELAXED);
}

void rlni_object_release_weak(rln_object *object) {
  if (__atomic_fetch_sub(&object->counts, WEAK, __ATOMIC_ACQ_REL) == WEAK && object->deleter) {
    object->deleter(object, RLNI_DELETE_STORAGE);
  }
}

void rln_object_release(rln_object *object) {
  if (!object) return;
  const uint64_t before = __atomic_fetch_sub(&object->counts, STRONG, __ATOMIC_ACQ_REL);
  if (is_saturated(before)) keep_saturated(object);
  if ((uint32_t)before != 1 || !object->deleter) return;
  if (before == STRONG + WEAK) {
    object->deleter(object, RLNI_DELETE_CONTENTS | RLNI_DELETE_STORAGE);
  } else {
    object->deleter(object, RLNI_DELETE_CONTENTS);
    rlni_object_release_weak(object);
  }
}

void rlni_object_drop(void *object) { rln_object_release(object); }

static void finalize_wrapper(void *object) {
  const wrapper *self = object;
  if (self->drop) self->drop(self->data);
}

rln_status rln_object_create(void *data, void (*drop)(void *), rln_object **out_object) {
  RLNI_REQUIRE(out_object);
  wrapper *self = rlni_object_new(sizeof *self, RLNI_PLAIN_OBJECT, finalize_wrapper);
  *out_object = (rln_object *)self;
  if (!self) return RLN_OUT_OF_MEMORY;
  self->data = data;
  self->drop = drop;
  return RLN_OK;
}

void *rln_object_data(const rln_object *object) {
  return rlni_object_is(object, finalize_wrapper) ? ((const wrapper *)object)->data : NULL;
}
