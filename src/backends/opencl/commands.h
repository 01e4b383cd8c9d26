/* A list of commands that owns all it needs to enqueue them again. */
#ifndef RLNI_BACKENDS_OPENCL_COMMANDS_H
#define RLNI_BACKENDS_OPENCL_COMMANDS_H

#include "backends/opencl/driver.h"
#include "graph/graph.h"

/* A kernel's argument that a replay may have to set again: a buffer, or a dynamic scalar. */
typedef struct {
  cl_kernel kernel;
  cl_uint index, size;
  uint64_t value, last_set;
  uint32_t conversion; /* 0 for a buffer */
  /* The buffer is an argument of the call, so the list does not keep it alive. By the next replay
   * its handle may name a new buffer, so it is set each time. */
  bool is_borrowed;
} rlni_cl_variable;

/* Starts as zeros. */
typedef struct {
  RLNI_VECTOR(rlni_cl_command) steps; /* each launch has a kernel of its own */
  RLNI_VECTOR(rlni_cl_variable) variables;
  rlni_holds holds;
  rlni_ranges held;
} rlni_cl_commands;

/* Retains a memory object or a sampler, once. */
rln_status rlni_cl_commands_keep(rlni_cl_commands *list, void *handle, rlni_cl_handle kind);

/* Call rlni_cl_commands_keep for the command's objects first. A launch needs its kernel's `state`,
 * in which every argument must be set. */
rln_status rlni_cl_commands_add(rlni_cl_commands *list, const rlni_cl_command *command,
                                const rlni_cl_kernel_state *state, const char *kernel_name,
                                const rlni_uses *uses);

/* Once the list is complete, notes each word of it that binding may change. */
void rlni_cl_commands_note_words(rlni_cl_commands *list, rlni_uses *uses);

/* The conversion of a dynamic scalar that this argument of the kernel is, or 0. */
uint32_t rlni_cl_conversion(const rlni_uses *uses, cl_kernel kernel, cl_uint index,
                            const rlni_cl_argument *argument);

size_t rlni_cl_commands_bytes(const rlni_cl_commands *list);
void rlni_cl_commands_clear(rlni_cl_commands *list);

/* Each enqueues in order, on any kind of queue. */
rln_status rlni_cl_commands_run(const rlni_cl_commands *list, cl_command_queue queue);
rln_status rlni_cl_command_run(const rlni_cl_command *command, cl_command_queue queue);

/* On an out-of-order queue, makes later work wait for all earlier work. */
rln_status rlni_cl_order(cl_command_queue queue);

/* The memory object or sampler that a kernel's argument is, or NULL. */
void *rlni_cl_argument_handle(const rlni_cl_argument *argument, rlni_cl_handle *out_kind);

#endif
