#include "watch/expressions.h"

#include <math.h>

#include "base/tensor.h"
#include "relaunch/graph.h"

static const rln_dtype INT64 = {RLN_DTYPE_INT, 64, 1}, FLOAT64 = {RLN_DTYPE_FLOAT, 64, 1};

bool rlni_is_number(rln_dtype dtype) {
  const unsigned least = dtype.code == RLN_DTYPE_FLOAT ? 32 : 8;
  return dtype.code <= RLN_DTYPE_FLOAT && dtype.lanes == 1 && dtype.bits >= least &&
         dtype.bits <= 64 && !(dtype.bits & (dtype.bits - 1));
}

RLNI_INLINE bool is_real(const rlni_expression *self) {
  return self->dtype.code == RLN_DTYPE_FLOAT;
}

RLNI_INLINE bool is_in_range(int64_t value, rln_dtype dtype) {
  const int64_t high = value >> (dtype.bits - 1);
  return high == 0 || high == (dtype.code == RLN_DTYPE_INT ? -1 : 1);
}

/* Python divides larger integers exactly, where a double would round them first. */
RLNI_INLINE double real_of(const rlni_expression *self) {
  if (RLNI_LIKELY(is_real(self))) return self->value.real;
  const int64_t exact = INT64_C(1) << 53, value = self->value.integer;
  return value >= -exact && value <= exact ? (double)value : NAN;
}

/* A double has enough digits that rounding its result gives that of the operation on floats. */
RLNI_INLINE bool compute_real(rlni_expression *self, double left, double right) {
  const bool is_single = self->dtype.bits == 32;
  if (is_single) left = (float)left, right = (float)right;
  const double result = self->operation == RLNI_ADD        ? left + right
                        : self->operation == RLNI_MULTIPLY ? left * right
                        : self->operation == RLNI_SUBTRACT ? left - right
                        : self->operation == RLNI_DIVIDE   ? left / right
                                                           : -left;
  self->value.real = is_single ? (float)result : result;
  return isfinite(self->value.real) && isfinite(right);
}

static bool compute_integer(rlni_expression *self, int64_t left, int64_t right) {
  int64_t *result = &self->value.integer;
  const bool overflows =
      self->operation == RLNI_ADD        ? __builtin_add_overflow(left, right, result)
      : self->operation == RLNI_SUBTRACT ? __builtin_sub_overflow(left, right, result)
      : self->operation == RLNI_MULTIPLY ? __builtin_mul_overflow(left, right, result)
                                         : __builtin_sub_overflow(0, left, result);
  return !overflows && is_in_range(left, self->dtype) && is_in_range(right, self->dtype) &&
         is_in_range(*result, self->dtype);
}

RLNI_INLINE bool convert(rlni_expression *self, const rlni_expression *from) {
  if (!is_real(self)) {
    self->value = from->value;
    return is_in_range(from->value.integer, self->dtype);
  }
  self->value.real = is_real(from) ? from->value.real : (double)from->value.integer;
  if (self->dtype.bits == 64) return true;
  const union {
    float real;
    uint32_t bits;
  } single = {(float)self->value.real};
  self->value.bits = single.bits;
  return true;
}

bool rlni_number_convert(bool real, rlni_number value, rln_dtype dtype, uint64_t *out_bits) {
  const rlni_expression from = {value, .dtype = real ? FLOAT64 : INT64};
  rlni_expression made = {.dtype = dtype};
  const bool fits = convert(&made, &from) && (!real || is_real(&made));
  *out_bits = made.value.bits;
  return fits;
}

RLNI_INLINE bool compute(rlni_expression *self, const rlni_expression *items) {
  const rlni_expression *left = &items[self->left - 1], *right = &items[self->right - 1];
  if (self->operation == RLNI_CONVERT) return convert(self, left);
  return is_real(self) ? compute_real(self, real_of(left), real_of(right))
                       : compute_integer(self, left->value.integer, right->value.integer);
}

uint32_t rlni_expressions_evaluate(const rlni_expressions *list, const uint64_t *words) {
  rlni_expression *items = list->items;
  for (size_t i = 0, count = list->count; i < count; i++) {
    rlni_expression *each = &items[i];
    if (each->operation == RLNI_INPUT) {
      each->value.bits = words[each->left];
    } else if (each->operation != RLNI_CONSTANT && RLNI_UNLIKELY(!compute(each, items))) {
      return (uint32_t)i + 1;
    }
  }
  return 0;
}

static uint32_t push(rlni_expressions *list, rlni_expression made, uint64_t first,
                     uint64_t second) {
  const uint64_t parts[] = {made.operation, rlni_dtype_word(made.dtype), first, second};
  made.digest = rlni_hash(0, parts, sizeof parts);
  return list->count < RLN_MAX_LAUNCHES && RLNI_PUSH(*list, made) ? (uint32_t)list->count : 0;
}

uint32_t rlni_expression_input(rlni_expressions *list, uint32_t word, uint64_t bit, bool real,
                               rlni_number value) {
  return push(list,
              (rlni_expression){value, RLNI_INPUT, real ? FLOAT64 : INT64, word, .inputs = bit},
              word, 0);
}

uint32_t rlni_expression_constant(rlni_expressions *list, bool real, rlni_number value) {
  return push(list, (rlni_expression){value, RLNI_CONSTANT, .dtype = real ? FLOAT64 : INT64},
              value.bits, 0);
}

uint32_t rlni_expression_add(rlni_expressions *list, rlni_operation operation, rln_dtype dtype,
                             uint32_t left, uint32_t right) {
  if (!right) right = left;
  const rlni_expression *first = &list->items[left - 1], *second = &list->items[right - 1];
  rlni_expression made = {{0},  operation, dtype,
                          left, right,     .inputs = first->inputs | second->inputs};
  const bool needs_real = is_real(first) || is_real(second) || operation == RLNI_DIVIDE;
  if (!rlni_is_number(dtype) || (needs_real && !is_real(&made)) || !compute(&made, list->items)) {
    return 0;
  }
  return push(list, made, first->digest, second->digest);
}
