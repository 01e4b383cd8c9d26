//! The parameters and arguments of typed calls.

use core::ffi::{c_char, c_void};
use core::fmt;

use crate::{rln_dtype, rln_status, rln_stream, rln_tensor, rln_value};

/// A body that also gets the call's arguments, with the cache's buffers in place of copied tensors.
pub type rln_typed_body =
    Option<unsafe extern "C" fn(*mut c_void, rln_stream, *const rln_argument) -> rln_status>;

/// A named size, and the sizes that it is padded to.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_bucket {
    /// Its name, such as "batch".
    pub name: *const c_char,
    /// The sizes, in any order.
    pub sizes: *const i64,
    /// How many of `sizes` there are.
    pub size_count: usize,
}

/// A tensor's dimension that has a bucket's size.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_bucket_dimension {
    /// Which dimension. A negative one counts from the last.
    pub dimension: i32,
    /// The bucket's name.
    pub bucket: *const c_char,
}

/// The name of an argument, and how the argument may vary.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_parameter {
    /// For explanations and errors.
    pub name: *const c_char,
    /// An `RLN_PARAMETER_` flag, or 0.
    pub flags: u32,
    /// How many of `padded` there are.
    pub padded_count: u32,
    /// The dimensions that grow to the next size in their bucket. Padding implies a copy.
    pub padded: *const rln_bucket_dimension,
    /// What the padding holds: an int, a bool or a float.
    pub fill: rln_value,
    /// The type of a dynamic scalar's element. Zeros mean int64 or float64.
    pub dtype: rln_dtype,
}

/// One argument of a typed call.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rln_argument {
    /// An `RLN_ARGUMENT_` type.
    pub type_: u32,
    /// `RLN_ARGUMENT_READ_ONLY`, or 0.
    pub flags: u32,
    /// The contents.
    pub as_: rln_argument_payload,
}

/// The contents of an argument. In the headers this union has no name.
#[repr(C)]
#[derive(Clone, Copy)]
pub union rln_argument_payload {
    /// An address or a handle.
    pub word: u64,
    /// An integer.
    pub integer: i64,
    /// A float.
    pub real: f64,
    /// A borrowed description of a tensor.
    pub tensor: *const rln_tensor,
}

impl fmt::Debug for rln_argument_payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("rln_argument_payload").finish_non_exhaustive()
    }
}
