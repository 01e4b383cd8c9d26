use std::ffi::{c_int, c_void};

use crate::any::object_value;
use crate::boundary::{c_string, check, guard, slice};
use crate::{Any, AnyView, Error, ErrorKind, Result, sys};

/// A counted function of tagged values, which C, Python and TVM-FFI can call too.
///
/// A closure made into one is host code, and is not replayed: the kernels that it launches are.
#[derive(Clone, Debug)]
pub struct Function(Any);
object_value!(Function, RLN_TYPE_FUNCTION);

impl Function {
    /// A function that runs `closure`.
    ///
    /// Its panic resumes in a Rust caller, and is a cancellation to any other.
    pub fn new<F, R>(closure: F) -> Result<Self>
    where
        F: Fn(&[AnyView<'_>]) -> Result<R> + Send + Sync + 'static,
        R: Into<Any>,
    {
        unsafe extern "C" fn call<F: Fn(&[AnyView<'_>]) -> Result<R>, R: Into<Any>>(
            boxed: *mut c_void,
            args: *const sys::rln_value,
            count: i32,
            result: *mut sys::rln_value,
        ) -> c_int {
            // SAFETY: the caller keeps the function and the arguments, and the result is None.
            guard(|| unsafe {
                let (closure, _) = &*boxed.cast::<(F, u8)>();
                result.write(closure(slice(args.cast(), count as usize))?.into().into_raw());
                Ok(())
            })
        }
        // Check mode tells kernels apart by their boxes, so an empty closure needs an address too.
        let boxed = (closure, 0_u8);
        let make = |boxed, drop, made| {
            // SAFETY: `call` is for this type of box.
            unsafe { sys::rln_function_create(boxed, Some(call::<F, R>), drop, made) }
        };
        // SAFETY: the function takes the box only on success.
        unsafe { Any::wrapping(boxed, make) }.map(Self)
    }

    /// Looks `name` up in the registry, and then in TVM-FFI's if that is attached.
    ///
    /// Like any foreign code in the process, what another language has registered is trusted.
    pub fn get(name: &str) -> Result<Self> {
        let name = c_string("the function's name", name)?;
        // SAFETY: the text ends in NUL, and the reference is ours.
        unsafe { Any::from_new_object(|found| sys::rln_registry_get(name.as_ptr(), found)) }
            .map(Self)
    }

    /// Puts the function in the registry. A name that is taken is an error, unless `replace` is set.
    pub fn register(&self, name: &str, replace: bool) -> Result<()> {
        let name = c_string("the function's name", name)?;
        // SAFETY: the name is copied, and the function retained.
        check(unsafe { sys::rln_registry_set(name.as_ptr(), self.object(), replace.into()) })
    }

    /// Removes `name` from the registry, if it is there.
    pub fn unregister(name: &str) -> Result<()> {
        let name = c_string("the function's name", name)?;
        // SAFETY: the text ends in NUL.
        check(unsafe { sys::rln_registry_set(name.as_ptr(), std::ptr::null_mut(), 1) })
    }

    /// Calls the function. An error keeps its kind and message.
    ///
    /// A bare pointer from another language is refused, since a kernel could run after its
    /// memory has been freed.
    pub fn call(&self, args: &[AnyView<'_>]) -> Result<Any> {
        args.iter().try_for_each(AnyView::refuse_pointer)?;
        // SAFETY: the function is safe to call, and whatever keeps an argument keeps its memory.
        unsafe { self.call_unchecked(args) }
    }

    /// # Safety
    /// The function is safe to call with `args`, now and in any replay.
    #[inline]
    pub(crate) unsafe fn call_unchecked(&self, args: &[AnyView<'_>]) -> Result<Any> {
        let too_many = |_| Error::new(ErrorKind::LimitExceeded, "a call has too many arguments");
        let (first, count) = (args.as_ptr().cast(), args.len().try_into().map_err(too_many)?);
        // SAFETY: the views are valid and transparent, and the rest is the caller's promise.
        unsafe {
            Any::from_output(|result| sys::rln_function_call(self.object(), first, count, result))
        }
    }

    #[inline]
    pub(crate) fn object(&self) -> *mut sys::rln_object {
        self.0.object()
    }
}
