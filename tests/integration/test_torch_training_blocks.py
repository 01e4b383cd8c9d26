"""A graphed block inside an eager training loop gives the eager run's losses and gradients."""

import collections
import functools
import gc
import weakref

import pytest
import torch
from torch import nn, optim
from torch.utils.checkpoint import checkpoint
from torch_helpers import BY_VALUE, new, randn, reserved, same_as_eager, warns
from training_helpers import STEPS, batches, loss_of, mlp, state_of

import relaunch

pytestmark = BY_VALUE

# The first call warms up, and the next two are recordings that have to agree.
REPLAYS = STEPS - 3


def once(block, hidden, target):
    loss_of(block(hidden), target).backward()


def train(use=once, build=mlp, between=None, count=STEPS, **options):
    """`use(block, hidden, target)` runs forward and backward, after an eager layer."""

    def program(graphed):
        model = nn.ModuleList([nn.Linear(4, 4), build()]).cuda()
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        block, fixed = graphed(model[1], **options), new(0, (3, 4))
        for number, (x, target) in enumerate(batches(count)):
            if between:
                between(number, model[1])
            optimizer.zero_grad()
            # Its result is at the same address each time.
            found = use(block, fixed.data.copy_(model[0](x)), target)
            yield found, state_of(model)
            optimizer.step()

    return same_as_eager(program)


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.function = mlp(), mlp(), function

    def forward(self, input):
        return self.function(self, input)


def block_of(function):
    return functools.partial(Block, function)


@pytest.mark.parametrize(
    "options",
    [{}, {"guards": False}, {"copy": ("input",)}, {"check": 2}, {"outputs": "reuse"}],
    ids=str,
)
def test_a_block_replays(options):
    stats = train(strict=True, **options)
    assert (stats.replays, stats.calls, stats.graphs, stats.mismatches) == (REPLAYS, STEPS, 1, 0)


def test_a_block_replays_on_activations_wherever_the_allocator_puts_them():
    def program(graphed):
        stem, body, losses = nn.Linear(4, 4).cuda(), mlp(), []
        optimizer = optim.SGD([*stem.parameters(), *body.parameters()], lr=0.1)
        block = graphed(body)
        for x, target in batches(20):
            optimizer.zero_grad()
            losses.append(loss_of(block(stem(x)), target))
            losses[-1].backward()
            optimizer.step()
        yield losses, state_of(stem), state_of(body)

    assert same_as_eager(program).replays >= 12


def test_a_block_replays_on_any_stream(any_torch_stream):
    assert train().replays == REPLAYS


def test_both_passes_are_one_launch_of_a_graph_each(standin):
    block, x = relaunch.graphed(mlp()), randn(3, 4)
    for _ in range(8):
        before = standin.calls("cuGraphLaunch")
        loss = block(x).sum()
        forward = standin.calls("cuGraphLaunch") - before
        loss.backward()
    assert (forward, standin.calls("cuGraphLaunch") - before) == (1, 2)


def test_dropout_batch_norm_and_autocast_are_replayed():
    def use(block, hidden, target):
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(block(hidden), target)
        loss.backward()
        return loss

    assert train(use, lambda: mlp(nn.BatchNorm1d(8), nn.Dropout())).replays == REPLAYS


def test_a_first_layer_accumulates_gradients_and_keeps_old_ones_whole():
    def program(graphed):
        model, kept = mlp(), []
        block = graphed(model, copy=("input",))
        for number in range(1, 16):
            loss = loss_of(block(randn(3, 4)), randn(3, 2))
            loss.backward()
            yield state_of(model)
            if number % 3 == 0:
                kept.append(model[0].weight.grad)
                model.zero_grad()
        yield kept

    assert same_as_eager(program).replays == 11


def twice(block, hidden, target):
    (loss_of(block(hidden), target) + block(2 * hidden).sum()).backward()


def test_a_second_call_before_the_backward_pass_runs_eagerly():
    with warns("backward pass of an earlier call is still to come"):
        assert train(twice, copy=("input",)).replays >= REPLAYS


def test_a_first_layer_that_is_called_twice_does_not_save_its_buffer():
    def program(graphed):
        model = mlp()
        block = graphed(model, copy=("input",))
        for _ in range(4):
            (block(randn(3, 4)) * block(randn(3, 4))).sum().backward()
            yield state_of(model)

    with warns("still to come"):
        same_as_eager(program)


def test_a_call_without_gradients_may_come_before_the_backward_pass():
    def use(block, hidden, target):
        loss = loss_of(block(hidden), target)
        with torch.no_grad():
            other = block(2 * hidden)
        loss.backward()
        return other

    assert train(use, copy=("input",)).replays == REPLAYS + STEPS - 2


def test_a_result_that_is_dropped_needs_no_backward_pass():
    assert train(lambda block, hidden, _: block(hidden).detach()).replays == REPLAYS


def test_the_layers_of_one_graphed_method_all_replay():
    def program(graphed):
        class Layer(nn.Linear):
            @graphed(copy=("x",))
            def forward(self, x):
                return super().forward(x).tanh()

        model = nn.Sequential(*(Layer(4, 4) for _ in range(3))).cuda()
        for x, _ in batches():
            model(x).sum().backward()
            yield state_of(model)

    def decorating(graphed):
        return program(lambda **options: functools.partial(graphed, **options))

    assert same_as_eager(decorating).replays == 3 * REPLAYS - 1


def checkpointed(reentrant, block, hidden, target):
    loss_of(checkpoint(block, hidden, use_reentrant=reentrant), target).backward()


def test_under_reentrant_checkpointing_both_forward_passes_replay():
    stats = train(functools.partial(checkpointed, True), lambda: mlp(nn.Dropout()))
    assert stats.replays == REPLAYS + STEPS - 2


def test_under_other_checkpointing_it_runs_eagerly():
    with warns("under checkpointing"):
        assert train(functools.partial(checkpointed, False), lambda: mlp(nn.Dropout())).replays == 0


@pytest.mark.parametrize("order", [2, 3])
def test_gradients_can_be_differentiated_again(order):
    def use(block, hidden, target):
        total = loss = loss_of(block(hidden), target)
        for _ in range(order - 1):
            (slope,) = torch.autograd.grad(loss, hidden, create_graph=True)
            loss = slope.square().sum()
        (total + loss).backward()
        return slope

    assert train(use).replays == REPLAYS


def test_a_block_may_differentiate_inside_itself():
    def forces(block, x):
        return torch.autograd.grad(block.first(x).sum(), x, create_graph=True)[0][:, :2] * 2

    assert train(build=block_of(forces)).replays == REPLAYS


def test_a_retained_graph_runs_backward_twice_and_a_freed_one_raises():
    def use(block, hidden, target):
        output = block(hidden)
        (first,) = torch.autograd.grad(output.sum(), hidden, retain_graph=True)
        loss_of(output, target).backward()
        with pytest.raises(RuntimeError, match="a second time"):
            output.sum().backward()
        return first

    assert train(use).replays == REPLAYS


def test_a_weight_that_is_updated_before_the_backward_pass_is_noticed():
    def use(block, hidden, target):
        loss = block(hidden).sum()
        block[2].weight.detach().mul_(0.5)
        # After an error, a worker thread could keep the graph until the next call has begun.
        with torch.autograd.set_multithreading_enabled(False):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                torch.autograd.grad(loss, hidden)

    assert train(use).replays == REPLAYS


Outputs = collections.namedtuple("Outputs", "left right again given label unused")


def test_each_part_of_a_nested_result_has_its_own_backward_pass():
    def heads(block, x):
        left = block.first(x)
        return Outputs(left, {"it": block.second(x.detach())}, left, x, left.argmax(), left * 2)

    def use(block, hidden, target):
        found = block(hidden)
        assert found.again is found.left and found.given is hidden
        loss_of(found.left, target).backward()
        loss_of(found.right["it"].mul_(2), target).backward()
        return found

    assert train(use, block_of(heads)).replays == REPLAYS


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.x = x.detach()
        context.save_for_backward(weight)
        return x**3 * weight

    @staticmethod
    def backward(context, given):
        (weight,) = context.saved_tensors
        return given * 3 * context.x**2 * weight, (given * context.x**3).sum(0)


def test_a_function_with_its_own_backward_is_replayed():
    build = block_of(lambda block, x: Cube.apply(x[:, :2], block.first[2].bias))
    assert train(build=build).replays == REPLAYS


def replace_weight(model):
    model.old = [model[0].weight]
    model[0].weight = nn.Parameter(model[0].weight.data)


CHANGES = {
    "a weight is frozen": lambda model: model[0].weight.requires_grad_(False),
    "a weight is replaced": replace_weight,
    "a weight gets other memory": lambda model: setattr(model[0].bias, "data", new(1, 8)),
    "a hook is added": lambda model: model[0].bias.register_hook(lambda g: 3 * g),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_steps_is_followed(name):
    between = lambda number, model: number == 6 and CHANGES[name](model)  # noqa: E731
    assert train(between=between, count=12).replays >= 6


def test_a_hook_on_a_parameter_runs_once_for_each_backward_pass():
    model, x, seen = mlp(), randn(3, 4), []
    model[0].bias.register_hook(seen.append)
    block = relaunch.graphed(model)
    for _ in range(8):
        block(x).sum().backward()
    assert (len(seen), block.stats().replays) == (8, 4)


def test_a_backward_pass_that_runs_host_code_is_eager():
    seen = []

    def logging(block, x):
        output = block.first(x)
        output.register_hook(lambda given: seen.append(given.sum().item()))
        return 2 * output

    with warns("the backward pass of Block: .*reads a device tensor"):
        assert train(build=block_of(logging)).replays == REPLAYS
    assert seen[:STEPS] == pytest.approx(seen[STEPS:])


def test_a_dropped_block_frees_its_memory_after_its_backward_pass():
    before, model, x = reserved(), mlp(), randn(3, 4)
    block = relaunch.graphed(model)
    for _ in range(7):
        model.zero_grad()
        block(x).sum().backward()
    expected, loss = 2 * model[0].weight.grad, block(x).sum()
    del block
    gc.collect()
    loss.backward()
    torch.testing.assert_close(model[0].weight.grad, expected)
    weight = weakref.ref(model[0].weight)
    del model, x, loss, expected
    assert (reserved(), weight()) == (before, None)


def with_break(block, x):
    return block.first(relaunch.eager(torch.sin)(x))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda block, x: block.first(x.relu_()), "writes to an argument"),
        (lambda block, x: x[:, :2], "shares its memory"),
        (with_break, "has a graph break"),
        (
            lambda block, x: checkpoint(
                block.first, x, use_reentrant=True, preserve_rng_state=False
            ),
            "uses checkpointing",
        ),
    ],
    ids=["write", "view", "break", "checkpoint"],
)
@pytest.mark.parametrize("copy", [(), ("input",)])
def test_a_block_that_cannot_be_replayed_runs_eagerly(function, reason, copy):
    def use(block, hidden, target):
        (loss_of(block(hidden), target) + hidden.sum()).backward()
        return hidden

    with warns(f"{reason}|writes to its memory directly" if copy else reason):
        assert train(use, block_of(function), copy=copy).replays == 0


@pytest.mark.parametrize("guards", [None, False])
def test_a_block_that_stores_an_extra_loss_runs_eagerly(guards):
    extra = {}

    def storing(block, x):
        extra["loss"] = block.second(x).sum()
        return block.first(x)

    def use(block, hidden, target):
        (loss_of(block(hidden), target) + extra["loss"]).backward()

    with warns("changed extra"):
        assert train(use, block_of(storing), guards=guards).replays == 0


def test_a_padded_block_runs_eagerly():
    options = {"buckets": {"n": [4]}, "pad": {"input": relaunch.Pad({0: "n"}, 0)}, "trim": {0: "n"}}
    with warns("is padded"):
        assert train(**options).replays == 0


def test_a_block_that_closes_over_an_activation_runs_eagerly():
    def program(graphed):
        weight, x = nn.Parameter(new(1)), new(2)
        doubled = weight + weight
        block = graphed(lambda x: x * doubled)
        for _ in range(5):
            block(x).sum().backward()
            yield weight.grad

    with warns("pass that as an argument"):
        assert same_as_eager(program).replays == 0
