"""Decodes a code object, and works out how deep the value stack is before each instruction."""

from __future__ import annotations

import dis
import opcode
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple

_VERSION = sys.version_info[:2]
_RELATIVE_JUMPS = frozenset(opcode.hasjrel)
_ABSOLUTE_JUMPS = frozenset(opcode.hasjabs)
_TAKES_ARGUMENT = frozenset(getattr(opcode, "hasarg", range(opcode.HAVE_ARGUMENT, 256)))
_NEVER_GOES_ON = frozenset(
    """
    JUMP_ABSOLUTE JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD RAISE_VARARGS RERAISE
    RETURN_CONST RETURN_VALUE
    """.split()  # noqa: SIM905
)


class Instruction(NamedTuple):
    name: str
    argument: int
    # These are counted in code units of two bytes. `start` is that of its first EXTENDED_ARG.
    start: int
    at: int
    end: int
    depth: int  # The number of items on the value stack before it runs.


class UnknownBytecodeError(Exception):
    """The code does not use its stack as the compiler's does, so its operands cannot be found."""


def variables(code: types.CodeType) -> tuple[str, ...]:
    """The names of the slots that a frame has before its value stack."""
    cells = code.co_cellvars
    if _VERSION >= (3, 11):
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


def cell_slot(code: types.CodeType, instruction: Instruction) -> int:
    return instruction.argument + (code.co_nlocals if _VERSION < (3, 11) else 0)


def name_in(code: types.CodeType, instruction: Instruction) -> str:
    """The global or the attribute that an instruction names."""
    flag_bits = {
        "LOAD_GLOBAL": int(_VERSION >= (3, 11)),
        "LOAD_ATTR": int(_VERSION >= (3, 12)),
        "LOAD_SUPER_ATTR": 2,
    }
    return code.co_names[instruction.argument >> flag_bits.get(instruction.name, 0)]


def _handlers(code: types.CodeType) -> Iterator[tuple[int, int]]:
    """Where each exception handler begins, and the depth of the stack there."""
    numbers, number = [], 0
    for byte in getattr(code, "co_exceptiontable", b""):
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    for target, depth in zip(numbers[2::4], numbers[3::4], strict=True):
        yield target, (depth >> 1) + (depth & 1) + 1


def _decode(units: bytes, start: int) -> tuple[int, int, int, int]:
    """The opcode at `start`, its argument, where it is and where the next instruction starts."""
    at, argument = start, units[2 * start + 1]
    while units[2 * at] == opcode.EXTENDED_ARG:
        at += 1
        argument = argument << 8 | units[2 * at + 1]
    end = at + 1
    while 2 * end < len(units) and not units[2 * end]:  # These are the interpreter's caches.
        end += 1
    return units[2 * at], argument, at, end


def instructions(code: types.CodeType) -> list[Instruction]:
    """The instructions that can be reached, in order."""
    units = code.co_code
    # A generator starts with the value that was sent to it, which only later versions count.
    is_generator = code.co_flags & (0x20 | 0x80 | 0x200)
    waiting = [(0, int(bool(is_generator) and _VERSION < (3, 13))), *_handlers(code)]
    found: dict[int, Instruction] = {}
    while waiting:
        start, depth = waiting.pop()
        if start in found and found[start].depth == depth:
            continue
        if start in found or not 0 <= depth <= code.co_stacksize or 2 * start >= len(units):
            raise UnknownBytecodeError(code.co_name)
        number, argument, at, end = _decode(units, start)
        name = opcode.opname[number]
        found[start] = Instruction(name, argument, start, at, end, depth)
        given = argument if number in _TAKES_ARGUMENT else None
        if number in _ABSOLUTE_JUMPS or number in _RELATIVE_JUMPS:
            target = end - argument if "BACKWARD" in name else end + argument
            target = argument if number in _ABSOLUTE_JUMPS else target
            waiting.append((target, depth + dis.stack_effect(number, given, jump=True)))
        if name not in _NEVER_GOES_ON:
            waiting.append((end, depth + dis.stack_effect(number, given, jump=False)))
    return [found[start] for start in sorted(found)]
