/* All that the Python extension may use of the core, besides the public headers.
 *
 * The extension is always built with this very library, so none of this is promised to anyone else.
 * The headers below have only plain data and inline code, such as the encoder of keys. The core's
 * own structs stay opaque, and its functions are reached through the one table, rlni_core. */
#ifndef RLNI_FRONTEND_H
#define RLNI_FRONTEND_H

#include "base/tensor.h"
#include "base/thread.h"
#include "cache/request.h"
#include "call/call.h"
#include "call/copied.h"
#include "call/parameter_flags.h"
#include "ffi/abi.h"
#include "ffi/dynamic.h"
#include "ffi/kernel.h"
#include "graph/control.h"
#include "graph/recorder.h"
#include "relaunch/relaunch.h"
#include "watch/memory.h"
#include "watch/uses.h"

typedef struct rlni_capture rlni_capture;

/* What a front end can know of a watched or recorded run. */
typedef struct {
  rln_device device;
  bool recording;
  bool running; /* work takes effect as it is launched */
  bool refused;
  bool will_be_checked; /* it is a recording, and the cache is in check mode */
  size_t launches;
  rln_object *last_notes; /* borrowed: what capture_set_notes was given in this key's last run */
} rlni_capture_info;

/* A function with no comment here is the core's own of that name, with rlni_ in front. */
typedef struct {
  void (*set_blocking_hooks)(const rlni_blocking_hooks *hooks);
  /* Gives the thread's last error the exception that it came from, which this takes, and a driver's
   * code. The other function takes the exception back out, or gives NULL. */
  void (*set_error_origin)(rln_object *origin, int32_t driver_code);
  rln_object *(*take_error_origin)(void);
  rln_reason (*last_error_reason)(void);
  void *(*object_new)(size_t size, int32_t type_index, void (*finalize)(void *));
  bool (*object_is)(const rln_object *object, void (*finalize)(void *));

  rln_status (*device_check)(int64_t type, int64_t id);
  rlni_device_text (*device_format)(rln_device device);
  rln_device (*ambient_device)(void);
  /* Readies the back end to see every launch of the run that follows, or says why it cannot. */
  rln_status (*device_prepare_watch)(rln_device device);

  bool (*is_kernel)(const rln_object *object);
  const char *(*kernel_name)(const rln_object *kernel);
  const rlni_signature *(*kernel_signature)(const rln_object *kernel);
  rln_status (*kernel_call)(rln_object *kernel, const rln_value *args, int32_t count,
                            uint64_t read_only_mask);
  rln_status (*kernel_call_borrowed)(rln_object *kernel, const rln_value *args, int32_t count,
                                     uint64_t read_only_mask);
  rln_status (*kernel_call_dynamic)(rln_object *kernel, rln_value *args, int32_t count,
                                    uint64_t read_only_mask, uint32_t *expressions);
  rln_status (*tensor_copy)(const rln_tensor *to, rln_object *to_owner, const rln_tensor *from,
                            rln_object *from_owner);
  rln_status (*tensor_fill)(const rln_tensor *to, rln_object *owner, const rln_value *scalar);

  rln_status (*control_run)(const rlni_control *control);

  rln_status (*call_add_tensor)(rlni_call *call, const rln_tensor *tensor, bool read_only,
                                unsigned label);
  rln_status (*cache_create_with_keywords)(const rln_cache_options *options, rln_cache **out_cache);
  rln_status (*cache_serve)(const rlni_request *request);
  void (*cache_forget)(rln_cache *cache, const void *object);
  void (*cache_forget_id)(rln_cache *cache, uint64_t id);

  /* As in call/copies.h, for the copies of this cache. */
  rln_status (*copies_begin)(rln_cache *cache, rlni_call *call, rln_device device,
                             const rlni_copy_hooks *hooks, void *context,
                             rlni_copied_list *out_copied, rlni_refusal *out_refusal);
  bool (*copies_note_result)(rln_cache *cache, const rln_tensor *result);
  rln_status (*copies_trim)(rln_cache *cache, size_t first, size_t end, int64_t *shape,
                            int32_t ndim, bool *out_trimmed);
  rln_status (*copies_end)(rln_cache *cache, rln_status status);

  /* These four are for a `prepare` hook. Each retains the object that it is given. */
  void (*capture_set_notes)(rlni_capture *capture, rln_object *notes);
  void (*capture_use_own_stream)(rlni_capture *capture);
  void (*capture_set_recorder)(rlni_capture *capture, const rlni_recorder *recorder, void *context);
  void (*capture_set_order)(rlni_capture *capture, rln_object *order);

  rlni_capture_info (*capture_info)(const rlni_capture *capture);
  void (*capture_refuse)(rlni_capture *capture, rln_reason reason, unsigned flags,
                         const char *text);
  void (*capture_ignore_warm_up)(rlni_capture *capture);
  /* If the launches differ from the warm-up's, this run then counts as the warm-up. */
  void (*capture_follow_set_up)(rlni_capture *capture);
  /* Retains `object` for as long as the graph lives, and adds to the graph's bytes. */
  void (*capture_keep)(rlni_capture *capture, rln_object *object, size_t bytes);
  /* Adds a framework's operation to the trace. The next two add its arguments: a scalar is an int
   * or a float, and any other value stands for a digest. */
  void (*capture_add_launch)(rlni_capture *capture, const char *name);
  void (*capture_add_scalar)(rlni_capture *capture, uint32_t position, rln_value value);
  rlni_memory_kind (*capture_add_memory)(rlni_capture *capture, uint32_t position, rlni_span span,
                                         bool on_host, rln_object *owner);
  void (*capture_note_new)(rlni_capture *capture, rlni_span span, unsigned flags);
  void (*capture_note_guarded)(rlni_capture *capture, rlni_span span);
  bool (*capture_must_keep)(const rlni_capture *capture, rlni_span span);
  void (*capture_forbid_writes)(rlni_capture *capture, rlni_span span);
  rlni_memory_kind (*capture_classify)(const rlni_capture *capture, rlni_span span);

  /* Asks that each replay use new memory in place of this temporary. False if it cannot. The `bind`
   * hook gives that memory, in the order of the calls that were true. */
  bool (*capture_add_result)(rlni_capture *capture, rlni_span span);
  rlni_uses *(*capture_uses)(rlni_capture *capture);
  void (*uses_add)(rlni_uses *uses, rlni_span span, uint32_t flags);
  void (*uses_pin)(rlni_uses *uses, rlni_span span);
  void (*uses_allow_copy)(rlni_uses *uses, rlni_span span);
  void (*uses_look)(rlni_uses *uses, uint64_t inputs, const char *what);
  uint32_t (*uses_convert)(rlni_uses *uses, uint32_t expression, rln_dtype dtype, size_t launch,
                           uint32_t position);
  void (*uses_set_argument)(rlni_uses *uses, const void *kernel, uint32_t index,
                            uint32_t conversion);
  uint32_t (*expression_constant)(rlni_expressions *list, bool is_real, rlni_number value);
  uint32_t (*expression_add)(rlni_expressions *list, rlni_operation operation, rln_dtype dtype,
                             uint32_t left, uint32_t right);

  /* The order of the graphs that share a memory pool, and the size of that pool. */
  rln_status (*order_create)(rln_device device, rln_object **out_order);
  void (*order_set_bytes)(rln_object *order, uint64_t bytes);
} rlni_core_table;

extern RLNI_SHARED const rlni_core_table rlni_core;

#endif
