/* Values, packed functions, kernels, the registry and modules, in TVM-FFI's C ABI.
 *
 * Unless its comment says otherwise, a function here may be called from any thread, is legal during
 * capture, copies or retains what it keeps, and gives the caller one reference to what it makes. */
#ifndef RELAUNCH_FFI_H
#define RELAUNCH_FFI_H

#include "relaunch/graph.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  RLN_TYPE_NONE = 0,
  RLN_TYPE_INT = 1,
  RLN_TYPE_BOOL = 2,
  RLN_TYPE_FLOAT = 3,
  RLN_TYPE_POINTER = 4,
  RLN_TYPE_DTYPE = 5,
  RLN_TYPE_DEVICE = 6,
  RLN_TYPE_TENSOR_POINTER = 7, /* a borrowed rln_tensor */
  RLN_TYPE_RAW_STRING = 8,     /* borrowed, and ends in NUL */
  RLN_TYPE_SMALL_STRING = 11,
  RLN_TYPE_OBJECT = 64, /* this one and all above it are counted objects */
  RLN_TYPE_STRING = 65,
  RLN_TYPE_ERROR = 67,
  RLN_TYPE_FUNCTION = 68,
  RLN_TYPE_SHAPE = 69,
  RLN_TYPE_TENSOR = 70,
  RLN_TYPE_ARRAY = 71
};

/* DLPack's DLDataType and DLTensor. */
enum {
  RLN_DTYPE_INT = 0,
  RLN_DTYPE_UINT = 1,
  RLN_DTYPE_FLOAT = 2,
  RLN_DTYPE_BFLOAT = 4,
  RLN_DTYPE_COMPLEX = 5,
  RLN_DTYPE_BOOL = 6
};
typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} rln_dtype;

enum { RLN_MAX_DIMENSIONS = 64, RLN_MAX_KERNEL_PARAMETERS = 64, RLN_MAX_ARRAY_DEPTH = 64 };
typedef struct {
  void *data;
  rln_device device;
  int32_t ndim;
  rln_dtype dtype;
  int64_t *shape;
  int64_t *strides; /* in elements; NULL: row-major */
  uint64_t byte_offset;
} rln_tensor;

/* Bytes that a value does not use must be zero. A value that is passed as an argument is a view,
 * which holds no reference. A value that is returned as a result is owned by the caller. */
typedef struct {
  int32_t type_index;
  uint32_t small_length;
  union {
    int64_t integer;
    double real;
    void *pointer;
    const char *string;
    rln_object *object;
    rln_dtype dtype;
    rln_device device;
    char bytes[8];
  } as;
} rln_value;

/* These make views, so they take no reference. A NULL object gives None. */
RLN_API rln_value rln_value_of_device(rln_device device);
RLN_API rln_value rln_value_of_object(rln_object *object);

/* Makes an owned value of a view. The memory behind a tensor pointer stays the caller's. */
RLN_API rln_status rln_value_own(const rln_value *view, rln_value *out_value);

/* Gives up an owned value, and leaves None. */
RLN_API void rln_value_release(rln_value *value);

/* "Device", "int", ... as static text. */
RLN_API const char *rln_type_name(int32_t type_index);

/* Each reads a value of one type. For a value of another type, it fails with an error that names
 * both. What it gives is borrowed from the value. */
RLN_API rln_status rln_value_to_device(const rln_value *value, rln_device *out_device);
RLN_API rln_status rln_value_to_string(const rln_value *value, const char **out_text,
                                       size_t *out_size);
RLN_API rln_status rln_value_to_shape(const rln_value *value, const int64_t **out_sizes,
                                      size_t *out_count);
RLN_API rln_status rln_value_to_array(const rln_value *value, const rln_value **out_items,
                                      size_t *out_count);
RLN_API rln_status rln_value_to_tensor(const rln_value *value, const rln_tensor **out_tensor);

RLN_API rln_status rln_string_create(const char *text, size_t size, rln_object **out_string);
RLN_API rln_status rln_shape_create(const int64_t *sizes, size_t count, rln_object **out_shape);
RLN_API rln_status rln_array_create(const rln_value *items, size_t count, rln_object **out_array);

/* Read and write "float32", "int8x4", "bool", ... 32 bytes hold any name. */
RLN_API rln_status rln_dtype_parse(const char *text, rln_dtype *out_dtype);
RLN_API void rln_dtype_format(rln_dtype dtype, char *out_text, size_t capacity);

/* A row-major tensor in new memory from rln_alloc. */
RLN_API rln_status rln_tensor_empty(rln_device device, rln_dtype dtype, const int64_t *shape,
                                    size_t ndim, rln_object **out_tensor);

/* A tensor over the caller's memory. `drop` (may be NULL) gets `owner` with the last release, and
 * not on failure. */
RLN_API rln_status rln_tensor_wrap(const rln_tensor *view, void *owner, void (*drop)(void *),
                                   rln_object **out_tensor);

/* A packed function. `result` starts as None. A function given to rln_function_create fails by
 * returning a status, usually that of rln_set_error. A function in a module fails by calling
 * rln_set_error, or TVM-FFI's equivalent, and returning any nonzero number. */
typedef int (*rln_packed)(void *self, const rln_value *args, int32_t count, rln_value *result);

/* `drop` (may be NULL) gets `self` with the last release, and not on failure. */
RLN_API rln_status rln_function_create(void *self, rln_packed call, void (*drop)(void *),
                                       rln_object **out_function);

/* Calls a function of ours or TVM-FFI's. The caller owns `*out_result`; NULL discards it. An error
 * keeps its kind and message. Only a kernel is recorded during capture: the rest is host code. */
RLN_API rln_status rln_function_call(rln_object *function, const rln_value *args, int32_t count,
                                     rln_value *out_result);

/* Makes a kernel of a packed function that returns nothing. On the CPU, a call is launched on the
 * current stream. It holds its object arguments until it has run, or for as long as the graph that
 * recorded it, but the memory behind a tensor pointer stays the caller's. With tensors on another
 * device, the function is called at once, and must launch its own work on the current stream. */
RLN_API rln_status rln_kernel_create(const char *name, rln_object *function,
                                     rln_object **out_kernel);

/* A kernel of a plain C function, described by a prototype such as
 * "void axpy(int64_t n, float a, const float *x, float *y)". Parameters are C's integer types,
 * bool, enums of the size of int, float, double, their complex forms, and pointers to those, to
 * arrays of those, to structs or to void. A pointer takes a contiguous tensor of its type, a raw
 * pointer or None. A complex number is given as an array of its two parts. An integer above
 * INT64_MAX is given by its bits, with RLN_INT_IS_UNSIGNED as the value's `small_length`, which
 * only these kernels understand. `owner` (may be NULL) is retained: it keeps the code alive. */
enum { RLN_INT_IS_UNSIGNED = 1 };
RLN_API rln_status rln_kernel_from_c(const char *prototype, void (*address)(void),
                                     rln_object *owner, rln_object **out_kernel);

/* Set and look up functions by name. Setting a name that is taken is an error unless `replace` is
 * set, and a NULL function removes the name. If TVM-FFI is attached, a name that our registry lacks
 * is looked up in TVM-FFI's. */
RLN_API rln_status rln_registry_set(const char *name, rln_object *function, int32_t replace);
RLN_API rln_status rln_registry_get(const char *name, rln_object **out_function);

/* A shared library that exports packed functions as __tvm_ffi_<name>. It stays loaded for the life
 * of the process. Loading runs its constructors, so do it outside a capture. */
RLN_API rln_status rln_module_load(const char *path, rln_object **out_module);

/* Give one of a module's functions, either as it is or as a kernel. */
RLN_API rln_status rln_module_function(rln_object *module, const char *name,
                                       rln_object **out_function);
RLN_API rln_status rln_module_kernel(rln_object *module, const char *name, rln_object **out_kernel);

#ifdef __cplusplus
}
#endif
#endif
