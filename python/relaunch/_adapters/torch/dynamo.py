"""Keeps Dynamo, the tracer of torch.compile, out of our own code. PyTorch is not imported here.

The extension turns Dynamo off for the length of a graphed call. But the function may turn it on
again, and compiled code may call us in other ways.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_waiting: set[types.CodeType] = set()


def untraced(function: F) -> F:
    """Like `torch.compiler.disable`, but it adds no frame, and needs no import of the compiler."""
    vars(function)["_torchdynamo_disable"] = True
    _waiting.add(function.__code__)
    keep_out()
    return function


def keep_out() -> None:
    """Tells as much of PyTorch as has been imported. It is cheap to call again."""
    frames: Any = sys.modules.get("torch._C._dynamo.eval_frame")
    while _waiting and hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        for code in list(_waiting):
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
            _waiting.discard(code)
    if add := getattr(sys.modules.get("torch._dynamo.trace_rules"), "add", None):
        _skip_package(add)


@functools.cache
def _skip_package(add: Callable[[str], None]) -> None:
    add("relaunch")
