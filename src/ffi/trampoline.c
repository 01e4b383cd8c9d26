/* Calls a C function whose parameters are known only at run time.
 *
 * On x86-64 and AArch64, integers and reals fill two sets of registers, each in order, and what is
 * left over takes eight bytes of stack apiece. A callee ignores registers and stack that it has no
 * parameter for, so a few wide calls cover all prototypes. Those with no stack compile to loads
 * and one jump. */
#include <string.h>

#include "base/error.h"
#include "ffi/signature.h"

#ifdef __clang__
#define MISMATCHED __attribute__((no_sanitize("function", "cfi-icall")))
#else
#define MISMATCHED
#endif

RLNI_INLINE double as_real(uint64_t word) {
  double real;
  memcpy(&real, &word, sizeof real);
  return real;
}

/* Each list is expanded twice: to types, and to values. */
#define INTEGER_TYPE(i) uint64_t
#define REAL_TYPE(i) double
#define INTEGER_VALUE(i) call->words[i]
#define REAL_VALUE(i) as_real(call->words[i])

#define TWO(X, i) X(i), X((i) + 1)
#define FOUR(X, i) TWO(X, i), TWO(X, (i) + 2)
#define EIGHT(X, i) FOUR(X, i), FOUR(X, (i) + 4)
#define SIXTEEN(X, i) EIGHT(X, i), EIGHT(X, (i) + 8)

enum { ALL = RLNI_INTEGER_REGISTERS, STACK = ALL + RLNI_REAL_REGISTERS };
#ifdef __aarch64__
#define ALL_INTEGERS(I, R) EIGHT(I, 0)
#else
#define ALL_INTEGERS(I, R) FOUR(I, 0), TWO(I, 4)
#endif
#define ONE_INTEGER(I, R) I(0)
#define THREE_INTEGERS(I, R) TWO(I, 0), I(2)
#define THREE_AND_A_REAL(I, R) THREE_INTEGERS(I, R), R(3)
#define TWO_REALS(I, R) ALL_INTEGERS(I, R), TWO(R, ALL)
#define ALL_REALS(I, R) ALL_INTEGERS(I, R), EIGHT(R, ALL)
#define SHORT_STACK(I, R) ALL_REALS(I, R), FOUR(I, STACK)
#define LONG_STACK(I, R) ALL_REALS(I, R), SIXTEEN(I, STACK)
#define FULL_STACK(I, R) \
  LONG_STACK(I, R), SIXTEEN(I, STACK + 16), SIXTEEN(I, STACK + 32), SIXTEEN(I, STACK + 48)

/* Name, list, and how many integer registers, real registers and stack words it has. */
#define TRAMPOLINES(X)                                \
  X(call_one_integer, ONE_INTEGER, 1, 0, 0)           \
  X(call_three_integers, THREE_INTEGERS, 3, 0, 0)     \
  X(call_three_and_a_real, THREE_AND_A_REAL, 3, 1, 0) \
  X(call_all_integers, ALL_INTEGERS, ALL, 0, 0)       \
  X(call_two_reals, TWO_REALS, ALL, 2, 0)             \
  X(call_all_reals, ALL_REALS, ALL, 8, 0)             \
  X(call_short_stack, SHORT_STACK, ALL, 8, 4)         \
  X(call_long_stack, LONG_STACK, ALL, 8, 16)          \
  X(call_full_stack, FULL_STACK, ALL, 8, 64)

#define DEFINE(name, LIST, integers, reals, stack)                                             \
  MISMATCHED static void name(void *args) {                                                    \
    const rlni_c_call *call = args;                                                            \
    ((void (*)(LIST(INTEGER_TYPE, REAL_TYPE)))call->address)(LIST(INTEGER_VALUE, REAL_VALUE)); \
  }
TRAMPOLINES(DEFINE)

typedef struct {
  void (*invoke)(void *);
  uint8_t integers, reals, stack;
} trampoline;

#define DESCRIBE(name, LIST, integers, reals, stack) {name, integers, reals, stack},
static const trampoline NARROWEST_FIRST[] = {TRAMPOLINES(DESCRIBE)};

#ifdef __aarch64__
enum { EACH_PART_HAS_A_REGISTER = true };
#else
enum { EACH_PART_HAS_A_REGISTER = false };
#endif

/* A complex number goes wholly in registers or wholly on the stack. If it does not fit, x86-64
 * leaves the last register for a later real, and AArch64 does not. */
static bool place(rlni_signature *signature, const trampoline *way) {
  int integers = 0, reals = 0, stack = 0;
  for (int32_t i = 0; i < signature->count; i++) {
    rlni_parameter *parameter = &signature->parameters[i];
    const int code = parameter->is_pointer ? RLN_DTYPE_UINT : parameter->dtype.code;
    const bool is_complex = code == RLN_DTYPE_COMPLEX,
               is_real = is_complex || code == RLN_DTYPE_FLOAT;
    int words = is_complex && parameter->dtype.bits == 128 ? 2 : 1;
    const int registers = is_complex && EACH_PART_HAS_A_REGISTER ? 2 : words;
    if (is_real && reals + registers <= way->reals) {
      parameter->slot = (uint8_t)(way->integers + reals);
      reals += words = registers;
    } else if (!is_real && integers < way->integers) {
      parameter->slot = (uint8_t)integers++;
    } else if (stack + words <= way->stack) {
      parameter->slot = (uint8_t)(STACK + stack);
      stack += words;
      if (is_real && EACH_PART_HAS_A_REGISTER) reals = way->reals;
    } else {
      return false;
    }
    parameter->has_two_words = words == 2;
  }
  signature->invoke = way->invoke;
  signature->word_count = way->integers + way->reals + way->stack;
  return true;
}

rln_status rlni_signature_lay_out(rlni_signature *signature) {
  if (ALL == 0) return rlni_fail(RLN_UNAVAILABLE, "plain C kernels need x86-64 or AArch64");
  for (size_t i = 0; i < RLNI_COUNT(NARROWEST_FIRST); i++) {
    if (place(signature, &NARROWEST_FIRST[i])) return RLN_OK;
  }
  return rlni_fail(RLN_LIMIT_EXCEEDED, "the parameters of %s need more than %d words of stack",
                   signature->name, RLN_MAX_KERNEL_PARAMETERS);
}
