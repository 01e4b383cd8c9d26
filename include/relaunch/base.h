/* Statuses, errors, logging, devices and counted objects.
 *
 * Every header states three things for each function: who owns what, which threads may call it,
 * and whether it is legal during a capture. Outputs are cleared on entry, and a failure leaves
 * nothing to undo. A struct that starts with `struct_size` only ever grows, and zero means the
 * default in each of its fields. */
#ifndef RELAUNCH_BASE_H
#define RELAUNCH_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RLN_API __attribute__((visibility("default")))
#define RLN_VERSION "0.2.0"

/* A status is 0 on success. Negative values, and those from RLN_USER_STATUS up, are for users. The
 * status of a user's function passes through the library unchanged. */
typedef int32_t rln_status;
enum {
  RLN_OK = 0,
  RLN_INVALID_ARGUMENT = 1,
  RLN_TYPE_MISMATCH = 2,
  RLN_OUT_OF_MEMORY = 3,
  RLN_NOT_FOUND = 4,
  RLN_UNAVAILABLE = 5,    /* no back end, driver or device */
  RLN_DRIVER_ERROR = 6,   /* see rln_last_driver_code */
  RLN_CAPTURE_FAILED = 7, /* the operation cannot be recorded */
  RLN_NOT_REPLAYED = 8,   /* a strict cache would have run the call eagerly */
  RLN_INVALID_STATE = 9,
  RLN_LIMIT_EXCEEDED = 10,
  RLN_CANCELLED = 11,      /* return this from a body that must not be run again */
  RLN_FUNCTION_ERROR = 12, /* a packed function failed; see rln_last_error_kind */
  RLN_USER_STATUS = 1000
};

/* The version of the loaded library. Static text. Any thread; legal during capture. */
RLN_API const char *rln_version(void);

/* The message, kind ("ValueError", ...) and driver code of this thread's last failure. The text is
 * borrowed until the thread's next call into the library. Any thread; legal during capture. */
RLN_API const char *rln_last_error(void);
RLN_API const char *rln_last_error_kind(void);
RLN_API int32_t rln_last_driver_code(void);

/* Records a failure on this thread and returns `status`. Copies both texts; a NULL `kind` is
 * derived from the status. Any thread; legal during capture. */
RLN_API rln_status rln_set_error(rln_status status, const char *kind, const char *message);

enum { RLN_LOG_DEBUG = 10, RLN_LOG_INFO = 20, RLN_LOG_WARNING = 30 };
typedef void (*rln_log_callback)(void *context, int32_t level, const char *message);

/* Sends the process's log to `callback` (NULL: nowhere). It runs on the thread that made the call
 * being logged, under no lock, and borrows the message. A call under way may still reach the
 * previous callback, so keep its context valid. Any thread; legal during capture. */
RLN_API void rln_set_log_callback(rln_log_callback callback, void *context);

/* DLPack's DLDevice, and its type codes. */
typedef struct {
  int32_t type, id;
} rln_device;
enum { RLN_DEVICE_CPU = 1, RLN_DEVICE_CUDA = 2, RLN_DEVICE_OPENCL = 4 };
enum { RLN_MAX_DEVICE_TYPE = 255, RLN_MAX_DEVICE_ID = 4095 };

/* Reads "cuda:1", or "cuda" for id 0. Keeps nothing. Any thread; legal during capture. */
RLN_API rln_status rln_device_parse(const char *text, rln_device *out_device);

/* "cpu", "cuda", ... as static text, or NULL. Any thread; legal during capture. */
RLN_API const char *rln_device_type_name(int32_t type);

/* The header of a counted object, laid out as TVM-FFI's. Read `type_index`; leave the rest. */
typedef struct {
  uint64_t counts;
  int32_t type_index;
  uint32_t padding;
  void (*deleter)(void *self, int flags);
} rln_object;

/* Wraps `data` in an object that the caller owns. `drop` (may be NULL) runs with the last release,
 * and not on failure. Any thread; legal during capture. */
RLN_API rln_status rln_object_create(void *data, void (*drop)(void *), rln_object **out_object);

/* The data given to rln_object_create, borrowed; NULL for any other object. Any thread; legal
 * during capture. */
RLN_API void *rln_object_data(const rln_object *object);

/* Add and give up one reference. Both accept NULL. Any thread; legal during capture. */
RLN_API void rln_object_retain(rln_object *object);
RLN_API void rln_object_release(rln_object *object);

#ifdef __cplusplus
}
#endif
#endif
