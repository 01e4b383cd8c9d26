"""while_loop and cond around PyTorch's operations."""

import functools

import pytest
import torch
from torch_decoders import decoder_on_cuda
from torch_helpers import BY_VALUE, new, put, randn, read, same_as_eager, warns

import relaunch
from relaunch import cond, while_loop

pytestmark = BY_VALUE


def newton(a):
    """Square roots, to the tolerance of the slowest element."""
    x = a.clone()
    unfinished = ((x * x - a).abs() > 1e-4 * a).any()

    def step():
        x.copy_((x + a / x) / 2)
        unfinished.copy_(((x * x - a).abs() > 1e-4 * a).any())

    while_loop(unfinished, step, max_iterations=40)
    return x


@pytest.mark.usefixtures("any_torch_stream")
@pytest.mark.parametrize("check", [None, 2])
def test_a_loop_has_the_values_of_the_plain_function(check):
    def program(graphed):
        root, a = graphed(newton, check=check), new()
        for value in (1, 1, 4, 1e6, 1, 0.01):
            yield root(put(a, value))

    assert same_as_eager(program).replays == 4


def test_a_loop_takes_tensors_that_move():
    def program(graphed):
        root = graphed(newton)
        for a in [new(value) for value in range(1, 13)]:
            yield root(a)

    assert same_as_eager(program).replays >= 8


def test_a_flag_and_a_limit_may_change_from_call_to_call():
    def program(graphed):
        def add(flag, x, limit):
            while_loop(flag, lambda: x.add_(1), limit)

        add = graphed(add, dynamic=("limit",))
        for flag, x, limit in [(new(i % 3, 1).bool(), new(i), i % 5) for i in range(12)]:
            add(flag, x, limit)
            yield x

    assert same_as_eager(program).replays >= 8


def test_a_loop_is_one_graph_launch(standin):
    root, a = relaunch.graphed(newton), new(9)
    root.precapture(a)
    before = standin.calls("cuGraphLaunch")
    assert read(root(put(a, 4))) == pytest.approx(2)
    assert standin.calls("cuGraphLaunch") - before == 1 or "this version" in root.explain()


@torch.no_grad()
@pytest.mark.parametrize("first", [-1, 1])
def test_each_branch_may_run_a_module(first):
    def program(graphed):
        small, large = (torch.nn.Linear(4, 4).cuda() for _ in "12")

        def route(x):
            y = torch.empty_like(x)
            cond(x.sum() > 0, lambda: y.copy_(large(x).relu()), lambda: y.copy_(small(x)))
            return y * 2

        route, x = graphed(route), new()
        for value in (first, first, 1, -1, -2, 3):
            yield route(put(x, value))

    assert same_as_eager(program).replays == 4


def test_pytorch_may_be_used_only_in_a_branch_that_the_warm_up_skips():
    def program(graphed):
        flag, x = new(0, 1).bool(), new()
        step = graphed(lambda: cond(flag, lambda: x.add_(x.cos())), device="cuda")
        for value in (0, 0, 1, 0, 1):
            put(flag, value), step()
            yield x

    assert same_as_eager(program).replays == 3


def test_each_iteration_draws_new_random_numbers():
    made = []

    def program(graphed):
        x, always = new(), new(1, 1).int()
        step = graphed(lambda x: while_loop(always, lambda: x.add_(torch.rand_like(x)), 3))
        made.append(step)
        for _ in range(5):
            step(x)
            yield x

    assert same_as_eager(program).replays == 3
    assert "between segments, since PyTorch must launch a body" in made[-1].explain()


def test_a_body_that_rebinds_a_tensor_is_refused():
    def program(graphed):
        def double(x):
            def body():
                nonlocal x
                x = x * 2

            while_loop(always, body, 3)
            return x

        double, x, always = graphed(double), randn(4), new(1, 1).bool()
        for _ in range(4):
            yield double(x)

    with warns("the body of a loop or a branch changed x"):
        assert same_as_eager(program).replays == 0


def test_a_branch_that_reads_on_the_host_is_refused_and_not_run():
    def program(graphed):
        x, seen = new(), []

        def step(x):
            x.add_(1)
            cond(x[0] > 3.5, lambda: seen.append(x.add_(1)[0].item()))

        step = graphed(step)
        for _ in range(6):
            step(x)
            yield x, len(seen)

    with warns("reads a device tensor on the host"):
        same_as_eager(program)


def test_a_branch_that_is_not_taken_fills_no_cache():
    flag, x = new(0, 1).bool(), new(2)
    doubled = functools.cache(lambda: x * 2)
    step = relaunch.graphed(lambda x: cond(flag, lambda: x.add_(doubled())))
    with warns("whose cache it would fill"):
        step(x), step(x)
    assert read(doubled()) == 4


def test_autograd_through_a_loop_runs_eagerly():
    def program(graphed):
        weight, always, x = randn(4).requires_grad_(), new(1, 1).bool(), randn(4)

        def step(x):
            y = x.clone()
            while_loop(always, lambda: y.add_(weight * x), 3)
            y.sum().backward()

        step = graphed(step)
        for _ in range(4):
            step(x)
            yield weight.grad

    with warns("the body of a loop or a branch needs autograd"):
        same_as_eager(program)


def test_a_loop_in_another_librarys_capture_is_an_error():
    flag, x = new(1, 1).bool(), new()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(relaunch.Error, match="a capture that is not relaunch's"):
            cond(flag, lambda: x.add_(1))


@torch.no_grad()
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_decoder_generates_up_to_its_last_token_in_one_call(name):
    def program(graphed):
        decoder, prompt = decoder_on_cuda(name)
        stop = torch.tensor([[-1]]).cuda()

        def generate(token):
            tokens, count = token.new_full((8,), -1), token.new_zeros(1)
            unfinished = token != stop

            def step():
                token.copy_(decoder.step(token))
                tokens.index_copy_(0, count, token[0])
                count.add_(1)
                torch.ne(token, stop, out=unfinished)

            while_loop(unfinished, step, max_iterations=8)
            return tokens

        generate, token, whole = graphed(generate), stop.clone(), None
        for last in (None, 1, 3, 7, 0):
            if last is not None:
                stop.copy_(whole[last])
            decoder.reset()
            tokens = generate(token.copy_(decoder.step(prompt)))
            whole = tokens if whole is None else whole
            yield tokens

    assert same_as_eager(program).replays == 3
