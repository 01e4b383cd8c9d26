/* The per-thread error, and the log. */
#ifndef RLNI_BASE_ERROR_H
#define RLNI_BASE_ERROR_H

#include "base/thread.h"
#include "relaunch/reason.h"

enum { RLNI_REASON_SIZE = 512 };

typedef struct {
  rln_status status;
  int32_t driver_code;
  rln_reason reason; /* for RLN_NOT_REPLAYED */
  char kind[64];
  char message[RLNI_REASON_SIZE];
  char *long_message; /* the whole text, when `message` holds only its start */
  rln_object *origin; /* what a foreign runtime raised, so that it can be raised again as it was */
} rlni_error;

RLNI_COLD void rlni_set_error(rln_status status, int32_t driver_code, const char *format, ...)
    RLNI_PRINTF(3, 4);

/* These are macros so that static analysis can see which status they give. */
#define rlni_fail(status, ...) (rlni_set_error(status, 0, __VA_ARGS__), (rln_status)(status))
#define rlni_out_of_memory() rlni_fail(RLN_OUT_OF_MEMORY, "out of host memory")
#define RLNI_REQUIRE(pointer)                                                       \
  do {                                                                              \
    if (RLNI_UNLIKELY(!(pointer)))                                                  \
      return rlni_fail(RLN_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #pointer); \
  } while (0)

/* This thread's error; NULL if it has had none. */
rlni_error *rlni_error_current(void);

/* These move the thread's error out and back in, so that it can survive clean-up or go to another
 * thread. */
void rlni_error_take(rln_status status, rlni_error *out_error);
rln_status rlni_error_raise(rlni_error *error);
void rlni_error_discard(rlni_error *error);

/* Sets an error message for a callee that failed without setting one. `serial` is the thread's
 * `error_serial` from before the call. */
rln_status rlni_error_ensure(rln_status status, uint32_t serial, const char *who);

/* Gives a copy of `text`, which lasts until this thread calls this function again. */
const char *rlni_notice(const char *text);

void rlni_log(int32_t level, const char *format, ...) RLNI_PRINTF(2, 3);

#endif
