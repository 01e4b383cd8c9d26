"""Every way in which a function can read a value makes that value part of its call."""

import argparse
import collections
import contextvars
import copy
import ctypes
import dataclasses
import enum
import functools
import operator
import os
import sys
import threading
import types
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
from guard_helpers import Plain, a_closure, add
from machines import quietly

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

RATE = 1.0
WAYS = []


def way(make):
    """`make()` gives a function that reads a number, and another that sets it."""
    WAYS.append(make)
    return make


def setter(owner, name):
    return lambda value: setattr(owner, name, value)


def item_setter(container, key):
    return lambda value: operator.setitem(container, key, value)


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


way(a_closure)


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


@quietly
def test_threads_each_see_their_own_thread_local():
    local, results, replays = threading.local(), {}, []
    step = relaunch.graphed(lambda y: add(local.rate, y))
    # A call runs eagerly while another thread warms up or captures its key, which may last for a
    # whole round. So each thread then makes a few calls alone, and the last round is counted.
    alone = threading.Lock()
    everyone = threading.Barrier(4, lambda: replays.append(step.stats().replays), timeout=60)

    def work(rate):
        local.rate, y = rate, np.zeros(1)
        for calls, turn in [(2000, nullcontext()), (5, alone), (2000, nullcontext())]:
            with turn:
                for _ in range(calls):
                    step(y)
            everyone.wait()
        results[rate] = y[0]

    threads = [threading.Thread(target=work, args=(float(rate),)) for rate in range(1, 5)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert results == {rate: 4005 * rate for rate in range(1, 5)}
    assert replays[2] - replays[1] == 8000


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
