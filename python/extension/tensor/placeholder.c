#include "tensor/placeholder.h"

#include "tensor/values.h"

typedef struct rlnp_placeholder {
  PyObject ob_base;
  char contents[32]; /* those of the number's object, so that settling only changes the type */
  PyObject *number;
  rlnp_placeholders *run;
  uint32_t expression;
  struct rlnp_placeholder *next, **link;
} placeholder;

static rlni_uses *uses_of(const placeholder *self) {
  return rlni_core.capture_uses(self->run->capture);
}

static const rlni_expression *expression_of(const placeholder *self) {
  return &uses_of(self)->expressions.items[self->expression - 1];
}

/* It is false inside a graph break or a kernel, and on another thread. */
static bool is_recording(const placeholder *self) {
  return self->expression && self->run->capture == rlni_thread.capture;
}

/* A launcher takes only a placeholder for a pointer, even in the later iterations of a loop. */
static bool is_for_a_launcher(const placeholder *self) {
  return uses_of(self)->is_repeating &&
         rlni_device_has(rlni_core.capture_info(self->run->capture).device,
                         RLNI_DEVICE_HAS_CUDA_STREAMS);
}

static size_t contents_size(PyObject *number, const rlnp_number *read) {
  const PyTypeObject *type = Py_TYPE(number);
  size_t size = (size_t)type->tp_basicsize - sizeof(PyObject);
  uint64_t digits = read->value.integer < 0 ? -read->value.bits : read->value.bits;
  for (digits |= 1; type == &PyLong_Type && digits; digits >>= PyLong_SHIFT) {
    size += (size_t)type->tp_itemsize;
  }
  return size;
}

PyObject *rlnp_placeholder_new(rlnp_placeholders *run, PyObject *number, uint32_t expression) {
  rlnp_number read;
  number = rlnp_look(number, "a graphed function that it is passed to");
  rlnp_number_read(number, &read);
  placeholder *self =
      PyObject_New(placeholder, rlnp_number_is_real(&read) ? &rlnp_real_placeholder_type
                                                           : &rlnp_integer_placeholder_type);
  if (!self) return NULL;
  memcpy(self->contents, number + 1, contents_size(number, &read));
  self->number = Py_NewRef(number);
  self->run = run;
  self->expression = expression;
  self->link = &run->first;
  if ((self->next = run->first)) self->next->link = &self->next;
  run->first = self;
  return (PyObject *)self;
}

/* The number's type is static and has no collector, and its objects are freed as ours are. */
static void settle(placeholder *self) {
  if ((*self->link = self->next)) self->next->link = self->link;
  Py_SET_TYPE((PyObject *)self, Py_TYPE(self->number));
  Py_DECREF(self->number);
}

void rlnp_placeholders_settle(rlnp_placeholders *run) {
  while (run->first) settle(run->first);
}

static void deallocate(PyObject *object) {
  settle((placeholder *)object);
  PyObject_Free(object);
}

PyObject *rlnp_look(PyObject *object, const char *what) {
  if (!rlnp_is_placeholder(object)) return object;
  const placeholder *self = (placeholder *)object;
  if (self->expression) rlni_core.uses_look(uses_of(self), expression_of(self)->inputs, what);
  /* Saying where the look was runs Python code, and the run may have ended on another thread. */
  return rlnp_is_placeholder(object) ? self->number : object;
}

uint32_t rlnp_placeholder_read(PyObject *object, rln_value *out_value) {
  const placeholder *self = (placeholder *)object;
  rlnp_number read;
  const uint32_t expression = is_recording(self) ? self->expression : RLNI_UNRECORDED;
  rlnp_number_read(
      is_recording(self) ? self->number : rlnp_look(object, "a launch that is not recorded"),
      &read);
  *out_value = (rln_value){rlnp_number_is_real(&read) ? RLN_TYPE_FLOAT : RLN_TYPE_INT,
                           .as.integer = read.value.integer};
  return expression;
}

static PyObject *number_of(PyObject *object) {
  return rlnp_is_placeholder(object) ? ((placeholder *)object)->number : object;
}

/* The expression of an operand of arithmetic in the run of `owner`, or 0 if it can have none. */
static uint32_t operand_in(const placeholder *owner, PyObject *operand) {
  rlnp_number read;
  if (rlnp_is_placeholder(operand) && ((placeholder *)operand)->run == owner->run) {
    return ((placeholder *)operand)->expression;
  }
  if (!rlnp_number_read(rlnp_look(operand, "arithmetic in another call"), &read)) return 0;
  return rlni_core.expression_constant(&uses_of(owner)->expressions, rlnp_number_is_real(&read),
                                       read.value);
}

/* Takes `result`, which the numbers' own types have given. It is recorded only if the core's
 * arithmetic gives the very same. `right` is NULL for a negation. */
static PyObject *record(rlni_operation operation, PyObject *left, PyObject *right,
                        PyObject *result) {
  const bool is_left = rlnp_is_placeholder(left) &&
                       (((placeholder *)left)->expression || !right || !rlnp_is_placeholder(right));
  const placeholder *owner = (placeholder *)(is_left ? left : right);
  if (!owner || !rlnp_is_placeholder((PyObject *)owner)) return result;
  rlnp_number read;
  const bool is_number = result && rlnp_number_read(result, &read);
  uint32_t made = 0;
  if (is_number && is_recording(owner)) {
    rlni_expressions *list = &uses_of(owner)->expressions;
    const uint32_t first = operand_in(owner, left), second = right ? operand_in(owner, right) : 0;
    if (first && (second || !right)) {
      made = rlni_core.expression_add(list, operation, read.dtype, first, second);
    }
    if (made && list->items[made - 1].value.bits != read.value.bits) made = 0;
  }
  if (made || (is_number && (!owner->expression || is_for_a_launcher(owner)))) {
    Py_SETREF(result, rlnp_placeholder_new(owner->run, result, made));
    return result;
  }
  rlnp_look(left, "arithmetic that cannot be recorded");
  if (right) rlnp_look(right, "arithmetic that cannot be recorded");
  return result;
}

#define RECORDED(name, operation, function)                                             \
  static PyObject *name(PyObject *left, PyObject *right) {                              \
    return record(operation, left, right, function(number_of(left), number_of(right))); \
  }
RECORDED(add, RLNI_ADD, PyNumber_Add)
RECORDED(subtract, RLNI_SUBTRACT, PyNumber_Subtract)
RECORDED(multiply, RLNI_MULTIPLY, PyNumber_Multiply)
RECORDED(divide, RLNI_DIVIDE, PyNumber_TrueDivide)

static PyObject *negate(PyObject *self) {
  return record(RLNI_NEGATE, self, NULL, PyNumber_Negative(number_of(self)));
}

/* Name of the slot, its function, and how a warning calls it. */
#define UNARY_LOOKS(X)                       \
  X(nb_absolute, PyNumber_Absolute, "abs()") \
  X(nb_invert, PyNumber_Invert, "~")         \
  X(nb_int, PyNumber_Long, "int()")          \
  X(nb_float, PyNumber_Float, "code that takes it as a float")
#define BINARY_LOOKS(X)                          \
  X(nb_floor_divide, PyNumber_FloorDivide, "//") \
  X(nb_remainder, PyNumber_Remainder, "%")       \
  X(nb_divmod, PyNumber_Divmod, "divmod()")      \
  X(nb_lshift, PyNumber_Lshift, "<<")            \
  X(nb_rshift, PyNumber_Rshift, ">>")            \
  X(nb_and, PyNumber_And, "&")                   \
  X(nb_or, PyNumber_Or, "|")                     \
  X(nb_xor, PyNumber_Xor, "^")
#define UNARY(slot, function, what) \
  static PyObject *look_##slot(PyObject *self) { return function(rlnp_look(self, what)); }
#define BINARY(slot, function, what)                                \
  static PyObject *look_##slot(PyObject *left, PyObject *right) {   \
    return function(rlnp_look(left, what), rlnp_look(right, what)); \
  }
UNARY_LOOKS(UNARY)
BINARY_LOOKS(BINARY)
UNARY(nb_index, PyNumber_Index, "code that takes it as an int")
UNARY(repr, PyObject_Repr, "repr()")
UNARY(str, PyObject_Str, "str()")

static PyObject *power(PyObject *base, PyObject *exponent, PyObject *modulus) {
  return PyNumber_Power(rlnp_look(base, "**"), rlnp_look(exponent, "**"), rlnp_look(modulus, "**"));
}

static PyObject *positive(PyObject *self) { return Py_NewRef(self); }
static int is_true(PyObject *self) { return PyObject_IsTrue(rlnp_look(self, "a test")); }
static Py_hash_t hash(PyObject *self) { return PyObject_Hash(rlnp_look(self, "hash()")); }

static PyObject *compare(PyObject *left, PyObject *right, int operation) {
  return PyObject_RichCompare(rlnp_look(left, "a comparison"), rlnp_look(right, "a comparison"),
                              operation);
}

/* The type is in the key, so asking for it is no look, and isinstance gives what it would. */
static PyObject *get_attribute(PyObject *self, PyObject *name) {
  static const char *const OF_THE_TYPE[] = {"__class__", "dtype", "itemsize", "ndim", "shape"};
  for (size_t i = 0; i < RLNI_COUNT(OF_THE_TYPE); i++) {
    if (!PyUnicode_CompareWithASCIIString(name, OF_THE_TYPE[i]))
      return PyObject_GetAttr(number_of(self), name);
  }
  if (_PyType_Lookup(Py_TYPE(self), name)) return PyObject_GenericGetAttr(self, name);
  PyObject *found = PyObject_GetAttr(number_of(self), name);
  if (found) rlnp_look(self, "one of its attributes");
  return found;
}

/* The protocols that are looked up on the type are in relaunch._graphed.dynamic. */
static PyObject *delegate(const char *name, PyObject *self, PyObject *args, PyObject *keywords) {
  PyObject *function = rlnp_import("relaunch._graphed.dynamic", "follow_protocol");
  PyObject *result =
      function ? PyObject_CallFunction(function, "sOOO", name, self, args, rlnp_or_none(keywords))
               : NULL;
  Py_XDECREF(function);
  return result;
}

#define PROTOCOLS(X)   \
  X(array, 0)          \
  X(array_function, 0) \
  X(array_ufunc, 0)    \
  X(ceil, 0)           \
  X(complex, 0)        \
  X(floor, 0) X(format, 0) X(reduce_ex, 0) X(round, 0) X(torch_function, METH_CLASS) X(trunc, 0)
#define DELEGATE(name, flags)                                                          \
  static PyObject *follow_##name(PyObject *self, PyObject *args, PyObject *keywords) { \
    return delegate("__" #name "__", self, args, keywords);                            \
  }
PROTOCOLS(DELEGATE)
#define METHOD(name, flags) \
  {"__" #name "__", RLNP_METHOD(follow_##name), METH_VARARGS | METH_KEYWORDS | (flags), NULL},
static PyMethodDef methods[] = {PROTOCOLS(METHOD){0}};

#define SLOT(slot, ...) .slot = look_##slot,
#define NUMBER_SLOTS                                                                         \
  .nb_add = add, .nb_subtract = subtract, .nb_multiply = multiply, .nb_true_divide = divide, \
  .nb_negative = negate, .nb_positive = positive, .nb_power = power, .nb_bool = is_true,     \
  UNARY_LOOKS(SLOT) BINARY_LOOKS(SLOT)
#define TYPE(name, ...)                                                                           \
  {                                                                                               \
    .ob_base = {PyObject_HEAD_INIT(NULL) 0}, .tp_name = "relaunch._core." name,                   \
    .tp_basicsize = sizeof(placeholder),                                                          \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, .tp_dealloc = deallocate, \
    .tp_repr = look_repr, .tp_str = look_str, .tp_hash = hash, .tp_richcompare = compare,         \
    .tp_getattro = get_attribute, .tp_methods = methods, .tp_as_number = &(PyNumberMethods) {     \
      NUMBER_SLOTS __VA_ARGS__                                                                    \
    }                                                                                             \
  }

PyTypeObject rlnp_real_placeholder_type = TYPE("RealPlaceholder", .nb_index = NULL);
PyTypeObject rlnp_integer_placeholder_type = TYPE("IntegerPlaceholder", .nb_index = look_nb_index);

static PyObject *look_function(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *value;
  const char *what;
  int settles = 0;
  if (!PyArg_ParseTuple(args, "Os|p", &value, &what, &settles)) return NULL;
  PyObject *number = Py_NewRef(rlnp_look(value, what));
  if (settles && rlnp_is_placeholder(value)) settle((placeholder *)value);
  return number;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *value) {
  const placeholder *self = (placeholder *)value;
  if (!rlnp_is_placeholder(value)) Py_RETURN_NONE;
  const bool is_ours = is_recording(self);
  return Py_BuildValue("OIk", self->number, is_ours ? self->expression : 0,
                       is_ours ? expression_of(self)->digest : 0);
}

static PyObject *record_function(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned operation;
  PyObject *result, *left, *right = NULL;
  if (!PyArg_ParseTuple(args, "IOO|O", &operation, &result, &left, &right)) return NULL;
  return record((rlni_operation)(RLNI_ADD + operation), left, right, Py_NewRef(result));
}

/* The driver's own binding sets the argument, to the number that this gives. */
static PyObject *set_argument(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long kernel;
  unsigned index;
  PyObject *value, *given;
  rln_dtype dtype;
  if (!PyArg_ParseTuple(args, "kIOO", &kernel, &index, &value, &given)) return NULL;
  const placeholder *self = (placeholder *)value;
  const bool is_dynamic = rlnp_is_placeholder(value) && is_recording(self) && given != Py_None;
  if (is_dynamic && rlnp_dtype_read(given, &dtype) < 0) return NULL;
  if (rlni_thread.capture) {
    rlni_uses *uses = rlni_core.capture_uses(rlni_thread.capture);
    const size_t launch = rlni_core.capture_info(rlni_thread.capture).launches;
    const uint32_t conversion =
        is_dynamic ? rlni_core.uses_convert(uses, self->expression, dtype, launch, index + 1) : 0;
    rlni_core.uses_set_argument(uses, (const void *)kernel, index, conversion);
  }
  return Py_NewRef(is_dynamic ? self->number : rlnp_look(value, "a kernel's argument"));
}

static PyMethodDef functions[] = {
    {"_look", look_function, METH_VARARGS, "(value, what, settles): a placeholder's number."},
    {"_placeholder", describe, METH_O, "Its number, expression and digest; or else None."},
    {"_record", record_function, METH_VARARGS, "(operation, result, left, right)"},
    {"_set_argument", set_argument, METH_VARARGS, "(kernel, index, value, dtype)"},
    {0}};

int rlnp_placeholder_init(PyObject *module) {
  if (PyModule_AddType(module, &rlnp_real_placeholder_type) < 0 ||
      PyModule_AddType(module, &rlnp_integer_placeholder_type) < 0) {
    return -1;
  }
  return PyModule_AddFunctions(module, functions);
}
