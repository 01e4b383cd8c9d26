"""Guards on PyTorch's modules and tensors, checked by value."""

import inspect
import warnings
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch_helpers import BY_VALUE, new, randn, read, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1), nn.BatchNorm1d(4))
        self.register_buffer("shift", torch.ones(4))
        self.scale, self.steps_done = 1.0, 0

    def forward(self, x):
        return self.layers(x) * self.scale + self.shift


def resize_storage(model):
    storage = model.shift.untyped_storage()
    storage.resize_(1 << 12)
    model.shift.fill_(3)


CHANGES = {
    "setting": lambda model: setattr(model, "scale", 2.0),
    "inner setting": lambda model: setattr(model.layers[1], "negative_slope", 0.5),
    "parameter": lambda model: setattr(model.layers[0], "weight", nn.Parameter(randn(4, 4))),
    "data": lambda model: setattr(model.layers[0].weight, "data", randn(4, 4)),
    "strides": lambda model: model.layers[0].weight.t_(),
    "storage": resize_storage,
    "buffer": lambda model: setattr(model, "shift", randn(4)),
    "no bias": lambda model: setattr(model.layers[0], "bias", None),
    "module": lambda model: model.layers.__setitem__(1, nn.Tanh()),
    "appended module": lambda model: model.layers.append(nn.Tanh()),
    "hook": lambda model: model.layers[0].register_forward_hook(lambda *call: call[-1] * 2),
    "forward": lambda model: setattr(model.layers[1], "forward", torch.sin),
    "inner mode": lambda model: model.layers[2].train(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_model_is_another_key(change):
    @torch.no_grad()
    def program(graphed):
        model, x = Model().cuda().eval(), randn(3, 4)
        step = graphed(model)
        for model.steps_done in range(8):
            if model.steps_done == 4:
                CHANGES[change](model)
            yield step(x)

    assert same_as_eager(program).replays == 4


def test_a_hook_on_every_module_is_seen():
    @torch.no_grad()
    def program(graphed):
        step, x = graphed(Model().cuda().eval()), randn(3, 4)
        yield [step(x) for _ in range(3)]
        with nn.modules.module.register_module_forward_hook(lambda *call: call[-1] + 1):
            yield [step(x) for _ in range(3)]
        yield step(x)

    assert same_as_eager(program).replays == 3


@pytest.mark.parametrize("how", ["parameter", "data"])
@torch.no_grad()
def test_old_weights_are_not_pinned(how):
    model, x = Model().cuda().eval(), randn(3, 4)
    step = relaunch.graphed(model)
    step.precapture(x)
    old = weakref.ref(model.layers[0].weight.untyped_storage())
    CHANGES[how](model)
    assert (old(), step.stats().graphs) == (None, 0)
    assert "weight" in step.explain()


def test_a_weight_that_comes_to_need_a_gradient_gets_one():
    weight, x = new(2), new(3)
    step = relaunch.graphed(lambda x: x * weight)
    for _ in range(3):
        step(x)
    weight.requires_grad_()
    step(x).sum().backward()
    assert read(weight.grad) == 3


def test_an_optimizer_follows_its_learning_rate_and_its_gradients():
    def program(graphed):
        weight = nn.Parameter(new(0))
        optimizer, gradients = torch.optim.SGD([weight], lr=1.0), [new(1), new(10)]
        step = graphed(optimizer.step, device="cuda:0")
        for call in range(16):
            weight.grad = gradients[call % 2]
            optimizer.param_groups[0]["lr"] = 1.0 if call < 8 else 0.5
            step()
            yield weight

    assert same_as_eager(program).replays == 8


def test_state_that_is_rebound_and_returned_survives_other_graphs():
    def program(graphed):
        state, x = new(1), new(1)

        @graphed
        def step(x, advances):
            nonlocal state
            result = (2 * state + x) * 1
            if advances:
                state = result
            return result

        for call in range(12):
            yield step(x, call > 2 and call % 2 == 0), state

    with warns("changed state"):
        same_as_eager(program)


def test_a_custom_operator_is_followed():
    settings = {"rate": 1.0}

    @torch.library.custom_op("guards::scale", mutates_args=())
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * settings["rate"]

    step, x = relaunch.graphed(lambda x: scale(x.clone())), new(1)
    rates = [1.0] * 3 + [2.0] * 3
    assert [read(step(x)) for settings["rate"] in rates] == rates
    assert step.stats().replays == 2


@pytest.mark.parametrize("is_module", [False, True])
def test_what_a_compiled_function_reads_is_guarded_and_our_own_code_is_not_compiled(is_module):
    @torch.no_grad()
    def program(graphed):
        model, x = Model().cuda().eval(), randn(3, 4)
        function = model if is_module else lambda x: x * model.scale
        step = graphed(torch.compile(function, backend="eager", dynamic=False))
        for model.steps_done in range(10):
            model.scale = 1.0 if model.steps_done < 5 else 2.0
            yield step(x)

    with warnings.catch_warnings():  # PyTorch 2.11's compiler imports its own deprecated code.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.compiler.reset()
    frames = torch._dynamo.utils.counters["frames"]
    before = frames["total"]
    assert same_as_eager(program).replays >= 4
    assert frames["total"] - before < 16


def test_a_llama_replays_and_follows_a_change_deep_inside_it():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 32}
    config = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)

    @torch.no_grad()
    def program(graphed):
        model = transformers.LlamaForCausalLM(config).cuda().eval()
        cache = transformers.StaticCache(config=config, max_cache_len=16)
        tokens = torch.ones(1, 1, dtype=torch.long).cuda()
        takes_cache = "cache" in inspect.signature(model.forward).parameters
        cache_name = "cache" if takes_cache else "past_key_values"
        model(tokens, **{cache_name: cache})
        step = graphed(lambda tokens: model(tokens, **{cache_name: cache}).logits)
        for call in range(8):
            model.model.layers[1].input_layernorm.variance_epsilon = 1e-6 if call < 4 else 1.0
            yield step(tokens)

    assert same_as_eager(program).replays == 4
