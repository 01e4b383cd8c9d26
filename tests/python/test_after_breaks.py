"""What follows a graph break may depend on what the break did. The result is the plain one's."""

import contextlib
import dataclasses
import types

import numpy as np
import pytest
from machines import quietly, warns

import relaunch

pytestmark = pytest.mark.filterwarnings("error::relaunch.GraphWarning")

CALLS = 10


def plain(function):
    return function


def graphed(function):
    return relaunch.graphed(function, strict=True)  # These refusals only warn, even so.


TABLE = np.zeros(3)
SHARED = {
    "a view of an operand": lambda y, state: y[1:],
    "an attribute": lambda y, state: state.buffer,
    "a view of an attribute": lambda y, state: state.buffer[1:],
    "a view of a global": lambda y, state: TABLE[2:],
    "a view in a dict": lambda y, state: {"part": y[1:]},
}


def tensor_in(result):
    return result["part"] if isinstance(result, dict) else result


@quietly
@pytest.mark.parametrize("choose", SHARED.values(), ids=SHARED)
def test_a_write_through_what_a_break_returned_is_kept(cpu, choose):
    def run(wrap):
        TABLE[:] = 0
        one, y, state = np.ones(1), np.zeros(2), types.SimpleNamespace(buffer=np.zeros(2))
        select = relaunch.eager(choose)
        step = wrap(lambda one, y: cpu.axpy(1.0, one, tensor_in(select(y, state))))
        for _ in range(CALLS):
            step(one, y)
        return [*y, *state.buffer, *TABLE]

    assert run(graphed) == run(plain) and sum(run(plain)) == CALLS


@quietly
def test_a_view_that_a_break_returned_shows_later_writes_to_its_base(machine):
    def run(wrap):
        one, x, total = machine.new(1), machine.new(), machine.new()
        view = relaunch.eager(lambda: x)

        def step(one, total):
            seen = view()
            machine.axpy(1.0, one, x)
            machine.axpy(1.0, seen, total)

        step = wrap(step)
        for _ in range(CALLS):
            step(one, total)
        return machine.read(total)

    assert run(graphed) == run(plain) == sum(range(CALLS + 1))


def test_a_moving_view_that_is_only_read_replays(cpu):
    rows = iter(np.arange(float(CALLS)).reshape(CALLS, 1))
    next_row, total = relaunch.eager(rows.__next__), np.zeros(1)

    @graphed
    def step(total):
        row = next_row()
        cpu.axpy(1.0, row, total)
        return row

    assert [step(total)[0] for _ in range(CALLS)] == list(range(CALLS))
    assert (total[0], step.stats().replays) == (sum(range(CALLS)), CALLS - 2)


def test_a_new_tensor_from_a_break_may_be_written(cpu):
    doubled, one = relaunch.eager(lambda y: (2 * y, None)), np.ones(1)

    @graphed
    def step(one):
        result, _ = doubled(one)
        cpu.axpy(1.0, one, result)
        return result

    assert [step(one)[0] for _ in range(CALLS)] == [3] * CALLS
    assert step.stats().replays == CALLS - 2


@relaunch.eager
def verify(y):
    if y[0] > 4:
        raise OverflowError


@contextlib.contextmanager
def forgiving():
    try:
        yield
    except OverflowError:
        return


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        return kind is OverflowError


def in_except(y, reset):
    try:
        verify(y)
    except OverflowError:
        reset()


def in_bare_except(y, reset):
    try:
        with contextlib.nullcontext():
            verify(y)
    except:  # noqa: E722
        reset()


def in_finally(y, reset):
    try:
        verify(y)
    finally:
        reset()


def in_callers_except(y, reset):
    try:
        [verify(y) for _ in range(1)]
    except (KeyError, OverflowError):
        reset()


def in_suppress(y, reset):
    with contextlib.suppress(OverflowError):
        verify(y)


def in_generator(y, reset):
    with forgiving():
        verify(y)


def in_class(y, reset, manager=Forgiving()):  # noqa: B008
    with manager:
        verify(y)


HANDLED = [in_except, in_bare_except, in_finally, in_callers_except]
HANDLED += [in_suppress, in_generator, in_class]


@pytest.mark.parametrize("guarded", HANDLED, ids=lambda each: each.__name__)
def test_an_exception_from_a_break_reaches_the_functions_handler(cpu, guarded):
    def run(wrap):
        one, y, history = np.ones(1), np.zeros(1), []

        def step(one, y):
            cpu.axpy(1.0, one, y)
            guarded(y, lambda: cpu.axpy(-0.5, one, y))
            cpu.axpy(0.25, one, y)

        step = wrap(step)
        for _ in range(CALLS):
            try:
                step(one, y)
                history.append(y[0])
            except OverflowError:
                history.append(-y[0])
        return history

    with warns("the graph break 'verify' is inside a"):
        assert run(graphed) == run(plain)


@contextlib.contextmanager
def tidy():
    try:
        yield
    finally:
        pass


class Tidy:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        return False


def test_a_break_whose_exception_nothing_would_end_replays(cpu):
    @graphed
    def step(one, y):
        try:
            cpu.axpy(1.0, one, y)
        except KeyError:
            return
        with tidy(), Tidy(), np.errstate():
            verify(y)

    one, y = np.ones(1), np.zeros(1)
    for _ in range(4):
        step(one, y)
    with pytest.raises(OverflowError):
        step(one, y)
    assert step.stats().replays == 3


@dataclasses.dataclass
class Node:
    left: object = None
    right: object = None


def cyclic_node(y):
    node = Node()
    node.left = node.right = node
    return node


def cyclic_list(y):
    items = [y]
    items += [items, items]
    return items


def shared_twice_at_each_level(y):
    for _ in range(60):
        y = [y, y]
    return y


@pytest.mark.parametrize("make", [cyclic_node, cyclic_list, shared_twice_at_each_level])
def test_a_value_with_cycles_or_sharing_goes_to_a_break(cpu, make):
    seen, one, y = [], np.ones(1), np.zeros(1)
    look, value = relaunch.eager(lambda value: seen.append(type(value))), make(y)
    step = graphed(lambda one, y: (cpu.axpy(1.0, one, y), look(value))[1])
    for _ in range(5):
        step(one, y)
    assert (y[0], seen, step.stats().replays) == (5, [type(value)] * 5, 3)
