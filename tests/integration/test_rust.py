"""The Rust crates with other code: an example, cudarc, and a library that Python loads."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from commands import run

import relaunch

WORKSPACE = Path(__file__).resolve().parents[2] / "rust"


@pytest.fixture(scope="module")
def target(build_dir):
    return build_dir / "rust-shared"


@pytest.fixture(scope="module")
def cargo(build_dir, target):
    """Runs cargo against the shared library that Python uses, with the stand-in as CUDA."""
    return lambda *arguments: run(
        WORKSPACE,
        "cargo",
        *arguments,
        CARGO_TARGET_DIR=str(target),
        RELAUNCH_LIB_DIR=str(build_dir),
        LD_LIBRARY_PATH=f"{build_dir}:{build_dir}/standin",
    )


def test_the_example_replays_kernels_on_the_cpu(cargo):
    assert cargo("run", "--example", "heat") == (
        "calls: 1 eager, 1 captured, 998 replayed\n"
        "the middle is at 50.000 degrees; 0 cells differ from eager\n"
    )


@pytest.mark.usefixtures("standin")
def test_the_cudarc_example_replays_on_its_own_stream(cargo, build_dir, target):
    cargo("build", "-p", "with-cudarc")
    output = run(
        WORKSPACE,
        target / "debug/with-cudarc",
        LD_LIBRARY_PATH=f"{build_dir}:{build_dir}/standin",
        LD_PRELOAD=f"{build_dir}/standin/libstandin_test_twins.so",
    )
    assert output == "calls: 1 eager, 1 captured, 98 replayed\n1000 of 1000 elements are 100\n"


@pytest.mark.usefixtures("standin")
def test_cudarcs_work_through_breaks_checks_and_failures(cargo):
    assert "a_panic_ends_the_drivers_capture" in cargo("test", "-p", "with-cudarc")


@pytest.fixture(scope="module")
def rust(cargo, target):
    """Looks up a function of the library, which is loaded into this process."""
    cargo("build", "-p", "extension")
    register = ctypes.CDLL(str(target / "debug/libextension.so")).register_functions
    register.restype = ctypes.c_bool
    assert register()
    return lambda name: relaunch.get_global_func(f"rust.{name}")


def test_rust_reads_the_stream_that_python_set(rust):
    device = relaunch.device("cuda:1")
    with relaunch.use_raw_stream(device, 123):
        assert rust("current_stream")(device) == 123
        assert rust("current_stream")(relaunch.device("cuda:0")) == 0
    assert rust("current_stream")(device) == 0


def test_python_reads_the_stream_that_rust_set(rust):
    device = relaunch.device("cuda:1")
    assert rust("with_stream")(device, 456, lambda: relaunch.get_raw_stream(device)) == 456
    assert relaunch.get_raw_stream(device) == 0


def test_a_torch_stream_is_the_one_handle_of_rust_and_tvm_ffi(rust, cuda):
    import torch
    import tvm_ffi

    stream = torch.cuda.Stream()
    with relaunch.use_torch_stream(torch.cuda.stream(stream)):
        assert rust("current_stream")(cuda) == stream.cuda_stream != 0
        assert tvm_ffi.get_raw_stream(tvm_ffi.device("cuda:0")) == stream.cuda_stream


def test_an_exception_passes_through_rust_and_the_stream_is_restored(rust):
    device = relaunch.device("cpu:0")
    with pytest.raises(KeyError, match="absent"):
        rust("with_stream")(device, 456, lambda: {}["absent"])
    assert relaunch.get_raw_stream(device) == 0


def test_a_panic_or_a_wrong_type_is_an_exception_in_python(rust):
    with pytest.raises(RuntimeError, match="Rust code panicked: index out of bounds"):
        rust("current_stream")()
    with pytest.raises(TypeError, match="expected Device, not float"):
        rust("current_stream")(1.5)


def test_graphed_replays_a_rust_kernel(rust):
    add, x = rust("add"), np.zeros(1)

    @relaunch.graphed
    def step(x):
        add(1.5, x)

    for _ in range(10):
        step(x)
    assert (x[0], step.stats().replays) == (15, 8)


def test_a_rust_cache_replays_kernels_that_python_launches(rust):
    kernels, x = relaunch.compile("void add(double a, double *x) { *x += a; }"), np.zeros(1)
    assert rust("repeat")(lambda: kernels.add(1.5, x), 10) == 8
    assert x[0] == 15


def test_an_interrupt_passes_through_a_rust_cache(rust):
    def step():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rust("repeat")(step, 10)


def test_rust_installs_the_builtins_of_tvms_vm(rust):
    import tvm
    from tvm_models import compile_for, perceptron, random_tensor

    assert rust("tvm_install")(8)
    try:
        vm = tvm.relax.VirtualMachine(
            compile_for("llvm", perceptron(8, 4, symbolic=True)), tvm.cpu()
        )
    finally:
        rust("tvm_uninstall")()
    rust("tvm_route_kernels")(vm.module)
    x, w = (random_tensor(np.random.default_rng(0), rows, tvm.cpu()) for rows in (3, 16))
    assert len({vm["main"](x, w).numpy().tobytes() for _ in range(3)}) == 1
    assert rust("tvm_replays")(vm.module) == relaunch.tvm.stats(vm).replays > 0
    for wrong in (1, relaunch.empty(1)):
        with pytest.raises((TypeError, ValueError)):
            rust("tvm_replays")(wrong)


@pytest.mark.usefixtures("rust")
def test_rust_enables_opencl_only_while_there_is_one_thread(target, run_python):
    run_python(f"""
        import ctypes, threading, relaunch
        assert ctypes.CDLL({str(target / "debug/libextension.so")!r}).register_functions() & 1
        enable, getenv = relaunch.get_global_func("rust.opencl_enable"), ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        enable()
        assert b"librelaunch_opencl_layer.so" in getenv(b"OPENCL_LAYERS")
        assert relaunch.get_global_func("rust.opencl_device")() == relaunch.device("opencl:0")
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        try:
            enable()
        except relaunch.Error as error:
            assert "before starting a thread" in str(error)
        else:
            raise AssertionError("the environment was changed under another thread")
    """)
