/* _core.Capture and _core.ReplayOrder: the core's side of a run. relaunch._adapters.protocol
 * describes them. */
#ifndef RLNP_GRAPHED_CAPTURE_H
#define RLNP_GRAPHED_CAPTURE_H

#include "runtime/bridge.h"

typedef struct {
  PyObject ob_base;
  rlni_capture *capture; /* NULL once its owner has closed it */
  bool lent;             /* Python may use it now, since the observer is being made or is running */
  PyObject *kept;        /* a list of what the capture borrows */
  PyObject *place;       /* borrowed: where the refusal that is being made arose, if it was said */
} rlnp_capture;

extern PyTypeObject rlnp_capture_type, rlnp_replay_order_type;

rlnp_capture *rlnp_capture_new(rlni_capture *capture);

RLNI_INLINE bool rlnp_capture_is_active(const rlnp_capture *self) {
  return self->capture && self->capture == rlni_thread.capture;
}

#endif
