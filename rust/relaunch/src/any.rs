//! Tagged values, in TVM-FFI's layout.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use crate::boundary::{check, offer, slice};
use crate::{DType, Device, Error, ErrorKind, Result, TensorRef, sys};

/// A borrowed value of any type: an argument of a [`Function`](crate::Function).
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AnyView<'a> {
    raw: sys::rln_value,
    source: PhantomData<&'a Any>,
}

/// An owned value of any type: the result of a [`Function`](crate::Function). The default is None.
#[repr(transparent)]
pub struct Any(sys::rln_value);

// SAFETY: objects are counted atomically, and those that this crate can read never change.
unsafe impl Send for Any {}
// SAFETY: as above.
unsafe impl Sync for Any {}

/// A type that converts to and from tagged values.
pub trait Value: Sized {
    /// The tag of its values, a `sys::RLN_TYPE_` constant.
    const TYPE_INDEX: i32;

    /// Its name in errors: "Device", "int", ...
    fn type_name() -> &'static str {
        type_name(Self::TYPE_INDEX)
    }

    /// Borrows it as a tagged value.
    fn view(&self) -> AnyView<'_>;

    /// Moves it into a tagged value.
    fn into_any(self) -> Any;

    /// Reads a tagged value. One of another type is an error with both type names.
    fn from_view(view: AnyView<'_>) -> Result<Self>;

    /// Moves it out of a tagged value.
    fn from_any(any: Any) -> Result<Self> {
        Self::from_view(any.view())
    }
}

const NONE: sys::rln_value = tagged(sys::RLN_TYPE_NONE, sys::rln_payload { integer: 0 });

const fn tagged(type_index: i32, as_: sys::rln_payload) -> sys::rln_value {
    sys::rln_value { type_index, small_length: 0, as_ }
}

fn type_name(type_index: i32) -> &'static str {
    // SAFETY: any index is accepted, and the name is static text.
    unsafe { CStr::from_ptr(sys::rln_type_name(type_index)) }.to_str().unwrap_or("unknown")
}

#[cold]
pub(crate) fn mismatch<T: Value>(found: AnyView<'_>) -> Error {
    let message = format!("expected {}, not {}", T::type_name(), found.type_name());
    Error::new(ErrorKind::TypeMismatch, message)
}

impl<'a> AnyView<'a> {
    /// A view of C's value.
    ///
    /// # Safety
    /// `raw` is a well-formed value, and what it points to is valid for `'a`.
    pub const unsafe fn from_raw(raw: sys::rln_value) -> Self {
        Self { raw, source: PhantomData }
    }

    /// The value as C has it.
    pub const fn as_raw(&self) -> &sys::rln_value {
        &self.raw
    }

    /// The tag, a `sys::RLN_TYPE_` constant or another of TVM-FFI's indices.
    pub const fn type_index(&self) -> i32 {
        self.raw.type_index
    }

    /// "Device", "int", ...
    pub fn type_name(&self) -> &'static str {
        type_name(self.raw.type_index)
    }

    /// Reads the value as a `T`.
    pub fn cast<T: Value>(self) -> Result<T> {
        T::from_view(self)
    }

    /// An owned copy. A bare pointer, to a tensor or to anything, has no owner and is refused.
    pub fn to_any(self) -> Result<Any> {
        self.refuse_pointer()?;
        // SAFETY: the view is valid, and the copy owns all that it points to.
        unsafe { Any::from_output(|owned| sys::rln_value_own(&self.raw, owned)) }
    }

    /// Borrows a string, in any of its forms.
    pub fn as_str(&self) -> Result<&str> {
        let (mut text, mut size) = (std::ptr::null(), 0);
        // SAFETY: the bytes are in the view itself, or in what it borrows.
        let bytes = unsafe {
            check(sys::rln_value_to_string(&self.raw, &mut text, &mut size))?;
            slice(text.cast::<u8>(), size)
        };
        std::str::from_utf8(bytes).map_err(|error| {
            Error::new(ErrorKind::InvalidArgument, format!("a string has {error}"))
        })
    }

    /// Borrows the description of a tensor, or of a bare pointer to one.
    #[inline]
    pub fn as_tensor(&self) -> Result<&'a TensorRef> {
        let mut tensor = std::ptr::null();
        // SAFETY: the description is in what the view borrows, and `TensorRef` is transparent.
        unsafe {
            check(sys::rln_value_to_tensor(&self.raw, &mut tensor))?;
            Ok(&*tensor.cast())
        }
    }

    /// Safe code may not pass on memory that nothing owns: a kernel would keep its address.
    pub(crate) fn refuse_pointer(&self) -> Result<()> {
        if !matches!(self.type_index(), sys::RLN_TYPE_POINTER | sys::RLN_TYPE_TENSOR_POINTER) {
            return Ok(());
        }
        let name = self.type_name();
        let message =
            format!("a {name} is only borrowed, so safe code cannot keep it or pass it on");
        Err(Error::new(ErrorKind::TypeMismatch, message))
    }

    #[inline]
    fn payload<T: Value>(self) -> Result<sys::rln_payload> {
        if self.type_index() == T::TYPE_INDEX { Ok(self.raw.as_) } else { Err(mismatch::<T>(self)) }
    }
}

impl Any {
    /// Takes over C's value.
    ///
    /// # Safety
    /// `raw` is a well-formed value that the caller owns, along with all that it points to.
    pub const unsafe fn from_raw(raw: sys::rln_value) -> Self {
        Self(raw)
    }

    /// Gives the value to C, which must release it.
    pub fn into_raw(self) -> sys::rln_value {
        ManuallyDrop::new(self).0
    }

    /// Borrows the value.
    #[inline]
    pub const fn view(&self) -> AnyView<'_> {
        AnyView { raw: self.0, source: PhantomData }
    }

    /// The tag, a `sys::RLN_TYPE_` constant or another of TVM-FFI's indices.
    pub const fn type_index(&self) -> i32 {
        self.0.type_index
    }

    /// "Device", "int", ...
    pub fn type_name(&self) -> &'static str {
        type_name(self.0.type_index)
    }

    /// Moves the value out as a `T`.
    pub fn cast<T: Value>(self) -> Result<T> {
        T::from_any(self)
    }

    /// Borrows the value in place, for text that lies inside it.
    pub(crate) fn as_view(&self) -> &AnyView<'_> {
        // SAFETY: both types are transparent over one struct.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// The object, or null for a plain value.
    #[inline]
    pub(crate) fn object(&self) -> *mut sys::rln_object {
        if self.0.type_index < sys::RLN_TYPE_OBJECT {
            return std::ptr::null_mut();
        }
        // SAFETY: the tag says so.
        unsafe { self.0.as_.object }
    }

    /// # Safety
    /// When `write` succeeds, it has left an owned value.
    #[inline]
    pub(crate) unsafe fn from_output(
        write: impl FnOnce(*mut sys::rln_value) -> sys::rln_status,
    ) -> Result<Self> {
        let mut raw = NONE;
        check(write(&mut raw))?;
        Ok(Self(raw))
    }

    /// # Safety
    /// When `make` succeeds, it has left an owned object.
    pub(crate) unsafe fn from_new_object(
        make: impl FnOnce(*mut *mut sys::rln_object) -> sys::rln_status,
    ) -> Result<Self> {
        let mut object = std::ptr::null_mut();
        check(make(&mut object))?;
        // SAFETY: the caller's promise.
        Ok(Self(unsafe { sys::rln_value_of_object(object) }))
    }

    /// An object that owns `value`.
    ///
    /// # Safety
    /// `make` takes the box, and leaves an owned object, exactly when it succeeds.
    pub(crate) unsafe fn wrapping<T: Send + 'static>(
        value: T,
        make: impl FnOnce(*mut c_void, sys::rln_callback, *mut *mut sys::rln_object) -> sys::rln_status,
    ) -> Result<Self> {
        let mut object = std::ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe {
            offer(value, |boxed, drop| make(boxed, drop, &mut object)).map_err(|(e, _)| e)?;
            Ok(Self(sys::rln_value_of_object(object)))
        }
    }
}

impl Default for Any {
    fn default() -> Self {
        Self(NONE)
    }
}

impl Clone for Any {
    fn clone(&self) -> Self {
        // SAFETY: the object is alive, or null.
        unsafe { sys::rln_object_retain(self.object()) };
        Self(self.0)
    }
}

impl Drop for Any {
    #[inline]
    fn drop(&mut self) {
        if !self.object().is_null() {
            // SAFETY: the reference is ours.
            unsafe { sys::rln_object_release(self.object()) }
        }
    }
}

impl<T: Value> From<T> for Any {
    fn from(value: T) -> Self {
        value.into_any()
    }
}

impl<'a, T: Value> From<&'a T> for AnyView<'a> {
    fn from(value: &'a T) -> Self {
        value.view()
    }
}

impl<'a> From<&'a Any> for AnyView<'a> {
    fn from(any: &'a Any) -> Self {
        any.view()
    }
}

impl<'a> From<&'a CStr> for AnyView<'a> {
    fn from(text: &'a CStr) -> Self {
        let raw = tagged(sys::RLN_TYPE_RAW_STRING, sys::rln_payload { string: text.as_ptr() });
        Self { raw, source: PhantomData }
    }
}

impl fmt::Debug for AnyView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AnyView({})", self.type_name())
    }
}

impl fmt::Debug for Any {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Any({})", self.type_name())
    }
}

/// Implements `Value` for a type that lies wholly in one field of the payload.
macro_rules! plain_value {
    ($type:ty, $index:ident, $field:ident, $encode:expr, $decode:expr) => {
        impl Value for $type {
            const TYPE_INDEX: i32 = sys::$index;

            #[inline]
            fn view(&self) -> AnyView<'_> {
                let mut raw = tagged(Self::TYPE_INDEX, NONE.as_);
                raw.as_.$field = $encode(*self);
                AnyView { raw, source: PhantomData }
            }

            #[inline]
            fn into_any(self) -> Any {
                Any(self.view().raw)
            }

            #[inline]
            fn from_view(view: AnyView<'_>) -> Result<Self> {
                let view = widened(view, Self::TYPE_INDEX);
                // SAFETY: the tag says which field is set.
                $decode(unsafe { view.payload::<Self>()?.$field })
            }
        }
    };
}

/// An integer is accepted for a float, as in TVM-FFI and Python.
#[inline]
fn widened(view: AnyView<'_>, wanted: i32) -> AnyView<'_> {
    if wanted != sys::RLN_TYPE_FLOAT || view.type_index() != sys::RLN_TYPE_INT {
        return view;
    }
    // SAFETY: the tag says so.
    let real = unsafe { view.raw.as_.integer } as f64;
    AnyView { raw: tagged(wanted, sys::rln_payload { real }), source: PhantomData }
}

pub(crate) fn narrowed<T: TryFrom<i64>>(integer: i64) -> Result<T> {
    T::try_from(integer).map_err(|_| {
        let message = format!("{integer} does not fit in {}", std::any::type_name::<T>());
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

plain_value!((), RLN_TYPE_NONE, integer, |()| 0, |_| Ok(()));
plain_value!(bool, RLN_TYPE_BOOL, integer, i64::from, |integer| Ok(integer != 0));
plain_value!(i8, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(i16, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(i32, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(i64, RLN_TYPE_INT, integer, i64::from, Ok);
plain_value!(u8, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(u16, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(u32, RLN_TYPE_INT, integer, i64::from, narrowed);
plain_value!(f32, RLN_TYPE_FLOAT, real, f64::from, |real| Ok(real as f32));
plain_value!(f64, RLN_TYPE_FLOAT, real, f64::from, Ok);
plain_value!(Device, RLN_TYPE_DEVICE, device, Device::raw, |raw| Ok(Device::from_raw(raw)));
plain_value!(DType, RLN_TYPE_DTYPE, dtype, |dtype: DType| dtype.0, |raw| Ok(DType(raw)));

/// Implements `Value` for a wrapper of an `Any` that holds one type of object.
macro_rules! object_value {
    ($type:ident, $index:ident) => {
        impl $crate::Value for $type {
            const TYPE_INDEX: i32 = $crate::sys::$index;

            #[inline]
            fn view(&self) -> $crate::AnyView<'_> {
                self.0.view()
            }

            fn into_any(self) -> $crate::Any {
                self.0
            }

            fn from_view(view: $crate::AnyView<'_>) -> $crate::Result<Self> {
                let wants_tensor = Self::TYPE_INDEX == $crate::sys::RLN_TYPE_TENSOR;
                if view.refuse_pointer().is_err() && !(wants_tensor && view.as_tensor().is_ok()) {
                    return Err($crate::any::mismatch::<Self>(view));
                }
                Self::from_any(view.to_any()?)
            }

            fn from_any(any: $crate::Any) -> $crate::Result<Self> {
                if any.type_index() == Self::TYPE_INDEX {
                    Ok(Self(any))
                } else {
                    Err($crate::any::mismatch::<Self>(any.view()))
                }
            }
        }
    };
}
pub(crate) use object_value;
