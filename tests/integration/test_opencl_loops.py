"""while_loop and cond on PyOpenCL's arrays."""

import numpy as np
import pyopencl.array as cla
import pytest
from opencl_support import add, full, holds, kernel, queue, warnings_are_errors
from pyopencl.tools import ImmediateAllocator, MemoryPool

import relaunch
from relaunch import cond, while_loop

pytestmark = warnings_are_errors


def numbers(*values, allocator=None):
    return cla.to_device(queue(), np.array(values, np.int32), allocator=allocator)


def count_down(left, x):
    """The flag is at an offset in its buffer."""

    def body():
        add(queue(), x.data)
        left.__isub__(1)

    while_loop(left[1:], body)


@pytest.mark.parametrize("first", [(0, 0), (0, 3), (3, 0), (2, 2)])
@pytest.mark.parametrize("check", [None, 2])
def test_a_loop_takes_effect_once_whatever_its_first_calls_reach(first, check):
    left, x, total = numbers(0, 0), full(0), 0
    step = relaunch.graphed(count_down, check=check)
    for times in (*first, 4, 0, 1):
        left.set(np.array([9, times], np.int32))
        step(left, x)
        total += times
        assert holds(x, total)
    assert step.stats().replays == 3


def test_the_flag_and_the_arrays_of_a_loop_may_move():
    step = relaunch.graphed(count_down)
    calls = [(numbers(9, times), full(0), times) for times in range(10)]
    for left, x, times in calls:
        step(left, x)
        assert holds(x, times)
    assert step.stats().replays >= 6


def test_a_body_and_its_limit_take_dynamic_scalars():
    always, x, total = numbers(1), full(0), 0

    def body(x, amount):
        kernel("add")(queue(), x.shape, None, x.data, amount * np.float32(2))

    @relaunch.graphed(dynamic=("amount", "times"))
    def step(x, amount, times):
        while_loop(always, lambda: body(x, amount), times)

    for amount, times in enumerate((3, 3, 0, 1, 5, 2)):
        step(x, np.float32(amount), times)
        total += 2 * amount * times
        assert holds(x, total)
    assert step.stats().replays == 4


@pytest.mark.parametrize("pooled", [False, True])
def test_a_branch_takes_a_flag_that_the_call_computes(pooled):
    pool = MemoryPool(ImmediateAllocator(queue())) if pooled else None

    def step(mode, x):
        cond(mode - 1, lambda: x.__iadd__(x * 0 + 1), lambda: x.__imul__(2))

    graphed, mode = relaunch.graphed(step), numbers(0, allocator=pool)
    x, y = full(1, pool), full(1, pool)
    for value in (0, 0, 1, 0, 1, 1):
        mode.fill(value)
        step(mode, x), graphed(mode, y)
        assert holds(y, x.get()[0])
    assert holds(y, 28) and graphed.stats().replays == 4


def test_a_branch_that_reads_on_the_host_is_refused_and_not_run():
    x, seen = full(0), []

    @relaunch.graphed
    def step(flag, x):
        x += 1
        cond(flag, lambda: seen.append(x.__iadd__(100).get()))
        x += 1

    flag = numbers(0)
    with pytest.warns(relaunch.GraphWarning, match="clEnqueueReadBuffer"):
        for _ in range(4):
            step(flag, x)
    assert holds(x, 8) and not seen
