"""Each refusal has a code, and a text that says where it arose and what to do."""

import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from machines import quietly

import relaunch
from relaunch import Reason

HEADER = Path(__file__).parents[2] / "include/relaunch/reason.h"


def here(lines_later=0):
    return f"({__file__}:{sys._getframe(1).f_lineno + lines_later})"


def test_the_codes_are_those_of_c():
    in_c = re.findall(r"RLN_REASON_(\w+) = (\d+)", HEADER.read_text())
    assert {name: int(code) for name, code in in_c} == {each.name: each.value for each in Reason}


@pytest.mark.parametrize("reason", list(Reason)[1:], ids=lambda reason: reason.name)
def test_each_code_has_advice(reason):
    assert re.fullmatch(r"\. [A-Z].+ \(a.py:1\)", relaunch._reasons.note(reason, "a.py:1"))


def test_host_code_is_blamed_on_its_line_and_its_argument(cpu):
    def step(x, total):
        cpu.axpy(1.0, x, total)
        total.sum()

    place = here(-2)
    step = relaunch.graphed(step)
    with pytest.warns(relaunch.GraphWarning) as caught:
        step(np.ones(1), np.ones(1))
    warning = caught[0].message
    assert warning.reason is Reason.HOST_CODE
    assert str(warning).endswith(place) and "relaunch.eager" in str(warning)
    assert "'total'" in str(warning)
    (refusal,) = step.refusals()
    assert refusal.reason is Reason.HOST_CODE and refusal.text in str(warning)


def test_a_refusal_of_the_arguments_is_blamed_on_the_call(cpu):
    pad = {"x": relaunch.Pad({0: "n"}, 0)}
    step, _ = cpu.adder(buckets={"n": [2]}, pad=pad, strict=True)
    with pytest.raises(relaunch.NotReplayedError, match="in argument 'x'. Add a larger") as caught:
        step(1.0, np.ones(3), np.ones(1))
    assert str(caught.value).endswith(here(-1))
    assert caught.value.reason is Reason.ABOVE_BUCKETS


@quietly
def test_each_kind_of_eager_call_has_its_own_code(cpu):
    x, y = np.ones(1), np.ones(1)
    step, _ = cpu.adder(copy="x")
    step(1.0, y, y)
    step.seal()
    step(1.0, x, y)
    step(2.0, x, y)
    assert [(each.reason, each.calls) for each in step.refusals()] == [
        (Reason.NOT_COPIED, 1),
        (Reason.SEALED, 2),
    ]


def counts_in(explanation):
    replayed, calls = map(int, re.search(r"(\d+) of (\d+) calls?", explanation).groups())
    others = re.findall(r"^  (\d+) calls?: ", explanation, re.MULTILINE)
    return replayed + sum(map(int, others)), calls


@quietly
@pytest.mark.parametrize("seed", range(20))
def test_the_counts_of_an_explanation_add_up_to_the_calls(cpu, seed):
    choose = random.Random(seed).choice
    x, y = np.ones(1), np.zeros(1)

    @relaunch.graphed(max_graphs=choose([1, 3, 256]), check=choose([0, 2]))
    def step(a, x, y, kind):
        if kind != "idle":
            cpu.axpy(a, x, y)
        if kind == "host":
            y.sum()

    outer = relaunch.graphed(lambda x, y: step(1.0, x, y, "plain"))
    actions = [
        *[lambda: step(choose([1.0, 2.0, 3.0, 4.0]), x, y, "plain")] * 8,
        lambda: [step(float(a), x, y, "plain") for a in range(choose([5, 700]))],
        lambda: step(1.0, x, y, choose(["idle", "host"])),
        lambda: step(1.0, x, y, np.array(["no key"])),
        lambda: step.precapture(choose([1.0, 9.0]), x, y, "plain"),
        lambda: outer(x, y),
        lambda: choose([step.seal, step.unseal, step.unseal, step.clear])(),
    ]
    step(1.0, x, y, "plain")
    for _ in range(60):
        choose(actions)()
        assert counts_in(step.explain()) == (step.stats().calls,) * 2, step.explain()
