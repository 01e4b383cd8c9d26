"""Arguments that go through the cache's own buffers: copy=."""

import gc
import threading
import weakref

import numpy as np
import pytest
from machines import warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def copier(**options):
    """A graphed copy of x into new memory."""

    def echo(x):
        return relaunch.empty(x.shape, x.dtype, relaunch.from_dlpack(x).device).copy_(x)

    return relaunch.graphed(echo, copy=("x",), **options)


def test_a_fresh_tensor_on_every_call_replays(machine):
    add, runs = machine.adder(copy=("x",))
    inputs, y = [machine.new(i) for i in range(10)], machine.new()
    for x in inputs:
        add(2.0, x, y)
    assert machine.read(y) == 90
    assert (len(runs), add.stats().replays, add.stats().graphs) == (2, 8, 1)


def test_a_write_reaches_the_callers_tensor(machine):
    add, _ = machine.adder(copy=("y",))
    x, totals = machine.new(), [machine.new(i) for i in range(6)]
    for i, y in enumerate(totals):
        add(1.0, x.fill_(max(i - 2, 0)), y=y)  # the warm-up and the capture add nothing
    assert [machine.read(y) for y in totals] == [0, 1, 2, 4, 6, 8]
    assert add.stats().replays == 4


def test_a_write_before_an_error_reaches_it_too(cpu):
    @relaunch.graphed(copy="y")
    def fail(x, y):
        cpu.axpy(1.0, x, y)
        raise KeyError

    y = np.zeros(1)
    with pytest.raises(KeyError):
        fail(np.ones(1), y)
    assert y[0] == 1


def test_a_returned_argument_is_the_callers_and_a_view_of_one_is_its_own(cpu):
    @relaunch.graphed(copy=("y",))
    def add(x, y):
        cpu.axpy(1.0, x, y)
        return {"whole": y, "part": y[:1]}

    x, totals = np.ones(1), [np.full(2, float(i)) for i in range(5)]
    results = [add(x, y) for y in totals]
    assert all(result["whole"] is y for result, y in zip(results, totals, strict=True))
    assert [list(result["part"]) for result in results] == [[1], [2], [3], [4], [5]]
    assert add.stats().replays == 3


def test_a_reused_result_can_be_the_next_argument(machine):
    @relaunch.graphed(copy=("x",), outputs="reuse")
    def double(x):
        out = machine.new()
        machine.axpy(2.0, x, out)
        return out

    x = machine.new(1)
    for _ in range(6):
        x = double(x)
    assert (machine.read(x), double.stats().replays) == (64, 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: np.arange(i, i + 12.0).reshape(3, 4).T,
        lambda i: np.arange(i, i + 12, dtype="int16")[::-2],
        lambda i: np.broadcast_to(np.float32(i), (2, 3)),
        lambda i: np.array(i + 1j),
        lambda i: np.array([i % 2, 1], dtype=bool),
    ],
    ids=["transposed", "reversed", "broadcast", "no dimensions", "bool"],
)
def test_any_layout_and_dtype_is_copied(make):
    echo, inputs = copier(), [make(i) for i in range(4)]
    for i, x in enumerate(inputs):
        np.testing.assert_array_equal(echo(x).numpy(), make(i), strict=True)
        np.testing.assert_array_equal(x, make(i))
    assert echo.stats().replays == 2


def test_a_read_only_argument_stays_so(cpu):
    add, _ = cpu.adder(copy=("y",))
    y = np.zeros(1)
    y.flags.writeable = False
    for given in (y, relaunch.from_dlpack(y)):
        with pytest.raises((TypeError, ValueError), match="read-only"):
            add(1.0, np.ones(1), given)
    assert y[0] == 0


def test_the_functions_own_write_to_the_arguments_memory_stands(cpu):
    state = np.ones(1)

    @relaunch.graphed(copy=("x",))
    def double(x):
        cpu.axpy(1.0, x, state)

    for _ in range(5):
        double(state)
    assert (state[0], double.stats().replays) == (32, 3)


@pytest.mark.parametrize("copy", [("x",), ("x", "y")])
def test_arguments_that_share_memory_run_eagerly(machine, copy):
    add, _ = machine.adder(copy=copy)
    x = machine.new(1)
    with warns("'x' is copied, and shares memory"):
        for _ in range(4):
            add(1.0, x, x)
    assert (machine.read(x), add.stats().eager) == (16, 4)


def test_tensors_in_a_list_or_dict_are_copied(cpu):
    @relaunch.graphed(copy=("batch", "unused"))
    def add(y, *, batch, unused=None):
        for x in batch["inputs"]:
            cpu.axpy(batch["scale"], x, y)

    y = np.zeros(1)
    batches = [{"inputs": [np.full(1, float(i)), np.ones(1)], "scale": 2.0} for i in range(5)]
    for batch in batches:
        add(y, batch=batch)
    assert (y[0], add.stats().replays) == (30, 3)


def test_a_change_to_a_copied_list_is_an_error():
    @relaunch.graphed(copy=("items",))
    def grow(items):
        items.append(1)

    with warns("changed items"), pytest.raises(ValueError, match="changed the list or dict"):
        grow([np.ones(1)])


def test_a_method_has_copies_and_controls(cpu):
    class Total:
        def __init__(self):
            self.y = np.zeros(1)

        @relaunch.graphed(copy=("x",))
        def add(self, x):
            cpu.axpy(1.0, x, self.y)

    total, inputs = Total(), [np.full(1, float(i)) for i in range(4)]
    total.add.precapture(inputs[0])
    for x in inputs:
        total.add(x)
    assert (total.y[0], total.add.stats().replays) == (6, 4)


def test_inside_another_capture_the_arguments_are_used_as_they_are(machine):
    add, _ = machine.adder(copy=("x", "y"))
    twice = relaunch.graphed(lambda x, y: (add(1.0, x, y), add(1.0, x, y))[0])
    x, y = machine.new(1), machine.new()
    for _ in range(5):
        twice(x, y)
    assert (machine.read(y), twice.stats().replays) == (10, 3)


def test_a_break_that_calls_its_own_function_does_not_overwrite_the_buffer(cpu):
    other = np.zeros(1)

    @relaunch.eager
    def again(depth):
        if depth:
            add(np.full(1, 100.0), other, 0)

    @relaunch.graphed(copy=("x",))
    def add(x, y, depth):
        again(depth)
        cpu.axpy(1.0, x, y)

    y = np.zeros(1)
    with warns("inside itself"):
        for _ in range(4):
            add(np.ones(1), y, 1)
    assert (y[0], other[0], add.stats().replays) == (4, 400, 2)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_calls_on_different_streams_take_turns(request, kind):
    machine = request.getfixturevalue(kind)
    add, _ = machine.adder(copy=("x",))
    streams = [relaunch.Stream(machine.device) for _ in range(2)]
    handles = [0] + [stream.handle for stream in streams]
    inputs, totals = [machine.new(i) for i in range(30)], [machine.new() for _ in handles]
    relaunch.synchronize(machine.device)
    for i, x in enumerate(inputs):
        with relaunch.use_raw_stream(machine.device, handles[i % 3]):
            add(1.0, x, totals[i % 3])
    for stream in reversed(streams):
        stream.synchronize()
    assert [machine.read(y) for y in totals] == [135, 145, 155]


def test_threads_take_turns():
    echo, wrong = copier(), []

    def work(thread):
        for i in range(100):
            x = np.full(4096, thread * 1000 + i)
            if not np.array_equal(echo(x).numpy(), x):
                wrong.append((thread, i))

    threads = [threading.Thread(target=work, args=(thread,)) for thread in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, echo.stats().replays) == ([], 398)


def test_the_callers_tensor_is_not_kept():
    echo = copier()
    for _ in range(3):
        x = np.ones(4)
        echo(x)
        alive = weakref.ref(x)
        del x
        assert alive() is None


def test_many_shapes_share_memory_and_keep_their_graphs(cpu):
    add, _ = cpu.adder(copy=("x",))
    y, sizes = np.zeros(1), range(10_000, 400_000, 10_000)
    for size in sizes:
        add.precapture(1.0, np.ones(size), y)
    for size in sizes:
        add(1.0, np.ones(size), y)
    assert (y[0], add.stats().replays) == (2 * len(sizes), len(sizes))
    assert 8 * sizes[-1] < add.stats().bytes < 4 * 8 * sizes[-1]
    add.clear()
    assert add.stats().bytes == 0


def test_buffers_count_against_max_bytes(cpu):
    add, _ = cpu.adder(copy=("x",), max_bytes=100_000)
    y = np.zeros(1)
    with warns("over budget: a copy of 'x'"):
        for size in [10_000, 20_000] * 4:
            add(1.0, np.ones(size), y)
    assert (y[0], add.stats().replays) == (8, 2)
    assert 80_000 < add.stats().bytes <= 100_000


@pytest.mark.parametrize("end", ["clear", "drop"])
def test_buffers_outlive_queued_work_and_are_then_freed(gpu, standin, end):
    x, y = gpu.new(1), gpu.new()
    gc.collect()
    relaunch.synchronize(gpu.device)
    add, _ = gpu.adder(copy=("x",))
    for _ in range(4):
        add(1.0, x, y)
    frees = standin.calls("cuMemFree")
    if end == "clear":
        add.clear()
    del add
    gc.collect()
    assert gpu.read(y) == 4
    gpu.new()  # a later call frees what was retired
    assert standin.calls("cuMemFree") > frees


def test_what_cannot_be_copied_is_named(cpu):
    with pytest.raises(ValueError, match=r"names 'z', and the parameters are \['a', 'x', 'y'\]"):
        cpu.adder(copy=("z",))
    add, _ = cpu.adder(copy=("x",))
    y = np.zeros(1)
    with pytest.raises(TypeError, match="argument 'x' is copied, so it must be a tensor.*not int"):
        add(1.0, 3, y)
    with warns("'x' is a memoryview, which cannot be copied"):
        add(1.0, memoryview(np.ones(1)), y)
    assert y[0] == 1


def test_a_child_forked_during_another_threads_call_does_not_hang(run_python):
    run_python(
        """
        import os, signal, threading, numpy as np, relaunch
        entered, finish = threading.Event(), threading.Event()
        wait = relaunch.eager(lambda waits: waits and (entered.set(), finish.wait()) and None)

        @relaunch.graphed(copy=("x",))
        def clear(x, waits):
            wait(waits or None)
            relaunch.from_dlpack(x).fill_(0)

        thread = threading.Thread(target=clear, args=(np.ones(1), True))
        thread.start()
        entered.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            x = np.ones(1)
            clear(x, False)
            os._exit(int(x[0]))
        finish.set()
        thread.join()
        assert os.waitpid(child, 0)[1] == 0
        """
    )


def test_an_argument_that_holds_itself_is_refused_at_once(cpu):
    endless = [np.ones(1)]
    endless += [endless, endless]
    step = relaunch.graphed(lambda x, other: None, copy=("x",))
    for arguments in ((endless, None), (np.ones(1), endless)):
        with pytest.raises((ValueError, relaunch.Error), match="nested more than 64 deep"):
            step(*arguments)
