"""Kernel calls, hits and misses from Python, on the CPU."""

import itertools
import types
import warnings

import numpy as np
import tvm_ffi
from sampling import LOOPS_PATH, emit, interleave, native, require_replays, row, statement

import relaunch

AXPY = """
void axpy(int64_t n, float a, const float *x, float *y) {
  for (int64_t i = 0; i < n; i++) y[i] += a * x[i];
}
"""


def hits():
    ours, theirs = relaunch.load_module(LOOPS_PATH), tvm_ffi.load_module(LOOPS_PATH)
    arrays = {name: np.ones(16, np.float32) for name in "xyz"}
    nothing, add = ours.nothing, ours.add

    def calling(function, operands=arrays):
        return statement("f(x, y, z)", f=function, **operands)

    samples = interleave(ours=calling(nothing), peer=calling(theirs.nothing))
    yield row("Python: a no-op kernel with 3 NumPy arrays", "TVM-FFI", 0.4, samples)

    def once(x, y, z):
        nothing(x, y, z)

    for name, target, options in (("", 0.2, {}), (", `guards=False`", 0.14, {"guards": False})):
        graphed = relaunch.graphed(once, **options)
        samples = interleave(ours=calling(graphed), peer=calling(theirs.nothing))
        require_replays(graphed)
        yield row(f"Python: a graphed hit of that one call{name}", "TVM-FFI", target, samples)

    def many(add):
        def step(x, y, z):
            for _ in range(200):
                add(x, y, z)

        return step

    replayed = relaunch.graphed(many(add))
    tensors = {name: tvm_ffi.from_dlpack(array) for name, array in arrays.items()}
    samples = interleave(
        per={"ours": 200, "peer": 200, "floor": 1},
        ours=calling(replayed),
        peer=calling(many(theirs.add), tensors),
        floor=native("call_add_directly"),
    )
    require_replays(replayed)
    yield row("Python: 200 tiny kernels replayed, each", "TVM-FFI, eager", 0.04, samples)


def misses():
    axpy = relaunch.compile(AXPY).axpy
    arrays = {name: np.zeros(64, np.float32) for name in "xy"}

    def step(a, x, y):
        for _ in range(20):
            axpy(64, a, x, y)

    patterns = {
        "keys that never repeat": lambda: itertools.count(0.5),
        "512 keys through a cache of 256": lambda: itertools.cycle([i + 0.5 for i in range(512)]),
    }
    for name, scalars in patterns.items():
        ours, peer = (
            statement("f(next(scalars), x, y)", f=function, scalars=scalars(), **arrays)
            for function in (relaunch.graphed(step), step)
        )
        ours(2048)
        samples = interleave(sample_ns=10_000_000, ours=ours, peer=peer)
        yield row(f"Python: {name}, 20 kernels a call", "eager", 1.1, samples)


def warm_ups():
    axpy, x = relaunch.compile(AXPY).axpy, np.zeros(64, np.float32)
    step = relaunch.graphed(lambda model, y: axpy(64, model.rate, x, y))

    def watching(size):
        model = types.SimpleNamespace(rate=1.0, data=[[] for _ in range(size)])
        return statement("f.clear(); f(model, y); f(model, y)", f=step, model=model, y=x.copy())

    samples = interleave(ours=watching(200_000), peer=watching(0))
    name = "Python: warm-up and capture, beside 200,000 objects that are not read"
    yield row(name, "beside none", 1.5, samples)


if __name__ == "__main__":
    warnings.simplefilter("ignore", relaunch.GraphWarning)
    emit(itertools.chain(hits(), misses(), warm_ups()))
