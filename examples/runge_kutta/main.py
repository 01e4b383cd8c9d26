"""A rod under a pulsing heater, by the classical Runge-Kutta method: eagerly, and with a decorator.

python examples/runge_kutta/main.py --cells 64 --steps 20000 [--opencl]

It solves u_t = u_xx + sin(pi x) f(t) on [0, 1], with both ends at zero. The source f is chosen so
that the exact solution is sin(pi x) cos(OMEGA t).
"""

import argparse
import sys
import time

import numpy as np

import relaunch

OMEGA = 20.0
SOURCE = f"(M_PI * M_PI * cos({OMEGA} * t) - {OMEGA} * sin({OMEGA} * t))"

C_KERNELS = f"""
#include <math.h>

void slope(int64_t n, double t, const double *profile, const double *u, double *out) {{
  const double source = {SOURCE}, scale = (n - 1.0) * (n - 1.0);
  out[0] = out[n - 1] = 0;
  for (int64_t i = 1; i < n - 1; i++)
    out[i] = scale * (u[i - 1] - 2 * u[i] + u[i + 1]) + source * profile[i];
}}

void add_scaled(int64_t n, const double *u, double h, const double *k, double *out) {{
  for (int64_t i = 0; i < n; i++) out[i] = u[i] + h * k[i];
}}
"""

OPENCL_KERNEL = f"""
__kernel void slope(double t, __global const double *profile, __global const double *u,
                    __global double *out) {{
  const int i = get_global_id(0), n = get_global_size(0);
  const double scale = (n - 1.0) * (n - 1.0);
  out[i] = i == 0 || i == n - 1
               ? 0
               : scale * (u[i - 1] - 2 * u[i] + u[i + 1]) + {SOURCE} * profile[i];
}}
"""


def cpu_step(profile):
    kernels = relaunch.compile(C_KERNELS)

    def slope(t, u):
        out = np.empty_like(u)
        kernels.slope(len(u), t, profile, u, out)
        return out

    def plus(u, h, k):
        out = np.empty_like(u)
        kernels.add_scaled(len(u), u, h, k, out)
        return out

    def step(t, dt, u):
        k1 = slope(t, u)
        k2 = slope(t + dt / 2, plus(u, dt / 2, k1))
        k3 = slope(t + dt / 2, plus(u, dt / 2, k2))
        k4 = slope(t + dt, plus(u, dt, k3))
        return plus(plus(plus(plus(u, dt / 6, k1), dt / 3, k2), dt / 3, k3), dt / 6, k4)

    return step


def opencl_step(profile):
    import pyopencl as cl
    import pyopencl.array as cla

    kernel = cl.Kernel(cl.Program(profile.context, OPENCL_KERNEL).build(), "slope")

    def slope(t, u):
        out = cla.empty_like(u)
        kernel(u.queue, u.shape, None, t, profile.data, u.data, out.data)
        return out

    def step(t, dt, u):
        k1 = slope(t, u)
        k2 = slope(t + dt / 2, u + dt / 2 * k1)
        k3 = slope(t + dt / 2, u + dt / 2 * k2)
        k4 = slope(t + dt, u + dt * k3)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return step


def integrate(step, u, steps, first=0):
    """OpenCL takes a number only as a NumPy scalar, so the time is one."""
    dt = stable_step(len(u))
    for index in range(first, first + steps):
        u = step(np.float64(index * dt), dt, u)
    return u


def stable_step(cells):
    return 0.5 / (cells - 1) ** 2


def first_profile(cells):
    return np.sin(np.pi * np.linspace(0, 1, cells))


def to_opencl(array):
    import pyopencl as cl
    import pyopencl.array as cla

    relaunch.opencl.enable()  # before the first OpenCL call
    try:
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    except cl.Error as error:
        sys.exit(f"no OpenCL device ({error}): install a driver, such as PoCL")
    return cla.to_device(queue, array)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=64, help="points along the rod")
    parser.add_argument("--steps", type=int, default=20000)
    parser.add_argument("--opencl", action="store_true", help="use PyOpenCL, and not CPU kernels")
    options = parser.parse_args()
    cells, steps, untimed = options.cells, options.steps, 3
    if not 3 <= cells <= 1 << 20:
        parser.error(f"--cells must be from 3 to {1 << 20}, and is {cells}")
    if steps <= untimed:
        parser.error(f"--steps must be over {untimed}, and is {steps}")

    profile = to_opencl(first_profile(cells)) if options.opencl else first_profile(cells)
    step = (opencl_step if options.opencl else cpu_step)(profile)
    graphed = relaunch.graphed(step, dynamic=("t",))

    rods, seconds = [], []
    for name, function in (("eager", step), ("graphed", graphed)):
        u = integrate(function, profile.copy(), untimed)  # compiles the kernels, and captures
        start = time.perf_counter()
        u = integrate(function, u, steps - untimed, untimed)
        rods.append(u.get() if options.opencl else u)
        seconds.append((time.perf_counter() - start) / (steps - untimed))
        print(f"{name:>8}: {1e6 * seconds[-1]:7.2f} us a step")

    stats, differing = graphed.stats(), np.count_nonzero(rods[0] != rods[1])
    end = steps * stable_step(cells)
    error = np.abs(rods[1] - first_profile(cells) * np.cos(OMEGA * end)).max()
    print(f"graphed is {seconds[0] / seconds[1]:.1f} times as fast")
    print(f"calls: {stats.eager} eager, {stats.captures} captured, {stats.replays} replayed")
    print(f"at t = {end:.4g} the error is {error:.1e}; {differing} cells differ from eager")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
