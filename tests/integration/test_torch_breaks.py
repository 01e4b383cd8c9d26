"""PyTorch's results after a graph break that returns a view, and after a switch of greenlets."""

import pytest
import torch
from torch_helpers import BY_VALUE, new, randn, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE

tail = relaunch.eager(lambda x: x[1:])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [lambda x, view: view.add_(1), lambda x, view: x.add_(1)[1:] + view],
    ids=["through the view", "to its base"],
)
def test_a_view_from_a_break_stays_a_view(mode, write):
    def program(graphed):
        step, x = graphed(lambda x: write(x, tail(x)) * 2), randn(4)
        for _ in range(5):
            yield step(x), x

    with mode(), warns("may write to memory that the graph break"):
        same_as_eager(program)


@torch.no_grad()
def test_a_view_from_a_break_that_is_only_read_replays():
    def program(graphed):
        step, x = graphed(lambda x: tail(x * 2) + 1), randn(4)
        for _ in range(5):
            yield step(x.copy_(torch.randn(4)))

    assert same_as_eager(program).replays == 3


@pytest.mark.parametrize("first_switch", [1, 2])
def test_another_greenlets_operations_stay_out_of_a_run(first_switch):
    greenlet = pytest.importorskip("greenlet")
    home, runs, x, other = greenlet.getcurrent(), [], new(), new()

    @relaunch.graphed(guards=False)
    def step(x):
        runs.append(None)
        x.add_(1)
        if len(runs) >= first_switch:
            home.switch()

    worker, turns = greenlet.greenlet(lambda: [step(x) for _ in range(5)]), 0
    with warns("switches to another greenlet"):
        while not worker.dead:
            worker.switch()
            other.add_(1)
            turns += 1
    assert (x.tolist(), other.tolist()) == ([5] * 4, [turns] * 4)
