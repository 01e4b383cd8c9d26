"""The tracer follows this module, so that it sees a call even of a native function."""

from __future__ import annotations

from collections.abc import Callable


def call(function: Callable[[], object]) -> None:
    function()
