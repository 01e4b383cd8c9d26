"""Sees the calls into PyTorch that reach no dispatcher, through the thread's profile hook."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

_OWN_MODULES = "relaunch._adapters.torch."


@contextlib.contextmanager
def reporting_calls(names: Container[str], report: Callable[[str, object], None]) -> Iterator[None]:
    """Calls `report(name, receiver)` before each built-in function or method of these names."""
    previous: Any = sys.getprofile()
    resume = getattr(previous, "enable", None)  # cProfile's hook can only be enabled again.
    if previous is not None and not callable(previous) and resume is None:
        yield
        return
    chained = previous if callable(previous) else None

    def hook(frame: Any, event: str, argument: Any) -> None:
        if chained is not None:
            chained(frame, event, argument)
        if event != "c_call" or argument.__name__ not in names:
            return
        if not frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
            report(argument.__name__, argument.__self__)

    sys.setprofile(hook)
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
