"""numba.njit functions as kernels."""

import numba
import numpy as np
import pytest

import relaunch


@numba.njit
def smooth(weight, source, target):
    for i in range(1, source.shape[0] - 1):
        target[i] = weight * (source[i - 1] + source[i + 1])


@pytest.mark.parametrize(
    "view",
    [lambda a: a, np.asfortranarray, lambda a: a[::-2, 1:], lambda a: a.astype(np.float32)[:, 0]],
    ids=["C", "Fortran", "strided", "a column of float32"],
)
def test_any_layout_is_replayed(view):
    kernel = relaunch.kernel(smooth)
    step = relaunch.graphed(lambda a, b: (kernel(0.5, a, b), kernel(np.float32(0.4), b, a))[0])
    start = np.random.default_rng(0).random((9, 3))
    a, b, plain_a, plain_b = (view(start.copy()) for _ in range(4))
    for _ in range(5):
        step(a, b)
        smooth(0.5, plain_a, plain_b)
        smooth(np.float32(0.4), plain_b, plain_a)
    assert (a == plain_a).all()
    assert (kernel.__name__, step.stats().replays) == ("smooth", 3)


def test_every_kind_of_argument_arrives_on_a_worker():
    @relaunch.kernel
    @numba.njit
    def note(out, flag, big, z, nothing, pair, scale=2):
        if flag and nothing is None:
            out[0], out[1], out[2] = big % np.uint64(1000), z * scale, pair[0] + pair[1][1]

    out = relaunch.empty(3, "complex128")
    with relaunch.Stream():
        note(out, True, 2**64 - 1, 1 - 2j, None, (-3, np.broadcast_to(np.int8(5), 2)))
        assert out.numpy().tolist() == [615, 2 - 4j, 2]


def test_a_declared_signature_is_used():
    @relaunch.kernel
    @numba.njit("void(float64, float64[:])")
    def fill(value, x):
        x[:] = value

    x = np.zeros(2)
    fill(3, x)
    assert x.tolist() == [3, 3]
    with pytest.raises(TypeError, match="fill has no signature for .*float32"):
        fill(3, x.astype(np.float32))


def test_an_exception_is_raised_by_a_replay_too():
    @relaunch.kernel
    @numba.njit
    def count_down(x):
        if x[0] == 0:
            raise IndexError("nothing is left")
        x[0] -= 1

    step, x = relaunch.graphed(lambda x: count_down(x)), np.array([4])
    for _ in range(4):
        step(x)
    with pytest.raises(IndexError, match="nothing is left"):
        step(x)
    assert step.stats().replays >= 2
    with relaunch.Stream(), pytest.raises(IndexError, match="nothing is left"):
        count_down(x)
        relaunch.synchronize()


def test_what_is_no_kernel_is_named(cuda):
    kernel, x = relaunch.kernel(smooth), np.zeros(3)
    with pytest.raises(TypeError, match="returns float64, and a kernel returns nothing"):
        relaunch.kernel(numba.njit(lambda x: x[0]))(x)
    with pytest.raises(TypeError, match="smooth: argument 1 is a str"):
        kernel("half", x, x)
    with pytest.raises(TypeError, match="smooth runs on the CPU, and a tensor is on cuda:0"):
        kernel(0.5, x, relaunch.empty(3, "float64", cuda))
    with pytest.raises(numba.TypingError, match="readonly"):
        kernel(0.5, x, np.broadcast_to(x, 3))
