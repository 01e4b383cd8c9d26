/* A finished graph, and launching it. */
#ifndef RLNI_GRAPH_GRAPH_H
#define RLNI_GRAPH_GRAPH_H

#include "base/error.h"
#include "base/object.h"
#include "graph/bindings.h"
#include "graph/node.h"
#include "graph/order.h"
#include "watch/watch.h"

/* A graph with an empty tree is used too: a warm-up leaves one for the capture to be compared with,
 * and one can simply hold things until the work that uses them has ended. */
typedef struct rlni_graph {
  const rlni_backend *backend; /* NULL if the device has none */
  rlni_replay_order *order;
  void *only_exec;  /* is set if the whole tree is one segment that the back end launches */
  rlni_steps steps; /* and this is, if that segment is host work and `order` is not shared */
  rln_object *result;
  rlni_graph_bindings *bindings; /* NULL if every replay does exactly the same */
  /* The driver keeps its launches apart, and it holds no memory that they use. So nothing ever has
   * to wait for a replay, and none records an event. */
  bool needs_no_event;
  rln_device device;
  rlni_node root;
  rlni_footprint footprint;
  RLNI_VECTOR(uint64_t) call; /* the words of the call that was run, if any of them may vary */
  rln_object *notes;          /* the front end's, for the next run of this key */
  size_t launches;
  const char *control_note; /* a fixed text on how its loops and branches run, if it has any */
  bool adopted;             /* a framework recorded it */
  const void *owner;        /* the cache, which is only compared */
  _Atomic uint32_t references;
  struct rlni_graph *next;
} rlni_graph;

rlni_graph *rlni_graph_new(rln_device device, const rlni_backend *backend, const void *owner);

/* Runs after the launch, and before any other replay can touch the result. `fn` may be NULL. */
typedef struct {
  rln_status (*fn)(void *context, rln_object *result, uint32_t how, rln_stream stream);
  void *context;
  uint32_t how;
} rlni_delivery;

/* The device is open, and no other thread launches this graph. If `run` is false this only
 * delivers, for a graph whose work ran as it was recorded. May give RLNI_WOULD_DEADLOCK. */
rln_status rlni_graph_submit(rlni_graph *graph, rln_stream stream, bool run,
                             rlni_delivery delivery);

/* rlni_graph_submit, for a replay. Host work on the default stream has ended when it returns, so
 * if the last replay ran there too, there is nothing to order and the steps are simply called. */
RLNI_INLINE rln_status rlni_graph_launch(rlni_graph *graph, rln_stream stream,
                                         rlni_delivery delivery) {
  if (!graph->steps.begin || stream || graph->order->last_stream) {
    return rlni_graph_submit(graph, stream, true, delivery);
  }
  if (graph->bindings) rlni_bindings_write(graph->bindings);
  rlni_thread.replay_depth++;
  rln_status status = rlni_steps_run(graph->steps);
  if (delivery.fn && RLNI_LIKELY(status == RLN_OK)) {
    status = delivery.fn(delivery.context, graph->result, delivery.how, NULL);
  }
  rlni_thread.replay_depth--;
  return status;
}

/* Records that the work now on `stream` is the last to use what the graph holds. The device is
 * open. `status` is that of the work: if it is a failure, it is returned and its error is kept. */
rln_status rlni_graph_record_use(rlni_graph *graph, rln_stream stream, rln_status status);

/* Gives the launches as the driver has them, in `scratch`; or else the graph's own trace. */
rln_status rlni_graph_describe(const rlni_graph *graph, rlni_trace *scratch,
                               const rlni_trace **out_trace);

#endif
