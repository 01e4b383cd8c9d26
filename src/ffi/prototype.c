/* Reads a C prototype. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "ffi/signature.h"

/* The current token is a word, one other character, or empty at the end. */
typedef struct {
  const char *token;
  size_t length;
} scanner;

static const struct {
  char name[10];
  uint8_t code, bits;
} NAMED_TYPES[] = {
    {"void", 0, 0},
    {"float", RLN_DTYPE_FLOAT, 32},
    {"double", RLN_DTYPE_FLOAT, 64},
    {"bool", RLN_DTYPE_BOOL, 8},
    {"_Bool", RLN_DTYPE_BOOL, 8},
    {"int8_t", RLN_DTYPE_INT, 8},
    {"int16_t", RLN_DTYPE_INT, 16},
    {"int32_t", RLN_DTYPE_INT, 32},
    {"int64_t", RLN_DTYPE_INT, 64},
    {"uint8_t", RLN_DTYPE_UINT, 8},
    {"uint16_t", RLN_DTYPE_UINT, 16},
    {"uint32_t", RLN_DTYPE_UINT, 32},
    {"uint64_t", RLN_DTYPE_UINT, 64},
    {"size_t", RLN_DTYPE_UINT, 64},
    {"uintptr_t", RLN_DTYPE_UINT, 64},
    {"ssize_t", RLN_DTYPE_INT, 64},
    {"ptrdiff_t", RLN_DTYPE_INT, 64},
    {"intptr_t", RLN_DTYPE_INT, 64},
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
  for (size_t i = 0; i < RLNI_COUNT(NAMED_TYPES); i++) {
    if (!accept(self, NAMED_TYPES[i].name)) continue;
    *out_dtype = (rln_dtype){NAMED_TYPES[i].code, NAMED_TYPES[i].bits, NAMED_TYPES[i].bits != 0};
    return true;
  }
  return false;
}

static bool accept_integer_word(scanner *self, int *seen) {
  for (int i = 0; i < INTEGER_WORDS; i++) {
    if (accept(self, INTEGER_WORD[i])) return ++seen[i];
  }
  return false;
}

static bool integer_type(const int *seen, rlni_parameter *out) {
  const int signs = seen[SIGNED] + seen[UNSIGNED];
  out->is_char = seen[CHAR] && !signs;
  const bool is_unsigned = seen[UNSIGNED] || (out->is_char && CHAR_MIN == 0);
  const uint8_t bits = seen[CHAR] ? 8 : seen[SHORT] ? 16 : seen[LONG] ? 64 : 32;
  out->dtype = (rln_dtype){is_unsigned ? RLN_DTYPE_UINT : RLN_DTYPE_INT, bits, 1};
  return signs <= 1 && seen[CHAR] + seen[INT] <= 1 && seen[LONG] <= 2 &&
         seen[CHAR] + seen[SHORT] + (seen[LONG] != 0) <= 1;
}

static rln_status read_type(scanner *self, rlni_parameter *out) {
  const char *start = self->token;
  int seen[INTEGER_WORDS] = {0}, named = 0, integer_words = 0;
  for (;;) {
    if (accept_named_type(self, &out->dtype)) {
      named++;
    } else if (accept_integer_word(self, seen)) {
      integer_words++;
    } else if (!accept_qualifier(self, &out->is_const)) {
      break;
    }
  }
  if (!named && !integer_words)
    return expected(self, "an integer type, bool, float, double or void");
  if (named ? named + integer_words == 1 : integer_type(seen, out)) return RLN_OK;
  int length = self->token - start < 64 ? (int)(self->token - start) : 64;
  while (start[length - 1] == ' ') length--;
  return rlni_fail(RLN_INVALID_ARGUMENT, "a kernel cannot take the type '%.*s'", length, start);
}

static rln_status read_parameter(scanner *self, rlni_parameter *out) {
  RLNI_TRY(read_type(self, out));
  int levels = 0;
  for (bool ignored; accept(self, "*"); levels++) {
    while (accept_qualifier(self, &ignored)) continue;
  }
  /* Without this check, `double complex z` would be read as a double named "complex". */
  const scanner name = *self;
  if (accept(self, "_Complex") || accept(self, "complex") || accept(self, "__int128")) {
    return expected(&name, "a name");
  }
  accept_name(self, out->name, sizeof out->name);
  if (accept(self, "[")) {
    levels++;
    while (self->length && *self->token != '[' && *self->token != ']') advance(self);
    if (!accept(self, "]")) return expected(self, "']'");
  }
  out->is_pointer = levels;
  if (levels > 1)
    return rlni_fail(RLN_INVALID_ARGUMENT, "a kernel cannot take a pointer to a pointer");
  if (levels || out->dtype.bits) return RLN_OK;
  return rlni_fail(RLN_INVALID_ARGUMENT, "a kernel's parameter cannot be void");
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
