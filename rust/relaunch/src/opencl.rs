//! The loader layer through which OpenCL's work is captured, and the device of a command queue.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::boundary::{c_string, check};
use crate::{Device, Error, ErrorKind, RawStream, Result, sys};

/// Switches the layer on. Call it at the start of `main`, before any OpenCL call.
///
/// The layer is looked for beside the library, and then on the library search path. This sets
/// `OPENCL_LAYERS`, which is safe only while the process has one thread, so it fails if there are
/// others.
pub fn enable() -> Result<()> {
    if !std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        let message = "opencl::enable changes the environment, so call it before starting a thread";
        return Err(Error::new(ErrorKind::InvalidState, message));
    }
    // SAFETY: there is no other thread, and only this one could start one.
    unsafe { enable_unchecked(None) }
}

/// As [`enable`], in a process with any threads, and with the layer at `path` if that is given.
///
/// # Safety
/// No other thread is using the environment, and the library at `path` is sound to load.
pub unsafe fn enable_unchecked(path: Option<&Path>) -> Result<()> {
    let path = path.map(|path| c_string("the layer's path", path.as_os_str().as_bytes()));
    let path = path.transpose()?;
    // SAFETY: the text ends in NUL, and the rest is the caller's promise.
    check(unsafe { sys::rln_opencl_enable(path.as_ref().map_or(std::ptr::null(), |p| p.as_ptr())) })
}

/// The device on which another library's command queue runs.
///
/// A [`Stream`](crate::Stream) of [`Device::opencl`] is a queue that needs no unsafe code.
///
/// # Safety
/// `queue` is a live `cl_command_queue`.
pub unsafe fn device_of(queue: RawStream) -> Result<Device> {
    let mut raw = Device::cpu(0).raw();
    // SAFETY: the output is valid, and the rest is the caller's promise.
    check(unsafe { sys::rln_opencl_device(queue, &mut raw) })?;
    Ok(Device::from_raw(raw))
}
