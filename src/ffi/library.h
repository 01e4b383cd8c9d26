/* Opens a shared library for the life of the process. It fails if an older version of the file is
 * already loaded. */
#ifndef RLNI_FFI_LIBRARY_H
#define RLNI_FFI_LIBRARY_H

#include "base/compiler.h"

/* `path` is absolute, with no link in it. */
rln_status rlni_library_open(const char *path, void **out_handle);

#endif
