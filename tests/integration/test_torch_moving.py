"""With no option, PyTorch's CUDA tensors are copied if they keep coming at new addresses."""

import types

import pytest
import torch
from torch import nn
from torch_helpers import BY_VALUE, new, randn, read, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE
CALLS = 12
# Three calls have new addresses before a copy seems worth it, and the next one captures.
REPLAYS = CALLS - 4


def fresh(*shape):
    return [randn(*shape) for _ in range(CALLS)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_replays_on_fresh_inputs(mode, any_torch_stream):
    def program(graphed):
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2)).cuda()
        step = graphed(model)
        with mode():
            yield [step(x) for x in fresh(3, 4)]

    stats = same_as_eager(program)
    assert (stats.graphs, stats.replays) == (1, REPLAYS)


def test_explain_says_which_argument_is_copied():
    step, weight = relaunch.graphed(lambda x, weight: x * weight), new(2)
    for x in fresh(4):
        step(x, weight)
    assert "'x' moves, and is copied" in step.explain() and "'weight'" not in step.explain()


def test_addresses_that_come_back_are_not_copied():
    step, pair = relaunch.graphed(lambda x: x * 2), [new(1), new(2)]
    assert [read(step(x)) for x in pair * 4] == [2, 4] * 4
    assert step.stats().graphs == 2 and "copied" not in step.explain()


def test_addresses_that_come_only_twice_are_copied():
    step, every = relaunch.graphed(lambda x: x * 2), [new(number) for number in range(8)]
    order = [first + offset for first in range(0, 8, 2) for offset in (0, 1, 0, 1)]
    assert [read(step(every[at])) for at in order] == [2 * at for at in order]
    assert step.stats().replays >= len(order) - 6


WRAPS = {
    "itself": (lambda x: x, lambda x: x),
    "in a list": (lambda x: [x], lambda given: given[0]),
    "in a dict": (lambda x: {"x": x}, lambda given: given["x"]),
    "a parameter": (lambda x: nn.Parameter(x, requires_grad=False), lambda x: x),
}
USES = {
    "read": lambda x: x.t().reshape(-1) + 1,
    "written": lambda x: x.mul_(2) + 1,
    "written through a view": lambda x: x[1:].add_(1).sum(),
    "as out=": lambda x: torch.add(x, 1, out=x).sum(),
    "returned": lambda x: (x.add_(1), x[0], x.contiguous()),
    "as running statistics": lambda x: nn.functional.batch_norm(
        torch.arange(8.0, device="cuda").view(2, 4), x[0], x[1], training=True
    ),
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("use", USES)
def test_what_is_written_is_copied_back(use, wrap):
    def program(graphed):
        pack, unpack = WRAPS[wrap]
        step, inputs = graphed(lambda given: USES[use](unpack(given))), fresh(2, 4)
        given = list(map(pack, inputs))
        results = [step(each) for each in given]
        yield results, inputs
        for x in inputs:
            x.zero_()
        yield results  # A view of an argument has changed with it.
        yield [torch.tensor(unpack(each)._version > 1) for each in given]

    assert same_as_eager(program).replays == REPLAYS


def test_strides_are_kept_and_overlapping_arguments_move_together():
    def program(graphed):
        step = graphed(lambda whole, part: (whole.mul_(1) + 0, part.flip(0) * part.stride(0))[1])
        inputs = fresh(4, 6)
        yield [step(x, x[1:, ::2].t()) for x in inputs], inputs

    same_as_eager(program)


def test_a_view_with_gaps_is_copied_only_if_it_is_not_written():
    def program(graphed, function):
        step, inputs = graphed(function), fresh(4, 6)
        yield [step(x[:, ::2]) for x in inputs], inputs

    assert same_as_eager(lambda graphed: program(graphed, lambda x: x + 1)).replays == REPLAYS
    assert same_as_eager(lambda graphed: program(graphed, lambda x: x.add_(1) + 1)).replays == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.as_strided((8,), (1,)) + 1,
        lambda x: x + x._base[4:],
        lambda x: x + x.data_ptr() % 7 * 0 + x.storage_offset(),
        lambda x: relaunch.eager(lambda v: v * 2)(x.add_(1)) + x,
    ],
)
def test_a_tensor_stays_in_the_key_if_a_copy_would_not_do(function):
    def program(graphed):
        step, inputs = graphed(function), fresh(8)
        yield [step(x[:4]) for x in inputs], inputs

    assert same_as_eager(program).replays == 0


def test_a_large_tensor_is_not_copied():
    step, inputs = relaunch.graphed(lambda x: x[:4] + 1), [new(1, 5 << 20) for _ in range(6)]
    assert [read(step(x)) for x in inputs] == [2] * 6 and step.stats().replays == 0


def test_an_argument_may_at_times_be_a_tensor_that_the_function_holds():
    def program(graphed):
        own = randn(4)
        step = graphed(lambda x: own.add_(1) + x.mul_(2) + own)
        inputs = fresh(4)
        yield [step(x) for x in [*inputs[:3], own, *inputs[3:], own, own, own]], inputs, own

    same_as_eager(program)


def test_a_tensor_on_an_object_is_copied_too():
    def program(graphed):
        state = types.SimpleNamespace()
        step, inputs = graphed(lambda y: state.x.add_(1) * y), fresh(4) + fresh(4)
        y, results = new(2), []
        for state.x in inputs:
            results.append(step(y))
        yield results, inputs

    assert same_as_eager(program).replays >= CALLS


def test_a_dynamic_scalar_gives_pytorch_its_value_and_the_warning_says_to_pass_a_tensor():
    step, x = relaunch.graphed(lambda t, x: (x * t + t * x).clamp(max=t + 2), dynamic="t"), new(1)
    with warns("'t' is dynamic.*pass a tensor"):
        assert [read(step(float(t), x)) for t in [1, 3] * 4] == [2, 5] * 4
    assert step.stats().graphs == 2
