#![doc = include_str!("../README.md")]

mod any;
mod body;
mod boundary;
mod cache;
mod call;
mod capture;
mod containers;
mod control;
mod conversions;
mod device;
mod error;
mod function;
mod kernel;
mod log;
mod module;
pub mod opencl;
mod options;
mod outcome;
mod parameter;
mod parked_errors;
mod reason;
mod scope;
mod stream;
mod tensor;
pub mod tvm;

#[cfg(doctest)]
mod soundness;

pub use any::{Any, AnyView, Value};
pub use cache::{GraphCache, Stats};
pub use call::CallArgument;
pub use capture::{graph_break, hold, refuse_capture};
pub use containers::{Array, Shape, Str};
pub use control::{cond, while_loop};
pub use device::{DLDevice, DLDeviceType, Device};
pub use error::{Error, ErrorKind, Result};
pub use function::Function;
pub use kernel::{Argument, Arguments, Kernel, Shared};
pub use log::{Level, clear_logger, set_logger};
pub use module::{ForeignFunction, Module};
pub use options::{CacheOptions, CaptureMode};
pub use outcome::{Outcome, Ran};
pub use parameter::Parameter;
pub use reason::{Reason, Refusal};
pub use relaunch_sys as sys;
pub use scope::{RawStream, current_stream, synchronize, with_stream};
pub use stream::{Event, Stream};
pub use tensor::{DType, Element, Tensor, TensorRef};
