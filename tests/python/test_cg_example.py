"""examples/cg: the solver on the CPU and on CUDA, and what it makes of good and bad files."""

import ctypes
import gzip
import importlib
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy import sparse

import relaunch

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/cg"
GENERAL = "%%MatrixMarket matrix coordinate real general\n"
SYMMETRIC = "%%MatrixMarket matrix coordinate real symmetric\n"
GOOD = SYMMETRIC + "% a comment\n2 2 3\n1 1 150\n2 1 -0.5\n2 2 3\n"


def example_module(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        return importlib.import_module(name)


matrices, solver = example_module("matrices"), example_module("solver")
GRAPHED = solver.conjugate_gradients


def run_example(*arguments):
    command = [sys.executable, EXAMPLE / "main.py", "--device=cpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def network(n):
    """Badly conditioned, like a power grid's matrix: a ring with chords, of very mixed weights."""
    random = np.random.default_rng(n)
    tails = np.concatenate([np.arange(n), random.integers(0, n, n // 3)])
    heads = (tails + np.concatenate([np.ones(n, int), random.integers(1, 20, n // 3)])) % n
    weights = sparse.coo_array((10 ** random.uniform(-1, 3, len(tails)), (tails, heads)), (n, n))
    weights = weights + weights.T
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1) + 0.01) - weights)


def on_cpu(a):
    cpu = relaunch.device("cpu")
    return solver.Solver(solver.load_kernels(cpu), cpu, a), a @ np.linspace(1, 2, a.shape[0])


@pytest.mark.parametrize("a", [matrices.poisson(16), network(1138)], ids=["poisson", "network"])
def test_replay_solves_and_is_bit_identical_to_eager(a):
    ours, b = on_cpu(a)
    eager, iterations = ours.solve(b, GRAPHED.__wrapped__)
    assert np.linalg.norm(b - a @ eager) <= 1e-7 * np.linalg.norm(b)
    replays = GRAPHED.stats().replays
    for _ in range(3):
        x, its_iterations = ours.solve(b)
        assert (x.tobytes(), its_iterations) == (eager.tobytes(), iterations)
    assert GRAPHED.stats().replays == replays + 1


@pytest.mark.parametrize(
    "a", [sparse.eye_array(1), sparse.eye_array(9), network(14)], ids=["1", "9", "14"]
)
def test_each_replay_stops_when_its_own_system_has_converged(a):
    ours, b = on_cpu(sparse.csr_array(a))
    for _ in range(3):
        x, iterations = ours.solve(0 * b)
        assert (iterations, x.any()) == (0, False)
    x, iterations = ours.solve(b)
    assert 1 <= iterations <= (2 * len(b) if a.nnz > len(b) else 1)
    np.testing.assert_allclose(x, np.linspace(1, 2, len(b)), rtol=1e-5)


def test_a_solve_that_does_not_converge_ends_at_its_limit():
    ours, b = on_cpu(sparse.csr_array([[1.0, 3.0], [-3.0, 1.0]]))
    assert [ours.solve(b)[1] for _ in range(3)] == [solver.iteration_limit(2)] * 3


@pytest.fixture(scope="module")
def cuda_kernels(cuda, on_gpu, build_dir):
    with pytest.MonkeyPatch.context() as patch:
        if not on_gpu:
            ctypes.CDLL(str(build_dir / "tests/libcg_twins.so"))
            patch.setenv("NVCC_APPEND_FLAGS", f"-cudart shared -L{build_dir}/standin")
        return solver.load_kernels(cuda)


def test_cuda_gives_the_solution_of_the_cpu(cuda, cuda_kernels):
    a = matrices.poisson(17)  # more rows than a block has threads
    reference, b = on_cpu(a)
    expected, expected_iterations = reference.solve(b)
    ours = solver.Solver(cuda_kernels, cuda, a)
    eager, _ = ours.solve(b, GRAPHED.__wrapped__)
    replayed, iterations = [ours.solve(b) for _ in range(3)][-1]
    assert (replayed.tobytes(), iterations) == (eager.tobytes(), expected_iterations)
    np.testing.assert_allclose(replayed, expected, rtol=1e-10)


def test_a_cuda_solve_is_one_graph_launch_with_no_copy_to_the_host(cuda, cuda_kernels, standin):
    ours, counts = solver.Solver(cuda_kernels, cuda, matrices.poisson(4)), []

    def counted(*arguments):
        calls = "cuGraphLaunch", "cuLaunchKernel", "cuMemcpyDtoHAsync", "cuStreamSynchronize"
        before = [standin.calls(name) for name in calls]
        GRAPHED(*arguments)
        counts.append([standin.calls(name) - was for name, was in zip(calls, before, strict=True)])

    assert [ours.solve(np.ones(16), counted)[1] for _ in range(3)] == [3] * 3
    assert counts[-1] == [1, 0, 0, 0]


def test_the_program_compares_three_solvers_on_a_generated_grid():
    done = run_example()
    assert (done.returncode, done.stderr) == (0, "")
    assert f"cpu:0: {relaunch.device_names('cpu')[0]}" in done.stdout
    rows = re.findall(r"^(SciPy|eager|replay)\D+(\d+) +(\S+) +[\d,.]+$", done.stdout, re.MULTILINE)
    assert [row[:2] for row in rows] == [("SciPy", "45"), ("eager", "45"), ("replay", "45")]
    assert all(float(residual) < 1e-7 for *_, residual in rows)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_program_solves_a_file_of_any_scale(scale, tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", network(14) * scale)
    done = run_example(tmp_path / "a.mtx")
    assert (done.returncode, done.stderr) == (0, "")
    assert "14 rows" in done.stdout and "bit-identical" in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read: No such file or directory"),
        (GOOD[:-4], "line 6 should hold a row, a column and a number, and is '2'"),
        (GENERAL + "2 2 3\n1 1 1\n2 1 5\n2 2 1\n", "is not symmetric: entry (1, 2) is 0.0"),
        (SYMMETRIC + "2 2 3\n1 1 1e-300\n2 1 1\n2 2 1e-300\n", "did not converge"),
    ],
    ids=["missing", "damaged", "unsymmetric", "indefinite"],
)
def test_the_program_refuses_in_one_line(text, cause, tmp_path):
    path = tmp_path / "a.mtx"
    if text:
        path.write_text(text)
    done = run_example(path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith(f"cg: {path}: ") and cause in done.stderr


SPELLINGS = {
    "plain": GOOD.encode(),
    "windows": b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode(),
    "utf-16": GOOD.encode("utf-16"),
    "no last line end": (GOOD[:-1] + " ").encode(),
    "from a web page": GOOD.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "fortran": GOOD.replace("150", "+1.5D+02").encode(),
    "blanks and comments": GOOD.replace("\n2 1 ", "\n\n% more\n\t2\t1  ").encode(),
    "general": (GENERAL + "2 2 4\n1 1 150\n1 2 -.5\n2 1 -5e-1\n2 2 3.\n").encode(),
    "dense": b"%%MatrixMarket matrix array real symmetric\n2 2\n150\n-0.5\n3\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "compressed"])
def test_each_spelling_of_a_file_gives_the_same_matrix(spelling, pack, tmp_path):
    (tmp_path / "a").write_bytes(pack(SPELLINGS[spelling]))
    assert matrices.read(str(tmp_path / "a")).toarray().tolist() == [[150, -0.5], [-0.5, 3]]


REFUSALS = {
    "": "line 1 should hold a %%MatrixMarket header, and is ''",
    GOOD.replace("symmetric", "symmetric\0"): "line 1 should hold a %%MatrixMarket header",
    SYMMETRIC: "line 3 should hold 3 whole sizes, and is ''",
    GOOD.replace("2 2 3\n1", "2 2\n1"): "line 3 should hold 3 whole sizes, and is '2 2'",
    GOOD.replace("% a", "a"): "line 2 should hold 3 whole sizes, and is 'a comment'",
    GOOD.replace("symmetric", "lopsided"): "is not a valid Matrix Market file",
    GOOD.replace("150", "1,5"): "line 4 should hold a row, a column and a number, and is '1 1 1,5'",
    GOOD.replace("150", "150 7"): "line 4 should hold",
    GOOD.replace("2 2 3\n1", "2 2 4\n1"): "promises 4 entries, and it has 3",
    GOOD.replace("2 1 ", "3 1 "): "Line 5: Row index out of bounds",
    SYMMETRIC + "9 9 999999999999\n1 1 1\n": "promises 999999999999 entries, and it has 1",
    SYMMETRIC + "99999999999 99999999999 1\n1 1 1\n": "99999999999 rows and only 1 entries",
    SYMMETRIC + f"2 2 {10**30}\n": "out of range",
    "%%MatrixMarket matrix array real general\n999999 999999\n1\n": "promises 999998000001 entries",
    GENERAL + "2 3 2\n1 1 1\n2 2 1\n": "is 2 x 3, and the solver needs a square matrix",
    GENERAL + "0 0 0\n": "is 0 x 0",
    GOOD.replace("real", "complex"): "has complex entries",
    GOOD.replace("real", "pattern"): "has pattern entries",
    GOOD.replace("-0.5", "NaN"): "entry (2, 1) is not finite",
    GOOD.replace("150", "1e999"): "entry (1, 1) is not finite",
    SYMMETRIC + "2 2 4\n1 1 3\n1 2 1\n2 1 1\n2 2 3\n": "entry (1, 2) is given twice",
    GOOD.replace("150", "-150"): "is not positive definite: entry (1, 1) is -150.0",
}


@pytest.mark.parametrize(("text", "cause"), REFUSALS.items(), ids=REFUSALS.values())
def test_a_bad_file_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "a.mtx").write_text(text)
    with pytest.raises(matrices.UnusableMatrix, match=re.escape(cause)) as refusal:
        matrices.read(str(tmp_path / "a.mtx"))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(GOOD.encode())[:-9], "cannot be read"),
        (gzip.compress(bytes(2 << 20)), "1 MiB"),
        (gzip.compress(tarfile.TarInfo("a/a.mtx").tobuf()), "is a tar archive: unpack it"),
    ],
    ids=["cut short", "too large", "tar"],
)
def test_a_bad_archive_is_refused_with_its_cause(data, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "MAX_BYTES", 1 << 20)
    (tmp_path / "a.mtx.gz").write_bytes(data)
    with pytest.raises(matrices.UnusableMatrix, match=cause):
        matrices.read(str(tmp_path / "a.mtx.gz"))
