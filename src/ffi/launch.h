/* The arguments of one kernel call: where they are, what a capture learns of them, and a copy that
 * outlives the call. */
#ifndef RLNI_FFI_LAUNCH_H
#define RLNI_FFI_LAUNCH_H

#include "ffi/function.h"
#include "ffi/signature.h"
#include "graph/capture.h"

typedef struct {
  const rln_value *items;
  int32_t count;
} rlni_values;

typedef struct {
  rlni_callee callee;
  rlni_values args;
  const char *name;
} rlni_packed_call;

/* A host function that takes an rlni_packed_call. */
void rlni_packed_run(void *call);

typedef struct {
  rln_device device; /* of the tensors that are not in host memory; else the CPU */
  bool has_cpu_tensor;
} rlni_placement;

rln_status rlni_launch_place(const char *name, rlni_values args, rlni_placement *out_placement);

/* Call the first before the launch that the capture has just admitted, and the second after it. */
void rlni_launch_watch(rlni_capture *capture, rlni_values args);
void rlni_launch_written(rlni_capture *capture, const rln_value *argument, bool queued);

/* Comes after the launch of a C function has been recorded, and notes where its arguments are. */
void rlni_launch_note_words(rlni_capture *capture, const rlni_signature *signature,
                            rlni_values args);

/* Copies `launch` into a new object that also holds `kernel` and `args`. With `recording`, tensors
 * that are arguments of the graphed call are only described, so that the graph does not keep them
 * alive, and can move them. The caller releases the copy's `keep`. */
rln_status rlni_launch_keep(const rlni_host_launch *launch, rln_object *kernel, rlni_values args,
                            rlni_capture *recording, rlni_host_launch *out_launch);

#endif
