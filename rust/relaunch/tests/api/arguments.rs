//! Tensors that move, and scalars that are dynamic.

use relaunch::{CallArgument, ErrorKind, GraphCache, Parameter, Ran, Result, Stream, Tensor};

use crate::fixture::{Blocked, CPU, Math, call, read, vector};

fn cache_of(number: Parameter) -> Result<GraphCache> {
    GraphCache::options().parameters([number, Parameter::new("to").moving()]).build()
}

/// Sets each element of `to` to the number.
fn spread(cache: &GraphCache, math: &Math, number: f64, to: &Tensor) -> Result<Ran> {
    let (_, outcome) = call(cache, &[number.into(), to.into()], |arguments| {
        assert!(matches!(arguments[0], CallArgument::ReadOnly(_)));
        math.sum.launch((arguments[0].tensor()?, arguments[1].tensor()?))
    })?;
    Ok(outcome.how)
}

#[test]
fn queued_replays_of_one_graph_each_keep_their_own_tensor_and_number() -> Result<()> {
    let (cache, math) = (cache_of(Parameter::new("t").dynamic::<f32>())?, Math::new());
    let tensors: Vec<_> = (0..20).map(|_| vector(&[0.0; 2])).collect();
    let worker = Stream::new(CPU)?;
    let blocked = Blocked::new(&worker);
    for (t, to) in (0..).zip(&tensors) {
        worker.scope(|| spread(&cache, &math, t.into(), to))?;
    }
    drop(blocked);
    worker.synchronize()?;
    assert!((0_u8..).zip(&tensors).all(|(t, to)| read(to) == [t.into(); 2]));
    assert_eq!((cache.stats().graphs, cache.stats().replays), (1, 17));
    Ok(())
}

#[test]
fn threads_each_keep_their_own_arguments() -> Result<()> {
    let (cache, math) = (&cache_of(Parameter::new("t").dynamic::<f32>())?, &Math::new());
    let round = || {
        let before = cache.stats().replays;
        std::thread::scope(|scope| {
            for first in [0_u16, 1000, 2000] {
                scope.spawn(move || {
                    let tensors = [vector(&[0.0]), vector(&[0.0])];
                    for (t, to) in (first..first + 500).zip(tensors.iter().cycle()) {
                        spread(cache, math, t.into(), to).unwrap();
                        assert_eq!(read(to), [t.into()]);
                    }
                });
            }
        });
        cache.stats().replays - before
    };
    // A thread that finds the graphs busy makes one more, in any round, and calls run eagerly
    // meanwhile. Three threads need too few warm-ups and captures for every round to have one.
    assert_eq!((0..16).map(|_| round()).max(), Some(1500));
    Ok(())
}

#[test]
fn a_replay_refuses_a_number_that_its_element_cannot_hold() -> Result<()> {
    let (cache, math) = (cache_of(Parameter::new("level").dynamic::<u8>())?, Math::new());
    let x = vector(&[0.0]);
    let step = |level: CallArgument<'_>| {
        call(&cache, &[level, (&x).into()], |given| math.add.launch((1.0, given[1].tensor()?)))
    };
    let third = step(0.into()).and(step(1.into())).and(step(255.into()))?;
    assert_eq!(third.1.how, Ran::Replay);
    assert_eq!(step(256.into()).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(step(1.0.into()).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(read(&x), [3.0]);
    Ok(())
}

#[test]
fn a_number_cannot_move() {
    let error = cache_of(Parameter::new("t").dynamic::<f64>().moving()).unwrap_err();
    assert!(error.to_string().contains("parameter 't' is dynamic"));
}
