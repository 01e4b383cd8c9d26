use std::ffi::c_char;
use std::fmt;
use std::str::FromStr;

use crate::boundary::{c_string, check, text};
use crate::{Error, Result, sys};

/// A DLPack device type and an id. It displays as, and parses from, "cuda:0".
///
/// Making one opens no driver. A type or id that is out of range is refused where it is used.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Device {
    /// DLPack's type code: one of [`DLDeviceType`].
    pub device_type: i32,
    /// Which device of its type this is.
    pub device_id: i32,
}

/// The tvm-ffi crate's name for a device.
pub type DLDevice = Device;

/// DLPack's type codes, as the tvm-ffi crate names them. Other codes are valid too.
#[derive(Debug)]
pub enum DLDeviceType {}

#[allow(missing_docs, non_upper_case_globals)]
impl DLDeviceType {
    pub const kDLCPU: i32 = 1;
    pub const kDLCUDA: i32 = 2;
    pub const kDLCUDAHost: i32 = 3;
    pub const kDLOpenCL: i32 = 4;
    pub const kDLVulkan: i32 = 7;
    pub const kDLMetal: i32 = 8;
    pub const kDLVPI: i32 = 9;
    pub const kDLROCM: i32 = 10;
    pub const kDLROCMHost: i32 = 11;
    pub const kDLExtDev: i32 = 12;
    pub const kDLCUDAManaged: i32 = 13;
    pub const kDLOneAPI: i32 = 14;
    pub const kDLWebGPU: i32 = 15;
    pub const kDLHexagon: i32 = 16;
    pub const kDLMAIA: i32 = 17;
    pub const kDLTrn: i32 = 18;
    pub const kDLTPU: i32 = 19;
    pub const kDLTPUHost: i32 = 20;
    pub const kDLAscend: i32 = 21;
}

impl Device {
    /// A device of any of DLPack's type codes.
    pub const fn new(device_type: i32, id: i32) -> Self {
        Self { device_type, device_id: id }
    }

    #[inline]
    pub(crate) const fn from_raw(raw: sys::rln_device) -> Self {
        Self::new(raw.type_, raw.id)
    }

    #[inline]
    pub(crate) const fn raw(self) -> sys::rln_device {
        sys::rln_device { type_: self.device_type, id: self.device_id }
    }

    /// The host.
    pub const fn cpu(id: i32) -> Self {
        Self::new(sys::RLN_DEVICE_CPU, id)
    }

    /// A CUDA device, in its primary context.
    pub const fn cuda(id: i32) -> Self {
        Self::new(sys::RLN_DEVICE_CUDA, id)
    }

    /// An OpenCL device. They are numbered across all platforms.
    pub const fn opencl(id: i32) -> Self {
        Self::new(sys::RLN_DEVICE_OPENCL, id)
    }

    /// DLPack's type code.
    pub const fn device_type(self) -> i32 {
        self.device_type
    }

    /// Which device of its type this is.
    pub const fn id(self) -> i32 {
        self.device_id
    }

    /// How many devices have this one's type. With no driver, the error says why.
    pub fn count(self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the output is valid.
        check(unsafe { sys::rln_device_count(self.device_type, &mut count) })?;
        Ok(count as usize)
    }

    /// The product name.
    pub fn name(self) -> Result<String> {
        let mut name: [c_char; 256] = [0; 256];
        // SAFETY: the name is cut to fit, with its NUL.
        unsafe {
            check(sys::rln_device_name(self.raw(), name.as_mut_ptr(), name.len()))?;
            Ok(text(name.as_ptr()))
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = c_string("the device's name", name)?;
        let mut device = Self::cpu(0).raw();
        // SAFETY: the text ends in NUL, and the output is valid.
        check(unsafe { sys::rln_device_parse(name.as_ptr(), &mut device) })?;
        Ok(Self::from_raw(device))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: any code is accepted.
        let name = unsafe { sys::rln_device_type_name(self.device_type) };
        // SAFETY: a name that is not null is static text.
        let name = (!name.is_null()).then(|| unsafe { text(name) });
        let name = name.unwrap_or_else(|| self.device_type.to_string());
        f.pad(&format!("{name}:{}", self.device_id))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
