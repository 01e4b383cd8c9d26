//! Wraps the user's closures and functions, so that a cache can call them from C.

use std::cell::Cell;
use std::error::Error as StdError;
use std::ffi::c_void;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;

use crate::boundary::{Panic, error_of_panic, failure, tell};
use crate::error::cancellations;
use crate::parked_errors::{is_capture_error, run_without_effect};
use crate::{Any, AnyView, Device, Error, ErrorKind, Function, RawStream, Result, hold, sys};

/// A closure, and how its last run failed.
pub(crate) struct Body<F, E> {
    closure: F,
    device: Device,
    /// Whether the last run failed in a way that may have left an error in cudarc.
    may_have_parked: bool,
    error: Option<(sys::rln_status, E)>,
    panic: Option<Panic>,
}

impl<F, E: From<Error> + Display + 'static> Body<F, E> {
    #[inline]
    pub(crate) fn new(device: Device, closure: F) -> Self {
        Self { closure, device, may_have_parked: false, error: None, panic: None }
    }

    /// # Safety
    /// `context` is a `Self`, which nothing else is using.
    pub(crate) unsafe extern "C" fn call(context: *mut c_void, stream: RawStream) -> sys::rln_status
    where
        F: FnMut(RawStream) -> Result<(), E>,
    {
        // SAFETY: the caller's promise.
        unsafe { &mut *context.cast::<Self>() }.guard(stream, |closure, stream| closure(stream))
    }

    /// # Safety
    /// As for [`call`](Self::call).
    pub(crate) unsafe extern "C" fn call_typed(
        context: *mut c_void,
        stream: RawStream,
        arguments: *const sys::rln_argument,
    ) -> sys::rln_status
    where
        F: FnMut(RawStream, *const sys::rln_argument) -> Result<(), E>,
    {
        // SAFETY: the caller's promise.
        let body = unsafe { &mut *context.cast::<Self>() };
        body.guard(stream, |closure, stream| closure(stream, arguments))
    }

    /// Keeps a panic from crossing into C. A closure that has panicked is not run again.
    fn guard(
        &mut self,
        stream: RawStream,
        invoke: impl Fn(&mut F, RawStream) -> Result<(), E>,
    ) -> sys::rln_status {
        if self.panic.is_none() {
            let run = || {
                self.clear_parked_error(&invoke);
                self.run(stream, &invoke)
            };
            match catch_unwind(AssertUnwindSafe(run)) {
                Ok(status) => return status,
                Err(panic) => self.panic = Some(panic),
            }
        }
        self.panic.as_ref().map_or(sys::RLN_CANCELLED, |panic| tell(&error_of_panic(panic)))
    }

    /// Comes before the run that follows a failed capture, and after a precapture, which has none.
    #[inline]
    pub(crate) fn clear_parked_error(
        &mut self,
        invoke: impl Fn(&mut F, RawStream) -> Result<(), E>,
    ) {
        if std::mem::take(&mut self.may_have_parked) {
            run_without_effect(self.device, &mut |stream| _ = invoke(&mut self.closure, stream));
        }
    }

    fn run(
        &mut self,
        stream: RawStream,
        invoke: impl Fn(&mut F, RawStream) -> Result<(), E>,
    ) -> sys::rln_status {
        self.error = None;
        let before = cancellations();
        let Err(error) = invoke(&mut self.closure, stream) else { return sys::RLN_OK };
        let cancelled = cancellations() != before || is_cancellation(&error);
        let kind = if cancelled { ErrorKind::Cancelled } else { ErrorKind::Other(-1) };
        let text = error.to_string();
        let is_cuda = self.device.device_type == sys::RLN_DEVICE_CUDA;
        self.may_have_parked = is_cuda && !cancelled && is_capture_error(&text);
        let status = tell(&Error::new(kind, text));
        self.error = Some((status, error));
        status
    }

    /// Resumes the closure's panic, or gives the call's value, or else the error behind `status`.
    #[inline]
    pub(crate) fn finish<T>(
        self,
        status: sys::rln_status,
        reason: sys::rln_reason,
        value: Option<T>,
    ) -> Result<T, E> {
        match (self.panic, value, self.error) {
            (Some(panic), ..) => resume_unwind(panic),
            (_, Some(value), _) => Ok(value),
            (_, _, Some((own_status, error))) if own_status == status => Err(error),
            _ => Err(failure(status).with_refusal(reason).into()),
        }
    }
}

/// Finds a cancellation that was made before the body ran, or on another thread.
fn is_cancellation(error: &dyn std::any::Any) -> bool {
    let ours = error
        .downcast_ref::<Error>()
        .or_else(|| error.downcast_ref::<Box<dyn StdError>>()?.downcast_ref())
        .or_else(|| error.downcast_ref::<Box<dyn StdError + Send + Sync>>()?.downcast_ref());
    ours.is_some_and(|error| error.kind() == ErrorKind::Cancelled)
}

thread_local! {
    /// The function of this thread's innermost `run_or_capture`.
    static WRAPPED: Cell<*const Function> = const { Cell::new(std::ptr::null()) };
}

struct Restore(*const Function);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        WRAPPED.set(self.0);
    }
}

/// Lends `run` a function that gives its arguments to the graph, and then calls `function`.
///
/// One wrapper serves every call, so that a hit allocates nothing. `run` must not keep it.
#[inline]
pub(crate) fn holding_arguments(
    function: &Function,
    run: impl FnOnce(&Function) -> Result<Any>,
) -> Result<Any> {
    static WRAPPER: OnceLock<Function> = OnceLock::new();
    let wrapper = match WRAPPER.get() {
        Some(wrapper) => wrapper,
        None => Function::new(hold_and_call).map(|made| WRAPPER.get_or_init(|| made))?,
    };
    let _restore = Restore(WRAPPED.replace(function));
    run(wrapper)
}

fn hold_and_call(args: &[AnyView<'_>]) -> Result<Any> {
    let objects = args.iter().filter(|argument| argument.type_index() >= sys::RLN_TYPE_OBJECT);
    let objects = objects.map(|object| object.to_any()).collect::<Result<Vec<_>>>()?;
    if !objects.is_empty() {
        hold(objects)?;
    }
    // SAFETY: the cache calls the wrapper only while `holding_arguments` runs on this thread.
    unsafe { &*WRAPPED.get() }.call(args)
}
