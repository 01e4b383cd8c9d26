"""Random programs whose tensors move and overlap and whose scalars change, graphed and plain."""

import contextlib
import random
import types

import numpy as np
import pytest
from argument_helpers import kernels
from machines import quietly

import relaunch

SIZE = 6
TENSORS = ["x", "y", "y", "pair[0]", "pair[1]", "state.field", "own", "made"]
NUMBERS = ["t", "n", "0.5", "(t + n) / 7", "-t * 0.25", "1 / (n + 1)", "state.rate"]
RARE_NUMBERS = ["(t > 1) / 2", "n % 2", "(x is own) / 2", "float(x is y)"]
RESULTS = ["None", "made", "made", "y", "x[1:3]", "(made, t + 1)", "made[1:]", "(made, made[2:])"]

PROGRAM = """
def step(t, n, x, y, pair):
    made = np.empty(SIZE)
    k.scale(SIZE, 0.5, x, made)
{body}
    return {result}
"""


def part(rng):
    return rng.choice(TENSORS) + rng.choice(["", "", "[1:]", "[2:]"])


def statement(rng):
    number = rng.choice(RARE_NUMBERS if rng.random() < 0.06 else NUMBERS)
    launch = f"({rng.choice(['4', '4', 'n'])}, {number}, {part(rng)}, {part(rng)})"
    if rng.random() < 0.08:
        return f"note({rng.choice(NUMBERS)}, {part(rng)})"
    return f"k.{rng.choice(['axpy', 'scale'])}{launch}"


class Tensors:
    """Gives out a new array, an old one, or a window of a long one, as a place's habit has it."""

    def __init__(self, rng):
        self._rng, self._habits = rng, {}
        self.series = np.arange(40.0) / 40
        self.made = [np.full(SIZE, 0.25)]

    def choose(self, place):
        rng = self._rng
        habit = self._habits.setdefault(place, rng.choice(["same", "new", "new", "window", "any"]))
        if habit == "any" or rng.random() < 0.03:
            habit = rng.choice(["old", "new", "window"])
        if habit == "window":
            return self.series[rng.randrange(len(self.series) - SIZE) :][:SIZE]
        if habit == "old":
            return rng.choice(self.made[:4])
        if habit == "new" or (place, "same") not in self._habits:
            self.made.append(np.full(SIZE, rng.random()))
            self._habits[place, "same"] = self.made[-1]
        return self._habits[place, "same"]


def history(seed, wrap, stream):
    rng = random.Random(seed)
    body = "\n".join("    " + statement(rng) for _ in range(rng.randint(1, 4)))
    source = PROGRAM.format(body=body, result=rng.choice(RESULTS))
    tensors, log, results = Tensors(rng), [], []
    state = types.SimpleNamespace(rate=0.5)
    note = relaunch.eager(lambda number, view: log.append((number, view.sum())))
    names = {"np": np, "k": kernels(), "SIZE": SIZE, "state": state, "own": tensors.made[0]}
    exec(source, namespace := {**names, "note": note})
    step, result = wrap(namespace["step"]), None
    for index in range(40):
        state.field = tensors.choose("field")
        x, y, *pair = map(tensors.choose, ("x", "y", "first", "second"))
        if isinstance(result, np.ndarray) and len(result) == SIZE and seed % 2:
            x = result
        call = getattr(step, "precapture", step) if rng.random() < 0.02 else step
        results.append(result := call(index % 7 / 4, rng.randint(0, 4), x, y, pair))
    if stream:
        stream.synchronize()
    return (tensors.series, tensors.made, log, results), source, step


@quietly
@pytest.mark.parametrize(
    ("options", "is_queued"), [({}, False), ({}, True), ({"check": 3, "max_graphs": 3}, False)]
)
def test_random_programs_give_what_the_plain_ones_do(options, is_queued):
    def graphed(step):
        return relaunch.graphed(step, dynamic=("t", "n"), **options)

    replays, seeds = 0, range(80)
    stream = relaunch.Stream("cpu") if is_queued else None
    for seed in seeds:
        expected, source, _ = history(seed, lambda step: step, None)
        with relaunch.use_stream(stream) if stream else contextlib.nullcontext():
            got, _, step = history(seed, graphed, stream)
        np.testing.assert_equal(got, expected, f"seed {seed}:\n{source}")
        assert step.stats().mismatches == 0, f"seed {seed}:\n{source}{step.explain()}"
        replays += step.stats().replays
    assert replays > len(seeds) * 40 / 4
