//! `TryFrom` for tagged values, which is how the tvm-ffi crate reads them.

use crate::any::narrowed;
use crate::{
    Any, AnyView, Array, DType, Device, Error, Function, Result, Shape, Str, Tensor, Value,
};

macro_rules! try_from_values {
    ($($type:ty),*) => {$(
        impl TryFrom<Any> for $type {
            type Error = Error;

            fn try_from(any: Any) -> Result<Self> {
                Self::from_any(any)
            }
        }

        impl TryFrom<AnyView<'_>> for $type {
            type Error = Error;

            fn try_from(view: AnyView<'_>) -> Result<Self> {
                Self::from_view(view)
            }
        }
    )*};
}
try_from_values!((), bool, i8, i16, i32, i64, u8, u16, u32, f32, f64);
try_from_values!(Array, DType, Device, Function, Shape, Str, Tensor);

/// These are not a `Value`, since not all of theirs fit in one, but they can be read from one.
macro_rules! try_from_reading {
    ($($type:ty: $read:expr),*) => {$(
        impl TryFrom<Any> for $type {
            type Error = Error;

            fn try_from(any: Any) -> Result<Self> {
                any.view().try_into()
            }
        }

        impl TryFrom<AnyView<'_>> for $type {
            type Error = Error;

            fn try_from(view: AnyView<'_>) -> Result<Self> {
                $read(view)
            }
        }
    )*};
}
try_from_reading!(u64: integer, usize: integer, isize: integer, String: string);

fn integer<T: TryFrom<i64>>(view: AnyView<'_>) -> Result<T> {
    narrowed(view.cast()?)
}

fn string(view: AnyView<'_>) -> Result<String> {
    view.as_str().map(str::to_owned)
}
