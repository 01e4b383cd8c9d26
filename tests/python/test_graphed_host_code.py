"""Host code is not replayed: a function that has some runs eagerly, and is right."""

import array
import ctypes
import itertools
import threading
import warnings

import numba
import numpy as np
import pytest
from machines import cpu_machine, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

ONE = np.ones(1)


def axpy(a, x, y):
    cpu_machine().axpy(a, x, y)


@numba.njit
def halve(y):
    y[0] /= 2


def launches_nothing(x, y):
    return x + y


def scales_an_argument(x, y):
    axpy(1.0, x, y)
    y *= 0.5


def assigns_an_element(x, y):
    y[0] = 0  # what is there already, at first
    axpy(1.0, x, y)


def fills_an_argument(x, y):
    y.fill(0)
    axpy(1.0, x, y)


def copies_into_an_argument(x, y):
    np.copyto(y, x)
    axpy(1.0, x, y)


def writes_through_a_memoryview(x, y):
    memoryview(y)[0] = 0
    axpy(1.0, x, y)


def writes_through_flat(x, y):
    y.flat[0] = 0
    axpy(1.0, x, y)


def clips_in_place(x, y):
    axpy(1.0, x, y)
    np.minimum(y, 9, out=y)  # changes nothing, at first


def computes_an_input(x, y):
    axpy(1.0, x * 2, y)


def copies_an_input(x, y):
    axpy(1.0, x.copy(), y)


def converts_an_input(x, y):
    axpy(1.0, np.array(x), y)


def gathers_an_input(x, y):
    axpy(1.0, x[[0]], y)


def accumulates_into_zeros(x, y):
    total = np.zeros(1)
    axpy(1.0, x, total)
    axpy(1.0, total, y)


def reads_a_scalar(x, y):
    axpy(x[0], ONE, y)


def iterates(x, y):
    axpy(sum(x), ONE, y)


def reads_through_flat(x, y):
    axpy(x.flat[0], ONE, y)


def lists(x, y):
    axpy(x.tolist()[0], ONE, y)


def reduces(x, y):
    axpy(float(np.dot(x, x)), ONE, y)


def reads_a_copy(x, y):
    axpy(float(np.array(x)[0]), ONE, y)


def branches(x, y):
    axpy(1.0 if x > 3 else 2.0, ONE, y)


def makes_the_result(x, y):
    axpy(1.0, x, y)
    return y + 1


def returns_a_number(x, y):
    axpy(1.0, x, y)
    return x.sum()


def returns_a_copy(x, y):
    axpy(1.0, x, y)
    return np.array(y)


def calls_numba(x, y):
    axpy(1.0, x, y)
    halve(y)


def reads_a_tensor_of_ours(x, y):
    axpy(float(relaunch.from_dlpack(x).numpy()[0]), ONE, y)


def calls_native_code(x, y):
    axpy(1.0, ONE, y)
    native = ctypes.CDLL(cpu_machine().kernels._path).axpy
    native(ctypes.c_double(1), x.ctypes, y.ctypes)


def sets_the_real_part(x, y):
    y.real = 0
    axpy(1.0, x, y)


def reads_a_scalar_copy(x, y):
    axpy(float(np.array(x.reshape(()))), ONE, y)


def searches(x, y):
    axpy(1.0 if 3.0 in x else 2.0, ONE, y)


HOST_CODE = [
    *(calls_native_code, sets_the_real_part, reads_a_scalar_copy, searches),
    *(launches_nothing, scales_an_argument, assigns_an_element, fills_an_argument),
    *(copies_into_an_argument, writes_through_a_memoryview, writes_through_flat, clips_in_place),
    *(computes_an_input, copies_an_input, converts_an_input, gathers_an_input),
    *(accumulates_into_zeros, reads_a_scalar, iterates, reads_through_flat, lists, reduces),
    *(reads_a_copy, branches, makes_the_result, returns_a_number, returns_a_copy, calls_numba),
    reads_a_tensor_of_ours,
]


def history(function, new=lambda: np.zeros(1)):
    x, y = new(), new()
    # The warm-up and the capture see the same values, so comparing them shows nothing.
    return [(str(function(x, y)), y[0]) for x[0] in [0, 0, 0, *range(30)]]


@pytest.mark.parametrize("function", HOST_CODE)
def test_every_call_is_right(function):
    step = relaunch.graphed(function)
    with warns(function.__name__):
        assert history(step) == history(function)
    assert step.stats().replays == 0


class Inheriting(np.ndarray):
    pass


class Overriding(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(index)

    def __setitem__(self, index, value):
        super().__setitem__(index, value)


OTHER_ARRAYS = {
    "subclass": lambda: np.zeros(1).view(Inheriting),
    "overriding subclass": lambda: np.zeros(1).view(Overriding),
    "array": lambda: array.array("d", [0]),
    "memoryview": lambda: memoryview(bytearray(8)).cast("d"),
    "ctypes": lambda: (ctypes.c_double * 1)(),
}


@pytest.mark.parametrize("kind", OTHER_ARRAYS)
@pytest.mark.parametrize(
    "function", [assigns_an_element, reads_a_scalar, iterates, searches, reduces]
)
def test_host_code_is_seen_on_other_kinds_of_array(function, kind):
    new = OTHER_ARRAYS[kind]
    with warns(function.__name__):
        assert history(relaunch.graphed(function), new) == history(function, new)


@pytest.mark.parametrize("kind", OTHER_ARRAYS)
def test_other_kinds_of_array_replay(kind):
    def plain(x, y):
        axpy(float(len(x)), x, y)

    step = relaunch.graphed(plain)
    assert history(step, OTHER_ARRAYS[kind]) == history(plain)
    assert step.stats().eager == 1


def test_the_warning_names_the_argument_and_the_callers_line_once():
    step, x, y = relaunch.graphed(scales_an_argument), np.ones(1), np.zeros(1)
    with warns("argument 'y'.*relaunch.kernel") as caught:
        for _ in range(100):
            step(x, y)
    assert [warning.filename for warning in caught] == [__file__]


def test_looking_at_shapes_and_making_views_is_not_host_code():
    @relaunch.graphed
    def step(x, y):
        assert x.dtype == np.float64 and np.shape(x) == (2, 2) and np.ndim(y) == 1
        scratch = np.empty_like(y)
        relaunch.from_dlpack(scratch).fill_(0)
        axpy(float(np.sqrt(x.size)), x.reshape(-1)[1:], scratch)
        axpy(1.0, scratch, np.asarray(y)[None])

    x, y = np.ones((2, 2)), np.zeros(1)
    for _ in range(5):
        step(x, y)
    assert (y[0], step.stats().replays) == (10, 3)


def test_a_table_that_the_warm_up_fills_is_not_host_code():
    class Model:
        table = None

    @relaunch.graphed
    def step(model, y):
        if model.table is None:
            model.table = np.arange(1.0, 4.0) * 2
        axpy(1.0, model.table, y)

    model, y = Model(), np.zeros(1)
    for _ in range(5):
        step(model, y)
    assert (y[0], step.stats().replays) == (10, 3)


def test_a_scalar_from_a_counter_is_refused(machine):
    x, y, counter = machine.new(1), machine.new(), itertools.count()
    step = relaunch.graphed(lambda y: machine.axpy(next(counter), x, y), guards=False)
    with warns(r"launch 1 \(axpy\), argument 1"):
        for _ in range(10):
            step(y)
    assert step.stats().replays == 0


def test_a_counter_on_an_object_argument_is_refused_at_warm_up_by_name(machine):
    class Part:
        pass

    cache = Part()
    cache.layers = [Part()]
    cache.layers[0].length = 0

    @relaunch.graphed
    def step(cache, x, y):
        cache.layers[0].length += 1
        machine.axpy(1.0, x, y)

    x, y = machine.new(1), machine.new()
    with warns(r"cache.layers\[0\].length from 0 to 1"):
        step(cache, x, y)
    for _ in range(29):
        step(cache, x, y)
    assert (cache.layers[0].length, machine.read(y), step.stats().replays) == (30, 30, 0)


def test_swapping_an_objects_buffers_is_refused(machine):
    class State:
        def __init__(self):
            self.old, self.new = machine.new(1), machine.new(1)

        def advance(self):
            machine.axpy(1.0, self.old, self.new)
            self.old, self.new = self.new, self.old

    state = State()
    step = relaunch.graphed(State.advance, device=machine.device)
    with warns("advance"):
        for _ in range(10):
            step(state)
    assert (machine.read(state.old), step.stats().replays) == (144, 0)


@pytest.mark.parametrize("first", ["__call__", "precapture"])
@pytest.mark.parametrize("slots", [("state", "history"), ("__dict__",)])
def test_state_that_is_replaced_by_a_new_tensor_stays_right(machine, first, slots):
    model = type("Model", (), {"__slots__": slots})()
    model.state, model.history = None, []

    @relaunch.graphed
    def step(model, x):
        state = machine.new()
        machine.axpy(2.0, x if model.state is None else model.state[0], state)
        model.state = (state,)
        model.history.append(state)

    x = machine.new(1)
    with warns("step"):
        getattr(step, first)(model, x)
        for _ in range(9):
            step(model, x)
    assert [machine.read(each) for each in model.history] == [2**i for i in range(1, 11)]


def test_appending_to_a_list_argument_is_refused(cpu):
    x, y = cpu.new(1), cpu.new()
    step = relaunch.graphed(lambda log: log.append(cpu.axpy(1.0, x, y)))
    logs = [[] for _ in range(5)]
    with warns(r"changed log\[0\]"):
        for log in logs:
            step(log)
    assert logs == [[None]] * 5


def test_a_launcher_that_we_cannot_see_is_captured_on_cuda(gpu):
    x, y = gpu.new(1), gpu.new()
    launch = ctypes.CDLL(gpu.kernels._path).axpy
    launch.argtypes = [ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p]
    step = relaunch.graphed(lambda x, y: (launch(1.0, x.data_ptr(), y.data_ptr()), None)[1])
    for _ in range(5):
        step(x, y)
    assert (gpu.read(y), step.stats().replays) == (5, 3)


def test_numpy_on_other_threads_neither_refuses_a_capture_nor_is_changed():
    sums = []

    @relaunch.graphed(guards=False)  # Guards would refuse it for starting a thread.
    def step(x, y):
        other = threading.Thread(target=lambda: sums.append((np.arange(4) * 2).sum()))
        other.start()
        other.join()
        axpy(1.0, x, y)

    x, y = np.ones(1), np.zeros(1)
    for _ in range(4):
        step(x, y)
    assert (sums, step.stats().replays) == ([12, 12], 2)


def test_numpy_is_as_it_was_after_a_function_that_raises():
    handler = np._core.multiarray.get_handler_name()
    with warnings.catch_warnings(), pytest.raises(IndexError):
        warnings.simplefilter("ignore")
        relaunch.graphed(lambda x: x[5])(np.ones(1))
    assert np._core.multiarray.get_handler_name() == handler
    assert type(np.add).__flags__ & 1 << 11  # called by vectorcall again
