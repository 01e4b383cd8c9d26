use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use relaunch::{
    Error, ErrorKind, Function, GraphCache, Kernel, Ran, Result, Shared, Stream, current_stream,
    graph_break, hold, sys,
};

use crate::fixture::{CPU, Counter, caught, throw};

#[test]
fn a_bodys_panic_ends_the_capture_and_resumes_without_a_rerun() -> Result<()> {
    let (cache, counter, stream) = (GraphCache::new()?, Counter::new(), Stream::new(CPU)?);
    let (token, mut runs) = (Arc::new(()), 0);
    stream.scope(|| {
        counter.add_cached(&cache, 1)?;
        for call in 0..1000 {
            let body = |_| -> Result<()> {
                runs += 1;
                hold(token.clone())?;
                counter.add(1)?;
                throw(call)
            };
            assert_eq!(caught(|| cache.run(CPU, &[1], body)), call);
            assert_eq!(current_stream(&CPU), stream.as_raw());
            assert!(!stream.is_capturing()?);
        }
        stream.synchronize()?;
        assert_eq!((runs, counter.get(), cache.stats().graphs), (1000, 1001, 0));
        for expected in [Ran::WarmUp, Ran::Capture, Ran::Replay] {
            assert_eq!(counter.add_cached(&cache, 2)?, expected);
        }
        cache.clear()
    })?;
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

#[test]
fn a_panic_in_either_run_of_a_precapture_resumes() -> Result<()> {
    for fatal in [1, 2] {
        let (cache, counter, mut runs) = (GraphCache::new()?, Counter::new(), 0);
        let body = |_| {
            runs += 1;
            counter.add(1)?;
            if runs == fatal { throw(runs) } else { Ok::<_, Error>(()) }
        };
        assert_eq!(caught(|| cache.precapture(CPU, &[], body)), fatal);
        assert_eq!((runs, counter.get(), cache.stats().graphs), (fatal, 1, 0));
    }
    Ok(())
}

#[test]
fn a_panic_passes_through_nested_caches_and_functions() -> Result<()> {
    let inner = Function::new(|_| -> Result<()> { throw(3) })?;
    let middle = Function::new(move |_| GraphCache::new()?.run_or_capture(&inner, &[], 0, &[]))?;
    let cache = GraphCache::new()?;
    assert_eq!(caught(|| cache.run(CPU, &[], |_| middle.call(&[]).map(drop))), 3);
    assert_eq!(caught(|| cache.get_cached_alloc(&middle, 0)), 3);
    assert_eq!(cache.get_cached_alloc(&Function::new(|_| Ok(4))?, 0)?.cast(), Ok(4));
    Ok(())
}

#[test]
fn a_kernels_or_a_breaks_panic_in_a_replay_stops_it_and_resumes() -> Result<()> {
    for as_break in [false, true] {
        let (cache, counter) = (GraphCache::new()?, Counter::new());
        let armed = Arc::new(AtomicBool::new(false));
        let flag = armed.clone();
        let fail_if_armed = move || if flag.load(SeqCst) { throw(9) } else { Ok(()) };
        let (in_kernel, in_break) = (fail_if_armed.clone(), move |_| fail_if_armed());
        let kernel = Kernel::<()>::new("fail", move |()| in_kernel())?;
        let body = |_| {
            counter.add(1)?;
            if as_break { graph_break(CPU, "fail", in_break.clone()) } else { kernel.launch(()) }?;
            counter.add(10)
        };
        cache.precapture(CPU, &[], body)?;
        armed.store(true, SeqCst);
        assert_eq!(caught(|| cache.run(CPU, &[], body)), 9);
        armed.store(false, SeqCst);
        assert_eq!((cache.run(CPU, &[], body)?.how, counter.get()), (Ran::Replay, 23));
    }
    Ok(())
}

#[test]
fn a_panic_on_a_worker_is_a_cancellation_and_the_worker_goes_on() -> Result<()> {
    let (stream, counter) = (Stream::new(CPU)?, Counter::new());
    let kernel = Kernel::<(i32,)>::new("boom", |(number,)| panic!("boom {number}"))?;
    stream.scope(|| kernel.launch((5,)).and(counter.add(1)))?;
    let error = stream.synchronize().unwrap_err();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Cancelled, "Rust code panicked: boom 5")
    );
    assert_eq!(counter.get(), 1);
    stream.close()
}

#[test]
fn a_caller_in_c_gets_an_error_and_no_later_call_gets_the_panic() -> Result<()> {
    let function = relaunch::Any::from(Function::new(|_| -> Result<()> { throw(1) })?);
    // SAFETY: the value holds a function, which takes no arguments.
    let status = unsafe {
        let object = function.view().as_raw().as_.object;
        sys::rln_function_call(object, std::ptr::null(), 0, std::ptr::null_mut())
    };
    assert_eq!(status, sys::RLN_CANCELLED);
    assert_eq!(Function::get("tests.absent").unwrap_err().kind(), ErrorKind::NotFound);
    Ok(())
}

struct Bomb(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

impl Drop for Bomb {
    fn drop(&mut self) {
        throw(0)
    }
}

#[test]
fn a_destructors_panic_does_not_cross_c() -> Result<()> {
    let (cache, counter, token) = (GraphCache::new()?, Counter::new(), Arc::new(()));
    drop(Shared::new(Bomb(token.clone()))?);
    cache.precapture(CPU, &[1], |_| hold(Bomb(token.clone())).and(counter.add(1)))?;
    assert!(Arc::strong_count(&token) > 1);
    cache.clear()?;
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}
