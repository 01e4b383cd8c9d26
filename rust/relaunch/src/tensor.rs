use std::ffi::{c_char, c_void};
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use crate::any::object_value;
use crate::boundary::{c_string, check, slice, text};
use crate::{Any, Device, Error, ErrorKind, Result, current_stream, sys};

/// DLPack's element type. It displays as, and parses from, "float32".
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(pub(crate) sys::rln_dtype);

impl DType {
    /// A type of one of DLPack's codes, such as `sys::RLN_DTYPE_BFLOAT`.
    pub const fn new(code: u8, bits: u8, lanes: u16) -> Self {
        Self(sys::rln_dtype { code, bits, lanes })
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = c_string("the dtype's name", name)?;
        let mut dtype = Self::new(0, 0, 0);
        // SAFETY: the text ends in NUL, and the output is valid.
        check(unsafe { sys::rln_dtype_parse(name.as_ptr(), &mut dtype.0) })?;
        Ok(dtype)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name: [c_char; 32] = [0; 32];
        // SAFETY: the name is cut to fit, with its NUL.
        f.pad(&unsafe {
            sys::rln_dtype_format(self.0, name.as_mut_ptr(), name.len());
            text(name.as_ptr())
        })
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DType({self})")
    }
}

/// A type that a tensor can hold.
///
/// # Safety
/// It has the size and meaning of `DTYPE`, no padding, and no invalid bit pattern.
pub unsafe trait Element: Copy + Default + Send + 'static {
    /// Its DLPack type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($code:ident: $($type:ty),*) => {$(
        // SAFETY: a primitive number.
        unsafe impl Element for $type {
            const DTYPE: DType = DType::new(sys::$code, 8 * size_of::<Self>() as u8, 1);
        }
    )*};
}
elements!(RLN_DTYPE_INT: i8, i16, i32, i64);
elements!(RLN_DTYPE_UINT: u8, u16, u32, u64);
elements!(RLN_DTYPE_FLOAT: f32, f64);

/// A counted tensor on any device, which dereferences to its description.
///
/// Clones share the memory, as do queued kernels and other languages, so only unsafe code reads or
/// writes it. For data that safe code can use, see [`Shared`](crate::Shared).
#[derive(Clone)]
pub struct Tensor(Any);
object_value!(Tensor, RLN_TYPE_TENSOR);

impl Tensor {
    /// A row-major tensor in new, uninitialized memory. A graph that is being made keeps it too.
    pub fn empty(device: Device, dtype: DType, shape: &[i64]) -> Result<Self> {
        let make = |made| {
            // SAFETY: the shape is copied.
            unsafe {
                sys::rln_tensor_empty(device.raw(), dtype.0, shape.as_ptr(), shape.len(), made)
            }
        };
        // SAFETY: the tensor is ours.
        unsafe { Any::from_new_object(make) }.map(Self)
    }

    /// A row-major CPU tensor that takes over `data`.
    pub fn from_vec<T: Element>(mut data: Vec<T>, shape: &[i64]) -> Result<Self> {
        if element_count(shape) != Some(data.len()) {
            let message = format!("{} elements do not have the shape {shape:?}", data.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let view = sys::rln_tensor {
            data: data.as_mut_ptr().cast(),
            device: Device::cpu(0).raw(),
            ndim: shape.len().try_into().unwrap_or(i32::MAX),
            dtype: T::DTYPE.0,
            shape: shape.as_ptr().cast_mut(),
            strides: std::ptr::null_mut(),
            byte_offset: 0,
        };
        // SAFETY: the view is copied, and describes memory that lives as long as the vector.
        unsafe {
            Any::wrapping(data, |owner, drop, made| sys::rln_tensor_wrap(&view, owner, drop, made))
        }
        .map(Self)
    }

    pub(crate) fn object(&self) -> *mut sys::rln_object {
        self.0.object()
    }

    /// A tensor that does not keep its memory alive.
    ///
    /// # Safety
    /// `view` is a valid description, and its memory outlives every use of the tensor.
    pub(crate) unsafe fn unowned(view: *const sys::rln_tensor) -> Result<Self> {
        // SAFETY: the view is copied, the new tensor is ours, and the rest is the caller's promise.
        unsafe {
            Any::from_new_object(|made| {
                sys::rln_tensor_wrap(view, std::ptr::null_mut(), None, made)
            })
        }
        .map(Self)
    }
}

impl Deref for Tensor {
    type Target = TensorRef;

    fn deref(&self) -> &TensorRef {
        self.0.view().as_tensor().expect("a Tensor holds a tensor")
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

fn element_count(shape: &[i64]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.try_into().ok()?))
}

/// The description of a tensor, only ever borrowed. Its memory lives as long as the borrow.
#[repr(transparent)]
pub struct TensorRef(sys::rln_tensor);

// SAFETY: a description never changes, and the memory is reached only by unsafe code.
unsafe impl Sync for TensorRef {}

impl TensorRef {
    #[inline]
    pub(crate) fn as_raw(&self) -> &sys::rln_tensor {
        &self.0
    }

    /// Where the memory is.
    pub fn device(&self) -> Device {
        Device::from_raw(self.0.device)
    }

    /// The type of an element.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[i64] {
        // SAFETY: the description is valid.
        unsafe { slice(self.0.shape, self.0.ndim as usize) }
    }

    /// The step of each dimension, in elements. A row-major tensor may have none.
    pub fn strides(&self) -> Option<&[i64]> {
        // SAFETY: the description is valid.
        (!self.0.strides.is_null()).then(|| unsafe { slice(self.0.strides, self.0.ndim as usize) })
    }

    /// Whether the elements lie side by side, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1_i64;
        let mut steps = self.shape().iter().zip(self.strides().unwrap_or_default()).rev();
        self.shape().contains(&0)
            || steps.all(|(&size, &stride)| {
                let fits = size == 1 || stride == expected;
                expected = expected.saturating_mul(size);
                fits
            })
    }

    /// The address of the first element, on the tensor's device.
    pub fn data_ptr(&self) -> *mut c_void {
        self.0.data.wrapping_byte_add(self.0.byte_offset as usize)
    }

    /// Copies a contiguous tensor to the host, after the current stream's work. Refuses a capture.
    ///
    /// # Safety
    /// The elements are initialized by then, and no other stream or thread is writing them.
    pub unsafe fn download<T: Element>(&self) -> Result<Vec<T>> {
        let mut host = vec![T::default(); self.dense_count::<T>()?];
        let (device, size) = (self.device(), size_of_val(&*host));
        let (to, from) = (host.as_mut_ptr().cast(), self.data_ptr());
        // SAFETY: both sides have `size` bytes, and the rest is the caller's promise.
        check(unsafe { sys::rln_download(device.raw(), current_stream(&device), to, from, size) })?;
        Ok(host)
    }

    /// Copies `host` to a contiguous tensor, after the current stream's work. Refuses a capture.
    ///
    /// # Safety
    /// The memory is writable, and no other stream or thread is using it.
    pub unsafe fn upload<T: Element>(&self, host: &[T]) -> Result<()> {
        let count = self.dense_count::<T>()?;
        if count != host.len() {
            let message = format!("the tensor has {count} elements, not {}", host.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let (device, size) = (self.device(), size_of_val(host));
        let (to, from) = (self.data_ptr(), host.as_ptr().cast());
        // SAFETY: both sides have `size` bytes, and the rest is the caller's promise.
        check(unsafe { sys::rln_upload(device.raw(), current_stream(&device), to, from, size) })
    }

    fn dense_count<T: Element>(&self) -> Result<usize> {
        if self.dtype() != T::DTYPE {
            let message = format!("expected a tensor of {}, not {}", T::DTYPE, self.dtype());
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        element_count(self.shape())
            .filter(|_| self.is_contiguous())
            .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "the tensor is not contiguous"))
    }
}

impl fmt::Debug for TensorRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {:?}, {})", self.dtype(), self.shape(), self.device())
    }
}
