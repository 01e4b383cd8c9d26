//! What a call through a cache reports.

use crate::boundary::text;
use crate::{Any, Reason, sys};

/// How a call ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ran {
    /// It ran eagerly, for the reason in [`Outcome::reason`].
    Eagerly,
    /// It ran eagerly, because it was the first call with its key.
    WarmUp,
    /// It was recorded, and took effect once.
    Capture,
    /// Its graph was launched, and the body did not run.
    Replay,
    /// It ran into a capture that was already open.
    Nested,
    /// It had a graph, and check mode recorded it again to compare the two.
    Check,
    /// It was recorded, and launched by an executable that was updated in place.
    Update,
}

/// What a successful call reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ran.
    pub how: Ran,
    /// The text of the reason. It is given only the first time that the cache has that reason.
    pub notice: Option<String>,
    /// Why it ran eagerly, or what check mode found. It is given on every call that has a reason.
    pub reason: Option<Reason>,
}

/// Takes the result, which is None if the body set none, and copies the rest.
///
/// # Safety
/// The thread's last call into the library succeeded, and filled `raw`.
#[inline]
pub(crate) unsafe fn read_outcome(raw: &sys::rln_outcome_full) -> (Any, Outcome) {
    // SAFETY: the notice is borrowed until the next call into the library.
    let notice = (!raw.notice.is_null()).then(|| unsafe { text(raw.notice) });
    let result = if raw.result.is_null() {
        Any::default()
    } else {
        // SAFETY: the reference is ours.
        unsafe { Any::from_raw(sys::rln_value_of_object(raw.result)) }
    };
    let how = match raw.how {
        sys::RLN_RAN_WARM_UP => Ran::WarmUp,
        sys::RLN_RAN_CAPTURE => Ran::Capture,
        sys::RLN_RAN_REPLAY => Ran::Replay,
        sys::RLN_RAN_NESTED => Ran::Nested,
        sys::RLN_RAN_CHECK => Ran::Check,
        sys::RLN_RAN_UPDATE => Ran::Update,
        _ => Ran::Eagerly,
    };
    (result, Outcome { how, notice, reason: Reason::from_code(raw.reason) })
}
