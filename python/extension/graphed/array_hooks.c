#include "graphed/array_hooks.h"

#include "graphed/host_hooks.h"

enum { SUBSCRIPT, ASSIGN, ITEM, CONTAINS, INT, FLOAT, INDEX, BOOL, BUFFER, ITERATE, SLOTS };
enum { MAX_BASES = 8 };

typedef struct {
  PyTypeObject *type;
  rlnp_any_function slots[SLOTS]; /* as they were; NULL where there is no hook */
} base;
static base bases[MAX_BASES];
static size_t base_count;

static base *base_of(PyTypeObject *type) {
  for (size_t i = 0; i < base_count; i++) {
    if (PyType_IsSubtype(type, bases[i].type)) return &bases[i];
  }
  return NULL;
}
#define ORIGINAL(kind, slot, self) ((kind)base_of(Py_TYPE(self))->slots[slot])

static int report(const char *what, PyObject *self) {
  return rlnp_hooks_report(what, self, NULL, NULL);
}

/* A slice reads nothing, and an array picked from another is judged where it is used. */
static PyObject *report_element(PyObject *self, PyObject *element) {
  if (element && !PySequence_Check(element) && report("indexing", self) < 0) Py_CLEAR(element);
  return element;
}

static PyObject *on_subscript(PyObject *self, PyObject *index) {
  return report_element(self, ORIGINAL(binaryfunc, SUBSCRIPT, self)(self, index));
}

static PyObject *on_item(PyObject *self, Py_ssize_t index) {
  return report_element(self, ORIGINAL(ssizeargfunc, ITEM, self)(self, index));
}

static int on_assign(PyObject *self, PyObject *index, PyObject *value) {
  if (rlnp_hooks_report("assignment", self, value, NULL) < 0) return -1;
  return ORIGINAL(objobjargproc, ASSIGN, self)(self, index, value);
}

static int on_contains(PyObject *self, PyObject *value) {
  return report("`in`", self) < 0 ? -1 : ORIGINAL(objobjproc, CONTAINS, self)(self, value);
}

static PyObject *on_int(PyObject *self) {
  return report("int()", self) < 0 ? NULL : ORIGINAL(unaryfunc, INT, self)(self);
}

static PyObject *on_float(PyObject *self) {
  return report("float()", self) < 0 ? NULL : ORIGINAL(unaryfunc, FLOAT, self)(self);
}

static PyObject *on_index(PyObject *self) {
  return report_element(self, ORIGINAL(unaryfunc, INDEX, self)(self));
}

static int on_bool(PyObject *self) {
  return report("bool()", self) < 0 ? -1 : ORIGINAL(inquiry, BOOL, self)(self);
}

static int on_buffer(PyObject *self, Py_buffer *view, int flags) {
  if (report("its buffer", self) < 0) return -1;
  return ORIGINAL(getbufferproc, BUFFER, self)(self, view, flags);
}

static PyObject *on_iterate(PyObject *self) {
  return report("iteration", self) < 0 ? NULL : ORIGINAL(getiterfunc, ITERATE, self)(self);
}

#define HOOK(function) ((rlnp_any_function)(function))
static const rlnp_any_function HOOKS[SLOTS] = {
    HOOK(on_subscript), HOOK(on_assign), HOOK(on_item), HOOK(on_contains), HOOK(on_int),
    HOOK(on_float),     HOOK(on_index),  HOOK(on_bool), HOOK(on_buffer),   HOOK(on_iterate)};

#define PLACE(table, field) (type->table ? (void *)&type->table->field : NULL)
static void *place_of(PyTypeObject *type, int slot) {
  void *const places[SLOTS] = {
      PLACE(tp_as_mapping, mp_subscript), PLACE(tp_as_mapping, mp_ass_subscript),
      PLACE(tp_as_sequence, sq_item),     PLACE(tp_as_sequence, sq_contains),
      PLACE(tp_as_number, nb_int),        PLACE(tp_as_number, nb_float),
      PLACE(tp_as_number, nb_index),      PLACE(tp_as_number, nb_bool),
      PLACE(tp_as_buffer, bf_getbuffer),  (void *)&type->tp_iter};
  return places[slot];
}

static void hook_if_inherited(void *place, const base *from, int slot) {
  const void *original = (const void *)&from->slots[slot];
  if (place && !memcmp(place, original, sizeof from->slots[slot])) {
    rlnp_hooks_patch(place, HOOKS[slot]);
  }
}

/* A subclass's super().__getitem__ reaches the slot's function through a wrapper. */
static void hook_wrappers(const base *self) {
  static const char *const names[] = {[SUBSCRIPT] = "__getitem__", [ASSIGN] = "__setitem__"};
  for (int slot = SUBSCRIPT; slot <= ASSIGN; slot++) {
    PyObject *found = rlnp_optional_attribute((PyObject *)self->type, names[slot]);
    if (found && Py_IS_TYPE(found, &PyWrapperDescr_Type)) {
      hook_if_inherited((void *)&((PyWrapperDescrObject *)found)->d_wrapped, self, slot);
    }
  }
}

static PyObject *on_get(PyObject *self, void *closure) {
  const PyGetSetDef *original = closure;
  return report(original->name, self) < 0 ? NULL : original->get(self, original->closure);
}

static PyObject *get_unseen(PyObject *self, void *closure) {
  const PyGetSetDef *original = closure;
  return original->get(self, original->closure);
}

static int on_set(PyObject *self, PyObject *value, void *closure) {
  const PyGetSetDef *original = closure;
  return report("assignment", self) < 0 ? -1 : original->set(self, value, original->closure);
}

/* The first two give what reads and writes elements unseen. The others give views. */
static void hook_numpy_properties(PyTypeObject *type) {
  static PyGetSetDef hooked[] = {{.name = "flat", .get = on_get},
                                 {.name = "ctypes", .get = on_get},
                                 {.name = "real", .get = get_unseen},
                                 {.name = "imag", .get = get_unseen}};
  for (size_t i = 0; i < RLNI_COUNT(hooked); i++) {
    PyObject *found = rlnp_optional_attribute((PyObject *)type, hooked[i].name);
    if (!found || !Py_IS_TYPE(found, &PyGetSetDescr_Type)) continue;
    PyGetSetDescrObject *descriptor = (PyGetSetDescrObject *)found;
    hooked[i].set = descriptor->d_getset->set ? on_set : NULL;
    hooked[i].doc = descriptor->d_getset->doc;
    hooked[i].closure = descriptor->d_getset;
    (void)RLNP_PATCH(descriptor->d_getset, (void *)&hooked[i]);
  }
}

static void add_base(PyTypeObject *type) {
  const bool is_numpy = !strcmp(type->tp_name, "numpy.ndarray");
  base *self = &bases[base_count++];
  self->type = type;
  for (int slot = 0; slot < SLOTS; slot++) {
    /* NumPy iterates by indexing, and may give rows. Kernels take the others by their buffers. */
    void *place = slot == (is_numpy ? ITERATE : BUFFER) ? NULL : place_of(type, slot);
    if (place) self->slots[slot] = rlnp_hooks_patch(place, HOOKS[slot]);
  }
  hook_wrappers(self);
  if (is_numpy) hook_numpy_properties(type);
}

/* The type and its descriptors are kept for good, since the patches point into them. */
PyObject *rlnp_hook_arrays(PyObject *Py_UNUSED(module), PyObject *object) {
  if (!PyType_Check(object)) Py_RETURN_NONE;
  PyTypeObject *type = (PyTypeObject *)Py_NewRef(object);
  const base *known = base_of(type);
  for (int slot = 0; known && slot < SLOTS; slot++) {
    hook_if_inherited(place_of(type, slot), known, slot);
  }
  if (!known && base_count < MAX_BASES) add_base(type);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
