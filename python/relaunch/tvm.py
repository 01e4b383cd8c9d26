"""Our graph builtins in place of TVM's, for an unchanged executable on the Relax VM."""

from __future__ import annotations

import importlib
from typing import Any, TypeVar

from . import _core
from ._graphed.controls import CacheControls, Stats, limits

__all__ = ["VMCache", "cache", "install", "route_kernels", "stats", "uninstall"]

VM = TypeVar("VM")


class VMCache(CacheControls):
    """The cache of one VM. It keeps the VM's graphs and storage alive."""

    def __init__(self, cache: _core.Cache) -> None:
        self._cache = cache


def install(
    *,
    max_graphs: int | None = None,
    max_bytes: int | None = None,
    strict: bool = False,
    check: int | None = None,
    session: Any = None,
) -> None:
    """Gives each VM that is made from now on a cache of ours, by default of 8,192 graphs.

    A second call only changes the options. With a Disco `session`, installs in each of its workers.
    TVM's registry has no lock: no other thread may be making a VM.
    """
    caps = limits(max_graphs, max_bytes, check)
    try:
        # If TVM were loaded after us, it would find its names taken.
        importlib.import_module("tvm")
    except ImportError as error:
        raise ImportError(f"relaunch.tvm.install needs the apache-tvm package: {error}") from error
    if session is None:
        _core._tvm_install(*caps, strict)
        return
    session.import_python_module(f"{__package__}.tvm_worker")
    # The caps are sent as text, since Disco's integers are signed and might not hold them.
    session.get_global_func("relaunch.tvm.install")(*map(str, caps), int(bool(strict)))


def uninstall() -> None:
    """Puts TVM's own builtins back. A VM that was made meanwhile keeps ours."""
    _core._tvm_uninstall()


def _module_of(vm: object) -> Any:
    module = vm if hasattr(type(vm), "__chandle__") else getattr(vm, "module", None)
    if not hasattr(type(module), "__chandle__"):
        raise TypeError(f"expected a relax.VirtualMachine or its module, not {type(vm).__name__}")
    return module


def route_kernels(vm: VM) -> VM:
    """Lets the CPU kernels of `vm` be recorded, by taking its instrument hook. Returns `vm`.

    Without this they run eagerly. CUDA does not need it. Do not call it while the VM is running.
    """
    module = _module_of(vm)
    _core._tvm_route_kernels(module.__chandle__())
    return vm


def cache(vm: object) -> VMCache:
    """The cache of a VM. It has one once it has run a function that uses our builtins."""
    module = _module_of(vm)
    return VMCache(_core._tvm_cache(module.__chandle__()))


def stats(vm: object) -> Stats:
    """Short for `cache(vm).stats()`."""
    return cache(vm).stats()
