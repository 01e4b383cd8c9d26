/* Where functions come from: C code, modules and the registry. */
#include <dlfcn.h>

#include "tensor/function.h"
#include "tensor/values.h"

static PyObject *hand_over(rln_status status, rln_object *object) {
  PyObject *made = status == RLN_OK ? rlnp_object_new(object) : rlnp_raise(status);
  rln_object_release(object);
  return made;
}

/* A function that the caller releases; NULL, with an exception, if `object` is none. */
static rln_object *read_function(PyObject *object) {
  rln_value value = {0};
  if (PyCallable_Check(object) && rlnp_value_read(object, &value) < 0) return NULL;
  if (value.type_index == RLN_TYPE_FUNCTION) return value.as.object;
  rln_value_release(&value);
  PyErr_Format(PyExc_TypeError, "expected a function, not %s", Py_TYPE(object)->tp_name);
  return NULL;
}

static PyObject *kernel_from_c(PyObject *module, PyObject *args) {
  (void)module;
  const char *prototype;
  unsigned long long address;
  PyObject *owner, *sizes = NULL;
  if (!PyArg_ParseTuple(args, "sKO|O!", &prototype, &address, &owner, &PyTuple_Type, &sizes))
    return NULL;
  rln_object *held = owner == Py_None ? NULL : rlnp_own(owner), *kernel;
  if (!held && owner != Py_None) return NULL;
  const rln_status status =
      rln_kernel_from_c(prototype, (void (*)(void))(uintptr_t)address, held, &kernel);
  PyObject *made = status == RLN_OK ? rlnp_c_kernel_new(kernel, PyTuple_GET_ITEM(args, 0), sizes)
                                    : rlnp_raise(status);
  rln_object_release(kernel);
  rln_object_release(held);
  return made;
}

static PyObject *kernel_from_packed(PyObject *module, PyObject *args) {
  (void)module;
  const char *name;
  PyObject *given;
  if (!PyArg_ParseTuple(args, "sO", &name, &given)) return NULL;
  rln_object *function = read_function(given), *kernel;
  if (!function) return NULL;
  const rln_status status = rln_kernel_create(name, function, &kernel);
  PyObject *made = hand_over(status, kernel);
  rln_object_release(function);
  return made;
}

typedef struct {
  rln_packed call;
  PyObject *owner;
} owned_code;

static int call_owned(void *self, const rln_value *args, int32_t count, rln_value *result) {
  return ((const owned_code *)self)->call(NULL, args, count, result);
}

static void drop_owned(void *self) {
  rlnp_drop(((owned_code *)self)->owner);
  PyMem_RawFree(self);
}

static PyObject *kernel_from_packed_address(PyObject *module, PyObject *args) {
  (void)module;
  const char *name;
  unsigned long long address;
  PyObject *owner;
  if (!PyArg_ParseTuple(args, "sKO", &name, &address, &owner)) return NULL;
  owned_code *code = PyMem_RawMalloc(sizeof *code);
  if (!code) return PyErr_NoMemory();
  *code = (owned_code){(rln_packed)(uintptr_t)address, Py_NewRef(owner)};
  rln_object *function, *kernel = NULL;
  rln_status status = rln_function_create(code, call_owned, drop_owned, &function);
  if (status == RLN_OK) {
    status = rln_kernel_create(name, function, &kernel);
  } else {
    drop_owned(code);
  }
  rln_object_release(function);
  return hand_over(status, kernel);
}

static PyObject *fail_address(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  rlnp_expect_callbacks();
  return PyLong_FromVoidPtr((void *)rlnp_fail);
}

static PyObject *load_module(PyObject *module, PyObject *path) {
  (void)module;
  PyObject *encoded;
  if (!PyUnicode_FSConverter(path, (void *)&encoded)) return NULL;
  rln_object *loaded;
  const rln_status status = rln_module_load(PyBytes_AS_STRING(encoded), &loaded);
  Py_DECREF(encoded);
  return hand_over(status, loaded);
}

static PyObject *module_function(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *loaded;
  const char *name;
  int as_kernel;
  if (!PyArg_ParseTuple(args, "Osp", &loaded, &name, &as_kernel)) return NULL;
  rln_object *function;
  const rln_status status = (as_kernel ? rln_module_kernel : rln_module_function)(
      rlnp_object_held(loaded), name, &function);
  return hand_over(status, function);
}

/* dlsym also searches the libraries that this one links to. So looking up a static function named
 * `read` would find libc's. */
static PyObject *own_symbol(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *path;
  const char *name;
  if (!PyArg_ParseTuple(args, "O&s", PyUnicode_FSConverter, &path, &name)) return NULL;
  void *library = dlopen(PyBytes_AS_STRING(path), RTLD_LAZY | RTLD_NOLOAD);
  Py_DECREF(path);
  void *symbol = library ? dlsym(library, name) : NULL, *expected = NULL, *found = NULL;
  Dl_info unused;
  const bool own = symbol && !dlinfo(library, RTLD_DI_LINKMAP, (void *)&expected) &&
                   dladdr1(symbol, &unused, &found, RTLD_DL_LINKMAP) && found == expected;
  if (library) dlclose(library);
  return PyLong_FromVoidPtr(own ? symbol : NULL);
}

static PyObject *get_global(PyObject *module, PyObject *args, PyObject *keywords) {
  (void)module;
  static char *names[] = {"name", "allow_missing", NULL};
  const char *name;
  int allow_missing = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "s|p:get_global_func", names, &name,
                                   &allow_missing)) {
    return NULL;
  }
  rln_object *function;
  const rln_status status = rln_registry_get(name, &function);
  if (status == RLN_NOT_FOUND && allow_missing) Py_RETURN_NONE;
  return hand_over(status, function);
}

static PyObject *register_global(PyObject *module, PyObject *args, PyObject *keywords) {
  (void)module;
  static char *names[] = {"name", "function", "override", NULL};
  PyObject *named, *given = Py_None;
  int override = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|Op:register_global_func", names, &named,
                                   &given, &override)) {
    return NULL;
  }
  if (given == Py_None) {
    PyObject *decorate = rlnp_import("relaunch._values", "register_as_decorator");
    PyObject *result = decorate ? PyObject_CallFunction(decorate, "Oi", named, override) : NULL;
    Py_XDECREF(decorate);
    return result;
  }
  const char *name = rlnp_text(named, "a function's name");
  rln_object *function = name ? read_function(given) : NULL;
  return function ? hand_over(rln_registry_set(name, function, override), function) : NULL;
}

static PyObject *remove_global(PyObject *module, PyObject *given) {
  (void)module;
  const char *name = rlnp_text(given, "a function's name");
  return name ? rlnp_none_or_raise(rln_registry_set(name, NULL, 1)) : NULL;
}

static PyMethodDef functions[] = {
    {"_kernel_from_c", kernel_from_c, METH_VARARGS, "(prototype, address, owner, struct_sizes=())"},
    {"_kernel_from_packed", kernel_from_packed, METH_VARARGS, "(name, function)"},
    {"_kernel_from_packed_address", kernel_from_packed_address, METH_VARARGS,
     "(name, address, owner)"},
    {"_fail_address", fail_address, METH_NOARGS,
     "Of a C function that makes the raised exception the thread's error, and gives its status."},
    {"_load_module", load_module, METH_O, "(path)"},
    {"_module_function", module_function, METH_VARARGS, "(module, name, as_kernel)"},
    {"_own_symbol", own_symbol, METH_VARARGS, "(path, name): 0 unless that library defines it"},
    {"get_global_func", RLNP_METHOD(get_global), METH_VARARGS | METH_KEYWORDS,
     "get_global_func(name, allow_missing=False)\n--\n\n"
     "A function from our registry, or from TVM-FFI's when attached."},
    {"register_global_func", RLNP_METHOD(register_global), METH_VARARGS | METH_KEYWORDS,
     "register_global_func(name, function=None, override=False)\n--\n\n"
     "Gives any callable a name, by which C and Rust can find it too. It is also a decorator, with "
     "or without a name."},
    {"remove_global_func", remove_global, METH_O,
     "remove_global_func(name, /)\n--\n\nTakes a name out of our registry, if it is there."},
    {0},
};

int rlnp_sources_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
