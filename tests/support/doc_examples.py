"""Builds and runs the fenced examples of Markdown pages, with CUDA on the stand-in.

A page's Python blocks are one script. Every other block stands alone: a program is run, C with no
`main` is loaded as a module of kernels, and C++ with no `main` is compiled.
"""

import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = ("python", "c", "cpp", "rust")
FENCE = re.compile(r"^( *)```(\w+)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def pages_of(checkout):
    """The pages of the manual. The Rust crate's README is a link to one of them."""
    return [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]


def blocks(page, language):
    """The number of each block's first line, and its code."""
    text = page.read_text()
    return [
        (text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3]))
        for match in FENCE.finditer(text)
        if match[2] == language
    ]


def each_block(pages, language):
    return [
        pytest.param(code, id=f"{page.name}:{line}")
        for page in pages
        for line, code in blocks(page, language)
    ]


def each_python_page(pages):
    return [pytest.param(page, id=page.name) for page in pages if blocks(page, "python")]


def _has_main(code):
    return re.search(r"\bmain\(", code)


@dataclass
class Runner:
    """Works in the empty `folder`, against the library in `build_dir`, and asserts success."""

    build_dir: Path
    folder: Path
    headers: Path = ROOT / "include"

    def python(self, page):
        # Blank lines make a traceback's line numbers the page's own.
        script = f"__import__('standin').load({str(self.build_dir)!r})\n"
        for line, code in blocks(page, "python"):
            script += "\n" * (line - 1 - script.count("\n")) + code
        (self.folder / "page.py").write_text(script)
        self.run(sys.executable, "page.py")

    def c(self, code):
        """Leaves the program, or the module of kernels, in the folder as `block`."""
        (self.folder / "block.c").write_text(code)
        options = ["-lm", "-pthread", *(["-lOpenCL"] if "<CL/" in code else [])]
        if _has_main(code):
            self._link("cc", "block.c", *options)
            self.run_linked("./block")
        else:
            self._link("cc", "block.c", *options, "-shared", "-fPIC")
            load = "import relaunch; relaunch.load_module('./block')"
            self.run_linked(sys.executable, "-c", load)

    def cpp(self, code):
        compiler, source = ("nvcc", "block.cu") if "__global__" in code else ("c++", "block.cc")
        (self.folder / source).write_text(code)
        if _has_main(code):
            self._link(compiler, source, "-std=c++17")
            self.run_linked("./block")
        else:
            standin = ROOT / "tests/support/standin"
            includes = [f"-I{path}" for path in (self.headers, standin, standin / "selftest")]
            self.run(compiler, "-std=c++17", "-c", source, *includes)

    def rust(self, code):
        (self.folder / "main.rs").write_text(code)
        (self.folder / "Cargo.toml").write_text(
            f"""
            package = {{ name = "block", version = "0.0.0", edition = "2021" }}
            bin = [{{ name = "block", path = "main.rs" }}]
            dependencies.relaunch.path = "{ROOT}/rust/relaunch"
            """
        )
        command = ["cargo", "run", "--quiet", "--target-dir", self.build_dir / "doc-blocks"]
        self.run(*command, LD_LIBRARY_PATH=f"{self.build_dir}/standin")

    def run(self, *command, **environment):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, f"{command[0]}: {done.returncode}\n{done.stdout}{done.stderr}"

    def run_linked(self, *command):
        """Runs a command that loads what `c` or `cpp` built."""
        self.run(*command, LD_LIBRARY_PATH=f"{self.build_dir}:{self.build_dir}/standin")

    def _link(self, compiler, source, *options):
        command = [compiler, "-Wall", "-Werror", source, "-o", "block", f"-I{self.headers}"]
        self.run(*command, f"-L{self.build_dir}", "-lrelaunch", *options)
