"""On OpenCL, one graph serves calls whose arrays are new and whose scalars change."""

import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from opencl_support import SOURCE, N, array, context, full, holds, kernel, queue, same_bits
from opencl_support import warnings_are_errors as pytestmark  # noqa: F401
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import relaunch

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/runge_kutta/main.py"


def blend(x):
    out = 2 * x + x * x
    out[:8].fill(1)
    return out - x.copy()


@pytest.mark.parametrize("is_pooled", [False, True])
def test_new_arrays_share_one_graph_and_each_result_is_new(is_pooled):
    pool = MemoryPool(ImmediateAllocator(queue())) if is_pooled else None
    step, inputs = relaunch.graphed(blend), [array(seed, allocator=pool) for seed in range(10)]
    results = [step(x) for x in inputs]
    assert all(same_bits(result, blend(x)) for result, x in zip(results, inputs, strict=True))
    assert (step.stats().graphs, step.stats().replays) == (1, 8)


def test_a_result_may_be_the_next_input_on_an_object():
    state = types.SimpleNamespace(u=full(0))
    step = relaunch.graphed(lambda queue: state.u + 1)
    for _ in range(30):
        state.u = step(queue())
    assert holds(state.u, 30) and step.stats().replays >= 24


def test_parts_of_one_buffer_keep_their_offsets_and_overlaps():
    def shift(x, y):
        y += x

    def program(step):
        wholes = [array(seed) for seed in range(12)]
        for index, whole in enumerate(wholes):
            step(whole[:8], (whole if index % 3 else wholes[0])[8 + 8 * (index % 2) :][:8])
        return wholes

    assert all(map(same_bits, program(relaunch.graphed(shift)), program(shift)))


def test_a_sub_buffer_made_in_the_function_is_of_this_calls_array():
    def add_to_half(x):
        kernel("add")(x.queue, (N // 2,), None, x.data[2 * N :], np.float32(1))

    step, inputs = relaunch.graphed(add_to_half), [full(0) for _ in range(4)]
    for x in inputs * 3:
        step(x)
    assert all(x.get().tolist() == [0] * (N // 2) + [3] * (N // 2) for x in inputs)


def called(t, x):
    kernel("add")(x.queue, (N,), None, x.data, t / 2 + 1)


def set_one_by_one(t, x):
    add = kernel("add")
    for amount in (t / 2, np.float32(1)):
        add.set_arg(0, x.data)
        add.set_arg(1, amount)
        cl.enqueue_nd_range_kernel(x.queue, add, (N,), None)


def with_dtypes():
    add = cl.Kernel(cl.Program(context(), SOURCE).build(), "add")
    add.set_scalar_arg_dtypes([None, np.float32])
    return lambda t, x: (add(x.queue, (N,), None, x.data, t / 2 + 1), None)[1]


def elementwise():
    add = ElementwiseKernel(context(), "float *x, float a", "x[i] += a")
    return lambda t, x: (add(x, t / 2 + 1), None)[1]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: called, np.float32),
        (lambda: set_one_by_one, np.float32),
        (with_dtypes, float),
        (elementwise, int),
    ],
)
def test_a_kernel_takes_a_dynamic_scalar(make, kind):
    step, x = relaunch.graphed(make(), dynamic=("t",)), full(0)
    for index in range(20):
        step(kind(index), x)
    assert holds(x, 115) and step.stats().replays == 18


def test_the_same_value_as_a_constant_is_not_taken_for_the_scalar():
    def step(t, x):
        kernel("add")(x.queue, (N,), None, x.data, t)
        kernel("add")(x.queue, (N,), None, x.data, np.float32(1))

    step, x = relaunch.graphed(step, dynamic=("t",)), full(0)
    for value in (1, 1, 1, 10, 100):
        step(np.float32(value), x)
    assert holds(x, 118) and step.stats().replays == 3


def test_an_arrays_own_arithmetic_gets_the_number_and_says_so():
    step, x = relaunch.graphed(lambda t, x: x * t + t * x, dynamic=("t",)), array(0)
    with pytest.warns(relaunch.GraphWarning, match="'t' is dynamic"):
        results = [step(float(index % 2), x) for index in range(8)]
    assert all(same_bits(each, 2 * (index % 2) * x) for index, each in enumerate(results))
    assert isinstance(results[-1], cla.Array) and step.stats().graphs == 2


@pytest.mark.parametrize("options", [[], ["--opencl"]], ids=["CPU", "OpenCL"])
def test_the_runge_kutta_example_replays_equals_eager_and_is_accurate(options):
    command = [sys.executable, EXAMPLE, "--cells=32", "--steps=200", *options]
    output = subprocess.check_output(command, text=True)
    assert "198 replayed" in output and " 0 cells differ" in output
    assert float(output.split("the error is ")[1].split(";")[0]) < 1e-3
