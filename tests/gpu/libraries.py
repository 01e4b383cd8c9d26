"""Other libraries' launches under graphed: tests that `make gpu-check` runs on the real driver."""

import numpy as np
import pytest

import relaunch

CALLS, SIZE = 6, 256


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


def test_triton_kernels_are_replayed():
    from triton_kernels import add_scaled

    def add_five_times(x, y):
        for scale in (2.0, 3.0):
            add_scaled[(SIZE // 128,)](x, y, scale, BLOCK=128)

    expect_replay_on_tensors(add_five_times, lambda x: 5 * x)


@pytest.mark.parametrize("with_bias", [False, True])  # PyTorch gives a bias to cuBLASLt
def test_cublas_products_are_replayed(with_bias):
    import torch

    weights = np.random.default_rng(1).integers(-4, 4, (16, 16)).astype(np.float32)
    on_device = torch.from_numpy(weights).cuda()
    bias = torch.ones(16, device="cuda") if with_bias else None

    def add_product(x, y):
        y += torch.nn.functional.linear(x.view(16, 16), on_device, bias).view(SIZE)

    expect_replay_on_tensors(
        add_product, lambda x: (x.reshape(16, 16) @ weights.T).ravel() + with_bias
    )


def test_cupy_kernels_are_replayed():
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
