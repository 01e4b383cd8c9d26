"""Runs the Python, C, C++ and Rust blocks of the README and docs/, with CUDA on the stand-in.

A page's Python blocks are one script. Every other block stands alone: a program is run, C with no
`main` is loaded as a module of kernels, and C++ with no `main` is compiled.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w+)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """The number of each block's first line, and its code."""
    text = page.read_text()
    return [
        (text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3]))
        for match in FENCE.finditer(text)
        if match[2] == language
    ]


def each_block(language):
    return [
        pytest.param(code, id=f"{page.name}:{line}")
        for page in PAGES
        for line, code in blocks(page, language)
    ]


def run(folder, *command, **environment):
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks_run_in_order(page, build_dir, tmp_path):
    # A traceback's line numbers are the page's own.
    script = f"__import__('standin').load({str(build_dir)!r})\n"
    for line, code in blocks(page, "python"):
        script += "\n" * (line - 1 - script.count("\n")) + code
    (tmp_path / "page.py").write_text(script)
    run(tmp_path, sys.executable, "page.py")


@pytest.mark.parametrize("code", each_block("c"))
def test_c_block_runs(code, build_dir, tmp_path):
    (tmp_path / "block.c").write_text(code)
    command = ["cc", "-Wall", "-Werror", "block.c", "-o", "block", f"-I{ROOT}/include"]
    libraries = [f"-L{build_dir}", "-lrelaunch", "-lm", "-pthread"]
    if "<CL/" in code:
        libraries.append("-lOpenCL")
    if re.search(r"\bmain\(", code):
        run(tmp_path, *command, *libraries)
        program = ["./block"]
    else:  # a module of kernels
        run(tmp_path, *command, "-shared", "-fPIC", *libraries)
        program = [sys.executable, "-c", "import relaunch; relaunch.load_module('./block')"]
    run(tmp_path, *program, LD_LIBRARY_PATH=f"{build_dir}:{build_dir}/standin")


@pytest.mark.parametrize("code", [p for p in each_block("cpp") if "main(" in p.values[0]])
def test_cxx_program_runs(code, build_dir, tmp_path):
    (tmp_path / "block.cc").write_text(code)
    command = ["c++", "-std=c++17", "-Wall", "-Werror", "block.cc", "-o", "block"]
    run(tmp_path, *command, f"-I{ROOT}/include", f"-L{build_dir}", "-lrelaunch")
    run(tmp_path, "./block", LD_LIBRARY_PATH=str(build_dir))


@pytest.mark.parametrize("code", [p for p in each_block("cpp") if "main(" not in p.values[0]])
def test_cxx_fragment_compiles(code, tmp_path):
    compiler, source = ("nvcc", "block.cu") if "__global__" in code else ("c++", "block.cc")
    (tmp_path / source).write_text(code)
    folders = ["include", "tests/support/standin", "tests/support/standin/selftest"]
    run(tmp_path, compiler, "-std=c++17", "-c", source, *(f"-I{ROOT / name}" for name in folders))


@pytest.mark.parametrize("code", each_block("rust"))
def test_rust_block_runs(code, build_dir, tmp_path):
    (tmp_path / "main.rs").write_text(code)
    (tmp_path / "Cargo.toml").write_text(
        f"""
        package = {{ name = "block", version = "0.0.0", edition = "2021" }}
        bin = [{{ name = "block", path = "main.rs" }}]
        dependencies.relaunch.path = "{ROOT}/rust/relaunch"
        """
    )
    command = ["cargo", "run", "--quiet", "--target-dir", build_dir / "doc-blocks"]
    run(tmp_path, *command, LD_LIBRARY_PATH=f"{build_dir}/standin")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_under_another_name(page):
    languages = {match[2] for match in FENCE.finditer(page.read_text())}
    assert languages <= {"python", "c", "cpp", "rust", "sh", "text", "toml"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
