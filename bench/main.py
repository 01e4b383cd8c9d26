"""Measures relaunch against its peers and floors: see docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import report

BENCH = Path(__file__).resolve().parent
DOCS = BENCH.parent / "docs"

# Each runs in a process of its own, since attaching and loading a driver cannot be undone.
PARTS = {
    "streams": ("streams.py", {"RELAUNCH_TVM_FFI": "0"}),
    "streams-attached": ("streams.py", {}),
    "calls": ("calls.py", {}),
    "copies": ("copies.py", {}),
    "arguments": ("arguments.py", {}),
    "builtin": ("builtin.py", {}),
    "footprint": ("footprint.py", {}),
    # glibc would reuse a small graph's memory, and get a large one's from the kernel each time.
    "replay": ("replay.py", {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}),
    "torch": ("torch_hit.py", {}),
    "torch-models": ("torch_models.py", {}),
    "guards": ("guards.py", {}),
    "cg": ("cg.py", {}),
    "cg-cuda": ("cg_cuda.py", {}),
    "tvm-model": ("tvm_model.py", {}),
    "opencl": ("opencl.py", {}),
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    packages = ("apache-tvm-ffi", "apache-tvm", "torch", "numpy", "scipy", "pyopencl")
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores;"
        f" {compiler}; CPython {platform.python_version()}; "
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )


def measure(part: str, options: argparse.Namespace) -> list[report.Figure] | None:
    script, settings = PARTS[part]
    command = [sys.executable, str(BENCH / script), "--json", *["--quick"] * options.quick]
    if part == "cg":
        command += [f"--matrix={path}" for path in options.matrix]
    environment = {name: v for name, v in os.environ.items() if not name.startswith("RELAUNCH_")}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **settings}
    print(f"measuring {part}", file=sys.stderr)
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    return None if done.returncode else [report.summarize(r) for r in json.loads(done.stdout)]


def write_docs(figures: list[report.Figure], folder: Path) -> None:
    page = folder / "performance.md"
    start, end = "<!-- begin figures -->\n", "<!-- end figures -->\n"
    before, rest = page.read_text().split(start)
    picture = "![Each ratio of the table, with its target](performance.svg)"
    text = f"\nMeasured on {machine()}.\n\n{picture}\n\n{report.table(figures, padded=False)}\n\n"
    page.write_text(before + start + text + end + rest.split(end)[1])
    (folder / "performance.svg").write_text(report.chart(figures))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--only", action="append", choices=PARTS, help="measure this part alone")
    parser.add_argument("--matrix", action="append", default=[], help="also solve this .mtx file")
    parser.add_argument("--quick", action="store_true", help="only check that everything runs")
    parser.add_argument(
        "--write-docs",
        nargs="?",
        const=DOCS,
        type=Path,
        metavar="FOLDER",
        help="rewrite the figures in docs/performance.md, and its chart",
    )
    options = parser.parse_args()
    if options.write_docs == DOCS and (options.only or options.quick):
        parser.error("the documentation takes only a full run")

    results = {part: measure(part, options) for part in options.only or PARTS}
    figures = [figure for result in results.values() for figure in result or []]
    if options.json:
        print(json.dumps({"machine": machine(), "rows": figures}, indent=1))
    else:
        judged = [figure["holds"] for figure in figures if figure["holds"] is not None]
        print(f"{machine()}\n\n{report.table(figures, padded=True)}\n")
        print(f"{sum(judged)} of {len(judged)} targets hold.")
    if failed := [part for part, result in results.items() if result is None]:
        print(f"could not measure: {', '.join(failed)}", file=sys.stderr)
        return 1
    if options.write_docs:
        write_docs(figures, options.write_docs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
