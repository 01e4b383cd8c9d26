"""Python's collector, which could break a capture by destroying an old graph.

These compute only by copying, since torch_values keeps the collector from starting by itself.
"""

import gc
import weakref

import pytest
import torch
from torch_helpers import NO_WARNINGS, new, read

import relaunch

pytestmark = [NO_WARNINGS, pytest.mark.usefixtures("cuda")]


def dropping(items):
    """An iterator that empties the list. A watched run would keep alive the items that it saw."""
    return map(list.clear, [items])


def test_an_old_graph_in_a_cycle_is_not_collected_during_a_capture():
    x = new(3)

    def litter():
        cycle = [torch.cuda.CUDAGraph()]
        with torch.cuda.graph(cycle[0]):
            x.clone()
        cycle.append(cycle)
        return cycle

    @relaunch.graphed(guards=False)
    def step(x):
        if torch.cuda.is_current_stream_capturing():
            next(drop)
            assert len([[] for _ in range(200_000)]) and alive()
        return x.clone()

    old = [litter()]
    alive, drop = weakref.ref(old[0][0]), dropping(old)
    assert [read(step(x)) for _ in range(3)] == [3] * 3
    assert (step.stats().replays, gc.isenabled()) == (1, True)


def test_a_graphed_function_dropped_inside_a_capture_is_destroyed_afterwards():
    x, old = new(3), [relaunch.graphed(lambda x: x.clone().clone())]
    old[0].precapture(x)
    drop = dropping(old)
    gc.collect()  # other tests' own CUDAGraphs

    @relaunch.graphed(guards=False)
    def step(x):
        if torch.cuda.is_current_stream_capturing():
            next(drop)
            gc.collect()
        return x.clone()

    assert [read(step(x)) for _ in range(3)] == [3] * 3
    assert step.stats().replays == 1
