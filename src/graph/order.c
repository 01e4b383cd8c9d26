#include "graph/order.h"

#include "base/object.h"

static void finalize(void *object) {
  const rlni_replay_order *order = object;
  rlni_open_device open;
  if (!order->done) return;
  /* There is no later chance, so a driver call that fails gets a second one now. */
  rln_status status = rlni_device_open(order->device, &open);
  if (status != RLN_OK) status = rlni_device_open(order->device, &open);
  if (status != RLN_OK) return;
  rlni_device_close(&open, open.backend->event_destroy(order->done));
}

rln_status rlni_replay_order_create(rln_device device, bool shared, rlni_replay_order **out_order) {
  *out_order = NULL;
  rlni_replay_order *order = rlni_object_new(sizeof *order, RLNI_PLAIN_OBJECT, finalize);
  if (!order) return RLN_OUT_OF_MEMORY;
  *order = (rlni_replay_order){.header = order->header, .device = device, .shared = shared};
  const rln_status status = rln_event_create(device, &order->done);
  if (status == RLN_OK) {
    *out_order = order;
  } else {
    rln_object_release(&order->header);
  }
  return status;
}
