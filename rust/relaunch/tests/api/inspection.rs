//! Check mode, `explain`, `to_dot` and the log.

use std::sync::{Arc, Mutex};

use relaunch::{GraphCache, Kernel, Level, Ran, Result, clear_logger, graph_break, set_logger};

use crate::fixture::{CPU, Counter, throw};

#[test]
fn check_mode_finds_a_scalar_that_the_key_left_out_and_uses_the_fresh_graph() -> Result<()> {
    let (cache, counter) = (GraphCache::options().check(2).build()?, Counter::new());
    let call = |amount| cache.run(CPU, &[], |_| counter.add(100).and(counter.add(amount)));
    for expected in [Ran::WarmUp, Ran::Capture, Ran::Replay, Ran::Check, Ran::Replay] {
        let outcome = call(1)?;
        assert_eq!((outcome.how, outcome.notice), (expected, None));
    }
    let notice = call(2)?.notice.unwrap();
    assert!(notice.ends_with("launch 2 (add), argument 1: was 1, now 2"), "{notice}");
    assert_eq!((call(2)?.how, counter.get()), (Ran::Replay, 709));
    assert_eq!((cache.stats().checks, cache.stats().mismatches), (2, 1));
    Ok(())
}

#[test]
fn check_mode_tells_two_empty_closures_apart() -> Result<()> {
    let cache = GraphCache::options().check(1).build()?;
    let (one, other) = (Kernel::<()>::new("k", |()| Ok(()))?, Kernel::<()>::new("k", |()| Ok(()))?);
    cache.precapture(CPU, &[], |_| one.launch(()))?;
    assert_eq!(cache.run(CPU, &[], |_| one.clone().launch(()))?.notice, None);
    assert!(cache.run(CPU, &[], |_| other.launch(()))?.notice.is_some());
    Ok(())
}

#[test]
fn explain_names_the_word_that_keeps_changing() -> Result<()> {
    let cache = GraphCache::options().name("step").key_names(["size", "time"]).build()?;
    let counter = Counter::new();
    for time in 0..100 {
        cache.run(CPU, &[8, time], |_| counter.add(1))?;
    }
    let text = cache.explain()?;
    assert!(text.starts_with("step: 0 of 100 calls were replayed\n"), "{text}");
    assert!(text.contains("argument 'time' changed in 99 of 100 calls"), "{text}");
    assert!(!text.contains("size"), "{text}");
    Ok(())
}

#[test]
fn to_dot_shows_launches_and_breaks_and_their_names_stay_text() -> Result<()> {
    let (cache, kernel) = (GraphCache::new()?, Kernel::<()>::new("a\"];\0b", |()| Ok(()))?);
    cache.precapture(CPU, &[], |_| kernel.launch(()).and(graph_break(CPU, "sum", |_| Ok(()))))?;
    let dot = cache.to_dot()?;
    assert!(dot.starts_with("digraph") && dot.contains(" -> "), "{dot}");
    assert!(dot.contains(r#"[label="a\"];\\0b"]"#), "{dot}");
    assert!(dot.contains(r#"[label="sum", style=dashed]"#), "{dot}");
    Ok(())
}

// The logger is the process's, so this is its only test, and it ignores the other tests' caches.
#[test]
fn the_logger_gets_each_level_until_it_is_cleared_and_may_panic() -> Result<()> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let kept = log.clone();
    set_logger(move |level, message| {
        if message.starts_with("logged: ") {
            kept.lock().unwrap().push(level);
            throw(0);
        }
    });
    let cache = GraphCache::options().name("logged").max_graphs(1).build()?;
    let counter = Counter::new();
    let precapture = |key| cache.precapture(CPU, &[key], |_| counter.add(1));
    precapture(1)?;
    precapture(2)?;
    cache.seal();
    counter.add_cached(&cache, 3)?;
    clear_logger();
    cache.unseal();
    precapture(4)?;
    assert_eq!(*log.lock().unwrap(), [Level::Debug, Level::Info, Level::Debug, Level::Warning]);
    Ok(())
}
