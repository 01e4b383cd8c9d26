/* The tree of what a graph does. Its leaves are segments and graph breaks, and its inner nodes say
 * which of their children run, and how often. */
#ifndef RLNI_GRAPH_NODE_H
#define RLNI_GRAPH_NODE_H

#include "graph/backend.h"
#include "graph/condition.h"
#include "graph/recorder.h"

typedef enum {
  RLNI_NODE_SEQUENCE, /* each child once, in order */
  RLNI_NODE_SEGMENT,  /* one executable; any children are the parts that it was joined from */
  RLNI_NODE_BREAK,    /* a host function that runs on every call */
  RLNI_NODE_LOOP,     /* its one child, for as long as the flag is set */
  RLNI_NODE_BRANCH    /* its first child if the flag is set, and else its second */
} rlni_node_kind;

/* Zeros are an empty sequence. */
typedef struct rlni_node {
  rlni_node_kind kind;
  RLNI_VECTOR(struct rlni_node) children;
  void *exec;                   /* a segment's */
  rlni_framework_launch launch; /* a segment's, if the back end cannot launch it yet */
  rln_body fn;                  /* a break's */
  void *context;                /* of `launch` or `fn` */
  rlni_condition *condition;    /* a loop's or a branch's; the graph holds it */
} rlni_node;

/* The device is open for each of these. */
rln_status rlni_node_run(rlni_node *node, const rlni_backend *backend, rln_device device,
                         rln_stream stream);

/* Calls `visit` for each segment and break, in order, until one call fails. */
rln_status rlni_node_visit(const rlni_node *node, rln_status (*visit)(void *, const rlni_node *),
                           void *context);

/* Frees the tree, and leaves it empty. With a NULL `backend` the executables are not destroyed. */
void rlni_node_clear(rlni_node *node, const rlni_backend *backend);

/* Runs a break's function, outside any capture of ours. The device need not be open. */
rln_status rlni_run_break(rln_device device, rln_stream stream, rln_body fn, void *context);

/* Launching would have to wait for this very thread. Nothing has run, and no error is set. */
enum { RLNI_WOULD_DEADLOCK = RLN_USER_STATUS - 1 };

#endif
