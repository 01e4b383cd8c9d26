"""What all Python tests share.

RLN_BUILD_DIR is the CMake build to test (default: build/). CUDA is the stand-in from that build,
loaded before any test imports PyTorch or TVM. With RLN_TEST_GPU=1 it is the driver that the loader
finds, and the tests that use the `standin` fixture or the network are left out.
"""

import atexit
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("RLN_BUILD_DIR", TESTS.parent / "build")).resolve()
ON_GPU = os.environ.get("RLN_TEST_GPU") == "1"


def _prepend(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def _set_up_environment():
    os.environ["RLN_BUILD_DIR"] = str(BUILD)
    for folder in (TESTS / "support", TESTS / "support/standin", BUILD / "python"):
        sys.path.insert(0, str(folder))
        _prepend("PYTHONPATH", folder)
    _prepend("PATH", Path(sys.executable).parent)
    if "RELAUNCH_CACHE_DIR" not in os.environ:
        os.environ["RELAUNCH_CACHE_DIR"] = tempfile.mkdtemp(prefix="relaunch-tests-")
        atexit.register(shutil.rmtree, os.environ["RELAUNCH_CACHE_DIR"], ignore_errors=True)
    if ON_GPU:
        return
    os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")
    nvidia = importlib.util.find_spec("nvidia")
    for folder in nvidia.submodule_search_locations if nvidia else ():
        if Path(folder, "cu13/bin/nvcc").exists():
            _prepend("PATH", Path(folder, "cu13/bin"))


def _load_standin():
    if ON_GPU or not (BUILD / "standin/libcudart.so.13").exists():
        return None
    return importlib.import_module("standin").load(BUILD)


_set_up_environment()
_STANDIN = _load_standin()


def pytest_configure(config):
    config.addinivalue_line("markers", "downloads: needs the network, so gpu-check leaves it out")


def _is_left_out_on_gpu(item):
    return "standin" in item.fixturenames or item.get_closest_marker("downloads")


def pytest_collection_modifyitems(config, items):
    if ON_GPU:
        config.hook.pytest_deselected(items=list(filter(_is_left_out_on_gpu, items)))
        items[:] = [item for item in items if not _is_left_out_on_gpu(item)]


def _forbid_skip(node, report):
    strict = any(node.path.is_relative_to(TESTS / name) for name in ("integration", "install"))
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure here: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip(item, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip(collector, (yield))


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def on_gpu():
    return ON_GPU


@pytest.fixture(scope="session")
def cuda():
    """The first CUDA device: the stand-in's, or a GPU."""
    assert ON_GPU or _STANDIN, f"the CUDA stand-in has not been built in {BUILD}"
    return importlib.import_module("relaunch").device("cuda:0")


@pytest.fixture
def standin(cuda):
    """The stand-in's controls. Faults that a test injects end with it."""
    yield _STANDIN
    _STANDIN.fail_reset()
    _STANDIN.set_sticky_error(0)
    _STANDIN.trace_stop()


@pytest.fixture
def torch_values(cuda):
    """Lets PyTorch's CUDA operations give real values on the stand-in, as they do on a GPU."""
    with importlib.import_module("torch_values").computed():
        yield


@pytest.fixture(params=["default", "torch", "relaunch"])
def any_torch_stream(request, cuda):
    """Makes PyTorch's current stream the default one, one of its own, or one of relaunch's."""
    torch, relaunch = map(importlib.import_module, ("torch", "relaunch"))
    if request.param == "default":
        yield
        return
    ours = relaunch.Stream(cuda)
    stream = (
        torch.cuda.Stream() if request.param == "torch" else torch.cuda.ExternalStream(ours.handle)
    )
    with torch.cuda.stream(stream):
        yield
    torch.cuda.synchronize()


@pytest.fixture
def one_torch_rank(cuda, monkeypatch):
    """A process group of one. NCCL cannot start on the stand-in, so there it is PyTorch's fake."""
    dist = importlib.import_module("torch.distributed")
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(variable, "lo")
    backend = "nccl"
    if importlib.import_module("standin").find():
        importlib.import_module("torch.testing._internal.distributed.fake_pg")  # registers it
        backend = "fake"
    dist.init_process_group(
        f"cpu:gloo,cuda:{backend}", store=dist.HashStore(), rank=0, world_size=1
    )
    yield
    dist.destroy_process_group()


@pytest.fixture(scope="session")
def run_python():
    """Run code in a new interpreter, expect it to succeed, and give the finished process.

    With `cuda=True` it has the same CUDA as this one, and the stand-in's controls as `standin`.
    """

    def run(code, *, cuda=False, env=None, timeout=120, check=True):
        code = textwrap.dedent(code)
        if cuda and not ON_GPU:
            code = f"standin = __import__('standin').load({str(BUILD)!r})\n{code}"
        process = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", code],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        assert not check or process.returncode == 0, process.stdout + process.stderr
        return process

    return run
