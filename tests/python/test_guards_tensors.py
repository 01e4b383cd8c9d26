"""Tensors and objects that a function finds through a guard: their layouts and their lifetimes."""

import dataclasses
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import sample_kernels
from guard_helpers import Plain, add
from machines import cpu_machine

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def test_tensors_at_other_addresses_may_lead_to_other_reads():
    first, second = np.zeros(1), np.zeros(1)
    rates = {id(first): 1.0, id(second): 1.0}
    step = relaunch.graphed(lambda y: add(rates[id(y)], y))
    for changed in (None, first, second):
        rates[id(changed)] = 2.0
        for _ in range(3):
            step(first), step(second)
    assert (first[0], second[0]) == (15, 12)


def test_buffers_that_the_caller_swaps_replay_in_turn(machine):
    state = SimpleNamespace(now=machine.new(1), next=machine.new(1))
    step = relaunch.graphed(lambda: machine.axpy(1.0, state.now, state.next), device=machine.device)
    for _ in range(10):
        step()
        state.now, state.next = state.next, state.now
    assert (machine.read(state.now), step.stats().replays) == (144, 6)


def test_a_guarded_tensor_is_checked_by_its_layout():
    state, y = SimpleNamespace(values=np.ones((2, 3))), np.zeros(1)
    step = relaunch.graphed(lambda y: add(float(len(state.values)), y))
    for shape in [(2, 3)] * 3 + [(3, 2)] * 3:
        state.values.resize(shape, refcheck=False)
        step(y)
    assert (y[0], step.stats().replays) == (15, 2)


def test_an_argument_that_is_at_first_also_in_a_closure_is_told_from_it(cpu):
    base, y = np.ones(1), np.zeros(1)
    step = relaunch.graphed(lambda x, y: (cpu.axpy(1.0, x, y), cpu.axpy(10.0, base, y))[1])
    x = base
    for _ in range(3):
        step(x, y)
    base = np.full(1, 2.0)
    step(x, y)
    assert y[0] == 33 + 21


def test_equal_frozen_dataclasses_keep_their_own_buffers():
    @dataclasses.dataclass(frozen=True)
    class Grid:
        size: int

        def __post_init__(self):
            object.__setattr__(self, "cells", np.zeros(self.size))

    grids, step = [Grid(1), Grid(1)], relaunch.graphed(lambda grid: add(1.0, grid.cells))
    for grid in grids * 5:
        step(grid)
    assert ([grid.cells[0] for grid in grids], step.stats().replays) == ([5, 5], 6)


def test_a_result_that_is_a_list_from_outside_is_guarded():
    sizes, y = [1], np.zeros(1)
    step = relaunch.graphed(lambda y: (add(1.0, y), sizes)[1])
    assert [step(y)[0] for sizes[0] in (1, 1, 1, 2)] == [1, 1, 1, 2]


def test_a_tensor_that_keeps_being_replaced_is_never_kept_alive(machine):
    model, y = Plain(weight=machine.new(1)), machine.new()
    step = relaunch.graphed(lambda y: machine.axpy(1.0, model.weight, y))
    for value in range(2, 8):
        for _ in range(4):
            step(y)
        relaunch.synchronize(machine.device)
        old = weakref.ref(model.weight)
        model.weight = machine.new(value)
        assert old() is None and (value > 3 or step.stats().graphs == 0)
    assert machine.read(y) == 84


def test_a_graph_goes_when_the_program_drops_a_tensor_that_it_guards_by_address(machine):
    model, y = Plain(weight=machine.new(1)), machine.new()
    step = relaunch.graphed(lambda y: machine.axpy(1.0, model.weight, y), outputs="reuse")
    for value in range(2, 6):
        for _ in range(3):
            step(y)
        assert step.stats().graphs == 1
        relaunch.synchronize(machine.device)
        old = weakref.ref(model.weight)
        model.weight = machine.new(value)
        assert (old(), step.stats().graphs) == (None, 0)
    assert machine.read(y) == 30
    assert "model.weight changed in 4 of 12 calls" in step.explain()


@pytest.mark.parametrize(("guards", "graphs"), [(None, 1), (True, 0)])
def test_with_a_key_the_graph_may_stay_but_the_tensor_goes(cpu, guards, graphs):
    model, y = Plain(weight=np.ones(1)), np.zeros(1)
    step = relaunch.graphed(lambda: cpu.axpy(1.0, model.weight, y), key=lambda: 0, guards=guards)
    step.precapture()
    old = weakref.ref(model.weight)
    model.weight = np.full(1, 5.0)
    assert (old(), step.stats().graphs) == (None, graphs)
    step()
    assert y[0] == 6


def test_a_view_of_a_guarded_array_does_not_pin_it(cpu):
    model, y = Plain(weight=np.ones(4)), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu.axpy(1.0, model.weight[2:], y))
    for _ in range(3):
        step(y)
    old = weakref.ref(model.weight)
    del model.weight
    assert (old(), step.stats().graphs) == (None, 0)


def test_a_queued_replay_keeps_a_guarded_tensor_that_is_dropped():
    blocker, model, y = sample_kernels.Blocker(), Plain(weight=np.ones(1)), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu_machine().axpy(1.0, model.weight, y))
    with relaunch.Stream("cpu") as stream, relaunch.use_stream(stream):
        step(y), step(y)
        blocker.launch()
        step(y)
        old = weakref.ref(model.weight)
        del model.weight
        assert old() is not None
        blocker.release()
        stream.synchronize()
    assert (y[0], step.stats().replays) == (3, 1)


def test_an_object_that_gets_a_dead_ones_address_is_not_mistaken_for_it():
    holder, y = Plain(), np.zeros(1)
    rates = weakref.WeakKeyDictionary()
    step = relaunch.graphed(lambda y: add(rates[holder.token], y))
    for rate in range(20):
        holder.token = None
        holder.token = Plain()
        rates[holder.token] = float(rate)
        for _ in range(3):
            step(y)
    assert y[0] == 3 * sum(range(20))


def test_guards_do_not_keep_a_function_that_refers_to_itself_alive():
    def make():
        y, marker = np.zeros(1), Plain(rate=1.0)
        step = relaunch.graphed(lambda: add(marker.rate + (step is None), y))
        for _ in range(3):
            step()
        assert step.stats().replays == 1
        return weakref.ref(marker)

    marker = make()
    gc.collect()
    assert marker() is None


@pytest.mark.parametrize("options", [{}, {"strict": True}])
def test_a_copied_argument_that_is_also_reached_through_a_guard_is_not_copied(cpu, options):
    state = SimpleNamespace(values=np.ones(1))

    @relaunch.graphed(copy=("x",), **options)
    def step(x):
        cpu.axpy(1.0, x, state.values)
        cpu.axpy(1.0, x, state.values)

    for call in range(1, 5):
        step(state.values[:])
        assert state.values[0] == 4**call
    assert step.stats().replays == 2
    for _ in range(4):
        step(np.ones(1))
    assert (state.values[0], step.stats().replays) == (264, 5)
    state.values = np.ones(1)
    step(state.values[:])
    assert state.values[0] == 4
