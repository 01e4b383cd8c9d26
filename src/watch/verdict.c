#include "watch/verdict.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

RLNI_PRINTF(3, 0)
static void set(rlni_refusal *refusal, rln_reason reason, const char *format, va_list arguments) {
  refusal->reason = reason;
  refusal->driver_code = 0;
  refusal->permanent = refusal->mild = false;
  refusal->note[0] = '\0';
  vsnprintf(refusal->text, sizeof refusal->text, format, arguments);
}

void rlni_refusal_set(rlni_refusal *refusal, rln_reason reason, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set(refusal, reason, format, arguments);
  va_end(arguments);
}

void rlni_verdict_refuse(rlni_verdict *verdict, rln_reason reason, const char *format, ...) {
  if (verdict->state != RLNI_ACCEPTED) return;
  verdict->state = RLNI_REFUSED;
  rlni_refusal *refusal = &verdict->refusal;
  va_list arguments;
  va_start(arguments, format);
  set(refusal, reason, format, arguments);
  va_end(arguments);
  if (verdict->annotate) {
    verdict->annotate(verdict->context, reason, refusal->note, sizeof refusal->note);
  }
}

void rlni_verdict_fail(rlni_verdict *verdict) {
  if (verdict->state == RLNI_ACCEPTED) {
    const rlni_error *error = rlni_error_current();
    const int32_t driver_code = rln_last_driver_code();
    const bool on_host = !error || (error->status == RLN_OUT_OF_MEMORY && !driver_code);
    const char *text = rln_last_error(); /* PyTorch's go on with lines of advice on debugging. */
    rlni_verdict_refuse(verdict, on_host ? RLN_REASON_OUT_OF_MEMORY : RLN_REASON_CAPTURE_FAILED,
                        "the capture failed: %.*s", (int)strcspn(text, "\n"), text);
    verdict->refusal.driver_code = driver_code;
  }
  verdict->state = RLNI_FAILED;
}
