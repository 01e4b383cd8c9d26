/* Arithmetic on a call's dynamic scalars, which is recorded once and done again for each replay. */
#ifndef RLNI_WATCH_EXPRESSIONS_H
#define RLNI_WATCH_EXPRESSIONS_H

#include "base/containers.h"
#include "relaunch/ffi.h"

typedef enum {
  RLNI_INPUT,
  RLNI_CONSTANT,
  RLNI_ADD,
  RLNI_SUBTRACT,
  RLNI_MULTIPLY,
  RLNI_DIVIDE,
  RLNI_NEGATE,
  RLNI_CONVERT /* to the word that a kernel gets for a parameter of this dtype */
} rlni_operation;

/* Which member holds it follows from the dtype. A float32 is held as a double. */
typedef union {
  int64_t integer;
  double real;
  uint64_t bits;
} rlni_number;

/* Expressions are numbered from 1, and each comes after its operands. The number 0 is none. */
typedef struct {
  rlni_number value;
  rlni_operation operation;
  rln_dtype dtype;
  uint32_t left, right;      /* for an input, `left` is the word of the call that has its value */
  uint64_t inputs;           /* a bit for each dynamic scalar that it depends on */
  uint64_t digest;           /* is equal for the same arithmetic in another run */
  uint32_t conversion;       /* the last that was made of it, for the next launch to share */
  uint32_t launch, position; /* that a conversion was first made for */
  void *element;             /* where on the device a conversion is kept, or NULL */
} rlni_expression;

typedef RLNI_VECTOR(rlni_expression) rlni_expressions;

/* Whether expressions can have this dtype: an integer of 8 to 64 bits, float32 or float64. */
bool rlni_is_number(rln_dtype dtype);

/* Converts a number that is no expression, as RLNI_CONVERT would. False if it does not fit. */
bool rlni_number_convert(bool is_real, rlni_number value, rln_dtype dtype, uint64_t *out_bits);

/* Each gives the new expression's number. It is 0 if memory ran out, or if there are too many. */
uint32_t rlni_expression_input(rlni_expressions *list, uint32_t word, uint64_t bit, bool is_real,
                               rlni_number value);
uint32_t rlni_expression_constant(rlni_expressions *list, bool is_real, rlni_number value);

/* `right` is 0 for an operation with one operand. It also gives 0 if the result cannot be computed.
 */
uint32_t rlni_expression_add(rlni_expressions *list, rlni_operation operation, rln_dtype dtype,
                             uint32_t left, uint32_t right);

/* Computes all of them from a call's words. Gives 0, or else the first that has no plain result:
 * one that overflows, divides by zero, or is out of a conversion's range. */
uint32_t rlni_expressions_evaluate(const rlni_expressions *list, const uint64_t *words);

#endif
