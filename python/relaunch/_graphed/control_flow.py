"""Loops and branches whose condition is in device memory, so that a graph can hold them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, SupportsIndex

from .. import _core
from .._adapters.lookup import adapter_of

Body = Callable[[], object]


def _check(name: str, body: object) -> None:
    if not callable(body):
        raise TypeError(f"{name} must be a function of no arguments, not {type(body).__name__}")


def _run(flag: Any, is_loop: bool, limit: object, *bodies: Body) -> None:
    layout, scope = adapter_of(flag).locate_flag(flag)
    control = functools.partial(_core._run_control, flag, layout, is_loop, limit)
    with scope or contextlib.nullcontext():
        if observer := _core._observer():
            observer.run_control(control, bodies, is_loop)
        else:
            control(*bodies)


def while_loop(flag: Any, body: Body, max_iterations: SupportsIndex | None = None) -> None:
    """Runs `body()` for as long as `flag` is set before it, and at most `max_iterations` times.

    `flag` is a tensor of one bool or int32, which the body's kernels write. In a graphed function
    the whole loop is part of the graph. The body is recorded once, so it must not change any Python
    state, and its result is ignored. Elsewhere the host waits for the flag and reads it.

    Any thread may call this, and it nests.
    """
    _check("body", body)
    _run(flag, True, max_iterations, body)


def cond(flag: Any, then: Body, otherwise: Body | None = None) -> None:
    """Runs `then()` if `flag` is set, and else `otherwise()`.

    In a graphed function both are recorded, and each replay takes its own branch. The rest is as
    for `while_loop`.
    """
    _check("then", then)
    if otherwise is None:
        _run(flag, False, None, then)
    else:
        _check("otherwise", otherwise)
        _run(flag, False, None, then, otherwise)
