"""What the host does in a PyTorch function: reads of the device, breaks and CPU code."""

import numpy as np
import pytest
import torch
from torch_helpers import BY_VALUE, new, put, read, warns

import relaunch

pytestmark = BY_VALUE


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("reads", "reason"),
    [
        (lambda x: x[0].item(), r"on the host \(item\)"),
        (lambda x: bool(x[0]), "on the host"),
        (lambda x: x.cpu(), "copies between the host"),
        (lambda x: x.tolist(), "copies between the host"),
        (lambda x: torch.ones(4).cuda(), "copies between the host"),
        (lambda x: torch.tensor([1.0], device="cuda"), "from Python data"),
        (lambda x: torch.cuda.synchronize(), "waits for the device"),
        (lambda x: torch.cuda.current_stream().synchronize(), "waits for the device"),
    ],
    ids=["item", "bool", "cpu", "tolist", "cuda", "tensor", "synchronize", "stream"],
)
def test_a_wait_for_the_device_is_seen_before_any_capture_begins(standin, mode, reads, reason):
    step, x = relaunch.graphed(lambda x: (reads(x), x.clone())[1]), new()
    begun = standin.calls("cuStreamBeginCapture")
    with mode(), warns(reason):
        assert [read(step(put(x, i))) for i in range(8)] == list(range(8))
    assert standin.calls("cuStreamBeginCapture") == begun


def test_a_read_that_is_left_out_of_a_capture_does_not_refuse_it():
    @relaunch.graphed
    def step(x):
        if not torch.cuda.is_current_stream_capturing():
            assert x[0].item() >= 0
        return x.clone()

    x = new()
    assert [read(step(put(x, i))) for i in range(4)] == [0, 1, 2, 3]
    assert step.stats().replays == 2


def test_check_mode_names_a_scalar_that_changed():
    scale = [1.5]
    step, x = relaunch.graphed(lambda x: x.clone() * scale[0], check=1), new(2)
    assert [read(step(x)) for _ in range(4)] == [3] * 4
    scale[0] = 2.5
    with warns(r"launch 2 \(mul\), argument 2: was 1.5, now 2.5"):
        assert read(step(x)) == 5


def test_a_scalar_in_a_cpu_tensor_is_not_frozen():
    scale, x = torch.tensor(2.0), new(3)
    step = relaunch.graphed(lambda x: x * scale)
    with warns("takes a CPU tensor"):
        for i in range(4):
            scale.fill_(i)
            assert read(step(x)) == 3 * i
    assert step.stats().replays == 0


def test_a_counter_on_a_module_is_refused():
    class Window(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = 0

        def forward(self, x):
            self.seen += 1
            return x * self.seen

    window, x = Window(), new(1)
    step = relaunch.graphed(window)
    with warns("changed self.seen"):
        assert [read(step(x)) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert window.seen == 5


def test_a_break_reads_the_device_between_two_graphs():
    seen = []

    @relaunch.eager
    def double_on_the_host(x):
        seen.append(read(x))
        return (2 * x.cpu()).cuda()

    step, x = relaunch.graphed(lambda x: double_on_the_host(x.clone()).clone()), new()
    assert [read(step(put(x, i))) for i in range(5)] == [0, 2, 4, 6, 8]
    assert (seen, step.stats().replays) == ([0, 1, 2, 3, 4], 3)


@pytest.mark.parametrize("check", [0, 2])
def test_breaks_at_either_end_get_this_calls_arguments(check):
    add_one = relaunch.eager(lambda x: put(x, read(x) + 1))
    step = relaunch.graphed(lambda x: add_one(add_one(x).clone()), check=check)
    x = new()
    assert [read(step(x)) for _ in range(6)] == [2, 3, 4, 5, 6, 7]
    assert (step.stats().replays, step.stats().mismatches) == (4, 0)


def test_a_break_whose_result_changes_shape_is_an_error():
    cut = relaunch.eager(lambda x: x[: int(read(x))].clone())
    step, x = relaunch.graphed(lambda x: cut(x.clone()).clone()), new(2)
    for _ in range(3):
        step(x)
    with pytest.raises(ValueError, match="must keep its shape"):
        step(put(x, 3))


@pytest.fixture(scope="module")
def axpy():
    return relaunch.compile("void axpy(float a, const float *x, float *y) { *y += a * *x; }").axpy


def test_on_cpu_tensors_pytorch_code_simply_runs():
    linear = torch.nn.Linear(4, 4)
    step, x = relaunch.graphed(linear), torch.empty(4)
    with warns("on the CPU"), torch.no_grad():
        for i in range(6):
            assert torch.equal(step(x.fill_(i)), linear(x))
    with warns("autograd"):
        step(x.clone()).sum().backward()
    assert torch.equal(linear.bias.grad, torch.ones(4))


def test_our_kernels_on_cpu_tensors_replay(axpy):
    @relaunch.graphed(copy=("x",))
    def step(x):
        y = torch.empty_like(x)
        relaunch.from_dlpack(y).fill_(1)
        axpy(2.0, x[:1], y)
        return y

    inputs = [torch.full((1,), float(i)) for i in range(5)]
    assert [read(y) for y in [step(x) for x in inputs]] == [1, 3, 5, 7, 9]
    assert step.stats().replays == 3


HOST_CODE = {
    "writes an argument": lambda axpy, x, y: (y.mul_(2), axpy(1.0, x, y))[1],
    "computes an input": lambda axpy, x, y: axpy(1.0, x * 2, y),
    "makes the result": lambda axpy, x, y: (axpy(1.0, x, y), y + 1)[1],
    "reads a scalar": lambda axpy, x, y: axpy(x.item(), x, y),
    "reads a list": lambda axpy, x, y: axpy(x.tolist()[0], x, y),
    "reads through NumPy": lambda axpy, x, y: axpy(float(np.sum(x.numpy())), x, y),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", HOST_CODE)
def test_host_code_beside_a_kernel_is_refused_and_every_call_is_right(axpy, name, mode):
    def trace(function):
        x, y = torch.zeros(1), torch.zeros(1)
        # The first values hide the host's effect from a comparison of memory or of launches.
        results = [(function(x.fill_(i), y), y.item()) for i in (0, 0, 0, 1, 2, 3)]
        return [(result if result is None else result.item(), total) for result, total in results]

    def function(x, y):
        return HOST_CODE[name](axpy, x, y)

    with mode(), warns("CPU|host code"):
        assert trace(relaunch.graphed(function)) == trace(function)
