#include "graphed/tvm.h"

#include "graphed/cache.h"

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *args) {
  rln_cache_options options = {.struct_size = sizeof options};
  unsigned long long max_bytes;
  int strict;
  if (!PyArg_ParseTuple(args, "IKIp", &options.max_graphs, &max_bytes, &options.check, &strict)) {
    return NULL;
  }
  options.max_bytes = max_bytes;
  options.flags = strict ? RLN_CACHE_STRICT : 0;
  /* A VM's function can call Python, from a thread of TVM's too. */
  rlnp_expect_callbacks();
  return rlnp_none_or_raise(rln_tvm_install(&options));
}

static PyObject *uninstall(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return rlnp_none_or_raise(rln_tvm_uninstall());
}

static PyObject *route_kernels(PyObject *Py_UNUSED(module), PyObject *handle) {
  rln_object *vm = PyLong_AsVoidPtr(handle);
  return PyErr_Occurred() ? NULL : rlnp_none_or_raise(rln_tvm_route_kernels(vm));
}

static PyObject *cache(PyObject *Py_UNUSED(module), PyObject *handle) {
  rln_object *vm = PyLong_AsVoidPtr(handle);
  if (PyErr_Occurred()) return NULL;
  rlnp_cache *self = (rlnp_cache *)rlnp_cache_type.tp_alloc(&rlnp_cache_type, 0);
  if (!self) return NULL;
  const rln_status status = rln_tvm_cache(vm, &self->cache);
  if (status == RLN_OK) return (PyObject *)self;
  rlnp_raise(status);
  Py_DECREF(self);
  return NULL;
}

static PyMethodDef functions[] = {
    {"_tvm_install", install, METH_VARARGS, "Takes max_graphs, max_bytes, check and strict."},
    {"_tvm_uninstall", uninstall, METH_NOARGS, NULL},
    {"_tvm_route_kernels", route_kernels, METH_O, "Takes the handle of a VM's module."},
    {"_tvm_cache", cache, METH_O, "The Cache of the VM whose module has this handle."},
    {0}};

int rlnp_tvm_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
