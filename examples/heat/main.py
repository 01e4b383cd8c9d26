"""The heat equation on a square plate, in plain PyOpenCL arrays: eagerly, and with one decorator.

python examples/heat/main.py --size 32 --steps 2000
"""

import argparse
import sys
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import relaunch

BATCH = 20  # time steps in one call


@relaunch.graphed
def advance(u, rate, width):
    """The five-point stencil, in place. `rate` is zero on the edges, so they keep their heat."""
    inside = slice(width, -width)
    for _ in range(BATCH):
        above, below = u[: -2 * width], u[2 * width :]
        left, right = u[width - 1 : -width - 1], u[width + 1 : -width + 1]
        middle = u[inside]
        middle += rate[inside] * (above + below + left + right - 4 * middle)


def make_plate(queue, size):
    """Its top edge is at 100 degrees. Rows lie end to end: PyOpenCL's slices must be contiguous."""
    u, rate = np.zeros((2, size, size), np.float32)
    u[0] = 100
    rate[1:-1, 1:-1] = 0.2
    return cla.to_device(queue, u.ravel()), cla.to_device(queue, rate.ravel())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=32, help="cells along an edge")
    parser.add_argument("--steps", type=int, default=2000, help=f"a multiple of {BATCH}")
    options = parser.parse_args()
    size, steps = options.size, options.steps
    if not 3 <= size <= 4096:
        parser.error(f"--size must be from 3 to 4096, and is {size}")
    if steps < 3 * BATCH or steps % BATCH:
        parser.error(f"--steps must be a multiple of {BATCH}, and at least {3 * BATCH}")

    relaunch.opencl.enable()  # before the first OpenCL call
    try:
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    except cl.Error as error:
        sys.exit(f"no OpenCL device ({error}): install a driver, such as PoCL")
    print(f"{size} x {size} cells, {steps} steps, on {queue.device.name}")

    plates, seconds = [], []
    for name, step in (("eager", advance.__wrapped__), ("graphed", advance)):
        u, rate = make_plate(queue, size)
        step(u, rate, size), step(u, rate, size)  # compiles the kernels, and captures
        queue.finish()
        start = time.perf_counter()
        for _ in range(steps // BATCH - 2):
            step(u, rate, size)
        plates.append(u.get().reshape(size, size))
        seconds.append((time.perf_counter() - start) / (steps - 2 * BATCH))
        print(f"{name:>8}: {1e6 * seconds[-1]:7.1f} us a step")

    stats, differing = advance.stats(), np.count_nonzero(plates[0] != plates[1])
    print(f"graphed is {seconds[0] / seconds[1]:.1f} times as fast")
    print(f"calls: {stats.eager} eager, {stats.captures} captured, {stats.replays} replayed")
    middle = plates[1][size // 2, size // 2]
    print(f"the middle is at {middle:.3f} degrees; {differing} cells differ from eager")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
