#include "tensor/numbers.h"

static const struct {
  const char *name;
  uint8_t code, bits;
} NUMPY[] = {{"float64", RLN_DTYPE_FLOAT, 64}, {"float32", RLN_DTYPE_FLOAT, 32},
             {"int64", RLN_DTYPE_INT, 64},     {"int32", RLN_DTYPE_INT, 32},
             {"int16", RLN_DTYPE_INT, 16},     {"int8", RLN_DTYPE_INT, 8},
             {"uint64", RLN_DTYPE_UINT, 64},   {"uint32", RLN_DTYPE_UINT, 32},
             {"uint16", RLN_DTYPE_UINT, 16},   {"uint8", RLN_DTYPE_UINT, 8}};
static const PyTypeObject *known[RLNI_COUNT(NUMPY)]; /* once met, since we never import NumPy */

static size_t index_of(const PyTypeObject *type) {
  static const char PREFIX[] = "numpy.";
  size_t index = 0;
  while (index < RLNI_COUNT(known) && known[index] != type) index++;
  if (index < RLNI_COUNT(known) || (type->tp_flags & Py_TPFLAGS_HEAPTYPE) ||
      strncmp(type->tp_name, PREFIX, sizeof PREFIX - 1) != 0) {
    return index;
  }
  for (index = 0; index < RLNI_COUNT(known); index++) {
    if (strcmp(type->tp_name + sizeof PREFIX - 1, NUMPY[index].name) != 0) continue;
    known[index] = type;
    break;
  }
  return index;
}

/* A scalar's value comes straight after the object's header. */
bool rlnp_number_read_numpy(PyObject *object, rlnp_number *out_number) {
  const size_t index = index_of(Py_TYPE(object));
  if (index == RLNI_COUNT(known)) return false;
  const rln_dtype dtype = {NUMPY[index].code, NUMPY[index].bits, 1};
  *out_number = (rlnp_number){{0}, dtype, 2 + (uint32_t)index};
  rlni_number *value = &out_number->value;
  const int unused = 64 - dtype.bits;
  memcpy(value, object + 1, dtype.bits / 8U);
  if (dtype.code == RLN_DTYPE_INT) value->integer = (int64_t)(value->bits << unused) >> unused;
  if (dtype.code == RLN_DTYPE_FLOAT && unused) value->real = *(const float *)(object + 1);
  return dtype.code != RLN_DTYPE_UINT || value->integer >= 0;
}
