"""graphed over real PyTorch on CUDA: results, keys, streams and modes."""

import threading

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch_helpers import NO_WARNINGS, new, put, read, warns, without_cublas

import relaunch

pytestmark = [NO_WARNINGS, pytest.mark.usefixtures("cuda")]


@pytest.fixture(params=["default", "torch", "relaunch"])
def any_stream(request, cuda):
    if request.param == "default":
        yield
        return
    ours = relaunch.Stream(cuda)
    stream = (
        torch.cuda.Stream() if request.param == "torch" else torch.cuda.ExternalStream(ours.handle)
    )
    with torch.cuda.stream(stream):
        yield
    torch.cuda.synchronize()


@pytest.mark.parametrize("first", ["__call__", "precapture"])
def test_each_result_is_real_and_the_callers_own(any_stream, first):
    step, x = relaunch.graphed(lambda x: x.clone().clone()), new()
    results = [getattr(step, first)(x)] + [step(put(x, i)) for i in range(1, 6)]
    assert [read(each) for each in results] == [0, 1, 2, 3, 4, 5]
    assert (step.stats().graphs, step.stats().replays >= 4) == (1, True)


def test_every_call_runs_its_kernels_once_and_a_hit_is_one_graph_launch(standin, any_stream):
    step, x = relaunch.graphed(lambda x: x.add_(1).mul_(2).relu_()), new()
    torch.cuda.synchronize()
    launches = standin.calls("cuGraphLaunch")
    standin.trace_start()
    assert all(step(x) is x for _ in range(7))
    torch.cuda.synchronize()
    # Older releases fill a generator's state as a capture begins.
    assert len([k for k in standin.trace().splitlines() if "FillFunctor" not in k]) == 3 * 7
    assert standin.calls("cuGraphLaunch") - launches == 6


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
        with mode():
            assert read(step(x)[1]) == i
    assert step.stats().replays - before == 3


@pytest.mark.parametrize("form", ["module", "bound method", "argument"])
@torch.no_grad()
def test_training_mode_is_in_the_key(form):
    block, x = Block().cuda(), new()
    step = relaunch.graphed(
        {"module": block, "bound method": block.forward}.get(form, Block.forward)
    )
    arguments = (block, x) if form == "argument" else (x,)
    for training in (False, True, False):
        block.train(training)
        offset = torch.cuda.default_generators[0].get_offset()
        for _ in range(3):
            step(*arguments)
        assert (torch.cuda.default_generators[0].get_offset() > offset) == training
    assert step.stats().graphs == 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autocast_on_the_cpu_changes_neither_key_nor_stream(any_stream, mode):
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
    for _ in range(3):
        for mode, dtype in modes:
            with mode():
                y = step(x)
                assert (y.dtype, y.is_inference()) == (dtype, mode is torch.inference_mode)
    assert (step.stats().graphs, step.stats().replays) == (5, 5)


@pytest.mark.parametrize("through", ["argument", "parameter", "copied argument"])
def test_a_call_that_needs_autograd_runs_eagerly(through):
    weight = torch.nn.Parameter(new(1))
    x = new(2).requires_grad_(through != "parameter")
    step = relaunch.graphed(
        lambda x: (weight if through == "parameter" else x).clone(),
        copy=("x",) if through == "copied argument" else (),
    )
    with torch.no_grad():
        assert [step(x).grad_fn for _ in range(3)] == [None] * 3
    with warns("needs autograd"):
        assert all(step(x).grad_fn for _ in range(3))
    assert step.stats().replays == 1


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


def test_both_libraries_see_one_stream_inside_and_it_is_restored(any_stream, cuda):
    seen = []

    def function(x):
        seen.append((torch.cuda.current_stream().cuda_stream, relaunch.get_raw_stream(cuda)))
        return x.clone()

    step, x, before = relaunch.graphed(function), new(), torch.cuda.current_stream()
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


def test_threads_on_their_own_streams_share_a_function():
    step, wrong = relaunch.graphed(lambda x: x.clone().clone()), []

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = new()
            wrong.extend(i for i in range(thread, 90, 3) if read(step(put(x, i))) != i)

    threads = [threading.Thread(target=work, args=(thread,)) for thread in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, step.stats().replays) == ([], 84)


def test_graph_cache_returns_real_values_from_the_first_call():
    cache, x = relaunch.GraphCache(), new()
    assert [read(cache.run_or_capture(torch.clone, [put(x, i)], 0)) for i in (5, 6)] == [5, 6]
    assert cache.stats().replays == 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_fresh_tensors_replay_through_copies_and_writes_come_back(any_stream, mode):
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

    @relaunch.graphed(copy=("x",))
    def step(x):
        before = x.clone()
        state.copy_(source)
        return before

    with warns("writes to its memory directly"):
        for i in range(1, 5):
            put(source, i)
            assert (read(step(state[:2])), read(state)) == (i - 1, i)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_tail_holds_the_fill_after_a_larger_batch_of_nans(any_stream, dtype):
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


def test_a_transposed_argument_is_copied_by_one_kernel(standin):
    step, x = relaunch.graphed(lambda x: x.clone(), copy=("x",)), new(size=900).view(30, 30).T
    for _ in range(3):
        step(x)
    torch.cuda.synchronize()
    before = standin.kernels_run()
    assert step(x).shape == (30, 30)
    torch.cuda.synchronize()
    assert standin.kernels_run() - before == 2  # in, and back


IDIOMS = {
    "a slice is set": lambda x, i: x.__setitem__(slice(2), 0),
    "indexed by a tensor": lambda x, i: x.__setitem__(i, x[i]),
    "set under a mask": lambda x, i: x.__setitem__(x > 0, 2.0),
    "where, with scalars": lambda x, i: torch.where(x > 0, 1.0, 0.0),
    "factories": lambda x, i: torch.full((4,), 2.0, device="cuda") + torch.arange(4, device="cuda"),
    "a scalar tensor": lambda x, i: x * torch.tensor(2.0) ** 0.5,
    "casts and views": lambda x, i: x.to(torch.half).view(2, 2).T.reshape(-1).to("cuda"),
    "lists of tensors": lambda x, i: torch.cat(torch.stack([x, x]).unbind()).chunk(2),
    "several results": lambda x, i: x.topk(2),
    "out=": lambda x, i: torch.add(x, 1, out=torch.empty(0, device="cuda")),
    "a product": lambda x, i: x.view(2, 2) @ x.view(2, 2),
    "sampling": lambda x, i: torch.multinomial(x.softmax(0), 1),
    "an empty result": lambda x, i: (x + 1)[:0],
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", IDIOMS)
def test_common_operations_are_captured(on_gpu, mode, name):
    step, arguments = relaunch.graphed(IDIOMS[name], check=2), (new(), new(size=1).zero_().long())
    with without_cublas(on_gpu), mode():
        for _ in range(5):
            step(*arguments)
    assert (step.stats().replays, step.stats().checks, step.stats().mismatches) == (3, 1, 0)


def test_a_subclass_is_part_of_the_key():
    class Doubling(torch.Tensor):
        def clone(self):
            return torch.cat([self, self]).as_subclass(torch.Tensor)

    step, x = relaunch.graphed(lambda x: x.clone()), new()
    assert [len(step(each)) for each in [x, x.as_subclass(Doubling)] * 3] == [4, 8] * 3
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


def test_copying_a_strided_argument_back_does_not_disturb_autograd_or_inference_tensors():
    step = relaunch.graphed(lambda x: x.clone(), copy=("x",))
    with torch.inference_mode():
        frozen = new().view(2, 2).T
    saved = new().view(2, 2).T
    version = saved._version
    assert [step(x).shape for x in (frozen, saved) * 2] == [(2, 2)] * 4
    assert (saved._version, step.stats().replays) == (version, 2)
