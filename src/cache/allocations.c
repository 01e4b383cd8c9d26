/* Objects that a cache makes once for each index and device, and keeps until it ends. */
#include "cache/cache.h"
#include "graph/capture.h"

/* Finds the allocation, or makes a place for it; NULL if memory ran out. */
static rlni_allocation *allocation_of(rln_cache *cache, uint64_t device, uint64_t index) {
  size_t low = 0, high = cache->allocations.count;
  while (low < high) {
    rlni_allocation *middle = &cache->allocations.items[(low + high) / 2];
    if (middle->device == device && middle->index == index) return middle;
    if (middle->device != device ? middle->device < device : middle->index < index) {
      low = (low + high) / 2 + 1;
    } else {
      high = (low + high) / 2;
    }
  }
  if (!RLNI_RESERVE(cache->allocations, 1)) return NULL;
  rlni_allocation *place = &cache->allocations.items[low];
  memmove(place + 1, place, (cache->allocations.count++ - low) * sizeof *place);
  *place = (rlni_allocation){device, index, NULL, NULL};
  return place;
}

static rln_status find_or_make(rln_cache *cache, rln_device device, uint64_t index,
                               rln_status (*make)(void *context, rln_object **out_object),
                               void *context, rln_object **out_object) {
  rlni_lock(RLNI_LOCK_CACHES);
  rlni_allocation *place;
  while ((place = allocation_of(cache, rlni_device_word(device), index)) && place->maker &&
         place->maker != &rlni_thread) {
    rlni_wait(RLNI_LOCK_CACHES);
  }
  const bool recursive = place && place->maker;
  if (place) rln_object_retain(*out_object = place->object);
  if (place && !place->object) place->maker = &rlni_thread;
  rlni_unlock(RLNI_LOCK_CACHES);
  if (!place) return RLN_OUT_OF_MEMORY;
  if (*out_object) return RLN_OK;
  if (recursive) return rlni_fail(RLN_INVALID_STATE, "a cached allocation asks for itself");

  rlni_capture *capture = rlni_thread.capture;
  const uint32_t serial = rlni_thread.error_serial;
  rln_object *made = NULL;
  rlni_thread.capture = NULL;
  rln_status status = rlni_error_ensure(make(context, &made), serial, "the allocating function");
  rlni_thread.capture = capture;
  if (status == RLN_OK && !made) {
    status = rlni_fail(RLN_INVALID_ARGUMENT, "the allocating function gave no object");
  }
  rlni_lock(RLNI_LOCK_CACHES);
  place = allocation_of(cache, rlni_device_word(device), index);
  place->maker = NULL;
  if (status == RLN_OK) rln_object_retain(*out_object = place->object = made);
  rlni_wake(RLNI_LOCK_CACHES);
  rlni_unlock(RLNI_LOCK_CACHES);
  return status;
}

rln_status rln_cache_allocation(rln_cache *cache, rln_device device, uint64_t index,
                                rln_status (*make)(void *context, rln_object **out_object),
                                void *context, rln_object **out_object) {
  RLNI_REQUIRE(out_object);
  *out_object = NULL;
  RLNI_REQUIRE(cache && make);
  RLNI_TRY(rlni_device_check(device.type, device.id));
  RLNI_TRY(find_or_make(cache, device, index, make, context, out_object));
  /* The graph may be another cache's, and outlive this one. */
  rlni_capture *capture = rlni_recording();
  if (capture) rlni_capture_keep(capture, *out_object);
  return RLN_OK;
}
