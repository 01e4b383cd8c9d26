"""Guards on PyOpenCL's arrays and buffers."""

import weakref
from types import SimpleNamespace

import pytest
from opencl_support import add, full, holds, queue, warnings_are_errors
from pyopencl.tools import ImmediateAllocator, MemoryPool

import relaunch

pytestmark = warnings_are_errors


def test_a_changed_setting_is_another_key():
    settings, x = SimpleNamespace(rate=1), full(0)
    step = relaunch.graphed(lambda x: add(x.queue, x.data, settings.rate) is None)
    for settings.rate in [1] * 4 + [2] * 4:
        step(x)
    assert holds(x, 12) and step.stats().replays == 4


def test_arrays_that_the_caller_swaps_replay_in_turn():
    state = SimpleNamespace(now=full(1), next=full(1))

    @relaunch.graphed
    def step(on):
        state.next += state.now

    for _ in range(10):
        step(queue())
        state.now, state.next = state.next, state.now
    assert holds(state.now, 144) and step.stats().replays == 6


def test_an_array_that_is_given_another_buffer_is_another_key():
    weights, other, x = full(1), full(5), full(0)
    step = relaunch.graphed(lambda x: x + weights)
    assert all(holds(step(x), 1) for _ in range(3))
    weights.base_data, other.base_data = other.base_data, weights.base_data
    assert holds(step(x), 5)


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_graph_goes_with_an_array_that_it_guards(is_pooled):
    pool = MemoryPool(ImmediateAllocator(queue())) if is_pooled else None
    model, x = SimpleNamespace(weights=full(1, pool)), full(0)
    step = relaunch.graphed(lambda x: x + model.weights)
    assert all(holds(step(x), 1) for _ in range(3)) and step.stats().replays == 1
    old = weakref.ref(model.weights)
    model.weights = full(2, pool)
    assert (old(), step.stats().graphs) == (None, 0)
    assert holds(step(x), 2)


def test_state_that_the_function_rebinds_advances():
    state, one = full(0), full(1)

    @relaunch.graphed
    def step(one):
        nonlocal state
        state = state + one

    with pytest.warns(relaunch.GraphWarning, match="changed state"):
        for _ in range(10):
            step(one)
    assert holds(state, 10)
