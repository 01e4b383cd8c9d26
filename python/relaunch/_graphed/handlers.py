"""Tells whether the function would handle an exception from one of its graph breaks.

A replay has no Python frames, so there such an exception goes straight to the caller.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
import types
from collections.abc import Iterator

from .guards.libraries import is_users_own


def _blocks(code: types.CodeType, offset: int) -> Iterator[str]:
    """Gives "except", "finally" or "with" for each block around the instruction at `offset`."""
    instructions = list(dis.get_instructions(code))
    places = {each.offset: index for index, each in enumerate(instructions)}

    def kind_at(target: int) -> str:
        # A `finally` clause neither tests the exception nor begins by dropping it.
        names = [each.opname for each in instructions[places[target] :]]
        first = names[names[0] == "PUSH_EXC_INFO"]
        if first == "WITH_EXCEPT_START":
            return "with"
        tests = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH", "JUMP_IF_NOT_EXC_MATCH"}
        end = names.index("RERAISE") if "RERAISE" in names else len(names)
        return "except" if first == "POP_TOP" or tests.intersection(names[:end]) else "finally"

    if sys.version_info < (3, 11):
        for each in instructions:
            if each.opname.startswith("SETUP_") and each.offset < offset < (each.argval or 0):
                yield kind_at(each.argval)
        return
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    seen = set()
    while entry := next((each for each in entries if each.start <= offset < each.end), None):
        offset = entry.target
        if offset in seen:
            return
        seen.add(offset)
        # The others are the compiler's own handlers, which only clean up.
        if instructions[places[offset]].opname == "PUSH_EXC_INFO":
            yield kind_at(offset)


def _may_swallow(value: object) -> bool:
    """Whether `value` is a context manager that may end an exception, or makes one."""
    if isinstance(value, types.MethodType):
        value = value.__func__
    if isinstance(value, types.FunctionType):
        inner = vars(value).get("__wrapped__")
        if not isinstance(inner, types.FunctionType) or not inspect.isgeneratorfunction(inner):
            return False
        yields = (each for each in dis.get_instructions(inner) if each.opname == "YIELD_VALUE")
        return is_users_own(inner.__globals__) and any(
            "except" in _blocks(inner.__code__, each.offset) for each in yields
        )
    cls = value if isinstance(value, type) else type(value)
    if issubclass(cls, (contextlib.suppress, contextlib.ExitStack)):
        return True
    leave = inspect.getattr_static(cls, "__exit__", None)
    if not isinstance(leave, types.FunctionType) or not is_users_own(leave.__globals__):
        return False
    steps = list(dis.get_instructions(leave))
    returned = (
        each if each.opname == "RETURN_CONST" else before
        for before, each in zip([steps[0], *steps], steps, strict=False)
        if each.opname.startswith("RETURN_")
    )
    return any("CONST" not in each.opname or each.argval for each in returned)


def _mentioned(frame: types.FrameType) -> Iterator[object]:
    """The values that the frame's code names, and the attributes of those that it names."""
    names = frame.f_code.co_names
    roots = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    yield from roots
    for root in roots:
        yield from (inspect.getattr_static(root, name, None) for name in names if root is not None)


def handler_between(
    innermost: types.FrameType | None, outermost: types.FrameType | None
) -> str | None:
    """Names a block of the user's code, in these frames, that acts on an exception."""
    frame = innermost
    while frame and frame is not outermost:
        if is_users_own(frame.f_globals):
            for kind in _blocks(frame.f_code, frame.f_lasti):
                if kind != "with":
                    return "a try statement"
                if any(map(_may_swallow, _mentioned(frame))):
                    return "a with statement that may end an exception"
        frame = frame.f_back
    return None
