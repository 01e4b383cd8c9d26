/* Errors that cross between our slot and TVM-FFI's. */
#ifndef RLNI_FFI_ERRORS_H
#define RLNI_FFI_ERRORS_H

#include "base/error.h"

/* Puts this thread's error in TVM-FFI's slot too, and gives the code that its callers expect. */
RLNI_COLD int rlni_error_export(void);

/* Makes the error of a foreign function that returned a nonzero `code` this thread's error.
 * `serial` is the thread's `error_serial` from before the call. */
RLNI_COLD rln_status rlni_error_import(int code, uint32_t serial);

#endif
