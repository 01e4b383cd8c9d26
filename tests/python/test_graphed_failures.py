"""Captures that go wrong, and captures inside captures."""

import contextlib
import ctypes
import gc
import weakref

import pytest
from machines import quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def capturing(device):
    library = ctypes.CDLL(relaunch._core._library_path())
    answer = ctypes.c_int32()
    stream = ctypes.c_void_p(relaunch.get_raw_stream(device))
    kind, index = relaunch.device(device).__dlpack_device__()
    packed = ctypes.c_uint64(index << 32 | kind)
    assert library.rln_stream_is_capturing(packed, stream, ctypes.byref(answer)) == 0
    return bool(answer.value)


@quietly
def test_n_calls_add_n_through_every_state(machine):
    x, ys, refuses = machine.new(1), [machine.new() for _ in range(3)], False

    @relaunch.graphed(max_graphs=2, key=id)
    def step(y):
        machine.axpy(1.0, x, y)
        if refuses:
            relaunch.synchronize(machine.device)

    order = [0] * 20 + [1] * 20 + [2] * 20 + [0, 1, 2] * 10 + [0] * 40
    for count, index in enumerate(order):
        refuses = 40 <= count < 45
        step(ys[index])
    stats = step.stats()
    assert [machine.read(y) for y in ys] == [order.count(index) for index in range(3)]
    assert stats.calls == len(order) and stats.evictions and stats.failures and stats.replays


@quietly
def test_a_function_that_raises_gives_its_own_error_and_leaves_nothing(machine):
    class Mine(Exception):
        pass

    x, y, fails = machine.new(1), machine.new(), False
    stream = relaunch.get_raw_stream(machine.device)

    @relaunch.graphed
    def step(y):
        machine.axpy(1.0, x, y)
        if fails:
            raise Mine("mine")

    for _ in range(100):
        step.clear()
        fails = False
        step(y)
        fails = True
        with pytest.raises(Mine, match="mine"):
            step(y)
        assert relaunch.get_raw_stream(machine.device) == stream and not capturing(machine.device)
    assert (machine.read(y), step.stats().graphs) == (200, 0)


@quietly
def test_a_thousand_failed_captures_leave_no_driver_object(gpu, standin):
    x, y = gpu.new(1), gpu.new()

    @relaunch.graphed
    def step(y):
        gpu.axpy(1.0, x, y)
        if standin.live("capture"):
            raise RuntimeError

    step.precapture(y)
    step.clear()
    before = standin.live()
    for _ in range(1000):
        step.precapture(y)
    step.clear()
    assert (step.stats().failures, gpu.read(y), standin.live()) == (1001, 1001, before)


@pytest.mark.parametrize("signal", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_ends_the_capture_and_is_not_retried(machine, signal):
    x, y, runs = machine.new(1), machine.new(), []

    @relaunch.graphed(guards=False)  # It counts its own runs.
    def step(y):
        runs.append(1)
        if len(runs) == 2:
            raise signal
        machine.axpy(1.0, x, y)

    step(y)
    with pytest.raises(signal):
        step(y)
    assert len(runs) == 2 and not capturing(machine.device)
    for _ in range(3):
        step(y)
    assert (machine.read(y), step.stats().replays) == (4, 2)


@quietly
@pytest.mark.parametrize(
    "call", ["cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiate", "cuGraphLaunch"]
)
def test_after_a_driver_failure_the_next_calls_work(gpu, standin, call):
    add, _ = gpu.adder()
    x, y, done = gpu.new(1), gpu.new(), 0
    call += "WithFlags" * (call == "cuGraphInstantiate")
    graphs = standin.live("graph"), standin.live("exec")
    standin.fail(call, 1, 2)
    for _ in range(12):
        with contextlib.suppress(relaunch.Error, MemoryError):
            add(1.0, x, y)
            done += 1
    assert standin.fail_fired() and done == 12 - (call == "cuGraphLaunch")
    assert gpu.read(y) == done and add.stats().replays
    add.clear()
    assert (standin.live("graph"), standin.live("exec")) == graphs


def test_a_function_that_synchronizes_is_right_and_seldom_retried(machine):
    x, y = machine.new(1), machine.new()

    @relaunch.graphed
    def step(y):
        machine.axpy(1.0, x, y)
        relaunch.synchronize(machine.device)

    with warns("synchroniz"):
        for _ in range(1000):
            step(y)
    assert machine.read(y) == 1000 and step.stats().failures <= 6
    assert "synchroniz" in step.explain()


def test_strict_raises_with_the_reason(machine):
    step = relaunch.graphed(lambda y: None, strict=True)
    y = machine.new()
    with pytest.raises(relaunch.NotReplayedError, match="strict.*(nothing|no )"):
        with contextlib.suppress(relaunch.GraphWarning):
            step(y)
        step(y)


def test_kernels_bound_to_the_callers_own_stream_are_captured(gpu):
    x, y = gpu.new(1), gpu.new()
    relaunch.synchronize(gpu.device)
    with relaunch.Stream(gpu.device) as stream, relaunch.use_stream(stream):
        step = relaunch.graphed(lambda y: gpu.kernels.axpy_on(stream.handle, 1.0, x, y))
        for _ in range(5):
            step(y)
        assert (gpu.read(y), step.stats().replays) == (5, 3)


def forking(machine, side, joins):
    x = machine.new(1)

    def step(y):
        machine.axpy(1.0, x, y)
        forked, ended = relaunch.Event(machine.device), relaunch.Event(machine.device)
        forked.record()
        with relaunch.use_stream(side):
            forked.wait()
            machine.axpy(1.0, x, y)
            ended.record()
        if joins:
            ended.wait()

    return relaunch.graphed(step)


def test_a_fork_that_joins_is_replayed(machine):
    with relaunch.Stream(machine.device) as side:
        step, y = forking(machine, side, joins=True), machine.new()
        for _ in range(5):
            step(y)
        assert (machine.read(y), step.stats().replays) == (10, 3)


def test_a_fork_that_never_joins_is_named_and_both_streams_go_on(machine):
    side = relaunch.Stream(machine.device)
    step, y = forking(machine, side, joins=False), machine.new()
    with warns("join"):
        for _ in range(5):
            step(y)
            side.synchronize()
    assert (machine.read(y), step.stats().replays) == (10, 0)


def test_a_cache_that_is_collected_inside_a_capture_is_destroyed_afterwards(machine):
    x, y = machine.new(1), machine.new()
    victims = [machine.adder()[0] for _ in range(2)]
    gone = weakref.ref(victims[0])
    for index in (0, 1):
        victims[index].precapture(1.0, x, y)
        victims[index].cycle = victims[index]

    @relaunch.graphed
    def step(y):
        machine.axpy(1.0, x, y)
        gc.collect()

    gc.disable()  # Each victim is garbage from just before the run that collects it.
    try:
        for _ in range(4):
            del victims[-1:]
            step(y)
    finally:
        gc.enable()
    assert (gone(), machine.read(y), step.stats().replays) == (None, 6, 2)


@quietly
def test_clear_inside_a_capture_is_an_error(machine):
    other, _ = machine.adder()
    x, y, errors = machine.new(1), machine.new(), []

    @relaunch.graphed
    def step(y):
        machine.axpy(1.0, x, y)
        try:
            other.clear()
        except relaunch.Error as error:
            errors.append(str(error))

    step(y), step(y)
    assert len(errors) == 1 and "during a capture" in errors[0]


def test_a_cached_key_inside_another_capture_is_recorded_into_it(machine):
    inner, runs = machine.adder()
    x, y = machine.new(1), machine.new()
    inner.precapture(1.0, x, y)
    outer = relaunch.graphed(lambda y: (inner(1.0, x, y), inner(1.0, x, y)))
    outer(y), outer(y)
    inner.clear()
    before = len(runs)
    outer(y), outer(y)
    assert (machine.read(y), outer.stats().replays, len(runs)) == (9, 2, before)


def test_a_cached_key_inside_a_foreign_capture_is_recorded_into_it(gpu):
    add, _ = gpu.adder()
    driver, x, y = gpu.driver, gpu.new(1), gpu.new()
    add.precapture(1.0, x, y)
    relaunch.synchronize(gpu.device)
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    with relaunch.Stream(gpu.device) as stream, relaunch.use_stream(stream):
        handle = ctypes.c_void_p(stream.handle)
        assert driver.cuStreamBeginCapture_v2(handle, 0) == 0
        add(1.0, x, y)
        assert driver.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
        assert gpu.read(y) == 1
        flags = ctypes.c_uint64(0)
        assert driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, flags) == 0
        assert [driver.cuGraphLaunch(executable, handle) for _ in range(3)] == [0, 0, 0]
        assert gpu.read(y) == 4
    assert driver.cuGraphExecDestroy(executable) == driver.cuGraphDestroy(graph) == 0


def test_a_function_may_call_itself(machine):
    x, y = machine.new(1), machine.new()

    @relaunch.graphed
    def step(depth, y):
        machine.axpy(1.0, x, y)
        if depth:
            step(depth - 1, y)

    for _ in range(4):
        step(3, y)
    assert (machine.read(y), step.stats().replays) == (16, 2)


@quietly
def test_endless_recursion_is_a_recursion_error():
    step = relaunch.graphed(lambda: step())
    with pytest.raises(RecursionError):
        step()
