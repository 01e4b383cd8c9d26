use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use relaunch::{Function, GraphCache, Parameter, Ran, Result, Stream, Value};

use crate::fixture::{CPU, Counter, Math, call, read, vector};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: each call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn hits_launches_and_scopes_take_nothing_from_the_rust_heap() -> Result<()> {
    let (cache, counter, stream) = (GraphCache::new()?, Counter::new(), Stream::new(CPU)?);
    let (seen, tensor) = (counter.clone(), vector(&[1.0]));
    let function = Function::new(move |_| seen.add(1))?;
    let allocations = || -> Result<u64> {
        let before = ALLOCATIONS.get();
        counter.add_cached(&cache, 1)?;
        cache.run_or_capture(&function, &[tensor.view()], 0, &[4])?;
        stream.scope(|| counter.add(1))?;
        Ok(ALLOCATIONS.get() - before)
    };
    assert!(allocations()? > 0);
    allocations()?;
    assert_eq!((allocations()?, cache.stats().replays), (0, 3));
    Ok(())
}

#[test]
fn a_typed_hit_with_sixteen_arguments_and_a_copy_takes_nothing_from_the_rust_heap() -> Result<()> {
    let cache = GraphCache::options().parameters([Parameter::new("x").copied()]).build()?;
    let (math, x) = (Math::new(), vector(&[0.0]));
    let mut arguments = [7.into(); 16];
    arguments[0] = (&x).into();
    let step = || call(&cache, &arguments, |given| math.add.launch((1.0, given[0].tensor()?)));
    step().and(step())?;
    let before = ALLOCATIONS.get();
    assert_eq!((step()?.1.how, ALLOCATIONS.get()), (Ran::Replay, before));
    assert_eq!(read(&x), [3.0]);
    Ok(())
}
