"""A whole training step under graphed gives the losses, weights and gradients of the eager run."""

import gc
import weakref

import pytest
import torch
from torch import nn, optim
from torch.utils.checkpoint import checkpoint
from torch_helpers import BY_VALUE, new, randn, reserved, same_as_eager, warns
from training_helpers import STEPS, batches, loss_of, mlp, state_of

import relaunch

pytestmark = [
    *BY_VALUE,
    pytest.mark.filterwarnings("ignore:This instance was constructed with capturable"),
]

OPTIMIZERS = {
    "SGD": lambda weights: optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.01),
    "Adam": lambda weights: optim.Adam(weights, lr=0.01, capturable=True),
    "fused AdamW": lambda weights: optim.AdamW(weights, lr=0.01, capturable=True, fused=True),
    "RMSprop": lambda weights: optim.RMSprop(weights, lr=0.01, capturable=True, foreach=False),
}


def usual_step(model, optimizer):
    def step(x, target):
        optimizer.zero_grad()
        loss = loss_of(model(x), target)
        loss.backward()
        optimizer.step()
        return loss

    return step


def train(make_step=usual_step, make_optimizer=OPTIMIZERS["SGD"], between=None, **options):
    """`between(number, model, optimizer)` comes before each step."""
    count, build = options.pop("count", STEPS), options.pop("build", mlp)

    def program(graphed):
        model = build()
        optimizer = make_optimizer(model.parameters())
        step = graphed(make_step(model, optimizer), **options)
        for number, batch in enumerate(batches(count)):
            if between:
                between(number, model, optimizer)
            yield step(*batch), state_of(model)

    return same_as_eager(program)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_replays_from_its_fourth_call(name):
    stats = train(make_optimizer=OPTIMIZERS[name], strict=True)
    assert (stats.replays, stats.graphs) == (STEPS - 3, 1)


@pytest.mark.parametrize(
    "options",
    [{"guards": False}, {"copy": ("x", "target")}, {"check": 2}, {"outputs": "reuse"}],
    ids=str,
)
def test_a_step_replays_with_other_options(options):
    stats = train(**options)
    assert (stats.replays, stats.mismatches) == (STEPS - 3, 0)


def test_a_step_replays_on_any_stream(any_torch_stream):
    assert train().replays == STEPS - 3


def test_dropout_batch_norm_and_clipping_are_replayed():
    def make_step(model, optimizer):
        def step(x, target):
            model.zero_grad()
            loss_of(model(x), target).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            return norm

        return step

    assert train(make_step, build=lambda: mlp(nn.BatchNorm1d(8), nn.Dropout())).replays == STEPS - 3


@pytest.mark.parametrize("place", ["first", "last", "outside", "never"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_may_be_cleared_anywhere(place, set_to_none):
    def make_step(model, optimizer):
        def step(x, target):
            if place == "first":
                optimizer.zero_grad(set_to_none)
            loss_of(model(x), target).backward()
            optimizer.step()
            if place == "last":
                optimizer.zero_grad(set_to_none)

        return step

    def between(number, model, optimizer):
        if place == "outside":
            optimizer.zero_grad(set_to_none)

    assert train(make_step, between=between).replays >= STEPS - 4


@pytest.mark.parametrize("guards", [None, False])
def test_gradients_accumulate_over_calls(guards):
    def program(graphed):
        model = mlp()
        optimizer = OPTIMIZERS["Adam"](model.parameters())
        update = graphed(optimizer.step, device="cuda:0")
        micro = graphed(lambda x, target: loss_of(model(x), target).backward(), guards=guards)
        for number, batch in enumerate(batches(24), 1):
            micro(*batch)
            yield state_of(model)
            if number % 3 == 0:
                update()
                optimizer.zero_grad()

    assert same_as_eager(program).replays >= 16


def test_gradients_accumulate_within_a_call():
    def make_step(model, optimizer):
        def step(x, target):
            optimizer.zero_grad()
            for rows in zip(x.split(1), target.split(1), strict=True):
                loss_of(model(rows[0]), rows[1]).backward()
            optimizer.step()

        return step

    assert train(make_step).replays == STEPS - 3


def test_a_flag_chooses_when_to_update():
    def program(graphed):
        model = mlp()
        optimizer = OPTIMIZERS["SGD"](model.parameters())

        @graphed
        def step(x, target, updates):
            loss_of(model(x), target).backward()
            if updates:
                optimizer.step()
                optimizer.zero_grad()

        for number, batch in enumerate(batches(24), 1):
            step(*batch, number % 3 == 0)
            yield state_of(model)

    assert same_as_eager(program).replays >= 12


@pytest.mark.parametrize("keep", [lambda g: g, torch.Tensor.detach, lambda g: g[0]])
def test_a_gradient_that_the_program_keeps_does_not_change(keep):
    def program(graphed):
        model, kept = mlp(), []
        step = graphed(usual_step(model, OPTIMIZERS["SGD"](model.parameters())))
        for batch in batches():
            step(*batch)
            kept.append(keep(model[0].weight.grad))
        yield kept

    assert same_as_eager(program).replays == STEPS - 3


def test_a_gradient_that_the_caller_assigns_is_added_to():
    kept = []

    def between(number, model, optimizer):
        if number in (6, 8):
            kept.append(model[0].bias.grad)
            model[0].bias.grad = new(number, 8)

    make_step = lambda model, _: lambda x, target: loss_of(model(x), target).backward()  # noqa: E731
    assert train(make_step, between=between, count=12).replays >= 4


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda weights: optim.Adam(weights, lr=torch.tensor(0.01).cuda(), capturable=True),
        lambda weights: optim.SGD(weights, lr=torch.tensor(0.1).cuda(), fused=True),
    ],
    ids=["Adam", "SGD"],
)
def test_one_graph_follows_a_scheduler_whose_rate_is_a_tensor(make_optimizer):
    def program(graphed):
        model = mlp()
        optimizer = make_optimizer(model.parameters())
        scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        step = graphed(usual_step(model, optimizer))
        for batch in batches():
            yield step(*batch), state_of(model)
            scheduler.step()

    stats = same_as_eager(program)
    assert (stats.replays, stats.graphs) == (STEPS - 3, 1)


def test_each_rate_of_a_scheduler_that_is_a_number_gets_a_graph():
    def program(graphed):
        model = mlp()
        optimizer = OPTIMIZERS["SGD"](model.parameters())
        scheduler = optim.lr_scheduler.StepLR(optimizer, 6, 0.5)
        step = graphed(usual_step(model, optimizer))
        for batch in batches(18):
            yield step(*batch), state_of(model)
            scheduler.step()

    stats = same_as_eager(program)
    assert (stats.replays, stats.graphs) == (11, 3)


@pytest.mark.parametrize("scales", [False, True])
def test_autocast_and_a_scaler_are_replayed(scales):
    def make_step(model, optimizer):
        scaler = torch.amp.GradScaler(enabled=scales, init_scale=2.0**17, growth_interval=2)

        def step(x, target):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = loss_of(model(x) + model(2 * x), target)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return step

    def program(graphed):
        model = mlp()
        step = graphed(make_step(model, OPTIMIZERS["fused AdamW"](model.parameters())))
        yield from (step(*batch) for batch in batches())
        yield list(model.parameters())

    assert same_as_eager(program).replays == STEPS - 3


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_inside_a_step_is_replayed(reentrant):
    def make_step(model, optimizer):
        def forward(x):
            options = {"use_reentrant": reentrant, "preserve_rng_state": False}
            return checkpoint(model[1:], model[0](x), **options)

        return usual_step(forward, optimizer)

    assert train(make_step).replays == STEPS - 3


def test_a_gradient_penalty_inside_a_step_is_replayed():
    def make_step(model, optimizer):
        def step(x, target):
            optimizer.zero_grad()
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            slope.square().sum().backward()
            optimizer.step()
            return slope

        return step

    assert train(make_step).replays == STEPS - 3


def test_a_function_that_enables_autograd_itself_is_replayed():
    def program(graphed):
        model = mlp()
        step = graphed(
            torch.enable_grad()(usual_step(model, OPTIMIZERS["SGD"](model.parameters())))
        )
        for batch in batches():
            with torch.no_grad():
                loss = step(*batch)
            yield loss, state_of(model)

    assert same_as_eager(program).replays == STEPS - 3


def replace_weight(model, optimizer):
    model[0].weight = nn.Parameter(model[0].weight.data)


CHANGES = {
    "a weight is frozen": lambda model, _: model[0].weight.requires_grad_(False),
    "a weight is replaced": replace_weight,
    "a hook is added": lambda model, _: model[0].bias.register_hook(lambda g: 3 * g),
    "a later hook is added": lambda model, _: model[0].bias.register_post_accumulate_grad_hook(
        lambda bias: bias.grad.neg_() is None or None
    ),
    "an eager step": lambda model, optimizer: usual_step(model, optimizer)(randn(1, 4), randn(2)),
    "the optimizer is loaded": lambda _, each: each.load_state_dict(each.state_dict()),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_steps_is_followed(name):
    def between(number, model, optimizer):
        if number == 5:
            CHANGES[name](model, optimizer)

    assert train(between=between, count=12).replays >= 5


def test_steps_of_several_sizes_share_a_pool_and_their_gradients():
    def program(graphed):
        model = mlp()
        step = graphed(
            usual_step(model, OPTIMIZERS["SGD"](model.parameters())), copy=("x", "target")
        )
        for rows in (1, 2, 3) * 5:
            yield step(randn(rows, 4), randn(rows, 2)), state_of(model)

    stats = same_as_eager(program)
    assert (stats.graphs, stats.replays) == (3, 8) and stats.bytes < 4 << 20


def test_a_sealed_step_replays_after_a_precapture():
    def program(graphed):
        model = mlp()
        optimizer = OPTIMIZERS["Adam"](model.parameters())
        step = graphed(lambda x, target: loss_of(model(x), target).backward(), strict=True)
        for number, batch in enumerate(batches()):
            optimizer.zero_grad()
            (getattr(step, "precapture", step) if number == 1 else step)(*batch)
            if number == 1 and hasattr(step, "seal"):
                step.seal()
            optimizer.step()
            yield state_of(model)

    assert same_as_eager(program).replays == STEPS - 2


def test_a_first_call_cannot_be_a_precapture():
    weight = nn.Parameter(new(1))
    step = relaunch.graphed(lambda x: (weight * x).sum().backward())
    with warns("make another first"):
        step.precapture(new(2))
    assert weight.grad.tolist() == [2] * 4


def test_a_dropped_step_frees_its_model():
    before, model = reserved(), mlp()
    step = relaunch.graphed(usual_step(model, OPTIMIZERS["SGD"](model.parameters())))
    assert [step(*batch).grad_fn for batch in batches(5)] == [None] * 5
    weight = weakref.ref(model[0].weight)
    del step, model
    gc.collect()
    assert (weight(), reserved()) == (None, before)


@pytest.mark.parametrize(
    ("make_optimizer", "advice"),
    [
        (optim.Adam, "Adam counts its steps on the host, unless it is made with capturable=True"),
        (lambda w: optim.SGD(w, lr=torch.tensor(0.1).cuda()), "unless it has fused=True"),
    ],
    ids=["Adam", "SGD"],
)
def test_an_optimizer_that_works_on_the_host_runs_eagerly(make_optimizer, advice):
    with warns(advice):
        assert train(make_optimizer=make_optimizer).replays == 0


def with_scaler(model, optimizer):
    scaler = torch.amp.GradScaler()

    def step(x, target):
        optimizer.zero_grad()
        scaler.scale(loss_of(model(x), target)).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def with_scheduler(model, optimizer):
    scheduler, step = optim.lr_scheduler.ExponentialLR(optimizer, 0.9), usual_step(model, optimizer)
    return lambda x, target: (step(x, target), scheduler.step())


def with_break(model, optimizer):
    def step(x, target):
        optimizer.zero_grad()
        loss_of(model(x), target).backward()
        relaunch.eager(optimizer.step)()

    return step


def with_running_total(model, optimizer):
    total, step = new(0, ()).cuda(), usual_step(model, optimizer)
    return lambda x, target: total.add_(step(x, target)).detach()


def with_retained_graph(model, optimizer):
    def step(x, target):
        loss = loss_of(model(x), target)
        loss.backward(retain_graph=True)
        return loss

    return step


def with_outside_history(model, optimizer):
    doubled = model[2].bias + model[2].bias
    return lambda x, target: loss_of(doubled, target).backward()


def with_failing_capture(model, optimizer):
    def step(x, target):
        loss_of(model(x), target).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss_of(model(x), target).backward()
        assert not torch.cuda.is_current_stream_capturing()

    return step


@pytest.mark.parametrize(
    ("make_step", "reason"),
    [
        (with_scaler, "unless SGD is made with fused=True"),
        (with_scheduler, "changed .*change it outside the function"),
        (with_break, "has a graph break"),
        (with_running_total, "gives a history to a tensor from outside"),
        (with_retained_graph, "returns a tensor with a history: detach"),
        (with_outside_history, "from before the call"),
        (with_failing_capture, "the function failed"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_step_that_cannot_be_replayed_runs_eagerly(make_step, reason):
    with warns(reason):
        assert train(make_step).replays == 0


def test_a_step_on_a_parameter_that_is_an_argument_runs_eagerly():
    def program(graphed):
        @graphed
        def step(weight):
            weight.square().sum().backward()
            with torch.no_grad():
                weight -= 0.1 * weight.grad

        weight = randn(4).requires_grad_()
        for _ in range(6):
            step(weight)
            yield weight, weight.grad

    with warns("may reach an argument"):
        assert same_as_eager(program).replays == 0


def test_a_loss_from_before_the_step_may_stay_alive():
    def program(graphed):
        model = mlp()
        step = usual_step(model, OPTIMIZERS["SGD"](model.parameters()))
        first, step = step(*next(batches())), graphed(step)
        yield from ((step(*batch), state_of(model)) for batch in batches())
        yield first

    if torch.__version__ >= (2, 16):
        assert same_as_eager(program).replays == STEPS - 3
    else:
        with pytest.warns(UserWarning, match="AccumulateGrad"), warns("detach the losses"):
            same_as_eager(program)
