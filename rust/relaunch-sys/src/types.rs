use core::ffi::{c_char, c_int, c_void};
use core::fmt;

/// 0 on success.
pub type rln_status = i32;
/// A stream's handle; null is the device's default stream.
pub type rln_stream = *mut c_void;
/// An event's handle.
pub type rln_event = *mut c_void;
/// Code that launches work on the stream it is given.
pub type rln_body = Option<unsafe extern "C" fn(*mut c_void, rln_stream) -> rln_status>;
/// Takes its context, a level and a message.
pub type rln_log_callback = Option<unsafe extern "C" fn(*mut c_void, i32, *const c_char)>;
/// Takes its context, the arguments, their count and a place for the result.
pub type rln_packed =
    Option<unsafe extern "C" fn(*mut c_void, *const rln_value, i32, *mut rln_value) -> c_int>;
/// A destructor or a host kernel. The headers spell this type out.
pub type rln_callback = Option<unsafe extern "C" fn(*mut c_void)>;

/// A graph cache, only ever behind a pointer.
#[repr(C)]
#[derive(Debug)]
pub struct rln_cache {
    _opaque: [u8; 0],
    _pinned: core::marker::PhantomData<(*mut u8, core::marker::PhantomPinned)>,
}

/// DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct rln_device {
    /// An `RLN_DEVICE_` constant, or another of DLPack's codes.
    pub type_: i32,
    /// Which device of that type.
    pub id: i32,
}

/// The header of a counted object.
#[repr(C)]
#[derive(Debug)]
pub struct rln_object {
    /// The library's, and changed atomically.
    pub counts: u64,
    /// An `RLN_TYPE_` constant, or another of TVM-FFI's indices.
    pub type_index: i32,
    /// The library's.
    pub padding: u32,
    /// The library's.
    pub deleter: Option<unsafe extern "C" fn(*mut c_void, c_int)>,
}

/// The first fields of [`rln_cache_options_full`](crate::rln_cache_options_full). Zero means the
/// default in each.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_cache_options {
    /// The size of this struct.
    pub struct_size: u32,
    /// Any of `RLN_CACHE_STRICT` and `RLN_CACHE_UPDATE`.
    pub flags: u32,
    /// The most graphs to keep.
    pub max_graphs: u32,
    /// Record every Nth hit again, and compare.
    pub check: u32,
    /// The most bytes for graphs to hold.
    pub max_bytes: u64,
    /// An `RLN_CAPTURE_` mode.
    pub capture_mode: u32,
    /// How many of `word_names` there are.
    pub word_name_count: u32,
    /// What `rln_cache_explain` calls each word of a key.
    pub word_names: *const *const c_char,
    /// For logs and profiles.
    pub name: *const c_char,
}

/// The key of a call.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_call {
    /// The size of this struct.
    pub struct_size: u32,
    /// `RLN_CALL_OWN_STREAM`, or 0.
    pub flags: u32,
    /// Where the work runs.
    pub device: rln_device,
    /// Which function this is.
    pub id: u64,
    /// All that the launches depend on.
    pub words: *const u64,
    /// How many of `words` there are.
    pub word_count: usize,
}

/// How a call ran: the first fields of [`rln_outcome_full`](crate::rln_outcome_full).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_outcome {
    /// The size of this struct, which the caller sets.
    pub struct_size: u32,
    /// An `RLN_RAN_` constant.
    pub how: u32,
    /// The body's result or null, which the caller releases.
    pub result: *mut rln_object,
    /// The text of a reason, the first time that the cache has it, or else null. It is borrowed.
    pub notice: *const c_char,
}

/// A cache's statistics.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct rln_stats {
    /// The size of this struct, which the caller sets.
    pub struct_size: u32,
    /// Whether the cache is sealed.
    pub sealed: u32,
    /// The sum of the next three.
    pub calls: u64,
    /// Calls that were replayed or checked.
    pub replays: u64,
    /// Calls that were recorded.
    pub captures: u64,
    /// All other calls.
    pub eager: u64,
    /// Graphs dropped to make room.
    pub evictions: u64,
    /// Captures that failed or were refused.
    pub failures: u64,
    /// Graphs held now.
    pub graphs: u64,
    /// Bytes held now.
    pub bytes: u64,
    /// Hits that check mode recorded again.
    pub checks: u64,
    /// Checks that found a difference.
    pub mismatches: u64,
}

/// DLPack's `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct rln_dtype {
    /// An `RLN_DTYPE_` constant.
    pub code: u8,
    /// The width of one scalar.
    pub bits: u8,
    /// How many scalars make one element: 1, unless it is a vector type.
    pub lanes: u16,
}

/// DLPack's `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_tensor {
    /// The memory, before `byte_offset`.
    pub data: *mut c_void,
    /// Where the memory is.
    pub device: rln_device,
    /// The length of `shape` and `strides`.
    pub ndim: i32,
    /// The type of an element.
    pub dtype: rln_dtype,
    /// The size of each dimension.
    pub shape: *mut i64,
    /// In elements; null for row-major.
    pub strides: *mut i64,
    /// From `data` to the first element.
    pub byte_offset: u64,
}

/// A tagged value. Bytes that it does not use are zero.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_value {
    /// An `RLN_TYPE_` constant, or another of TVM-FFI's indices.
    pub type_index: i32,
    /// The length of a small string.
    pub small_length: u32,
    /// The contents.
    pub as_: rln_payload,
}

/// The contents of a value. In the headers this union has no name.
#[repr(C)]
#[derive(Clone, Copy)]
pub union rln_payload {
    /// An integer or a Boolean.
    pub integer: i64,
    /// A float.
    pub real: f64,
    /// An opaque pointer, or one to a tensor.
    pub pointer: *mut c_void,
    /// A raw string.
    pub string: *const c_char,
    /// Any counted object.
    pub object: *mut rln_object,
    /// A dtype.
    pub dtype: rln_dtype,
    /// A device.
    pub device: rln_device,
    /// A small string.
    pub bytes: [c_char; 8],
}

impl fmt::Debug for rln_payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("rln_payload").finish_non_exhaustive()
    }
}
