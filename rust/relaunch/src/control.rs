//! Loops and branches whose condition is in a tensor, so that a graph can hold them.

use std::ffi::c_void;

use crate::boundary::{check, guard};
use crate::{RawStream, Result, Tensor, sys};

type Body<'a> = &'a dyn Fn(RawStream) -> Result<()>;

/// # Safety
/// `bodies` is an array of more than `INDEX` bodies.
unsafe extern "C" fn call<const INDEX: usize>(
    bodies: *mut c_void,
    stream: RawStream,
) -> sys::rln_status {
    // SAFETY: the caller's promise.
    guard(|| unsafe { *bodies.cast::<Body<'_>>().add(INDEX) }(stream))
}

/// Runs `body` for as long as `flag` is set before it, and at most `max_iterations` times.
///
/// `flag` holds one `i32` or bool, and `body` is given the current stream of its device. A capture
/// records `body` once, even if the flag is not set, so it must launch the same work each time, and
/// should do nothing else. Its error or panic is that of this call. But an error from a body that
/// is only being recorded just refuses the capture.
///
/// # Safety
/// Whenever the flag is read, in this call or a replay, it is initialized, and no other stream or
/// thread is writing it.
pub unsafe fn while_loop(
    flag: &Tensor,
    max_iterations: Option<u64>,
    body: impl Fn(RawStream) -> Result<()>,
) -> Result<()> {
    let mut bodies: [Body<'_>; 1] = [&body];
    let (limit, context) = (max_iterations.unwrap_or(sys::RLN_NO_LIMIT), bodies.as_mut_ptr());
    // SAFETY: a graph retains the flag, and the body is not kept.
    check(unsafe {
        sys::rln_while_loop(flag.as_raw(), flag.object(), limit, Some(call::<0>), context.cast())
    })
}

/// Runs `then` if `flag` is set, and else `otherwise`. A capture records both.
///
/// # Safety
/// As for [`while_loop`], whose other rules hold too.
pub unsafe fn cond(
    flag: &Tensor,
    then: impl Fn(RawStream) -> Result<()>,
    otherwise: impl Fn(RawStream) -> Result<()>,
) -> Result<()> {
    let mut bodies: [Body<'_>; 2] = [&then, &otherwise];
    let context = bodies.as_mut_ptr().cast();
    // SAFETY: a graph retains the flag, and the bodies are not kept.
    check(unsafe {
        sys::rln_cond(flag.as_raw(), flag.object(), Some(call::<0>), Some(call::<1>), context)
    })
}
