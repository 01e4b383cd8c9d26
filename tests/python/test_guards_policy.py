"""What a cache does about guards: its explanations, its limits and its options."""

from types import SimpleNamespace

import numpy as np
import pytest
from guard_helpers import ONE, Plain, a_closure, add
from machines import warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

RATE = 1.0


def test_explain_names_what_changed_by_its_path():
    config, y = SimpleNamespace(solver={"dt": 0.0}), np.zeros(1)
    step = relaunch.graphed(lambda y: add(config.solver["dt"], y))
    for config.solver["dt"] in map(float, range(10)):
        step(y)
    assert "config.solver['dt'] changed in 9 of 10 calls" in step.explain()
    assert "the id" not in step.explain()


def test_a_value_that_never_repeats_is_named_and_is_seldom_watched():
    clock, y, watched = Plain(t=0.0), np.zeros(1), []

    def advance(y):
        watched.append(relaunch._core._observer() is not None) if clock.t > 1000 else None
        add(clock.t, y)

    step = relaunch.graphed(advance)
    with warns(r"clock\.t"):
        for clock.t in map(float, range(5000)):
            step(y)
    assert y[0] == sum(range(5000))
    assert sum(watched) < 100


def test_a_new_tensor_that_cannot_move_is_seldom_watched_and_replays_once_it_stays(cpu):
    model, y = Plain(), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu.axpy(1.0, model.weight, y), strict=True, outputs="reuse")
    with warns(r"model\.weight, which is a new object"):
        for _ in range(1000):
            model.weight = np.ones(1)
            step(y)
    (refusal,) = step.refusals()
    assert refusal.calls > 980
    for _ in range(1000):
        step(y)
    assert y[0] == 2000 and step.stats().replays > 500


def test_a_ring_of_buffers_replays(cpu):
    ring, y = Plain(buffers=[np.full(1, float(at)) for at in range(16)]), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu.axpy(1.0, ring.buffers[ring.at], y))
    for ring.at in [*range(16)] * 4:
        step(y)
    assert (y[0], step.stats().replays) == (4 * 120, 32)


def test_a_watched_run_does_not_look_at_what_it_does_not_read():
    class Unread:
        def __getattribute__(self, name):
            raise AssertionError(name)

    model, y = Plain(rate=1.0, data=[Unread() for _ in range(300_000)]), np.zeros(1)
    step = relaunch.graphed(lambda model, y: add(model.rate + len(model.data), y))
    for _ in range(3):
        step(model, y)
    assert step.stats().replays == 1


def test_a_function_that_reads_too_much_runs_eagerly():
    rates, y = [1.0] * 300_000, np.zeros(1)
    step = relaunch.graphed(lambda y: add(sum(rates), y), strict=True)
    with warns("reads over"):
        step(y), step(y), step(y)
    assert (y[0], step.stats().replays) == (900_000, 0)


def test_without_guards_a_changed_value_goes_unseen():
    read, put = a_closure()
    y, step = np.zeros(1), relaunch.graphed(lambda y: add(read(), y), guards=False)
    for value in (1.0, 1.0, 2.0):
        put(value)
        step(y)
    assert (y[0], step.stats().replays) == (3, 1)


def test_guards_takes_a_bool():
    with pytest.raises(TypeError, match="guards must be"):
        relaunch.graphed(print, guards="yes")


@pytest.mark.parametrize("dies", [False, True])
def test_a_sealed_and_strict_function_raises_for_a_guard_only_if_guards_were_asked_for(cpu, dies):
    for options in ({}, {"guards": True}):
        model, y = Plain(weight=np.ones(1)), np.zeros(1)
        step = relaunch.graphed(
            lambda y, m=model: cpu.axpy(1.0, m.weight, y), strict=True, **options
        )
        step.precapture(y)
        step.seal()
        kept = None if dies else model.weight
        model.weight = np.full(1, 2.0)
        with pytest.raises(relaunch.NotReplayedError) if options else warns("sealed.*weight"):
            step(y)
        assert y[0] == (1 if options else 3)
        del kept


def test_a_sealed_and_strict_function_still_raises_for_other_arguments():
    step = relaunch.graphed(lambda y: add(RATE, y), strict=True)
    step.precapture(ONE.copy())
    step.seal()
    with pytest.raises(relaunch.NotReplayedError):
        step(np.zeros(2))


def test_check_mode_compares_a_call_that_matches_no_graph_with_the_latest():
    read, put = a_closure()
    y, step = np.zeros(1), relaunch.graphed(lambda y: add(read(), y), check=1)
    step.precapture(y)
    put(2.0)
    with warns(r"launch 1 \(axpy\), argument 1: was 1.0, now 2.0"):
        step(y)
    for value in (1.0, 2.0):
        put(value)
        step(y)
    assert (y[0], step.stats().mismatches, step.stats().graphs) == (6, 1, 2)
