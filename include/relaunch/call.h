/* Calls with typed arguments. The cache makes the key from them, and its parameters say what may
 * change, so that a new tensor, another number or another size still replays. */
#ifndef RELAUNCH_CALL_H
#define RELAUNCH_CALL_H

#include "relaunch/cache.h"
#include "relaunch/ffi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A named size, such as "batch", and the sizes that it is padded to, in any order. */
struct rln_bucket {
  const char *name;
  const int64_t *sizes;
  size_t size_count;
};

/* A tensor's dimension that has a bucket's size. A negative one counts from the last. */
struct rln_bucket_dimension {
  int32_t dimension;
  const char *bucket;
};

enum {
  /* The tensor is copied into a row-major buffer that the cache owns, the body gets that buffer,
   * and the buffer is copied back afterwards. So its address and strides are not in the key. */
  RLN_PARAMETER_COPY = 1,
  /* The body does the same wherever the tensor is, so one graph may use it at any address. That
   * works on the CPU and OpenCL, for kernels, copies and fills. If the body makes a graph break,
   * or calls rln_launch_host, or is on CUDA, each address still has a graph of its own. */
  RLN_PARAMETER_MOVES = 2,
  /* The value of an integer or a real is not in the key. In its place the body gets a tensor of one
   * element on the call's device, which each call fills before its work runs. */
  RLN_PARAMETER_DYNAMIC = 4
};

struct rln_parameter {
  const char *name; /* for explanations and errors */
  uint32_t flags;
  /* The dimensions that grow to the next size in their bucket. Padding implies a copy. */
  uint32_t padded_count;
  const rln_bucket_dimension *padded;
  rln_value fill; /* an int, a bool or a float: what the padding holds */
  /* Of a dynamic scalar's element: an integer type, float32 or float64. Zeros mean int64 for an
   * integer, and float64 for a real. An integer out of its range is an error, and nothing runs. */
  rln_dtype dtype;
};

enum {
  RLN_ARGUMENT_NONE = 0,
  RLN_ARGUMENT_WORD = 1, /* an address or a handle, which the cache only compares */
  RLN_ARGUMENT_INTEGER = 2,
  RLN_ARGUMENT_REAL = 3, /* compared by its bits, so 0.0 and -0.0 differ */
  RLN_ARGUMENT_TENSOR = 4
};
enum { RLN_ARGUMENT_READ_ONLY = 1 }; /* a tensor that is never written, so never copied back */

typedef struct {
  uint32_t type, flags;
  union {
    uint64_t word;
    int64_t integer;
    double real;
    const rln_tensor *tensor;
  } as;
} rln_argument;

/* This flag leaves the key captured, as rln_cache_precapture does. RLN_CALL_OWN_STREAM is the other
 * flag that a typed call may have. */
enum { RLN_CALL_PRECAPTURE = 2 };

/* Argument i belongs to the cache's parameter i, if it has that many. */
typedef struct {
  uint32_t struct_size, flags;
  /* Zeros mean the device of the first tensor that is not in host memory, or else the CPU. */
  rln_device device;
  uint64_t id; /* tells apart the bodies that share a cache */
  const rln_argument *arguments;
  size_t argument_count;
} rln_typed_call;

/* `arguments` are the call's, with the cache's buffers in place of the tensors that are copied,
 * and elements in place of the dynamic scalars. They are borrowed until the body returns. */
typedef rln_status (*rln_typed_body)(void *context, rln_stream stream,
                                     const rln_argument *arguments);

/* As rln_cache_run, with a key made of each scalar, and each tensor's device, address, shape,
 * strides, dtype and writability, less what its parameters leave out. The call's structs are not
 * kept. A tensor's memory stays the caller's, and must outlive the work that this queues. If the
 * cache has a `trim`, a result that is a tensor, or an array of them, comes back as views without
 * the padding. A result that lies in a copied argument's buffer lasts only until the cache's next
 * call.
 *
 * Threads may share the cache; calls with copies take turns. During a capture the body runs into
 * that capture, on the caller's own tensors. */
RLN_API rln_status rln_cache_call(rln_cache *cache, const rln_typed_call *call, rln_typed_body body,
                                  void *context, rln_outcome *out_outcome);

/* The size that `size` is padded to in the named bucket. RLN_LIMIT_EXCEEDED if it is above the
 * largest, since such a call runs eagerly and unpadded. Keeps nothing. Any thread; legal during
 * capture. */
RLN_API rln_status rln_cache_bucket_for(rln_cache *cache, const char *bucket, int64_t size,
                                        int64_t *out_size);

#ifdef __cplusplus
}
#endif
#endif
