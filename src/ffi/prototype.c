/* Reads a C prototype. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>

#include "base/error.h"
#include "ffi/signature.h"

/* The current token is a word, one other character, or empty at the end. */
typedef struct {
  const char *token;
  size_t length;
} scanner;

#define INTEGER(type) {#type, RLN_DTYPE_INT, 8 * sizeof(type)}
/* With a "u" in front, a name that begins with "int" is that of the unsigned type. */
static const struct {
  char name[14];
  uint8_t code, bits;
} NAMED_TYPES[] = {
    {"void", 0, 0},
    {"float", RLN_DTYPE_FLOAT, 32},
    {"double", RLN_DTYPE_FLOAT, 64},
    {"bool", RLN_DTYPE_BOOL, 8},
    {"_Bool", RLN_DTYPE_BOOL, 8},
    {"size_t", RLN_DTYPE_UINT, 8 * sizeof(size_t)},
    INTEGER(ssize_t),
    INTEGER(ptrdiff_t),
    INTEGER(intptr_t),
    INTEGER(intmax_t),
    INTEGER(int8_t),
    INTEGER(int16_t),
    INTEGER(int32_t),
    INTEGER(int64_t),
    INTEGER(int_least8_t),
    INTEGER(int_least16_t),
    INTEGER(int_least32_t),
    INTEGER(int_least64_t),
    INTEGER(int_fast8_t),
    INTEGER(int_fast16_t),
    INTEGER(int_fast32_t),
    INTEGER(int_fast64_t),
};

enum { SIGNED, UNSIGNED, CHAR, SHORT, INT, LONG, INTEGER_WORDS };
static const char INTEGER_WORD[INTEGER_WORDS][9] = {"signed", "unsigned", "char",
                                                    "short",  "int",      "long"};

static bool is_letter(char c) {
  return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}
static bool is_in_word(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

static void advance(scanner *self) {
  const char *at = self->token + self->length;
  for (;;) {
    at += strspn(at, " \t\r\n\f\v");
    if (at[0] != '/' || (at[1] != '/' && at[1] != '*')) break;
    const char *close = at[1] == '/' ? "\n" : "*/", *end = strstr(at + 2, close);
    if (!end && at[1] == '*') break;
    at = end ? end + strlen(close) : at + strlen(at);
  }
  *self = (scanner){at, *at != '\0'};
  while (is_in_word(*at) && is_in_word(at[self->length])) self->length++;
}

static bool accept(scanner *self, const char *text) {
  if (self->length != strlen(text) || memcmp(self->token, text, self->length) != 0) return false;
  advance(self);
  return true;
}

static rln_status expected(const scanner *self, const char *what) {
  if (!self->length) {
    return rlni_fail(RLN_INVALID_ARGUMENT, "the prototype ends where %s was expected", what);
  }
  return rlni_fail(RLN_INVALID_ARGUMENT, "the prototype has '%.*s' where %s was expected",
                   self->length < 64 ? (int)self->length : 64, self->token, what);
}

static bool accept_qualifier(scanner *self, bool *is_const) {
  if (accept(self, "const")) return *is_const = true;
  return accept(self, "volatile") || accept(self, "restrict") || accept(self, "__restrict") ||
         accept(self, "__restrict__");
}

static bool accept_name(scanner *self, char *out_name, size_t capacity) {
  if (!is_letter(*self->token)) return false;
  snprintf(out_name, capacity, "%.*s", (int)self->length, self->token);
  advance(self);
  return true;
}

static bool accept_named_type(scanner *self, rln_dtype *out_dtype) {
  const bool is_unsigned = !strncmp(self->token, "uint", 4);
  scanner rest = {self->token + is_unsigned, self->length - is_unsigned};
  for (size_t i = 0; i < RLNI_COUNT(NAMED_TYPES); i++) {
    if (!accept(&rest, NAMED_TYPES[i].name)) continue;
    const uint8_t bits = NAMED_TYPES[i].bits;
    *out_dtype = (rln_dtype){is_unsigned ? RLN_DTYPE_UINT : NAMED_TYPES[i].code, bits, bits != 0};
    *self = rest;
    return true;
  }
  return false;
}

/* A struct or a union is read as void, since it can only be pointed to. */
static bool accept_tagged_type(scanner *self, rlni_parameter *out, bool *out_is_struct) {
  scanner rest = *self;
  const bool is_enum = accept(&rest, "enum");
  if (!is_enum && !accept(&rest, "struct") && !accept(&rest, "union")) return false;
  if (!accept_name(&rest, NULL, 0)) return false;
  if (is_enum) out->dtype = (rln_dtype){RLN_DTYPE_INT, 32, 1};
  out->has_either_sign = is_enum;
  *out_is_struct = !is_enum;
  *self = rest;
  return true;
}

static bool accept_namespace(scanner *self) {
  scanner rest = *self;
  if (!accept(&rest, "std") || !accept(&rest, ":") || !accept(&rest, ":")) return false;
  *self = rest;
  return true;
}

static bool accept_integer_word(scanner *self, int *seen) {
  for (int i = 0; i < INTEGER_WORDS; i++) {
    if (accept(self, INTEGER_WORD[i])) return ++seen[i];
  }
  return false;
}

static bool integer_type(const int *seen, rlni_parameter *out) {
  const int signs = seen[SIGNED] + seen[UNSIGNED];
  out->has_either_sign = seen[CHAR] && !signs;
  const bool is_unsigned = seen[UNSIGNED] || (out->has_either_sign && CHAR_MIN == 0);
  const uint8_t bits = seen[CHAR] ? 8 : seen[SHORT] ? 16 : seen[LONG] ? 64 : 32;
  out->dtype = (rln_dtype){is_unsigned ? RLN_DTYPE_UINT : RLN_DTYPE_INT, bits, 1};
  return signs <= 1 && seen[CHAR] + seen[INT] <= 1 && seen[LONG] <= 2 &&
         seen[CHAR] + seen[SHORT] + (seen[LONG] != 0) <= 1;
}

static rln_status read_type(scanner *self, rlni_parameter *out, bool *out_is_struct) {
  const char *start = self->token;
  int seen[INTEGER_WORDS] = {0}, named = 0, integer_words = 0, complex_words = 0;
  for (;;) {
    if (accept_named_type(self, &out->dtype) || accept_tagged_type(self, out, out_is_struct)) {
      named++;
    } else if (accept_integer_word(self, seen)) {
      integer_words++;
    } else if (accept(self, "complex") || accept(self, "_Complex") || accept(self, "__complex__")) {
      complex_words++;
      if (named || !accept(self, "<")) continue;
      named += accept_named_type(self, &out->dtype);
      if (!accept(self, ">")) return expected(self, "float or double, and '>'");
    } else if (!accept_qualifier(self, &out->is_const) && !accept_namespace(self)) {
      break;
    }
  }
  if (!named && !integer_words)
    return expected(self, "an integer type, bool, float, double, void, enum or struct");
  if (named ? named + integer_words == 1 : integer_type(seen, out)) {
    if (!complex_words) return RLN_OK;
    if (complex_words == 1 && out->dtype.code == RLN_DTYPE_FLOAT) {
      out->dtype = (rln_dtype){RLN_DTYPE_COMPLEX, (uint8_t)(2 * out->dtype.bits), 1};
      return RLN_OK;
    }
  }
  int length = self->token - start < 64 ? (int)(self->token - start) : 64;
  while (start[length - 1] == ' ') length--;
  return rlni_fail(RLN_INVALID_ARGUMENT, "a kernel cannot take the type '%.*s'", length, start);
}

/* Such a word may be part of the type, as in `unsigned __int128`, so it is not taken for a name
 * unless the type is already known to be a pointer. */
static bool may_be_keyword(const scanner *self) {
  scanner rest = *self;
  return !strncmp(self->token, "__int", 5) || accept(&rest, "imaginary") ||
         (self->token[0] == '_' && self->token[1] >= 'A' && self->token[1] <= 'Z' &&
          self->length > 5);
}

static rln_status read_parameter(scanner *self, rlni_parameter *out) {
  bool is_struct = false, ignored;
  RLNI_TRY(read_type(self, out, &is_struct));
  /* In `double (*rows)[n]` the brackets describe what is pointed to. */
  const bool points_to_rows = accept(self, "(");
  int levels = 0;
  for (; accept(self, "*"); levels++) {
    while (accept_qualifier(self, &ignored)) continue;
  }
  if (!levels && may_be_keyword(self)) return expected(self, "a name");
  accept_name(self, out->name, sizeof out->name);
  if (points_to_rows && !accept(self, ")")) return expected(self, "')'");
  levels += *self->token == '[' && !(points_to_rows && levels);
  while (accept(self, "[")) {
    while (self->length && *self->token != '[' && *self->token != ']') advance(self);
    if (!accept(self, "]")) return expected(self, "']'");
  }
  out->is_pointer = levels;
  if (levels > 1)
    return rlni_fail(RLN_INVALID_ARGUMENT, "a kernel cannot take a pointer to a pointer");
  if (levels || out->dtype.bits) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, is_struct ? "a kernel takes a 'struct' only by pointer"
                                                   : "a kernel's parameter cannot be void");
}

static rln_status read_parameters(scanner *self, rlni_signature *out) {
  scanner ahead = *self;
  accept(&ahead, "void");
  if (accept(&ahead, ")")) {
    *self = ahead;
    return RLN_OK;
  }
  do {
    if (out->count == RLN_MAX_KERNEL_PARAMETERS) {
      return rlni_fail(RLN_LIMIT_EXCEEDED, "%s has more than %d parameters, the limit", out->name,
                       RLN_MAX_KERNEL_PARAMETERS);
    }
    RLNI_TRY(read_parameter(self, &out->parameters[out->count++]));
  } while (accept(self, ","));
  return accept(self, ")") ? RLN_OK : expected(self, "',' or ')'");
}

rln_status rlni_prototype_parse(const char *text, rlni_signature *out_signature) {
  memset(out_signature, 0, sizeof *out_signature);
  if (strnlen(text, RLNI_MAX_PROTOTYPE + 1) > RLNI_MAX_PROTOTYPE) {
    return rlni_fail(RLN_LIMIT_EXCEEDED, "a prototype is at most %d bytes", RLNI_MAX_PROTOTYPE);
  }
  scanner self = {text, 0};
  advance(&self);
  while (accept(&self, "extern") || accept(&self, "static") || accept(&self, "inline")) continue;
  if (!accept(&self, "void")) return expected(&self, "void (a kernel returns nothing)");
  if (!accept_name(&self, out_signature->name, sizeof out_signature->name)) {
    return expected(&self, "the function's name");
  }
  if (!accept(&self, "(")) return expected(&self, "'('");
  RLNI_TRY(read_parameters(&self, out_signature));
  accept(&self, ";");
  return self.length ? expected(&self, "its end") : RLN_OK;
}
