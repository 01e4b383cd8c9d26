"""examples/cg on the CPU: against SciPy, its own eager form, and its kernels in a plain C loop."""

import sys
from pathlib import Path

import numpy as np
from sampling import ROOT, emit, interleave, options, require_replays, row

import relaunch

sys.path.insert(0, str(ROOT / "examples" / "cg"))
import main as example
import matrices
import solver

# The greatest shares of SciPy's time, and of the C loop's.
TARGETS = {"Poisson 16 x 16": (0.075, 1.1), "1138_bus": (0.25, 1.1), "bcsstk13": (1, None)}

PLAIN_LOOP = """
#include <string.h>
void solve(double tolerance, int64_t limit, int64_t n, const int32_t *starts,
           const int32_t *columns, const double *values, const double *inverse_diagonal,
           const double *b, double *x, double *r, double *z, double *p, double *q,
           int64_t *iterations) {
  double bb, rr, rz, next_rz, pq;
  int32_t unfinished;
  memset(x, 0, n * sizeof *x);
  memcpy(r, b, n * sizeof *r);
  precondition(n, inverse_diagonal, r, p);
  dot(n, r, p, &rz);
  dot(n, b, b, &bb);
  check(tolerance, &bb, &bb, &unfinished);
  for (*iterations = 0; unfinished && *iterations < limit;) {
    multiply(n, starts, columns, values, p, q);
    dot(n, p, q, &pq);
    descend(n, &rz, &pq, p, q, x, r);
    precondition(n, inverse_diagonal, r, z);
    dot(n, r, z, &next_rz);
    turn(n, &next_rz, &rz, z, p);
    advance(&next_rz, &rz, iterations);
    dot(n, r, r, &rr);
    check(tolerance, &rr, &bb, &unfinished);
  }
}
"""


def in_c(k, n, matrix, inverse_diagonal, vectors, scalars):
    limit = solver.iteration_limit(n)
    k.solve(solver.TOLERANCE, limit, n, *matrix, inverse_diagonal, *vectors, scalars[5])


def repeated(solve):
    def loop(count):
        for _ in range(count):
            solve()

    return loop


def rows(name, matrix):
    a, b = example.make_system(matrix)
    kernels = relaunch.compile((solver.HERE / "kernels.c").read_text() + PLAIN_LOOP)
    ours = solver.Solver(kernels, relaunch.device("cpu"), a)
    graphed = relaunch.graphed(solver.conjugate_gradients.__wrapped__)
    if not all(map(np.array_equal, ours.solve(b, graphed), ours.solve(b, in_c))):
        raise RuntimeError("the C loop and the graphed function disagree")
    samples = interleave(
        ours=repeated(lambda: ours.solve(b, graphed)),
        eager=repeated(lambda: ours.solve(b, graphed.__wrapped__)),
        c=repeated(lambda: ours.solve(b, in_c)),
        scipy=repeated(example.scipy_solver(a, b)),
    )
    require_replays(graphed)
    scipy_target, c_target = TARGETS.get(name, (None, None))
    for side, peer_name, target in (
        ("scipy", "SciPy", scipy_target),
        ("eager", "eager", None),
        ("c", "plain C loop", c_target),
    ):
        pair = {"ours": samples["ours"], "peer": samples[side]}
        yield row(f"examples/cg: a whole solve of {name}", peer_name, target, pair)


if __name__ == "__main__":
    systems = {"Poisson 16 x 16": matrices.poisson(16)}
    try:
        systems |= {Path(path).name.split(".")[0]: matrices.read(path) for path in options.matrix}
    except matrices.UnusableMatrix as error:
        sys.exit(str(error))
    emit(each for name, matrix in systems.items() for each in rows(name, matrix))
