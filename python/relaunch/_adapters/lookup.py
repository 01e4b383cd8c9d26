"""Finds the adapter of a value. An adapter is imported only after its library has been."""

from __future__ import annotations

import importlib
import sys

from .dlpack import DLPack, OwnTensors
from .protocol import Adapter, Memory

# For each library: a name that it has once it is imported, and the module of its adapter.
_LIBRARIES = (
    ("numpy", "ndarray", "numpy"),
    ("torch", "Tensor", "torch.adapter"),
    ("cupy", "ndarray", "cupy"),
    ("pyopencl", "CommandQueue", "pyopencl.adapter"),
)
_ANY_OTHER = DLPack()

_adapters: dict[str, Adapter] = {"relaunch": OwnTensors()}


def loaded() -> list[Adapter]:
    """The adapters of the libraries that the process has imported."""
    for library, name, module in _LIBRARIES:
        if library not in _adapters and hasattr(sys.modules.get(library), name):
            _adapters[library] = importlib.import_module(f"{__package__}.{module}").ADAPTER
    return list(_adapters.values())


def adapter_of(value: object) -> Adapter:
    cls = type(value)
    for adapter in [*_adapters.values()]:
        if adapter.owns(cls):
            return adapter
    return next((adapter for adapter in loaded() if adapter.owns(cls)), _ANY_OTHER)


def memory_of(value: object) -> Memory | None:
    """Where a tensor is. It gives None for other values, and for a tensor that is not plain."""
    try:
        return adapter_of(value).memory(value)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None


def can_clone(tensor: object) -> bool:
    return adapter_of(tensor).can_clone(tensor)
