/* Plain C functions: what a prototype says, and calling one with packed arguments. */
#ifndef RLNI_FFI_SIGNATURE_H
#define RLNI_FFI_SIGNATURE_H

#include "base/compiler.h"
#include "relaunch/ffi.h"

#if defined(__x86_64__)
enum { RLNI_INTEGER_REGISTERS = 6 };
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
enum { RLNI_INTEGER_REGISTERS = 8 };
#else
enum { RLNI_INTEGER_REGISTERS = 0 }; /* unknown, so rln_kernel_from_c is unavailable */
#endif
enum { RLNI_REAL_REGISTERS = 8, RLNI_MAX_PROTOTYPE = 1 << 16 };

typedef struct {
  rln_dtype dtype; /* of the value or the pointee; all zeros for void */
  bool is_pointer, is_const;
  bool has_either_sign; /* plain char or an enum, which points to integers of either sign */
  uint8_t slot;         /* among a call's words */
  bool has_two_words;   /* a complex number whose parts have a word each */
  char name[24];
} rlni_parameter;

/* Of a pointer to `dtype`. A complex number is aligned as its parts are, and void gives 0. */
RLNI_INLINE unsigned rlni_alignment_of(rln_dtype dtype) {
  return dtype.bits / (dtype.code == RLN_DTYPE_COMPLEX ? 16U : 8U);
}

/* A call that is ready to be made. Only the words in use have to be copied. */
typedef struct {
  void (*address)(void);
  uint64_t words[RLNI_INTEGER_REGISTERS + RLNI_REAL_REGISTERS + RLN_MAX_KERNEL_PARAMETERS];
} rlni_c_call;

typedef struct {
  char name[128];
  int32_t count;
  void (*invoke)(void *call); /* takes an rlni_c_call */
  uint32_t word_count;        /* that `invoke` reads */
  rlni_parameter parameters[RLN_MAX_KERNEL_PARAMETERS];
} rlni_signature;

/* prototype.c: fills in the name and the parameters. */
rln_status rlni_prototype_parse(const char *text, rlni_signature *out_signature);

/* trampoline.c: gives each parameter its slot, and chooses `invoke`. */
rln_status rlni_signature_lay_out(rlni_signature *signature);

/* arguments.c: checks the arguments, and writes their words. */
rln_status rlni_signature_bind(const rlni_signature *signature, const rln_value *args,
                               int32_t count, uint64_t read_only_mask, rlni_c_call *call);

#endif
