/* What the generated entry points share with the model. */
#ifndef STANDIN_DRIVER_CALLS_H_
#define STANDIN_DRIVER_CALLS_H_

#include <cuda.h>
#include <stdbool.h>

#include "driver_entries.h"

enum call_flags {
  CALL_PER_THREAD_STREAM = 1,
  CALL_BEFORE_INIT = 2,
  CALL_IGNORES_STICKY_ERROR = 4,
  CALL_GIVES_BACK = 8,
};

struct call {
  enum call_id id;
  CUresult forced_error;
  bool proceeds;
};

/* Takes the driver's lock, which call_end drops. */
struct call call_begin(enum call_id id, unsigned flags);
CUresult call_end(struct call call, CUresult status);
CUresult call_not_modelled(const char *symbol);

typedef void (*any_fn)(void);

/* The rows of one call and stream variant are adjacent, newest first. */
struct procedure {
  enum call_id id;
  int version;
  bool per_thread;
  any_fn address;
};

struct error_name {
  CUresult code;
  const char *name, *text;
};

extern const char *const call_names[CALL_COUNT]; /* sorted */
extern const struct procedure procedures[];      /* ends with a NULL address */
extern const struct error_name error_names[];    /* ends with a NULL name */

#endif /* STANDIN_DRIVER_CALLS_H_ */
