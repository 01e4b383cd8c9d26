//! A kernel or a break that uses the cache whose graph is running it.

use std::sync::{Arc, Mutex};

use relaunch::{ErrorKind, GraphCache, Kernel, Ran, Result, Stream, graph_break, hold};

use crate::fixture::{CPU, Counter};

/// Replays a graph of three steps, whose second gives the graph's own cache to `act`.
fn during_replay(act: fn(Arc<GraphCache>, &Counter)) -> Result<()> {
    for (as_break, on_worker) in [(false, false), (false, true), (true, false), (true, true)] {
        let (cache, counter) =
            (Arc::new(GraphCache::options().max_graphs(1).build()?), Counter::new());
        let (lent, token) = (Arc::new(Mutex::new(None)), Arc::new(()));
        let (taken, alive) = (lent.clone(), Arc::downgrade(&token));
        let middle = move || {
            let cache = taken.lock().unwrap().take();
            if let Some(cache) = cache {
                act(cache, &Counter::new());
                assert!(alive.strong_count() > 0, "the graph ended while it was running");
            }
            Ok(())
        };
        let (in_kernel, in_break) = (middle.clone(), move |_| middle());
        let kernel = Kernel::<()>::new("middle", move |()| in_kernel())?;
        cache.precapture(CPU, &[0], |_| {
            hold(token.clone())?;
            counter.add(1)?;
            if as_break {
                graph_break(CPU, "middle", in_break.clone())
            } else {
                kernel.launch(())
            }?;
            counter.add(10)
        })?;
        drop(token);

        let (worker, mut loan) = (Stream::new(CPU)?, lent.lock().unwrap());
        *loan = Some(cache.clone());
        // A kernel on a worker waits until it is given the cache, and so gets the last reference to the cache.
        let loan = (on_worker && !as_break).then_some(loan);
        let replay = || counter.add_cached(&cache, 0);
        assert_eq!(if on_worker { worker.scope(replay) } else { replay() }?, Ran::Replay);
        drop(cache);
        drop(loan);
        worker.close()?;
        assert_eq!(counter.get(), 22);
    }
    Ok(())
}

#[test]
fn a_graph_survives_a_capture_that_needs_its_room() -> Result<()> {
    during_replay(|cache, counter| {
        assert_eq!(cache.precapture(CPU, &[1], |_| counter.add(1)).unwrap().how, Ran::Capture);
    })
}

#[test]
fn a_graph_survives_clearing_its_own_cache() -> Result<()> {
    during_replay(|cache, _| _ = cache.clear())
}

#[test]
fn a_graph_survives_calling_its_own_key() -> Result<()> {
    during_replay(|cache, counter| match counter.add_cached(&cache, 0) {
        Ok(how) => assert_eq!(how, Ran::Eagerly),
        // On a worker, the second replay would have to wait for the first.
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidState),
    })
}
