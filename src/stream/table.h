/* The part of a thread's stream table that is read without a call. */
#ifndef RLNI_STREAM_TABLE_H
#define RLNI_STREAM_TABLE_H

#include "base/thread.h"
#include "relaunch/stream.h"

enum { RLNI_NEAR = 16 }; /* types and ids that have a fixed slot */

/* The slots are atomic because a thread that attaches TVM-FFI reads them, to check that no other
 * thread's stream would be lost. */
typedef struct rlni_streams {
  _Atomic uint32_t limit;                          /* RLNI_NEAR, or 0 once TVM-FFI has the table */
  _Atomic rln_stream slots[RLNI_NEAR * RLNI_NEAR]; /* by id, then by type from 1 */
} rlni_streams;

/* Whether this thread keeps the device's stream in a fixed slot, and if so which. */
RLNI_INLINE bool rlni_stream_slot(rln_device device, _Atomic rln_stream **out_slot) {
  rlni_streams *near = rlni_thread.streams;
  const uint32_t type = (uint32_t)device.type - 1, id = (uint32_t)device.id;
  if (RLNI_UNLIKELY(!near || (type | id) >= RLNI_LOAD(near->limit))) return false;
  *out_slot = &near->slots[id * RLNI_NEAR + type];
  return true;
}

RLNI_INLINE rln_stream rlni_stream_current(rln_device device) {
  _Atomic rln_stream *slot;
  return rlni_stream_slot(device, &slot) ? RLNI_LOAD(*slot) : rln_stream_current(device);
}

#endif
