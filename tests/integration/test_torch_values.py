"""tests/support/torch_values behaves as a GPU does. What needs no controls also runs on one."""

import gc

import pytest
import torch
import torch_values
from torch import nn
from torch_helpers import RANDOM_OPERATIONS, new, put, read

pytestmark = pytest.mark.usefixtures("cuda")
by_value = pytest.mark.usefixtures("torch_values")


def captured(function, *arguments, generator=None):
    """Gives a graph of PyTorch's own, and the result that it writes."""
    graph = torch.cuda.CUDAGraph()
    if generator and not hasattr(graph, "_get_rng_state_buffers"):
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = function(*arguments)
    torch.cuda.synchronize()  # older releases fill the generator's state on the capture's stream
    return graph, result


@by_value
def test_training_gives_the_losses_and_weights_of_the_cpu():
    def train(device):
        torch.manual_seed(0)
        layers = nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Flatten(), nn.Linear(9, 4)
        model = nn.Sequential(*layers).to(device, torch.float64)
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
        for _ in range(3):
            x, labels = torch.randn(6, 2, 5, dtype=torch.float64), torch.randint(4, (6,))
            optimizer.zero_grad()
            losses.append(nn.functional.cross_entropy(model(x.to(device)), labels.to(device)))
            losses[-1].backward()
            optimizer.step()
        return losses, model.state_dict()

    torch.testing.assert_close(train("cuda"), train("cpu"), check_device=False)


@by_value
def test_a_result_whose_size_depends_on_values_is_right():
    x = torch.tensor([3.0, -1.0, 3.0, 2.0]).cuda()
    assert (x[x > 0].tolist(), x.unique().tolist()) == ([3, 3, 2], [-1, 2, 3])


@by_value
def test_a_graph_freezes_addresses_and_scalars_and_runs_only_when_replayed():
    x, scale, total = new(1), [2.0], new()
    first = x
    graph, _ = captured(lambda: total.add_(x * scale[0]))
    assert read(total) == 0
    x, scale[0] = new(100), 5.0
    put(first, 3)
    graph.replay()
    assert read(total) == 6


@by_value
def test_a_missing_wait_between_streams_shows(standin):
    x = new(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        x.add_(1)
    assert read(x) == 1
    torch.cuda.synchronize()
    assert read(x) == 2


@by_value
@pytest.mark.parametrize("name", RANDOM_OPERATIONS)
def test_a_seed_reproduces_draws_and_replays_draw_what_eager_calls_would(name):
    draw, x = RANDOM_OPERATIONS[name], new(0.5, size=64)

    def three_draws(seed, call):
        torch.manual_seed(seed)
        host_state = torch.get_rng_state()
        draws = [(call().tolist(), torch.cuda.default_generators[0].get_offset()) for _ in range(3)]
        assert torch.equal(torch.get_rng_state(), host_state)
        return draws

    def replay():
        graph.replay()
        return result

    def twice():
        return torch.cat([draw(x), draw(x)])

    eager = three_draws(1, twice)
    (first, offset), (second, later_offset), _ = eager
    assert first != second and 0 < offset < later_offset
    assert first[: len(first) // 2] != first[len(first) // 2 :]
    assert three_draws(1, twice) == eager != three_draws(1 + 2**40, twice)
    graph, result = captured(twice)
    assert three_draws(1, replay) == eager


@by_value
def test_a_generator_of_ones_own_is_followed_and_the_default_one_stays():
    generator, default_state = torch.Generator("cuda"), torch.cuda.get_rng_state()

    def draw():
        return torch.rand(8, device="cuda", generator=generator)

    graph, result = captured(draw, generator=generator)
    generator.manual_seed(3)
    expected = draw().tolist()
    generator.manual_seed(3)
    graph.replay()
    assert result.tolist() == expected
    assert torch.equal(torch.cuda.get_rng_state(), default_state)


@by_value
def test_calls_that_draw_nothing_leave_the_generator_alone():
    x, state = new(-1), torch.cuda.get_rng_state()
    torch.rand(0, device="cuda")
    assert read(torch.native_dropout(x, 0.5, False)[0]) == -1
    assert read(torch.rrelu(x, 0.25, 0.25)) == -0.25
    assert torch.equal(torch.cuda.get_rng_state(), state)


@by_value
def test_draws_have_their_distribution():
    torch.manual_seed(0)
    ones = new(1, size=20000)
    normal, dropped = torch.normal(3 * ones, 2 * ones), nn.functional.dropout(ones, 0.75)
    assert normal.mean().item() == pytest.approx(3, abs=0.1)
    assert normal.std().item() == pytest.approx(2, abs=0.1)
    assert dropped.unique().tolist() == [0, 4]
    assert dropped.mean().item() == pytest.approx(1, abs=0.1)


def test_pytorchs_own_kernels_come_back_after_the_block_and_are_counted(standin):
    x = new(1)
    torch.cuda.synchronize()
    with torch_values.computed():
        before = torch_values.kernels_without_values()
        assert read(x.add_(torch.rand_like(x).floor() + 1)) == 2
        assert torch_values.kernels_without_values() == before
    assert (read(x.add_(1)), torch_values.kernels_without_values()) == (2, before + 1)


def test_the_collector_does_not_start_inside_a_kernel(standin, request):
    usual = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*usual))
    x = new(1)
    gc.set_threshold(1)
    with torch_values.computed():
        x.add_(1)
        collections = gc.get_stats()[0]["collections"]
        standin.finish()
        assert gc.get_stats()[0]["collections"] == collections
    assert (read(x), gc.get_threshold()[0]) == (2, 1)


def test_an_index_out_of_range_is_a_sticky_error(standin, run_python):
    done = run_python(
        """
        import os, torch, torch_values
        with torch_values.computed():
            torch.ones(4, device="cuda")[torch.tensor([4]).cuda()]
            standin.finish()
        os._exit(standin.sticky_error() != 710)
        """,
        cuda=True,
    )
    assert "index 4 is out of bounds" in done.stderr
