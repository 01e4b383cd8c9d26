#include "graphed/control.h"

#include "graphed/stack.h"
#include "tensor/placeholder.h"
#include "tensor/view.h"

static rln_status call(PyObject *body) {
  PyObject *result = rlnp_stack_check() < 0 ? NULL : PyObject_CallNoArgs(body);
  Py_XDECREF(result);
  return result ? RLN_OK : rlnp_fail();
}

static rln_status call_first(void *bodies, rln_stream Py_UNUSED(stream)) {
  return call(((PyObject **)bodies)[0]);
}

static rln_status call_second(void *bodies, rln_stream Py_UNUSED(stream)) {
  return call(((PyObject **)bodies)[1]);
}

static int read_limit(PyObject *given, rlni_control *control) {
  if (given == Py_None) return 0;
  if (!PyIndex_Check(given)) {
    PyErr_Format(PyExc_TypeError, "max_iterations must be an int or None, not %s",
                 Py_TYPE(rlnp_look(given, "max_iterations"))->tp_name);
    return -1;
  }
  rln_value limit;
  if (rlnp_is_placeholder(given)) {
    const uint32_t expression = rlnp_placeholder_read(given, &limit);
    control->limit_expression = expression == RLNI_UNRECORDED ? 0 : expression;
  } else {
    limit.as.integer = PyNumber_AsSsize_t(given, NULL);
    if (PyErr_Occurred()) return -1;
  }
  control->limit = (uint64_t)limit.as.integer;
  if (limit.as.integer >= 0) return 0;
  PyErr_Format(PyExc_ValueError, "max_iterations must not be negative, and is %lld",
               (long long)limit.as.integer);
  return -1;
}

/* PyTorch's temporaries on a device are kept by the graph's pool, which may use them again. */
static bool needs_owner(const rlnp_view *flag) {
  if (!rlni_thread.capture) return false;
  return flag->source != RLNP_FROM_TORCH || rlni_is_host(flag->tensor.device) ||
         rlni_core.capture_classify(rlni_thread.capture, rlni_tensor_span(&flag->tensor)) ==
             RLNI_MEMORY_OUTSIDE;
}

PyObject *rlnp_run_control(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *flag, *layout, *limit, *bodies[2] = {NULL};
  int is_loop;
  if (!PyArg_ParseTuple(args, "OOpOO|O", &flag, &layout, &is_loop, &limit, &bodies[0],
                        &bodies[1])) {
    return NULL;
  }
  rlnp_view view;
  rlni_control control = {.flag = &view.tensor,
                          .is_loop = is_loop,
                          .limit = RLN_NO_LIMIT,
                          .bodies = {call_first, bodies[1] ? call_second : NULL},
                          .context = (void *)bodies};
  if (read_limit(limit, &control) < 0 ||
      (layout == Py_None ? rlnp_view_require(flag, "a flag", &view)
                         : rlnp_view_from_layout(layout, flag, &view)) < 0) {
    return NULL;
  }
  const bool is_ready = !needs_owner(&view) || (control.owner = rlnp_own(flag));
  PyObject *result = is_ready ? rlnp_none_or_raise(rlni_core.control_run(&control)) : NULL;
  rln_object_release(control.owner);
  rlnp_view_close(&view);
  return result;
}
