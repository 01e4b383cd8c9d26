"""OpenCL in processes of their own: the C suites on PoCL, the loaders, and the example."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
NO_LAYER = {"OPENCL_LAYERS": ""}

COUNT = """
import ctypes, numpy as np, pyopencl as cl, pyopencl.array as cla

def make(value):
    return cla.to_device(queue, np.full(64, value, np.float32))

@relaunch.graphed
def step(x, one):
    x += one

def count(step=step, calls=6):
    x, one = make(0), make(1)
    for _ in range(calls):
        step(x, one)
    assert x.get().tolist() == [calls] * 64
    print(step.stats().replays, step.explain())
"""
QUEUE = "queue = cl.CommandQueue(cl.create_some_context(interactive=False))"
ENABLE = "relaunch.opencl.enable()"


@pytest.fixture
def script(run_python):
    def run(*lines, **environment):
        code = "\n".join(("import relaunch", COUNT, *lines))
        return run_python(code, env=NO_LAYER | environment)

    return run


def run(*command, **environment):
    return subprocess.run(
        command,
        env=os.environ | NO_LAYER | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


@pytest.mark.parametrize("suite", ["conformance", "model", "opencl"])
def test_the_c_suite_passes_on_pocl(suite, build_dir):
    done = run(
        build_dir / f"tests/c/{suite}/{suite}_test",
        RLN_TEST_DEVICE="opencl:0",
        OCL_ICD_VENDORS="pocl.icd",
        OPENCL_LAYERS=str(build_dir / "librelaunch_opencl_layer.so"),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_layer_can_be_enabled_after_importing_pyopencl(script):
    done = script(ENABLE, QUEUE, "count()")
    assert done.stdout.startswith("4 ") and not done.stderr


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ((QUEUE,), "the OpenCL layer is off"),
        ((QUEUE, ENABLE), "did not load this library's layer"),
        # PyOpenCL's own loader has the layer, and the system's, which CLBlast would use, has none.
        (
            (
                "ctypes.CDLL('libOpenCL.so.1').clGetPlatformIDs(0, None, (ctypes.c_uint * 1)())",
                ENABLE,
                QUEUE,
            ),
            "loader libOpenCL.so.1 did not load this library's layer",
        ),
    ],
    ids=["never", "too late", "one loader of two"],
)
def test_without_the_layer_calls_are_eager_and_the_reason_says_what_to_do(script, lines, reason):
    done = script(*lines, "count()")
    assert done.stdout.startswith("0 ") and reason in done.stdout
    assert "call relaunch.opencl.enable()" in done.stdout
    assert done.stderr.count("GraphWarning") == 1


@pytest.mark.parametrize("first_use", [1, 2], ids=["in the warm-up", "in the capture"])
def test_a_second_loader_that_the_function_opens_loses_no_work(script, first_use):
    done = script(
        ENABLE,
        QUEUE,
        f"""
runs = []

@relaunch.graphed(guards=False)  # It counts its own runs.
def late(x, one):
    runs.append(None)
    x += 0 * one
    if len(runs) < {first_use}:
        x += one
        return
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    operands = [each for a in (one, x) for each in (pointer(a.data.int_ptr), size(0), size(1))]
    on = ctypes.byref(pointer(queue.int_ptr))
    axpy = ctypes.CDLL("libclblast.so.1").CLBlastSaxpy
    assert axpy(size(64), ctypes.c_float(1), *operands, on, None) == 0

count(late, 100)
""",
    )
    assert int(done.stdout.split()[0]) > 50


def test_a_process_can_end_with_graphs_and_work_outstanding(script):
    done = script(ENABLE, QUEUE, "x, one = make(0), make(1)", "[step(x, one) for _ in range(999)]")
    assert not done.stderr


def test_enabling_opens_no_driver(run_python):
    code = f"import relaunch; {ENABLE}; print(open('/proc/self/maps').read())"
    maps = run_python(code, env=NO_LAYER).stdout
    assert "librelaunch.so" in maps and "libOpenCL" not in maps and "pocl" not in maps


def test_with_no_driver_the_error_says_what_to_install(run_python, tmp_path):
    code = "import relaunch; relaunch.empty((1,), 'float32', 'opencl')"
    done = run_python(code, env={"OCL_ICD_VENDORS": str(tmp_path)}, check=False)
    assert done.returncode == 1 and "finds no platform: install a driver" in done.stderr


def test_a_queue_names_its_own_device(script):
    script(
        ENABLE,
        """
devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
assert len(devices) >= 2
for index, device in enumerate(devices[:2]):
    queue = cl.CommandQueue(cl.Context([device]))
    with relaunch.use_stream(queue):
        assert relaunch.get_raw_stream(f"opencl:{index}") == queue.int_ptr
        assert relaunch.get_raw_stream(f"opencl:{1 - index}") == 0
    count()
assert step.stats().replays == 8
""",
        POCL_DEVICES="pthread pthread",
    )


def test_the_heat_example_replays_and_equals_eager():
    done = run(sys.executable, ROOT / "examples/heat/main.py", "--size=9", "--steps=600")
    assert done.returncode == 0 and not done.stderr, done.stderr
    # Four such plates, each turned by a right angle, add up to one that is 100 degrees all over.
    assert done.stdout.endswith(
        "calls: 1 eager, 1 captured, 28 replayed\n"
        "the middle is at 25.000 degrees; 0 cells differ from eager\n"
    )


@pytest.mark.parametrize("option", ["--size=2", "--steps=61"])
def test_the_heat_example_names_a_bad_option(option):
    done = run(sys.executable, ROOT / "examples/heat/main.py", option)
    assert done.returncode == 2 and f"{option.split('=')[0]} must be" in done.stderr
