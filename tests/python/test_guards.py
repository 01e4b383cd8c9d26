"""What a function reads besides its arguments is part of its call."""

import argparse
import collections
import contextvars
import copy
import ctypes
import dataclasses
import enum
import functools
import gc
import operator
import os
import sys
import threading
import types
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import sample_kernels
from machines import cpu_machine, quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

ONE = np.ones(1)
RATE = 1.0
WAYS = []


def add(a, y):
    cpu_machine().axpy(a, ONE, y)


def way(make):
    """`make()` gives a function that reads a number, and another that sets it."""
    WAYS.append(make)
    return make


def setter(owner, name):
    return lambda value: setattr(owner, name, value)


def item_setter(container, key):
    return lambda value: operator.setitem(container, key, value)


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@way
def a_global():
    return (lambda: RATE), item_setter(globals(), "RATE")


@way
def a_global_by_its_name():
    return (lambda: globals()["RATE"]), item_setter(globals(), "RATE")


@way
def a_global_that_hides_a_built_in():
    namespace = {}
    exec("def read(): return float(abs(-1))", namespace)
    return (
        namespace["read"],
        lambda value: (
            namespace.pop("abs", None) if value == 1 else namespace.setdefault("abs", double)
        ),
    )


def double(_):
    return 2


@way
def a_closure():
    rate = 1.0

    def put(value):
        nonlocal rate
        rate = value

    return (lambda: rate), put


@way
def a_closure_read_by_an_inner_generator():
    read, put = a_closure()
    return (lambda: sum(read() for _ in range(1))), put


@way
def an_attribute():
    owner = Plain(rate=1.0)
    return (lambda: owner.rate), setter(owner, "rate")


@way
def an_attribute_by_a_computed_name():
    owner = Plain(rate=1.0)
    return (lambda: getattr(owner, "".join(["ra", "te"]))), setter(owner, "rate")


@way
def an_attribute_that_may_be_missing():
    owner = Plain()
    return (
        lambda: getattr(owner, "rate", 1.0),
        lambda value: vars(owner).clear() if value == 1 else setattr(owner, "rate", value),
    )


@way
def an_attribute_through_vars():
    owner = Plain(rate=1.0)
    return (lambda: vars(owner)["rate"]), setter(owner, "rate")


@way
def an_attribute_through_attrgetter():
    owners = [Plain(rate=1.0)]
    return (lambda: sum(map(operator.attrgetter("rate"), owners))), setter(owners[0], "rate")


@way
def an_attribute_of_a_copy():
    owner = Plain(rate=1.0)
    return (lambda: copy.copy(owner).rate), setter(owner, "rate")


@way
def a_field_of_a_replaced_dataclass():
    owner = dataclasses.make_dataclass("Settings", ["rate", "size"])(1.0, 2)
    return (lambda: dataclasses.replace(owner, size=3).rate), setter(owner, "rate")


@way
def a_matched_attribute():
    owner = Plain(rate=1.0)

    def read():
        match owner:
            case Plain(rate=rate):
                return rate

    return read, setter(owner, "rate")


@way
def a_parsed_option():
    options = argparse.Namespace(rate=1.0)
    return (lambda: options.rate), setter(options, "rate")


@way
def a_slot():
    owner = type("Slotted", (), {"__slots__": ("rate",)})()
    return (lambda: owner.rate), setter(owner, "rate")


@way
def a_class_attribute():
    base = type("Base", (), {"rate": 1.0})
    owner = type("Derived", (base,), {})()
    return (lambda: owner.rate), setter(base, "rate")


@way
def a_class_attribute_of_an_object_that_the_run_makes():
    cls = type("Made", (), {"rate": 1.0})
    return (lambda: cls().rate), setter(cls, "rate")


@way
def a_class_attribute_through_super():
    class Base:
        rate = 1.0

    class Derived(Base):
        rate = 5.0

        def read(self):
            return super().rate

    return Derived().read, setter(Base, "rate")


@way
def the_class_of_an_object():
    classes = {value: type("Kind", (), {"rate": value}) for value in (1.0, 2.0)}
    owner = classes[1.0]()
    return (lambda: owner.rate), lambda value: setattr(owner, "__class__", classes[value])


@way
def a_property():
    owner = type("Owner", (), {"rate": property(lambda self: self.hidden)})()
    return (lambda: owner.rate), setter(owner, "hidden")


@way
def a_fallback_for_attributes():
    items = {}
    owner = type("Owner", (), {"__getattr__": lambda self, name: items[name]})()
    return (lambda: owner.rate), item_setter(items, "rate")


@way
def a_replaced_operator():
    methods = {1.0: lambda self, index: 1.0, 2.0: lambda self, index: 2.0}
    for method in methods.values():
        method.__code__ = method.__code__.replace(co_name="__getitem__")
    owner = type("Owner", (), {})()
    return (lambda: owner[0]), lambda value: setattr(type(owner), "__getitem__", methods[value])


@way
def a_modules_attribute():
    module = sys.modules["guarded_settings"] = types.ModuleType("guarded_settings")

    def read():
        from guarded_settings import rate

        return rate

    return read, setter(module, "rate")


@way
def an_attribute_of_a_tensor():
    tensor = np.zeros(1).view(type("Tagged", (np.ndarray,), {}))
    return (lambda: tensor.rate), setter(tensor, "rate")


@way
def a_default_argument():
    def read(settings=Plain(rate=1.0)):  # noqa: B008
        return settings.rate

    return read, setter(read.__defaults__[0], "rate")


@way
def a_functions_code():
    codes = {1.0: (lambda: 1.0).__code__, 2.0: (lambda: 2.0).__code__}
    helper = types.FunctionType(codes[1.0], {})
    return (lambda: helper()), lambda value: setattr(helper, "__code__", codes[value])


@way
def an_argument_of_a_partial():
    owner = Plain(rate=1.0)
    return functools.partial(lambda settings: settings.rate, owner), setter(owner, "rate")


@way
def a_cached_singleton():
    settings = functools.cache(lambda: Plain(rate=1.0))
    return (lambda: settings().rate), setter(settings(), "rate")


@way
def a_weak_reference():
    owner = Plain(rate=1.0)
    reference = weakref.ref(owner)
    return (lambda: reference().rate), setter(owner, "rate")


@way
def a_thread_local():
    owner = threading.local()
    return (lambda: owner.rate), setter(owner, "rate")


@way
def a_context_variable():
    variable = contextvars.ContextVar("rate")
    return (lambda: variable.get()), variable.set


@way
def the_environment():
    return (
        lambda: float(os.getenv("GUARDED_RATE")),
        lambda value: os.environ.update(GUARDED_RATE=str(value)),
    )


@way
def a_scalar_of_numpys():
    owner = Plain()
    return (lambda: float(owner.rate)), lambda value: setattr(owner, "rate", np.float32(value))


@way
def a_scalar_of_ctypes():
    scalar = ctypes.c_double()
    return (lambda: scalar.value), setter(scalar, "value")


@way
def a_member_of_an_enumeration():
    mode, owner = enum.Enum("Mode", {"SLOW": 1.0, "FAST": 2.0}), Plain()
    rates = {mode.SLOW: 1.0, mode.FAST: 2.0}
    return (lambda: rates[owner.mode]), lambda value: setattr(owner, "mode", mode(value))


@way
def an_item_under_an_object():
    key = Plain()
    rates = {key: 1.0}
    return (lambda: rates[key]), item_setter(rates, key)


@way
def a_chain_of_dicts():
    rates = {}
    chain = collections.ChainMap({}, rates)
    return (lambda: chain["rate"]), item_setter(rates, "rate")


@way
def a_read_only_view_of_a_dict():
    rates = {}
    view = types.MappingProxyType(rates)
    return (lambda: view["rate"]), item_setter(rates, "rate")


@way
def a_saved_method_of_a_dict():
    rates = {}
    get = rates.get
    return (lambda: get("rate")), item_setter(rates, "rate")


@way
def the_order_of_a_dict():
    rates = collections.OrderedDict({1.0: None, 2.0: None})
    return (lambda: next(iter(rates))), lambda value: rates.move_to_end(value, last=False)


@way
def a_member_of_a_set():
    flags = set()
    return (
        lambda: 2.0 if "fast" in flags else 1.0,
        lambda value: flags.add("fast") if value == 2 else flags.discard("fast"),
    )


@way
def the_members_of_a_set():
    rates = set()
    return (lambda: max(rates)), lambda value: (rates.clear(), rates.add(value))


@way
def the_length_of_a_list():
    items = []
    return (lambda: float(len(items))), lambda n: items.__init__([None] * int(n))


@way
def whether_a_list_is_empty():
    items = []
    return (lambda: 2.0 if items else 1.0), lambda n: items.__init__([None] * int(n - 1))


@way
def a_list_in_a_list_that_the_run_makes():
    rates = [1.0]
    return (lambda: 1.0 if [rates] == [[1.0]] else 2.0), item_setter(rates, 0)


@way
def a_list_in_a_formatted_string():
    rates = [1.0]
    return (lambda: float(f"{rates}"[1:-1])), item_setter(rates, 0)


@way
def two_paths_that_lead_to_one_list():
    lists = {1.0: [1.0], 2.0: [2.0]}
    owner = Plain(first=lists[1.0])
    return (
        lambda: owner.first[0] * owner.second[0],
        lambda value: setattr(owner, "second", lists[value]),
    )


@way
def whether_two_lists_are_one():
    lists = {1.0: [], 2.0: []}
    owner = Plain(first=lists[1.0])
    return (
        lambda: 1.0 if owner.first is owner.second else 2.0,
        lambda value: setattr(owner, "second", lists[value]),
    )


@way
def a_tuple_that_is_only_hashed():
    owner = Plain()
    return (
        lambda: {(1.0,): 1.0}.get(owner.shape, 2.0),
        lambda value: setattr(owner, "shape", (value,)),
    )


@way
def a_method_that_native_code_calls_back():
    ranks = {1.0: 0.0, 2.0: 0.5}
    return (lambda: min([1.0, 2.0], key=ranks.get)), lambda rate: ranks.update({1.0: rate - 1})


@way
def a_list_that_is_yielded():
    rates = [1.0]
    return (lambda: sum(map(sum, (rates for _ in "1")))), item_setter(rates, 0)


@way
def an_object_that_answers_for_every_attribute():
    items = {}
    owner = type("Owner", (), {"__getattribute__": lambda self, name: items[name]})()
    return (lambda: owner.rate), item_setter(items, "rate")


READS_OF_CONTAINERS = {
    "index": lambda rates: rates[0],
    "negative index": lambda rates: rates[-1],
    "slice": lambda rates: list(rates)[:1][0],
    "loop": lambda rates: [each for each in rates][0],  # noqa: C416, RUF015
    "unpacking": lambda rates: (lambda rate: rate)(*rates),
    "built-in": lambda rates: sum(rates),
    "method": lambda rates: 1.0 if rates.count(1.0) else 2.0,
    "search": lambda rates: 1.0 if 1.0 in rates else 2.0,
    "zip": lambda rates: sum(map(sum, zip(rates))),
}
READS_OF_DICTS = {
    "item": lambda rates: rates["rate"],
    "get": lambda rates: rates.get("rate"),
    "values": lambda rates: sum(rates.values()),
    "keywords": lambda rates: (lambda rate: rate)(**rates),
    "copy": lambda rates: dict(rates)["rate"],
    "merge": lambda rates: {**rates}["rate"],
}


def check_way(read, put, **options):
    y = np.zeros(1)
    step = relaunch.graphed(lambda y: add(read(), y), **options)
    for value in [1.0] * 4 + [2.0] * 4 + [1.0, 2.0] * 2:
        put(value)
        before = y[0]
        step(y)
        assert y[0] - before == value
    assert (step.stats().replays, step.stats().graphs) == (8, 2)


@pytest.mark.parametrize("make", WAYS)
def test_a_changed_value_is_another_key(make):
    check_way(*make())


@pytest.mark.parametrize("kind", [list, collections.deque, collections.UserList])
@pytest.mark.parametrize("how", READS_OF_CONTAINERS)
def test_the_items_of_a_sequence_are_guarded(kind, how):
    rates = kind([1.0])
    check_way(lambda: READS_OF_CONTAINERS[how](rates), item_setter(rates, 0))


@pytest.mark.parametrize("how", READS_OF_CONTAINERS)
def test_a_tuple_is_guarded_by_its_items(how):
    owner = Plain()
    check_way(
        lambda: READS_OF_CONTAINERS[how](owner.rates),
        lambda value: setattr(owner, "rates", (value,)),
    )


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.UserDict])
@pytest.mark.parametrize("how", READS_OF_DICTS)
def test_the_items_of_a_mapping_are_guarded(kind, how):
    rates = kind()
    check_way(lambda: READS_OF_DICTS[how](rates), item_setter(rates, "rate"))


def test_a_function_with_many_names_is_followed():
    names = [f"name_{index}" for index in range(300)]
    namespace = dict.fromkeys(names, 0.0)
    exec(f"def read(): return {' + '.join(names)}", namespace)
    check_way(namespace["read"], item_setter(namespace, names[-1]))


def test_stores_are_seen_after_the_interpreter_has_specialized_them():
    global RATE
    owner, entries, y = Plain(rate=1.0), {"rate": 1.0}, np.zeros(1)
    step = relaunch.graphed(lambda y: add(RATE + 2 * owner.rate + 4 * entries["rate"], y))
    for call in range(3000):
        if call % 3 == 0:
            RATE = call // 3 % 2
        elif call % 3 == 1:
            owner.rate = call // 3 % 2
        else:
            entries["rate"] = call // 3 % 2
        y[0] = 0
        step(y)
        assert y[0] == RATE + 2 * owner.rate + 4 * entries["rate"]
    assert step.stats().replays > 2950


def test_what_is_not_read_does_not_matter():
    settings = Plain(rate=1.0, steps=0, table={"dt": 1.0, "steps": 0}, log=[1.0])
    y = np.zeros(1)
    step = relaunch.graphed(
        lambda y: add(settings.rate * settings.table["dt"] * settings.log[0], y)
    )
    for settings.steps in range(10):
        settings.table["steps"] += 1
        settings.log.append(2.0)
        step(y)
    assert (y[0], step.stats().replays) == (10, 8)


def test_each_key_has_guards_of_its_own():
    rates, y = [1.0, 1.0], np.zeros(1)
    step = relaunch.graphed(lambda index, y: add(rates[index], y))
    for rates[1] in range(10):
        step(0, y), step(1, y)
    assert (y[0], step.stats().replays) == (55, 8)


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


def test_a_graph_goes_when_the_program_drops_a_tensor_that_it_guards(machine):
    model, y = Plain(weight=machine.new(1)), machine.new()
    step = relaunch.graphed(lambda y: machine.axpy(1.0, model.weight, y))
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


def test_explain_names_what_changed_by_its_path():
    config, y = SimpleNamespace(solver={"dt": 0.0}), np.zeros(1)
    step = relaunch.graphed(lambda y: add(config.solver["dt"], y))
    for config.solver["dt"] in map(float, range(10)):
        step(y)
    assert "config.solver['dt'] changed in 9 of 10 calls" in step.explain()
    assert "the id" not in step.explain()


def test_a_value_that_never_repeats_is_named_and_is_seldom_watched():
    clock, y, watched = Plain(t=0.0), np.zeros(1), []

    def advance(y):
        watched.append(relaunch._core._observer() is not None) if clock.t > 1000 else None
        add(clock.t, y)

    step = relaunch.graphed(advance)
    with warns(r"clock\.t"):
        for clock.t in map(float, range(5000)):
            step(y)
    assert y[0] == sum(range(5000))
    assert sum(watched) < 100


def test_a_tensor_that_is_new_in_each_call_is_seldom_watched_and_replays_once_it_stays(cpu):
    model, y = Plain(), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu.axpy(1.0, model.weight, y), strict=True)
    with warns(r"model\.weight, which is a new object"):
        for _ in range(1000):
            model.weight = np.ones(1)
            step(y)
    (refusal,) = step.refusals()
    assert refusal.calls > 980
    for _ in range(1000):
        step(y)
    assert y[0] == 2000 and step.stats().replays > 500


def test_a_ring_of_buffers_replays(cpu):
    ring, y = Plain(buffers=[np.full(1, float(at)) for at in range(16)]), np.zeros(1)
    step = relaunch.graphed(lambda y: cpu.axpy(1.0, ring.buffers[ring.at], y))
    for ring.at in [*range(16)] * 4:
        step(y)
    assert (y[0], step.stats().replays) == (4 * 120, 32)


def test_a_watched_run_does_not_look_at_what_it_does_not_read():
    class Unread:
        def __getattribute__(self, name):
            raise AssertionError(name)

    model, y = Plain(rate=1.0, data=[Unread() for _ in range(300_000)]), np.zeros(1)
    step = relaunch.graphed(lambda model, y: add(model.rate + len(model.data), y))
    for _ in range(3):
        step(model, y)
    assert step.stats().replays == 1


def test_a_function_that_reads_too_much_runs_eagerly():
    rates, y = [1.0] * 300_000, np.zeros(1)
    step = relaunch.graphed(lambda y: add(sum(rates), y), strict=True)
    with warns("reads over"):
        step(y), step(y), step(y)
    assert (y[0], step.stats().replays) == (900_000, 0)


def test_without_guards_a_changed_value_goes_unseen():
    read, put = a_closure()
    y, step = np.zeros(1), relaunch.graphed(lambda y: add(read(), y), guards=False)
    for value in (1.0, 1.0, 2.0):
        put(value)
        step(y)
    assert (y[0], step.stats().replays) == (3, 1)


def test_guards_takes_a_bool():
    with pytest.raises(TypeError, match="guards must be"):
        relaunch.graphed(print, guards="yes")


@pytest.mark.parametrize("dies", [False, True])
def test_a_sealed_and_strict_function_raises_for_a_guard_only_if_guards_were_asked_for(cpu, dies):
    for options in ({}, {"guards": True}):
        model, y = Plain(weight=np.ones(1)), np.zeros(1)
        step = relaunch.graphed(
            lambda y, m=model: cpu.axpy(1.0, m.weight, y), strict=True, **options
        )
        step.precapture(y)
        step.seal()
        kept = None if dies else model.weight
        model.weight = np.full(1, 2.0)
        with pytest.raises(relaunch.NotReplayedError) if options else warns("sealed.*weight"):
            step(y)
        assert y[0] == (1 if options else 3)
        del kept


def test_a_sealed_and_strict_function_still_raises_for_other_arguments():
    step = relaunch.graphed(lambda y: add(RATE, y), strict=True)
    step.precapture(ONE.copy())
    step.seal()
    with pytest.raises(relaunch.NotReplayedError):
        step(np.zeros(2))


def test_check_mode_compares_a_call_that_matches_no_graph_with_the_latest():
    read, put = a_closure()
    y, step = np.zeros(1), relaunch.graphed(lambda y: add(read(), y), check=1)
    step.precapture(y)
    put(2.0)
    with warns(r"launch 1 \(axpy\), argument 1: was 1.0, now 2.0"):
        step(y)
    for value in (1.0, 2.0):
        put(value)
        step(y)
    assert (y[0], step.stats().mismatches, step.stats().graphs) == (6, 1, 2)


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
    assert (state.values[0], step.stats().replays) == (264, 4)
    state.values = np.ones(1)
    step(state.values[:])
    assert state.values[0] == 4


@quietly
def test_threads_each_see_their_own_thread_local():
    local, results = threading.local(), {}
    step = relaunch.graphed(lambda y: add(local.rate, y))

    def work(rate):
        local.rate, y = rate, np.zeros(1)
        for _ in range(2000):
            step(y)
        results[rate] = y[0]

    threads = [threading.Thread(target=work, args=(float(rate),)) for rate in range(1, 5)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert results == {rate: 2000 * rate for rate in range(1, 5)}
    assert step.stats().replays > 7000


def test_a_trace_function_goes_on_getting_its_events():
    read, put = a_closure()
    lines = []

    def trace(frame, event, _):
        if frame.f_code is read.__code__ and event == "line":
            lines.append(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        check_way(read, put)
        assert sys.gettrace() is trace
    finally:
        sys.settrace(previous)
    assert len(lines) == 4


@quietly
def test_a_function_that_removes_the_trace_function_is_still_right():
    read, put = a_closure()
    y, previous = np.zeros(1), sys.gettrace()
    step = relaunch.graphed(lambda y: (sys.settrace(previous), add(read(), y))[1])
    for value in (1.0, 1.0, 1.0, 2.0):
        put(value)
        step(y)
    assert y[0] == 5
