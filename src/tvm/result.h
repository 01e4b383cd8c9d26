/* A function's result, as the object that a graph keeps. */
#ifndef RLNI_TVM_RESULT_H
#define RLNI_TVM_RESULT_H

#include "graph/capture.h"
#include "relaunch/ffi.h"

/* Turns `value` into an object, and takes it even on failure. An object stays as it is, None
 * becomes NULL, and any other value is put in a box. */
rln_status rlni_result_box(rln_value value, rln_object **out_object);

/* The reverse. Takes `object`. */
void rlni_result_unbox(rln_object *object, rln_value *out_value);

/* The first tells whether the tensors of one result can be copied into those of the other. The
 * second copies them. */
bool rlni_results_match(rln_object *a, rln_object *b);
rln_status rlni_result_copy(rln_object *to, rln_object *from);

/* Refuses the watched run if a CPU tensor in its result is one that no kernel has seen. */
void rlni_result_check(rlni_capture *capture, rln_object *result);

#endif
