//! Why calls were not replayed.

use crate::sys;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident = $code:ident,)*) => {
        /// Why a call was not replayed. Test this, since the wording of the text may change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $name,)*
            /// A code from a shared library that is newer than this crate.
            #[non_exhaustive]
            Unknown(i32),
        }

        impl Reason {
            /// The reason's code in C, a `sys::RLN_REASON_` constant.
            pub const fn code(self) -> i32 {
                match self {
                    $(Self::$name => sys::$code,)*
                    Self::Unknown(code) => code,
                }
            }

            #[inline]
            pub(crate) fn from_code(code: sys::rln_reason) -> Option<Self> {
                match code {
                    sys::RLN_REASON_NONE => None,
                    $(sys::$code => Some(Self::$name),)*
                    _ => Some(Self::Unknown(code)),
                }
            }
        }
    };
}

reasons! {
    /// `RELAUNCH_DISABLE` is set.
    Disabled = RLN_REASON_DISABLED,
    /// The cache is sealed, and has no graph for these arguments.
    Sealed = RLN_REASON_SEALED,
    /// More keys are in use than `max_graphs`.
    CacheFull = RLN_REASON_CACHE_FULL,
    /// A graph or a copy does not fit in `max_bytes`.
    OverBudget = RLN_REASON_OVER_BUDGET,
    /// Few calls have the arguments of an earlier one.
    ArgumentsChange = RLN_REASON_ARGUMENTS_CHANGE,
    /// The call that made this one is using its graph or its buffers.
    Reentered = RLN_REASON_REENTERED,
    /// The device has no back end or no driver.
    Unavailable = RLN_REASON_UNAVAILABLE,
    /// An argument cannot be described.
    NoKey = RLN_REASON_NO_KEY,
    /// A copy could not stand in for an argument.
    NotCopied = RLN_REASON_NOT_COPIED,
    /// A size is above its largest bucket.
    AboveBuckets = RLN_REASON_ABOVE_BUCKETS,
    /// The body launched no work.
    NothingLaunched = RLN_REASON_NOTHING_LAUNCHED,
    /// Host code reads or writes a tensor.
    HostCode = RLN_REASON_HOST_CODE,
    /// The host waits for the device, or copies to or from it.
    HostWait = RLN_REASON_HOST_WAIT,
    /// The body changes an object on the host.
    StateChanged = RLN_REASON_STATE_CHANGED,
    /// Two runs with the same arguments launched different work.
    LaunchesDiffer = RLN_REASON_LAUNCHES_DIFFER,
    /// A replay could not make the body's result.
    Result = RLN_REASON_RESULT,
    /// Work or an event is on a stream that is not being captured.
    OutsideCapture = RLN_REASON_OUTSIDE_CAPTURE,
    /// A graph break cannot be replayed as it is.
    GraphBreak = RLN_REASON_GRAPH_BREAK,
    /// The call has to be recorded by a framework's autograd.
    NeedsAutograd = RLN_REASON_NEEDS_AUTOGRAD,
    /// The back end or the framework cannot record an operation.
    Unsupported = RLN_REASON_UNSUPPORTED,
    /// The graph would be too large.
    LimitExceeded = RLN_REASON_LIMIT_EXCEEDED,
    /// The body called [`refuse_capture`](crate::refuse_capture).
    Requested = RLN_REASON_REQUESTED,
    /// The body failed.
    FunctionFailed = RLN_REASON_FUNCTION_FAILED,
    /// The capture failed in the driver or the framework.
    CaptureFailed = RLN_REASON_CAPTURE_FAILED,
    /// The host ran out of memory.
    OutOfMemory = RLN_REASON_OUT_OF_MEMORY,
    /// Check mode found that the body now launches other work.
    StaleGraph = RLN_REASON_STALE_GRAPH,
    /// In Python: the function reads what no guard can check.
    HiddenState = RLN_REASON_HIDDEN_STATE,
    /// In Python: the function looks at a dynamic scalar, whose value is then in the key.
    ValueNeeded = RLN_REASON_VALUE_NEEDED,
}

/// One reason for which a cache has not replayed calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The reason, for a program to test.
    pub reason: Reason,
    /// How many calls ran eagerly, failed or were found stale for this reason.
    pub calls: u64,
    /// The reason in words, for people to read.
    pub text: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_of_the_header_has_a_variant_and_a_later_code_is_kept() {
        let header = include_str!("../../relaunch-sys/c/include/relaunch/reason.h");
        let count = header.matches("RLN_REASON_").count() as i32;
        assert_eq!(Reason::from_code(sys::RLN_REASON_NONE), None);
        for code in 1..=count {
            let reason = Reason::from_code(code).unwrap();
            assert_eq!((reason.code(), reason == Reason::Unknown(code)), (code, code == count));
        }
    }
}
