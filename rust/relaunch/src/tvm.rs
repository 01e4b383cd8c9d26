//! TVM-FFI's stream table, and our graph builtins in TVM's Relax VM.
//!
//! Load TVM's libraries first. A VM is the module that its executable's `vm_load_executable` gives.
//! As with any function from another language, the crate trusts TVM: its registry has no lock, so
//! make no VM on another thread during [`install`] or [`uninstall`].

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::boundary::check;
use crate::{Any, CacheOptions, GraphCache, Result, sys};

/// Shares the stream table of the `libtvm_ffi.so` that the process has loaded.
///
/// This happens by itself if that library was loaded before the first use of a stream.
pub fn attach() -> Result<()> {
    // SAFETY: with no path, no library is loaded.
    check(unsafe { sys::rln_tvm_attach(null()) })
}

/// The path of the library whose stream table we share, if any.
pub fn attached() -> Option<&'static Path> {
    // SAFETY: a path that is not null lasts as long as the process.
    let path = unsafe { sys::rln_tvm_attached().as_ref().map(|first| CStr::from_ptr(first)) };
    path.map(|path| Path::new(OsStr::from_bytes(path.to_bytes())))
}

/// Gives each VM that is made from now on a cache of ours, by default of 8,192 graphs.
///
/// The names in `options` are ignored. A second call only changes the options.
pub fn install(options: &CacheOptions) -> Result<()> {
    // SAFETY: the options are valid during the call, which copies them.
    options.with_raw(|raw| check(unsafe { sys::rln_tvm_install(raw) }))
}

/// Puts TVM's own builtins back. A VM that was made meanwhile keeps ours.
pub fn uninstall() -> Result<()> {
    // SAFETY: it takes nothing.
    check(unsafe { sys::rln_tvm_uninstall() })
}

/// Lets the CPU kernels of `vm` be recorded, by taking its instrument hook. CUDA does not need it.
pub fn route_kernels(vm: &Any) -> Result<()> {
    // SAFETY: the object is alive or null, and its type is checked.
    check(unsafe { sys::rln_tvm_route_kernels(vm.object()) })
}

/// The cache of `vm`, which has one once it has run a function that uses our builtins.
pub fn cache(vm: &Any) -> Result<GraphCache> {
    let mut raw = null_mut();
    // SAFETY: the object is alive or null, its type is checked, and the reference is ours.
    unsafe {
        check(sys::rln_tvm_cache(vm.object(), &mut raw))?;
        Ok(GraphCache::from_raw(raw, 0))
    }
}
