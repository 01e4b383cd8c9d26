/* Why one call cannot be replayed. */
#ifndef RLNI_WATCH_REFUSAL_H
#define RLNI_WATCH_REFUSAL_H

#include "base/compiler.h"
#include "relaunch/reason.h"

enum { RLNI_REFUSAL_SIZE = 512 };

typedef struct {
  rln_reason reason; /* RLN_REASON_NONE if there is no refusal; the rest is then not set */
  int32_t driver_code;
  bool permanent; /* a later run might not show the fault, so the key is never tried again */
  bool mild;      /* even a strict cache only runs the call eagerly */
  char text[RLNI_REFUSAL_SIZE];
  char note[RLNI_REFUSAL_SIZE]; /* what the front end adds to the text; may be empty */
} rlni_refusal;

/* How a front end refuses a run. With RLNI_REFUSE_AFTER_LAUNCH the recording is right for this one
 * call, so it is launched before the key is refused. */
enum { RLNI_REFUSE_PERMANENTLY = 1, RLNI_REFUSE_MILDLY = 2, RLNI_REFUSE_AFTER_LAUNCH = 4 };

/* Writes a front end's note on a refusal: what the user can do, and where in the user's code it
 * arose. It is called on the thread of the call, under no lock. */
typedef void (*rlni_annotate)(void *context, rln_reason reason, char *out_note, size_t capacity);

void rlni_refusal_set(rlni_refusal *refusal, rln_reason reason, const char *format, ...)
    RLNI_PRINTF(3, 4);

#endif
