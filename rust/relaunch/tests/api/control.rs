use relaunch::{Error, ErrorKind, GraphCache, Kernel, Result, Tensor, cond, while_loop};

use crate::fixture::{CPU, Counter, caught, throw, vector};

fn flag_of(value: i32) -> Tensor {
    Tensor::from_vec(vec![value], &[1]).unwrap()
}

#[test]
fn each_replay_loops_and_branches_by_its_own_flags() -> Result<()> {
    let (cache, counter, left) = (GraphCache::new()?, Counter::new(), flag_of(0));
    let decrement = Kernel::<(Tensor,)>::new("decrement", |(flag,)| {
        // SAFETY: here and below, the flag is initialized, and is used on one stream.
        unsafe { *flag.data_ptr().cast::<i32>() -= 1 };
        Ok(())
    })?;
    let iterate = |_| {
        decrement.launch((&left,))?;
        // SAFETY: as above.
        unsafe { cond(&left, |_| counter.add(1), |_| counter.add(100)) }
    };
    for (times, added) in [(0, 0), (0, 0), (3, 102), (9, 4), (1, 100)] {
        let before = counter.get();
        // SAFETY: as above.
        unsafe {
            left.upload(&[times])?;
            cache.run(CPU, &[], |_| while_loop(&left, Some(4), iterate))?;
        }
        assert_eq!(counter.get() - before, added);
    }
    assert_eq!(cache.stats().replays, 3);
    Ok(())
}

#[test]
fn a_graph_keeps_its_flag() -> Result<()> {
    let (cache, counter, flag) = (GraphCache::new()?, Counter::new(), flag_of(1));
    // SAFETY: the flag is initialized, and nothing writes it.
    cache.precapture(CPU, &[], |_| unsafe { while_loop(&flag, Some(2), |_| counter.add(1)) })?;
    drop(flag);
    let _others: Vec<_> = (0..8).map(|_| flag_of(0)).collect();
    cache.run(CPU, &[], |_| -> Result<()> { unreachable!() })?;
    assert_eq!(counter.get(), 4);
    Ok(())
}

#[test]
fn errors_and_panics_reach_the_caller() {
    let lost = Error::new(ErrorKind::Driver, "the peer is gone").with_driver_code(6);
    // SAFETY: the flags are initialized, and nothing writes them.
    unsafe {
        assert_eq!(while_loop(&flag_of(1), None, |_| Err(lost.clone())), Err(lost.clone()));
        assert_eq!(caught(|| cond(&flag_of(0), |_| Ok(()), |_| throw(7))), 7);
        let wrong = while_loop(&vector(&[1.0]), None, |_| Ok(())).unwrap_err();
        assert_eq!(wrong.kind(), ErrorKind::TypeMismatch);
    }
}
