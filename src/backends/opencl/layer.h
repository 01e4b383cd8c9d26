/* The interface between the loader layer and the back end. The layer reports calls, and remembers
 * what OpenCL cannot be asked: a kernel's arguments, and which words are handles. The back end
 * decides what to do about them. */
#ifndef RLNI_BACKENDS_OPENCL_LAYER_H
#define RLNI_BACKENDS_OPENCL_LAYER_H

#include <stdbool.h>

#include "backends/opencl/api.h"
#include "relaunch/reason.h"

#define RLNI_CL_LAYER_FILE "librelaunch_opencl_layer.so"
#define RLNI_CL_LAYER_SYMBOL "rlni_opencl_layer"
enum { RLNI_CL_LAYER_VERSION = 2 }; /* goes up with any change to this file */

typedef enum { RLNI_CL_NO_HANDLE, RLNI_CL_MEMORY, RLNI_CL_SAMPLER, RLNI_CL_KERNEL } rlni_cl_handle;

typedef enum {
  RLNI_CL_UNSET,
  RLNI_CL_VALUE,
  RLNI_CL_NO_VALUE, /* local memory, or a NULL buffer */
  RLNI_CL_SVM
} rlni_cl_argument_kind;

typedef struct {
  rlni_cl_argument_kind kind;
  size_t size;
  union {
    void *word; /* a value that fits */
    void *bytes;
  };
} rlni_cl_argument;

static inline const void *rlni_cl_argument_value(const rlni_cl_argument *argument) {
  if (argument->kind != RLNI_CL_VALUE) return NULL;
  return argument->size <= sizeof argument->word ? (const void *)&argument->word : argument->bytes;
}

typedef struct {
  /* the name of a call that gave the kernel state which we cannot record, or NULL */
  const char *unseen;
  cl_uint count;
  rlni_cl_argument arguments[];
} rlni_cl_kernel_state;

enum { RLNI_CL_MAX_PATTERN = 128 };

/* One enqueue that can be recorded. */
typedef struct {
  enum { RLNI_CL_LAUNCH, RLNI_CL_COPY, RLNI_CL_COPY_BOX, RLNI_CL_FILL } kind;
  union {
    struct {
      cl_kernel kernel;
      cl_uint dimensions;
      bool has_local;
      size_t offset[3], global[3], local[3];
    } launch;
    struct {
      cl_mem to, from;
      size_t to_origin[3], from_origin[3], region[3], to_pitch[2], from_pitch[2];
    } copy;
    struct {
      cl_mem to;
      size_t offset, size, pattern_size;
      unsigned char pattern[RLNI_CL_MAX_PATTERN];
    } fill;
  };
} rlni_cl_command;

/* What a call does that no graph can hold. The text follows "the function". */
typedef struct {
  rln_reason reason;
  const char *text;
} rlni_cl_effect;

/* These are called on the thread that made the OpenCL call. The others are called only if `watches`
 * returned true. */
typedef struct {
  bool (*watches)(void);
  bool (*runs)(void); /* false while this thread's work is only recorded */

  /* After a call that succeeded. `queue` is NULL where it is the host that waits. */
  void (*enqueued)(cl_command_queue queue, const rlni_cl_command *command);
  void (*waited)(cl_command_queue queue, cl_uint count, const cl_event *events);
  void (*created)(cl_mem memory, const char *call, bool from_host);

  /* Comes before a call that no graph can hold, and returns false if that call must fail. `queue`
   * may be NULL. */
  bool (*unrecordable)(cl_command_queue queue, const char *call, rlni_cl_effect effect);
} rlni_cl_observer;

typedef struct {
  uint32_t version;

  /* The table below the layer; NULL until a loader has set the layer up. */
  const rlni_cl_slot *(*below)(void);

  /* How many times this thread's clFlush(NULL) has reached the layer. The back end makes that call
   * to test whether a loader uses the layer. */
  unsigned (*probes)(void);

  /* Sets the observer, for the life of the process. Returns false if another one is already set. */
  bool (*observe)(const rlni_cl_observer *observer);

  /* NULL, or why the layer no longer sees everything. */
  const char *(*blindness)(void);

  void (*follow_memory)(cl_mem memory); /* for what was created below the layer */
  rlni_cl_handle (*classify)(const void *word);
  const rlni_cl_kernel_state *(*kernel_state)(cl_kernel kernel); /* NULL if never seen */
} rlni_cl_layer;

#endif
