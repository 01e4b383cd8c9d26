//! Takes out of cudarc the error that a failed capture has left in it.
//!
//! A destructor cannot return an error, so cudarc stores it and fails its next call instead. After a
//! failed capture, that call would be the first of the eager run. We cannot reach cudarc's context,
//! but the body can. So it runs once more, in a capture that is thrown away, where it meets the
//! stored error and nothing that it launches takes effect.

use crate::{Device, Error, ErrorKind, GraphCache, RawStream, sys};

/// Whether this is the text of one of CUDA's errors for a call that is not legal in a capture.
pub(crate) fn is_capture_error(text: &str) -> bool {
    text.contains("CUDA_ERROR_STREAM_CAPTURE_") || text.contains("CUDA_ERROR_CAPTURED_EVENT")
}

/// Runs `body` only if the driver is capturing its stream, and drops what it launches.
#[cold]
pub(crate) fn run_without_effect(device: Device, body: &mut dyn FnMut(RawStream)) {
    let Ok(cache) = GraphCache::options().name("a discarded run").build() else { return };
    _ = cache.run(device, &[], |_| Ok::<_, Error>(()));
    _ = cache.run(device, &[], |stream| {
        let mut capturing = 0;
        // SAFETY: the cache gave the stream, and the output is valid.
        unsafe { sys::rln_stream_is_capturing(device.raw(), stream, &mut capturing) };
        if capturing != 0 {
            body(stream);
        }
        Err(Error::new(ErrorKind::Cancelled, "the run was only meant to clear an error"))
    });
}
