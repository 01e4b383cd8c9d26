/* Attributes. Names that start with rlni_ are internal: no release promises anything of them. */
#ifndef RLNI_BASE_COMPILER_H
#define RLNI_BASE_COMPILER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "relaunch/base.h"

/* Exported under a private symbol version, for the few names that frontend.h needs. */
#define RLNI_SHARED __attribute__((visibility("default")))
#define RLNI_HIDDEN __attribute__((visibility("hidden")))
#define RLNI_COLD __attribute__((cold, noinline))
/* Aligns a function to a cache line. If it takes only a few cycles, crossing a line would cost as
 * much as its work. */
#define RLNI_HOT __attribute__((aligned(64), noinline))
#define RLNI_NOINLINE __attribute__((noinline))
#define RLNI_INLINE static inline __attribute__((always_inline))
#define RLNI_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define RLNI_LIKELY(x) __builtin_expect(!!(x), 1)
#define RLNI_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define RLNI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define RLNI_LOAD(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define RLNI_STORE(place, value) atomic_store_explicit(&(place), (value), memory_order_relaxed)

#define RLNI_TRY(call)                                              \
  do {                                                              \
    const rln_status rlni_status_ = (call);                         \
    if (RLNI_UNLIKELY(rlni_status_ != RLN_OK)) return rlni_status_; \
  } while (0)

#endif
