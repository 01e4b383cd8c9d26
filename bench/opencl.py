"""OpenCL: examples/heat against its eager form, and what the layer costs outside a capture."""

import ctypes
import sys
import time
from pathlib import Path

import pyopencl as cl
from sampling import ROOT, ROUNDS, call, emit, interleave, native, require_replays, row

import relaunch

sys.path.insert(0, str(ROOT / "examples" / "heat"))
import main as example

LAUNCHES = 200
SOURCE = "__kernel void add(__global int *x, __global int *y, __global int *z) { *x = *y + *z; }"


def heat(queue, size, target):
    advance = relaunch.graphed(example.advance.__wrapped__)

    def stepping(step):
        u, rate = example.make_plate(queue, size)

        def loop(count):
            for _ in range(count):
                step(u, rate, size)
            queue.finish()

        return loop

    samples = interleave(example.BATCH, ours=stepping(advance), peer=stepping(advance.__wrapped__))
    require_replays(advance)
    return row(f"examples/heat: a step on {size} x {size}", "eager PyOpenCL", target, samples)


def enqueue_times(queue, loops):
    """The queue is held back meanwhile: running the kernels would hide the layer's share."""
    samples = {side: [] for side in loops}
    for round_number in range(4 * ROUNDS):
        for side in list(loops)[:: 1 if round_number % 2 else -1]:
            blocker = cl.UserEvent(queue.context)
            cl.enqueue_barrier(queue, [blocker])
            start = time.perf_counter_ns()
            loops[side](LAUNCHES)
            samples[side].append((time.perf_counter_ns() - start) / LAUNCHES)
            blocker.set_status(cl.command_execution_status.COMPLETE)
            queue.finish()
    return samples


def layer_costs(queue):
    """A capture has been made by now, so the layer is reporting to the library."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    loader = next(line.split(maxsplit=5)[5] for line in maps if "/libOpenCL" in line)
    path = ctypes.create_string_buffer(loader.encode())
    tables = {
        "ours": call("opencl_through_layer", ctypes.addressof(path)),
        "peer": call("opencl_past_layer"),
    }
    kernel = cl.Kernel(cl.Program(queue.context, SOURCE).build(), "add")
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(4))
    kernel.set_args(buffer, buffer, buffer)
    for name, given in (("an enqueue", None), ("an enqueue and 3 arguments", buffer.int_ptr)):
        words = queue.int_ptr, kernel.int_ptr, given
        loops = {side: native("opencl_launch", table, *words) for side, table in tables.items()}
        yield row(f"OpenCL layer: {name}", "no layer", 1.05, enqueue_times(queue, loops))
    context = queue.context.int_ptr
    loops = {side: native("opencl_allocate", table, context) for side, table in tables.items()}
    yield row("OpenCL layer: making and releasing a buffer", "no layer", None, interleave(**loops))


if __name__ == "__main__":
    relaunch.opencl.enable()
    try:
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    except cl.Error:
        sys.exit("no OpenCL driver was found: on Debian or Ubuntu, apt install pocl-opencl-icd")
    emit([heat(queue, 32, 1 / 4), heat(queue, 256, None), *layer_costs(queue)])
