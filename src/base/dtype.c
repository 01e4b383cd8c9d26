#include "base/dtype.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

/* Indexed by DLPack's code. A type with `bits` has only that width, so its name leaves the width
 * out. */
static const struct {
  char name[20];
  uint8_t bits;
} KINDS[] = {{"int", 0},
             {"uint", 0},
             {"float", 0},
             {"handle", 64},
             {"bfloat", 0},
             {"complex", 0},
             {"bool", 8},
             {"float8_e3m4", 8},
             {"float8_e4m3", 8},
             {"float8_e4m3b11fnuz", 8},
             {"float8_e4m3fn", 8},
             {"float8_e4m3fnuz", 8},
             {"float8_e5m2", 8},
             {"float8_e5m2fnuz", 8},
             {"float8_e8m0fnu", 8},
             {"float6_e2m3fn", 6},
             {"float6_e3m2fn", 6},
             {"float4_e2m1fn", 4}};

/* Reads a number from 1 to `limit` that has no leading zero. Gives 0 for anything else. */
static unsigned read_number(const char **text, unsigned limit) {
  unsigned number = 0;
  for (; **text >= '0' && **text <= '9'; ++*text) {
    number = number * 10 + (unsigned)(**text - '0');
    if (!number || number > limit) return 0;
  }
  return number;
}

static bool has_width(size_t code, unsigned bits) {
  switch (code) {
    case RLN_DTYPE_INT:
    case RLN_DTYPE_UINT:
      return bits && !(bits & (bits - 1));
    case RLN_DTYPE_FLOAT:
      return bits == 16 || bits == 32 || bits == 64 || bits == 128;
    case RLN_DTYPE_BFLOAT:
      return bits == 16;
    case RLN_DTYPE_COMPLEX:
      return bits == 32 || bits == 64 || bits == 128;
    default:
      return true;
  }
}

rln_status rln_dtype_parse(const char *text, rln_dtype *out_dtype) {
  RLNI_REQUIRE(out_dtype);
  *out_dtype = (rln_dtype){0};
  RLNI_REQUIRE(text);
  for (size_t code = 0; code < RLNI_COUNT(KINDS); code++) {
    const size_t length = strlen(KINDS[code].name);
    if (strncmp(text, KINDS[code].name, length) != 0) continue;
    const char *rest = text + length;
    const unsigned bits = KINDS[code].bits ? KINDS[code].bits : read_number(&rest, UINT8_MAX);
    unsigned lanes = 1;
    rest += rest[0] == '_' && rest[1] == 'x'; /* as in PyTorch's float4_e2m1fn_x2 */
    if (*rest == 'x') {
      rest++;
      lanes = read_number(&rest, INT16_MAX);
    }
    if (*rest || !lanes || !has_width(code, bits)) continue;
    *out_dtype = (rln_dtype){(uint8_t)code, (uint8_t)bits, (uint16_t)lanes};
    return RLN_OK;
  }
  return rlni_fail(RLN_INVALID_ARGUMENT, "unknown dtype '%.64s': try one such as 'float32'", text);
}

rlni_dtype_text rlni_dtype_name(rln_dtype dtype) {
  rlni_dtype_text name;
  const bool known = dtype.code < RLNI_COUNT(KINDS);
  int length;
  if (known && !KINDS[dtype.code].bits) {
    length = snprintf(name.text, sizeof name.text, "%s%d", KINDS[dtype.code].name, dtype.bits);
  } else if (known && KINDS[dtype.code].bits == dtype.bits) {
    length = snprintf(name.text, sizeof name.text, "%s", KINDS[dtype.code].name);
  } else {
    length = snprintf(name.text, sizeof name.text, "custom[%d]%d", dtype.code, dtype.bits);
  }
  if (dtype.lanes != 1) {
    snprintf(name.text + length, sizeof name.text - (size_t)length, "x%d", dtype.lanes);
  }
  return name;
}

void rln_dtype_format(rln_dtype dtype, char *out_text, size_t capacity) {
  if (out_text) snprintf(out_text, capacity, "%s", rlni_dtype_name(dtype).text);
}

/* Rounds to the nearest, ties to even. False if a finite number overflows. */
static bool narrow(double real, int exponent_bits, int fraction_bits, uint64_t *out_bits) {
  uint64_t bits;
  memcpy(&bits, &real, sizeof bits);
  const uint64_t hidden = UINT64_C(1) << 52, fraction = bits & (hidden - 1);
  const uint64_t infinity = ((UINT64_C(1) << exponent_bits) - 1) << fraction_bits;
  const int wide_exponent = (int)(bits >> 52 & 0x7ff);
  *out_bits = bits >> 63 << (exponent_bits + fraction_bits);
  if (wide_exponent == 0x7ff) {
    *out_bits |= infinity | (uint64_t)(fraction != 0) << (fraction_bits - 1);
    return true;
  }
  const int exponent = wide_exponent - 1023 + (1 << (exponent_bits - 1)) - 1;
  const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 54) return true;
  const uint64_t whole = hidden | fraction, half = UINT64_C(1) << (dropped - 1);
  uint64_t magnitude = (whole + half - 1 + (whole >> dropped & 1)) >> dropped;
  if (exponent > 1) magnitude += (uint64_t)(exponent - 1) << fraction_bits;
  *out_bits |= magnitude;
  return magnitude < infinity;
}

static bool encode_real(rln_dtype dtype, double real, uint64_t *out_bits) {
  if (dtype.code == RLN_DTYPE_BFLOAT) return dtype.bits == 16 && narrow(real, 8, 7, out_bits);
  const int bits = dtype.code == RLN_DTYPE_COMPLEX ? dtype.bits / 2 : dtype.bits;
  if (bits == 16) return narrow(real, 5, 10, out_bits);
  if (bits == 32) return narrow(real, 8, 23, out_bits);
  memcpy(out_bits, &real, sizeof real);
  return bits == 64;
}

static bool encode_integer(rln_dtype dtype, int64_t integer, uint64_t *out_bits) {
  const int spare = 64 - dtype.bits;
  *out_bits = (uint64_t)integer << spare >> spare;
  if (dtype.code == RLN_DTYPE_BOOL) return integer == 0 || integer == 1;
  if (dtype.code == RLN_DTYPE_UINT) return integer >= 0 && *out_bits == (uint64_t)integer;
  return (int64_t)((uint64_t)integer << spare) >> spare == integer;
}

rln_status rlni_dtype_encode(rln_dtype dtype, const rln_value *scalar, uint64_t *out_bits) {
  const bool is_real = scalar->type_index == RLN_TYPE_FLOAT;
  if (!is_real && scalar->type_index != RLN_TYPE_INT && scalar->type_index != RLN_TYPE_BOOL) {
    return rlni_fail(RLN_TYPE_MISMATCH, "a fill value is a number, not %s",
                     rln_type_name(scalar->type_index));
  }
  const double real = is_real ? scalar->as.real : (double)scalar->as.integer;
  *out_bits = 0;
  if (!scalar->as.integer) return RLN_OK;
  bool fits = dtype.lanes == 1 && dtype.bits >= 8 && dtype.bits <= 64;
  if (dtype.code == RLN_DTYPE_INT || dtype.code == RLN_DTYPE_UINT || dtype.code == RLN_DTYPE_BOOL) {
    if (is_real) fits = fits && real >= -0x1p63 && real < 0x1p63 && (double)(int64_t)real == real;
    fits = fits && encode_integer(dtype, is_real ? (int64_t)real : scalar->as.integer, out_bits);
  } else {
    fits = fits && dtype.code <= RLN_DTYPE_COMPLEX && encode_real(dtype, real, out_bits);
  }
  if (fits) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, "a tensor of %s cannot be filled with %.17g",
                   rlni_dtype_name(dtype).text, real);
}
