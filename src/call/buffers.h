/* The memory that copied arguments go through. */
#ifndef RLNI_CALL_BUFFERS_H
#define RLNI_CALL_BUFFERS_H

#include "call/copied.h"
#include "graph/graph.h"

typedef struct {
  const void *context; /* the back end's memory_context, or NULL */
  size_t size;
  void *data;
  rln_object *owner;
} rlni_buffer_block;

/* The blocks of one tensor of one parameter. Each is at least twice the one before it, so together
 * they take under 4 times its largest size. A size always gets the first block that it fits in, so
 * it keeps its address, and its graph, when a larger one comes. */
typedef RLNI_VECTOR(rlni_buffer_block) rlni_buffer_blocks;
typedef RLNI_VECTOR(rlni_buffer_blocks) rlni_parameter_blocks; /* by ordinal */

typedef struct {
  rlni_graph *holder; /* holds the blocks until their last use has ended, and orders the uses */
  RLNI_VECTOR(rlni_parameter_blocks) parameters;
} rlni_device_buffers;

typedef struct {
  RLNI_VECTOR(rlni_device_buffers) devices;
  uint64_t bytes;
  void *owner; /* the cache */
  /* Asks the owner to count this many bytes in all. False if that is over its budget. */
  bool (*reserve)(void *owner, uint64_t bytes);
} rlni_buffers;

/* The buffers of an open device, which are borrowed until the next call of this. */
rln_status rlni_buffers_of(rlni_buffers *buffers, rln_device device, const rlni_backend *backend,
                           rlni_device_buffers **out);

/* Gives `item` a block of at least `size` bytes, or leaves its `block` NULL if that would be over
 * the budget. */
rln_status rlni_buffers_assign(rlni_buffers *buffers, rlni_device_buffers *on_device,
                               const void *context, size_t size, rlni_copied *item);

/* Retires all the memory. The owner is not told. */
void rlni_buffers_clear(rlni_buffers *buffers);

#endif
