"""Finds the line of the user's own code to blame, since that is what a user can change."""

from __future__ import annotations

import sys
import types

from .libraries import is_users_own


def users_line(
    outermost: types.FrameType | None = None, innermost: types.FrameType | None = None
) -> str | None:
    """The file and line that the user's code has reached, within `outermost` if that is given."""
    frame: types.FrameType | None = innermost or sys._getframe()
    while frame and frame is not outermost:
        if is_users_own(frame.f_globals):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def first_line(function: object) -> str | None:
    """The file and line at which the user's function begins."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, types.CodeType) or not is_users_own(
        getattr(function, "__globals__", {})
    ):
        return None
    return f"{code.co_filename}:{code.co_firstlineno}"


def line_of(frame: types.FrameType) -> str:
    """The innermost line of the user's own code, from this frame outwards; or else its own."""
    return users_line(innermost=frame) or f"{frame.f_code.co_filename}:{frame.f_lineno}"
