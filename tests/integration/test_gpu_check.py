"""`make gpu-check`, with the stand-in in the driver's place."""

import argparse
import importlib
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TWINS = ("libcg_twins.so", "c/cuda/libcuda_example_twins.so", "c/cuda/libgpu_check_twins.so")
SMALL_DECODER = ("layers=1", "width=64", "vocabulary=64", "tokens=6", "rounds=1")
SMALL_TRAINING = ("layers=1", "width=8", "steps=8", "rounds=1")


def module(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tests/gpu")
        return importlib.import_module(name)


steps, python_tests = module("steps"), module("python_tests")


@pytest.fixture(scope="module")
def gpu_check(build_dir, tmp_path_factory):
    """Gives the process, the report, and its table's rows. The first call builds from nothing."""
    folder, driver = tmp_path_factory.mktemp("gpu-check"), build_dir / "standin"
    preloaded = [driver / "libcudart.so.13", *(build_dir / "tests" / name for name in TWINS)]
    machine = {
        "LD_LIBRARY_PATH": str(driver),
        "LD_PRELOAD": ":".join(map(str, preloaded)),
        "STANDIN_ONE_DEVICE": "1",
        "NVCC_APPEND_FLAGS": f"-cudart shared -L{driver}",
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }

    def run(*arguments, **variables):
        arguments = shlex.join([f"--build={folder}", *arguments])
        command = ["make", "gpu-check", f"PYTHON={sys.executable}", f"ARGS={arguments}"]
        environment = os.environ | machine | variables
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        report = (folder / "report.md").read_text()
        rows = re.findall(r"^\| (\S.*?) \| (.*?) \| \d* \| (.*?) \|$", report, re.MULTILINE)
        return done, report, {name: (result, notes) for name, result, notes in rows}

    return run


def test_every_part_that_the_stand_in_can_carry_passes(gpu_check):
    done, report, rows = gpu_check(
        "--seconds=1800",
        "--test-file=tests/python/test_cg_example.py",
        *(f"--decoder-option=--{option}" for option in SMALL_DECODER),
        *(f"--training-option=--{option}" for option in SMALL_TRAINING),
        PYTEST_ADDOPTS="-k 'cuda_gives or cuda_solve'",
    )
    assert done.returncode == 0, report + done.stderr
    assert "Steps: 13 passed, 0 failed or unfinished, 5 not run." in report
    first = ["build", "device", "conformance suite", "model test", "stand-in's guesses", "decoder"]
    assert list(rows)[:6] == first
    summary = report[report.index("- Host: ") : report.index("\n\n## ")]
    assert f"\n{summary}\n\nThe report is " in done.stdout
    assert "- Device: CUDA stand-in 0 (not a GPU)" in report and "cuda:1" not in report
    for suite in ("conformance suite", "model test", "tests/c/cuda"):
        assert re.fullmatch(r"([1-9]\d*) of \1 passed", rows[suite][1])
    assert re.fullmatch(r"0 of [1-9]\d+ guesses disagree", rows["stand-in's guesses"][1])
    assert "36 replays" in rows["examples/cuda"][1]
    assert "bit-identical" in rows["examples/cg"][1]
    assert rows["triton"] == ("passed", "1 passed")
    for library in ("cublas", "half", "cudnn", "nccl", "cupy"):
        assert rows[library][0] == "not run" and "cannot start on the stand-in" in rows[library][1]
    # The other of those two tests controls the stand-in.
    assert rows["tests/python/test_cg_example.py"] == ("passed", "1 passed")
    verdicts = re.findall(r"^(\S.*?) +(?:\d+\.\d+ +){4}([a-zA-Z ]+)$", report, re.MULTILINE)
    first_race = [(way, "the same") for way in ("eager", "hand-written CUDAGraph", "relaunch")]
    assert verdicts == [*first_race, *first_race, ("torch.compile", "not compared")] * 3
    for part, unit in ("decoder", "tokens"), ("training", "steps"), ("generate", "tokens"):
        assert re.fullmatch(rf"{unit}/s: eager \d+, .*, torch.compile \d+", rows[part][1])
    counts = re.findall(r"relaunch replayed (\d+) of (\d+) steps", report)
    assert [calls for _, calls in counts] == ["15", "24", "15"]
    assert all(int(replays) >= int(calls) - 6 for replays, calls in counts)
    assert report.count("left 0 of its graphs without a CUDA graph") == 3


def test_a_machine_without_a_device_fails_at_once_and_says_why(gpu_check):
    done, _, rows = gpu_check("guesses", STANDIN_INIT_ERROR="100")
    assert done.returncode != 0
    assert rows["device"][0] == "FAILED" and "CUDA_ERROR_NO_DEVICE" in rows["device"][1]
    assert rows["stand-in's guesses"] == ("unfinished", "")


def test_a_failed_test_fails_the_check_with_all_its_output_and_the_others_still_run(
    gpu_check, tmp_path
):
    file = tmp_path / "test_wrong.py"
    file.write_text(
        "def test_right(): assert 1\n"
        "def test_wrong(): print(*range(1000), sep='\\n'); assert 0, 'a wrong sum'"
    )
    done, report, rows = gpu_check("python", "conformance", f"--test-file={file}")
    assert done.returncode != 0
    assert rows[os.path.relpath(file, ROOT)] == ("FAILED", "1 passed, 1 failed")
    for output in (report, done.stdout):
        assert "AssertionError: a wrong sum" in output
        assert "\n".join(map(str, range(1000))) in output
    assert rows["conformance suite"][0] == "passed"


def test_parts_that_run_in_separate_commands_can_share_a_report(gpu_check, tmp_path):
    file = tmp_path / "test_torch_sum.py"
    name, chosen = os.path.relpath(file, ROOT), f"--test-file={file}"
    file.write_text("def test_sum(): assert 0, 'a wrong sum'")
    gpu_check("pytorch", chosen)
    done, report, rows = gpu_check("guesses", "--append")
    assert list(rows) == ["build", "device", name, "stand-in's guesses"]
    assert done.returncode != 0 and "AssertionError: a wrong sum" in report
    file.write_text("def test_sum(): assert 1")
    done, _, rows = gpu_check("pytorch", chosen, "--append")
    assert done.returncode == 0 and (len(rows), rows[name]) == (4, ("passed", "1 passed"))
    assert list(gpu_check("guesses")[2]) == ["build", "device", "stand-in's guesses"]


def test_a_stage_that_hangs_leaves_time_for_the_later_ones(tmp_path, monkeypatch):
    main = module("main")
    stages = [
        {"hangs": lambda runner: runner.run(["sleep", "100000"])},
        {"later": lambda runner: runner.run(["true"])},
    ]
    monkeypatch.setattr(main, "plan_stages", lambda options: stages)
    for step in ("compile_project", "find_device"):
        monkeypatch.setattr(main, step, lambda runner, **_: steps.Outcome("passed"))
    report = main.Report(tmp_path / "report.md")
    runner = steps.Runner(os.environ, time.monotonic() + 6)
    main.check(argparse.Namespace(build=tmp_path), runner, report)
    assert report.faults == ["hangs"]


NEEDS_ABSENT, EXCUSED = "def test_a(): import absent\n", "1 not run without absent"
ENDINGS = {
    "a file that needs it": ("import absent", "not run", EXCUSED),
    "beside a pass": (NEEDS_ABSENT + "def test_b(): 1", "passed", f"{EXCUSED}, 1 passed"),
    "beside a failure": (NEEDS_ABSENT + "def test_b(): 1 / 0", "FAILED", f"{EXCUSED}, 1 failed"),
    "another module": ("import misspelt", "FAILED", "1 failed"),
    "a crash": ("import os\ndef test_a(): os._exit(7)", "FAILED", "exit status 7"),
    "a crash at exit": (
        "import atexit, os\ndef test_a(): atexit.register(os._exit, 1)",
        "FAILED",
        "exit status 1",
    ),
    "no tests": ("", "not run", "its tests control the stand-in"),
}


@pytest.mark.parametrize(("source", "status", "summary"), ENDINGS.values(), ids=ENDINGS)
def test_only_a_missing_optional_package_excuses_a_test(
    source, status, summary, tmp_path, monkeypatch
):
    monkeypatch.setattr(python_tests, "OPTIONAL", ("absent",))
    (tmp_path / "test_it.py").write_text(source)
    runner = steps.Runner(os.environ, time.monotonic() + 300)
    outcome = python_tests.run(runner, tmp_path / "test_it.py")
    assert (outcome.status, outcome.summary) == (status, summary)


def test_the_default_files_use_cuda_and_leave_this_one_out():
    names = {file.name for file in python_tests.files_that_use_cuda()}
    assert {"test_cg_example.py", "test_graphed_failures.py"} <= names
    assert {file.name for file in ROOT.glob("tests/integration/test_torch_*.py")} <= names
    assert Path(__file__).name not in names


def test_only_the_files_that_are_all_about_tvm_need_it_to_be_imported():
    at_the_top = re.compile(r"^(import|from) tvm", re.MULTILINE)
    needy = {f.name for f in python_tests.files_that_use_cuda() if at_the_top.search(f.read_text())}
    assert needy == {"test_tvm_cpu.py", "test_tvm_cuda.py", "test_with_tvm_ffi.py"}


def test_a_command_that_hangs_is_ended_with_its_children_and_no_other_begins(tmp_path):
    os.mkfifo(tmp_path / "held")
    reader = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    runner = steps.Runner(os.environ, time.monotonic() + 1)
    outcome = runner.run(["sh", "-c", 'sleep 100000 > "$0" & wait', tmp_path / "held"])
    assert (outcome.status, outcome.summary) == ("FAILED", "ran out of time")
    os.set_blocking(reader, True)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""  # which ends when the last writer has
    assert runner.run(["true"]).summary == "no time was left"


def test_the_decoders_table_names_a_way_that_once_gave_other_tokens(capsys):
    class Scripted:
        def __init__(self, *runs):
            self.run = iter(runs).__next__

    contenders = {
        "eager": Scripted(([1, 2], 10), ([1, 2], 30)),
        "right": Scripted(([1, 2], 50), ([1, 2], 70)),
        "stale": Scripted(([1, 2], 90), ([1, 1], 90)),
    }
    results = module("races").race(contenders, 2, "tokens/s", "tokens")
    assert results == {"eager": (20, True), "right": (60, True), "stale": (90, False)}
    assert re.search(r"right +60.0 +50.0 +70.0 +3.00  the same", capsys.readouterr().out)


def test_other_tokens_in_the_decoders_second_race_are_a_fault_unless_they_are_compiled():
    races = module("races")
    right, wrong = races.Result(20, True), races.Result(50, False)
    results = [{"relaunch": right}, {"relaunch": wrong, "torch.compile": wrong}]
    assert races.sum_up(results, "tokens/s", "tokens") == (
        "tokens/s: relaunch 50, torch.compile 50; torch.compile gave other tokens",
        ["relaunch gave other tokens"],
    )
