#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct rlni_errors {
  rlni_error last;
  char notice[2 * RLNI_REASON_SIZE];
};

static pthread_key_t exit_key;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static bool has_exit_key;

static void free_errors(void *pointer) {
  struct rlni_errors *errors = pointer;
  rlni_thread.errors = NULL;
  rlni_error_discard(&errors->last);
  free(errors);
}

static void create_exit_key(void) { has_exit_key = !pthread_key_create(&exit_key, free_errors); }

static struct rlni_errors *thread_errors(void) {
  if (rlni_thread.errors) return rlni_thread.errors;
  pthread_once(&exit_key_once, create_exit_key);
  rlni_thread.errors = calloc(1, sizeof *rlni_thread.errors);
  if (has_exit_key) pthread_setspecific(exit_key, rlni_thread.errors);
  return rlni_thread.errors;
}

static const char *kind_of(rln_status status) {
  switch (status) {
    case RLN_INVALID_ARGUMENT:
    case RLN_LIMIT_EXCEEDED:
      return "ValueError";
    case RLN_TYPE_MISMATCH:
      return "TypeError";
    case RLN_OUT_OF_MEMORY:
      return "MemoryError";
    case RLN_NOT_FOUND:
      return "LookupError";
    default:
      return "RuntimeError";
  }
}

const char *rln_version(void) { return RLN_VERSION; }

rlni_error *rlni_error_current(void) {
  return rlni_thread.errors ? &rlni_thread.errors->last : NULL;
}

const char *rln_last_error(void) {
  const rlni_error *error = rlni_error_current();
  if (!error) return rlni_thread.error_serial ? "out of host memory" : "";
  return error->long_message ? error->long_message : error->message;
}

const char *rln_last_error_kind(void) {
  const rlni_error *error = rlni_error_current();
  if (!error) return rlni_thread.error_serial ? "MemoryError" : "";
  return error->kind;
}

int32_t rln_last_driver_code(void) {
  const rlni_error *error = rlni_error_current();
  return error ? error->driver_code : 0;
}

void rlni_error_discard(rlni_error *error) {
  rln_object *origin = error->origin;
  free(error->long_message);
  error->long_message = NULL;
  error->origin = NULL;
  error->status = RLN_OK;
  rln_object_release(origin);
}

void rlni_error_take(rln_status status, rlni_error *out_error) {
  rlni_error *error = rlni_error_current();
  if (error) {
    *out_error = *error;
    error->long_message = NULL;
    error->origin = NULL;
  } else {
    *out_error = (rlni_error){.kind = "MemoryError", .message = "out of host memory"};
  }
  out_error->status = status;
}

rln_status rlni_error_raise(rlni_error *error) {
  const rln_status status = error->status;
  struct rlni_errors *errors = thread_errors();
  rlni_thread.error_serial++;
  if (!errors) {
    rlni_error_discard(error);
    return status;
  }
  /* Releasing an error's origin runs foreign code, which may set another error. */
  do rlni_error_discard(&errors->last);
  while (errors->last.origin || errors->last.long_message);
  errors->last = *error;
  *error = (rlni_error){0};
  return status;
}

rln_status rln_set_error(rln_status status, const char *kind, const char *message) {
  rlni_error error = {.status = status};
  if (!message) message = "";
  snprintf(error.kind, sizeof error.kind, "%s", kind ? kind : kind_of(status));
  snprintf(error.message, sizeof error.message, "%s", message);
  if (strlen(message) >= sizeof error.message) error.long_message = strdup(message);
  return rlni_error_raise(&error);
}

void rlni_set_error(rln_status status, int32_t driver_code, const char *format, ...) {
  char message[4 * RLNI_REASON_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  rln_set_error(status, NULL, message);
  if (rlni_thread.errors) rlni_thread.errors->last.driver_code = driver_code;
}

rln_status rlni_error_ensure(rln_status status, uint32_t serial, const char *who) {
  if (status != RLN_OK && serial == rlni_thread.error_serial) {
    rlni_set_error(status, 0, "%s returned status %d", who, status);
  }
  return status;
}

const char *rlni_notice(const char *text) {
  struct rlni_errors *errors = thread_errors();
  if (!errors) return NULL;
  snprintf(errors->notice, sizeof errors->notice, "%s", text);
  return errors->notice;
}

static rln_log_callback log_callback;
static void *log_context;

void rln_set_log_callback(rln_log_callback callback, void *context) {
  rlni_lock(RLNI_LOCK_TABLES);
  log_callback = callback;
  log_context = context;
  rlni_unlock(RLNI_LOCK_TABLES);
}

void rlni_log(int32_t level, const char *format, ...) {
  rlni_lock(RLNI_LOCK_TABLES);
  const rln_log_callback callback = log_callback;
  void *context = log_context;
  rlni_unlock(RLNI_LOCK_TABLES);
  if (!callback) return;
  char message[2 * RLNI_REASON_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  callback(context, level, message);
}
