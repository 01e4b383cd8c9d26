//! What a body can say to the capture around it.

use std::ffi::c_void;

use crate::boundary::{check, give, guard, lossy_c_string, offer};
use crate::{Device, RawStream, Result, sys};

/// Keeps `owner` until the graph being made is gone, and its last replay has ended.
///
/// If no graph is being made, it is kept until the work on the body's stream has ended. Work on
/// another stream counts only if the body's stream waits for it. Outside a body this fails and drops
/// `owner`, so call it before you launch the work that uses `owner`.
pub fn hold(owner: impl Send + 'static) -> Result<()> {
    // SAFETY: a failed hold keeps nothing.
    unsafe { offer(owner, |owner, drop| sys::rln_capture_hold(owner, drop)) }.map_err(|(e, _)| e)
}

/// Refuses the capture, if there is one: for a body that knows it cannot be replayed.
pub fn refuse_capture(reason: &str) {
    // SAFETY: the text ends in NUL, and is copied.
    unsafe { sys::rln_capture_refuse(lossy_c_string(reason).as_ptr()) }
}

/// Ends one graph and begins the next. `host` runs between them on every call, in order.
///
/// It is given the current stream of `device`, which on the CPU has been synchronized. Replays run
/// the closure of the call that was captured. While recording it may run only after the body has
/// returned, so it passes its results on in buffers. Its error or panic is that of the call.
pub fn graph_break<F>(device: Device, name: &str, host: F) -> Result<()>
where
    F: Fn(RawStream) -> Result<()> + Send + Sync + 'static,
{
    unsafe extern "C" fn call<F: Fn(RawStream) -> Result<()>>(
        host: *mut c_void,
        stream: RawStream,
    ) -> sys::rln_status {
        // SAFETY: the graph keeps the box while it runs.
        guard(|| unsafe { &*host.cast::<F>() }(stream))
    }
    let name = lossy_c_string(name);
    let (host, drop) = give(host);
    // SAFETY: the library takes the box, on failure too, and copies the name.
    check(unsafe {
        sys::rln_capture_break(device.raw(), name.as_ptr(), Some(call::<F>), host, drop)
    })
}
