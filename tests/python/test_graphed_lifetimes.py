"""A cache keeps alive no more than it needs, and its cost grows no faster than its keys."""

import gc
import subprocess
import sys
import textwrap
import tracemalloc
import weakref

import numpy as np
import pytest
from machines import quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

MEGABYTE = 1 << 20


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_temporaries(cpu, **options):
    copy = relaunch.compile("void copy(const double *x, double *y) { y[0] = x[0]; }").copy

    @relaunch.graphed(**options)
    def step(x, y):
        for _ in range(40):
            scratch = np.empty(MEGABYTE // 8)
            copy(x, scratch)
            cpu.axpy(1.0, scratch, y)

    return step


def test_a_warm_up_frees_its_temporaries(cpu):
    step, x, y = with_temporaries(cpu), np.ones(1), np.zeros(1)
    assert peak_of(lambda: step(x, y)) < 6 * MEGABYTE
    for _ in range(3):
        step(x, y)
    assert (y[0], step.stats().replays) == (160, 2)


def test_temporaries_that_cannot_fit_are_never_held_at_once(cpu):
    step, x, y = with_temporaries(cpu, max_bytes=8 * MEGABYTE), np.ones(1), np.zeros(1)
    with warns("over budget"):
        assert peak_of(lambda: [step(x, y) for _ in range(8)]) < 6 * MEGABYTE
    assert y[0] == 320


class Batch:
    __slots__ = ("values",)  # So it has no weak references.

    def __init__(self, value):
        self.values = np.full(1, value)


@quietly
@pytest.mark.parametrize("calls", [1, 3])
@pytest.mark.parametrize("guards", [None, False])
def test_an_argument_that_the_program_dropped_is_let_go(cpu, calls, guards):
    step = relaunch.graphed(lambda batch, y: cpu.axpy(1.0, batch.values, y), guards=guards)
    y, alive = np.zeros(1), []
    for value in range(40):
        batch = Batch(float(value))
        alive.append(weakref.ref(batch.values))
        for _ in range(calls):
            step(batch, y)
    assert y[0] == calls * sum(range(40))
    assert sum(each() is not None for each in alive) <= 2


@quietly
def test_a_key_seen_once_keeps_nothing_alive(cpu):
    step = relaunch.graphed(lambda batch, y: cpu.axpy(1.0, batch.values, y), strict=True)
    y = np.zeros(1)
    for value in range(20):
        batch = Batch(float(value))
        alive = weakref.ref(batch.values)
        step(batch, y)
        del batch
        assert alive() is None
    assert y[0] == sum(range(20))


def test_new_objects_at_one_address_each_get_their_own_result(cpu):
    class Rate:
        __slots__ = ("value",)

    step = relaunch.graphed(lambda rate, x, y: cpu.axpy(rate.value, x, y), strict=True)
    x, y = np.ones(1), np.zeros(1)
    for value in [1.0, 2.0, 2.0, 2.0, 3.0, 1.0] * 3:
        rate = Rate()
        rate.value = value
        step(rate, x, y)
        del rate
    assert y[0] == 33


def test_an_argument_without_weak_references_keeps_its_graph_while_it_lives(cpu):
    step = relaunch.graphed(lambda batch, y: cpu.axpy(1.0, batch.values, y))
    y, batches = np.zeros(1), [Batch(1.0) for _ in range(30)]
    for batch in batches * 3:
        step(batch, y)
    assert (y[0], step.stats().replays) == (90, 30)


class Solver:
    def __init__(self, machine, method):
        self.axpy, self.x, self.y = machine.axpy, machine.new(1), machine.new()
        self.step = relaunch.graphed(getattr(self, method), device=machine.device)

    def returns_nothing(self):
        self.axpy(1.0, self.x, self.y)

    def returns_itself(self):
        self.returns_nothing()
        return self

    def returns_itself_in_a_dict(self):
        self.returns_nothing()
        return {"solver": self, "y": self.y}

    @relaunch.eager
    def report(self):
        return None

    def has_a_break(self):
        self.returns_nothing()
        self.report()


@pytest.mark.parametrize("calls", [1, 4])
@pytest.mark.parametrize(
    "method", ["returns_nothing", "returns_itself", "returns_itself_in_a_dict", "has_a_break"]
)
def test_an_object_that_holds_its_graphed_method_is_collected(machine, method, calls):
    solver = Solver(machine, method)
    for _ in range(calls):
        solver.step()
        gc.collect()
    assert (machine.read(solver.y), solver.step.stats().replays) == (calls, max(calls - 2, 0))
    alive = weakref.ref(solver)
    del solver
    gc.collect()
    assert alive() is None


def test_the_death_of_an_object_takes_just_the_keys_that_name_it(cpu):
    class Tag:
        pass

    step = relaunch.graphed(lambda a, b, y: cpu.axpy(1.0, y, y), max_graphs=1000)
    y, tags = np.zeros(1), {index: Tag() for index in range(20)}
    for a in tags:
        for b in tags:
            step.precapture(tags[a], tags[b], y)
    for left in reversed(range(20)):
        del tags[left * 7 % 20]
        assert step.stats().graphs == left * left


def test_a_dict_that_is_its_own_attributes_is_keyed_by_its_items(cpu):
    class Settings(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    settings, x, y = Settings(rate=1.0), np.ones(1), np.zeros(1)
    step = relaunch.graphed(lambda settings, x, y: cpu.axpy(settings.rate, x, y))
    for settings.rate in [1.0] * 4 + [10.0] * 4:
        step(settings, x, y)
    assert (y[0], step.stats().replays) == (44, 4)


@pytest.mark.parametrize("stack_size", [0, 1 << 20])
def test_deep_recursion_is_an_error_and_not_a_crash(stack_size):
    program = f"""
        import sys, threading, warnings, relaunch
        warnings.simplefilter("ignore")
        sys.setrecursionlimit(1 << 30)

        @relaunch.graphed
        def descend(depth):
            return depth and 1 + descend(depth - 1)

        def main():
            try:
                descend(1 << 29)
            except RecursionError:
                print(descend(50))

        threading.stack_size({stack_size})
        threading.Thread(target=main).start() if {stack_size} else main()
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stdout) == (0, "50\n"), done.stderr[-2000:]
