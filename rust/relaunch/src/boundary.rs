//! What crosses between Rust and C: statuses, panics, text and boxes.
//!
//! C knows a failure only as a status and a text. So a callback that fails also stores its Rust error
//! or panic in a thread-local slot. If C then reports that same failure on that thread, the caller
//! gets the stored error, or the panic resumes.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::{Error, ErrorKind, Result, sys};

pub(crate) type Panic = Box<dyn std::any::Any + Send>;

struct Parked {
    /// The failure as C has it.
    told: Error,
    original: Result<Error, Panic>,
}

thread_local! {
    static PARKED: Cell<Option<Parked>> = const { Cell::new(None) };
}

#[inline]
pub(crate) fn check(status: sys::rln_status) -> Result<()> {
    if status == sys::RLN_OK { Ok(()) } else { Err(failure(status)) }
}

/// The error behind `status`, unless that was a panic on this thread, which resumes.
#[cold]
pub(crate) fn failure(status: sys::rln_status) -> Error {
    let error = last_error(status);
    match PARKED.try_with(Cell::take) {
        Ok(Some(Parked { told, original })) if told == error => {
            original.unwrap_or_else(|panic| resume_unwind(panic))
        }
        _ => error,
    }
}

fn last_error(status: sys::rln_status) -> Error {
    // SAFETY: each text is copied before the next call into the library.
    unsafe {
        Error::new(ErrorKind::from_status(status), text(sys::rln_last_error()))
            .with_name(text(sys::rln_last_error_kind()))
            .with_driver_code(sys::rln_last_driver_code())
    }
}

/// Runs the user's part of a callback, and gives the status for C.
#[inline]
pub(crate) fn guard(callback: impl FnOnce() -> Result<()>) -> sys::rln_status {
    match catch_unwind(AssertUnwindSafe(callback)) {
        Ok(Ok(())) => sys::RLN_OK,
        Ok(Err(error)) => park(Ok(error)),
        Err(panic) => park(Err(panic)),
    }
}

#[cold]
fn park(original: Result<Error, Panic>) -> sys::rln_status {
    // Drop an older failure first: its destructor is the user's code, and may set another error.
    contain(|| drop(PARKED.try_with(Cell::take)));
    let status = match &original {
        Ok(error) => tell(error),
        Err(panic) => tell(&error_of_panic(panic)),
    };
    let parked = Parked { told: last_error(status), original };
    contain(|| _ = PARKED.try_with(|slot| slot.set(Some(parked))));
    status
}

/// Makes `error` the C library's last on this thread.
pub(crate) fn tell(error: &Error) -> sys::rln_status {
    let (name, message) = (lossy_c_string(error.name()), lossy_c_string(error.message()));
    // SAFETY: both texts end in NUL, and are copied.
    unsafe { sys::rln_set_error(error.kind().status(), name.as_ptr(), message.as_ptr()) }
}

pub(crate) fn error_of_panic(panic: &Panic) -> Error {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    let message = panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message");
    Error::new(ErrorKind::Cancelled, format!("Rust code panicked: {message}"))
}

/// Runs code that has no Rust caller, and discards its panic. The panic hook still reports it.
pub(crate) fn contain(callback: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(callback)) {
        // Dropping a payload may panic too.
        catch_unwind(AssertUnwindSafe(|| drop(panic))).unwrap_or_else(std::mem::forget);
    }
}

/// Boxes `value` for C, which may destroy it on any thread, at any later time.
pub(crate) fn give<T: Send + 'static>(value: T) -> (*mut c_void, sys::rln_callback) {
    unsafe extern "C" fn destroy<T>(boxed: *mut c_void) {
        // SAFETY: C calls this once, with the box below.
        contain(|| drop(unsafe { Box::from_raw(boxed.cast::<T>()) }));
    }
    (Box::into_raw(Box::new(value)).cast(), Some(destroy::<T>))
}

/// Offers `value` to a C function that takes it only on success.
///
/// # Safety
/// When `take` fails, it has neither kept nor destroyed the box.
pub(crate) unsafe fn offer<T: Send + 'static>(
    value: T,
    take: impl FnOnce(*mut c_void, sys::rln_callback) -> sys::rln_status,
) -> Result<(), (Error, T)> {
    let (boxed, destroy) = give(value);
    // SAFETY: after a failure the box is still ours.
    check(take(boxed, destroy)).map_err(|error| (error, *unsafe { Box::from_raw(boxed.cast()) }))
}

/// # Safety
/// `pointer` is to text that ends in NUL.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// As for `slice::from_raw_parts`, but an empty slice may be at null.
pub(crate) unsafe fn slice<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// Converts text that is looked up. It must not change, so a NUL byte is an error.
pub(crate) fn c_string(what: &str, text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::new(ErrorKind::InvalidArgument, format!("{what} has a NUL byte")))
}

/// Converts text that is only shown, so a NUL byte is escaped.
pub(crate) fn lossy_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
