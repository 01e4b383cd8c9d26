"""Other libraries' launches under graphed: tests that `make gpu-check` runs on the real driver.

Only Triton can start on the stand-in. The tests that go through PyTorch still run there, on values
from the CPU, so that a mistake in a test costs no time on a GPU. They then count as not run.
"""

import ctypes

import numpy as np
import pytest
import standin

import relaunch

CALLS, SIZE = 6, 256


def skip_on_the_standin(library):
    if standin.find():
        pytest.skip(f"{library} cannot start on the stand-in")


def small_integers(seed, *shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def expect_replay_of_new_data(step, write, call, expected):
    """`call` adds `expected(x)` to its output and reads it back, once `write` has set its input.

    Small whole numbers are exact in any order of addition, and at TF32's precision.
    """
    random, total = np.random.default_rng(0), 0
    for _ in range(CALLS):
        x = random.integers(-8, 8, SIZE).astype(np.float32)
        write(x)
        total = total + expected(x)
        np.testing.assert_array_equal(call(), total)
    stats = step.stats()
    assert (stats.captures, stats.replays) == (1, CALLS - 2), step.explain()


def expect_replay_on_tensors(function, expected):
    import torch

    x, y = torch.zeros(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
    step = relaunch.graphed(function, strict=True)

    def call():
        step(x, y)
        return y.cpu().numpy()

    expect_replay_of_new_data(step, lambda new: x.copy_(torch.from_numpy(new)), call, expected)
    step.clear()  # NCCL does not end a communicator while a graph uses it


def test_triton_kernels_are_replayed(torch_values):
    from triton_kernels import add_scaled

    def add_five_times(x, y):
        for scale in (2.0, 3.0):
            add_scaled[(SIZE // 128,)](x, y, scale, BLOCK=128)

    expect_replay_on_tensors(add_five_times, lambda x: 5 * x)


def expect_replay_of_a_product(dtype, with_bias):
    """bfloat16 holds every whole number up to 256, and no sum here is larger."""
    import torch

    weights, dtype = small_integers(1, 16, 16), getattr(torch, dtype)
    weights[:, 0] = 0  # leaves room for the bias
    on_device = torch.from_numpy(weights).to("cuda", dtype)
    bias = torch.ones(16, dtype=dtype, device="cuda") if with_bias else None

    def add_product(x, y):
        y += torch.nn.functional.linear(x.view(16, 16).to(dtype), on_device, bias).view(SIZE)

    expect_replay_on_tensors(
        add_product, lambda x: (x.reshape(16, 16) @ weights.T).ravel() + with_bias
    )


@pytest.mark.parametrize("with_bias", [False, True])  # PyTorch gives a bias to cuBLASLt
def test_cublas_products_are_replayed(torch_values, with_bias):
    expect_replay_of_a_product("float32", with_bias)
    skip_on_the_standin("cuBLAS")


def test_cublas_works_after_a_capture_that_used_it_has_failed(torch_values):
    import torch

    @relaunch.graphed
    def square(x):
        y = x @ x
        if torch.cuda.is_current_stream_capturing():
            ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()
        return y

    x = small_integers(2, 16, 16)
    on_device = torch.from_numpy(x).cuda()
    with pytest.warns(relaunch.GraphWarning, match="failed"):
        for _ in range(3):
            np.testing.assert_array_equal(square(on_device).cpu(), x @ x)
    expect_replay_of_a_product("float32", with_bias=False)
    skip_on_the_standin("cuBLAS")


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_products_are_replayed(torch_values, dtype, with_bias):
    expect_replay_of_a_product(dtype, with_bias)
    skip_on_the_standin("cuBLAS")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_attention_is_replayed(torch_values, dtype):
    """On a GPU, PyTorch chooses one of its fused kernels for this shape."""
    import torch

    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    step = relaunch.graphed(attend, strict=True)
    x = torch.empty(2, 4, 32, 64, dtype=getattr(torch, dtype), device="cuda")
    for _ in range(CALLS):
        x.copy_(torch.randn(x.shape))
        torch.testing.assert_close(step(x), attend(x))
    assert step.stats().replays == CALLS - 2, step.explain()
    skip_on_the_standin("fused attention")


@pytest.mark.parametrize("tunes", [False, True])  # tuning times kernels in the warm-up
def test_cudnn_convolutions_are_replayed(torch_values, monkeypatch, tunes):
    import torch

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", tunes)
    # cuDNN remembers what it chose for a shape, so each case has a kernel of another size.
    size = 5 if tunes else 3
    weights = torch.from_numpy(small_integers(3, 4, 4, size, size))
    on_device = weights.cuda()

    def convolve(x, weights):
        return torch.nn.functional.conv2d(x.view(1, 4, 8, 8), weights, padding=size // 2).flatten()

    # Some of cuDNN's algorithms are not exact even for whole numbers.
    expect_replay_on_tensors(
        lambda x, y: y.add_(convolve(x, on_device).round()),
        lambda x: convolve(torch.from_numpy(x), weights).round().numpy(),
    )
    skip_on_the_standin("cuDNN")
    assert torch.backends.cudnn.is_acceptable(on_device)


def test_nccl_collectives_of_one_rank_are_replayed(torch_values, one_torch_rank):
    """With one rank a sum in place does nothing. An average is a kernel, and a gather a copy."""
    import torch
    import torch.distributed as dist

    def add_gathered(x, y):
        doubled, gathered = 2 * x, torch.zeros_like(x)
        dist.all_reduce(doubled, dist.ReduceOp.AVG)
        dist.all_gather([gathered], doubled)
        y += gathered

    dist.all_reduce(torch.zeros(1, device="cuda"))  # makes the communicator
    expect_replay_on_tensors(add_gathered, lambda x: 2 * x)
    skip_on_the_standin("NCCL")


def test_cupy_kernels_are_replayed():
    skip_on_the_standin("CuPy")
    import cupy

    add_twice = cupy.RawKernel(
        """extern "C" __global__ void add_twice(const float *x, float *y) {
             y[threadIdx.x] += 2 * x[threadIdx.x];
           }""",
        "add_twice",
    )

    @relaunch.graphed(strict=True)
    def step(x, y):
        add_twice((1,), (SIZE,), (x, y))
        cupy.add(y, x, out=y)

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, relaunch.use_stream(stream):
        x, y = cupy.zeros(SIZE, "float32"), cupy.zeros(SIZE, "float32")

        def call():
            step(x, y)
            return y.get()

        expect_replay_of_new_data(step, x.set, call, lambda x: 3 * x)


def test_cupy_temporaries_are_not_lent_to_anyone_else():
    skip_on_the_standin("CuPy")
    import cupy

    @relaunch.graphed(strict=True)
    def step(x, y):
        y += (x + x) + x
        return y - x

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, relaunch.use_stream(stream):
        x, y = cupy.zeros(SIZE, "float32"), cupy.zeros(SIZE, "float32")

        def call():
            # These take every block that the pool has been given back.
            bystanders = [cupy.full(SIZE, 1000, "float32") for _ in range(8)]
            result = step(x, y)
            assert all((each.get() == 1000).all() for each in bystanders)
            return (result + x).get()

        expect_replay_of_new_data(step, x.set, call, lambda x: 3 * x)
