use relaunch::{GraphCache, Ran, Reason, Result};

use crate::fixture::{CPU, Counter};

#[test]
fn on_the_cpu_an_updating_cache_runs_the_body_in_every_call() -> Result<()> {
    let (cache, counter) =
        (GraphCache::options().update(true).strict(true).build()?, Counter::new());
    for amount in 1..=5 {
        let outcome = cache.run(CPU, &[], |_| counter.add(amount))?;
        assert_eq!((outcome.how, outcome.reason), (Ran::Eagerly, Some(Reason::Unsupported)));
        assert_eq!(outcome.notice, None);
    }
    assert_eq!((counter.get(), cache.stats().eager, cache.stats().graphs), (15, 5, 0));
    Ok(())
}
