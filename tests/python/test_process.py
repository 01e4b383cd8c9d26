"""Import, the command line, logging, the GIL, fork and exit."""

import logging
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import sample_kernels
from sample_kernels import Blocker

import relaunch


@pytest.fixture
def run(run_python):
    """With the sample kernels as `k`."""
    prelude = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
        "import os, threading, numpy as np, relaunch, sample_kernels; "
        "k = sample_kernels.load(); x = np.zeros(1, np.float32)"
    )
    return lambda code, **options: run_python(f"{prelude}\nif True:\n{code}", **options)


def test_importing_loads_no_framework_and_no_driver(run_python, build_dir):
    run_python(
        """
        import sys
        before = set(sys.modules)
        import relaunch
        new = {name for name in set(sys.modules) - before if not name.startswith("relaunch")}
        assert new <= {"atexit"}, new
        assert relaunch.get_raw_stream("cuda:0") == 0
        from relaunch import *
        assert not {"numpy", "torch", "tvm", "tvm_ffi", "pyopencl"} & set(sys.modules)
        maps = open("/proc/self/maps").read()
        assert "libcuda" not in maps and "libOpenCL" not in maps
        """,
        env={"LD_LIBRARY_PATH": str(build_dir / "standin"), "LD_PRELOAD": ""},
    )


def test_the_package_lists_its_names():
    assert set(relaunch.__all__) <= set(dir(relaunch))
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        relaunch.absent()


def describe(run_python, **environment):
    code = "import runpy; runpy.run_module('relaunch', run_name='__main__')"
    return run_python(code, cuda=True, env=environment).stdout.splitlines()


def test_the_command_lists_devices_and_tvm_ffi(run_python, cuda):
    run_python("import tvm_ffi")  # tells `make gpu-check` what this test needs
    lines = describe(run_python)
    assert lines[0].startswith(f"relaunch {relaunch.__version__} (")
    assert lines[1] == f"cpu:0 {relaunch.device_names('cpu')[0]}"
    assert lines[2] == f"cuda:0 {relaunch.device_names(cuda)[0]}"
    assert lines[-2].startswith("opencl:")
    assert lines[-1] == f"TVM-FFI: attached ({relaunch.attached_tvm_ffi()})"


def test_the_command_says_why_something_is_missing(run_python, standin):
    lines = describe(run_python, STANDIN_INIT_ERROR="100", RELAUNCH_TVM_FFI="0")
    assert lines[2].startswith("cuda: none (")
    assert "CUDA_ERROR_NO_DEVICE" in lines[2]
    assert lines[-1] == "TVM-FFI: not attached (RELAUNCH_TVM_FFI=0)"


def test_the_command_refuses_an_unknown_option():
    command = [sys.executable, "-m", "relaunch", "--colour"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "--colour" in process.stderr


def test_the_log_reaches_logging(caplog):
    add = sample_kernels.load().add

    @relaunch.graphed
    def logged(x):
        add(1, 1.0, x)

    x = np.zeros(1, np.float32)
    with caplog.at_level(logging.DEBUG, "relaunch"):
        for _ in range(3):
            logged(x)
    assert [r.name for r in caplog.records if "logged" in r.message and "captur" in r.message] == [
        "relaunch"
    ]


def test_the_log_is_silent_until_configured_and_cannot_fail_a_call(run):
    process = run(
        """
        import logging, warnings
        warnings.simplefilter("ignore")
        def refused():
            step = relaunch.graphed(lambda x: (k.add(1, 1.0, x), relaunch.synchronize()))
            for _ in range(3):
                step(x)
        refused()
        print("configured", file=sys.stderr)
        logging.getLogger("relaunch").setLevel(logging.DEBUG)
        logging.getLogger("relaunch").addFilter(lambda record: 1 / 0)
        refused()
        assert x[0] == 6
        """
    )
    assert process.stderr.startswith("configured\n")
    assert "ZeroDivisionError" in process.stderr


def queued(finish):
    def wait(blocker):
        with relaunch.Stream() as stream:
            blocker.launch()
        finish(stream)

    return wait


def replayed(blocker):
    step = relaunch.graphed(lambda flags: sample_kernels.load().block(flags))
    for _ in range(3):
        blocker.flags[1] = step.stats().captures == 0
        blocker.flags[0] = 0
        step(blocker.flags)
    assert step.stats().replays == 1


WAITS = {
    "a kernel": Blocker.launch,
    "a replay": replayed,
    "Stream.synchronize": queued(relaunch.Stream.synchronize),
    "Stream.close": queued(relaunch.Stream.close),
    "Event.synchronize": queued(lambda s: relaunch.Event().record(s).synchronize()),
    "Event.wait": queued(lambda s: (relaunch.Event().record(s).wait(), s.synchronize())),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_other_threads_run_while_one_waits(wait):
    blocker, over = Blocker(), threading.Event()
    sample_kernels.load()
    interval = sys.getswitchinterval()

    def open_when_reached():
        while not over.is_set():
            if blocker.reached():
                blocker.release()
            time.sleep(0.001)

    helper = threading.Thread(target=open_when_reached)
    helper.start()
    # So the helper runs only when the GIL is given up, and the blocker fails if it never is.
    sys.setswitchinterval(1000)
    try:
        wait(blocker)
        assert blocker.reached()
    finally:
        sys.setswitchinterval(interval)
        over.set()
        helper.join()


def test_a_forked_child_goes_on_and_the_parent_still_replays(run):
    run(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        step = relaunch.graphed(lambda x: k.add(1, 1.0, x))
        fill = relaunch.graphed(lambda t, value: t.fill_(value))
        t, device_stream = relaunch.empty(1, "int32", "cuda"), relaunch.Stream("cuda")
        for _ in range(3):
            step(x)
            fill(t, 5)
        blocker, busy = sample_kernels.Blocker(), relaunch.Stream()
        with busy:
            blocker.launch()
        with relaunch.use_raw_stream("cuda:1", 7):
            child = os.fork()
            assert relaunch.get_raw_stream("cuda:1") == 7
        if not child:
            calls = standin.calls() if "standin" in globals() else None
            step(x)
            with relaunch.Stream():
                step(x)
            assert x[0] == 5
            for lost in (busy.synchronize, t.numpy, lambda: fill(t, 5)):
                try:
                    lost()
                except relaunch.Error as error:
                    assert "fork" in str(error), error
                else:
                    raise AssertionError(lost)
            del lost, fill, t, device_stream
            assert calls is None or calls == standin.calls()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        blocker.release()
        busy.synchronize()
        step(x)
        fill(t.fill_(0), 5)
        assert (x[0], t.numpy()[0], step.stats().replays, fill.stats().replays) == (4, 5, 2, 2)
        """,
        cuda=True,
    )


def test_queued_work_ends_before_the_interpreter_does(run):
    process = run(
        """
        import atexit, ctypes
        say = relaunch.kernel(ctypes.CFUNCTYPE(None, ctypes.c_int)(print))
        blocker, stream = sample_kernels.Blocker(), relaunch.Stream()
        stream.__enter__()
        blocker.launch()
        say(42)
        k.fail(1234)
        atexit.register(blocker.release)
        """
    )
    assert process.stdout == "42\n"
    assert "the kernel gave up" in process.stderr


def test_exit_is_quiet_with_everything_alive_and_daemons_at_work(run):
    process = run(
        """
        fill = relaunch.graphed(lambda t: t.fill_(1))
        t, event = relaunch.empty(1, "int32", "cuda"), relaunch.Event("cuda").record()
        relaunch.Stream("cuda").__enter__()
        for _ in range(3):
            fill(t)
        callback = relaunch.register_global_func("kept", lambda value: value)
        exported = np.from_dlpack(relaunch.from_dlpack(x))
        step, busy = relaunch.graphed(lambda x: k.add(1, 1.0, x)), threading.Barrier(4)

        def work(call, stream):
            with stream:
                x = np.zeros(1, np.float32)
                for count in range(10**12):
                    call(x)
                    relaunch.synchronize()
                    if count == 5:
                        busy.wait()

        for call, stream in [
            (step, relaunch.use_raw_stream("cpu", 0)),
            (step, relaunch.Stream()),
            (callback, relaunch.Stream()),
        ]:
            threading.Thread(target=work, args=(call, stream), daemon=True).start()
        busy.wait()
        """,
        cuda=True,
    )
    assert process.stderr == ""
