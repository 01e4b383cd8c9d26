"""Random operations under graphed draw the numbers that the eager run draws."""

import pytest
import torch
from torch_helpers import BY_VALUE, RANDOM_OPERATIONS, new, put, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE


@pytest.mark.parametrize("name", RANDOM_OPERATIONS)
def test_each_replay_draws_the_eager_calls_numbers(name):
    def program(graphed):
        step, x = graphed(RANDOM_OPERATIONS[name]), new(0.5, size=64)
        draws = [step(x) for _ in range(5)]
        assert len({str(each.tolist()) for each in draws}) == 5
        yield draws, torch.cuda.get_rng_state()

    assert same_as_eager(program).replays == 3


@pytest.mark.parametrize("whose", ["default", "given", "found", "argument"])
def test_a_generator_moves_on_as_it_does_eagerly(any_torch_stream, whose):
    x = new(size=100)
    generator = torch.cuda.default_generators[0] if whose == "default" else torch.Generator("cuda")

    def sample(x, *own):
        return torch.rand(100, device="cuda", generator=None if whose == "default" else generator)

    def program(graphed):
        step = graphed(sample, generators=[generator] if whose == "given" else ())
        generator.manual_seed(1)
        arguments = (x, generator) if whose == "argument" else (x,)
        draws = [(step(*arguments), generator.get_offset()) for _ in range(6)]
        assert len({offset for _, offset in draws}) == 6
        yield draws

    assert same_as_eager(program).replays == 4


def test_replays_follow_a_new_seed_a_restored_state_and_draws_between_them():
    def program(graphed):
        step, x = graphed(lambda x: torch.rand_like(x) + torch.randn_like(x)), new()
        yield [step(x) for _ in range(3)]
        torch.manual_seed(7)
        yield step(x)
        state = torch.cuda.get_rng_state()
        yield torch.rand_like(x), step(x)
        torch.cuda.set_rng_state(state)
        yield step(x)

    assert same_as_eager(program).replays == 4


def test_two_graphs_take_turns_with_one_generator():
    def program(graphed):
        step, inputs = graphed(torch.rand_like), [new(size=4), new(size=8)]
        yield [step(x) for x in inputs * 4]

    assert same_as_eager(program).replays == 4


def test_numbers_are_drawn_on_both_sides_of_a_break():
    draw_in_a_break = relaunch.eager(lambda x: x + torch.rand_like(x))

    def program(graphed):
        step, x = graphed(lambda x: draw_in_a_break(torch.rand_like(x)) * torch.rand_like(x)), new()
        yield [step(x) for _ in range(5)]

    assert same_as_eager(program).replays == 3


def test_check_mode_draws_once_for_each_call():
    def program(graphed):
        step, x = graphed(lambda x: x + torch.rand_like(x), check=2), new()
        yield [step(put(x, i)) for i in range(8)]

    stats = same_as_eager(program)
    assert (stats.checks, stats.mismatches) == (3, 0)


def test_a_generator_that_is_not_one_is_refused():
    with pytest.raises(TypeError, match="generators"):
        relaunch.graphed(torch.rand_like, generators=[7])


@pytest.mark.parametrize("reads", ["get_state", "get_offset", "initial_seed"])
def test_a_sampler_that_reads_the_generator_on_the_host_is_refused(reads):
    generator, offsets = torch.Generator("cuda"), []

    @relaunch.graphed
    def sample(x):
        getattr(generator, reads)()
        offsets.append(generator.get_offset())
        generator.set_offset(offsets[-1] + 4)
        return x.clone()

    x = new()
    with warns(f"Generator.{reads}.*the same numbers"):
        for _ in range(5):
            sample(x)
    assert offsets == [0, 4, 8, 12, 16]
