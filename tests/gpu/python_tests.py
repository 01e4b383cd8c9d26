"""Runs a file of Python tests on the real driver, where optional packages may be missing."""

from __future__ import annotations

import importlib.util
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from steps import ROOT, Outcome, Runner

OPTIONAL = ("numba", "pyopencl", "tvm", "tvm_ffi")
# By name, through the helpers of PyTorch's tests, or through a fixture of machines.py.
USES_CUDA = re.compile(r"cuda|torch_helpers|\b(gpu|machine)\b", re.IGNORECASE)
# These need cargo or load the stand-in themselves, and the last runs this program.
LEFT_OUT = ("test_rust*.py", "test_bench.py", "test_docs.py", "test_gpu_check.py")


def files_that_use_cuda() -> list[Path]:
    """PyTorch's come first."""
    files = [
        file
        for folder in ("integration", "python")
        for file in sorted(ROOT.glob(f"tests/{folder}/**/test_*.py"))
        if USES_CUDA.search(file.read_text(encoding="utf-8")) and not any(map(file.match, LEFT_OUT))
    ]
    return sorted(files, key=lambda file: not tests_pytorch(file))


def tests_pytorch(file: Path) -> bool:
    return file.name.startswith("test_torch_")


def run(runner: Runner, file: Path, *options: str) -> Outcome:
    """Each file has a process of its own, since a kernel's fault spoils all that follows it."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        pytest += ["-o", "faulthandler_timeout=60"]  # prints where a test hangs
        outcome = runner.run([*pytest, f"--junitxml={results}", file, *options], RLN_TEST_GPU="1")
        if not results.exists() or not (outcome.passed or outcome.summary in _ORDINARY_ENDS):
            return outcome
        counts = Counter(map(_judge, ElementTree.parse(results).iter("testcase")))
    if not counts["failed"] and (outcome.passed or _explains(counts, outcome.summary)):
        outcome.status = "passed" if counts["passed"] else "not run"
    if outcome.status != "FAILED" or counts["failed"]:
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        outcome.summary = summary or "its tests control the stand-in"
    return outcome


_NO_TESTS = "exit status 5"
_ORDINARY_ENDS = ("exit status 1", "exit status 2", _NO_TESTS)


def _explains(counts: Counter[str], end: str) -> bool:
    """Whether pytest's failure comes only from what could not be run."""
    return end == _NO_TESTS or any(kind.startswith("not run") for kind in counts)


def _judge(case: ElementTree.Element) -> str:
    faults = [*case.iter("failure"), *case.iter("error")]
    if not faults:
        skip = case.find("skipped")
        return "passed" if skip is None else f"skipped ({skip.get('message')})"
    for name in re.findall(r"No module named '(\w+)'", "".join(f.text or "" for f in faults)):
        if name in OPTIONAL and not importlib.util.find_spec(name):
            return f"not run without {name}"
    return "failed"
