"""What a replayed call returns."""

import collections
import dataclasses

import numpy as np
import pytest
from machines import warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def doubler(machine, **options):
    def double(x):
        out = machine.new()
        machine.axpy(2.0, x, out)
        return out

    return relaunch.graphed(double, **options)


@pytest.mark.parametrize("first", ["__call__", "precapture"])
def test_an_allocated_result_is_real_and_the_callers_own_on_every_call(machine, first):
    double, x = doubler(machine), machine.new()
    results = [getattr(double, first)(x.fill_(0))] + [double(x.fill_(i)) for i in range(1, 6)]
    assert [machine.read(each) for each in results] == [0, 2, 4, 6, 8, 10]
    assert double.stats().replays >= 4


def test_reuse_returns_the_graphs_buffer(machine):
    double, x = doubler(machine, outputs="reuse"), machine.new()
    results = []
    for i in range(5):
        results.append(double(x.fill_(i)))
        assert machine.read(results[-1]) == 2 * i
    assert results[1] is results[4]


def test_a_numpy_result_is_a_numpy_array_of_the_same_layout(cpu):
    @relaunch.graphed
    def make(x):
        out = np.empty((2, 3))
        relaunch.from_dlpack(out).fill_(0)
        cpu.axpy(1.0, x, out)
        return out.T

    x = np.zeros(1)
    results = [make(x) for x[0] in range(4)]
    assert [(type(r), r.shape, r.sum()) for r in results] == [
        (np.ndarray, (3, 2), i) for i in range(4)
    ]
    assert make.stats().replays == 2


def test_a_returned_argument_is_this_calls(cpu):
    x, y = np.ones(1), np.zeros(4)
    step = relaunch.graphed(lambda ys: (cpu.axpy(1.0, x, ys[0]), ys[0], ys[0][1:]))
    for _ in range(4):
        view = y[:]
        nothing, same, part = step([view])
        assert nothing is None and same is view
        assert part.shape == (3,) and np.shares_memory(part, y)
    assert step.stats().replays == 2


def test_a_buffer_from_outside_is_copied_on_every_call(machine):
    x, total = machine.new(1), machine.new()
    step = relaunch.graphed(lambda x: (machine.axpy(1.0, x, total), total)[1])
    assert [machine.read(each) for each in [step(x) for _ in range(4)]] == [1, 2, 3, 4]


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Output:
    value: object
    label: str


def test_containers_are_new_on_every_call_and_keep_their_types(machine):
    double = doubler(machine).__wrapped__

    @relaunch.graphed
    def step(x):
        out = double(x)
        return {"pair": Pair(out, [out, None]), "output": Output(double(out), "four")}

    x = machine.new()
    for i in range(5):
        result = step(x.fill_(i))
        assert machine.read(result["pair"].first) == 2 * i
        assert result["pair"].second == [result["pair"].first, None]
        assert (machine.read(result["output"].value), result["output"].label) == (4 * i, "four")
        result["pair"].second.clear()
        result["output"].label = "changed"
    assert step.stats().replays == 3


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Labelled(collections.OrderedDict):
    def __init__(self, value):
        super().__init__(value=value, other=None)
        self.label = "twice"


class Row(list):
    label = None


def row_of(value):
    row = Row([value])
    row.label = "twice"
    return row


SUBCLASSES = {
    "attributes": (lambda out: Attributes(value=out), lambda r: r.value),
    "labelled": (Labelled, lambda r: r.label == "twice" and r.popitem(last=False)[1]),
    "default": (lambda out: collections.defaultdict(int, a=out), lambda r: r["b"] or r["a"]),
    "user": (lambda out: collections.UserDict(a=out), lambda r: r["a"]),
    "list": (row_of, lambda r: r.label == "twice" and r.pop()),
}


@pytest.mark.parametrize("name", SUBCLASSES)
def test_a_subclass_of_a_container_keeps_its_type_and_its_state(cpu, name):
    (wrap, take), double, x = SUBCLASSES[name], doubler(cpu).__wrapped__, cpu.new()
    step = relaunch.graphed(lambda x: wrap(double(x)))
    results = [step(x.fill_(i)) for i in range(5)]
    assert {type(each) for each in results} == {type(wrap(x))}
    assert [cpu.read(take(each)) for each in results] == [0, 2, 4, 6, 8]
    assert step.stats().replays == 3


def test_such_an_object_from_outside_is_returned_itself(cpu):
    x, y, state = cpu.new(1), cpu.new(), {}
    step = relaunch.graphed(lambda: (cpu.axpy(1.0, x, y), state["log"])[1])
    for state["log"] in [Attributes()] * 4 + [Attributes()] * 4:
        assert step() is state["log"]
    assert step.stats().replays == 4


class Metres(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", "m")


def doubled_array(cpu, x):
    out = np.empty((1, 4))
    relaunch.from_dlpack(out).fill_(0)
    cpu.axpy(2.0, x, out)
    return out


def test_a_subclass_of_numpys_keeps_its_type_and_its_attributes(cpu):
    @relaunch.graphed
    def step(x):
        out = doubled_array(cpu, x).view(Metres)
        out.unit = "km"
        return out, x.view(Metres)

    x = np.zeros(1)
    results = [step(x) for x[0] in range(5)]
    assert [(type(r), r.unit, r[0, 0]) for r, _ in results] == [
        (Metres, "km", 2 * i) for i in range(5)
    ]
    assert all(type(view) is Metres and np.shares_memory(view, x) for _, view in results)
    assert step.stats().replays == 3


def test_arrays_that_share_memory_are_copied_together(cpu):
    @relaunch.graphed
    def step(x):
        out = doubled_array(cpu, x)[0]
        return out[:3], out[::-1], out.view(np.uint8)[15:16]

    x = np.zeros(1)
    for i, (front, backwards, byte) in enumerate([step(x) for x[0] in range(5)]):
        front[1] = 2.0
        assert (list(backwards), byte[0]) == ([0, 0, 2, 2 * i], 0x40)
    assert step.stats().replays == 3


def test_other_tensors_that_share_memory_are_returned_eagerly(cpu):
    @relaunch.graphed(strict=True)
    def step(x):
        out = doubled_array(cpu, x)
        return out, relaunch.from_dlpack(out)

    x = np.ones(1)
    with warns("share memory"):
        results = [step(x) for _ in range(4)]
    assert all(np.shares_memory(array, np.from_dlpack(tensor)) for array, tensor in results)


@pytest.mark.parametrize("wrap", [np.asarray, relaunch.from_dlpack])
def test_a_constant_result_is_replayed(cpu, wrap):
    x, y = wrap(np.ones(3)), wrap(np.zeros(3))
    step = relaunch.graphed(lambda x, y: (cpu.axpy(1.0, x, y), len(x), "done"))
    assert {step(x, y) for _ in range(4)} == {(None, 3, "done")}
    assert step.stats().replays == 2


def test_a_result_that_differs_between_runs_is_refused(machine):
    x, y, counter = machine.new(1), machine.new(), iter(range(100))
    step = relaunch.graphed(
        lambda x: (machine.axpy(1.0, x, y), str(next(counter)))[1], guards=False
    )
    with warns("host code made a new str"):
        results = [step(x) for _ in range(8)]
    assert (len(set(results)), machine.read(y), step.stats().replays) == (8, 8, 0)


def test_a_new_object_that_hides_a_tensor_is_refused(machine):
    class Box:
        pass

    double = doubler(machine).__wrapped__

    @relaunch.graphed
    def step(x):
        box = Box()
        box.value = double(x)
        return box

    x = machine.new()
    with warns("host code made a new Box"):
        boxes = [step(x.fill_(i)) for i in range(5)]
    assert [machine.read(box.value) for box in boxes] == [0, 2, 4, 6, 8]


def test_a_result_that_holds_itself_is_returned_eagerly(cpu):
    x, y, loop = cpu.new(1), cpu.new(), []
    loop.append(loop)
    step = relaunch.graphed(lambda: (cpu.axpy(1.0, x, y), loop)[1])
    with warns("nested more than 64"):
        assert all(step() is loop for _ in range(4))


def test_the_graph_cache_captures_at_once_and_returns_the_same_real_tensor(machine):
    cache, double, x = relaunch.GraphCache(), doubler(machine).__wrapped__, machine.new()
    results = []
    for i in range(1, 5):
        results.append(cache.run_or_capture(double, [x.fill_(i)], 0))
        assert machine.read(results[-1]) == 2 * i
    assert results[0] is results[-1]
    assert (cache.stats().captures, cache.stats().replays) == (1, 3)


def test_the_graph_caches_identity_is_the_index_and_the_shape(machine):
    cache, x, y = relaunch.GraphCache(), machine.new(1), machine.new()
    for _ in range(3):
        for index, shape, a in [(0, None, 1.0), (1, None, 10.0), (1, [2], 100.0), (1, [3], 1e3)]:
            cache.run_or_capture(lambda x, y, a=a: machine.axpy(a, x, y), (x, y), index, shape)
    assert (machine.read(y), cache.stats().graphs, cache.stats().replays) == (3333, 4, 8)


def test_without_tensors_the_graph_cache_uses_the_current_cuda_context(gpu):
    cache, x, y = relaunch.GraphCache(), gpu.new(1), gpu.new()
    for _ in range(3):
        cache.run_or_capture(lambda: gpu.axpy(1.0, x, y), (), 0)
    assert (gpu.read(y), cache.stats().replays) == (3, 2)


def test_cpu_tensors_keep_the_graph_cache_on_the_cpu_under_a_cuda_context(cpu, gpu):
    cache, x, y = relaunch.GraphCache(), cpu.new(1), cpu.new()
    for _ in range(3):
        cache.run_or_capture(cpu.axpy, (1.0, x, y), 0)
    assert (cpu.read(y), cache.stats().replays) == (3, 2)


def test_a_cached_allocation_is_made_once_for_each_index_and_outlives_clear(machine):
    cache = relaunch.GraphCache()
    first, second = (cache.get_cached_alloc(machine.new, index) for index in (0, 1))
    cache.clear()
    assert first is not second
    assert cache.get_cached_alloc(pytest.fail, 0) is first


def test_a_cached_allocation_that_fails_is_tried_again():
    cache = relaunch.GraphCache()
    with pytest.raises(ZeroDivisionError):
        cache.get_cached_alloc(lambda: 1 / 0, 0)
    assert cache.get_cached_alloc(lambda: "made", 0) == "made"
