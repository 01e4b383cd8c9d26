use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use crate::boundary::{contain, text};
use crate::sys;

/// How much a log message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// A capture.
    Debug,
    /// An eviction.
    Info,
    /// A new reason for running eagerly, or a difference that check mode found.
    Warning,
}

type Logger = Arc<dyn Fn(Level, &str) + Send + Sync>;

// C may still be calling a callback after it has been replaced. So the closure is kept here, and is
// not passed as the callback's context, which could never be freed safely.
static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

/// Sends the process's log to `logger`, in place of any other, Python's included.
///
/// It runs on the thread whose call is being logged, under no lock. A panic ends only that message.
pub fn set_logger(logger: impl Fn(Level, &str) + Send + Sync + 'static) {
    replace(Some(Arc::new(logger)), Some(deliver));
}

/// Sends the process's log nowhere, as at the start.
pub fn clear_logger() {
    replace(None, None);
}

/// Gives the previous logger back, to be dropped outside the lock.
fn replace(logger: Option<Logger>, callback: sys::rln_log_callback) -> Option<Logger> {
    let mut current = LOGGER.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the callback needs no context.
    unsafe { sys::rln_set_log_callback(callback, std::ptr::null_mut()) };
    std::mem::replace(&mut current, logger)
}

unsafe extern "C" fn deliver(_: *mut c_void, level: i32, message: *const c_char) {
    let level = match level {
        sys::RLN_LOG_WARNING.. => Level::Warning,
        sys::RLN_LOG_INFO.. => Level::Info,
        _ => Level::Debug,
    };
    contain(|| {
        let logger = LOGGER.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(logger) = logger {
            // SAFETY: the message is borrowed for this call.
            logger(level, &unsafe { text(message) });
        }
    });
}
