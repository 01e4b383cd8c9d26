//! The reasons on outcomes and errors, and the list of refusals.

use relaunch::{Error, ErrorKind, GraphCache, Ran, Reason, Result, refuse_capture, synchronize};

use crate::fixture::{CPU, Counter};

#[test]
fn each_eager_call_has_its_reason_and_the_list_counts_them() -> Result<()> {
    let (cache, counter) = (GraphCache::new()?, Counter::new());
    assert_eq!(cache.refusals(), []);
    let waits = || cache.run(CPU, &[1], |_| counter.add(1).and(synchronize(&CPU)));
    let last = waits().and(waits()).and(waits())?;
    assert_eq!((last.how, last.reason, last.notice), (Ran::Eagerly, Some(Reason::HostWait), None));
    cache.seal();
    let sealed = || cache.run(CPU, &[2], |_| counter.add(10));
    let (first, second) = (sealed()?, sealed()?);
    assert_eq!([first.reason, second.reason], [Some(Reason::Sealed); 2]);

    let refusals = cache.refusals();
    let counts: Vec<_> = refusals.iter().map(|each| (each.reason, each.calls)).collect();
    assert_eq!(counts, [(Reason::HostWait, 2), (Reason::Sealed, 2)]);
    assert_eq!((first.notice.as_ref(), second.notice), (Some(&refusals[1].text), None));
    assert_eq!(counter.get(), 23);
    Ok(())
}

#[test]
fn a_strict_caches_error_has_the_reason_also_through_an_outer_cache() -> Result<()> {
    let (strict, counter) = (GraphCache::options().strict(true).build()?, Counter::new());
    let body = |_| counter.add(1).map(|()| refuse_capture("it is random"));
    let error = strict.precapture(CPU, &[], body).unwrap_err();
    assert_eq!((error.kind(), error.reason()), (ErrorKind::NotReplayed, Some(Reason::Requested)));
    let outer = GraphCache::new()?.run(CPU, &[], |_| strict.run(CPU, &[], body).map(drop));
    assert_eq!(outer.unwrap_err().reason(), Some(Reason::Requested));
    Ok(())
}

#[test]
fn a_bodys_own_error_has_no_reason() -> Result<()> {
    let (cache, own) = (GraphCache::new()?, Error::new(ErrorKind::NotFound, "mine"));
    cache.seal();
    assert_eq!(cache.run(CPU, &[], |_| Err(own.clone())).unwrap_err().reason(), None);
    Ok(())
}

#[test]
fn check_mode_reports_a_stale_graph() -> Result<()> {
    let (cache, counter) = (GraphCache::options().check(1).build()?, Counter::new());
    cache.precapture(CPU, &[], |_| counter.add(1))?;
    let outcome = cache.run(CPU, &[], |_| counter.add(2))?;
    assert_eq!(
        (outcome.how, outcome.reason, counter.get()),
        (Ran::Check, Some(Reason::StaleGraph), 3)
    );
    Ok(())
}
