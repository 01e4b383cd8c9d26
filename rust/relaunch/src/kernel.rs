//! Rust closures as kernels.
//!
//! A launch may run on a worker thread, and again in each replay. So a kernel and its arguments are
//! `Send + Sync + 'static`, and the launch or its graph owns them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use crate::boundary::lossy_c_string;
use crate::{Any, AnyView, DType, Device, Function, Result, Tensor, TensorRef, Value, sys};

/// A closure whose calls are launches, with the argument types of the tuple `A`.
///
/// Make it once, outside the body, since check mode reports a new kernel as a changed launch.
pub struct Kernel<A> {
    /// Never given out, so it is only ever called with an `A`.
    function: Function,
    arguments: PhantomData<fn(A) -> A>,
}

impl<A: Arguments> Kernel<A> {
    /// A kernel that runs `closure`. Check mode and `to_dot` call it `name`.
    ///
    /// On the default stream its error or panic is that of the launch or replay. On a worker it is
    /// reported by the next synchronize, a panic as [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn new(
        name: &str,
        closure: impl Fn(A::Received<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: the only caller is `launch`.
        let packed = Function::new(move |args| closure(unsafe { A::unpack(args) }?))?;
        let name = lossy_c_string(name);
        // SAFETY: the name is copied, the function retained, and the kernel is ours.
        let kernel = unsafe {
            Any::from_new_object(|made| {
                sys::rln_kernel_create(name.as_ptr(), packed.object(), made)
            })
        };
        Ok(Self { function: kernel?.cast()?, arguments: PhantomData })
    }

    /// Launches the kernel on the current CPU stream, and records it if that is being captured.
    ///
    /// If its tensors are on another device, the closure is called at once, and must launch its
    /// work on that device itself.
    #[inline]
    pub fn launch(&self, args: A::Passed<'_>) -> Result<()> {
        // SAFETY: the closure is safe, and each argument owns its memory.
        A::pack(args, |views| unsafe { self.function.call_unchecked(views) }.map(drop))
    }
}

impl<A> Clone for Kernel<A> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), arguments: PhantomData }
    }
}

impl<A> fmt::Debug for Kernel<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel<{}>", std::any::type_name::<A>())
    }
}

/// Counted data that a kernel can take: an `Arc` that launches and graphs can hold.
///
/// As with `Arc`, mutable data goes inside a `Mutex`, an `RwLock` or atomics.
pub struct Shared<T> {
    owner: Any,
    data: NonNull<T>,
}

// SAFETY: as for `Arc`.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as for `Arc`.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T: Send + Sync + 'static> Shared<T> {
    /// Moves `data` to the heap. It is dropped, on any thread, with its last clone, launch or graph.
    pub fn new(data: T) -> Result<Self> {
        // SAFETY: the object takes the box only on success, and keeps it where it is.
        unsafe {
            let owner =
                Any::wrapping(data, |data, drop, made| sys::rln_object_create(data, drop, made))?;
            let data = NonNull::new_unchecked(sys::rln_object_data(owner.object()).cast());
            Ok(Self { owner, data })
        }
    }

    /// A word for a cache key. No other `Shared` has it while this one, or a graph of it, lives.
    pub fn key(&self) -> u64 {
        self.owner.object().addr() as u64
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the owner keeps the data, and nothing has it mutably.
        unsafe { self.data.as_ref() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), data: self.data }
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A kernel's parameter: a number, `bool`, [`Device`], [`DType`], [`Shared`] or [`Tensor`].
pub trait Argument: sealed::Sealed + 'static {
    /// What a launch takes: the value itself, a `&Shared<T>` or a `&Tensor`.
    type Passed<'a>;
    /// What the kernel gets: the value itself, a `&T` or a `&TensorRef`.
    type Received<'a>;

    #[doc(hidden)]
    fn pack<'a>(passed: &'a Self::Passed<'_>) -> AnyView<'a>;

    /// # Safety
    /// `view` is what `pack` gave, or the library's copy of it.
    #[doc(hidden)]
    unsafe fn unpack<'a>(view: AnyView<'a>) -> Result<Self::Received<'a>>;
}

/// Implements `Argument` for types that travel as a `Value`.
macro_rules! plain_arguments {
    ($($type:ty $(as $carrier:ty)?),*) => {$(
        impl sealed::Sealed for $type {}

        impl Argument for $type {
            type Passed<'a> = Self;
            type Received<'a> = Self;

            #[inline]
            fn pack(passed: &Self) -> AnyView<'_> {
                // SAFETY: a plain value borrows nothing.
                unsafe { AnyView::from_raw(*(*passed $(as $carrier)?).view().as_raw()) }
            }

            #[inline]
            unsafe fn unpack(view: AnyView<'_>) -> Result<Self> {
                view.cast() $(.map(|carried: $carrier| carried as Self))?
            }
        }
    )*};
}
plain_arguments!(bool, i8, i16, i32, i64, u8, u16, u32, f32, f64, Device, DType);
plain_arguments!(u64 as i64, usize as i64, isize as i64);

impl<T> sealed::Sealed for Shared<T> {}

impl<T: Send + Sync + 'static> Argument for Shared<T> {
    type Passed<'a> = &'a Self;
    type Received<'a> = &'a T;

    #[inline]
    fn pack<'a>(passed: &'a &Self) -> AnyView<'a> {
        passed.owner.view()
    }

    #[inline]
    unsafe fn unpack(view: AnyView<'_>) -> Result<&T> {
        // SAFETY: the view is of a `Shared<T>`'s owner.
        Ok(unsafe { &*sys::rln_object_data(view.as_raw().as_.object).cast() })
    }
}

impl sealed::Sealed for Tensor {}

// A recording may describe a tensor without owning it, so a kernel gets only a borrowed description.
impl Argument for Tensor {
    type Passed<'a> = &'a Self;
    type Received<'a> = &'a TensorRef;

    #[inline]
    fn pack<'a>(passed: &'a &Self) -> AnyView<'a> {
        passed.view()
    }

    #[inline]
    unsafe fn unpack(view: AnyView<'_>) -> Result<&TensorRef> {
        view.as_tensor()
    }
}

/// A kernel's parameters: a tuple of up to twelve of [`Argument`].
pub trait Arguments: sealed::Sealed + 'static {
    /// The tuple that a launch takes.
    type Passed<'a>;
    /// The tuple that the kernel gets.
    type Received<'a>;

    #[doc(hidden)]
    fn pack(
        passed: Self::Passed<'_>,
        call: impl FnOnce(&[AnyView<'_>]) -> Result<()>,
    ) -> Result<()>;

    /// # Safety
    /// `views` are what `pack` gave, or the library's copies of them.
    #[doc(hidden)]
    unsafe fn unpack<'a>(views: &[AnyView<'a>]) -> Result<Self::Received<'a>>;
}

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        impl<$($type),*> sealed::Sealed for ($($type,)*) {}

        #[allow(unused_variables, reason = "the empty tuple uses none")]
        impl<$($type: Argument),*> Arguments for ($($type,)*) {
            type Passed<'a> = ($($type::Passed<'a>,)*);
            type Received<'a> = ($($type::Received<'a>,)*);

            #[inline]
            fn pack(
                passed: Self::Passed<'_>,
                call: impl FnOnce(&[AnyView<'_>]) -> Result<()>,
            ) -> Result<()> {
                call(&[$($type::pack(&passed.$index)),*])
            }

            #[inline]
            unsafe fn unpack<'a>(views: &[AnyView<'a>]) -> Result<Self::Received<'a>> {
                // SAFETY: the caller's promise.
                Ok(($(unsafe { $type::unpack(views[$index]) }?,)*))
            }
        }
    };
}
tuple!();
tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
