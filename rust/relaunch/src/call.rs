//! Calls with typed arguments, which may move, change, or be copied and padded.

use std::fmt::Display;

use crate::body::Body;
use crate::boundary::{check, slice};
use crate::cache::TYPED_ID;
use crate::outcome::read_outcome;
use crate::{Any, Device, Error, ErrorKind, GraphCache, Outcome, RawStream, Result, Tensor, sys};

/// A call with more arguments than this converts them on the heap.
const INLINE_ARGUMENTS: usize = 16;

/// An argument of [`GraphCache::call`]. An `i64`, an `f64` and a `&Tensor` convert into one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CallArgument<'a> {
    /// An absent value. It may also stand for a parameter that is copied.
    None,
    /// An address, a handle or a [`Shared::key`](crate::Shared::key), which is only compared.
    Word(u64),
    /// An integer.
    Integer(i64),
    /// A float. It is compared by its bits, so 0.0 and -0.0 differ.
    Real(f64),
    /// A tensor that the body may write.
    Tensor(&'a Tensor),
    /// A tensor that the body never writes, so a copy of it is not copied back.
    ReadOnly(&'a Tensor),
}

impl<'a> CallArgument<'a> {
    /// Borrows the tensor, whether or not it is read-only. Any other argument is an error.
    pub fn tensor(&self) -> Result<&'a Tensor> {
        match *self {
            Self::Tensor(tensor) | Self::ReadOnly(tensor) => Ok(tensor),
            _ => {
                Err(Error::new(ErrorKind::TypeMismatch, format!("expected a tensor, not {self:?}")))
            }
        }
    }

    #[inline]
    fn to_raw(self) -> sys::rln_argument {
        use sys::rln_argument_payload as Payload;
        let (type_, as_) = match self {
            Self::None => (sys::RLN_ARGUMENT_NONE, Payload { word: 0 }),
            Self::Word(word) => (sys::RLN_ARGUMENT_WORD, Payload { word }),
            Self::Integer(integer) => (sys::RLN_ARGUMENT_INTEGER, Payload { integer }),
            Self::Real(real) => (sys::RLN_ARGUMENT_REAL, Payload { real }),
            Self::Tensor(tensor) | Self::ReadOnly(tensor) => {
                (sys::RLN_ARGUMENT_TENSOR, Payload { tensor: tensor.as_raw() })
            }
        };
        let flags = if matches!(self, Self::ReadOnly(_)) { sys::RLN_ARGUMENT_READ_ONLY } else { 0 };
        sys::rln_argument { type_, flags, as_ }
    }

    /// The buffer that the cache has put in this argument's place, if it has.
    ///
    /// # Safety
    /// `given` is what the cache gave the body for this argument. The buffer does not own its memory.
    unsafe fn buffer_in(self, given: &sys::rln_argument) -> Result<Option<Tensor>> {
        if given.type_ != sys::RLN_ARGUMENT_TENSOR {
            return Ok(None);
        }
        // SAFETY: the type says which field is set.
        let given = unsafe { given.as_.tensor };
        if matches!(self, Self::Tensor(own) | Self::ReadOnly(own) if std::ptr::eq(given, own.as_raw()))
        {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        unsafe { Tensor::unowned(given) }.map(Some)
    }

    fn replaced_by(self, buffer: Option<&'a Tensor>) -> Self {
        match (self, buffer) {
            (_, None) => self,
            (Self::Tensor(_), Some(buffer)) => Self::Tensor(buffer),
            (_, Some(buffer)) => Self::ReadOnly(buffer),
        }
    }
}

impl From<i64> for CallArgument<'_> {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<f64> for CallArgument<'_> {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl<'a> From<&'a Tensor> for CallArgument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl GraphCache {
    /// As [`run`](Self::run), with a key made of each scalar, and each tensor's address and layout.
    ///
    /// Argument `i` belongs to the cache's [parameter](crate::Parameter) `i`, if it has that many.
    /// `body` gets the arguments with the cache's buffers in place of the tensors that are copied
    /// and of the scalars that are dynamic, and must use those. It returns `()`, or an object such as a [`Tensor`] or an array of them.
    /// The caller gets that result, trimmed if the cache has a `trim`. Each replay writes to the
    /// tensors that the capture returned.
    ///
    /// Threads may share the cache, and calls with copies take turns. During a capture the body runs
    /// into that capture, on the caller's own tensors.
    ///
    /// # Safety
    /// - Neither a copy nor a graph keeps a tensor argument alive. Each must outlive the work that
    ///   this queues on the current stream.
    /// - A tensor that is copied is initialized, is writable unless it is passed as `ReadOnly`, and
    ///   has no conflicting use on another stream or thread until that work has ended.
    /// - A buffer that the body gets belongs to the cache, and a clone does not keep its memory
    ///   alive. The body may launch work on it and return it. Neither the buffer nor a result that
    ///   lies in it may be used, by another cache's graph either, once any thread has begun this
    ///   cache's next call, or has cleared or dropped it. The element of a dynamic scalar is only
    ///   for the work that the body launches, and is not returned.
    #[inline]
    pub unsafe fn call<R: Into<Any>, E: From<Error> + Display + 'static>(
        &self,
        device: Device,
        arguments: &[CallArgument<'_>],
        body: impl FnMut(RawStream, &[CallArgument<'_>]) -> Result<R, E>,
    ) -> Result<(Any, Outcome), E> {
        // SAFETY: the caller's promise.
        unsafe { self.call_with_flags(0, device, arguments, body) }
    }

    /// As [`call`](Self::call), and leaves the key captured, as [`precapture`](Self::precapture) does.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    pub unsafe fn precapture_call<R: Into<Any>, E: From<Error> + Display + 'static>(
        &self,
        device: Device,
        arguments: &[CallArgument<'_>],
        body: impl FnMut(RawStream, &[CallArgument<'_>]) -> Result<R, E>,
    ) -> Result<(Any, Outcome), E> {
        // SAFETY: the caller's promise.
        unsafe { self.call_with_flags(sys::RLN_CALL_PRECAPTURE, device, arguments, body) }
    }

    /// # Safety
    /// As for [`call`](Self::call).
    #[inline]
    unsafe fn call_with_flags<R: Into<Any>, E: From<Error> + Display + 'static>(
        &self,
        flags: u32,
        device: Device,
        arguments: &[CallArgument<'_>],
        mut body: impl FnMut(RawStream, &[CallArgument<'_>]) -> Result<R, E>,
    ) -> Result<(Any, Outcome), E> {
        let converted = arguments.iter().map(|argument| argument.to_raw());
        let mut inline = [CallArgument::None.to_raw(); INLINE_ARGUMENTS];
        let on_heap: Vec<_>;
        let mut call = sys::rln_typed_call::default();
        call.arguments = if arguments.len() <= INLINE_ARGUMENTS {
            inline.iter_mut().zip(converted).for_each(|(slot, raw)| *slot = raw);
            inline.as_ptr()
        } else {
            on_heap = converted.collect();
            on_heap.as_ptr()
        };
        call.argument_count = arguments.len();
        (call.flags, call.device, call.id) = (self.call_flags | flags, device.raw(), TYPED_ID);

        let run_body = |stream, given| {
            // SAFETY: the cache gives the body as many arguments as the call has.
            let pairs = arguments.iter().zip(unsafe { slice(given, arguments.len()) });
            // SAFETY: the caller has promised not to use a buffer for too long.
            let buffers = pairs.map(|(own, given)| unsafe { own.buffer_in(given) });
            let buffers = buffers.collect::<Result<Vec<_>>>()?;
            let pairs = arguments.iter().zip(&buffers);
            let replaced: Vec<_> = pairs.map(|(own, new)| own.replaced_by(new.as_ref())).collect();
            Ok(set_result(&body(stream, &replaced)?.into())?)
        };
        // SAFETY: the converted arguments outlive the call, and the rest is the caller's promise.
        unsafe { self.call_raw(&call, run_body) }
    }

    /// # Safety
    /// `call` is valid, and its arguments meet the terms of [`call`](Self::call).
    #[inline]
    unsafe fn call_raw<F, E>(&self, call: &sys::rln_typed_call, f: F) -> Result<(Any, Outcome), E>
    where
        E: From<Error> + Display + 'static,
        F: FnMut(RawStream, *const sys::rln_argument) -> Result<(), E>,
    {
        let mut body = Body::new(Device::from_raw(call.device), f);
        let mut outcome = sys::rln_outcome_full::default();
        let (enter, context) = (Body::<F, E>::call_typed, (&raw mut body).cast());
        // SAFETY: only this call uses the context, and the rest is the caller's promise.
        let status =
            unsafe { sys::rln_cache_call(self.raw, call, Some(enter), context, &mut outcome) };
        // SAFETY: nothing has called into the library since it filled the outcome.
        let value = (status == sys::RLN_OK).then(|| unsafe { read_outcome(&outcome) });
        if value.is_some() {
            body.clear_parked_error(|closure, stream| closure(stream, call.arguments));
        }
        body.finish(status, outcome.reason, value)
    }
}

fn set_result(result: &Any) -> Result<()> {
    if result.type_index() == sys::RLN_TYPE_NONE {
        return Ok(());
    }
    if result.object().is_null() {
        let found = result.type_name();
        let message = format!("a body returns () or an object, such as a tensor, not {found}");
        return Err(Error::new(ErrorKind::TypeMismatch, message));
    }
    // SAFETY: the object is alive, and is retained.
    check(unsafe { sys::rln_capture_set_result(result.object()) })
}
