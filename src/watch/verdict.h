/* Whether a watched or recorded run can become a graph, and why not. */
#ifndef RLNI_WATCH_VERDICT_H
#define RLNI_WATCH_VERDICT_H

#include "watch/refusal.h"

/* A run starts as RLNI_ACCEPTED. Every other state has a refusal. If that state has one too, the
 * recording is right for its own call, and for no other. */
typedef enum {
  RLNI_ACCEPTED,
  RLNI_REFUSED,    /* the recording works, but a replay of it would be wrong */
  RLNI_EMPTY,      /* nothing was recorded, so all that the body does has been done */
  RLNI_FAILED,     /* the recording itself failed, which may be why the body did */
  RLNI_NOT_STARTED /* it failed before the body was called */
} rlni_run_state;

typedef struct {
  rlni_run_state state;
  rlni_refusal refusal;
  rlni_annotate annotate; /* may be NULL */
  void *context;
} rlni_verdict;

/* The first refusal is the one that is kept. */
void rlni_verdict_refuse(rlni_verdict *verdict, rln_reason reason, const char *format, ...)
    RLNI_PRINTF(3, 4);

/* The recording has failed, with the thread's last error. */
void rlni_verdict_fail(rlni_verdict *verdict);

#endif
