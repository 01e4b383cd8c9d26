//! Owned streams and events.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use crate::boundary::{check, contain, offer};
use crate::{Device, Error, ErrorKind, RawStream, Result, current_stream, sys, with_stream};

/// An ordered queue of work: a worker thread on the CPU, a non-blocking `CUstream` on CUDA.
///
/// Queued work still runs after a drop, which on the CPU waits for it. [`close`](Self::close) also
/// reports its error.
#[derive(Debug)]
pub struct Stream(ManuallyDrop<Handle>);

#[derive(Debug)]
struct Handle {
    device: Device,
    raw: RawStream,
}

// SAFETY: any thread may use a stream, and several at once.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    fn destroy(&mut self) -> sys::rln_status {
        let raw = std::mem::replace(&mut self.raw, null_mut());
        // SAFETY: the stream is ours, and null is accepted.
        unsafe { sys::rln_stream_destroy(self.device.raw(), raw) }
    }

    /// A stream that is part of a capture cannot be destroyed yet, so the graph takes it over.
    fn close(mut self) -> Result<()> {
        let mut capturing = 0;
        // SAFETY: the stream is alive. A failure leaves 0.
        unsafe { sys::rln_stream_is_capturing(self.device.raw(), self.raw, &mut capturing) };
        if capturing == 0 {
            return check(self.destroy());
        }
        // SAFETY: a failed hold keeps nothing.
        unsafe { offer(self, |owner, drop| sys::rln_capture_hold(owner, drop)) }.map_err(
            |(error, handle)| {
                std::mem::forget(handle);
                error
            },
        )
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.destroy();
    }
}

impl Stream {
    /// A new stream on `device`.
    pub fn new(device: Device) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the output is valid.
        check(unsafe { sys::rln_stream_create(device.raw(), &mut raw) })?;
        Ok(Self(ManuallyDrop::new(Handle { device, raw })))
    }

    /// The stream's device.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The handle, valid as long as `self`.
    pub fn as_raw(&self) -> RawStream {
        self.0.raw
    }

    /// Runs `body` with this stream current, and restores the previous one however `body` ends.
    pub fn scope<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the borrow keeps the stream valid, and another library can reach it only through
        // its handle, which takes unsafe code.
        unsafe { with_stream(&self.0.device, self.0.raw, body) }
    }

    /// Waits for the stream, and reports the first error in its work, once. Refuses a capture.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        check(unsafe { sys::rln_stream_synchronize(self.0.device.raw(), self.0.raw) })
    }

    /// Whether anyone is capturing this stream.
    pub fn is_capturing(&self) -> Result<bool> {
        let mut capturing = 0;
        // SAFETY: the stream is alive, and the output is valid.
        check(unsafe {
            sys::rln_stream_is_capturing(self.0.device.raw(), self.0.raw, &mut capturing)
        })?;
        Ok(capturing != 0)
    }

    /// Destroys the stream. On the CPU this waits for its work, and reports the first error in it.
    pub fn close(self) -> Result<()> {
        // SAFETY: `self` is not dropped, so the handle is taken once.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }.close()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle afterwards.
        let handle = unsafe { ManuallyDrop::take(&mut self.0) };
        contain(|| drop(handle.close()));
    }
}

/// A place in a stream's work.
///
/// A second stream becomes part of a capture by waiting for an event that was recorded on the
/// captured one. It joins again when the captured stream waits for an event of the second.
#[derive(Debug)]
pub struct Event {
    device: Device,
    raw: sys::rln_event,
}

// SAFETY: any thread may use an event, and several at once.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// A new event on `device`, with no work before it.
    pub fn new(device: Device) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the output is valid.
        check(unsafe { sys::rln_event_create(device.raw(), &mut raw) })?;
        Ok(Self { device, raw })
    }

    /// The event's device.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Marks the end of the work now in the current stream of the event's device.
    pub fn record(&self) -> Result<()> {
        // SAFETY: the event is alive, and whoever made the stream current vouched for it.
        check(unsafe {
            sys::rln_event_record(self.device.raw(), self.raw, current_stream(&self.device))
        })
    }

    /// Orders the current stream's later work after the last record.
    pub fn wait(&self) -> Result<()> {
        let stream = current_stream(&self.device);
        // SAFETY: as in `record`.
        check(unsafe { sys::rln_stream_wait_event(self.device.raw(), stream, self.raw) })
    }

    /// [`record`](Self::record), on a given stream of the event's device.
    pub fn record_on(&self, stream: &Stream) -> Result<()> {
        if stream.device() != self.device {
            return Err(self.foreign(stream));
        }
        // SAFETY: both are alive, and of one device.
        check(unsafe { sys::rln_event_record(self.device.raw(), self.raw, stream.as_raw()) })
    }

    /// [`wait`](Self::wait), on a given stream. That may be another device's, of the same type.
    pub fn wait_on(&self, stream: &Stream) -> Result<()> {
        if stream.device().device_type() != self.device.device_type() {
            return Err(self.foreign(stream));
        }
        // SAFETY: both are alive, and of one back end.
        check(unsafe {
            sys::rln_stream_wait_event(stream.device().raw(), stream.as_raw(), self.raw)
        })
    }

    /// Whether the work before the last record has ended. Refuses a capture.
    pub fn is_done(&self) -> Result<bool> {
        let mut done = 0;
        // SAFETY: the event is alive, and the output is valid.
        check(unsafe { sys::rln_event_query(self.device.raw(), self.raw, &mut done) })?;
        Ok(done != 0)
    }

    /// Waits for the work before the last record. Refuses a capture.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        check(unsafe { sys::rln_event_synchronize(self.device.raw(), self.raw) })
    }

    fn foreign(&self, stream: &Stream) -> Error {
        let message = format!("an event of {} with a stream of {}", self.device, stream.device());
        Error::new(ErrorKind::InvalidArgument, message)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and may be destroyed while it is pending.
        unsafe { sys::rln_event_destroy(self.device.raw(), self.raw) };
    }
}
