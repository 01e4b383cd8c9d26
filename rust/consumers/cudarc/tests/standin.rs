//! relaunch and cudarc together, on the CUDA stand-in: put its folder in `LD_LIBRARY_PATH`.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::CudaSlice;
use relaunch::{
    Device, Element, ErrorKind, Event, GraphCache, Ran, Stream, Tensor, current_stream,
    graph_break, hold, with_stream,
};
use with_cudarc::Gpu;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CUDA: Device = Device::cuda(0);

/// Calls a function of tests/support/standin/standin.h.
macro_rules! control {
    ($name:literal, fn($($type:ty),*) $(-> $result:ty)?, $($argument:expr),*) => {
        // SAFETY: each use has the header's signature.
        unsafe {
            let found = cudarc::driver::sys::culib().get::<extern "C" fn($($type),*) $(-> $result)?>($name);
            found.expect("libcuda.so is the stand-in")($($argument),*)
        }
    };
}

fn live(kind: &CStr) -> c_long {
    control!(b"standin_live", fn(*const c_char) -> c_long, kind.as_ptr())
}

fn fail_next(call: &CStr, code: c_int) {
    control!(b"standin_fail", fn(*const c_char, c_long, c_int), call.as_ptr(), 1, code);
}

type Twin = unsafe extern "C" fn(*const c_uint, *const c_uint, *const [*const c_void; 4]);

unsafe extern "C" fn axpy(_: *const c_uint, _: *const c_uint, args: *const [*const c_void; 4]) {
    // SAFETY: these are the kernel's parameters, and the stand-in's device memory is the host's.
    unsafe {
        let [n, a, x, y] = *args;
        let (a, x, y) = (*a.cast::<f32>(), *x.cast::<*const f32>(), *y.cast::<*mut f32>());
        (0..*n.cast::<u32>() as usize).for_each(|i| *y.add(i) += a * *x.add(i));
    }
}

/// Runs `test` alone, with cudarc's stream current, a vector of ones and a vector of zeros.
fn on_standin(test: impl FnOnce(&Gpu, &CudaSlice<f32>, &mut CudaSlice<f32>) -> Result) -> Result {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let (name, sizes) = (c"axpy".as_ptr(), [4, 4, 8, 8]);
    control!(
        b"standin_register_kernel",
        fn(*const c_char, Twin, c_int, *const usize),
        name,
        axpy,
        4,
        sizes.as_ptr()
    );
    let gpu = Gpu::new()?;
    let (x, mut y) = (gpu.stream.clone_htod(&[1.0; 2])?, gpu.stream.alloc_zeros(2)?);
    let before = [c"exec", c"graph", c"capture", c"memory"].map(live);
    // SAFETY: the stream and the vectors outlive the test's caches.
    unsafe { with_stream(&CUDA, gpu.stream.cu_stream().cast(), || Ok(test(&gpu, &x, &mut y))) }??;
    gpu.stream.synchronize()?;
    assert_eq!([c"exec", c"graph", c"capture", c"memory"].map(live), before);
    Ok(())
}

#[test]
fn launches_and_temporaries_replay_on_cudarcs_stream_with_new_data() -> Result {
    on_standin(|gpu, _, y| {
        let (cache, mut x) = (GraphCache::new()?, gpu.stream.alloc_zeros::<f32>(2)?);
        let mut total = 0.0;
        for (value, how) in
            [(1.0, Ran::WarmUp), (2.0, Ran::Capture), (3.0, Ran::Replay), (4.0, Ran::Replay)]
        {
            gpu.stream.memcpy_htod(&[value, -value], &mut x)?;
            let outcome = cache.run(CUDA, &[], |stream| -> Result {
                assert_eq!(stream, gpu.stream.cu_stream().cast());
                let mut scaled = gpu.stream.alloc_zeros(2)?;
                gpu.axpy(3.0, &x, &mut scaled)?;
                Ok(gpu.axpy(1.0, &scaled, y)?)
            })?;
            total += 3.0 * value;
            assert_eq!((outcome.how, gpu.stream.clone_dtoh(y)?), (how, vec![total, -total]));
        }
        assert_eq!(live(c"exec"), 1);
        assert_eq!(cache.to_dot()?.matches("axpy").count(), 2);
        Ok(())
    })
}

#[test]
fn an_updating_cache_launches_each_calls_own_work_from_one_executable() -> Result {
    on_standin(|gpu, x, y| {
        let cache = GraphCache::options().update(true).build()?;
        let mut ran = Vec::new();
        for a in [1.0, 10.0, 100.0, 1000.0] {
            // The caller drops this vector while its launch is still queued.
            let weights = Arc::new(gpu.stream.clone_htod(&[a, -a])?);
            let outcome = cache.run(CUDA, &[gpu.address(&weights)], |_| -> Result {
                hold(weights.clone())?;
                gpu.axpy(a, x, y)?;
                Ok(gpu.axpy(2.0, &weights, y)?)
            })?;
            ran.push(outcome.how);
        }
        assert_eq!(ran, [Ran::WarmUp, Ran::Capture, Ran::Update, Ran::Update]);
        assert_eq!((gpu.stream.clone_dtoh(y)?, live(c"exec")), (vec![3333.0, -1111.0], 1));
        assert!(cache.explain()?.contains("2 of 4 calls updated an executable in place"));
        Ok(())
    })
}

#[test]
fn a_held_buffer_outlives_its_owner_and_ends_with_the_graph() -> Result {
    on_standin(|gpu, _, y| {
        let (cache, weights) = (GraphCache::new()?, Arc::new(gpu.stream.clone_htod(&[5.0, 7.0])?));
        cache.precapture(CUDA, &[], |_| -> Result {
            hold(weights.clone())?;
            Ok(gpu.axpy(1.0, &weights, y)?)
        })?;
        let weights = Arc::downgrade(&{ weights });
        cache.run(CUDA, &[], |_| -> Result { unreachable!() })?;
        assert_eq!(gpu.stream.clone_dtoh(y)?, [10.0, 14.0]);
        cache.clear()?;
        assert_eq!(weights.strong_count(), 0);
        Ok(())
    })
}

#[test]
fn a_body_that_synchronizes_takes_effect_once() -> Result {
    on_standin(|gpu, x, y| {
        let cache = GraphCache::new()?;
        for _ in 0..10 {
            cache.run(CUDA, &[], |_| -> Result {
                // Its drop in the failed capture leaves an error with cudarc, for the next call.
                let _temporary = gpu.stream.alloc_zeros::<f32>(2)?;
                gpu.axpy(1.0, x, y)?;
                Ok(gpu.stream.synchronize()?)
            })?;
        }
        assert_eq!((gpu.stream.clone_dtoh(y)?, cache.stats().replays), (vec![10.0; 2], 0));
        assert!(cache.stats().failures > 0);
        Ok(())
    })
}

#[test]
fn a_panic_ends_the_drivers_capture_and_launches_nothing() -> Result {
    on_standin(|gpu, x, y| {
        let (cache, mut runs) = (GraphCache::new()?, 0);
        cache.run(CUDA, &[], |_| -> Result { Ok(gpu.axpy(1.0, x, y)?) })?;
        let body = |_| -> Result {
            runs += 1;
            gpu.axpy(1.0, x, y)?;
            assert_eq!(live(c"capture"), 1);
            panic!("in the capture")
        };
        let panic = catch_unwind(AssertUnwindSafe(|| cache.run(CUDA, &[], body))).unwrap_err();
        assert_eq!((panic.downcast_ref(), runs), (Some(&"in the capture"), 1));
        assert_eq!(current_stream(&CUDA), gpu.stream.cu_stream().cast());
        assert_eq!(
            (live(c"capture"), live(c"graph"), gpu.stream.clone_dtoh(y)?),
            (0, 0, vec![1.0; 2])
        );
        Ok(())
    })
}

#[test]
fn check_mode_names_the_kernel_and_the_argument() -> Result {
    on_standin(|gpu, x, y| {
        let cache = GraphCache::options().check(1).build()?;
        cache.precapture(CUDA, &[], |_| -> Result { Ok(gpu.axpy(1.0, x, y)?) })?;
        let outcome = cache.run(CUDA, &[], |_| -> Result { Ok(gpu.axpy(2.0, x, y)?) })?;
        let notice = outcome.notice.unwrap();
        assert!(notice.contains("launch 1 (axpy), argument 2: was "), "{notice}");
        assert_eq!(gpu.stream.clone_dtoh(y)?, [3.0; 2]);
        Ok(())
    })
}

#[test]
fn a_break_reads_the_device_between_two_graphs() -> Result {
    on_standin(|gpu, x, _| {
        let (cache, log) = (GraphCache::new()?, Arc::new(Mutex::new(Vec::new())));
        let y = Arc::new(Mutex::new(gpu.stream.alloc_zeros::<f32>(2)?));
        for _ in 0..4 {
            cache.run(CUDA, &[], |_| -> Result {
                gpu.axpy(1.0, x, &mut y.lock().unwrap())?;
                let (stream, seen, log) = (gpu.stream.clone(), y.clone(), log.clone());
                graph_break(CUDA, "read", move |_| {
                    log.lock().unwrap().push(stream.clone_dtoh(&*seen.lock().unwrap()).unwrap()[0]);
                    Ok(())
                })?;
                Ok(gpu.axpy(10.0, x, &mut y.lock().unwrap())?)
            })?;
        }
        assert_eq!(*log.lock().unwrap(), [1.0, 12.0, 23.0, 34.0]);
        assert_eq!((cache.stats().replays, live(c"exec")), (2, 2));
        Ok(())
    })
}

#[test]
fn own_stream_gives_the_capture_another_stream() -> Result {
    on_standin(|gpu, x, y| {
        let (cache, mut on_callers) = (GraphCache::options().own_stream(true).build()?, Vec::new());
        for _ in 0..2 {
            cache.run(CUDA, &[], |stream| -> Result {
                assert_eq!(stream, current_stream(&CUDA));
                on_callers.push(stream == gpu.stream.cu_stream().cast());
                Ok(gpu.axpy(1.0, x, y)?)
            })?;
        }
        // cudarc went on using its own, so the capture was empty, and is not kept.
        assert_eq!((on_callers, cache.stats().graphs), (vec![true, false], 0));
        assert_eq!(gpu.stream.clone_dtoh(y)?, [2.0; 2]);
        Ok(())
    })
}

#[test]
fn an_error_keeps_the_drivers_code() -> Result {
    on_standin(|gpu, x, y| {
        let cache = GraphCache::options().strict(true).build()?;
        fail_next(c"cuStreamCreate", 999);
        let error = Stream::new(CUDA).unwrap_err();
        assert_eq!((error.kind(), error.driver_code()), (ErrorKind::Driver, Some(999)));

        cache.precapture(CUDA, &[], |_| -> Result { Ok(gpu.axpy(1.0, x, y)?) })?;
        fail_next(c"cuGraphLaunch", 701);
        let error = cache.run(CUDA, &[], |_| relaunch::Result::<()>::Ok(())).unwrap_err();
        assert_eq!((error.kind(), error.driver_code()), (ErrorKind::Driver, Some(701)));
        Ok(())
    })
}

#[test]
fn owned_streams_events_and_tensors_work_on_cuda() -> Result {
    on_standin(|_, _, _| {
        let (stream, event) = (Stream::new(CUDA)?, Event::new(CUDA)?);
        let tensor = Tensor::empty(CUDA, i32::DTYPE, &[3])?;
        // SAFETY: only this thread has the tensor, and its upload has ended before the download.
        let values = unsafe {
            stream.scope(|| tensor.upload(&[1, 2, 3]).and_then(|()| event.record()))?;
            event.wait()?;
            tensor.download::<i32>()?
        };
        assert_eq!(values, [1, 2, 3]);
        let error = event.record_on(&Stream::new(Device::cpu(0))?).unwrap_err();
        assert_eq!(error.message(), "an event of cuda:0 with a stream of cpu:0");
        Ok(stream.close()?)
    })
}

#[test]
fn with_cudarcs_event_tracking_each_call_runs_eagerly_and_once() -> Result {
    on_standin(|gpu, _, _| {
        // SAFETY: tracking only adds events.
        unsafe { gpu.stream.context().enable_event_tracking() };
        let (x, mut y) = (gpu.stream.clone_htod(&[1.0; 2])?, gpu.stream.alloc_zeros(2)?);
        let (cache, mut calls) = (GraphCache::new()?, 0.0);
        for (key, has_temporary) in [(0, false), (1, true), (2, true)] {
            let mut body = |_| -> Result {
                let _temporary =
                    has_temporary.then(|| gpu.stream.alloc_zeros::<f32>(2)).transpose()?;
                gpu.address(&x);
                Ok(gpu.axpy(1.0, &x, &mut y)?)
            };
            if key == 2 {
                cache.precapture(CUDA, &[key], &mut body)?;
                calls += 1.0;
            }
            for _ in 0..10 {
                cache.run(CUDA, &[key], &mut body)?;
                calls += 1.0;
            }
            assert_eq!(gpu.stream.clone_dtoh(&y)?, [calls; 2]);
        }
        assert_eq!(cache.stats().replays, 0);
        assert!(cache.explain()?.contains("the capture failed"), "{}", cache.explain()?);
        Ok(())
    })
}
