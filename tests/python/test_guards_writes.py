"""A function that changes what it reads, or that uses state which no guard can read."""

import collections
import heapq
import itertools
import logging
import queue
import random
import re
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from machines import cpu_machine, quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

ONE = np.ones(1)
COUNT = 0


def add(a, y):
    cpu_machine().axpy(a, ONE, y)


def count_in_a_global():
    global COUNT
    COUNT += 1


def counters():
    """Functions that each count their calls in another kind of place, and the path of that."""
    cell = 0
    owner, items, entries = SimpleNamespace(calls=0), [0], {"calls": 0}
    slotted = type("Slotted", (), {"__slots__": ("calls",)})()
    cls = type("Counted", (), {"calls": 0})
    slotted.calls, log, long_log, heap = 0, [], [None] * 100, []
    members, waiting = set(), collections.deque()
    start = COUNT

    def in_a_cell():
        nonlocal cell
        cell += 1

    def in_an_attribute():
        owner.calls += 1

    def in_a_slot():
        slotted.calls += 1

    def in_a_class():
        cls.calls += 1

    def in_a_list():
        items[0] += 1

    def in_a_dict():
        entries["calls"] += 1

    return {
        "COUNT": (count_in_a_global, lambda: COUNT - start),
        "cell": (in_a_cell, lambda: cell),
        "owner.calls": (in_an_attribute, lambda: owner.calls),
        "slotted.calls": (in_a_slot, lambda: slotted.calls),
        "cls.calls": (in_a_class, lambda: cls.calls),
        "items[0]": (in_a_list, lambda: items[0]),
        "entries['calls']": (in_a_dict, lambda: entries["calls"]),
        "log[": (lambda: log.append(None), lambda: len(log)),
        "long_log[": (lambda: long_log.append(None), lambda: len(long_log) - 100),
        "members": (lambda: members.add(len(members)), lambda: len(members)),
        "waiting": (lambda: waiting.appendleft(None), lambda: len(waiting)),
        "heap": (lambda: heapq.heappush(heap, 0), lambda: len(heap)),
    }


@pytest.mark.parametrize("first", ["__call__", "precapture"])
@pytest.mark.parametrize("path", counters())
def test_a_counter_advances_once_in_each_call_even_if_strict(machine, path, first):
    count, read = counters()[path]
    x, y = machine.new(1), machine.new()
    step = relaunch.graphed(lambda y: (count(), machine.axpy(1.0, x, y))[1], strict=True)
    with warns(f"the function changed {re.escape(path)}") as caught:
        getattr(step, first)(y)
        for _ in range(29):
            step(y)
    assert (read(), machine.read(y), step.stats().replays) == (30, 30, 0)
    assert {warning.message.reason for warning in caught} == {relaunch.Reason.STATE_CHANGED}
    assert len(caught) == 1


def test_the_warning_gives_the_line_of_the_write():
    y, step = np.zeros(1), relaunch.graphed(lambda y: (count_in_a_global(), add(1.0, y))[1])
    with warns(f"{re.escape(__file__)}:{count_in_a_global.__code__.co_firstlineno + 2}"):
        step(y), step(y)


def test_a_strict_function_raises_if_guards_were_asked_for(machine):
    count, read = counters()["cell"]
    x, y = machine.new(1), machine.new()
    step = relaunch.graphed(
        lambda y: (count(), machine.axpy(1.0, x, y))[1], strict=True, guards=True
    )
    step(y)
    with pytest.raises(relaunch.NotReplayedError, match="changed cell"):
        step(y)
    assert read() == machine.read(y)


@quietly
@pytest.mark.parametrize("guards", [None, False])
def test_a_strict_function_still_raises_for_a_change_to_its_argument(guards):
    def advance(state, y):
        state.calls += 1
        add(1.0, y)

    state, y = type("State", (), {})(), np.zeros(1)
    state.calls = 0
    step = relaunch.graphed(advance, strict=True, guards=guards)
    with pytest.raises(relaunch.NotReplayedError, match=r"state\.calls"):
        step(state, y), step(state, y)


def test_buffers_that_the_function_swaps_stay_in_step(machine):
    now, later, runs = machine.new(1), machine.new(1), []

    @relaunch.graphed(device=machine.device)
    def step():
        nonlocal now, later
        machine.axpy(1.0, now, later)
        now, later = later, now

    with warns("changed now"):
        for _ in range(10):
            step()
            runs.append(machine.read(now))
    assert runs == [2, 3, 5, 8, 13, 21, 34, 55, 89, 144]


def test_a_capture_that_recorded_cleanly_is_launched_and_not_run_again(gpu, capsys):
    state, x = gpu.new(1), gpu.new(1)

    @relaunch.graphed
    def step(x):
        nonlocal state
        print("ran")
        doubled = gpu.new()
        gpu.axpy(2.0, state, doubled)
        state = doubled

    with warns("changed state"):
        for _ in range(4):
            step(x)
    assert (gpu.read(state), capsys.readouterr().out) == (16, "ran\n" * 4)


@quietly
@pytest.mark.parametrize("path", counters())
def test_state_is_put_back_after_a_capture_that_failed(gpu, standin, path):
    count, read = counters()[path]
    x, y = gpu.new(1), gpu.new()
    step = relaunch.graphed(lambda y: (count(), gpu.axpy(1.0, x, y))[1])
    step(y)
    standin.fail("cuStreamEndCapture", 1, 999)
    step(y)
    assert (read(), gpu.read(y)) == (2, 2)


@quietly
def test_a_key_that_a_defaultdict_added_is_put_back(gpu, standin):
    state, x, y = SimpleNamespace(seen=collections.defaultdict(list)), gpu.new(1), gpu.new()

    @relaunch.graphed
    def step(y):
        state.seen["step"].append(1)
        gpu.axpy(float(len(state.seen["step"])), x, y)
        state.seen = collections.defaultdict(list)

    step(y)
    standin.fail("cuStreamEndCapture", 1, 999)
    step(y)
    assert (gpu.read(y), step.stats().failures) == (2, 1)


@pytest.mark.parametrize(("first", "replays"), [("__call__", 2), ("precapture", 4)])
def test_lazy_set_up_replays_once_it_has_settled(machine, first, replays):
    model, y = SimpleNamespace(table=None, size=0), machine.new()

    @relaunch.graphed(strict=True)
    def step(y):
        if model.table is None:
            model.table, model.size = machine.new(2), 128
        machine.axpy(1.0, model.table, y)

    getattr(step, first)(y)
    for _ in range(4):
        step(y)
    assert (machine.read(y), step.stats().replays, step.stats().calls) == (10, replays, 5)


@quietly
def test_a_dirty_flag_is_obeyed_and_the_function_replays_between(cpu):
    table, y = SimpleNamespace(dirty=True, source=np.ones(1), doubled=np.zeros(1)), np.zeros(1)

    @relaunch.graphed
    def step(y):
        if table.dirty:
            cpu.axpy(2.0, table.source, table.doubled)
            table.dirty = False
        cpu.axpy(1.0, table.doubled, y)

    for call in range(40):
        table.dirty |= call % 10 == 0
        step(y)
    assert (y[0], step.stats().replays, step.stats().graphs) == (200, 34, 1)


def test_a_flag_that_is_dirty_on_every_call_is_named():
    table, y = SimpleNamespace(), np.zeros(1)
    step = relaunch.graphed(
        lambda y: (add(1.0 + table.dirty, y), setattr(table, "dirty", False))[0]
    )
    with warns(r"changed table\.dirty"):
        for _ in range(10):
            table.dirty = True
            step(y)
            assert not table.dirty
    assert y[0] == 20


def test_a_store_of_the_value_that_is_there_replays_until_the_caller_changes_it():
    state, y = SimpleNamespace(shape=None), np.zeros(1)

    @relaunch.graphed
    def step(y):
        state.shape = (len(y), 1.5)
        add(1.0, y)

    for _ in range(5):
        step(y)
    assert step.stats().replays == 3
    state.shape = (7, 1.5)
    step(y)
    assert state.shape == (1, 1.5)


def test_state_that_is_changed_and_restored_replays():
    scopes, state, y = [], SimpleNamespace(busy=False), np.zeros(1)

    @relaunch.graphed
    def step(y):
        scopes.append(2.0)
        state.busy = True
        add(scopes[-1], y)
        state.busy = False
        scopes.pop()

    for _ in range(5):
        step(y)
    assert (y[0], step.stats().replays) == (10, 3)


def test_the_caches_of_the_standard_library_are_not_the_users_state():
    logger, lock, y = logging.getLogger("guarded"), threading.Lock(), np.zeros(1)

    @relaunch.graphed
    def step(y):
        with lock:
            logger.debug("a step of %s", re.sub("a+", "b", "aa"))
            add(float(isinstance(y, collections.abc.Sized)), y)

    for call in range(5):
        re.compile(f"pattern {call}")
        logging.getLogger(f"guarded.{call}")
        step(y)
    assert (y[0], step.stats().replays) == (5, 3)


def filled(cls):
    made = cls()
    for value in [1.0] * 5 + [2.0] * 5:
        made.put(value)
    return made


SOURCES = {
    "iterator": (lambda: iter([1.0] * 5 + [2.0] * 5), next),
    "generator": (lambda: (1.0 + (call > 4) for call in range(10)), lambda it: it.send(None)),
    "loop": (lambda: iter([1.0] * 5 + [2.0] * 5), lambda it: next(each for each in it)),
    "slice": (lambda: itertools.count(), lambda it: 1.0 + (sum(itertools.islice(it, 1)) > 4)),
    "random": (lambda: random.Random(3), lambda rng: 1.0 + (rng.uniform(0, 1) > 0.6)),
    "saved random": (lambda: random.Random(3).random, lambda draw: 1.0 + (draw() > 0.6)),
    "numpy": (lambda: np.random.default_rng(3), lambda rng: 1.0 + (rng.random() > 0.6)),
    "old numpy": (lambda: np.random.RandomState(7).rand, lambda draw: 1.0 + (draw() > 0.9)),
    "queue": (lambda: filled(queue.Queue), lambda items: items.get()),
    "simple queue": (lambda: filled(queue.SimpleQueue), lambda items: items.get()),
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("kind", SOURCES)
def test_hidden_state_refuses_the_key(kind, is_argument):
    make, draw = SOURCES[kind]
    source, twin, y = make(), make(), np.zeros(1)
    step = relaunch.graphed(lambda given, y: add(draw(given or source), y))
    with warns("given|source"):
        for _ in range(10):
            step(source if is_argument else None, y)
    assert (y[0], step.stats().replays) == (sum(draw(twin) for _ in range(10)), 0)


@pytest.mark.parametrize("draw", [time.time, random.random, np.random.rand])
def test_a_clock_or_a_global_generator_refuses_the_key(draw):
    y, step = np.zeros(1), relaunch.graphed(lambda y: add(float(draw() >= 0), y), strict=True)
    with warns("no guard can check") as caught:
        for _ in range(5):
            step(y)
    assert (y[0], caught[0].message.reason) == (5, relaunch.Reason.HIDDEN_STATE)


def test_an_iterator_or_a_generator_that_the_run_makes_is_not_hidden_state():
    rates, y = [1.0, 2.0], np.zeros(1)
    step = relaunch.graphed(lambda y: add(next(iter(rates)) + (random.Random(1).random() < 1), y))
    for _ in range(5):
        step(y)
    assert (y[0], step.stats().replays) == (10, 3)


def stores_after_breaks():
    state, flags, errors, done = SimpleNamespace(done=False), {"done": False}, [], False

    def in_a_cell(y):
        nonlocal done
        if y[0] >= 5:
            done = True

    def finish():
        state.done = True

    def in_a_dict(y):
        if y[0] >= 5:
            flags["done"] = True

    return {
        "always": (lambda y: setattr(state, "done", bool(y[0] >= 5)), lambda: state.done),
        "cell": (in_a_cell, lambda: done),
        "dict": (in_a_dict, lambda: flags["done"]),
        "list": (lambda y: errors.append(1) if y[0] >= 5 else None, lambda: bool(errors)),
        "helper": (lambda y: finish() if y[0] >= 5 else None, lambda: state.done),
    }


@pytest.mark.parametrize("how", stores_after_breaks())
def test_a_branch_on_what_a_break_may_store_runs_eagerly(how):
    judge, is_done = stores_after_breaks()[how]

    @relaunch.graphed(strict=True)
    def step(y):
        add(0.0, y)
        relaunch.eager(judge)(y)
        if not is_done():
            add(1.0, y)

    y = np.zeros(1)
    with warns("graph break .* may change"):
        for _ in range(10):
            step(y)
    assert y[0] == 5


def test_a_store_by_a_break_that_nothing_foretold_is_reported():
    state, y = SimpleNamespace(done=False), np.zeros(1)
    judge = relaunch.eager(
        lambda y: exec("state.done = True", {"state": state}) if y[0] == 5 else None
    )

    @relaunch.graphed
    def step(y):
        add(1.0, y)
        judge(y)
        add(0.0 * state.done, y)

    with warns(r"state\.done") as caught:
        for _ in range(10):
            step(y)
    assert "this call may be wrong" in str(caught[0].message)
    assert step.stats().replays == 3


def test_a_break_may_keep_state_that_the_function_does_not_read(machine):
    model = SimpleNamespace(rate=2.0, history=[], table={"scale": 1.0})
    log = relaunch.eager(lambda history: history.append(model.table["scale"]))
    x, y = machine.new(1), machine.new()

    @relaunch.graphed
    def step(y):
        machine.axpy(1.0, x, y)
        log(model.history)
        machine.axpy(model.rate * model.table["scale"], x, y)

    for _ in range(5):
        step(y)
    assert (machine.read(y), len(model.history), step.stats().replays) == (15, 5, 3)
    model.history = []
    step(y)
    assert model.history == [1.0]


def test_a_change_that_only_a_break_sees_is_not_lost():
    state, seen, y = SimpleNamespace(phase="idle"), [], np.zeros(1)
    look = relaunch.eager(lambda: seen.append(state.phase))

    @relaunch.graphed
    def step(y):
        add(1.0, y)
        state.phase = "busy"
        look()
        state.phase = "idle"

    with warns(r"changed state\.phase"):
        for _ in range(5):
            step(y)
    assert seen == ["busy"] * 5
