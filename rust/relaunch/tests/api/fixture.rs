use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use relaunch::{
    Any, CallArgument, Device, GraphCache, Kernel, Outcome, Ran, Result, Shared, Stream, Tensor,
    TensorRef,
};

pub const CPU: Device = Device::cpu(0);

/// A number, and a kernel that adds to it.
#[derive(Clone)]
pub struct Counter {
    total: Shared<AtomicI64>,
    kernel: Kernel<(i64, Shared<AtomicI64>)>,
}

impl Counter {
    pub fn new() -> Self {
        let kernel = Kernel::<(i64, Shared<AtomicI64>)>::new("add", |(amount, total)| {
            total.fetch_add(amount, SeqCst);
            Ok(())
        });
        Self { total: Shared::new(AtomicI64::new(0)).unwrap(), kernel: kernel.unwrap() }
    }

    pub fn add(&self, amount: i64) -> Result<()> {
        self.kernel.launch((amount, &self.total))
    }

    /// Adds through `cache`, with the amount as the key.
    pub fn add_cached(&self, cache: &GraphCache, amount: i64) -> Result<Ran> {
        Ok(cache.run(CPU, &[amount as u64], |_| self.add(amount))?.how)
    }

    pub fn get(&self) -> i64 {
        self.total.load(SeqCst)
    }
}

/// Kernels for contiguous CPU tensors of `f32`.
pub struct Math {
    /// `x += a`.
    pub add: Kernel<(f64, Tensor)>,
    /// Sets each element of the second tensor to the sum of the first.
    pub sum: Kernel<(Tensor, Tensor)>,
}

impl Math {
    pub fn new() -> Self {
        fn elements(tensor: &TensorRef) -> impl Iterator<Item = *mut f32> {
            let (first, count) =
                (tensor.data_ptr().cast::<f32>(), tensor.shape().iter().product::<i64>());
            (0..count as usize).map(move |index| first.wrapping_add(index))
        }
        let add = Kernel::<(f64, Tensor)>::new("add", |(a, x)| {
            // SAFETY: the tests use each tensor on one stream at a time.
            elements(x).for_each(|element| unsafe { *element += a as f32 });
            Ok(())
        });
        let sum = Kernel::<(Tensor, Tensor)>::new("sum", |(x, out)| {
            // SAFETY: as above.
            unsafe {
                let total = elements(x).map(|element| *element).sum();
                elements(out).for_each(|element| element.write(total));
            }
            Ok(())
        });
        Self { add: add.unwrap(), sum: sum.unwrap() }
    }

    /// A new tensor of the shape of `x`, in which each element is the sum of `x`.
    pub fn total(&self, x: &Tensor) -> Result<Tensor> {
        let out = Tensor::empty(CPU, x.dtype(), x.shape())?;
        self.sum.launch((x, &out))?;
        Ok(out)
    }
}

/// A typed call on the CPU, whose body does not need the stream.
pub fn call<R: Into<Any>>(
    cache: &GraphCache,
    arguments: &[CallArgument<'_>],
    mut body: impl FnMut(&[CallArgument<'_>]) -> Result<R>,
) -> Result<(Any, Outcome)> {
    // SAFETY: the tests pass initialized tensors that outlive their work, and use a buffer of the
    // cache only until its next call.
    unsafe { cache.call(CPU, arguments, |_, arguments| body(arguments)) }
}

/// Keeps a worker busy, and all that is queued behind it waiting, until this is dropped.
pub struct Blocked(Arc<Barrier>);

impl Blocked {
    pub fn new(stream: &Stream) -> Self {
        let barrier = Arc::new(Barrier::new(2));
        let blocked = Self(barrier.clone());
        let wait = Kernel::<()>::new("wait", move |()| {
            barrier.wait();
            Ok(())
        });
        stream.scope(|| wait?.launch(())).unwrap();
        blocked
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// A payload of a type that the crate cannot have made up.
#[derive(Debug, PartialEq)]
pub struct Payload(pub i32);

/// Panics, without the hook's report.
pub fn throw(number: i32) -> ! {
    resume_unwind(Box::new(Payload(number)))
}

/// The number that `code` throws.
pub fn caught<T: std::fmt::Debug>(code: impl FnOnce() -> T) -> i32 {
    catch_unwind(AssertUnwindSafe(code)).unwrap_err().downcast::<Payload>().unwrap().0
}

pub fn vector(values: &[f32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len() as i64]).unwrap()
}

pub fn read(tensor: &Tensor) -> Vec<f32> {
    // SAFETY: the tests read a tensor only after writing it, and with no other stream at work.
    unsafe { tensor.download() }.unwrap()
}
