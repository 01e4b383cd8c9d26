/* `rlni_thread`: the quickest way to this thread's state that never keeps the library from loading.
 * Only thread.h includes this. */
#ifndef RLNI_BASE_THREAD_LOCAL_H
#define RLNI_BASE_THREAD_LOCAL_H

#include "base/compiler.h"

struct rlni_thread_state;

/* The initial-exec model would make dlopen fail once other libraries have used up static TLS. A TLS
 * descriptor takes static TLS if there is some left, and works without it too. */
#if defined(__x86_64__) && defined(__LP64__)

/* From the thread pointer to the state, if that is the same in every thread; or else 0. Each shared
 * object that uses the state has its own, from RLNI_DEFINE_THREAD_OFFSET. */
extern RLNI_HIDDEN intptr_t rlni_thread_offset;

/* Before glibc 2.40 a descriptor's call may change vector registers, against the ABI. This is also
 * why the compiler cannot be left to make it. */
/* clang-format off */
#ifdef __AVX512F__
#define RLNI_AVX512_REGISTERS , "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", \
  "xmm23", "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", \
  "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"
#else
#define RLNI_AVX512_REGISTERS
#endif
#define RLNI_VECTOR_REGISTERS "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
  "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15" RLNI_AVX512_REGISTERS

/* A true offset is negative, so adding it carries. A call has to step over the red zone. */
RLNI_INLINE struct rlni_thread_state *rlni_thread_address(void) {
  struct rlni_thread_state *state;
  __asm__("mov %%fs:0, %%rax\n"
          "add rlni_thread_offset(%%rip), %%rax\n"
          "jnc 2f\n"
          "1:\n"
          ".subsection 1\n"
          "2: add $-128, %%rsp\n"
          "call rlni_thread_by_descriptor\n"
          "jmp 1b\n"
          ".previous"
          : "=a"(state) : : "cc", RLNI_VECTOR_REGISTERS);
  return state;
}

#define rlni_thread (*rlni_thread_address())

static inline intptr_t rlni_thread_find_offset(void) {
  intptr_t offset = (intptr_t)&rlni_thread;
  const intptr_t *descriptor;
  __asm__ volatile("sub %%fs:0, %1\n"
                   "lea rlni_thread_storage@tlsdesc(%%rip), %%rax"
                   : "=a"(descriptor), "+r"(offset) : : "cc", "memory");
  /* In an executable the linker has put the offset in place of the descriptor's address. In static
   * TLS the offset is the descriptor's second word. */
  return (intptr_t)descriptor == offset || descriptor[1] == offset ? offset : 0;
}

/* The descriptor's function may call malloc, so it needs an aligned stack. */
#define RLNI_DEFINE_THREAD_OFFSET                                    \
  __attribute__((used)) intptr_t rlni_thread_offset;                 \
  __attribute__((constructor)) static void set_thread_offset(void) { \
    rlni_thread_offset = rlni_thread_find_offset();                  \
  }                                                                  \
  __attribute__((used, naked, no_instrument_function))               \
  RLNI_HIDDEN void rlni_thread_by_descriptor(void) {                 \
    __asm__("push %rbp\n"                                            \
            "mov %rsp, %rbp\n"                                       \
            "and $-16, %rsp\n"                                       \
            "lea rlni_thread_storage@tlsdesc(%rip), %rax\n"          \
            "call *rlni_thread_storage@tlscall(%rax)\n"              \
            "add %fs:0, %rax\n"                                      \
            "leave\n"                                                \
            "ret $128");                                             \
  }
/* clang-format on */

#else /* AArch64's compilers use descriptors by themselves. */
#define rlni_thread rlni_thread_storage
#define RLNI_DEFINE_THREAD_OFFSET
#endif

#endif
