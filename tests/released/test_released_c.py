"""Programs and kernel libraries that were built against a release work with today's library."""

import sys
from pathlib import Path

import c_api
import pytest
from doc_examples import ROOT, Runner, blocks
from releases import DIGESTS, FROZEN

pytestmark = pytest.mark.parametrize("release", [FROZEN / v for v in DIGESTS], ids=list(DIGESTS))

CALL_THE_KERNEL = """
import numpy as np, relaunch
kernels, x = relaunch.load_module("./block"), np.zeros((), np.float32)
increment = kernels.increment
step = relaunch.graphed(lambda x: increment(x))
for _ in range(5):
    step(x)
assert x == 5 and step.stats().replays == 3, step.explain()
try:
    increment(np.zeros(2, np.float32))
except TypeError as error:
    assert "increment takes a float32 of no dimensions" in str(error)
else:
    raise AssertionError("the kernel's error was lost")
"""


def test_every_symbol_is_exported_with_its_version(release, build_dir):
    released = set((release / "symbols.txt").read_text().split())
    assert released - set(c_api.public_symbols(build_dir / "librelaunch.so.0")) == set()


def test_every_header_is_still_there(release):
    released = {path.name for path in release.glob("include/relaunch/*")}
    assert released - {path.name for path in ROOT.glob("include/relaunch/*")} == set()


def test_layouts_constants_and_prototypes_hold(release, build_dir, tmp_path):
    (tmp_path / "checks.c").write_text(c_api.compatibility_checks(release / "include"))
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{ROOT}/include", "checks.c"]
    Runner(build_dir, tmp_path).run(*command)


def test_the_library_stays_inside_structs_of_the_released_size(release, build_dir, tmp_path):
    program = Path(__file__).with_name("struct_bounds.c").read_text()
    Runner(build_dir, tmp_path, release / "include").c(program)


def test_a_kernel_library_loads_and_replays(release, build_dir, tmp_path):
    ((_, source),) = blocks(release / "examples/kernels.md", "c")
    runner = Runner(build_dir, tmp_path, release / "include")
    runner.c(source)
    runner.run_linked(sys.executable, "-c", CALL_THE_KERNEL)
