"""graphed over real PyTorch on CUDA: results, keys, streams and modes."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch_helpers import BY_VALUE, new, put, randn, read, same_as_eager, warns

import relaunch

pytestmark = BY_VALUE


@pytest.mark.parametrize("first", ["__call__", "precapture"])
def test_each_result_is_real_and_the_callers_own(any_torch_stream, first):
    step, x = relaunch.graphed(lambda x: (x + 1) * 2), new()
    results = [getattr(step, first)(x)] + [step(put(x, i)) for i in range(1, 6)]
    assert [read(each) for each in results] == [2, 4, 6, 8, 10, 12]
    assert (step.stats().graphs, step.stats().replays >= 4) == (1, True)


def test_every_call_has_its_effect_once(any_torch_stream):
    step, x = relaunch.graphed(lambda x: x.add_(1).mul_(2)), new()
    assert all(step(x) is x for _ in range(7))
    assert (read(x), step.stats().replays) == (2**8 - 2, 5)


def test_results_equal_eagers_through_nested_arguments_and_results():
    def swap(pair, *, into):
        into["out"].copy_(pair[0])
        return {"second": pair[1].clone(), "rest": (pair[0][1:], into["out"])}

    step, a, b, out = relaunch.graphed(swap), new(), new(), new()
    for i in range(5):
        result = step([put(a, i), put(b, -i)], into={"out": out})
        view, same = result["rest"]
        assert (read(result["second"]), read(out), view.shape) == (-i, i, (3,))
        assert same is out and view.data_ptr() == a[1:].data_ptr()
    assert step.stats().replays == 3


def test_reuse_returns_the_graphs_tensor():
    step, x = relaunch.graphed(torch.clone, outputs="reuse"), new()
    results = [step(put(x, i)) for i in range(4)]
    assert results[1] is results[3] and read(results[1]) == 3


def test_another_tensor_slice_or_shape_is_another_key():
    step, a, b = relaunch.graphed(torch.clone), new(1), new(2)
    for _ in range(3):
        results = [step(x) for x in (a, b, a[:2], a[2:], a.view(2, 2))]
        assert [(read(y), y.numel()) for y in results] == [(1, 4), (2, 4), (1, 2), (1, 2), (1, 4)]
    assert (step.stats().graphs, step.stats().replays) == (5, 5)


def test_each_device_has_its_own_graphs(standin):
    step = relaunch.graphed(torch.clone)
    tensors = [new(0, device="cuda:0"), new(0, device="cuda:1")]
    for i in range(4):
        for x in tensors:
            y = step(put(x, i))
            assert (y.device, read(y), torch.cuda.current_device()) == (x.device, i, 0)
    assert step.stats().replays == 4


def test_work_on_a_second_device_is_refused(standin):
    other, x = new(device="cuda:1"), new()
    step = relaunch.graphed(lambda x: (x.clone(), other.clone()))
    with warns("clone runs on cuda:1"):
        assert [read(step(x)[1]) for i in range(4) if put(other, i) is other] == [0, 1, 2, 3]


def test_a_function_with_no_tensor_arguments_names_its_device():
    x = new()
    step = relaunch.graphed(lambda: x.clone(), device="cuda:0")
    unnamed = relaunch.graphed(lambda: x.clone())
    with warns(r"graphed\(device=\)"):
        for i in range(4):
            put(x, i)
            assert read(step()) == read(unnamed()) == i
    assert (step.stats().replays, unnamed.stats().replays) == (2, 0)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(4)
        self.dropout = torch.nn.Dropout()
        self.weight = torch.nn.Parameter(torch.full((4,), 3.0))

    def forward(self, x):
        return self.dropout(self.norm(x) * self.weight), self.weight.clone()

    graphed_forward = relaunch.graphed(forward)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("form", ["module", "bound method", "method"])
def test_a_module_replays_and_sees_weights_updated_in_place(mode, form):
    block, x = Block().cuda().eval(), new()
    step = {
        "module": relaunch.graphed(block),
        "bound method": relaunch.graphed(block.forward),
        "method": block.graphed_forward,
    }[form]
    before = step.stats().replays
    for i in range(5):
        put(block.weight.data, i)
        x.copy_(torch.randn(4))
        with mode():
            y, weight = step(x)
        assert read(weight) == i
        torch.testing.assert_close(y.cpu(), i * torch.nn.functional.layer_norm(x.cpu(), [4]))
    assert step.stats().replays - before == 3


@pytest.mark.parametrize("form", ["module", "bound method", "argument"])
@torch.no_grad()
def test_training_mode_is_in_the_key(form):
    def program(graphed):
        block, x = Block().cuda(), randn(4)
        step = graphed({"module": block, "bound method": block.forward}.get(form, Block.forward))
        arguments = (block, x) if form == "argument" else (x,)
        for training in (False, True, False):
            block.train(training)
            offset = torch.cuda.default_generators[0].get_offset()
            yield [step(*arguments) for _ in range(3)]
            assert (torch.cuda.default_generators[0].get_offset() > offset) == training

    stats = same_as_eager(program)
    assert (stats.captures, stats.replays) == (2, 5)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autocast_on_the_cpu_changes_neither_key_nor_stream(any_torch_stream, mode):
    step, x = relaunch.graphed(torch.clone), new()
    with mode():
        step.precapture(x)
        with torch.autocast("cpu"):
            assert read(step(put(x, 3))) == 3
    assert step.stats().replays == 1


def test_autocast_and_grad_mode_are_in_the_key():
    step, x = relaunch.graphed(lambda x: x.exp()), torch.zeros(4, dtype=torch.half, device="cuda")
    modes = [
        (torch.enable_grad, torch.half),
        (torch.no_grad, torch.half),
        (torch.inference_mode, torch.half),
        (lambda: torch.autocast("cuda", torch.half), torch.float),
        (lambda: torch.autocast("cuda", torch.bfloat16), torch.float),
    ]
    for i in range(3):
        put(x, i)
        for mode, dtype in modes:
            with mode():
                y = step(x)
                assert torch.equal(y, x.exp())
                assert (y.dtype, y.is_inference()) == (dtype, mode is torch.inference_mode)
    assert (step.stats().graphs, step.stats().replays) == (5, 5)


@pytest.mark.parametrize("through", ["argument", "parameter", "copied argument"])
def test_a_call_that_needs_autograd_has_a_graph_of_its_own(through):
    weight = torch.nn.Parameter(new(1))
    x = new(2).requires_grad_(through != "parameter")
    step = relaunch.graphed(
        lambda x: 3 * (weight if through == "parameter" else x),
        copy=("x",) if through == "copied argument" else (),
    )
    with torch.no_grad():
        assert [step(x).grad_fn for _ in range(3)] == [None] * 3
    for _ in range(6):
        step(x).sum().backward()
    assert read((weight if through == "parameter" else x).grad) == 18
    assert step.stats().graphs == 2


def test_inside_torchs_own_capture_it_runs_into_that_graph():
    step, x = relaunch.graphed(torch.clone), new()
    for _ in range(3):
        step(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step(x)
    put(x, 5)
    graph.replay()
    assert (read(y), step.stats().replays) == (5, 1)


def test_one_graphed_function_inside_another():
    inner, x = relaunch.graphed(torch.clone), new()
    outer = relaunch.graphed(lambda x: inner(inner(x)))
    assert [read(outer(put(x, i))) + read(inner(x)) for i in range(5)] == [0, 2, 4, 6, 8]
    assert outer.stats().replays == 3


def test_both_libraries_see_one_stream_inside_and_it_is_restored(any_torch_stream, cuda):
    seen = []

    def function(x):
        seen.append((torch.cuda.current_stream().cuda_stream, relaunch.get_raw_stream(cuda)))
        return x.clone()

    step, x, before = relaunch.graphed(function, guards=False), new(), torch.cuda.current_stream()
    for _ in range(3):
        step(x)
    assert len(seen) == 2 and seen[0] == seen[1]
    assert seen[0][0] == seen[0][1] not in (0, before.cuda_stream)
    assert (torch.cuda.current_stream(), relaunch.get_raw_stream(cuda)) == (before, 0)


def test_our_current_stream_serves_when_torchs_is_the_default(cuda):
    step, x = relaunch.graphed(torch.clone), new()
    with relaunch.Stream(cuda) as stream:
        for i in range(4):
            put(x, i)
            y = step(x)
            stream.synchronize()
            assert read(y) == i
    assert step.stats().replays == 2


def test_work_forked_to_another_stream_and_joined_is_captured():
    side = torch.cuda.Stream()

    @relaunch.graphed
    def step(x, y):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y.copy_(x)
        torch.cuda.current_stream().wait_stream(side)

    x, y = new(), new()
    assert [step(put(x, i), y) or read(y) for i in range(5)] == [0, 1, 2, 3, 4]
    assert step.stats().replays == 3


def test_our_own_launches_mix_with_torchs():
    @relaunch.graphed
    def step(x):
        out = torch.empty(8, device="cuda")
        relaunch.from_dlpack(out[:4]).copy_(x.clone())
        relaunch.from_dlpack(out[4:]).fill_(9)
        return out.clone()

    x = new()
    for i in range(4):
        assert step(put(x, i)).tolist() == [i] * 4 + [9] * 4
    assert step.stats().replays == 2


def test_graph_cache_returns_real_values_from_the_first_call():
    cache, x = relaunch.GraphCache(), new()
    assert [read(cache.run_or_capture(torch.clone, [put(x, i)], 0)) for i in (5, 6)] == [5, 6]
    assert cache.stats().replays == 1


def test_a_subclass_is_part_of_the_key():
    class Doubling(torch.Tensor):
        def clone(self):
            return torch.cat([self, self]).as_subclass(torch.Tensor)

    step, x = relaunch.graphed(lambda x: x.clone()), new(5)
    results = [step(each).tolist() for each in [x, x.as_subclass(Doubling)] * 3]
    assert results == [[5] * 4, [5] * 8] * 3
    assert step.stats().replays == 2


@pytest.mark.parametrize("kind", ["wrapper", "negated", "conjugate", "sparse", "meta"])
def test_a_tensor_that_its_address_does_not_describe_runs_eagerly(kind):
    z = torch.ones(4, dtype=torch.complex64).cuda()
    x = {
        "wrapper": lambda: TwoTensor(new(), new()),
        "negated": lambda: z.conj().imag,
        "conjugate": z.conj,
        "sparse": lambda: torch.eye(2).to_sparse(),
        "meta": lambda: torch.ones(4, device="meta"),
    }[kind]()
    step = relaunch.graphed(lambda x: x.clone())
    with warns(r"an argument has no key: [^\n]*$"):
        assert [step(x).shape for _ in range(3)] == [x.shape] * 3
    assert step.stats().eager == 3


def test_a_compiled_function_is_captured(run_python):
    run_python(
        """
        import warnings, torch, relaunch
        warnings.simplefilter("error", relaunch.GraphWarning)
        compiled = torch.compile(lambda x: x.clone(), backend="eager")
        step, x = relaunch.graphed(lambda x: compiled(x)), torch.zeros(4, device="cuda")
        for i in range(12):
            assert step(x.copy_(torch.full((4,), float(i)))).tolist() == [i] * 4
        assert step.stats().replays == 10, step.explain()
        """,
        cuda=True,
    )
