#include "graph/condition.h"

#include <time.h>

#include "base/error.h"
#include "graph/backend.h"

/* To poll, a front end may have to wait several milliseconds for its interpreter's lock. */
enum { POLL_MILLISECONDS = 50 };

rln_status rlni_condition_read(const rlni_condition *condition, rln_stream stream,
                               bool *out_is_set) {
  uint32_t value = 0;
  rlni_open_device open;
  RLNI_TRY(rlni_device_open(condition->device, &open));
  /* A worker binds the flag's address in order with its other work. */
  rln_status status =
      stream && open.backend->run_host ? open.backend->stream_synchronize(stream) : RLN_OK;
  if (status == RLN_OK) {
    status = open.backend->download(stream, &value, (const void *)(uintptr_t)condition->data,
                                    condition->offset, condition->size);
  }
  *out_is_set = value;
  return rlni_device_close(&open, status);
}

static int64_t milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

rln_status rlni_condition_repeat(const rlni_condition *condition, uint64_t done, rln_body body,
                                 void *context, rln_stream stream) {
  const rlni_blocking_hooks *hooks = RLNI_LOAD(rlni_blocking);
  const bool polls = hooks && hooks->poll;
  for (int64_t polled = polls ? milliseconds() : 0;; done++) {
    bool is_set;
    RLNI_TRY(rlni_condition_read(condition, stream, &is_set));
    if (!is_set || done >= condition->limit) return RLN_OK;
    RLNI_TRY(body(context, stream));
    if (polls && RLNI_UNLIKELY(milliseconds() - polled >= POLL_MILLISECONDS)) {
      RLNI_TRY(hooks->poll());
      polled = milliseconds();
    }
  }
}
