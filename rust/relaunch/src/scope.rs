//! The current stream.

use std::ffi::c_void;

use crate::boundary::check;
use crate::{Device, Result, sys};

/// A stream's handle, such as a `CUstream`. Null is the device's default stream.
pub type RawStream = *mut c_void;

/// This thread's current stream on `device`. A new thread has null.
///
/// Inside a [`GraphCache`](crate::GraphCache) body, work launched on this handle is replayed later:
/// see [`with_stream`] for what that asks of the code that launches it.
#[inline]
pub fn current_stream(device: &Device) -> RawStream {
    // SAFETY: any device is accepted.
    unsafe { sys::rln_stream_current(device.raw()) }
}

/// Runs `body` with `stream` current, and restores the previous one however `body` ends.
///
/// The body's error wins over a failure to restore. [`Stream::scope`](crate::Stream::scope) is the
/// safe form.
///
/// # Safety
/// `stream` is null, or a stream of `device` that stays valid until this returns. (The CPU back end
/// checks its handles, so there any value will do.)
///
/// A [`GraphCache`](crate::GraphCache) called inside `body` captures `stream`, and so records what
/// other libraries put on it, through their safe interfaces too. Those libraries do not see the
/// replays. All that such work uses must be valid, and free of conflicting access, whenever its key
/// is replayed and until that replay has ended: give it to [`hold`](crate::hold), or put its address
/// in the key and synchronize before it is freed.
#[inline]
pub unsafe fn with_stream<T>(
    device: &Device,
    stream: RawStream,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let owner = 0;
    // SAFETY: the caller's promise.
    unsafe { scoped(&owner, *device, stream, body) }
}

/// Ends a scope after a panic or an error. A failure to end it is ignored, so the first one is seen.
struct Restore(*const c_void);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the owner is only compared.
        unsafe { sys::rln_scope_end(self.0) };
    }
}

/// # Safety
/// As for [`with_stream`].
#[inline]
unsafe fn scoped<T>(
    owner: &u8,
    device: Device,
    stream: RawStream,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let owner = std::ptr::from_ref(owner).cast();
    // SAFETY: the owner is only compared, and the caller vouches for the stream.
    check(unsafe { sys::rln_scope_begin(owner, device.raw(), stream) })?;
    let restore = Restore(owner);
    let value = body()?;
    std::mem::forget(restore);
    // SAFETY: the owner is only compared.
    check(unsafe { sys::rln_scope_end(owner) })?;
    Ok(value)
}

/// Waits for the current stream of `device`, and reports the first error in its work, once.
///
/// This refuses a capture, since what the host does next cannot be replayed.
pub fn synchronize(device: &Device) -> Result<()> {
    // SAFETY: whoever made the stream current vouched for it.
    check(unsafe { sys::rln_stream_synchronize(device.raw(), current_stream(device)) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, ErrorKind};

    /// Ends the scope from inside, so that the restore fails.
    fn with_failing_restore(result: Result<()>) -> Error {
        let owner = 0;
        let body = || {
            // SAFETY: the owner is only compared.
            assert_eq!(unsafe { sys::rln_scope_end((&raw const owner).cast()) }, sys::RLN_OK);
            result
        };
        // SAFETY: null is always valid.
        unsafe { scoped(&owner, Device::cpu(0), std::ptr::null_mut(), body) }.unwrap_err()
    }

    #[test]
    fn a_failed_restore_alone_is_reported() {
        assert_eq!(with_failing_restore(Ok(())).kind(), ErrorKind::InvalidState);
    }

    #[test]
    fn the_bodys_error_wins_over_a_failed_restore() {
        let own = Error::new(ErrorKind::NotFound, "mine");
        assert_eq!(with_failing_restore(Err(own.clone())), own);
    }
}
