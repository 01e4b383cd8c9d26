"""Checks relaunch on this machine's CUDA driver, and writes one report. See docs/cuda.md."""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import python_tests
from report import Report
from steps import ROOT, Outcome, Runner

HERE = Path(__file__).resolve().parent
# The parts that teach most come first. The steps of one stage run side by side, and a part that is
# timed has a stage to itself.
STAGES = (
    ("conformance", "guesses"),
    ("decoder",),
    ("training",),
    ("generate",),
    ("backend", "libraries", "examples", "pytorch", "python"),
)
PARTS = tuple(part for stage in STAGES for part in stage)
LIBRARIES = ("cublas", "half", "cudnn", "nccl", "triton", "cupy")
CORES = len(os.sched_getaffinity(0))

Step = Callable[[Runner], Outcome]


def find_headers(path: str) -> Path | None:
    """Beside nvcc, or else in NVIDIA's Python packages."""
    nvcc, packages = shutil.which("nvcc", path=path), importlib.util.find_spec("nvidia")
    roots = [Path(nvcc).resolve().parents[1]] if nvcc else []
    roots += [Path(p, "cu13") for p in (packages and packages.submodule_search_locations) or ()]
    return next((r / "include" for r in roots if (r / "include/cudaTypedefs.h").exists()), None)


def make_environment(build: Path) -> dict[str, str]:
    def joined(*parts: str | Path | None) -> str:
        return os.pathsep.join(str(part) for part in parts if part)

    support = ROOT / "tests/support"
    return {
        **os.environ,
        "PATH": joined(Path(sys.executable).parent, os.environ.get("PATH"), "/usr/local/cuda/bin"),
        "PYTHONPATH": joined(
            build / "python", support, support / "standin", os.environ.get("PYTHONPATH")
        ),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "RLN_BUILD_DIR": str(build),
    }


def compile_project(runner: Runner, build: Path) -> Outcome:
    headers = find_headers(runner.environment["PATH"])
    if not headers:
        return Outcome("FAILED", "CUDA's headers were not found: put CUDA 13's nvcc on PATH")
    # A folder that is already configured keeps its settings.
    if not (build / "build.ninja").exists():
        options = [
            "-DRLN_BUILD_PYTHON=ON",
            "-DRLN_BUILD_TESTS=ON",
            f"-DRLN_CUDA_INCLUDE_DIR={headers}",
        ]
        options += [f"-DPython{version}_EXECUTABLE={sys.executable}" for version in ("", "3")]
        outcome = runner.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *options])
        if not outcome.passed:
            return outcome
    programs = ["conformance_test", "model_test", "standin_probe", "cuda_any_driver_test"]
    targets = ["relaunch_python", *programs]
    outcome = runner.run(["cmake", "--build", build, f"-j{CORES}", "--target", *targets])
    if outcome.passed:
        outcome.summary = f"with the headers in {headers}"
    return outcome


def find_device(runner: Runner, report: Report) -> Outcome:
    outcome = runner.run([sys.executable, "-m", "relaunch"])
    found = re.search(r"^cuda:0 (.*)|^cuda: none.*", outcome.output, re.MULTILINE)
    if found and found[1]:
        outcome.summary = report.facts["Device"] = found[1]
    elif outcome.passed:
        outcome.status, outcome.summary = "FAILED", found[0] if found else "no CUDA device"
    outcome.shown = True
    return outcome


def installed_versions() -> str:
    wanted = re.compile(r"torch|triton|cupy.*|transformers|numpy|apache-tvm.*")
    packages = {d.name: d.version for d in importlib.metadata.distributions()}
    found = [f"{n} {version}" for n, version in packages.items() if wanted.fullmatch(n or "")]
    return ", ".join([platform.python_version(), *sorted(found)])


def run_c_tests(program: Path, runner: Runner) -> Outcome:
    outcome = runner.run([program], RLN_TEST_DEVICE="cuda:0")
    verdicts = re.findall(r"^(ok  |FAIL) ", outcome.output, re.MULTILINE)
    counted = f"{verdicts.count('ok  ')} of {len(verdicts)} passed"
    outcome.summary = "; ".join(filter(None, [outcome.summary, counted]))
    return outcome


def run_and_show(command: list[str | Path], runner: Runner) -> Outcome:
    """For a program whose last line sums it up."""
    outcome = runner.run(command)
    outcome.summary = "; ".join(filter(None, [outcome.summary, outcome.last_line]))
    outcome.shown = outcome.output.strip() != outcome.summary
    return outcome


def run_cuda_example(build: Path, runner: Runner) -> Outcome:
    program = build / "string"
    linking = [f"-L{build}", "-lrelaunch", "-Xlinker", f"-rpath={build}"]
    source = ["-arch=native", "-Iinclude", "examples/cuda/main.cu"]
    outcome = runner.run(["nvcc", *source, "-o", program, *linking])
    return run_and_show([program], runner) if outcome.passed else outcome


def run_library(name: str, runner: Runner) -> Outcome:
    return python_tests.run(runner, HERE / "libraries.py", "-k", name)


def run_files(files: Iterable[Path]) -> dict[str, Step]:
    return {os.path.relpath(f, ROOT): functools.partial(python_tests.run, file=f) for f in files}


def plan_stages(options: argparse.Namespace) -> list[dict[str, Step]]:
    """Gives the chosen steps of each stage that has any, by name."""
    build, bind = options.build, functools.partial
    files = options.test_file or python_tests.files_that_use_cuda()
    decoder = [sys.executable, HERE / "decoder.py", *options.decoder_option]
    generation = [sys.executable, HERE / "generation.py", *options.decoder_option]
    training = [sys.executable, HERE / "training.py", *options.training_option]
    parts: dict[str, dict[str, Step]] = {
        "conformance": {
            "conformance suite": bind(run_c_tests, build / "tests/c/conformance/conformance_test"),
            "model test": bind(run_c_tests, build / "tests/c/model/model_test"),
        },
        "guesses": {"stand-in's guesses": bind(run_and_show, [build / "standin/standin_probe"])},
        "decoder": {"decoder": bind(run_and_show, decoder)},
        "training": {"training": bind(run_and_show, training)},
        "generate": {"generate": bind(run_and_show, generation)},
        "backend": {"tests/c/cuda": bind(run_c_tests, build / "tests/c/cuda/cuda_any_driver_test")},
        "examples": {
            "examples/cuda": bind(run_cuda_example, build),
            "examples/cg": bind(
                run_and_show, [sys.executable, "examples/cg/main.py", "--device=cuda", "--grid=8"]
            ),
        },
        "libraries": {name: bind(run_library, name) for name in options.library or LIBRARIES},
        "pytorch": run_files(filter(python_tests.tests_pytorch, files)),
        "python": run_files(files),
    }
    stages = [
        {
            name: step
            for part in stage
            if part in options.parts
            for name, step in parts[part].items()
        }
        for stage in STAGES
    ]
    return [stage for stage in stages if stage]


def check(options: argparse.Namespace, runner: Runner, report: Report) -> None:
    def take(name: str, step: Step) -> bool:
        start = time.monotonic()
        outcome = step(runner)
        outcome.seconds = time.monotonic() - start
        report.add(name, outcome)
        return outcome.passed

    stages = plan_stages(options)
    report.expect(["build", "device", *(name for stage in stages for name in stage)])
    if not take("build", functools.partial(compile_project, build=options.build)):
        return
    if not take("device", functools.partial(find_device, report=report)):
        return
    end = runner.deadline
    for stage in stages:
        # A stage gets half of the time that is left, so that a hang does not stop the later ones.
        runner.deadline = end if stage is stages[-1] else (time.monotonic() + end) / 2
        with ThreadPoolExecutor(min(CORES, 8)) as pool:
            try:
                list(pool.map(take, stage, stage.values()))
            except BaseException:
                runner.stop()
                raise


def parse_options() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--build", type=path, default=ROOT / "build/gpu-check", help="the build folder")
    add("--report", type=path, help="by default report.md in the build folder")
    add("--append", action="store_true", help="keep the report's steps from earlier commands")
    add("--seconds", type=float, default=540, help="stop after this long; by default 540")
    add("--library", action="append", choices=LIBRARIES, help="only this one; may be repeated")
    add("--test-file", action="append", type=path, help="only these Python tests; likewise")
    add("--decoder-option", action="append", default=[], help="for decoder and generate; likewise")
    add("--training-option", action="append", default=[], help="for training; likewise")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"there is no part {part!r}: choose from {', '.join(PARTS)}")
    if not 0 < options.seconds <= 86400:
        parser.error(f"--seconds must be above 0 and at most a day, not {options.seconds:g}")
    options.parts = options.parts or PARTS
    return options


def main() -> None:
    options = parse_options()
    runner = Runner(make_environment(options.build), time.monotonic() + options.seconds)
    report = Report(options.report or options.build / "report.md")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        report.path.parent.mkdir(parents=True, exist_ok=True)
        if options.append:
            report.read_earlier_steps()
        report.facts["Host"] = f"{platform.platform()}, {CORES} cores"
        report.facts["Python"] = installed_versions()
        check(options, runner, report)
    except OSError as error:
        sys.exit(f"gpu-check: {error}")
    except KeyboardInterrupt:
        print("Interrupted.")
    print(f"\n{report.summary}\n\nThe report is {report.path}")
    sys.exit(bool(report.faults))


if __name__ == "__main__":
    main()
