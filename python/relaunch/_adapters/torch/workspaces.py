"""Keeps each graph's cuBLAS workspace in the graph's own pool.

PyTorch may cache a workspace for each stream, and our graphs are captured on the same few streams.
They would race on one workspace, and PyTorch could free it under them. So the capture stream has
none when a capture begins, and the one that the capture makes is dropped when it ends.
"""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from . import symbols
from .pool import AllocatorPool

_CLEAR_FOR_STREAM = "_ZN2at4cuda30clearCublasWorkspacesForStreamEP11CUstream_st"
_LEAST_WORKSPACE = 128 << 10  # This is the smallest setting that cuBLAS documents.


def _clear_for_stream() -> Any:
    """PyTorch 2.11 does not have it."""
    return symbols.find("libtorch_cuda.so", _CLEAR_FOR_STREAM)


def drop(stream: int) -> None:
    if clear := _clear_for_stream():
        clear(ctypes.c_void_p(stream))
    else:
        torch._C._cuda_clearCublasWorkspaces()


def endangers_other_graphs() -> bool:
    """Whether `drop` could free a workspace that a graph of the program's own has in it.

    That takes a graph that was captured on the stream of its warm-up.
    """
    if _clear_for_stream():
        return False
    captured, with_workspace = set[int](), set[int]()
    for segment in torch.cuda.memory_snapshot():
        if any(pool := segment["segment_pool_id"]):
            captured.update(() if pool in AllocatorPool.handles else [segment["stream"]])
        elif any(
            block["state"] == "active_allocated" and block["size"] >= _LEAST_WORKSPACE
            for block in segment["blocks"]
        ):
            with_workspace.add(segment["stream"])
    return bool(captured & with_workspace)
