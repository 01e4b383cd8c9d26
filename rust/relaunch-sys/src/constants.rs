use crate::rln_status;

/// Success.
pub const RLN_OK: rln_status = 0;
/// An argument is out of range, or malformed.
pub const RLN_INVALID_ARGUMENT: rln_status = 1;
/// A value has the wrong type.
pub const RLN_TYPE_MISMATCH: rln_status = 2;
/// Host or device memory ran out.
pub const RLN_OUT_OF_MEMORY: rln_status = 3;
/// No such function or file.
pub const RLN_NOT_FOUND: rln_status = 4;
/// No back end, driver or device.
pub const RLN_UNAVAILABLE: rln_status = 5;
/// The driver failed: see `rln_last_driver_code`.
pub const RLN_DRIVER_ERROR: rln_status = 6;
/// The operation cannot be recorded.
pub const RLN_CAPTURE_FAILED: rln_status = 7;
/// A strict cache would have run the call eagerly.
pub const RLN_NOT_REPLAYED: rln_status = 8;
/// The call is not legal just now.
pub const RLN_INVALID_STATE: rln_status = 9;
/// An input is past a stated limit.
pub const RLN_LIMIT_EXCEEDED: rln_status = 10;
/// From a body that must not be run again.
pub const RLN_CANCELLED: rln_status = 11;
/// A packed function failed: see `rln_last_error_kind`.
pub const RLN_FUNCTION_ERROR: rln_status = 12;
/// The first positive status that is kept for users.
pub const RLN_USER_STATUS: rln_status = 1000;

/// Log level of captures.
pub const RLN_LOG_DEBUG: i32 = 10;
/// Log level of evictions.
pub const RLN_LOG_INFO: i32 = 20;
/// Log level of calls that were not replayed.
pub const RLN_LOG_WARNING: i32 = 30;

/// DLPack's `kDLCPU`.
pub const RLN_DEVICE_CPU: i32 = 1;
/// DLPack's `kDLCUDA`.
pub const RLN_DEVICE_CUDA: i32 = 2;
/// DLPack's `kDLOpenCL`.
pub const RLN_DEVICE_OPENCL: i32 = 4;
/// The largest device type.
pub const RLN_MAX_DEVICE_TYPE: i32 = 255;
/// The largest device id.
pub const RLN_MAX_DEVICE_ID: i32 = 4095;

/// The most launches in one graph.
pub const RLN_MAX_LAUNCHES: usize = 1 << 20;
/// For a loop whose iterations have no limit.
pub const RLN_NO_LIMIT: u64 = u64::MAX;
/// The most words in a key.
pub const RLN_MAX_KEY_WORDS: usize = 1 << 16;
/// The largest `max_graphs`.
pub const RLN_MAX_GRAPHS: usize = 1 << 20;
/// The most dimensions of a tensor.
pub const RLN_MAX_DIMENSIONS: usize = 64;
/// The most parameters of a kernel.
pub const RLN_MAX_KERNEL_PARAMETERS: usize = 64;
/// As an integer's `small_length`, tells a plain C kernel that its bits are those of a `u64`.
pub const RLN_INT_IS_UNSIGNED: u32 = 1;
/// The deepest nesting of arrays.
pub const RLN_MAX_ARRAY_DEPTH: usize = 64;

/// Cache flag: fail, rather than run eagerly for any reason but warm-up.
pub const RLN_CACHE_STRICT: u32 = 1;
/// Record every call, and update one executable in place for each device and id.
pub const RLN_CACHE_UPDATE: u32 = 2;
/// Call flag: capture on a stream of the library's.
pub const RLN_CALL_OWN_STREAM: u32 = 1;
/// Flag of a typed call: leave the key captured.
pub const RLN_CALL_PRECAPTURE: u32 = 2;
/// Parameter flag: pass the tensor through a buffer that the cache owns.
pub const RLN_PARAMETER_COPY: u32 = 1;
/// Parameter flag: one graph may use the tensor at any address.
pub const RLN_PARAMETER_MOVES: u32 = 2;
/// Parameter flag: the scalar's value is not in the key.
pub const RLN_PARAMETER_DYNAMIC: u32 = 4;
/// Argument flag: the tensor is never written, so it is never copied back.
pub const RLN_ARGUMENT_READ_ONLY: u32 = 1;

/// An argument with no value.
pub const RLN_ARGUMENT_NONE: u32 = 0;
/// An address or a handle, which the cache only compares.
pub const RLN_ARGUMENT_WORD: u32 = 1;
/// A 64-bit integer argument.
pub const RLN_ARGUMENT_INTEGER: u32 = 2;
/// A 64-bit float argument, which is compared by its bits.
pub const RLN_ARGUMENT_REAL: u32 = 3;
/// A tensor argument.
pub const RLN_ARGUMENT_TENSOR: u32 = 4;

/// CUDA's thread-local capture mode.
pub const RLN_CAPTURE_THREAD_LOCAL: u32 = 0;
/// CUDA's global capture mode.
pub const RLN_CAPTURE_GLOBAL: u32 = 1;
/// CUDA's relaxed capture mode.
pub const RLN_CAPTURE_RELAXED: u32 = 2;

/// The call ran eagerly, for a reason.
pub const RLN_RAN_EAGERLY: u32 = 1;
/// The call was its key's first.
pub const RLN_RAN_WARM_UP: u32 = 2;
/// The call was recorded.
pub const RLN_RAN_CAPTURE: u32 = 3;
/// The call was replayed.
pub const RLN_RAN_REPLAY: u32 = 4;
/// The call ran into a capture that was already open.
pub const RLN_RAN_NESTED: u32 = 5;
/// The call was a hit that check mode recorded again.
pub const RLN_RAN_CHECK: u32 = 6;
/// It was recorded, and launched by an executable that was updated in place.
pub const RLN_RAN_UPDATE: u32 = 7;

/// No value.
pub const RLN_TYPE_NONE: i32 = 0;
/// A 64-bit integer.
pub const RLN_TYPE_INT: i32 = 1;
/// A Boolean, stored as an integer.
pub const RLN_TYPE_BOOL: i32 = 2;
/// A 64-bit float.
pub const RLN_TYPE_FLOAT: i32 = 3;
/// An opaque pointer.
pub const RLN_TYPE_POINTER: i32 = 4;
/// An `rln_dtype`.
pub const RLN_TYPE_DTYPE: i32 = 5;
/// An `rln_device`.
pub const RLN_TYPE_DEVICE: i32 = 6;
/// A borrowed `rln_tensor`.
pub const RLN_TYPE_TENSOR_POINTER: i32 = 7;
/// Borrowed text that ends in NUL.
pub const RLN_TYPE_RAW_STRING: i32 = 8;
/// Text inside the value itself.
pub const RLN_TYPE_SMALL_STRING: i32 = 11;
/// A counted object, as are all types above it.
pub const RLN_TYPE_OBJECT: i32 = 64;
/// A string object.
pub const RLN_TYPE_STRING: i32 = 65;
/// An error object.
pub const RLN_TYPE_ERROR: i32 = 67;
/// A function object.
pub const RLN_TYPE_FUNCTION: i32 = 68;
/// A shape object.
pub const RLN_TYPE_SHAPE: i32 = 69;
/// A tensor object.
pub const RLN_TYPE_TENSOR: i32 = 70;
/// An array object.
pub const RLN_TYPE_ARRAY: i32 = 71;

/// DLPack's `kDLInt`.
pub const RLN_DTYPE_INT: u8 = 0;
/// DLPack's `kDLUInt`.
pub const RLN_DTYPE_UINT: u8 = 1;
/// DLPack's `kDLFloat`.
pub const RLN_DTYPE_FLOAT: u8 = 2;
/// DLPack's `kDLBfloat`.
pub const RLN_DTYPE_BFLOAT: u8 = 4;
/// DLPack's `kDLComplex`.
pub const RLN_DTYPE_COMPLEX: u8 = 5;
/// DLPack's `kDLBool`.
pub const RLN_DTYPE_BOOL: u8 = 6;
