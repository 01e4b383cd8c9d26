//! The structs that later releases may append fields to. Start from `default()`, which sets
//! `struct_size` and leaves the rest zero, and assign the fields that you need.

use core::ffi::c_char;

use crate::{
    rln_argument, rln_bucket, rln_bucket_dimension, rln_device, rln_object, rln_parameter,
    rln_reason,
};

/// All of C's `rln_cache_options`. Start from `default()`; zero means the default in each field.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct rln_cache_options_full {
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
    /// The parameters of typed calls. Give these or `word_names`, not both.
    pub parameters: *const rln_parameter,
    /// How many of `parameters` there are.
    pub parameter_count: usize,
    /// The named sizes that parameters are padded to.
    pub buckets: *const rln_bucket,
    /// How many of `buckets` there are.
    pub bucket_count: usize,
    /// The dimensions of results that lose their padding.
    pub trim: *const rln_bucket_dimension,
    /// How many of `trim` there are.
    pub trim_count: usize,
}

/// All of C's `rln_outcome`. Start from `default()`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct rln_outcome_full {
    /// The size of this struct.
    pub struct_size: u32,
    /// An `RLN_RAN_` constant.
    pub how: u32,
    /// The body's result or null, which the caller releases.
    pub result: *mut rln_object,
    /// The text of a reason, the first time that the cache has it, or else null. It is borrowed.
    pub notice: *const c_char,
    /// The code of the reason, on every call that has one, also when a strict cache fails.
    pub reason: rln_reason,
}

/// One reason for which a cache has not replayed calls. Start from `default()`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct rln_refusal {
    /// The size of this struct.
    pub struct_size: u32,
    /// An `RLN_REASON_` constant.
    pub reason: rln_reason,
    /// How many calls ran eagerly, failed or were found stale for this reason.
    pub calls: u64,
    /// The reason in words. It is borrowed until the cache ends.
    pub text: *const c_char,
}

/// A call with typed arguments. Start from `default()`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct rln_typed_call {
    /// The size of this struct.
    pub struct_size: u32,
    /// Any of `RLN_CALL_OWN_STREAM` and `RLN_CALL_PRECAPTURE`.
    pub flags: u32,
    /// Where the work runs. Zeros mean the device of the tensors, or else the CPU.
    pub device: rln_device,
    /// Tells apart the bodies that share a cache.
    pub id: u64,
    /// The arguments, in the order of the cache's parameters.
    pub arguments: *const rln_argument,
    /// How many of `arguments` there are.
    pub argument_count: usize,
}

macro_rules! default_with_size {
    ($($type:ty),*) => {$(
        impl Default for $type {
            #[inline]
            fn default() -> Self {
                // SAFETY: the fields are integers and raw pointers, for which zero is valid.
                Self { struct_size: size_of::<Self>() as u32, ..unsafe { core::mem::zeroed() } }
            }
        }
    )*};
}
default_with_size!(rln_cache_options_full, rln_outcome_full, rln_refusal, rln_typed_call);
