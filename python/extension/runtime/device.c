#include "runtime/device.h"

#include <string.h>

typedef struct {
  PyObject ob_base;
  rln_device device;
} device_object;

static PyTypeObject device_type;

/* The usual devices are made once. */
enum { SHARED_TYPES = 16, SHARED_IDS = 16 };
static PyObject *shared[SHARED_TYPES][SHARED_IDS];

/* Objects that were read before: strings, and other libraries' devices. All are immutable. */
enum { REMEMBERED = 16 };
static struct {
  PyObject *object;
  rln_device device;
} remembered[REMEMBERED];

PyObject *rlnp_device_new(rln_device device) {
  const bool usual = (uint32_t)device.type < SHARED_TYPES && (uint32_t)device.id < SHARED_IDS;
  if (usual && shared[device.type][device.id]) return Py_NewRef(shared[device.type][device.id]);
  device_object *self = PyObject_New(device_object, &device_type);
  if (!self) return NULL;
  self->device = device;
  if (usual) shared[device.type][device.id] = Py_NewRef(self);
  return (PyObject *)self;
}

static int read_number(PyObject *object, const char *what, int64_t *out_number) {
  if (rlnp_is_bool(object) || !PyIndex_Check(object)) {
    PyErr_Format(PyExc_TypeError, "a device %s is an int, not %s", what, Py_TYPE(object)->tp_name);
    return -1;
  }
  int overflow;
  *out_number = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) PyErr_Format(PyExc_ValueError, "device %s %R is out of range", what, object);
  return *out_number == -1 && PyErr_Occurred() ? -1 : 0;
}

static int parse(PyObject *object, rln_device *out_device) {
  const char *text = rlnp_text(object, "a device");
  if (!text) return -1;
  const rln_status status = rln_device_parse(text, out_device);
  if (status != RLN_OK) rlnp_raise(status);
  return status == RLN_OK ? 0 : -1;
}

/* `type` is a name or a DLPack code; `index` may be None. */
static int combine(PyObject *type, PyObject *index, rln_device *out_device) {
  int64_t code, id = 0;
  if (PyUnicode_Check(type)) {
    if (parse(type, out_device) < 0) return -1;
    code = out_device->type;
    id = out_device->id;
  } else if (read_number(type, "type", &code) < 0) {
    return -1;
  }
  const int64_t named_id = id;
  if (index != Py_None && read_number(index, "id", &id) < 0) return -1;
  if (id != named_id && PyUnicode_Check(type) && strchr(PyUnicode_AsUTF8(type), ':')) {
    PyErr_Format(PyExc_ValueError, "device %R cannot also have index %R", type, index);
    return -1;
  }
  const rln_status status = rlni_core.device_check(code, id);
  if (status != RLN_OK) rlnp_raise(status);
  *out_device = (rln_device){(int32_t)code, (int32_t)id};
  return status == RLN_OK ? 0 : -1;
}

/* To PyTorch, "cuda" without an index is whichever device is current. */
static PyObject *torch_index(PyObject *type) {
  if (!PyUnicode_Check(type) || PyUnicode_CompareWithASCIIString(type, "cuda")) Py_RETURN_NONE;
  PyObject *cuda = rlnp_import("torch", "cuda");
  PyObject *ready = cuda ? PyObject_CallMethod(cuda, "is_initialized", NULL) : NULL;
  PyObject *index = ready == Py_True ? PyObject_CallMethod(cuda, "current_device", NULL)
                    : ready          ? Py_NewRef(Py_None)
                                     : NULL;
  Py_XDECREF(ready);
  Py_XDECREF(cuda);
  return index;
}

/* Returns 1 if this object will always mean the same device, 0 if it may not, and -1 on failure. */
static int read_foreign(PyObject *object, rln_device *out_device) {
  const char *class = Py_TYPE(object)->tp_name;
  const bool torch = !strcmp(class, "torch.device");
  if (!torch && (PyType_Check(object) || !PyObject_HasAttrString(object, "dlpack_device_type"))) {
    PyErr_Format(PyExc_TypeError,
                 "expected a device, such as relaunch.device('cuda:0') or 'cpu', not %s", class);
    return -1;
  }
  PyObject *type = torch ? PyObject_GetAttrString(object, "type")
                         : PyObject_CallMethod(object, "dlpack_device_type", NULL);
  PyObject *index = type ? PyObject_GetAttrString(object, "index") : NULL;
  const bool fixed = torch ? index != Py_None : !strcmp(class, "tvm_ffi.core.Device");
  if (torch && index == Py_None) Py_SETREF(index, torch_index(type));
  const int result = index ? combine(type, index, out_device) : -1;
  Py_XDECREF(type);
  Py_XDECREF(index);
  return result < 0 ? -1 : fixed;
}

RLNI_NOINLINE static int read_and_remember(PyObject *object, size_t slot, rln_device *out_device) {
  const int fixed = !PyUnicode_Check(object)        ? read_foreign(object, out_device)
                    : parse(object, out_device) < 0 ? -1
                                                    : PyUnicode_CheckExact(object);
  if (fixed <= 0) return fixed;
  remembered[slot].device = *out_device;
  Py_XSETREF(remembered[slot].object, Py_NewRef(object));
  return 0;
}

int rlnp_device_read(PyObject *object, rln_device *out_device) {
  if (Py_IS_TYPE(object, &device_type)) {
    *out_device = ((device_object *)object)->device;
    return 0;
  }
  const size_t slot = ((uintptr_t)object >> 4 ^ (uintptr_t)object >> 8) % REMEMBERED;
  if (remembered[slot].object != object) return read_and_remember(object, slot, out_device);
  *out_device = remembered[slot].device;
  return 0;
}

static PyObject *make_device(PyObject *unused, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
  (void)unused;
  static const char *const names[] = {"device_type", "index", NULL};
  PyObject *given[2] = {count ? args[0] : NULL, NULL};
  if ((count != 1 || keywords) && rlnp_parse("device", args, count, keywords, names, 1, given)) {
    return NULL;
  }
  PyObject *index = given[1] ? given[1] : Py_None;
  const bool whole = index == Py_None && (PyUnicode_Check(given[0]) || !PyIndex_Check(given[0]));
  rln_device device;
  if (whole ? rlnp_device_read(given[0], &device) : combine(given[0], index, &device)) return NULL;
  return rlnp_device_new(device);
}

static PyObject *construct(PyObject *type, PyObject *const *args, size_t count,
                           PyObject *keywords) {
  return make_device(type, args, PyVectorcall_NARGS(count), keywords);
}

/* A subclass's device is set by __init__, as in TVM-FFI, so that it can have its own parameters. */
static PyObject *construct_from_tuple(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  if (type == &device_type) return PyVectorcall_Call((PyObject *)type, args, keywords);
  device_object *self = (device_object *)type->tp_alloc(type, 0);
  if (self) self->device = RLNI_CPU;
  return (PyObject *)self;
}

static int initialize(PyObject *self, PyObject *args, PyObject *keywords) {
  if (Py_IS_TYPE(self, &device_type)) return 0; /* it may be shared, so it never changes */
  PyObject *plain = PyVectorcall_Call((PyObject *)&device_type, args, keywords);
  if (!plain) return -1;
  ((device_object *)self)->device = ((device_object *)plain)->device;
  Py_DECREF(plain);
  return 0;
}

static rln_device unwrap(PyObject *self) { return ((device_object *)self)->device; }

static PyObject *get_type(PyObject *self, void *unused) {
  (void)unused;
  const char *name = rln_device_type_name(unwrap(self).type);
  return name ? PyUnicode_FromString(name) : PyUnicode_FromFormat("%d", unwrap(self).type);
}

static PyObject *get_index(PyObject *self, void *unused) {
  (void)unused;
  return PyLong_FromLong(unwrap(self).id);
}

static PyObject *get_code(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyLong_FromLong(unwrap(self).type);
}

/* How TVM-FFI takes a device as an argument. */
static PyObject *get_pair(PyObject *self, PyObject *unused) {
  (void)unused;
  return Py_BuildValue("(ii)", unwrap(self).type, unwrap(self).id);
}

static PyObject *reduce(PyObject *self, PyObject *unused) {
  (void)unused;
  const rln_device device = unwrap(self);
  if (Py_IS_TYPE(self, &device_type))
    return Py_BuildValue("O(ii)", &device_type, device.type, device.id);
  PyObject *state = rlnp_optional_attribute(self, "__dict__");
  if (PyErr_Occurred()) return NULL;
  return Py_BuildValue("N(Oii)N", rlnp_import("relaunch._values", "device_of_class"), Py_TYPE(self),
                       device.type, device.id, state ? state : Py_NewRef(Py_None));
}

static PyObject *to_text(PyObject *self) {
  const rlni_device_text name = rlni_core.device_format(unwrap(self));
  return PyUnicode_FromString(name.text);
}

static PyObject *represent(PyObject *self) {
  const rln_device device = unwrap(self);
  if (rln_device_type_name(device.type)) return PyUnicode_FromFormat("relaunch.device('%S')", self);
  return PyUnicode_FromFormat("relaunch.device(%d, %d)", device.type, device.id);
}

static Py_hash_t hash(PyObject *self) {
  return (Py_hash_t)(uint32_t)unwrap(self).id * (RLN_MAX_DEVICE_TYPE + 2) + unwrap(self).type;
}

static PyObject *compare(PyObject *self, PyObject *other, int operation) {
  if (!PyObject_TypeCheck(other, &device_type) || (operation != Py_EQ && operation != Py_NE)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  return PyBool_FromLong(rlni_device_equal(unwrap(self), unwrap(other)) == (operation == Py_EQ));
}

static PyGetSetDef properties[] = {
    {"type", get_type, NULL, "The type's name, such as 'cuda'.", NULL},
    {"index", get_index, NULL, "Which device of that type.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"dlpack_device_type", get_code, METH_NOARGS,
     "dlpack_device_type($self, /)\n--\n\nDLPack's code for the type."},
    {"__dlpack_device__", get_pair, METH_NOARGS, NULL},
    {"__reduce__", reduce, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject device_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "relaunch.Device",
    .tp_doc = "Device(device_type, index=None)\n--\n\nA DLPack device type and an index.",
    .tp_basicsize = sizeof(device_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_init = initialize,
    .tp_new = construct_from_tuple,
    .tp_vectorcall = construct,
    .tp_repr = represent,
    .tp_str = to_text,
    .tp_hash = hash,
    .tp_richcompare = compare,
    .tp_getset = properties,
    .tp_methods = methods,
};

static PyMethodDef functions[] = {
    {"device", RLNP_METHOD(make_device), METH_FASTCALL | METH_KEYWORDS,
     "device(device_type, index=None)\n--\n\n"
     "The Device for 'cuda:0', for a name or DLPack code and an index, or for a tvm_ffi or torch "
     "device."},
    {0},
};

int rlnp_device_init(PyObject *module) {
  return PyModule_AddType(module, &device_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
