use std::cell::Cell;
use std::fmt;

use crate::{Reason, sys};

/// The result of a call into relaunch.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`]: the C library's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or malformed.
    InvalidArgument,
    /// A value has the wrong type.
    TypeMismatch,
    /// Host or device memory ran out.
    OutOfMemory,
    /// No such function or file.
    NotFound,
    /// No back end, driver or device.
    Unavailable,
    /// The driver failed: see [`Error::driver_code`].
    Driver,
    /// The operation cannot be recorded.
    CaptureFailed,
    /// A strict cache would have run the call eagerly: see [`Error::reason`].
    NotReplayed,
    /// The call is not legal just now.
    InvalidState,
    /// An input is past a stated limit.
    LimitExceeded,
    /// The work was interrupted, or a queued kernel panicked. A body that meets one is not rerun.
    Cancelled,
    /// A packed function failed: see [`Error::name`].
    Function,
    /// A status of the user's own: negative, or from 1000 up.
    Other(i32),
}

const KINDS: [(ErrorKind, sys::rln_status, &str); 12] = [
    (ErrorKind::InvalidArgument, sys::RLN_INVALID_ARGUMENT, "ValueError"),
    (ErrorKind::TypeMismatch, sys::RLN_TYPE_MISMATCH, "TypeError"),
    (ErrorKind::OutOfMemory, sys::RLN_OUT_OF_MEMORY, "MemoryError"),
    (ErrorKind::NotFound, sys::RLN_NOT_FOUND, "LookupError"),
    (ErrorKind::Unavailable, sys::RLN_UNAVAILABLE, RUNTIME_ERROR),
    (ErrorKind::Driver, sys::RLN_DRIVER_ERROR, RUNTIME_ERROR),
    (ErrorKind::CaptureFailed, sys::RLN_CAPTURE_FAILED, RUNTIME_ERROR),
    (ErrorKind::NotReplayed, sys::RLN_NOT_REPLAYED, RUNTIME_ERROR),
    (ErrorKind::InvalidState, sys::RLN_INVALID_STATE, RUNTIME_ERROR),
    (ErrorKind::LimitExceeded, sys::RLN_LIMIT_EXCEEDED, "ValueError"),
    (ErrorKind::Cancelled, sys::RLN_CANCELLED, RUNTIME_ERROR),
    (ErrorKind::Function, sys::RLN_FUNCTION_ERROR, RUNTIME_ERROR),
];
const RUNTIME_ERROR: &str = "RuntimeError";

impl ErrorKind {
    pub(crate) fn from_status(status: sys::rln_status) -> Self {
        KINDS.iter().find(|row| row.1 == status).map_or(Self::Other(status), |row| row.0)
    }

    /// The status for C. An `Other` that holds 0, or one of the library's own statuses, would be
    /// misread there, so it becomes `RLN_USER_STATUS`.
    pub(crate) fn status(self) -> sys::rln_status {
        match self {
            Self::Other(status) if !(0..sys::RLN_USER_STATUS).contains(&status) => status,
            _ => KINDS.iter().find(|row| row.0 == self).map_or(sys::RLN_USER_STATUS, |row| row.1),
        }
    }
}

thread_local! {
    static CANCELLATIONS: Cell<u64> = const { Cell::new(0) };
}

/// How many cancellations this thread has made. A body's own error type may wrap a cancellation
/// where we cannot see it, so the count is compared before and after the body runs.
pub(crate) fn cancellations() -> u64 {
    CANCELLATIONS.get()
}

/// A failure, with its kind, its message and the driver's code.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    name: String,
    message: String,
    driver_code: i32,
    reason: Option<Reason>,
}

impl Error {
    /// An error for a closure to return.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        if kind == ErrorKind::Cancelled {
            CANCELLATIONS.set(cancellations() + 1);
        }
        let name = KINDS.iter().find(|row| row.0 == kind).map_or(RUNTIME_ERROR, |row| row.2);
        Self(Box::new(Details {
            kind,
            name: name.into(),
            message: message.into(),
            driver_code: 0,
            reason: None,
        }))
    }

    /// Sets the [`name`](Self::name).
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Sets the [`driver_code`](Self::driver_code); 0 means none.
    #[must_use]
    pub fn with_driver_code(mut self, code: i32) -> Self {
        self.0.driver_code = code;
        self
    }

    /// Notes the reason of a strict cache's error. Other errors are not caused by that reason.
    pub(crate) fn with_refusal(mut self, code: sys::rln_reason) -> Self {
        if self.kind() == ErrorKind::NotReplayed {
            self.0.reason = self.0.reason.or(Reason::from_code(code));
        }
        self
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kind as Python and TVM-FFI know it, such as "ValueError".
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What went wrong. This is also what the error displays.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The driver's own code, such as a `CUresult`, if the driver was the cause.
    pub fn driver_code(&self) -> Option<i32> {
        Some(self.0.driver_code).filter(|&code| code != 0)
    }

    /// Why a strict cache refused the call, if this is that error.
    ///
    /// The error of `run_or_capture` has none: see [`refusals`](crate::GraphCache::refusals).
    pub fn reason(&self) -> Option<Reason> {
        self.0.reason
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind())
            .field("name", &self.name())
            .field("message", &self.message())
            .field("driver_code", &self.driver_code())
            .field("reason", &self.reason())
            .finish()
    }
}

impl std::error::Error for Error {}
