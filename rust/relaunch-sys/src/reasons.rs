/// Why a call was not replayed. Later releases may add codes.
pub type rln_reason = i32;

/// The call has no reason to report.
pub const RLN_REASON_NONE: rln_reason = 0;
/// `RELAUNCH_DISABLE` is set.
pub const RLN_REASON_DISABLED: rln_reason = 1;
/// The cache is sealed, and has no graph for these arguments.
pub const RLN_REASON_SEALED: rln_reason = 2;
/// More keys are in use than `max_graphs`.
pub const RLN_REASON_CACHE_FULL: rln_reason = 3;
/// A graph or a copy does not fit in `max_bytes`.
pub const RLN_REASON_OVER_BUDGET: rln_reason = 4;
/// Few calls have the arguments of an earlier one.
pub const RLN_REASON_ARGUMENTS_CHANGE: rln_reason = 5;
/// The call that made this one is using its graph or its buffers.
pub const RLN_REASON_REENTERED: rln_reason = 6;
/// The device has no back end or no driver.
pub const RLN_REASON_UNAVAILABLE: rln_reason = 7;
/// An argument cannot be described.
pub const RLN_REASON_NO_KEY: rln_reason = 8;
/// A copy could not stand in for an argument.
pub const RLN_REASON_NOT_COPIED: rln_reason = 9;
/// A size is above its largest bucket.
pub const RLN_REASON_ABOVE_BUCKETS: rln_reason = 10;
/// The body launched no work.
pub const RLN_REASON_NOTHING_LAUNCHED: rln_reason = 11;
/// Host code reads or writes a tensor.
pub const RLN_REASON_HOST_CODE: rln_reason = 12;
/// The host waits for the device, or copies to or from it.
pub const RLN_REASON_HOST_WAIT: rln_reason = 13;
/// The body changes an object on the host.
pub const RLN_REASON_STATE_CHANGED: rln_reason = 14;
/// Two runs with the same arguments launched different work.
pub const RLN_REASON_LAUNCHES_DIFFER: rln_reason = 15;
/// A replay could not make the body's result.
pub const RLN_REASON_RESULT: rln_reason = 16;
/// Work or an event is on a stream that is not being captured.
pub const RLN_REASON_OUTSIDE_CAPTURE: rln_reason = 17;
/// A graph break cannot be replayed as it is.
pub const RLN_REASON_GRAPH_BREAK: rln_reason = 18;
/// The call has to be recorded by a framework's autograd.
pub const RLN_REASON_NEEDS_AUTOGRAD: rln_reason = 19;
/// The back end or the framework cannot record an operation.
pub const RLN_REASON_UNSUPPORTED: rln_reason = 20;
/// The graph would be too large.
pub const RLN_REASON_LIMIT_EXCEEDED: rln_reason = 21;
/// The body refused the capture.
pub const RLN_REASON_REQUESTED: rln_reason = 22;
/// The body failed.
pub const RLN_REASON_FUNCTION_FAILED: rln_reason = 23;
/// The capture failed in the driver or the framework.
pub const RLN_REASON_CAPTURE_FAILED: rln_reason = 24;
/// The host ran out of memory.
pub const RLN_REASON_OUT_OF_MEMORY: rln_reason = 25;
/// Check mode found that the body now launches other work.
pub const RLN_REASON_STALE_GRAPH: rln_reason = 26;
/// In Python: the function reads what no guard can check.
pub const RLN_REASON_HIDDEN_STATE: rln_reason = 27;
/// In Python: the function looks at a dynamic scalar, whose value is then in the key.
pub const RLN_REASON_VALUE_NEEDED: rln_reason = 28;
