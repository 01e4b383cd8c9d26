/* What a function gets in place of a dynamic scalar.
 *
 * A placeholder has the true number. Arithmetic on it is recorded, and gives another placeholder.
 * Anything else is a look: it gets the number, whose value must then be in the key. When the run
 * ends, each placeholder that is still alive is settled: it turns into the plain number, wherever
 * it has been stored. */
#ifndef RLNP_PLACEHOLDER_H
#define RLNP_PLACEHOLDER_H

#include "tensor/numbers.h"

/* The placeholders of one run. */
typedef struct {
  rlni_capture *capture; /* NULL in an eager run, which records nothing */
  struct rlnp_placeholder *first;
} rlnp_placeholders;

extern RLNI_HIDDEN PyTypeObject rlnp_real_placeholder_type, rlnp_integer_placeholder_type;

RLNI_INLINE bool rlnp_is_placeholder(PyObject *object) {
  return Py_IS_TYPE(object, &rlnp_real_placeholder_type) ||
         Py_IS_TYPE(object, &rlnp_integer_placeholder_type);
}

/* `number` is one that rlnp_number_read takes, or a placeholder for one. `expression` is 0 in an
 * eager run. */
PyObject *rlnp_placeholder_new(rlnp_placeholders *run, PyObject *number, uint32_t expression);
void rlnp_placeholders_settle(rlnp_placeholders *run);

/* Borrowed: the number of a placeholder, which `what` has now looked at; or else the object. */
PyObject *rlnp_look(PyObject *object, const char *what);

/* Gives the number of a placeholder, and its expression as rlni_kernel_call_dynamic takes it. */
uint32_t rlnp_placeholder_read(PyObject *placeholder, rln_value *out_value);

int rlnp_placeholder_init(PyObject *module);

#endif
