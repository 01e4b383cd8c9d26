"""With `dynamic=`, one graph serves calls whose numbers differ."""

import copy
import ctypes
import decimal
import fractions
import json
import math
import pickle
import struct
import types

import numpy as np
import pytest
from argument_helpers import arrays, kernels, same_as_plain
from machines import quietly, warns
from sample_kernels import Blocker

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")
k = kernels()


def sweep(function, values):
    """A program that adds `function(t)` to an array for each value, and notes each sum."""

    def program(wrap):
        y, seen = np.zeros(1), []
        step = wrap(lambda t, y: k.add(function(t), y))
        for value in values:
            step(value, y)
            seen.append(y[0])
        return seen

    return program


ARITHMETIC = {
    "itself": lambda t: +t,
    "both sides": lambda t: 2 * (t + 0.5) / 3 - (1 - t) * -t,
    "integers": lambda t: (t + 1) * 3 - t,
    "a quotient": lambda t: 7 / (t + 1),
    "NumPy's scalars": lambda t: np.float32(0.1) * t + t * np.float64(3),
    "ufuncs": lambda t: np.negative(np.divide(np.add(t, 1), 3)),
    "sum": lambda t: sum([t, t, 1]),
    "its type": lambda t: t + (1 if isinstance(t, float) else 2),
}


@pytest.mark.parametrize("kind", [float, int, np.float64, np.float32, np.int32])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_is_replayed_as_the_numbers_own_type_does_it(name, kind):
    values = [kind(1.37 * index) for index in range(12)]
    step = same_as_plain(sweep(ARITHMETIC[name], values), dynamic=("t",))
    assert (step.stats().graphs, step.stats().replays) == (1, 10)


LOOKS = {
    "a comparison": lambda t: 1.0 if t > 2 else -1.0,
    "a test": lambda t: 1.0 if t else -1.0,
    "math": math.sin,
    "a ufunc": np.sin,
    "a power": lambda t: t**2,
    "a remainder": lambda t: t % 2,
    "rounding": lambda t: round(t) + math.floor(t) + math.ceil(t) + math.trunc(t) + int(t),
    "abs and max": lambda t: abs(t - 2) + max(t, 1.5),
    "text": lambda t: float(f"{t:.1f}") + len(str(t)) + len(repr(t)),
    "a key": lambda t: {0.0: 3, 1.5: 4}.get(t, 5),
    "an array": lambda t: float(np.float32(t)),
    "an attribute": lambda t: t.real + t.is_integer(),
    "type": lambda t: t if type(t) is float else 0.0,
    "a copy": lambda t: copy.deepcopy(t) + pickle.loads(pickle.dumps(t)),
    "json": lambda t: json.loads(json.dumps({"t": t}))["t"],
    "struct": lambda t: struct.unpack("d", struct.pack("d", t))[0],
    "fractions": lambda t: float(fractions.Fraction(t)) + float(decimal.Decimal(t)),
    "ctypes": lambda t: ctypes.c_double(t).value,
    "complex": lambda t: (t * 1j).imag + complex(t).real,
}


@quietly
@pytest.mark.parametrize("name", LOOKS)
def test_any_other_use_gets_the_number_and_puts_it_in_the_key(name):
    values = [0.75 * index for index in range(6)] * 4
    step = same_as_plain(sweep(LOOKS[name], values), dynamic=("t",))
    assert step.stats().graphs == 6, step.explain()


def test_the_warning_names_the_scalar_and_the_line_that_looked_at_it():
    def step(dt, time, y):
        k.add(dt, y)
        k.add(1.0 if time + dt > 5 else 0.0, y)

    line = step.__code__.co_firstlineno + 2
    with warns(f"'time' is dynamic.*a comparison.*test_dynamic_scalars.py:{line}") as caught:
        relaunch.graphed(step, dynamic="time")(0.1, 0.0, np.zeros(1))
    assert caught[0].message.reason is relaunch.Reason.VALUE_NEEDED


@quietly
def test_a_look_at_one_scalar_leaves_the_others_dynamic():
    def program(wrap):
        y, step = np.zeros(1), wrap(lambda n, t, y: k.add(t if n % 2 else -t / 3, y))
        for index in range(30):
            step(index % 2, 0.1 * index, y)
        return y

    stats = same_as_plain(program, dynamic=("n", "t")).stats()
    assert stats.graphs == 2 and stats.replays >= 24


def test_a_scalar_that_is_not_declared_is_named_in_the_warning():
    y, step = np.zeros(1), relaunch.graphed(lambda time, y: k.add(time, y), max_graphs=16)
    with warns("'time'.*dynamic="):
        for index in range(100):
            step(0.1 * index, y)


def test_an_unknown_name_is_an_error_when_the_function_is_wrapped():
    with pytest.raises(ValueError, match=r"dynamic= names 'tt', and the parameters are \['t'\]"):
        relaunch.graphed(lambda t: None, dynamic=("tt",))


def test_a_scalar_may_be_given_by_keyword_or_left_out_or_be_none():
    def program(wrap):
        y = np.zeros(1)
        step = wrap(lambda y, a=1.0, *, b=None: k.add(a if b is None else a * b, y))
        for index in range(8):
            step(y, 0.5 * index, b=index), step(y, b=None, a=-index), step(y, b=index / 3)
        return y

    assert same_as_plain(program, dynamic=("b", "a")).stats().replays == 18


def test_a_method_takes_dynamic_scalars():
    class Clock:
        @relaunch.graphed(dynamic=("t",))
        def step(self, t, y):
            k.add(t, y)

    clock, y = Clock(), np.zeros(1)
    for index in range(10):
        clock.step(index, y)
    assert y[0] == 45 and clock.step.stats().replays == 8


@pytest.mark.parametrize("kind", [float, int, np.float32, np.uint8])
def test_a_returned_scalar_is_the_plain_number(kind):
    y = np.zeros(1)
    step = relaunch.graphed(lambda t: (k.add(t, y), {"now": t, "next": t + t})[1], dynamic=("t",))
    for value in map(kind, range(6)):
        result = step(value)
        assert result == {"now": value, "next": 2 * value}
        assert {type(each) for each in result.values()} == {kind}
    assert step.stats().replays == 4


@quietly
def test_a_stored_scalar_is_the_plain_number():
    state, y = types.SimpleNamespace(t=0.0, log=[]), np.zeros(1)

    def step(t):
        k.add(t, y)
        state.t = t + 1
        state.log.append(t)

    step = relaunch.graphed(step, dynamic=("t",))
    for value in map(float, range(8)):
        step(value)
        assert type(state.t) is float and state.t == value + 1
    assert json.dumps(state.log) == json.dumps(list(map(float, range(8)))) and y[0] == 28


def test_a_graph_break_gets_this_calls_number():
    def program(wrap):
        log, y = [], np.zeros(1)
        note = relaunch.eager(lambda t, more: log.append((type(t), t > 3, more["late"])))
        step = wrap(lambda t: (k.add(t, y), note(t, {"late": t + 1}), k.add(t, y))[0])
        for index in range(8):
            step(0.75 * index)
        return log, y

    assert same_as_plain(program, dynamic=("t",)).stats().replays == 6


@quietly
def test_a_scalar_that_a_break_finds_in_a_closure_is_in_the_key():
    def program(wrap):
        log, y = [], np.zeros(1)
        step = wrap(lambda t: (k.add(t, y), relaunch.eager(lambda: log.append(t))())[0])
        for index in range(12):
            step(float(index % 3))
        return log, y

    assert same_as_plain(program, dynamic=("t",)).stats().graphs == 3


def test_a_value_out_of_range_is_refused_before_anything_runs():
    y = np.zeros(1)
    step = relaunch.graphed(lambda n: (k.add(1000.0, y), k.add_byte(n + 1, y))[1], dynamic=("n",))
    for n in range(3):
        step(n)
    with pytest.raises(Exception) as eager:
        k.add_byte(128, np.zeros(1))
    with pytest.raises(eager.type, match=r"add_byte: argument 1 is 128, out of range"):
        step(127)
    step(126)
    assert y[0] == 4000 + 1 + 2 + 3 + 127


@quietly
def test_arithmetic_with_no_plain_result_is_left_to_python():
    y = np.zeros(1)
    step = relaunch.graphed(lambda n: k.add(n * n / (n - 5), y), dynamic=("n",))
    for n in (1, 2, 3, 1 << 40, 1 << 70, 4):
        y[0] = 0
        step(n)
        assert y[0] == n * n / (n - 5)
    with pytest.raises(ZeroDivisionError):
        step(5)
    assert step.stats().replays == 2


def test_a_length_may_be_dynamic_while_tensors_move():
    def program(wrap):
        y, step = np.zeros(20), wrap(lambda n, x, y: k.axpy(n, 1.0, x, y))
        for n, x in enumerate(arrays(20, 20)):
            step(n, x, y)
        return y

    assert same_as_plain(program, dynamic=("n",)).stats().replays == 18


def test_a_graphed_function_may_pass_its_scalar_to_another():
    def program(wrap):
        y, inner = np.zeros(1), wrap(lambda t, y: k.add_float(t / 3, y))
        outer = wrap(lambda t: (inner(t + 1, y), inner(2.0, y))[1])
        for index in range(10):
            outer(0.1 * index)
        return y

    assert same_as_plain(program, dynamic=("t",)).stats().replays == 8


def test_a_numba_kernel_takes_a_dynamic_scalar():
    numba = pytest.importorskip("numba")

    @relaunch.kernel
    @numba.njit
    def add(pair, y):
        y[0] += pair[0] * pair[1]

    def program(wrap):
        y, step = np.zeros(1), wrap(lambda t, n, y: add((t / 2, n), y))
        for index in range(10):
            step(0.1 * index, index, y)
        return y

    assert same_as_plain(program, dynamic=("t", "n")).stats().replays == 8


def test_check_mode_takes_another_value_for_no_difference():
    step = same_as_plain(sweep(lambda t: t / 7, range(12)), dynamic=("t",), check=2)
    assert step.stats().checks == 5 and step.stats().mismatches == 0


def test_queued_replays_keep_their_own_values():
    y, blocker = np.zeros(1), Blocker()
    step = relaunch.graphed(lambda t: k.add(t, y), dynamic=("t",))
    with relaunch.Stream("cpu") as stream, relaunch.use_stream(stream):
        step(0), step(0)
        blocker.launch()
        for index in range(50):
            step(index)
        blocker.release()
        stream.synchronize()
    assert y[0] == sum(range(50)) and step.stats().replays == 50


@quietly
@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_cuda_launcher_gets_an_element_for_a_pointer(gpu, is_sealed):
    y = gpu.new()
    step = relaunch.graphed(lambda t, y: gpu.axpy(2.0, t + 0.5, y), dynamic=("t",))
    if is_sealed:
        step.seal()
    for index in range(20):
        step(float(index), y)
    assert gpu.read(y) == 400 and step.stats().replays == (0 if is_sealed else 18)


@quietly
def test_a_cuda_launcher_that_takes_the_value_puts_it_in_the_key(gpu):
    x, y = gpu.new(1.0), gpu.new()
    step = relaunch.graphed(lambda t, y: gpu.axpy(t, x, y), dynamic=("t",))
    for index in range(12):
        step(float(index % 3), y)
    assert gpu.read(y) == 12 and step.stats().graphs == 3
