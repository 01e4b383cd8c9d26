"""examples/cg on the CUDA stand-in: what the driver is asked to do for one whole solve."""

import ctypes
import os
import sys

import nvidia.cu13
from sampling import BUILD, ROOT, emit, load_standin, require_replays

import relaunch

sys.path.insert(0, str(ROOT / "examples" / "cg"))
import main as example
import matrices
import solver

LIMITS = {
    "launches": (("cuGraphLaunch", "cuLaunchKernel"), 1),
    "copies to the host": (("cuMemcpyDtoHAsync",), 0),
}


def rows():
    standin = load_standin()
    ctypes.CDLL(str(BUILD / "tests" / "libcg_twins.so"))
    os.environ["PATH"] = os.pathsep.join([f"{nvidia.cu13.__path__[0]}/bin", os.environ["PATH"]])
    os.environ["NVCC_APPEND_FLAGS"] = f"-cudart shared -L{BUILD}/standin"
    cuda, (a, b) = relaunch.device("cuda"), example.make_system(matrices.poisson(16))
    ours, counts = solver.Solver(solver.load_kernels(cuda), cuda, a), {}

    def count():
        return {what: sum(map(standin.calls, calls)) for what, (calls, _) in LIMITS.items()}

    def counted(*arguments):
        before = count()
        solver.conjugate_gradients(*arguments)
        counts.update({what: now - before[what] for what, now in count().items()})

    if [ours.solve(b, counted)[1] for _ in range(3)][-1] != example.scipy_solver(a, b)()[1]:
        raise RuntimeError("the solve does not stop where SciPy's does")
    require_replays(solver.conjugate_gradients)
    for what, (_, limit) in LIMITS.items():
        name = f"examples/cg: {what} in a whole solve on CUDA (stand-in)"
        yield {"name": name, "unit": "", "ours": [float(counts[what])], "limit": limit}


if __name__ == "__main__":
    emit(rows())
