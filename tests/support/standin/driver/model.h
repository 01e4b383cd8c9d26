/* The state of the modelled driver. One lock guards all of it. The lock is dropped only while
 * waiting or running the caller's code, so an object used after a wait needs a reference. */
#ifndef STANDIN_DRIVER_MODEL_H_
#define STANDIN_DRIVER_MODEL_H_

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "driver/calls.h"
#include "driver/image.h"
#include "driver/status.h"
#include "driver/support.h"
#include "standin.h"

enum { DEVICE_COUNT = 2, CONTEXT_STACK_DEPTH = 64, MAX_THREADS_PER_BLOCK = 1024 };
#define DEVICE_MEMORY_BYTES ((size_t)8 << 30)

/* calls.c */

enum counted {
  LIVE_STREAM,
  LIVE_EVENT,
  LIVE_GRAPH,
  LIVE_EXEC,
  LIVE_MEMORY,
  LIVE_CAPTURE,
  LIVE_END
};

struct driver {
  CUresult sticky_error;
  long live[LIVE_END];
  long kernels_run;
  bool drops_graph_launches;
  uint64_t last_id;
};

/* A point in a stream: reached once `position` of its operations have completed. */
struct mark {
  struct stream *stream; /* a reference; NULL for a point that is always reached */
  uint64_t position;
};

struct thread {
  uint64_t id;
  struct context *contexts[CONTEXT_STACK_DEPTH];
  int context_count;
  CUstream own_streams[DEVICE_COUNT];
  CUstreamCaptureMode capture_mode;
  bool per_thread_default; /* what stream 0 means in this call */
  bool failing;            /* this call will report an error whatever it does */
  bool in_callback;
  struct mark backlog;           /* work to run before this call returns */
  const struct work *kernel;     /* whose twin is running */
  const struct list *conditions; /* of the graph that is running */
};

extern struct driver driver;
extern _Thread_local struct thread this_thread;

void driver_lock(void);
void driver_unlock(void);
void driver_wait(void);
void driver_wake(void);
/* Brackets the caller's code, which may block or take locks of its own. */
void callback_enter(void);
void callback_leave(void);
void driver_fault(const char *culprit, const char *what);
/* Raises a sticky error for a mistake after which a real driver may crash, or do anything. */
void driver_break(const char *what);
int driver_version(void);

/* context.c */

struct context {
  CUcontext handle;
  CUdevice device;
  uint64_t id;
  long retains;
  bool active;
  unsigned flags;
  size_t bytes_used;
  struct stream *legacy;
  struct list blocking_streams, other_streams;
};

struct context *context_of_device(CUdevice device); /* NULL if there is no such device */
CUresult context_current(struct context **out_context);
void context_finish(struct context *context);

/* addresses.c and memory.c */

enum block_kind { BLOCK_DEVICE, BLOCK_PINNED, BLOCK_REGISTERED, BLOCK_GRAPH };

struct block {
  CUdeviceptr base;
  size_t size;
  enum block_kind kind;
  struct context *context;
  uint64_t id;
  long references;
  bool mapped; /* usable by the work that runs now */
  bool owed;   /* the caller has yet to free it; holds a reference */
};

struct block *block_create(struct context *context, enum block_kind kind, size_t size);
struct block *block_register(struct context *context, void *base, size_t size);
struct block *block_find(CUdeviceptr address); /* the one that holds it, or NULL */
void block_release(struct block *block);
void block_map(struct block *block);
void block_set_owed(struct block *block, bool owed);
void blocks_free_all(struct context *context);
bool is_own_address(CUdeviceptr address); /* in the range that blocks are cut from, even if freed */
static inline bool block_on_device(const struct block *block) {
  return block && (block->kind == BLOCK_DEVICE || block->kind == BLOCK_GRAPH);
}

/* module.c */

struct function {
  CUfunction handle;
  struct kernel *kernel;
  struct context *context;
};

struct kernel {
  CUkernel handle;
  struct module *module; /* NULL once unloaded */
  long references;
  char *name;
  const struct signature *signature; /* NULL if neither a twin nor the image tells */
  bool declared;                     /* the signature is the image's */
  standin_kernel_fn twin;
  size_t twins_seen;
  struct function functions[DEVICE_COUNT];
};

/* Takes a CUfunction, or a CUkernel to be run in `context`. */
CUresult function_find(CUfunction handle, struct context *context, struct function **out_function);
void kernel_release(struct kernel *kernel);
void modules_unload_all(struct context *context);

/* work.c, launch.c and copy.c */

struct launch_attributes {
  unsigned cluster[3]; /* zeros if the launch gave none */
  bool cooperative;
};

struct launch {
  struct function *function;
  unsigned grid[3], block[3], shared_bytes;
  struct launch_attributes attributes;
  standin_kernel_fn twin;
  size_t count;
  void **values; /* one allocation: these pointers, then the sizes, then the bytes */
  size_t *sizes;
};

/* Where the memory of a copy or a fill was allocated. Pageable memory has zeros. */
struct origin {
  const struct context *context;
  enum block_kind kind;
};

struct copy {
  CUdeviceptr to, from;
  size_t to_pitch, from_pitch, width, height;
  bool to_device, from_device;
  void *staged; /* owned; `from` as it was at the call */
};

struct conditional {
  struct condition *condition; /* a reference */
  CUgraphConditionalNodeType type;
  struct list bodies; /* their plans. A node's own work has none. */
};

/* What a stream runs and a graph node holds. Immutable once submitted. */
struct work {
  CUgraphNodeType type;
  long references;
  struct context *context;
  struct origin target, source; /* of a copy or a fill */
  union {
    struct launch launch;
    struct copy copy;
    CUDA_MEMSET_NODE_PARAMS fill;
    CUDA_HOST_NODE_PARAMS host;
    struct block *block; /* allocation and free */
    CUevent event;
    struct conditional conditional;
    struct {
      struct list steps, user_objects, conditions;
    } plan; /* an instantiated graph; or a body, which has only steps */
  };
};

struct work *work_create(CUgraphNodeType type, struct context *context);
struct work *work_retain(struct work *work);
void work_release(struct work *work);
void work_run(struct work *work);
CUresult launch_create(const CUDA_KERNEL_NODE_PARAMS *params, struct launch_attributes attributes,
                       struct context *context, struct work **out_work);
struct work *launch_clone(const struct work *work);
/* For a node, which cannot be empty. */
CUresult copy_create(const CUDA_MEMCPY3D *params, struct context *context, struct work **out_work);
CUresult fill_create(const CUDA_MEMSET_NODE_PARAMS *params, struct context *context,
                     struct work **out_work);
void launch_run(const struct work *work);
void copy_run(const struct copy *copy);
void fill_run(const CUDA_MEMSET_NODE_PARAMS *fill);

/* trace.c */

void trace_launch(const struct launch *launch);
void trace_copy(const struct copy *copy);
void trace_fill(const CUDA_MEMSET_NODE_PARAMS *fill);

/* queue.c and stream.c */

struct stream {
  CUstream handle; /* NULL for a legacy stream, and once destroyed */
  struct context *context;
  uint64_t id;
  long references;
  bool blocking, counted;
  int priority;
  struct operation *first, *last;
  uint64_t submitted, completed;
  uint64_t legacy_position; /* how much of the legacy stream this one already follows */
  uint64_t position_in_legacy;
  bool running, polled;
  struct capture *capture;
  struct list frontier; /* handles of the nodes that the next captured one will follow */
};

struct stream *stream_create(struct context *context, bool blocking);
void stream_destroy(struct stream *stream);
void stream_release(struct stream *stream);
CUresult stream_find(CUstream handle, struct stream **out_stream);
/* As stream_find, for a call that the state of a capture can forbid. */
CUresult stream_use(CUstream handle, struct stream **out_stream);
/* As stream_use, for a call that adds work, and so needs a current context. */
CUresult stream_for_work(CUstream handle, struct stream **out_stream);
/* Queues or captures `work`, and takes over the reference. */
void stream_submit(struct stream *stream, struct work *work);
void stream_follow(struct stream *stream, struct mark mark);
void stream_follow_implicitly(struct stream *stream);
CUresult stream_finish(struct stream *stream);

struct mark mark_end_of(struct stream *stream);
void mark_move(struct mark *mark, struct mark to);
bool mark_reached(struct mark mark);
void mark_wait(struct mark mark);
CUresult mark_poll(struct mark mark, bool *polled);

/* event.c */

struct event {
  CUevent handle;
  struct context *context;
  unsigned flags;
  struct mark mark;
  bool polled;
  double milliseconds;
  uint64_t capture_id; /* nonzero if last recorded in a capture */
  struct list frontier;
};

void event_record(struct event *event, struct stream *stream);
void event_destroy(struct event *event);

/* graph.c, node_params.c, exec.c, update.c and user_object.c */

struct node {
  CUgraphNode handle;
  struct graph *graph;
  size_t index; /* above that of each dependency */
  struct list dependencies;
  struct work *work;   /* NULL in a child node */
  struct graph *child; /* owned */
  struct list bodies;  /* a conditional node's graphs; owned */
  CUgraph *body_handles;
};

struct graph {
  CUgraph handle;
  uint64_t id;
  struct node *parent; /* that owns it, or NULL */
  struct list nodes, user_objects, conditions;
  bool capturing, embedded; /* in a node or an exec */
  bool has_fixed_nodes;     /* memory or conditional nodes, which allow no copy of the graph */
  CUgraphExec last_exec;
};

struct exec {
  CUgraphExec handle;
  struct context *context;
  unsigned long long flags;
  uint64_t source_id; /* of the graph that was instantiated */
  struct graph *snapshot;
  struct work *plan;   /* NULL until a launch needs it */
  struct list effects; /* the plan's memory and event steps, which matter at the time of launch */
  struct mark last_launch;
};

struct graph *graph_create(void);
/* NULL if a capture or a node has the graph, so that the caller may not use it up. */
struct graph *graph_find_own(CUgraph handle);
struct graph *graph_clone(const struct graph *graph);
struct graph *graph_embed(const struct graph *graph, struct node *parent);
void graph_destroy(struct graph *graph);
/* Takes over the reference to `work`. The dependencies are valid handles. */
struct node *graph_add(struct graph *graph, struct work *work, const struct list *dependencies);
CUresult graph_check_nodes(const struct graph *graph, const CUgraphNode *nodes, size_t count);
/* These give the generic form of a typed call's parameters. NULL gives one that is not valid. */
void kernel_params_wrap(const void *kernel, size_t size, CUgraphNodeParams *out_params);
void copy_params_wrap(const CUDA_MEMCPY3D *copy, CUcontext context, CUgraphNodeParams *out_params);
void fill_params_wrap(const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context,
                      CUgraphNodeParams *out_params);
/* `used` is the size of the union's member for the node's type. */
CUresult node_params_check_unused(const CUgraphNodeParams *params, size_t used);
/* Makes the work of a kernel, copy, fill or empty node. */
CUresult node_work_create(const CUgraphNodeParams *params, struct launch_attributes attributes,
                          struct work **out_work);
CUgraphNodeType node_type(const struct node *node);
/* Follows a change to the snapshot. Launches that are queued keep the plan that they have. */
void exec_forget_plan(struct exec *exec);
void execs_destroy_all(struct context *context);
void user_objects_share(struct list *to, const struct list *from);
void user_objects_release(struct list *objects);
void user_objects_run_destructors(void);

/* conditional.c */

void condition_release(struct condition *condition);
void conditions_share(struct list *to, const struct list *from);
void conditions_release(struct list *conditions);
void conditions_reset(const struct list *conditions); /* as a launch begins to run */
struct work *conditional_work_create(struct condition *condition, CUgraphConditionalNodeType type);
CUresult conditional_add(struct graph *graph, const struct list *dependencies,
                         CUDA_CONDITIONAL_NODE_PARAMS *params, struct node **out_node);
/* Whether a graph's handles and bodies allow it to be instantiated. */
CUresult conditionals_check(const struct graph *graph, CUgraphInstantiateResult *out_result);
void conditional_run(const struct conditional *node);

/* capture.c */

struct capture {
  uint64_t id, thread_id;
  CUstreamCaptureMode mode;
  bool invalidated, owns_graph;
  struct stream *origin;
  struct list streams; /* references */
  struct graph *graph; /* NULL if it was a body, and its node has gone */
};

struct capture *capture_find(uint64_t id); /* NULL once ended */
CUresult capture_invalidate(struct capture *capture, CUresult reason);
void capture_join(struct capture *capture, struct stream *stream);
void capture_add(struct stream *stream, struct work *work);
void capture_abandon(struct capture *capture);
void capture_lose_body(const struct graph *body);
/* Each refuses a call that an open capture forbids, and invalidates that capture. */
CUresult capture_check_unsafe_call(void);
CUresult capture_check_legacy_use(struct context *context);
CUresult capture_check_context_wait(struct context *context);

#endif /* STANDIN_DRIVER_MODEL_H_ */
