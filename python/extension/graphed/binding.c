#include "graphed/binding.h"

#include "graphed/numpy_allocator.h"
#include "tensor/ndarray.h"

/* The fields of a NewTensor, in relaunch._graphed.results. */
enum { ALLOCATE, CLONE };

PyObject *rlnp_unpack_arguments(rlnp_call *call, bool has_placeholders) {
  const rlnp_arguments *arguments = &call->arguments;
  PyObject *values = rlnp_tuple_of(call->args, call->count + rlnp_keyword_count(call));
  for (uint32_t i = 0; values && has_placeholders && i < arguments->dynamic_count; i++) {
    PyObject **place = &PyTuple_GET_ITEM(values, arguments->dynamic[i].position);
    PyObject *made =
        rlnp_placeholder_new(&call->placeholders, *place, call->placeholders.capture ? i + 1 : 0);
    Py_SETREF(*place, made);
    if (!made) Py_CLEAR(values);
  }
  PyObject *kwargs = values ? PyDict_New() : NULL;
  for (Py_ssize_t i = 0; kwargs && i < rlnp_keyword_count(call); i++) {
    PyObject *value = PyTuple_GET_ITEM(values, call->count + i);
    if (PyDict_SetItem(kwargs, PyTuple_GET_ITEM(call->keywords, i), value) < 0) Py_CLEAR(kwargs);
  }
  PyObject *args = kwargs ? PyTuple_GetSlice(values, 0, call->count) : NULL;
  Py_XDECREF(values);
  return Py_BuildValue("NN", args, kwargs);
}

/* `how` is an array to make another like, or a function that gives a tensor and its address. */
static PyObject *allocate(PyObject *how, uint64_t *out_address) {
  if (RLNI_LIKELY(Py_IS_TYPE(how, rlnp_ndarray_type))) {
    PyObject *array = rlnp_numpy_empty_like(how);
    if (array) *out_address = (uintptr_t)((rlnp_ndarray *)array)->data;
    return array;
  }
  PyObject *pair = PyObject_CallNoArgs(how);
  if (!pair) return NULL;
  *out_address = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(pair, 1));
  PyObject *tensor = Py_NewRef(PyTuple_GET_ITEM(pair, 0));
  Py_DECREF(pair);
  return tensor;
}

rln_status rlnp_bind(void *context, rln_object *result, const rlni_expression *expressions,
                     uint64_t *out_results) {
  rlnp_call *call = context;
  call->expressions = expressions;
  PyObject *plan = rlnp_owned(result);
  if (!plan || !PyList_CheckExact(plan)) return RLN_OK;
  PyObject *tensors = PyList_GET_ITEM(plan, 1);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tensors); i++) {
    PyObject *each = PyTuple_GET_ITEM(tensors, i);
    PyObject *made = out_results ? allocate(PyTuple_GET_ITEM(each, ALLOCATE), &out_results[i])
                                 : PyObject_CallOneArg(PyTuple_GET_ITEM(each, CLONE), Py_None);
    const int status = made ? rlnp_arguments_add_result(&call->arguments, made) : -1;
    Py_XDECREF(made);
    if (status < 0) return rlnp_fail();
  }
  return RLN_OK;
}

PyObject *rlnp_value_of(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  const rlnp_call *call = rlnp_current_call;
  if (count != 2 || !call || !call->expressions) {
    return PyErr_Format(PyExc_RuntimeError, "no replay with dynamic scalars is under way");
  }
  const rlni_expression *found = &call->expressions[PyLong_AsSize_t(args[0]) - 1];
  PyObject *number = found->dtype.code == RLN_DTYPE_FLOAT
                         ? PyFloat_FromDouble(found->value.real)
                         : PyLong_FromLongLong(found->value.integer);
  if (number && !Py_IS_TYPE(number, (PyTypeObject *)args[1])) {
    Py_SETREF(number, PyObject_CallOneArg(args[1], number));
  }
  return number;
}
