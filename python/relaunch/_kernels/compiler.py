"""relaunch.compile: source text to kernels, through the system's compiler and a cache on disk."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import _core, _native
from . import prototypes
from .loading import Module


class _Toolchain(NamedTuple):
    variable: str  # This environment variable names the compiler.
    programs: tuple[str, ...]
    suffix: str
    flags: tuple[str, ...]


_HOST_FLAGS = ("-O3", "-fPIC")
_TOOLCHAINS = {
    "c": _Toolchain(
        "CC",
        ("cc", "gcc", "clang"),
        ".c",
        (*_HOST_FLAGS, "-Werror=implicit-function-declaration"),
    ),
    "c++": _Toolchain("CXX", ("c++", "g++", "clang++"), ".cc", _HOST_FLAGS),
    "cuda": _Toolchain("CUDACXX", ("nvcc",), ".cu", ("-O3", "-Xcompiler", "-fPIC")),
}
# The prototypes are read from the debugging information, so these follow the user's flags, and a
# flag that would remove it or move it elsewhere is left out. None of this changes the code.
_DEBUG_FLAGS = ("-g2", "-gdwarf-4")
_HIDES_TYPES = re.compile(
    r"-s|-Wl,(-s|-S|--strip-all|--strip-debug)|-gsplit-dwarf.*|-gdwarf64|-gz=.*|-fdebug-types-section"
)
_PRELUDE = """#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <relaunch/graph.h>
#line 1 "source"
"""
# These can change a compiler's output without showing in its command or its preprocessed text.
_SETTINGS = ("LIBRARY_PATH", "LD_RUN_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN")
_SYSTEM_FOLDERS = (
    *(f"/usr{prefix}/lib{suffix}" for prefix in ("", "/local") for suffix in ("", "64")),
    f"/usr/lib/{os.uname().machine}-linux-gnu",
)
_DIGEST_SIZE = hashlib.sha256().digest_size
_loaded: dict[Path, Module] = {}


def compile(source: str, *, language: str = "c", flags: Sequence[str] = ()) -> Module:
    """Compile source text, and give its exported `void` functions as kernels.

    `language` is "c", "c++" or "cuda". `flags` follow the source in the compiler's command.
    """
    if not isinstance(source, str):
        raise TypeError(f"the source must be a str, not {type(source).__name__}")
    if language not in _TOOLCHAINS:
        raise ValueError(f"the language is 'c', 'c++' or 'cuda', not {language!r}")
    if isinstance(flags, str):
        raise TypeError("flags is a list of arguments, such as ['-march=native']")
    toolchain = _TOOLCHAINS[language]
    compiler = [*_find_compiler(toolchain), *toolchain.flags, f"-I{_native.include_folder()}"]
    compiler = list(itertools.filterfalse(_HIDES_TYPES.fullmatch, compiler))
    flags = list(itertools.filterfalse(_HIDES_TYPES.fullmatch, map(os.fspath, flags)))
    flags += _for_host(language, *_DEBUG_FLAGS)
    folder = _cache_folder()
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:
        file = Path(scratch, "source" + toolchain.suffix)
        file.write_text(_PRELUDE + source.removeprefix("\ufeff") + "\n", encoding="utf-8")
        # This text includes the macros, so it changes with any header, and with the CPU under
        # -march=native.
        show_macros = _for_host(language, "-dD")
        text = _run([*compiler, "-E", *show_macros, str(file), *_for_preprocessor(flags)], scratch)
        library = folder / f"{_key(text, [*compiler, *flags])}.so"
        if not _is_whole(library):
            built = Path(scratch, "built.so")
            _run([*compiler, "-shared", str(file), "-o", str(built), *flags, *_linking()], scratch)
            _publish(built, library)
    # The name stands for the code, so a file that was deleted and built again is the same library.
    if library not in _loaded:
        try:
            found = prototypes.find(library.read_bytes())
        except ValueError as error:
            raise _core.Error(f"cannot read the types of the compiled library: {error}") from None
        _loaded[library] = Module(str(library), found)
    return _loaded[library]


def _for_host(language: str, *flags: str) -> list[str]:
    """nvcc has to be told to pass a flag on to the host's compiler."""
    return ["-Xcompiler", ",".join(flags)] if language == "cuda" else list(flags)


def _find_compiler(toolchain: _Toolchain) -> list[str]:
    chosen = shlex.split(os.environ.get(toolchain.variable, ""))
    for program, *rest in [chosen] if chosen else ([name] for name in toolchain.programs):
        if path := shutil.which(program):
            return [path, *rest]
    tried = repr(chosen[0]) if chosen else " or ".join(toolchain.programs)
    raise _core.Error(
        f"relaunch.compile cannot find {tried}: install a compiler, or name one in "
        f"${toolchain.variable}"
    )


def _for_preprocessor(flags: list[str]) -> list[str]:
    """Leaves out libraries and object files, because nvcc preprocesses only one input."""
    return [flag for flag in flags if flag[:1] == "-" or not flag.endswith((".a", ".o", ".so"))]


def _linking() -> list[str]:
    # -Bsymbolic stops a kernel named `step` or `read` from being taken for libc's function.
    # -z defs reports missing symbols when linking.
    options = ["-Bsymbolic", "-z", "defs", _native.library_path()]
    return [word for option in options for word in ("-Xlinker", option)] + ["-lm"]


def _run(command: list[str], scratch: str) -> str:
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if process.returncode != 0:
        report = process.stderr.decode(errors="replace").replace(scratch + os.sep, "").strip()
        raise _core.Error(f"{os.path.basename(command[0])} could not compile the source:\n{report}")
    return process.stdout.decode(errors="surrogateescape").replace(scratch, "")


def _input_files(command: list[str]) -> list[str]:
    """The files that the command names, and every archive that a -l could mean."""
    words = [p for word in command for p in (word.split(",") if word[:4] == "-Wl," else [word])]

    def values(option: str) -> list[str]:
        pairs = itertools.pairwise([*words, ""])
        return [word[2:] or following for word, following in pairs if word.startswith(option)]

    folders = [*values("-L"), *os.environ.get("LIBRARY_PATH", "").split(":"), *_SYSTEM_FOLDERS]
    archives = [name[1:] if name[:1] == ":" else f"lib{name}.a" for name in values("-l")]
    found = [os.path.join(folder, name) for folder in folders for name in archives]
    return [path for path in (*words, *found) if os.path.isfile(path)]


def _key(preprocessed: str, command: list[str]) -> str:
    stamps = [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, _input_files(command))]
    settings = [os.environ.get(name) for name in _SETTINGS]
    facts = (
        preprocessed,
        command,
        stamps,
        settings,
        _core.__version__,
        os.confstr("CS_GNU_LIBC_VERSION"),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:40]


def _publish(built: Path, library: Path) -> None:
    """Publishes the file atomically, with a digest at its end that the loader ignores."""
    contents = built.read_bytes()
    built.write_bytes(contents + hashlib.sha256(contents).digest())
    # If another process has published the file meanwhile, it stays: we may have loaded it already.
    try:
        os.link(built, library)
    except OSError:
        if not _is_whole(library):
            built.replace(library)


def _is_whole(library: Path) -> bool:
    """Loading a file that a crash or a full disk has cut short would kill the process."""
    try:
        contents = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(contents[:-_DIGEST_SIZE]).digest() == contents[-_DIGEST_SIZE:]


def _cache_folder() -> Path:
    """The user's cache if nobody else can put code in it, and otherwise one for this process."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("RELAUNCH_CACHE_DIR") or Path(base, "relaunch")).resolve()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if (
            status.st_uid == os.geteuid()
            and not status.st_mode & 0o022
            and os.access(folder, os.W_OK)
        ):
            return folder
    if not _private_folder(os.getpid()).is_dir():  # Something has cleaned the temporary folder.
        _private_folder.cache_clear()
    return _private_folder(os.getpid())


@functools.cache
def _private_folder(process: int) -> Path:
    folder = tempfile.mkdtemp(prefix="relaunch-")
    atexit.register(_remove, folder, process)
    return Path(folder).resolve()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave the folder to its parent.
        shutil.rmtree(folder, ignore_errors=True)
