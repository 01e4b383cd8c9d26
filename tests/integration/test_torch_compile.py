"""torch.compile inside graphed, around it, and with relaunch as its back end.

Triton's kernels give no values on the stand-in. So most of these compile products of matrices,
for which Inductor allocates the memory and calls PyTorch.
"""

import ctypes
import os

import pytest
import torch
from torch import nn
from torch_helpers import new, randn, same_as_eager, warns
from training_helpers import STEPS, loss_of

import relaunch

pytestmark = [
    pytest.mark.filterwarnings("error::relaunch.GraphWarning"),
    pytest.mark.usefixtures("torch_values"),
]


@pytest.fixture(scope="module", autouse=True)
def compiler(build_dir, on_gpu, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            patch.setenv(name, os.environ.get(name) or str(tmp_path_factory.mktemp("compiled")))
        if not on_gpu:
            patch.setenv("TRITON_LIBCUDA_PATH", str(build_dir / "standin"))
        import torch._inductor.config as config

        with config.patch(compile_threads=1, shape_padding=False):
            yield


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture
def traced_files():
    """The files of all the code that Dynamo began to trace."""
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

    files, run = set(), InstructionTranslatorBase.run

    def noting(self):
        files.add(self.f_code.co_filename)
        return run(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InstructionTranslatorBase, "run", noting)
        yield files


def products():
    return nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3))).cuda()


def inputs(count=STEPS):
    x = randn(4, 4)
    for _ in range(count):
        yield x.copy_(torch.randn(4, 4))


def results(function, *arguments):
    torch.manual_seed(0)
    return [each.detach().cpu() for each in function(*arguments)]


def training(wrap):
    model = products()
    optimizer, forward = torch.optim.SGD(model.parameters(), lr=0.1), wrap(model)
    for x in inputs():
        optimizer.zero_grad()
        loss = loss_of(forward(x), x)
        loss.backward()
        optimizer.step()
        yield loss
    yield from model.parameters()


@pytest.mark.parametrize("options", [{}, {"guards": False}, {"check": 2}], ids=str)
def test_a_compiled_model_replays_and_its_results_are_the_callers(options):
    @torch.no_grad()
    def program(graphed):
        step = graphed(torch.compile(products()), **options)
        yield [step(x) for x in inputs()]

    stats = same_as_eager(program)
    assert (stats.replays, stats.mismatches) == (STEPS - 2, 0)


def test_a_weight_of_a_compiled_model_may_be_replaced():
    @torch.no_grad()
    def program(graphed):
        model = products()
        step = graphed(torch.compile(model))
        for number, x in enumerate(inputs()):
            if number == 5:
                model[1].weight.data = randn(4, 4)
            yield step(x)

    assert same_as_eager(program).replays >= STEPS - 4


def test_what_compiled_code_stores_is_not_overwritten():
    def program(graphed):
        state, weight = [randn(4, 4)], randn(4, 4) / 2

        def advance(x):
            state[0] = state[0] @ weight
            return x @ state[0]

        step = graphed(torch.compile(advance))
        for x in inputs():
            yield step(x), state[0]

    with warns("changed|new object"):
        same_as_eager(program)


def test_a_whole_training_step_of_a_compiled_model_replays():
    def program(graphed):
        model = products()
        optimizer, forward = torch.optim.SGD(model.parameters(), lr=0.1), torch.compile(model)

        @graphed
        def step(x):
            optimizer.zero_grad()
            loss = loss_of(forward(x), x)
            loss.backward()
            optimizer.step()
            return loss

        for x in inputs():
            yield step(x), [(each, each.grad) for each in model.parameters()]

    assert same_as_eager(program).replays >= STEPS - 4


def test_a_compiled_block_in_eager_training_runs_eagerly_and_says_what_to_do():
    expected = results(training, lambda model: model)
    with warns('is compiled.*backend="relaunch"'):
        got = results(training, lambda model: relaunch.graphed(torch.compile(model)))
    torch.testing.assert_close(got, expected)


@pytest.fixture
def function(standin):
    """Inductor makes one kernel of it, which gets a twin here."""

    def double_plus_one(grid, block, source, to, *_):
        values = (ctypes.c_float * 4).from_address(source)
        (ctypes.c_float * 4).from_address(to)[:] = [2 * each + 1 for each in values]

    parameters = [ctypes.c_uint64] * 2 + [ctypes.c_uint32] + [ctypes.c_uint64] * 2
    standin.register_kernel("triton_poi_fused_add_mul_0", double_plus_one, parameters)
    return lambda x: 2 * x + 1


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("way", ["graphed", "backend"])
def test_a_kernel_of_tritons_is_replayed(standin, function, way, is_fresh):
    if way == "graphed":
        step = relaunch.graphed(torch.compile(function))
    else:
        step = torch.compile(function, backend="relaunch")
    every = [new() for _ in range(12)] if is_fresh else [new()] * 12
    before = standin.calls("cuGraphLaunch")
    got = [step(x.fill_(number)) for number, x in enumerate(every)]
    assert [each.tolist() for each in got] == [[2 * number + 1] * 4 for number in range(12)]
    assert standin.calls("cuGraphLaunch") - before >= (9 if is_fresh else 11)


@pytest.mark.filterwarnings("ignore::relaunch.GraphWarning")
@pytest.mark.parametrize("place", ["a list", "a closure", "a view"])
def test_a_kernel_of_tritons_finds_a_fresh_tensor_anywhere(function, place):
    compiled, every = torch.compile(function), [new(number) for number in range(12)]
    found = {"a list": lambda xs: xs[0], "a closure": lambda _: x, "a view": lambda x: x.view(4)}
    step = relaunch.graphed(lambda given: compiled(found[place](given)), device="cuda:0")
    for number, x in enumerate(every):
        given = {"a list": [x], "a closure": None, "a view": x}[place]
        assert step(given).tolist() == [2 * number + 1] * 4


def test_autograd_notices_what_a_replayed_kernel_of_tritons_writes():
    state, x, weight = new(1), new(1), new(1).requires_grad_()
    step = relaunch.graphed(torch.compile(lambda x: state.add_(x)))
    for _ in range(4):
        loss = (weight * state).sum()
        step(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert step.stats().replays == 2


def test_compiled_work_on_the_cpu_is_host_code():
    def program(graphed):
        weight, on_host = torch.randn(4, 4), torch.zeros(4, 4)
        product = torch.compile(lambda a: a @ weight)
        step = graphed(lambda x: (x + 1, product(on_host)))
        for x in inputs(4):
            on_host += 1
            yield step(x)

    with warns("a compiled graph works on the CPU"):
        same_as_eager(program)


def test_inductors_own_cuda_graphs_are_left_to_it():
    @torch.no_grad()
    def program(graphed):
        step = graphed(torch.compile(products(), mode="reduce-overhead"))
        for x in inputs(6):
            yield step(x)

    with warns("reduce-overhead"):
        assert same_as_eager(program).replays == 0


def test_the_back_end_replays_each_size_and_each_model(standin):
    @torch.no_grad()
    def program(wrap):
        models, every = [wrap(products()) for _ in range(2)], [randn(n, 4) for n in (3, 5, 6)]
        rounds = (each for each in every for _ in range(6))
        return [model(x.normal_()) for x in rounds for model in models]

    expected, before = results(program, lambda model: model), standin.calls("cuGraphLaunch")
    got = results(program, lambda model: torch.compile(model, backend="relaunch"))
    torch.testing.assert_close(got, expected)
    assert standin.calls("cuGraphLaunch") - before >= 24


def test_the_back_end_replays_both_passes_of_training(standin):
    expected, before = results(training, lambda model: model), standin.calls("cuGraphLaunch")
    got = results(training, lambda model: torch.compile(model, backend="relaunch"))
    torch.testing.assert_close(got, expected)
    assert standin.calls("cuGraphLaunch") - before >= STEPS + 2


def test_the_back_end_keeps_the_strides_of_a_result():
    def function(x):
        return (x @ x)[:, :2]

    step = torch.compile(function, backend="relaunch", mode="reduce-overhead")
    for x in inputs(4):
        torch.testing.assert_close(step(x), function(x), check_stride=True)


def test_the_back_end_leaves_the_cpu_to_inductor():
    x = torch.randn(4, 4)
    step = torch.compile(lambda x: x @ x, backend="relaunch")
    for _ in range(4):
        torch.testing.assert_close(step(x.normal_()), x @ x)


def test_compiled_code_calls_graphed_code_and_dynamo_traces_none_of_ours(traced_files):
    def program(graphed):
        class Block:
            @graphed
            def scale(self, x):
                return x * 3

        pause = relaunch.eager(lambda x: x - 1)
        inner = torch.compile(lambda x: pause(x.sin()).cos(), backend="eager")
        block, step, fixed = Block(), graphed(lambda x: inner(x + 1)), randn(4, 4)

        @torch.compile(backend="eager")
        def outer(x):
            fixed.copy_(2 * x)
            return step(fixed) + block.scale(fixed)

        for x in inputs(6):
            yield outer(x)

    assert same_as_eager(program).replays == 4
    assert __file__ in traced_files
    assert [name for name in traced_files if "/python/relaunch/" in name] == []


def test_a_graphed_model_may_be_compiled(traced_files):
    @torch.no_grad()
    def program(graphed):
        step = torch.compile(graphed(products()), backend="eager")
        for x in inputs(6):
            yield step(x)

    assert same_as_eager(program).replays == 4
    assert [name for name in traced_files if "/python/relaunch/" in name] == []
