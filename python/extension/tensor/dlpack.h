/* DLPack's managed tensors and its table of C exchange functions, at major version 1. */
#ifndef RLNP_DLPACK_H
#define RLNP_DLPACK_H

#include "frontend.h"

enum { RLNP_DLPACK_MAJOR = 1, RLNP_DLPACK_MINOR = 1 };
enum { RLNP_DLPACK_READ_ONLY = 1, RLNP_DLPACK_COPIED = 2, RLNP_DLPACK_PADDED = 4 };

typedef struct {
  uint32_t major, minor;
} rlnp_dlpack_version;

/* In a capsule named "dltensor". */
typedef struct rlnp_dlpack_legacy {
  rln_tensor tensor;
  void *manager;
  void (*deleter)(struct rlnp_dlpack_legacy *self);
} rlnp_dlpack_legacy;

/* In a capsule named "dltensor_versioned". */
typedef struct rlnp_dlpack_managed {
  rlnp_dlpack_version version;
  void *manager;
  void (*deleter)(struct rlnp_dlpack_managed *self);
  uint64_t flags;
  rln_tensor tensor;
} rlnp_dlpack_managed;

/* In a capsule named "dlpack_exchange_api". It lasts as long as the process. */
typedef struct rlnp_dlpack_exchange {
  rlnp_dlpack_version version;
  const struct rlnp_dlpack_exchange *older;
  void (*allocate)(void);
  int (*export_managed)(void *object, rlnp_dlpack_managed **out);
  int (*import_managed)(rlnp_dlpack_managed *tensor, void **out_object);
  int (*describe)(void *object, rln_tensor *out); /* may be NULL */
  int (*current_stream)(int32_t device_type, int32_t device_id, void **out_stream);
} rlnp_dlpack_exchange;

#endif
