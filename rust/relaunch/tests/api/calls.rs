//! Typed calls: their keys, copies, results and failures.

use relaunch::{
    CallArgument, ErrorKind, GraphCache, Parameter, Ran, Reason, Result, Stream, Tensor, Value,
};

use crate::fixture::{Blocked, CPU, Counter, Math, call, caught, read, throw, vector};

fn copying() -> Result<GraphCache> {
    GraphCache::options().parameters([Parameter::new("x").copied(), Parameter::new("y")]).build()
}

#[test]
fn each_scalar_and_its_type_are_in_the_key() -> Result<()> {
    use CallArgument::{Integer, None, Real, Word};
    let (cache, counter) = (GraphCache::new()?, Counter::new());
    let values = [None, Word(0), Integer(0), Integer(-1), Real(0.0), Real(-0.0)];
    for expected in [Ran::WarmUp, Ran::Capture, Ran::Replay] {
        for (amount, value) in (1..).zip(values) {
            let (result, outcome) = call(&cache, &[value], |given| {
                assert_eq!(format!("{given:?}"), format!("[{value:?}]"));
                counter.add(amount)
            })?;
            assert_eq!(
                (result.cast(), outcome.how, outcome.reason),
                (Ok(()), expected, Option::None)
            );
        }
    }
    assert_eq!(counter.get(), 3 * 21);
    Ok(())
}

#[test]
fn a_tensor_that_is_not_copied_is_keyed_by_its_address() -> Result<()> {
    let (cache, math, tensors) =
        (GraphCache::new()?, Math::new(), [vector(&[0.0]), vector(&[10.0])]);
    for x in tensors.iter().cycle().take(8) {
        call(&cache, &[x.into()], |given| math.add.launch((1.0, given[0].tensor()?)))?;
    }
    assert_eq!(tensors.each_ref().map(read), [[4.0], [14.0]]);
    assert_eq!((cache.stats().graphs, cache.stats().replays), (2, 4));
    Ok(())
}

#[test]
fn new_tensors_replay_one_graph_and_are_copied_back() -> Result<()> {
    for (check, padding) in [(0, 0), (1, 0), (0, 40)] {
        let parameters = [Parameter::new("x").copied(), Parameter::new("y")];
        let cache = GraphCache::options().parameters(parameters).check(check).build()?;
        let (math, y) = (Math::new(), vector(&[0.0]));
        let tensors: Vec<_> = (0..5).map(|i| vector(&[i as f32, 10.0])).collect();
        for (i, x) in (0..).map(|i| i as f32).zip(&tensors) {
            let mut arguments = vec![x.into(), (&y).into()];
            arguments.extend((0..padding).map(CallArgument::Integer));
            call(&cache, &arguments, |given| {
                let (buffer, total) = (given[0].tensor()?, given[1].tensor()?);
                assert!(buffer.data_ptr() != x.data_ptr() && total.data_ptr() == y.data_ptr());
                assert_eq!(given.len(), arguments.len());
                math.add.launch((1.0, buffer))?;
                math.sum.launch((buffer, total))
            })?;
            assert_eq!((read(x), read(&y)), (vec![i + 1.0, 11.0], vec![i + 12.0]));
        }
        let stats = cache.stats();
        assert_eq!((stats.graphs, stats.replays, stats.mismatches), (1, 3, 0));
    }
    Ok(())
}

#[test]
fn the_last_of_many_arguments_is_in_the_key() -> Result<()> {
    for count in [16, 17] {
        let (cache, counter) = (GraphCache::new()?, Counter::new());
        for last in [1, 1, 1, 100] {
            let mut arguments = vec![CallArgument::None; count];
            arguments[count - 1] = last.into();
            call(&cache, &arguments, |_| counter.add(last))?;
        }
        assert_eq!((counter.get(), cache.stats().replays), (103, 1));
    }
    Ok(())
}

#[test]
fn copies_are_queued_in_order_on_a_worker() -> Result<()> {
    let (cache, math, stream) = (copying()?, Math::new(), Stream::new(CPU)?);
    let tensors = [1.0, 2.0, 3.0, 4.0].map(|value| vector(&[value]));
    let step = |x: &Tensor| {
        stream
            .scope(|| call(&cache, &[x.into()], |given| math.add.launch((0.5, given[0].tensor()?))))
    };
    step(&tensors[0]).and(step(&tensors[1]))?;
    let blocked = Blocked::new(&stream);
    step(&tensors[2]).and(step(&tensors[3]))?;
    assert_eq!(read(&tensors[3]), [4.0]);
    drop(blocked);
    stream.synchronize()?;
    assert_eq!(tensors.each_ref().map(read), [[1.5], [2.5], [3.5], [4.5]]);
    assert_eq!(cache.stats().replays, 2);
    Ok(())
}

#[test]
fn threads_take_turns_with_the_buffers() -> Result<()> {
    let (cache, math) = (copying()?, Math::new());
    let work = |start: f32| {
        let x = vector(&[start]);
        for _ in 0..200 {
            call(&cache, &[(&x).into()], |given| math.add.launch((1.0, given[0].tensor()?)))
                .unwrap();
        }
        read(&x)
    };
    let totals = std::thread::scope(|scope| {
        [0.0, 1000.0].map(|start| scope.spawn(move || work(start))).map(|done| done.join().unwrap())
    });
    assert_eq!((totals, cache.stats().replays), ([vec![200.0], vec![1200.0]], 398));
    Ok(())
}

#[test]
fn a_write_to_a_read_only_copy_is_an_error_and_does_not_reach_the_tensor() -> Result<()> {
    let (cache, math, x) = (copying()?, Math::new(), vector(&[1.0]));
    let error = call(&cache, &[CallArgument::ReadOnly(&x)], |given| {
        assert!(matches!(given, [CallArgument::ReadOnly(_)]));
        math.add.launch((1.0, given[0].tensor()?))
    });
    assert_eq!(
        error.unwrap_err().message(),
        "the function wrote to argument 'x', which is read-only"
    );
    assert_eq!(read(&x), [1.0]);
    Ok(())
}

#[test]
fn a_result_may_lie_in_a_buffer_until_the_next_call() -> Result<()> {
    let (cache, math) = (copying()?, Math::new());
    for value in [1.0, 2.0, 3.0, 4.0] {
        let (result, _) = call(&cache, &[(&vector(&[value])).into()], |given| {
            math.add.launch((0.5, given[0].tensor()?))?;
            given[0].tensor().cloned()
        })?;
        assert_eq!(read(&result.cast()?), [value + 0.5]);
    }
    assert_eq!(cache.stats().replays, 2);
    Ok(())
}

#[test]
fn a_result_that_the_body_allocated_outlives_the_cache() -> Result<()> {
    let (cache, math, x) = (copying()?, Math::new(), vector(&[1.0, 2.0]));
    let step = || call(&cache, &[(&x).into()], |given| math.total(given[0].tensor()?));
    let (result, outcome) = step().and(step()).and(step())?;
    drop(cache);
    assert_eq!((read(&result.cast()?), outcome.how), (vec![3.0, 3.0], Ran::Replay));
    Ok(())
}

#[test]
fn a_precapture_takes_effect_once_and_the_next_call_replays() -> Result<()> {
    let (cache, math, x, other) = (copying()?, Math::new(), vector(&[1.0]), vector(&[5.0]));
    let add = |given: &[CallArgument<'_>]| math.add.launch((1.0, given[0].tensor()?));
    // SAFETY: only this thread uses the tensor, and the body keeps no buffer.
    let (_, first) = unsafe { cache.precapture_call(CPU, &[(&x).into()], |_, given| add(given)) }?;
    cache.seal();
    let (_, second) = call(&cache, &[(&other).into()], add)?;
    assert_eq!((first.how, second.how), (Ran::Capture, Ran::Replay));
    assert_eq!([read(&x), read(&other)], [[2.0], [6.0]]);
    Ok(())
}

#[test]
fn a_copy_that_overlaps_another_argument_runs_on_the_callers_tensor() -> Result<()> {
    let (cache, math, x) = (copying()?, Math::new(), vector(&[1.0]));
    let (_, outcome) = call(&cache, &[(&x).into(), (&x).into()], |given| {
        given.iter().try_for_each(|each| math.add.launch((1.0, each.tensor()?)))
    })?;
    assert_eq!((read(&x), outcome.reason), (vec![3.0], Some(Reason::NotCopied)));
    Ok(())
}

#[test]
fn a_panic_resumes_without_a_rerun_and_frees_the_buffers_for_the_next_call() -> Result<()> {
    for calls_before in [0, 1] {
        let (cache, math, x) = (copying()?, Math::new(), vector(&[0.0]));
        let add = |given: &[CallArgument<'_>]| math.add.launch((1.0, given[0].tensor()?));
        for _ in 0..calls_before {
            call(&cache, &[(&x).into()], add)?;
        }
        let mut runs = 0;
        let panics = |_: &[CallArgument<'_>]| -> Result<()> {
            runs += 1;
            throw(7)
        };
        assert_eq!(caught(|| call(&cache, &[(&x).into()], panics)), 7);
        assert_eq!((runs, read(&x)), (1, vec![calls_before as f32]));
        for _ in 0..4 {
            call(&cache, &[(&x).into()], add)?;
        }
        assert_eq!(read(&x), [calls_before as f32 + 4.0]);
        assert!(cache.stats().replays >= 2);
    }
    Ok(())
}

#[test]
fn a_copied_parameter_may_be_absent() -> Result<()> {
    let (cache, counter) = (copying()?, Counter::new());
    for _ in 0..3 {
        call(&cache, &[CallArgument::None], |_| counter.add(1))?;
    }
    assert_eq!((counter.get(), cache.stats().replays), (3, 1));
    Ok(())
}

#[test]
fn a_body_cannot_free_the_buffers_that_it_is_using() -> Result<()> {
    let (cache, x) = (copying()?, vector(&[1.0]));
    let error = call(&cache, &[(&x).into()], |_| cache.clear()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidState);
    Ok(())
}

#[test]
fn a_value_of_the_wrong_type_is_an_error_that_names_it() -> Result<()> {
    let cache = copying()?;
    let error = call(&cache, &[1.5.into()], |_| Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TypeMismatch);
    assert!(error.message().starts_with("argument 'x' is copied"), "{error}");
    let error = call(&cache, &[], |_| Ok(3.into_any())).unwrap_err();
    assert_eq!(error.message(), "a body returns () or an object, such as a tensor, not int");
    let error = CallArgument::Integer(3).tensor().unwrap_err();
    assert_eq!(error.message(), "expected a tensor, not Integer(3)");
    Ok(())
}
