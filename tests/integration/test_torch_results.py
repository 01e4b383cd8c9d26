"""Common operations and whole models give under graphed what they give eagerly."""

import pytest
import torch
from torch import nn
from torch_helpers import BY_VALUE, IDIOMS, randn, same_as_eager

pytestmark = BY_VALUE


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", IDIOMS)
def test_a_common_operation_gives_eagers_result_and_writes(mode, name):
    def program(graphed):
        step, x, index = graphed(IDIOMS[name]), randn(4), torch.tensor([0]).cuda()
        for call in range(5):
            yield step(x.copy_(torch.randn(4)), index.fill_(call % 3)), x

    with mode():
        assert same_as_eager(program).replays == 3


def perceptron():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 8))


def convolutions():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))


def attention():
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)


MODELS = {perceptron: (3, 8), convolutions: (3, 2, 6, 6), attention: (5, 3, 8)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("make", MODELS)
@torch.no_grad()
def test_a_model_gives_eagers_results_for_new_inputs(make, dtype):
    def program(graphed):
        step, x = graphed(make().to("cuda", dtype).eval()), randn(*MODELS[make], dtype=dtype)
        yield [step(x.copy_(torch.randn(x.shape))) for _ in range(5)]

    assert same_as_eager(program).replays == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@torch.no_grad()
def test_under_autocast_a_replay_casts_the_weights_that_were_loaded_since(dtype):
    def program(graphed):
        model, x = perceptron().cuda(), randn(3, 8)
        step = graphed(model)
        for _ in range(5):
            model.load_state_dict(perceptron().state_dict())
            with torch.autocast("cuda", dtype):
                y = step(x)
            assert y.dtype == dtype
            yield y

    assert same_as_eager(program).replays == 3


@torch.no_grad()
def test_running_statistics_take_in_each_batch_once():
    def program(graphed):
        model, x = convolutions().cuda().train(), randn(*MODELS[convolutions])
        step = graphed(model)
        for _ in range(5):
            yield step(x.copy_(torch.randn(x.shape))), model.state_dict()

    assert same_as_eager(program).replays == 3


def test_graphs_that_evict_each_other_give_eagers_results():
    def program(graphed):
        total, inputs = randn(4), [randn(4) for _ in range(4)]
        step = graphed(lambda x: total.add_(x.sin() * total.cos()) * 2, max_graphs=2)
        for x in inputs * 2:
            yield [step(x) for _ in range(6)], total

    stats = same_as_eager(program)
    assert stats.evictions > 0 and stats.replays > 16
