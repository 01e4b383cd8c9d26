/* The types, and the functions that concern the thread's current call. */
#include "graphed/graphed.h"

#include "graphed/binding.h"
#include "graphed/cache.h"
#include "graphed/call.h"
#include "graphed/control.h"
#include "graphed/copies.h"
#include "graphed/dispatcher.h"
#include "graphed/leaves.h"
#include "graphed/numpy_allocator.h"
#include "graphed/profile.h"
#include "graphed/stack.h"
#include "graphed/torch_mode.h"
#include "graphed/torch_versions.h"
#include "graphed/tracer.h"
#include "runtime/device.h"
#include "tensor/values.h"

static PyObject *observer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  const rlnp_call *call = rlnp_observed_call();
  return Py_NewRef(call ? call->observer : Py_None);
}

static PyObject *current_leaves(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return rlnp_current_call ? rlnp_call_leaves(rlnp_current_call) : PyList_New(0);
}

static PyObject *given_leaves(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return rlnp_current_call ? rlnp_given_leaves(&rlnp_current_call->arguments) : PyList_New(0);
}

/* (a function, a tuple of places). It gets a list of the given leaves at those places. */
static PyObject *call_with_given(PyObject *Py_UNUSED(module), PyObject *const *args,
                                 Py_ssize_t count) {
  if (count != 2 || !PyTuple_Check(args[1]) || !rlnp_current_call) {
    return PyErr_Format(PyExc_TypeError, "give a function and a tuple, during a graphed call");
  }
  const rlnp_arguments *arguments = &rlnp_current_call->arguments;
  PyObject *leaves = PyList_New(PyTuple_GET_SIZE(args[1]));
  for (Py_ssize_t i = 0; leaves && i < PyTuple_GET_SIZE(args[1]); i++) {
    const size_t place = PyLong_AsSize_t(PyTuple_GET_ITEM(args[1], i));
    if (place >= arguments->leaf_count) {
      Py_DECREF(leaves);
      return PyErr_Format(PyExc_IndexError, "the call has no leaf at that place");
    }
    PyList_SET_ITEM(leaves, i, Py_NewRef(arguments->leaves[place].object));
  }
  PyObject *result = leaves ? PyObject_CallOneArg(args[0], leaves) : NULL;
  Py_XDECREF(leaves);
  return result;
}

static PyObject *call_noting_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *function, *api, *handler = NULL;
  if (!PyArg_ParseTuple(args, "OO", &function, &api)) return NULL;
  if (api != Py_None && !(handler = rlnp_numpy_allocator_begin(api))) return NULL;
  PyObject *value = PyObject_CallNoArgs(function);
  if (handler) rlnp_numpy_allocator_end(handler);
  return value;
}

static const rlnp_guard_lookup *current_lookup(void) {
  if (rlnp_current_call && rlnp_current_call->guards) return &rlnp_current_call->lookup;
  PyErr_SetString(PyExc_RuntimeError, "no call with guards is under way");
  return NULL;
}

static PyObject *guard_lookup(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  const rlnp_guard_lookup *lookup = current_lookup();
  if (!lookup) return NULL;
  const uint32_t moving = lookup->has_matched ? lookup->reads->moving_count : 0;
  return Py_BuildValue(
      "kkNN", lookup->group, lookup->id, rlnp_tuple_of(lookup->args, lookup->count),
      rlnp_tuple_of(moving ? lookup->held.items + lookup->held.count - moving : NULL, moving));
}

static PyObject *guards_hold(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  const rlnp_guard_lookup *lookup = current_lookup();
  const int holds = lookup ? rlnp_guards_hold(lookup) : -1;
  return holds < 0 ? NULL : PyBool_FromLong(holds);
}

static rln_status run_break(void *function, rln_stream Py_UNUSED(stream)) {
  PyGILState_STATE state;
  if (!rlnp_enter(&state)) return rln_set_error(RLN_CANCELLED, NULL, "the interpreter has ended");
  PyObject *done = rlnp_stack_check() < 0 ? NULL : PyObject_CallNoArgs(rlnp_owned(function));
  const rln_status status = done ? RLN_OK : rlnp_fail();
  Py_XDECREF(done);
  rlnp_leave(state);
  return status;
}

static PyObject *add_break(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *name;
  PyObject *function;
  if (!PyArg_ParseTuple(args, "yO", &name, &function)) return NULL;
  rln_device device = RLNI_CPU;
  if (rlnp_current_call) device = rlnp_current_call->device;
  if (rlni_thread.capture) device = rlni_core.capture_info(rlni_thread.capture).device;
  if (rlni_thread.capture && !rlnp_observed_call()) {
    rlni_core.capture_refuse(rlni_thread.capture, RLN_REASON_GRAPH_BREAK, 0,
                             "relaunch.eager needs a capture by relaunch.graphed or GraphCache");
  }
  const rlnp_call *call = rlnp_observed_call();
  rln_object *held =
      call ? rlnp_own_among(function, &call->callee->cache->holders) : rlnp_own(function);
  if (!held) return NULL;
  return rlnp_none_or_raise(rln_capture_break(device, name, run_break, held, rlnp_release_object));
}

static PyObject *memory(PyObject *Py_UNUSED(module), PyObject *object) {
  rlnp_view view;
  const int found = rlnp_view_open(object, &view);
  if (found <= 0) return found ? NULL : Py_NewRef(Py_None);
  const rln_tensor *tensor = &view.tensor;
  const rlni_span span = rlni_tensor_span(tensor);
  char dtype[32];
  rln_dtype_format(tensor->dtype, dtype, sizeof dtype);
  PyObject *found_memory = Py_BuildValue(
      "kkO(NNs)", span.begin, span.end, rlni_is_host(tensor->device) ? Py_True : Py_False,
      rlnp_device_new(tensor->device), rlnp_sizes_new(tensor->shape, (size_t)tensor->ndim), dtype);
  rlnp_view_close(&view);
  return found_memory;
}

static PyMethodDef functions[] = {
    {"_observer", observer, METH_NOARGS, "The observer of this thread's watched run, or None."},
    {"_current_leaves", current_leaves, METH_NOARGS, "The leaves of the innermost call's key."},
    {"_given_leaves", given_leaves, METH_NOARGS, "Those leaves as they were before any copy."},
    {"_call_noting_arrays", call_noting_arrays, METH_VARARGS,
     "Shows the run what NumPy allocates."},
    {"_guard_lookup", guard_lookup, METH_NOARGS,
     "The group, id, arguments and moving guarded tensors of the innermost call."},
    {"_guards_hold", guards_hold, METH_NOARGS, "Whether its guard set still matches."},
    {"_read", RLNP_METHOD(rlnp_read), METH_FASTCALL, "Takes one step of a guard by itself."},
    {"_on_start", RLNP_METHOD(rlnp_tracer_on_start), METH_FASTCALL, NULL},
    {"_on_instruction", RLNP_METHOD(rlnp_tracer_on_instruction), METH_FASTCALL, NULL},
    {"_exchange_calls", rlnp_exchange_calls, METH_O, "Follows a switch of greenlets."},
    {"_add_break", add_break, METH_VARARGS, "Runs or records a function as a graph break."},
    {"_value_of", RLNP_METHOD(rlnp_value_of), METH_FASTCALL, "An expression's value in a replay."},
    {"_run_control", rlnp_run_control, METH_VARARGS, "Runs or records a loop or a branch."},
    {"_memory", memory, METH_O, "The fields of a tensor's Memory, or None."},
    {"_deliver", rlnp_deliver_tensor, METH_VARARGS, "A tensor of a result, as the caller gets it."},
    {"_use_torch_mode", rlnp_torch_mode_use, METH_VARARGS, NULL},
    {"_call_with_given", RLNP_METHOD(call_with_given), METH_FASTCALL, NULL},
    {"_bump_versions", RLNP_METHOD(rlnp_bump_versions), METH_FASTCALL, NULL},
    {0}};

int rlnp_graphed_init(PyObject *module) {
  PyTypeObject *const types[] = {&rlnp_cache_type,      &rlnp_capture_type, &rlnp_replay_order_type,
                                 &rlnp_dispatcher_type, &rlnp_guards_type,  &rlnp_tracer_type};
  for (size_t i = 0; i < RLNI_COUNT(types); i++) {
    if (PyModule_AddType(module, types[i]) < 0) return -1;
  }
  if (rlnp_placeholder_init(module) < 0 || rlnp_profile_init(module) < 0) return -1;
  return rlnp_reads_init(module) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
