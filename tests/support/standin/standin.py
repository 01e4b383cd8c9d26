"""Load the CUDA stand-in into this process, and control it. See standin.h for each control."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_Sizes = ctypes.POINTER(ctypes.c_uint)
_Twin = ctypes.CFUNCTYPE(None, _Sizes, _Sizes, ctypes.POINTER(ctypes.c_void_p))
_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "register_kernel": (None, [ctypes.c_char_p, _Twin, ctypes.c_int, ctypes.c_void_p]),
    "cluster_size": (ctypes.c_uint, []),
    "set_conditional": (None, [ctypes.c_ulonglong, ctypes.c_uint]),
    "fail": (None, [ctypes.c_char_p, ctypes.c_long, ctypes.c_int]),
    "fail_reset": (None, []),
    "fail_fired": (ctypes.c_int, []),
    "calls": (ctypes.c_long, [ctypes.c_char_p]),
    "live": (ctypes.c_long, [ctypes.c_char_p]),
    "kernels_run": (ctypes.c_long, []),
    "finish": (None, []),
    "trace_start": (None, []),
    "trace_stop": (None, []),
    "trace": (ctypes.c_char_p, []),
    "drop_graph_launches": (None, [ctypes.c_int]),
    "set_sticky_error": (None, [ctypes.c_int]),
    "sticky_error": (ctypes.c_int, []),
}

# The library calls these for as long as the process lives.
_twins: list[object] = []


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


class StandIn:
    """The controls. `driver` and `runtime` are the two libraries, for direct CUDA calls."""

    def __init__(self, driver: ctypes.CDLL, runtime: ctypes.CDLL) -> None:
        self.driver = driver
        self.runtime = runtime
        for name, (result, parameters) in _PROTOTYPES.items():
            function = getattr(driver, f"standin_{name}")
            function.restype, function.argtypes = result, parameters

    def register_kernel(
        self, name: str, twin: Callable[..., None], parameter_types: Sequence[Any]
    ) -> None:
        """Run `twin(grid, block, *arguments)` for the kernel `name`. The types are ctypes'."""

        def run(grid: Any, block: Any, params: Any) -> None:
            values = (kind.from_address(params[i]) for i, kind in enumerate(parameter_types))
            twin(tuple(grid[:3]), tuple(block[:3]), *(getattr(v, "value", v) for v in values))

        callback = _Twin(run)
        _twins.append(callback)
        sizes = (ctypes.c_size_t * len(parameter_types))(*map(ctypes.sizeof, parameter_types))
        self.driver.standin_register_kernel(name.encode(), callback, len(sizes), sizes)

    def cluster_size(self) -> int:
        return int(self.driver.standin_cluster_size())

    def set_conditional(self, handle: int, value: int) -> None:
        self.driver.standin_set_conditional(handle, value)

    def fail(self, call: str | None, nth: int, code: int) -> None:
        self.driver.standin_fail(_encode(call), nth, code)

    def fail_reset(self) -> None:
        self.driver.standin_fail_reset()

    def fail_fired(self) -> int:
        return int(self.driver.standin_fail_fired())

    def calls(self, call: str | None = None) -> int:
        return int(self.driver.standin_calls(_encode(call)))

    def live(self, kind: str | None = None) -> int:
        return int(self.driver.standin_live(_encode(kind)))

    def kernels_run(self) -> int:
        return int(self.driver.standin_kernels_run())

    def finish(self) -> None:
        self.driver.standin_finish()

    def drop_graph_launches(self, drop: bool) -> None:
        self.driver.standin_drop_graph_launches(drop)

    def trace_start(self) -> None:
        self.driver.standin_trace_start()

    def trace_stop(self) -> None:
        self.driver.standin_trace_stop()

    def trace(self) -> str:
        return str(self.driver.standin_trace().decode())

    def set_sticky_error(self, code: int) -> None:
        self.driver.standin_set_sticky_error(code)

    def sticky_error(self) -> int:
        return int(self.driver.standin_sticky_error())


def load(build_dir: str | os.PathLike[str]) -> StandIn:
    """Load both libraries from a CMake build folder. Call it before importing torch or tvm."""
    folder = Path(build_dir).resolve() / "standin"
    driver = ctypes.CDLL(str(folder / "libcuda.so.1"), ctypes.RTLD_GLOBAL)
    runtime = ctypes.CDLL(str(folder / "libcudart.so.13"), ctypes.RTLD_GLOBAL)
    return StandIn(driver, runtime)


def find() -> StandIn | None:
    """Give the controls if the driver that the loader finds is the stand-in, and else None."""
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, "standin_calls"):
        return None
    return StandIn(driver, ctypes.CDLL("libcudart.so.13"))
