"""Solves A x = b by conjugate gradients: with SciPy, with eager launches, and by replay."""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
import time
from collections.abc import Callable

import matrices
import numpy as np
import solver
from scipy import sparse
from scipy.sparse import linalg

import relaunch

Solve = Callable[[], tuple[np.ndarray, int]]


def make_system(a: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """A right-hand side whose solution is known. Scaling A by a power of two changes no rounding,
    and keeps the squares of very large or small entries in range."""
    a = a.copy()
    a.data = np.ldexp(a.data, -np.frexp(abs(a.data).max())[1])
    return a, a @ np.linspace(1, 2, a.shape[0])


def scipy_solver(a: sparse.csr_array, b: np.ndarray) -> Solve:
    inverse_diagonal = 1 / a.diagonal()
    jacobi = linalg.LinearOperator(a.shape, lambda r: inverse_diagonal * r, dtype=float)

    def solve() -> tuple[np.ndarray, int]:
        steps: list[object] = []
        limit = solver.iteration_limit(len(b))
        x, _ = linalg.cg(
            a, b, rtol=solver.TOLERANCE, maxiter=limit, M=jacobi, callback=steps.append
        )
        return x, len(steps)

    return solve


def choose_device() -> relaunch.Device:
    try:
        has_gpu = bool(relaunch.device_names("cuda"))
    except relaunch.Error:
        has_gpu = False
    if has_gpu and not shutil.which("nvcc"):
        print("There is a GPU, but no nvcc on PATH: using the CPU.", file=sys.stderr)
        has_gpu = False
    return relaunch.device("cuda" if has_gpu else "cpu")


def median_seconds(solves: dict[str, Solve], budget: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in solves}
    deadline = time.perf_counter() + budget
    for _ in range(25):
        for name, solve in solves.items():
            start = time.perf_counter()
            solve()
            times[name].append(time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    return {name: statistics.median(samples) for name, samples in times.items()}


def compare(title: str, matrix: sparse.csr_array, device: relaunch.Device) -> None:
    a, b = make_system(matrix)
    ours = solver.Solver(solver.load_kernels(device), device, a)
    solves: dict[str, Solve] = {
        "SciPy (CPU)": scipy_solver(a, b),
        "eager": lambda: ours.solve(b, solver.conjugate_gradients.__wrapped__),
        "replay": lambda: ours.solve(b),
    }
    for _ in range(2):  # the warm-up and the capture
        ours.solve(b)
    results = {name: solve() for name, solve in solves.items()}
    residuals = {
        name: np.linalg.norm(b - a @ x) / np.linalg.norm(b) for name, (x, _) in results.items()
    }
    if not residuals["replay"] <= 10 * solver.TOLERANCE:
        raise matrices.UnusableMatrix(
            f"{title}: did not converge (residual {residuals['replay']:.1e} after"
            f" {results['replay'][1]} iterations): is it positive definite?"
        )
    seconds = median_seconds(solves, budget=2)

    print(f"{title}: {a.shape[0]:,} rows, {a.nnz:,} entries")
    print(f"{device}: {relaunch.device_names(device.type)[device.index]}\n")
    print(f"{'':12}{'iterations':>12}{'residual':>12}{'µs per solve':>20}")
    for name, (_, iterations) in results.items():
        print(f"{name:12}{iterations:12,}{residuals[name]:12.1e}{seconds[name] * 1e6:20,.1f}")
    if results["replay"][0].tobytes() != results["eager"][0].tobytes():
        sys.exit("cg: replay and eager gave different solutions")
    stats = solver.conjugate_gradients.stats()
    print(
        f"\nReplay is bit-identical to eager; {stats.replays:,} of {stats.calls:,} calls replayed."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", nargs="?", help="a symmetric positive definite .mtx or .mtx.gz")
    parser.add_argument("--grid", type=int, default=16, help="else the side of a Poisson grid")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    options = parser.parse_args()
    if not 2 <= options.grid <= 4096:
        parser.error(f"--grid is from 2 to 4096, not {options.grid}")
    try:
        device = relaunch.device(options.device) if options.device else choose_device()
        relaunch.device_names(device.type)  # raises, with the reason, if there is no such device
        if options.matrix:
            title, matrix = options.matrix, matrices.read(options.matrix)
        else:
            title = f"Poisson, {options.grid} x {options.grid}"
            matrix = matrices.poisson(options.grid)
        with np.errstate(all="ignore"):  # a breakdown is reported by its residual
            compare(title, matrix, device)
    except (matrices.UnusableMatrix, relaunch.Error, OSError) as error:
        sys.exit(f"cg: {error}")


if __name__ == "__main__":
    main()
