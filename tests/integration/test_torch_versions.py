"""Autograd notices a tensor that a replay has overwritten, as it does after the eager call."""

import weakref

import pytest
import torch
from torch_helpers import BY_VALUE, new, same_as_eager

import relaunch

pytestmark = BY_VALUE

WRITES = {
    "the argument": lambda x, state: x.mul_(2),
    "a view of it": lambda x, state: x[:2].zero_(),
    "its data": lambda x, state: x.data.mul_(2),
    "an outside tensor": lambda x, state: state.add_(x),
    "a detached part of one": lambda x, state: state.detach()[1:].add_(1),
    "out=": lambda x, state: torch.neg(x, out=state),
    "a list": lambda x, state: torch._foreach_neg_([x, state]),
    "nothing": lambda x, state: x + state,
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("copy", [(), ("x",)])
def test_a_write_is_counted(name, copy):
    def program(graphed):
        x, state, write = new(1), new(1), WRITES[name]
        step = graphed(lambda x: (write(x, state), None)[1], copy=copy)
        for _ in range(5):
            before = x._version, state._version
            step(x)
            yield x._version > before[0], state._version > before[1]

    assert same_as_eager(program).replays == 3


def test_a_backward_pass_raises_after_a_replay_has_overwritten_what_it_saved():
    weight, x, double = new(1).requires_grad_(), new(1), relaunch.graphed(lambda x: x.mul_(2))
    for _ in range(4):
        loss = (weight * x).sum()
        double(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert double.stats().replays == 2


def test_counting_keeps_no_tensor_alive():
    state, x = [new()], new(1)
    step = relaunch.graphed(lambda x: state[0].add_(x).sum())
    for _ in range(3):
        step(x)
    storage = weakref.ref(state.pop().untyped_storage())
    assert (storage(), step.stats().replays) == (None, 1)
