#include "graphed/run.h"

#include "graphed/binding.h"
#include "graphed/copies.h"
#include "graphed/leaves.h"
#include "graphed/stack.h"
#include "runtime/device.h"

/* For each leaf: its object, the position of its argument, and whether it is keyed by identity. */
static PyObject *described_leaves(rlnp_call *call) {
  PyObject *leaves = rlnp_call_leaves(call);
  for (size_t i = 0; leaves && i < call->arguments.leaf_count; i++) {
    const rlnp_leaf *leaf = &call->arguments.leaves[i];
    PyObject *item = Py_BuildValue("Oii", PyList_GET_ITEM(leaves, i), leaf->position,
                                   leaf->at == RLNP_LEAF_IDENTITY);
    if (!item || PyList_SetItem(leaves, (Py_ssize_t)i, item) < 0) Py_CLEAR(leaves);
  }
  return leaves;
}

void rlnp_close_capture(rlnp_call *call) {
  rlnp_placeholders_settle(&call->placeholders);
  if (call->capture) call->capture->capture = NULL;
  Py_CLEAR(call->capture);
  Py_CLEAR(call->observer);
}

void rlnp_put_back(const rlnp_call *call) {
  PyObject *done = PyObject_CallMethod(call->observer, "put_back", NULL);
  if (!done) PyErr_WriteUnraisable(call->callee->function);
  Py_XDECREF(done);
}

static PyObject *new_observer(rlnp_call *call, rlni_capture *capture, PyObject *notes) {
  PyObject *leaves = rlnp_use_buffers(call) < 0 ? NULL : described_leaves(call);
  call->placeholders.capture = capture;
  PyObject *arguments = leaves ? rlnp_unpack_arguments(call, true) : NULL, *observer = NULL;
  if (arguments) {
    PyObject *last_notes = rlnp_owned(rlni_core.capture_info(capture).last_notes);
    call->capture->lent = true;
    observer = PyObject_CallFunctionObjArgs(
        call->callee->wrapped, call->capture, rlnp_or_none(call->framework),
        rlnp_or_none(call->arguments.framework_values), arguments, leaves, rlnp_or_none(last_notes),
        notes, NULL);
    call->capture->lent = false;
  }
  Py_XDECREF(arguments);
  Py_XDECREF(leaves);
  return observer;
}

static rln_status prepare(void *context, rlni_capture *capture) {
  rlnp_call *call = context;
  rlnp_close_capture(call);
  if (rlnp_stack_check() < 0) return rlnp_fail();
  /* What watches a run belongs to the thread, so one greenlet at a time can have it. */
  if (rlnp_has_suspended_run()) {
    static const char text[] = "another greenlet is in the middle of a warm-up or a capture";
    rlni_core.capture_refuse(capture, RLN_REASON_REENTERED, RLNI_REFUSE_MILDLY, text);
    return rln_set_error(RLN_INVALID_STATE, NULL, text);
  }
  PyObject *notes = PyDict_New();
  rln_object *held = notes ? rlnp_own_among(notes, &call->callee->cache->holders) : NULL;
  if (held) rlni_core.capture_set_notes(capture, held);
  if (held && (call->capture = rlnp_capture_new(capture))) {
    call->observer = new_observer(call, capture, notes);
  }
  rln_object_release(held);
  Py_XDECREF(notes);
  if (call->observer) return RLN_OK;
  rlnp_close_capture(call);
  return rlnp_fail();
}

/* The observer gives the function's value, and the plan by which a replay makes its own. */
static rln_status run_observed(rlnp_call *call) {
  call->observed_runs++;
  call->capture->lent = true;
  PyObject *pair = rlnp_call_observer(call->observer);
  call->capture->lent = false;
  rlnp_placeholders_settle(&call->placeholders);
  if (!pair) return rlnp_fail();
  const rlni_capture_info run = rlni_core.capture_info(call->capture->capture);
  PyObject *plan = PyTuple_GET_ITEM(pair, 1);
  if (run.running || !call->value) Py_XSETREF(call->value, Py_NewRef(PyTuple_GET_ITEM(pair, 0)));
  rln_status status = RLN_OK;
  if (plan != Py_None && !run.recording) {
    Py_XSETREF(call->copier, Py_NewRef(plan));
  } else if (plan != Py_None) {
    rln_object *result = rlnp_own_among(plan, &call->callee->cache->holders);
    status = result ? rln_capture_set_result(result) : rlnp_fail();
    rln_object_release(result);
  }
  Py_DECREF(pair);
  return status;
}

RLNI_NOINLINE static PyObject *call_unpacked(rlnp_call *call, bool has_placeholders) {
  call->placeholders.capture = NULL;
  PyObject *arguments = rlnp_unpack_arguments(call, has_placeholders), *value = NULL;
  if (arguments) {
    PyObject *function = call->callee->function;
    PyObject *args = PyTuple_GET_ITEM(arguments, 0), *kwargs = PyTuple_GET_ITEM(arguments, 1);
    value = call->framework
                ? PyObject_CallMethod(call->framework, "call", "NOOO",
                                      rlnp_device_new(call->device), function, args, kwargs)
                : PyObject_Call(function, args, kwargs);
  }
  Py_XDECREF(arguments);
  rlnp_placeholders_settle(&call->placeholders);
  return value;
}

rln_status rlnp_body(void *context, rln_stream Py_UNUSED(stream)) {
  rlnp_call *call = context;
  if (rlnp_stack_check() < 0) return rlnp_fail();
  if (call->capture && rlnp_capture_is_active(call->capture)) return run_observed(call);
  if (call->capture) {
    rlnp_put_back(call);
    rlnp_close_capture(call);
    rlnp_forget_error();
  }
  if (rlnp_use_buffers(call) < 0) return rlnp_fail();
  /* A launcher takes a placeholder for a pointer, and must do so in every kind of run. */
  const bool has_placeholders = RLNI_UNLIKELY(call->arguments.dynamic_count) &&
                                rlni_device_has(call->device, RLNI_DEVICE_HAS_CUDA_STREAMS);
  PyObject *value = call->framework || has_placeholders
                        ? call_unpacked(call, has_placeholders)
                        : PyObject_Vectorcall(call->callee->function, call->args,
                                              (size_t)call->count, call->keywords);
  Py_XSETREF(call->value, value);
  return value ? RLN_OK : rlnp_fail();
}

static PyObject *act_and_give_constant(PyObject *plan) {
  for (Py_ssize_t i = 1; i < PyTuple_GET_SIZE(plan); i++) {
    PyObject *done = PyObject_CallNoArgs(PyTuple_GET_ITEM(plan, i));
    if (!done) return NULL;
    Py_DECREF(done);
  }
  return Py_NewRef(PyTuple_GET_ITEM(plan, 0));
}

PyObject *rlnp_follow_plan(rlnp_call *call, PyObject *plan) {
  if (PyList_CheckExact(plan)) plan = PyList_GET_ITEM(plan, 0);
  if (PyTuple_CheckExact(plan)) return act_and_give_constant(plan);
  if (PyLong_CheckExact(plan) && !call->copied.count) {
    return Py_NewRef(call->arguments.leaves[PyLong_AsLong(plan)].object);
  }
  PyObject *leaves = rlnp_call_leaves(call);
  if (!leaves) return NULL;
  PyObject *value =
      PyLong_CheckExact(plan) ? PyObject_GetItem(leaves, plan) : PyObject_CallOneArg(plan, leaves);
  Py_DECREF(leaves);
  return value;
}

RLNI_COLD static rln_status fill_outputs(const rlnp_call *call) {
  PyObject *done = PyObject_CallMethod(call->observer, "fill_outputs", NULL);
  Py_XDECREF(done);
  return done ? RLN_OK : rlnp_fail();
}

static rln_status deliver(void *context, rln_object *result, uint32_t how, rln_stream stream) {
  rlnp_call *call = context;
  if (RLNI_UNLIKELY(how == RLNI_RAN_PRECAPTURE)) {
    if (!call->callee->has_tvms_form) return RLN_OK;
    RLNI_TRY(fill_outputs(call));
  }
  if (RLNI_UNLIKELY(stream && rlni_is_host(call->device))) {
    RLNI_TRY(rlnp_hold_leaves(&call->arguments, call->guards ? &call->lookup.held : NULL, stream));
  }
  call->delivered = result ? rlnp_follow_plan(call, rlnp_owned(result)) : Py_NewRef(Py_None);
  return call->delivered ? RLN_OK : rlnp_fail();
}

/* A refusal can come from a kernel, or from a library that has let the GIL go. If the note cannot
 * be made, the reason goes without one. */
static void annotate(void *context, rln_reason reason, char *out_note, size_t capacity) {
  const rlnp_call *call = context;
  PyGILState_STATE state;
  if (!rlnp_enter(&state)) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject *note = PyObject_CallMethod(call->callee->wrapped, "note", "iOO", reason,
                                       rlnp_or_none(call->observer),
                                       rlnp_or_none(call->capture ? call->capture->place : NULL));
  if (!note || rlnp_write_text(note, out_note, capacity) < 0) {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  }
  Py_XDECREF(note);
  PyErr_Restore(type, value, traceback);
  rlnp_leave(state);
}

static bool excuses(void *context, rln_reason reason) {
  const rlnp_call *call = context;
  if (!call->guards) return false;
  return (call->is_uncopied && call->guards->is_mild) ||
         rlnp_guards_excuse(call->guards, &call->lookup, reason);
}

static uint64_t latest_id(void *context) {
  const rlnp_call *call = context;
  return call->guards && !call->lookup.has_matched ? call->lookup.latest : 0;
}

const rlni_hooks rlnp_hooks = {true, prepare, deliver, rlnp_bind, annotate, excuses, latest_id};
