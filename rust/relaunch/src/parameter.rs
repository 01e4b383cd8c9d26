//! A cache's parameters and buckets, and their form in C.

use std::ffi::{CString, c_char};

use crate::boundary::{c_string, lossy_c_string};
use crate::{Any, DType, Element, Error, ErrorKind, Result, sys};

/// Dimensions of a tensor, each with the name of its bucket.
pub(crate) type Dimensions = Vec<(i32, String)>;

pub(crate) fn dimensions(given: impl IntoIterator<Item = (i32, impl Into<String>)>) -> Dimensions {
    given.into_iter().map(|(dimension, bucket)| (dimension, bucket.into())).collect()
}

/// The name of an argument of [`GraphCache::call`](crate::GraphCache::call), and how it may vary.
///
/// It is plain data, which the cache copies when it is built.
#[derive(Clone, Debug)]
#[must_use]
pub struct Parameter {
    name: String,
    flags: u32,
    padded: Dimensions,
    fill: Any,
    dtype: DType,
}

impl Parameter {
    /// A parameter whose argument is passed as it is. Errors and explanations call it `name`.
    pub fn new(name: impl Into<String>) -> Self {
        let (padded, fill, dtype) = (Vec::new(), Any::default(), DType::new(0, 0, 0));
        Self { name: name.into(), flags: 0, padded, fill, dtype }
    }

    /// Says that the body does the same wherever the tensor is, so one graph may use it anywhere.
    ///
    /// That works on the CPU and OpenCL. On CUDA, or if the body makes a graph break or gives a
    /// kernel a [`Shared`](crate::Shared), each address still has a graph of its own.
    pub fn moving(self) -> Self {
        Self { flags: self.flags | sys::RLN_PARAMETER_MOVES, ..self }
    }

    /// Leaves the value of an integer or a float out of the key.
    ///
    /// In its place the body gets a read-only tensor of one `T` on the call's device, which each
    /// call fills before its work runs. A value out of the range of `T` is an error, and nothing runs.
    pub fn dynamic<T: Element>(self) -> Self {
        Self { flags: self.flags | sys::RLN_PARAMETER_DYNAMIC, dtype: T::DTYPE, ..self }
    }

    /// Passes the tensor through a row-major buffer that the cache owns, and copies it back.
    ///
    /// The tensor's address and strides are then not in the key, so a new tensor still replays.
    pub fn copied(self) -> Self {
        Self { flags: self.flags | sys::RLN_PARAMETER_COPY, ..self }
    }

    /// Copies the tensor, and grows each of these dimensions to the next size in its named bucket.
    ///
    /// A negative dimension counts from the last. The padding holds `fill`: an integer, a `bool` or
    /// a float.
    pub fn padded(
        self,
        padded: impl IntoIterator<Item = (i32, impl Into<String>)>,
        fill: impl Into<Any>,
    ) -> Self {
        Self { padded: dimensions(padded), fill: fill.into(), ..self.copied() }
    }
}

/// The lists that C's options point to, with the memory that those lists point to in turn.
#[derive(Default)]
pub(crate) struct RawParameters {
    parameters: Vec<sys::rln_parameter>,
    buckets: Vec<sys::rln_bucket>,
    trim: Vec<sys::rln_bucket_dimension>,
    padded: Vec<Vec<sys::rln_bucket_dimension>>,
    names: Vec<CString>,
}

impl RawParameters {
    /// The result points to the sizes in `buckets`, so keep those until C has read it.
    pub(crate) fn new(
        parameters: &[Parameter],
        buckets: &[(String, Vec<i64>)],
        trim: &Dimensions,
    ) -> Result<Self> {
        let mut raw = Self::default();
        for parameter in parameters {
            raw.add_parameter(parameter)?;
        }
        for (name, sizes) in buckets {
            let name = raw.bucket_name(name)?;
            raw.buckets.push(sys::rln_bucket {
                name,
                sizes: sizes.as_ptr(),
                size_count: sizes.len(),
            });
        }
        raw.trim = raw.dimensions(trim)?;
        Ok(raw)
    }

    pub(crate) fn lend_to(&self, options: &mut sys::rln_cache_options_full) {
        options.parameters = self.parameters.as_ptr();
        options.parameter_count = self.parameters.len();
        (options.buckets, options.bucket_count) = (self.buckets.as_ptr(), self.buckets.len());
        (options.trim, options.trim_count) = (self.trim.as_ptr(), self.trim.len());
    }

    fn add_parameter(&mut self, parameter: &Parameter) -> Result<()> {
        let padded = self.dimensions(&parameter.padded)?;
        if padded.len() > sys::RLN_MAX_DIMENSIONS {
            let message =
                format!("parameter '{}' is padded in too many dimensions", parameter.name);
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let name = self.keep(lossy_c_string(&parameter.name));
        self.parameters.push(sys::rln_parameter {
            name,
            flags: parameter.flags,
            padded_count: padded.len() as u32,
            padded: padded.as_ptr(),
            fill: *parameter.fill.view().as_raw(),
            dtype: parameter.dtype.0,
        });
        self.padded.push(padded);
        Ok(())
    }

    fn dimensions(&mut self, given: &Dimensions) -> Result<Vec<sys::rln_bucket_dimension>> {
        let convert = |(dimension, bucket): &(i32, String)| {
            Ok(sys::rln_bucket_dimension {
                dimension: *dimension,
                bucket: self.bucket_name(bucket)?,
            })
        };
        given.iter().map(convert).collect()
    }

    fn bucket_name(&mut self, name: &str) -> Result<*const c_char> {
        Ok(self.keep(c_string("a bucket's name", name)?))
    }

    fn keep(&mut self, name: CString) -> *const c_char {
        self.names.push(name);
        self.names[self.names.len() - 1].as_ptr()
    }
}
