"""With `copy=` and buckets, fresh tensors of any layout and size give eager's results."""

import pytest
import torch
from torch import nn
from torch_helpers import BY_VALUE, new, put, randn, read, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE

# Each gives a view of a tensor of shape (2, 4, 4, 6).
VIEWS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(1, 3),
    "with gaps": lambda x: x[:, ::2, 1:, ::3],
    "one row": lambda x: x[1, 2, 3],
    "one element": lambda x: x[1, 2, 3, 4],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_a_copied_view_is_read_and_written_and_the_rest_of_its_tensor_is_not(view, dtype):
    def program(graphed):
        step = graphed(lambda x: x.mul_(2) + 1, copy=("x",))
        wholes = [torch.randint(-50, 50, (2, 4, 4, 6)).to("cuda", dtype) for _ in range(5)]
        yield [step(VIEWS[view](whole)) for whole in wholes], wholes

    assert same_as_eager(program).replays == 3


@torch.no_grad()
def test_a_model_gives_eagers_results_for_fresh_inputs(any_torch_stream):
    def program(graphed):
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2)).cuda()
        step, inputs = graphed(model, copy=("input",)), [randn(3, 4) for _ in range(6)]
        yield [step(x) for x in inputs], inputs

    assert same_as_eager(program).replays == 4


def test_tensors_in_a_copied_list_or_dict_keep_their_places():
    def blend(pair, named):
        named["total"] += pair[0] - 2 * pair[1]
        return named["total"] * named["scale"]

    def program(graphed):
        step = graphed(blend, copy=("pair", "named"))
        calls = [([randn(4), randn(4)], {"total": randn(4), "scale": randn(1)}) for _ in range(5)]
        yield [step(*call) for call in calls], calls

    assert same_as_eager(program).replays == 3


def test_a_result_may_be_the_next_calls_copied_argument():
    def program(graphed):
        step, states = graphed(lambda x: x.cos() + x.roll(1), copy=("x",)), [randn(4)]
        for _ in range(6):
            states.append(step(states[-1]))
        yield states

    assert same_as_eager(program).replays == 4


@torch.no_grad()
def test_batches_of_every_size_are_padded_and_trimmed_to_eagers_results(any_torch_stream):
    sizes = (8, 5, 7, 1, 3, 2, 4, 6, 1, 8, 3, 2)

    def program(graphed):
        step = graphed(
            nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)).cuda(),
            buckets={"batch": [2, 4, 8]},
            pad={"input": relaunch.Pad({0: "batch"}, fill=0)},
            trim={0: "batch"},
        )
        yield [step(randn(size, 4)) for size in sizes]

    stats = same_as_eager(program)
    assert (stats.graphs, stats.replays) == (3, len(sizes) - 6)


def test_the_fill_keeps_padding_out_of_a_reduction_over_two_bucketed_dimensions():
    def attend(scores, values):
        weights = scores.softmax(1)
        return weights, weights * values + (weights * values).sum(1, keepdim=True)

    def program(graphed):
        both = {0: "batch", 1: "length"}
        step = graphed(
            attend,
            buckets={"batch": [4], "length": [4, 8]},
            pad={"scores": relaunch.Pad(both, fill=-1e30), "values": relaunch.Pad(both, fill=0)},
            trim=both,
        )
        shapes = [(4, 8), (2, 5), (3, 7), (1, 6), (4, 4), (2, 3), (3, 2), (2, 5)]
        yield [step(randn(*shape), randn(*shape)) for shape in shapes]

    assert same_as_eager(program).replays == 4


def test_writes_to_a_padded_view_come_back_and_padded_slots_go_to_a_spare_row():
    def program(graphed):
        table = randn(9, 3)

        def store(slots, rows):
            table[slots] = rows.mul_(2)

        step = graphed(
            store,
            buckets={"batch": [4]},
            pad={"slots": relaunch.Pad({0: "batch"}, 8), "rows": relaunch.Pad({0: "batch"}, 0)},
        )
        for size in (4, 2, 3, 1, 4, 2):
            rows = randn(3, size).T
            step(torch.randperm(8)[:size].cuda(), rows)
            yield table[:8], rows

    assert same_as_eager(program).replays == 4


def test_a_batch_above_the_largest_bucket_gives_eagers_result():
    def program(graphed):
        step = graphed(
            lambda x: x.cumsum(0),
            buckets={"batch": [4]},
            pad={"x": relaunch.Pad({0: "batch"}, fill=0)},
            trim={0: "batch"},
        )
        yield [step(randn(size)) for size in (3, 4, 2, 9, 1)]

    with warns("bucket"):
        assert same_as_eager(program).replays == 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_fresh_tensors_replay_through_copies_and_writes_come_back(any_torch_stream, mode):
    @relaunch.graphed(copy=("x", "y"))
    def step(x, y):
        y.copy_(x)
        return x.clone()

    with mode():
        pairs = [(new(i), new()) for i in range(5)]
        results = [step(x, y) for x, y in pairs]
    assert [read(y) for y in results] == [read(y) for _, y in pairs] == [0, 1, 2, 3, 4]
    assert step.stats().replays == 3
    assert read(step(new(7), new())) == 7  # in the other mode, through the same buffers


def test_a_copied_argument_that_the_function_also_writes_directly_is_not_copied():
    state, source = new(), new()

    @relaunch.graphed(copy=("x",), guards=False)  # With guards it is replayed where it is.
    def step(x):
        before = x.clone()
        state.copy_(source)
        return before

    with warns("writes to its memory directly"):
        for i in range(1, 5):
            put(source, i)
            assert (read(step(state[:2])), read(state)) == (i - 1, i)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_tail_holds_the_fill_after_a_larger_batch_of_nans(any_torch_stream, dtype):
    seen = torch.empty(8, 3, dtype=dtype, device="cuda")

    @relaunch.graphed(
        buckets={"batch": [4, 8]}, pad={"x": relaunch.Pad({0: "batch"}, -1)}, trim={0: "batch"}
    )
    def step(x):
        return seen.copy_(x).clone()

    step.precapture(torch.full((8, 3), torch.nan, dtype=dtype).cuda())
    rows = torch.arange(15, dtype=dtype).reshape(5, 3)
    assert torch.equal(step(rows.cuda()).cpu(), rows)
    assert (read(seen[5:]), step.stats().replays) == (-1, 1)


def test_copying_a_strided_argument_back_does_not_disturb_autograd_or_inference_tensors():
    step = relaunch.graphed(lambda x: x.clone(), copy=("x",))
    with torch.inference_mode():
        frozen = randn(2, 2).T
    saved = randn(2, 2).T
    version = saved._version
    for x in (frozen, saved) * 2:
        assert step(x).tolist() == x.tolist()
    assert (saved._version, step.stats().replays) == (version, 2)
