#include "graphed/call.h"

#include "graphed/copies.h"
#include "graphed/framework.h"
#include "graphed/run.h"

/* Keeps our keys apart from those of the packed builtins, which may share a cache. */
static const uint64_t CALL_ID = UINT64_C(0x507974686f6e2121);

rlnp_call *rlnp_observed_call(void) {
  rlnp_call *call = rlni_thread.capture ? rlnp_current_call : NULL;
  while (call && !(call->capture && rlnp_capture_is_active(call->capture))) call = call->outer;
  return call;
}

static bool has_tensor(const rlnp_arguments *arguments) {
  for (size_t i = 0; i < arguments->leaf_count; i++) {
    if (arguments->leaves[i].at != RLNP_LEAF_IDENTITY) return true;
  }
  return false;
}

/* Finds the device from what has been added so far. Its type stays 0 if nothing names one. */
RLNI_INLINE int choose_device(rlnp_call *call) {
  const rlnp_callee *callee = call->callee;
  const rlnp_arguments *arguments = &call->arguments;
  call->device = callee->device.type ? callee->device : arguments->device;
  if (RLNI_UNLIKELY(callee->has_tvms_form) && !call->device.type && !has_tensor(arguments)) {
    call->device = rlni_core.ambient_device();
  }
  const bool may_have_framework =
      arguments->framework ||
      (call->device.type && rlni_device_has(call->device, RLNI_DEVICE_HAS_CUDA_STREAMS));
  return RLNI_UNLIKELY(may_have_framework) ? rlnp_enter_framework(call) : 0;
}

RLNI_NOINLINE static int add_users_key(rlnp_call *call) {
  if (rlnp_use_buffers(call) < 0) return -1;
  PyObject *value =
      PyObject_Vectorcall(call->callee->key, call->args, (size_t)call->count, call->keywords);
  if (!value) return -1;
  const int status = rlnp_arguments_add_implicit(&call->arguments, RLNI_IMPLICIT_KEY, value);
  Py_DECREF(value);
  return status;
}

/* A guarded tensor that moves is in the key as an argument is, so that the core can bind it. */
RLNI_NOINLINE static int add_moving_tensors(rlnp_call *call) {
  const rlnp_held *held = &call->lookup.held;
  for (uint32_t i = held->count - call->lookup.reads->moving_count; i < held->count; i++) {
    if (rlnp_arguments_add_implicit(&call->arguments, RLNI_IMPLICIT_GUARDED, held->items[i]) < 0)
      return -1;
  }
  return 0;
}

/* In an open capture the function runs anyway, and that capture's own guards follow it. */
RLNI_INLINE int find_guards(rlnp_call *call, unsigned flags) {
  if (RLNI_UNLIKELY(rlni_thread.capture)) return 0;
  call->guards = call->callee->guards;
  const int status =
      rlnp_guards_find(call->guards, &call->arguments, call->callee->cache->has_copies, call->args,
                       call->count + rlnp_keyword_count(call), &call->lookup);
  if (RLNI_UNLIKELY(call->guards->has_dropped) && !status && !call->lookup.has_matched && !flags &&
      !call->arguments.refusal) {
    call->arguments.refusal = rlnp_guards_refusal(call->guards, &call->lookup);
  }
  return call->lookup.has_matched && RLNI_UNLIKELY(call->lookup.reads->moving_count)
             ? add_moving_tensors(call)
             : status;
}

/* Completes the key. The copies come after the guards, which are of the caller's own arguments, and
 * before `key=`, which is given what the function is. */
RLNI_INLINE int add_arguments(rlnp_call *call, unsigned flags) {
  const rlnp_callee *callee = call->callee;
  rlnp_arguments *arguments = &call->arguments;
  if (rlnp_arguments_add(arguments, &callee->cache->dynamic, call->args, callee->has_tvms_form,
                         call->count, call->keywords) < 0) {
    return -1;
  }
  if (callee->guards && find_guards(call, flags) < 0) return -1;
  rlnp_arguments_set_dynamic(arguments); /* only now, so that all values share their guards */
  if (RLNI_UNLIKELY(callee->cache->has_copies) &&
      (choose_device(call) < 0 || rlnp_copies_begin(call) < 0)) {
    return -1;
  }
  if (RLNI_UNLIKELY(callee->key) && add_users_key(call) < 0) return -1;
  if (RLNI_UNLIKELY(callee->module) &&
      rlnp_arguments_add_implicit(arguments, RLNI_IMPLICIT_MODE, callee->module) < 0) {
    return -1;
  }
  if (!call->framework && choose_device(call) < 0) return -1;
  if (!call->device.type) call->device = RLNI_CPU;
  return 0;
}

RLNI_NOINLINE static int warn(const rlnp_call *call, const rln_outcome *outcome) {
  PyObject *done = PyObject_CallMethod(call->callee->wrapped, "warn", "iN", outcome->reason,
                                       rlnp_decode(outcome->notice));
  Py_XDECREF(done);
  return done ? 0 : -1;
}

RLNI_NOINLINE static rln_status serve_eagerly(const rlnp_call *call, rlni_request request) {
  PyObject *given = call->arguments.refusal;
  rlni_refusal refusal;
  refusal.reason = (rln_reason)PyLong_AsLong(PyTuple_GET_ITEM(given, 0));
  refusal.driver_code = 0;
  refusal.permanent = refusal.mild = false;
  refusal.note[0] = '\0';
  PyObject *text = PyTuple_GET_SIZE(given) == 2
                       ? Py_NewRef(PyTuple_GET_ITEM(given, 1))
                       : PyObject_CallMethod(call->callee->wrapped, "has_no_key", "OOnO",
                                             PyTuple_GET_ITEM(given, 1), PyTuple_GET_ITEM(given, 2),
                                             call->count, rlnp_or_none(call->keywords));
  const int status = text ? rlnp_write_text(text, refusal.text, sizeof refusal.text) : -1;
  Py_XDECREF(text);
  request.refusal = &refusal;
  return status < 0 ? rlnp_fail() : rlni_core.cache_serve(&request);
}

PyObject *rlnp_call_route(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords, unsigned flags) {
  PyObject *router = PyObject_CallMethod(callee->routable, "_router", NULL);
  if (router && flags) Py_SETREF(router, rlnp_optional_attribute(router, "precapture"));
  PyObject *result = router ? PyObject_Vectorcall(router, args, (size_t)count, keywords) : NULL;
  Py_XDECREF(router);
  return result;
}

RLNI_NOINLINE static bool is_for_router(const rlnp_call *call) {
  return call->callee->routable && !rlni_thread.capture &&
         PyLong_AsLong(PyTuple_GET_ITEM(call->arguments.refusal, 0)) == RLN_REASON_NEEDS_AUTOGRAD;
}

RLNI_INLINE PyObject *serve(rlnp_call *call, unsigned flags) {
  if (RLNI_UNLIKELY(call->arguments.refusal) && is_for_router(call)) {
    return rlnp_call_route(call->callee, call->args, call->count, call->keywords, flags);
  }
  const rln_call key =
      rlni_call_key(&call->arguments.call, call->device, call->guards ? call->lookup.id : CALL_ID,
                    call->guards ? RLNI_CALL_GUARDED : 0);
  rln_outcome outcome = {0};
  rlnp_cache *cache = call->callee->cache;
  const rlni_request request = {cache->cache, &key,     flags, &rlnp_hooks,      rlnp_body,
                                call,         &outcome, NULL,  &cache->last_hit, cache->varies};
  const rln_status status = RLNI_UNLIKELY(call->arguments.refusal)
                                ? serve_eagerly(call, request)
                                : rlni_core.cache_serve(&request);
  /* The recording of a precapture is never launched, and neither is one whose call has failed. */
  if (RLNI_UNLIKELY(call->observer) && (status != RLN_OK || call->observed_runs > 1)) {
    rlnp_put_back(call);
  }
  if (RLNI_UNLIKELY(status != RLN_OK)) return rlnp_raise(status);
  const bool failed = RLNI_UNLIKELY(outcome.notice) && warn(call, &outcome) < 0;
  if (RLNI_UNLIKELY(outcome.result)) rln_object_release(outcome.result);
  if (failed) return NULL;
  if (RLNI_LIKELY(call->delivered)) return Py_NewRef(call->delivered);
  if (call->observer) rlnp_forget_error();
  return call->copier ? rlnp_follow_plan(call, call->copier) : Py_NewRef(rlnp_or_none(call->value));
}

PyObject *rlnp_call_run(const rlnp_callee *callee, PyObject *const *args, Py_ssize_t count,
                        PyObject *keywords, unsigned flags) {
  rlnp_call call; /* It is too large to be cleared on every hit. */
  call.callee = callee;
  call.args = args;
  call.count = count;
  call.keywords = keywords;
  call.outer = rlnp_current_call;
  call.observed_runs = 0;
  call.is_uncopied = call.has_scope = false;
  call.guards = NULL;
  call.copied.count = 0;
  call.capture = NULL;
  call.placeholders.first = NULL;
  call.expressions = NULL;
  call.framework = call.observer = call.value = call.copier = call.delivered = NULL;
  rlnp_arguments_open(&call.arguments);
  call.arguments.refusal = Py_XNewRef(callee->refusal);

  const int status = add_arguments(&call, flags);
  rlnp_current_call = &call;
  PyObject *result = status < 0 ? NULL : serve(&call, flags);
  if (RLNI_UNLIKELY(call.copied.count)) result = rlnp_copies_end(&call, result);
  rlnp_current_call = call.outer;
  if (RLNI_UNLIKELY(call.has_scope)) rln_scope_end(&call);

  if (RLNI_UNLIKELY(call.capture)) rlnp_close_capture(&call);
  Py_XDECREF(call.framework);
  Py_XDECREF(call.value);
  Py_XDECREF(call.copier);
  Py_XDECREF(call.delivered);
  if (call.guards) rlnp_guard_lookup_end(&call.lookup);
  rlnp_arguments_close(&call.arguments);
  return result;
}
