"""Random programs that read and change their surroundings, with `graphed` and without."""

import collections
import random
import types

import numpy as np
import pytest
from machines import quietly

import relaunch

NUMBERS = [
    *("first", "second", "cell", "state.rate", "state.inner.rate", "state.slotted.rate"),
    *("State.shared", "state.table['a']", "state.table['b']", "state.row[0]", "state.row[-1]"),
    *("given.rate", "state.waiting[0]"),
]
TENSORS = ["left", "held", "state.now", "state.inner.now", "state.buffers[0]", "state.buffers[1]"]
READS = [
    *("sum(state.row)", "len(state.row)", "state.table.get('c', 1)", "max(state.table.values())"),
    *(
        "state.doubled",
        "helper()",
        "getattr(state, 'extra', 2)",
        "int('c' in state.table)",
        "scale",
    ),
    *("int(state.row == [1, 2])", "int(state.inner is given)", "sum(n for n in state.waiting)"),
]
CHANGES = [
    *(
        "state.row.append(1)",
        "state.row[1:] = []",
        "state.row = [*state.row]",
        "state.row.reverse()",
    ),
    *("state.table['c'] = 2", "state.table.pop('c', None)", "state.table = dict(state.table)"),
    *("state.extra = 3", "vars(state).pop('extra', None)", "state.waiting.rotate()"),
    *("state.inner, state.other = state.other, state.inner", "state.buffers.reverse()"),
    "state.inner = types.SimpleNamespace(**vars(state.inner))",
]

PROGRAM = """
first = second = 1
left = new(1)

class Slotted:
    __slots__ = ("rate",)

class State:
    shared = 1
    doubled = property(lambda self: 2 * self.rate)

def helper():
    return second + state.inner.rate

state = State()
state.rate, state.slotted, state.table, state.row = 1, Slotted(), dict(a=1, b=2), [1, 2]
state.slotted.rate, state.waiting = 1, collections.deque([1, 2])
state.now, state.buffers = new(2), [new(3), new(4)]
state.inner, state.other = (types.SimpleNamespace(rate=n, now=new(n)) for n in (1, 2))

def make():
    cell, held = 1, new(5)

    def step(given, scale, y):
        global first, second, left
        nonlocal cell, held
{step}

    def change(which, given):
        global first, second, left
        nonlocal cell, held
{changes}

    def look(given):
        return [{numbers}, state.row, state.table], [{tensors}]

    return step, change, look
"""


def number(rng):
    return rng.choice(NUMBERS + READS)


def change(rng):
    place, other = rng.sample(NUMBERS, 2)
    tensor, another = rng.sample(TENSORS, 2)
    return rng.choice(
        [
            *(f"{place} = {rng.randint(1, 2)}", f"{place} = 3 - {place}", f"{place} = {other}"),
            *(f"{tensor}, {another} = {another}, {tensor}", f"{tensor} = new({rng.randint(1, 3)})"),
            *rng.sample(CHANGES, 2),
        ]
    )


def statement(rng, changes_share):
    launch = f"axpy({number(rng)} / 8, {rng.choice(TENSORS)}, {rng.choice(['y', 'y', *TENSORS])})"
    body = change(rng) if rng.random() < changes_share else launch
    return f"if {number(rng)} > 1: {body}" if rng.random() < 0.3 else body


def history(seed, machine, wrap):
    rng = random.Random(seed)
    changes_share = rng.choice([0, 0, 0.3])
    lines = [
        "axpy(1.0, left, y)",
        *(statement(rng, changes_share) for _ in range(rng.randint(1, 5))),
    ]
    changes = [f"if which == {index}: {change(rng)}" for index in range(4)]
    source = PROGRAM.format(
        step="\n".join(" " * 8 + line for line in lines),
        changes="\n".join(" " * 8 + line for line in changes),
        numbers=", ".join(NUMBERS),
        tensors=", ".join(TENSORS),
    )
    namespace = {
        "new": machine.new,
        "axpy": machine.axpy,
        "types": types,
        "collections": collections,
    }
    exec(source, namespace)
    step, make_change, look = namespace["make"]()
    step, state, outputs, seen = wrap(step), namespace["state"], [machine.new(), machine.new()], []
    for _ in range(40):
        given = state.other if rng.random() < 0.1 else state.inner
        if rng.random() < 0.2:
            make_change(rng.randrange(4), given)
        is_precapture = rng.random() < 0.05
        call = getattr(step, "precapture", step) if is_precapture else step
        call(given, 1 + (rng.random() < 0.1), outputs[rng.random() < 0.2])
        numbers, tensors = look(given)
        seen.append((repr(numbers), [machine.read(each) for each in (*tensors, *outputs)]))
    return seen, source, step


@quietly
@pytest.mark.parametrize("options", [{}, {"check": 3, "max_graphs": 3}])
def test_random_programs_give_what_the_plain_ones_do(machine, options):
    replays = 0
    for seed in range(60):
        expected, source, _ = history(seed, machine, lambda step: step)
        got, _, step = history(seed, machine, lambda step: relaunch.graphed(step, **options))
        np.testing.assert_equal(got, expected, f"seed {seed}:\n{source}")
        replays += step.stats().replays
    assert replays > 60 * 40 / 4
