//! A shared library that puts Rust functions in the registry, where Python finds them.
//!
//! Build it with `RELAUNCH_LIB_DIR` set, so that it uses the library that Python has loaded.

use std::ptr::without_provenance_mut;

use relaunch::{
    Device, Element, Error, ErrorKind, Function, GraphCache, Kernel, Result, Stream, Tensor,
    current_stream, opencl, tvm, with_stream,
};

/// Registers the functions, and tells whether that worked.
#[unsafe(no_mangle)]
pub extern "C" fn register_functions() -> bool {
    register_streams().and_then(|()| register_graphs()).and_then(|()| register_peers()).is_ok()
}

fn register_streams() -> Result<()> {
    Function::new(|args| Ok(current_stream(&args[0].cast()?).addr() as i64))?
        .register("rust.current_stream", false)?;
    Function::new(|args| {
        let (device, callback) = (args[0].cast::<Device>()?, args[2].cast::<Function>()?);
        let stream = without_provenance_mut(args[1].cast::<i64>()? as usize);
        // SAFETY: the caller vouches for the stream.
        unsafe { with_stream(&device, stream, || callback.call(&[])) }
    })?
    .register("rust.with_stream", false)
}

fn register_graphs() -> Result<()> {
    let add = Kernel::<(f64, Tensor)>::new("add", |(amount, x)| {
        if (x.device(), x.dtype(), x.shape()) != (Device::cpu(0), f64::DTYPE, &[1]) {
            return Err(Error::new(ErrorKind::TypeMismatch, "expected one float64 on the CPU"));
        }
        // SAFETY: that is what it holds, and the caller uses it on one stream.
        unsafe { *x.data_ptr().cast::<f64>() += amount };
        Ok(())
    })?;
    Function::new(move |args| add.launch((args[0].cast()?, &args[1].cast()?)))?
        .register("rust.add", false)?;

    Function::new(|args| {
        let (cache, step) = (GraphCache::new()?, args[0].cast::<Function>()?);
        for _ in 0..args[1].cast::<u32>()? {
            cache.run(Device::cpu(0), &[], |_| step.call(&[]).map(drop))?;
        }
        Ok(cache.stats().replays as i64)
    })?
    .register("rust.repeat", false)
}

fn register_peers() -> Result<()> {
    Function::new(|args| {
        tvm::attach()?;
        tvm::install(&GraphCache::options().max_graphs(args[0].try_into()?))?;
        Ok(tvm::attached().is_some_and(|path| path.ends_with("libtvm_ffi.so")))
    })?
    .register("rust.tvm_install", false)?;
    Function::new(|_| tvm::uninstall())?.register("rust.tvm_uninstall", false)?;
    Function::new(|args| tvm::route_kernels(&args[0].to_any()?))?
        .register("rust.tvm_route_kernels", false)?;
    Function::new(|args| Ok(tvm::cache(&args[0].to_any()?)?.stats().replays as i64))?
        .register("rust.tvm_replays", false)?;

    Function::new(|_| opencl::enable())?.register("rust.opencl_enable", false)?;
    Function::new(|_| {
        let queue = Stream::new(Device::opencl(0))?;
        // SAFETY: the queue is alive.
        unsafe { opencl::device_of(queue.as_raw()) }
    })?
    .register("rust.opencl_device", false)
}
