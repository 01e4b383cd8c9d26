"""Uses the library as it ships, from folders outside the checkout."""

import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from commands import run

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE_OUTPUT = """\
calls: 1 eager, 1 captured, 998 replayed
the middle is at 50.000 degrees; 0 cells differ from eager
"""

# The environment has no other package, not even NumPy.
PYTHON_PROGRAM = """
import array, importlib.metadata, pathlib, sys
import relaunch

package = pathlib.Path(relaunch.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and list(package.glob("*.pyi"))
assert importlib.metadata.version("relaunch") == relaunch.__version__
assert not importlib.metadata.requires("relaunch")
mapped = {line.split()[-1] for line in open("/proc/self/maps") if "librelaunch.so" in line}
assert len(mapped) == 1 and pathlib.Path(*mapped).is_relative_to(package), mapped

kernels = relaunch.compile("void add(double a, double *x) { *x += a; }")

@relaunch.graphed
def step(x):
    kernels.add(1.5, x)

x = array.array("d", [0])
for _ in range(10):
    step(x)
print(x[0], step.stats().replays)
"""


def pip_install(folder, *arguments):
    """Installs into a new, empty environment, and gives its interpreter."""
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv/bin/python"
    run(folder, python, "-m", "pip", "install", *arguments)
    return python


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    settings = [f"VENV={sys.prefix}", "INSTALL=no", f"BUILD={folder}/build", f"DIST={folder}"]
    run(ROOT, "make", "wheel", *settings, MAKEFLAGS="")
    (wheel,) = folder.glob("*-manylinux_*.whl")
    return pip_install(folder, "--no-index", wheel)


def test_a_wheel_installs_and_replays(from_wheel, tmp_path):
    assert run(tmp_path, from_wheel, "-c", PYTHON_PROGRAM) == "15.0 8\n"
    assert "cpu" in run(tmp_path, from_wheel, "-m", "relaunch")


def test_the_solver_runs_from_a_wheel_outside_the_checkout(from_wheel, tmp_path):
    shutil.copytree(ROOT / "examples/cg", tmp_path / "cg")
    (packages := tmp_path / "packages").mkdir()
    for name in ("numpy", "numpy.libs", "scipy", "scipy.libs"):
        (packages / name).symlink_to(Path(sysconfig.get_path("platlib"), name))
    output = run(tmp_path, from_wheel, "cg/main.py", "--grid=16", PYTHONPATH=str(packages))
    assert "bit-identical" in output


def test_a_wheel_has_the_opencl_layer_and_no_stand_in(from_wheel):
    (package,) = from_wheel.parents[1].glob("lib/*/site-packages/relaunch")
    libraries = [path.name for path in package.rglob("*.so*")]
    assert any("opencl" in name for name in libraries), libraries
    assert not any("cuda" in name for name in libraries), libraries
    enable = "import os, relaunch; relaunch.opencl.enable(); print(os.environ['OPENCL_LAYERS'])"
    layers = run(package.parent, from_wheel, "-c", enable, OPENCL_LAYERS="")
    assert Path(layers.strip()).parent == (package / "lib").resolve()


def test_a_c_program_builds_against_a_wheel(from_wheel, tmp_path):
    flags = shlex.split(run(tmp_path, from_wheel, "-m", "relaunch", "--cflags", "--libs"))
    run(tmp_path, "cc", ROOT / "examples/c/diffuse.c", *flags)
    assert run(tmp_path, "./a.out") == EXAMPLE_OUTPUT


def test_a_git_url_installs_and_replays(tmp_path):
    python = pip_install(tmp_path, f"git+{ROOT.as_uri()}")
    assert run(tmp_path, python, "-c", PYTHON_PROGRAM) == "15.0 8\n"


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """An installation that has been moved since, with a copy of the example beside it."""
    folder = tmp_path_factory.mktemp("installed")
    run(folder, "cmake", "--install", build_dir, "--prefix", folder / "first")
    shutil.copytree(ROOT / "examples/c", folder / "example")
    return (folder / "first").rename(folder / "moved")


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_c_example_builds_with_pkg_config(prefix, static, tmp_path):
    (description,) = prefix.rglob("relaunch.pc")
    query = ["pkg-config", "--cflags", "--libs", "relaunch", *["--static"] * static]
    flags = shlex.split(run(tmp_path, *query, PKG_CONFIG_PATH=str(description.parent)))
    if static:
        flags[flags.index("-lrelaunch")] = "-l:librelaunch.a"
    source = prefix.parent / "example/diffuse.c"
    run(tmp_path, "cc", "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", source, *flags)
    library_path = "" if static else str(description.parents[1])
    assert run(tmp_path, "./a.out", LD_LIBRARY_PATH=library_path) == EXAMPLE_OUTPUT


def test_the_c_example_builds_with_find_package(prefix, tmp_path):
    run(tmp_path, "cmake", prefix.parent / "example", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(tmp_path, "cmake", "--build", ".")
    assert run(tmp_path, "./diffuse") == EXAMPLE_OUTPUT
    assert run(tmp_path, "./diffuse_static") == EXAMPLE_OUTPUT


PARENT_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(parent C)
enable_testing()
include(FetchContent)
FetchContent_Declare(relaunch SOURCE_DIR "{root}")
FetchContent_MakeAvailable(relaunch)
add_executable(diffuse "{root}/examples/c/diffuse.c")
target_link_libraries(diffuse PRIVATE relaunch::static)
install(TARGETS diffuse)
"""


def test_fetch_content_adds_nothing_to_the_parents_installation_or_tests(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PARENT_PROJECT.format(root=ROOT))
    run(tmp_path, "cmake", "-S", ".", "-B", "build", "-G", "Ninja")
    run(tmp_path, "cmake", "--build", "build")
    run(tmp_path, "cmake", "--install", "build", "--prefix", "prefix")
    installed = [path for path in (tmp_path / "prefix").rglob("*") if not path.is_dir()]
    assert installed == [tmp_path / "prefix/bin/diffuse"]
    assert run(tmp_path, *installed) == EXAMPLE_OUTPUT
    assert "Total Tests: 0" in run(tmp_path, "ctest", "--test-dir", "build", "-N")
    assert not (tmp_path / "build/compile_commands.json").exists()


def test_each_installed_header_compiles_alone(prefix, tmp_path):
    headers = sorted((prefix / "include/relaunch").iterdir())
    assert {h.name for h in headers} == {h.name for h in (ROOT / "include/relaunch").iterdir()}
    for header in headers:
        language = ["-xc++", "-std=c++17"] if header.suffix == ".hpp" else ["-xc", "-std=c11"]
        (tmp_path / "source").write_text(f"#include <relaunch/{header.name}>\n")
        flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
        run(tmp_path, "cc", *language, *flags, "source")


def test_the_installed_library_finds_the_opencl_layer_beside_itself(prefix, tmp_path):
    (library,) = prefix.resolve().rglob("librelaunch.so.0")
    enable = f"""
import ctypes
assert ctypes.CDLL({str(library)!r}).rln_opencl_enable(None) == 0
print(ctypes.CFUNCTYPE(ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))(b"OPENCL_LAYERS").decode())
"""
    layers = run(tmp_path, sys.executable, "-c", enable, OPENCL_LAYERS="")
    assert Path(layers.strip()).parent == library.parent


def test_the_stand_in_is_not_installed(prefix):
    assert [
        path for path in prefix.rglob("*") if "cuda" in path.name or "standin" in path.name
    ] == []
