"""The benchmark runs, and judges its samples rightly. No time is compared here."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]
spec = importlib.util.spec_from_file_location("report", ROOT / "bench/report.py")
report = importlib.util.module_from_spec(spec)
spec.loader.exec_module(report)


@pytest.mark.parametrize(("target", "verdict"), [(0.5, "yes"), (0.49, "NO"), (None, "")])
def test_a_target_is_judged_by_the_median_of_each_rounds_ratio(target, verdict):
    samples = {"ours": [1, 20, 30, 4, 900], "peer": [10, 50, 60, 5, 100], "floor": [1, 2, 9]}
    row = {"name": "call", "unit": "ns", "peer_name": "them", "target": target, **samples}
    line = report.table([report.summarize(row)], padded=False).splitlines()[-1]
    expected = [
        "call",
        "20 ns",
        "50 ns",
        "them",
        "2 ns",
        "0.5",
        "0.4 to 0.8",
        target or "",
        verdict,
    ]
    assert [cell.strip() for cell in line.split("|")[1:-1]] == list(map(str, expected))


@pytest.mark.parametrize(("count", "holds"), [(0, True), (1, False)])
def test_a_limit_is_judged_by_our_own_value(count, holds):
    assert report.summarize({"ours": [count], "limit": 0})["holds"] is holds


def test_every_part_runs_and_the_page_is_rewritten(tmp_path):
    page = Path(shutil.copy(ROOT / "docs/performance.md", tmp_path))
    command = [
        sys.executable,
        ROOT / "bench/main.py",
        "--quick",
        "--json",
        "--write-docs",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    before, figures, after = page.read_text().split("figures -->")
    original = (ROOT / "docs/performance.md").read_text().split("figures -->")
    assert (before, after) == (original[0], original[2])
    assert report.table(rows, padded=False) in figures
    assert ElementTree.parse(tmp_path / "performance.svg").getroot().tag.endswith("svg")

    # Counts and sizes do not depend on the load of the machine, so they must hold here too.
    untimed = {row["name"]: row["holds"] for row in rows if row["unit"] in ("", "KB", "bytes")}
    assert len(untimed) == 8 and all(untimed.values()), untimed


def test_without_an_opencl_driver_one_line_says_what_to_install(tmp_path):
    command = [sys.executable, ROOT / "bench/opencl.py", "--json", "--quick"]
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "apt install pocl-opencl-icd" in line
