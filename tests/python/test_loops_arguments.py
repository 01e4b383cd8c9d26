"""Loops and branches in graphs that take tensors which move, and dynamic scalars."""

import math

import numpy as np
import pytest
from machines import quietly, warns

import relaunch
from relaunch import cond, while_loop

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

KERNELS = """
void halve(double *x, int32_t *flag) { *x /= 2, *flag = *x > 1; }
void add_byte(uint8_t amount, double *x) { *x += amount; }
"""


@pytest.fixture(scope="module")
def k():
    return relaunch.compile(KERNELS)


@pytest.fixture(params=[False, True], ids=["default stream", "worker"])
def cpu_stream(request):
    with (
        relaunch.Stream("cpu") as stream,
        relaunch.use_raw_stream("cpu", stream.handle * request.param),
    ):
        yield


def always(machine):
    return relaunch.empty((1,), "bool", machine.device).fill_(1)


@pytest.mark.usefixtures("cpu_stream")
def test_the_flag_and_the_tensors_of_a_loop_may_move(k):
    shrink = relaunch.graphed(lambda x, flag: while_loop(flag, lambda: k.halve(x, flag)))
    calls = [(np.array([1.5 * 2**i]), np.array([i % 3], np.int32)) for i in range(12)]
    for x, flag in calls:
        shrink(x, flag)
    relaunch.synchronize("cpu")
    assert [x[0] for x, _ in calls] == [0.75 if i % 3 else 1.5 * 2**i for i in range(12)]
    assert shrink.stats().replays >= 8


@pytest.mark.usefixtures("cpu_stream")
def test_a_loop_may_work_in_its_results(k):
    @relaunch.graphed
    def shrunk(x):
        y, flag = relaunch.empty((1,), "float64").copy_(x), relaunch.empty((1,), "int32").fill_(1)
        while_loop(flag, lambda: k.halve(y, flag), 3)
        return y, flag

    inputs = [np.array([2.0**i]) for i in range(1, 11)]
    results = [shrunk(x) for x in inputs]
    values = [(y.numpy()[0], flag.numpy()[0]) for y, flag in results]
    assert values == [(2.0 ** max(i - 3, 0), i > 3) for i in range(1, 11)]
    assert shrunk.stats().replays >= 6


@pytest.mark.parametrize("first", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_a_limit_and_the_scalars_of_a_body_may_be_dynamic(machine, first):
    flag, one, y = always(machine), machine.new(1), machine.new()

    @relaunch.graphed(dynamic=("amount", "times"))
    def add(y, amount, times):
        # A launcher takes a dynamic scalar by pointer, and a CPU kernel by value.
        if machine.device.type == "cuda":
            while_loop(flag, lambda: machine.axpy(1.0, amount * 2, y), times + 1)
        else:
            while_loop(flag, lambda: machine.axpy(amount * 2, one, y), times + 1)

    for amount, times in enumerate((*first, 5, -1, 2)):
        add(y.fill_(0), float(amount), times)
        assert machine.read(y) == 2 * amount * (times + 1)
    assert add.stats().replays == 3
    with pytest.raises(ValueError, match="max_iterations must not be negative, and is -4"):
        add(y, 1.0, -5)


def test_a_look_in_a_branch_that_is_not_taken_puts_the_value_in_the_key(cpu):
    flag, one, y = always(cpu).fill_(0), cpu.new(1), cpu.new()
    add = relaunch.graphed(
        lambda y, t: cond(flag, lambda: cpu.axpy(math.sqrt(t), one, y)), dynamic=("t",)
    )
    with warns("its value is needed"):
        for _ in range(5):
            add(y, 4.0)
        flag.fill_(1)
        add(y, 9.0)
    assert cpu.read(y) == 3


@quietly
def test_only_a_launch_that_is_reached_refuses_its_scalar(k):
    flag, x = np.zeros(1, bool), np.zeros(1)
    add = relaunch.graphed(lambda x, n: cond(flag, lambda: k.add_byte(n, x)), dynamic=("n",))
    for n in (1, 2, 3, 300, 300, 300):
        add(x, n)
    flag[0] = True
    add(x, 5)
    with pytest.raises(ValueError, match="out of range"):
        add(x, 300)
    assert (x[0], add.stats().replays) == (5, 2)
