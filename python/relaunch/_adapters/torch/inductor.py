"""Shows a watched run what Inductor's generated code does, which goes round the dispatcher."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from .dynamo import untraced

_GENERATED = "torch._inductor.runtime.compile_tasks."
_ENTRY = "call"  # A generated module runs its whole graph in a function of this name.
_ALLOCATOR = "empty_strided_cuda"  # It has this among its globals, if it allocates.
_OWN_GRAPHS = "deferred_cudagraphify"
ENTRY_NAMES = frozenset({_ENTRY, _OWN_GRAPHS})


class CompiledCall(NamedTuple):
    inputs: list[Any]
    written: list[Any]  # These are among the inputs.
    devices: list[torch.device]


class _Thread(threading.local):
    on_new: Callable[[Any], None] | None = None


_thread = _Thread()
_lock = threading.Lock()
_watchers = collections.Counter[int]()  # For the id of each module's globals.


@untraced
def _allocate(*details: Any) -> Any:
    tensor = torch._C._dynamo.guards._empty_strided_cuda(*details)
    if _thread.on_new:
        _thread.on_new(tensor)
    return tensor


def _describe(frame: FrameType | None) -> CompiledCall | None:
    """Finds the object that called the generated code, which knows what that does."""
    while frame and frame.f_globals.get("__name__") != "torch._inductor.output_code":
        frame = frame.f_back
    graph, inputs = (frame.f_locals.get(name) if frame else None for name in ("self", "inputs"))
    if graph is None or inputs is None or not hasattr(graph, "mutated_input_idxs"):
        return None
    devices = [torch.device(kind) for kind in graph.device_types if kind != "cuda"]
    if "cuda" in graph.device_types:
        devices += [torch.device("cuda", index) for index in graph.device_idxs]
    return CompiledCall(list(inputs), [inputs[at] for at in graph.mutated_input_idxs], devices)


def has_own_graphs(frame: FrameType) -> bool:
    return frame.f_code.co_name == _OWN_GRAPHS


class GeneratedCode:
    """That of one watched run. While the run lasts, its modules allocate through us."""

    def __init__(self) -> None:
        self._modules: dict[int, dict[str, Any]] = {}

    def enter(self, frame: FrameType) -> CompiledCall | None:
        """Comes before each function that has one of the ENTRY_NAMES."""
        module = frame.f_globals
        if not str(module.get("__name__")).startswith(_GENERATED):
            return None
        if _ALLOCATOR in module and id(module) not in self._modules:
            with _lock:
                self._modules[id(module)] = module
                _watchers[id(module)] += 1
                module[_ALLOCATOR] = _allocate
        return _describe(frame)

    @contextlib.contextmanager
    def reporting(self, on_new: Callable[[Any], None]) -> Iterator[None]:
        outer, _thread.on_new = _thread.on_new, on_new
        try:
            yield
        finally:
            _thread.on_new = outer
            with _lock:
                for identity, module in self._modules.items():
                    _watchers[identity] -= 1
                    if not _watchers[identity]:
                        del _watchers[identity]
                        module[_ALLOCATOR] = torch._C._dynamo.guards._empty_strided_cuda
