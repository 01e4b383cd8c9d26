/* NVTX ranges, for a profiler that names its injection library in NVTX_INJECTION64_PATH. */
#ifndef RLNI_BASE_NVTX_H
#define RLNI_BASE_NVTX_H

#include "base/compiler.h"

/* Whether a profiler is attached. The first call looks for one. */
bool rlni_nvtx_attached(void);

/* Call these only if a profiler is attached. */
void rlni_nvtx_push(const char *what, const char *name);
void rlni_nvtx_pop(void);

#endif
