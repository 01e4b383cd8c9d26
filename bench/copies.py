"""Calls that bring a new tensor or size each time, or return a tensor, from Python on the CPU."""

import itertools

import numpy as np
from calls import AXPY
from sampling import emit, interleave, row, statement

import relaunch

KERNELS = 20
axpy = relaunch.compile(AXPY).axpy


def step(x, y):
    n = len(x)
    for _ in range(KERNELS):
        axpy(n, 0.5, x, y)


def step_with_result(x):
    y = relaunch.empty((64,), "float32").fill_(0)
    step(x, y)
    return y


def compare(function, graphed, calls):
    """`calls` are lists of arguments, which are passed in turn."""
    ours, peer = (
        statement("f(*next(calls))", f=each, calls=itertools.cycle(calls))
        for each in (graphed, function)
    )
    ours(3 * len(calls))
    before = graphed.stats()
    samples = interleave(ours=ours, peer=peer)
    after = graphed.stats()
    if after.replays - before.replays != after.calls - before.calls:
        raise RuntimeError(f"the calls were not replayed: {graphed.explain()}")
    return samples


def pairs(sizes):
    return [(np.ones(size, np.float32), np.zeros(size, np.float32)) for size in sizes]


def rows():
    copied = relaunch.graphed(step, copy=("x", "y"))
    samples = compare(step, copied, pairs([64] * 512))
    yield row(f"Python: `copy=` of 2 new arrays, {KERNELS} kernels a call", "eager", 0.25, samples)

    pad = relaunch.Pad({0: "n"}, fill=0)
    padded = relaunch.graphed(step, buckets={"n": [16, 32, 64]}, pad={"x": pad, "y": pad})
    samples = compare(step, padded, pairs(list(range(1, 65)) * 8))
    yield row(f"Python: 64 sizes in 3 buckets, {KERNELS} kernels a call", "eager", None, samples)

    samples = compare(step_with_result, relaunch.graphed(step_with_result), [pairs([64])[0][:1]])
    yield row(f"Python: a hit that returns a tensor, {KERNELS} kernels", "eager", None, samples)


if __name__ == "__main__":
    emit(rows())
