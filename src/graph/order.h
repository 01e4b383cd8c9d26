/* Orders the work that uses one set of buffers, on whichever streams it is launched: the replays of
 * one graph, those of all the graphs in a memory pool, or the calls that share a cache's copies. */
#ifndef RLNI_GRAPH_ORDER_H
#define RLNI_GRAPH_ORDER_H

#include "base/turn.h"
#include "graph/backend.h"

typedef struct rlni_replay_order {
  rln_object header;
  rln_device device;
  rln_event done; /* is recorded after each use */
  rln_stream last_stream;
  bool shared;            /* by several graphs, whose replays then have to take the turn */
  rlni_turn turn;         /* so that two threads do not launch at once */
  _Atomic uint64_t bytes; /* of the pool */
} rlni_replay_order;

rln_status rlni_replay_order_create(rln_device device, bool shared, rlni_replay_order **out_order);

/* Makes `stream` wait for the last use, unless that was on the same stream. The device is open. */
RLNI_INLINE rln_status rlni_replay_order_follow(rlni_replay_order *order,
                                                const rlni_backend *backend, rln_stream stream) {
  if (RLNI_LIKELY(stream == order->last_stream &&
                  (!stream || stream != backend->per_thread_stream))) {
    return RLN_OK;
  }
  RLNI_TRY(backend->event_wait(stream, order->done));
  order->last_stream = stream;
  return RLN_OK;
}

#endif
