"""What makes two calls the same key, and what a graph keeps alive."""

import collections
import dataclasses
import enum
import gc
import pickle
import weakref
from fractions import Fraction

import numpy as np
import pytest
from machines import quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")


def test_calls_are_a_warm_up_a_capture_and_then_replays(machine):
    add, runs = machine.adder()
    x, y = machine.new(1), machine.new()
    for count in range(1, 11):
        assert add(1.0, x, y) is None
        assert machine.read(y) == count
    assert len(runs) == 2
    assert add.stats()[:7] == (10, 8, 1, 1, 0, 0, 1)


def test_another_input_of_the_same_shape_gives_its_own_result(machine):
    add, _ = machine.adder()
    one, ten, y = machine.new(1), machine.new(10), machine.new()
    for x in [one] * 4 + [ten] * 4 + [one]:
        add(1.0, x, y)
    graphs = 1 if machine.device.type == "cpu" else 2  # A launcher's tensors do not move.
    assert (machine.read(y), add.stats().graphs) == (45, graphs)


def test_another_scalar_is_used(machine):
    add, _ = machine.adder()
    x, y = machine.new(1), machine.new()
    for a in [1.0] * 4 + [2.0] * 4:
        add(a, x, y)
    assert machine.read(y) == 12


Point = collections.namedtuple("Point", "x y")
Frozen = dataclasses.make_dataclass("Frozen", ["size"], frozen=True)
Colour = enum.IntEnum("Colour", "RED GREEN")
BASE = np.zeros((4, 4))
LOCKED = BASE.view()
LOCKED.flags.writeable = False
DISTINCT = [
    *(None, 0, 1, True, False, 0.0, -0.0, 1.0, float("nan"), 1j, 2**64, 2**64 + 1, -(2**64)),
    *("", "a", "a\0", "\u0161", "a\x01", b"a", Fraction(1), Colour.RED, Colour.GREEN, ...),
    *((), [], {}, (1,), [1], {1}, ((1,), 2), (1, (2,)), (1, 2), Point(1, 2), {1: 2}, {2: 1}),
    *(range(2), slice(2), Frozen(1), Frozen(2), np.float32(1), np.float64(1), np.dtype("f4"), int),
    *(BASE, BASE.T, BASE[1:], BASE[:3], BASE[:, ::2], BASE.view("i8"), BASE.reshape(16), LOCKED),
]


def test_values_that_differ_in_any_way_have_their_own_graphs(cpu):
    x, y = cpu.new(1), cpu.new()
    place = 0

    @relaunch.graphed
    def add_place(value):
        cpu.axpy(float(place), x, y)

    for _ in range(3):
        for place, value in enumerate(DISTINCT):
            y.fill_(0)
            add_place(value)
            assert cpu.read(y) == place
    assert add_place.stats().replays == add_place.stats().graphs == len(DISTINCT)


def test_equal_values_that_are_new_objects_are_hits(cpu):
    x, y = np.ones(4), np.zeros(4)
    step = relaunch.graphed(lambda *_, **__: cpu.axpy(1.0, x, y))
    for _ in range(5):
        step(x[1:], [int("9" * 30), {"k": Frozen((1, 2))}], np.float32(3), name="".join("ab"))
    assert (y[0], step.stats().replays) == (5, 3)


def test_keywords_are_told_apart(cpu):
    x, y = cpu.new(1), cpu.new()
    step = relaunch.graphed(lambda up=0.0, down=0.0: cpu.axpy(up - down, x, y))
    for _ in range(3):
        step(up=5.0), step(down=5.0), step(5.0)
    assert cpu.read(y) == 15


def test_a_list_that_is_changed_between_calls_is_another_key(cpu):
    y, inputs = cpu.new(), [cpu.new(1)]
    step = relaunch.graphed(lambda inputs: cpu.axpy(1.0, inputs[0], y))
    for _ in range(3):
        step(inputs)
    inputs[0] = cpu.new(10)
    step(inputs)
    assert cpu.read(y) == 13


def test_key_adds_what_the_arguments_do_not_show(machine):
    x, y, state = machine.new(1), machine.new(), {"a": 1.0}
    step = relaunch.graphed(lambda y: machine.axpy(state["a"], x, y), key=lambda y: state["a"])
    for state["a"] in [1.0] * 3 + [2.0] * 3:
        step(y)
    assert (machine.read(y), step.stats().replays) == (9, 2)
    assert "the value of key= changed" in step.explain()


class Layer:
    def __init__(self, machine, weight):
        self.machine, self.weight = machine, machine.new(weight)

    @relaunch.graphed
    def forward(self, y):
        """Adds the weight."""
        self.machine.axpy(1.0, self.weight, y)


def test_a_method_is_keyed_by_its_object(machine):
    first, second, y = Layer(machine, 1), Layer(machine, 10), machine.new()
    replays = Layer.forward.stats().replays
    for _ in range(4):
        first.forward(y), second.forward(y=y)
    assert (machine.read(y), first.forward.stats().replays - replays) == (44, 4)
    first.forward.__wrapped__(y)
    assert machine.read(y) == 45


def test_a_graphed_function_keeps_its_name_and_pickles_by_it():
    assert (Layer.forward.__name__, Layer.forward.__doc__) == ("forward", "Adds the weight.")
    assert pickle.loads(pickle.dumps(Layer.forward)) is Layer.forward


def test_a_graphed_method_as_an_argument_is_keyed_by_its_object(cpu):
    layer, y = Layer(cpu, 1), cpu.new()
    apply = relaunch.graphed(lambda method, y: method(y))
    for _ in range(5):
        apply(layer.forward, y)
    assert (cpu.read(y), apply.stats().replays) == (5, 3)


def test_an_object_that_gets_a_dead_ones_id_is_a_miss(cpu):
    class Scale:
        pass

    x, y = cpu.new(1), cpu.new()
    step = relaunch.graphed(lambda scale: cpu.axpy(scale.a, x, y))
    ids = []
    for a in range(20):
        scale = Scale()
        scale.a = float(a)
        ids.append(id(scale))
        for _ in range(3):
            step(scale)
        del scale
        assert step.stats().graphs == 0
    assert len(set(ids)) < len(ids)
    assert cpu.read(y) == 3 * sum(range(20))


@quietly
def test_an_object_without_weak_references_is_kept_so_that_its_id_is_not_reused(cpu):
    class Scale:
        __slots__ = ("a",)

    x, y = cpu.new(1), cpu.new()
    step = relaunch.graphed(lambda scale: cpu.axpy(scale.a, x, y), max_graphs=4)
    for a in range(300):
        scale = Scale()
        scale.a = float(a)
        for _ in range(a % 4):
            step(scale)
        del scale
    assert cpu.read(y) == sum(a * (a % 4) for a in range(300))


def test_tensor_arguments_are_not_kept_alive(machine):
    add, _ = machine.adder()
    x, y = machine.new(1), machine.new()
    for _ in range(3):
        add(1.0, x, y)
    relaunch.synchronize(machine.device)
    gone = weakref.ref(x)
    del x
    assert (gone(), add.stats().graphs) == (None, 1)


def test_scratch_that_is_regrown_stays_until_the_graph_goes(machine):
    scratch = [machine.new(1)]
    was, y = weakref.ref(scratch[0]), machine.new()
    step = relaunch.graphed(lambda y: (machine.axpy(1.0, y, scratch[0]), None)[1], guards=False)
    y.fill_(1)
    for _ in range(3):
        step(y)
    address, scratch[0] = scratch[0].data_ptr(), None
    canaries = [machine.new(7) for _ in range(50)]
    step(y)
    assert address not in [each.data_ptr() for each in canaries]
    assert {machine.read(each) for each in canaries} == {7}
    step.clear()
    assert was() is None


def test_without_guards_an_array_reached_through_an_object_is_kept_alive(cpu):
    layer, y = Layer(cpu, 0), cpu.new()
    forward = relaunch.graphed(Layer.forward.__wrapped__, guards=False)
    layer.weight = np.ones(1)
    old = weakref.ref(layer.weight)
    for _ in range(3):
        forward(layer, y)
    layer.weight = np.full(1, 5.0)
    assert old() is not None
    del layer
    gc.collect()
    assert old() is None


def test_one_key_on_two_devices_has_two_graphs(standin):
    source, target = {}, {}
    copy = relaunch.graphed(lambda source, target: target.copy_(source))
    for index in (0, 1):
        source[index] = relaunch.empty((1,), "float64", f"cuda:{index}").fill_(index + 1)
        target[index] = relaunch.empty((1,), "float64", f"cuda:{index}")
    for _ in range(3):
        for index in (0, 1):
            assert copy(source[index], target[index].fill_(0)).numpy()[0] == index + 1
    assert (copy.stats().graphs, copy.stats().replays) == (2, 2)


@pytest.mark.parametrize("given", ["cpu", "cuda:1"])
def test_work_on_another_device_is_never_replayed(gpu, standin, given):
    x, y = gpu.new(), gpu.new()
    step = relaunch.graphed(lambda: y.copy_(x), device=given)
    with warns("cuda:0"):
        for value in range(10):
            x.fill_(value)
            assert gpu.read(step()) == value
    assert step.stats().replays == 0


def test_a_tensor_that_has_no_key_runs_eagerly(cpu):
    x, y = cpu.new(1), cpu.new()
    step = relaunch.graphed(lambda names: cpu.axpy(1.0, x, y))
    with warns("an argument has no key"):
        for _ in range(3):
            step(np.array(["a"]))
    assert (cpu.read(y), step.stats().eager) == (3, 3)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_arguments_past_a_limit_are_refused_and_those_at_it_replay(cpu):
    x, y, loop = cpu.new(1), cpu.new(), []
    loop.append(loop)
    wide = [0]
    for _ in range(60):
        wide = [wide, wide]
    step = relaunch.graphed(lambda value: cpu.axpy(1.0, x, y))
    for value, cause in [
        (loop, "holds itself"),
        (nested(65), "nested more than 64"),
        ([0] * 32768, "65536 words"),
        (wide, "65536 words"),
    ]:
        with pytest.raises(ValueError, match=cause):
            step(value)
    for value in [nested(64), [0] * 32767] * 3:
        step(value)
    assert (cpu.read(y), step.stats().replays) == (6, 2)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"max_graphs": 0}, ValueError, "max_graphs must be from 1"),
        ({"max_bytes": -1}, ValueError, "max_bytes must be from 1"),
        ({"check": "often"}, TypeError, "check must be an int"),
        ({"outputs": "mine"}, ValueError, "'copy' or 'reuse'"),
        ({"key": 3}, TypeError, "key must be a function"),
        ({"device": "gpu:x"}, ValueError, "gpu"),
    ],
)
def test_a_bad_option_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        relaunch.graphed(print, **options)
