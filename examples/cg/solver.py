"""Jacobi-preconditioned conjugate gradients, as small kernels launched from Python."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

import relaunch

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-8  # on the residual, relative to b


def iteration_limit(n: int) -> int:
    return 10 * n + 100


@relaunch.graphed
def conjugate_gradients(k, n, matrix, inverse_diagonal, vectors, scalars):
    """The whole solve. It is one graph, which stops at the iteration where it has converged."""
    b, x, r, z, p, q = vectors
    bb, rr, rz, next_rz, pq, iterations, unfinished = scalars

    def iterate():
        k.multiply(n, *matrix, p, q)
        k.dot(n, p, q, pq)
        k.descend(n, rz, pq, p, q, x, r)
        k.precondition(n, inverse_diagonal, r, z)
        k.dot(n, r, z, next_rz)
        k.turn(n, next_rz, rz, z, p)
        k.advance(next_rz, rz, iterations)
        k.dot(n, r, r, rr)
        k.check(TOLERANCE, rr, bb, unfinished)

    x.fill_(0)
    iterations.fill_(0)
    r.copy_(b)
    k.precondition(n, inverse_diagonal, r, p)
    k.dot(n, r, p, rz)
    k.dot(n, b, b, bb)
    k.check(TOLERANCE, bb, bb, unfinished)
    relaunch.while_loop(unfinished, iterate, max_iterations=iteration_limit(n))


def load_kernels(device: relaunch.Device) -> relaunch.Module:
    if device.type == "cpu":
        return relaunch.compile((HERE / "kernels.c").read_text())
    flags = ["-arch=native", f"-I{HERE}"]
    return relaunch.compile((HERE / "launchers.cu").read_text(), language="cuda", flags=flags)


class Solver:
    """A system and its work space on one device."""

    def __init__(
        self, kernels: relaunch.Module, device: relaunch.Device, a: sparse.csr_array
    ) -> None:
        def place(array: np.ndarray) -> relaunch.Tensor:
            return relaunch.from_dlpack(array).to(device)

        n = a.shape[0]
        matrix = tuple(map(place, (a.indptr.astype(np.int32), a.indices.astype(np.int32), a.data)))
        vectors = tuple(place(np.zeros(n)) for _ in range(6))
        scalars = tuple(place(np.zeros(1, dtype)) for dtype in [float] * 5 + [np.int64, np.int32])
        self._arguments = kernels, n, matrix, place(1 / a.diagonal()), vectors, scalars
        self._b, self._x, self._iterations = vectors[0], vectors[1], scalars[5]

    def solve(
        self, b: np.ndarray, method: Callable[..., None] = conjugate_gradients
    ) -> tuple[np.ndarray, int]:
        """The solution and the number of iterations."""
        self._b.copy_(b)
        method(*self._arguments)
        return self._x.numpy(), int(self._iterations.numpy()[0])
