"""Calls whose tensors move and whose scalars change, from Python."""

import itertools
import sys

import numpy as np
from calls import AXPY
from copies import KERNELS, compare, pairs, step
from sampling import LOOPS_PATH, ROOT, emit, interleave, row, statement

import relaunch

sys.path.insert(0, str(ROOT / "examples" / "runge_kutta"))
import main as example

CELLS = 64
kernels = relaunch.compile(
    AXPY + "void halve(int64_t n, const float *x, float *y) { while (n--) y[n] = x[n] / 2 + 1; }"
)
axpy, halve = kernels.axpy, kernels.halve

# The scratch is on the stack, and the kernels are not inlined, so that they are the same ones.
WHOLE_STEP = (
    example.C_KERNELS.replace("\nvoid ", "\nstatic __attribute__((noipa)) void ")
    + """
void step(int64_t n, double t, double dt, const double *profile, const double *u, double *out) {
  double k1[n], k2[n], k3[n], k4[n], v[n], w[n];
  slope(n, t, profile, u, k1);
  add_scaled(n, u, dt / 2, k1, v), slope(n, t + dt / 2, profile, v, k2);
  add_scaled(n, u, dt / 2, k2, v), slope(n, t + dt / 2, profile, v, k3);
  add_scaled(n, u, dt, k3, v), slope(n, t + dt, profile, v, k4);
  add_scaled(n, u, dt / 6, k1, v), add_scaled(n, v, dt / 3, k2, w);
  add_scaled(n, w, dt / 3, k3, v), add_scaled(n, v, dt / 6, k4, out);
}
"""
)


def timed_step(t, x, y):
    n = len(x)
    for _ in range(KERNELS):
        axpy(n, t, x, y)


def next_state(u):
    n, out = len(u), np.empty_like(u)
    for _ in range(KERNELS):
        halve(n, u, out)
    return out


def require_few_graphs(function):
    stats = function.stats()
    if stats.graphs > 2 or stats.calls - stats.replays > 4 or not stats.replays:
        raise RuntimeError(f"the calls were not replayed by one graph: {function.explain()}")


def small_kernels():
    inputs, total = [x for x, _ in pairs([64] * 512)], np.zeros(64, np.float32)
    samples = compare(step, relaunch.graphed(step), [(x, total) for x in inputs])
    yield row(f"Python: a fresh input, {KERNELS} kernels a call", "eager", 0.2, samples)

    calls = [(1e-6 * index, x, total) for index, x in enumerate(inputs)]
    samples = compare(timed_step, relaunch.graphed(timed_step, dynamic=("t",)), calls)
    yield row("Python: the same, with a dynamic scalar", "eager", 0.2, samples)

    graphed = relaunch.graphed(next_state)
    ours, peer = (statement("u = f(u)", f=each, u=total.copy()) for each in (graphed, next_state))
    samples = interleave(ours=ours, peer=peer)
    require_few_graphs(graphed)
    yield row("Python: the same, as `u = step(u)`", "eager", 0.25, samples)


def moving_hit():
    nothing = relaunch.load_module(LOOPS_PATH).nothing
    moving, fixed = (relaunch.graphed(lambda x, y, z: nothing(x, y, z)) for _ in range(2))
    triples = [tuple(np.ones((3, 16), np.float32)) for _ in range(16)]
    ours, peer = (
        statement("f(*next(calls))", f=f, calls=itertools.cycle(calls))
        for f, calls in ((moving, triples), (fixed, triples[:1]))
    )
    samples = interleave(ours=ours, peer=peer)
    require_few_graphs(moving)
    yield row("Python: a hit with 3 moving tensors", "3 fixed ones", 1.5, samples)


def stepping(step, u, finish=lambda: None):
    loop = statement(
        "u = f(t, dt, u); t += dt", f=step, t=np.float64(0), dt=example.stable_step(CELLS), u=u
    )
    return lambda count: (loop(count), finish())


def runge_kutta():
    name, profile = f"examples/runge_kutta: a step on {CELLS} cells", example.first_profile(CELLS)
    kernel = relaunch.compile(WHOLE_STEP).step

    def in_c(t, dt, u):
        out = np.empty_like(u)
        kernel(len(u), t, dt, profile, u, out)
        return out

    graphed = relaunch.graphed(example.cpu_step(profile), dynamic=("t",))
    ends = (example.integrate(each, profile.copy(), 10) for each in (graphed, in_c))
    np.testing.assert_allclose(*ends)
    samples = interleave(
        ours=stepping(graphed, profile.copy()), peer=stepping(in_c, profile.copy())
    )
    require_few_graphs(graphed)
    yield row(f"{name}, CPU", "one C function", 1.3, samples)

    profile = example.to_opencl(profile)
    graphed = relaunch.graphed(example.opencl_step(profile), dynamic=("t",))
    ours, peer = (
        stepping(each, profile.copy(), profile.queue.finish)
        for each in (graphed, graphed.__wrapped__)
    )
    samples = interleave(sample_ns=10_000_000, ours=ours, peer=peer)
    require_few_graphs(graphed)
    yield row(f"{name}, OpenCL", "eager PyOpenCL", 0.25, samples)


if __name__ == "__main__":
    emit(itertools.chain(small_kernels(), moving_hit(), runge_kutta()))
