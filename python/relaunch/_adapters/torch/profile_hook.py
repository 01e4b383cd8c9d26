"""Sees the calls into PyTorch that reach no dispatcher, through the thread's profile hook."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

from ... import _core
from .dynamo import untraced

_OWN_MODULES = "relaunch._adapters.torch."


@contextlib.contextmanager
def reporting_calls(
    native_names: frozenset[str],
    on_native: Callable[[str, object], None],
    python_names: frozenset[str],
    on_python: Callable[[FrameType], None],
) -> Iterator[None]:
    """Reports each call of these names: as `on_native(name, receiver)`, or `on_python(frame)`."""
    previous: Any = sys.getprofile()
    resume = getattr(previous, "enable", None)  # cProfile's hook can only be enabled again.
    if previous is not None and not callable(previous) and resume is None:
        yield
        return
    chained = previous if callable(previous) else None

    @untraced
    def report(frame: FrameType, callee: Any) -> None:
        if frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
            return
        if callee is None:
            on_python(frame)
        else:
            on_native(callee.__name__, callee.__self__)

    sys.setprofile(_core._profile_hook(native_names, python_names, report, chained))
    try:
        yield
    finally:
        sys.setprofile(chained)
        if chained is None and resume is not None:
            resume()


def called_from(modules: Container[str]) -> bool:
    """Whether a function of one of these modules is on this thread's stack."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame is not None
