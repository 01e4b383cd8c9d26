"""Jacobi-preconditioned conjugate gradients, as small kernels launched from Python."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import relaunch

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-8  # on the residual, relative to b
# The iterations between two looks at the residual. Each one swaps `rz` and `next_rz`, so the number
# must be even for the next batch to find the latest value in `rz`.
BATCH = 10


@relaunch.graphed
def iterate(k, n, matrix, inverse_diagonal, vectors, scalars):
    """Runs one batch of iterations, and then computes the squared residual, in 61 launches."""
    x, r, z, p, q = vectors
    rz, next_rz, pq, rr = scalars
    for _ in range(BATCH):
        k.multiply(n, *matrix, p, q)
        k.dot(n, p, q, pq)
        k.descend(n, rz, pq, p, q, x, r)
        k.precondition(n, inverse_diagonal, r, z)
        k.dot(n, r, z, next_rz)
        k.turn(n, next_rz, rz, z, p)
        rz, next_rz = next_rz, rz
    k.dot(n, r, r, rr)


def load_kernels(device: relaunch.Device) -> relaunch.Module:
    if device.type == "cpu":
        return relaunch.compile((HERE / "kernels.c").read_text())
    flags = ["-arch=native", f"-I{HERE}"]
    return relaunch.compile((HERE / "launchers.cu").read_text(), language="cuda", flags=flags)


def iteration_limit(n: int) -> int:
    return 10 * n + 100


class Solver:
    """A system and its work space on one device. Their addresses are fixed, so batches replay."""

    def __init__(
        self, kernels: relaunch.Module, device: relaunch.Device, a: sparse.csr_array
    ) -> None:
        self.kernels, self.device, self.n = kernels, device, a.shape[0]
        parts = a.indptr.astype(np.int32), a.indices.astype(np.int32), a.data
        self.matrix = tuple(map(self._place, parts))
        self.inverse_diagonal = self._place(1 / a.diagonal())
        self.vectors = tuple(self._place(np.zeros(self.n)) for _ in range(5))
        self.scalars = tuple(self._place(np.zeros(1)) for _ in range(4))

    def _place(self, array: np.ndarray) -> relaunch.Tensor:
        return relaunch.from_dlpack(array).to(self.device)

    def arguments(self) -> tuple[Any, ...]:
        return self.kernels, self.n, self.matrix, self.inverse_diagonal, self.vectors, self.scalars

    def start(self, b: np.ndarray) -> None:
        x, r, _, p, _ = self.vectors
        x.fill_(0)
        r.copy_(b)
        self.kernels.precondition(self.n, self.inverse_diagonal, r, p)
        self.kernels.dot(self.n, r, p, self.scalars[0])

    def solve(self, b: np.ndarray, batch: Callable[..., None] = iterate) -> tuple[np.ndarray, int]:
        """The solution and the number of iterations."""
        self.start(b)
        arguments, enough = self.arguments(), TOLERANCE**2 * float(b @ b)
        rr, iterations, limit = np.array([math.inf]), 0, iteration_limit(self.n)
        on_host = relaunch.from_dlpack(rr)
        while rr[0] > enough and iterations < limit:
            batch(*arguments)
            on_host.copy_(self.scalars[-1])
            iterations += BATCH
        return self.vectors[0].numpy(), iterations
