/* The private side of packed functions. */
#ifndef RLNI_FFI_FUNCTION_H
#define RLNI_FFI_FUNCTION_H

#include "ffi/abi.h"
#include "ffi/errors.h"

/* What is needed to call a function directly. A `foreign` one fails in TVM-FFI's way, and does not
 * return a status. */
typedef struct {
  rln_packed call;
  void *self;
  bool foreign;
} rlni_callee;

/* The start of every function object of ours. */
typedef struct {
  rlni_function_object abi;
  rlni_callee callee;
} rlni_function;

/* `size` bytes that start with an rlni_function; NULL, with the error set, if memory ran out. */
void *rlni_function_new(size_t size, void (*finalize)(void *), rlni_callee callee);

/* The callee is valid for as long as `function` lives. */
rlni_callee rlni_callee_of(rln_object *function);

/* `who` names the caller in the error. */
rln_status rlni_function_check(const rln_object *object, const char *who);

/* Gives the status for a call that returned a nonzero `code`. `serial` is the thread's
 * `error_serial` from before the call. */
RLNI_COLD rln_status rlni_callee_failed(const rlni_callee *callee, int code, uint32_t serial);

#endif
