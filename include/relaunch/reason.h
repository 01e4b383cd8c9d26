/* Why a call was not replayed. A program tests the code; the text beside it is for people, and its
 * wording may change. Later releases may add codes. */
#ifndef RELAUNCH_REASON_H
#define RELAUNCH_REASON_H

#include <stdint.h>

typedef int32_t rln_reason;
enum {
  RLN_REASON_NONE = 0,

  /* The cache did not try to capture the call. */
  RLN_REASON_DISABLED = 1,         /* RELAUNCH_DISABLE is set */
  RLN_REASON_SEALED = 2,           /* the cache is sealed, and has no graph for these arguments */
  RLN_REASON_CACHE_FULL = 3,       /* more keys are in use than max_graphs */
  RLN_REASON_OVER_BUDGET = 4,      /* a graph or a copy does not fit in max_bytes */
  RLN_REASON_ARGUMENTS_CHANGE = 5, /* few calls have the arguments of an earlier one */
  RLN_REASON_REENTERED = 6,        /* the call that made this one is using its graph or buffers */
  RLN_REASON_UNAVAILABLE = 7,      /* the device has no back end or no driver */
  RLN_REASON_NO_KEY = 8,           /* an argument cannot be described */
  RLN_REASON_NOT_COPIED = 9,       /* a copy could not stand in for an argument */
  RLN_REASON_ABOVE_BUCKETS = 10,   /* a size is above its largest bucket */

  /* A replay would not do what the function does. */
  RLN_REASON_NOTHING_LAUNCHED = 11,
  RLN_REASON_HOST_CODE = 12,       /* host code reads or writes a tensor */
  RLN_REASON_HOST_WAIT = 13,       /* the host waits for the device, or copies to or from it */
  RLN_REASON_STATE_CHANGED = 14,   /* the function changes an object on the host */
  RLN_REASON_LAUNCHES_DIFFER = 15, /* two runs with the same arguments launched different work */
  RLN_REASON_RESULT = 16,          /* a replay could not make the function's result */
  RLN_REASON_OUTSIDE_CAPTURE = 17, /* work or an event is on a stream that is not being captured */
  RLN_REASON_GRAPH_BREAK = 18,     /* a graph break cannot be replayed as it is */
  RLN_REASON_NEEDS_AUTOGRAD = 19,
  RLN_REASON_UNSUPPORTED = 20,    /* the back end or the framework cannot record an operation */
  RLN_REASON_LIMIT_EXCEEDED = 21, /* the graph would be too large */
  RLN_REASON_REQUESTED = 22,      /* the body called rln_capture_refuse */

  /* Something went wrong. */
  RLN_REASON_FUNCTION_FAILED = 23,
  RLN_REASON_CAPTURE_FAILED = 24, /* in the driver or the framework */
  RLN_REASON_OUT_OF_MEMORY = 25,  /* on the host */
  RLN_REASON_STALE_GRAPH = 26,    /* check mode found that the function now launches other work */

  /* These arise only in Python. */
  RLN_REASON_HIDDEN_STATE = 27, /* the function reads what no guard can check */
  RLN_REASON_VALUE_NEEDED = 28  /* it looks at a dynamic scalar, whose value is then in the key */
};

#endif
