"""Says, for each instruction of a code object, which operands the listener has to see."""

from __future__ import annotations

import dis
import enum
import sys
import types
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from . import bytecode
from .bytecode import Instruction


class Filter(enum.IntEnum):
    """When the tracer calls the listener. An object is known once the run has read it outside."""

    ALWAYS = 0
    ONCE_FOR_GLOBALS = 1
    ONCE_FOR_OPERAND = 2
    ONCE_FOR_OWNER = 3
    IF_KNOWN = 4  # An array counts as known here, and in the next.
    IF_KNOWN_OR_CONTAINER = 5
    IF_NOT_FOLLOWED = 6
    IF_AWAITED = 7


class Probe(NamedTuple):
    method: str  # The listener's. It gets the frame, `argument`, and the contents of the slots.
    when: Filter
    slots: tuple[int, ...]
    argument: object = None


Table = tuple[tuple[Probe, ...], ...]  # It has the probes of each code unit.


def _each(names: str, method: str, when: Filter, count: int) -> dict[str, tuple[str, Filter, int]]:
    return dict.fromkeys(names.split(), (method, when, count))


_OPERATORS = """
    ADD AND FLOOR_DIVIDE LSHIFT MATRIX_MULTIPLY MODULO MULTIPLY OR POWER RSHIFT SUBTRACT TRUE_DIVIDE
    XOR
"""
_BRANCHES = " ".join(
    f"{form}_{outcome}{pop}"
    for form in ("POP_JUMP_IF", "POP_JUMP_FORWARD_IF", "POP_JUMP_BACKWARD_IF", "JUMP_IF")
    for outcome in ("TRUE", "FALSE")
    for pop in ("", "_OR_POP")
)
_NESTED = Filter.IF_KNOWN_OR_CONTAINER

# For the instructions of Python 3.10 to 3.14: the method, the filter, and how many items it gets
# from the top of the stack.
_ON_THE_STACK = {
    **_each("LOAD_ATTR LOAD_METHOD IMPORT_FROM", "read_attribute", Filter.ONCE_FOR_OWNER, 1),
    **_each("STORE_ATTR DELETE_ATTR", "write_attribute", Filter.ONCE_FOR_OWNER, 1),
    **_each("LOAD_SUPER_ATTR", "read_inherited", Filter.ALWAYS, 2),
    **_each("BINARY_SUBSCR", "read_item", Filter.IF_KNOWN, 2),
    **_each("DELETE_SUBSCR", "write_item", Filter.IF_KNOWN, 2),
    **_each("STORE_SUBSCR", "assign_item", Filter.IF_KNOWN, 3),
    **_each("BINARY_SLICE", "read_slice", Filter.IF_KNOWN, 3),
    **_each("STORE_SLICE", "assign_item", Filter.IF_KNOWN, 4),
    **_each("CONTAINS_OP", "search", Filter.IF_KNOWN, 2),
    **_each(f"{_BRANCHES} TO_BOOL UNARY_NOT", "test", Filter.IF_KNOWN, 1),
    **_each(
        "DICT_MERGE DICT_UPDATE GET_AITER GET_AWAITABLE GET_ITER GET_LEN GET_YIELD_FROM_ITER "
        "LIST_EXTEND SET_UPDATE UNPACK_EX UNPACK_SEQUENCE",
        "iterate",
        Filter.IF_KNOWN,
        1,
    ),
    **_each("FOR_ITER", "iterate", Filter.ONCE_FOR_OWNER, 1),
    **_each("UNARY_INVERT UNARY_NEGATIVE UNARY_POSITIVE", "operate", Filter.IF_KNOWN, 1),
    **_each("MATCH_KEYS", "operate", _NESTED, 2),
    **_each("MATCH_CLASS", "match_class", Filter.IF_KNOWN, 3),
    **_each("CHECK_EXC_MATCH JUMP_IF_NOT_EXC_MATCH", "iterate", Filter.IF_KNOWN, 1),
    **_each("CONVERT_VALUE FORMAT_SIMPLE FORMAT_VALUE", "operate", _NESTED, 1),
    **_each("BINARY_OP FORMAT_WITH_SPEC", "operate", _NESTED, 2),
    **_each("COMPARE_OP", "compare", _NESTED, 2),
    **_each("IS_OP", "identify", Filter.IF_KNOWN, 2),
    **_each("YIELD_VALUE", "hand_over", _NESTED, 1),
    **_each(" ".join(f"BINARY_{name}" for name in _OPERATORS.split()), "operate", _NESTED, 2),
    **_each(" ".join(f"INPLACE_{name}" for name in _OPERATORS.split()), "update", _NESTED, 2),
}
_NAMED = ("read_attribute", "write_attribute", "read_inherited")
# An array's elements can be read or written through these attributes.
_EXPOSING = ("ctypes", "data", "flat", "imag", "real")
# These tell where a tensor is, or lead to memory beyond it.
LOCATING = frozenset(
    """
    base const_data_ptr ctypes data_ptr int_ptr is_set_to storage storage_offset untyped_storage
    _base _cdata __array_interface__ __array_struct__ __cuda_array_interface__
    """.split()  # noqa: SIM905
)
_GLOBALS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "read_global"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "write_global"),
}
_CELLS = {
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "read_cell"),
    **dict.fromkeys(("STORE_DEREF", "DELETE_DEREF"), "write_cell"),
}
# How many items a call takes besides its arguments. Python 3.11 counts them as taken at PRECALL.
_CALLS = {"CALL_FUNCTION": 1, "CALL_FUNCTION_KW": 2, "CALL_METHOD": 2, "CALL_KW": 3}
_CALLS["PRECALL" if sys.version_info[:2] == (3, 11) else "CALL"] = 2
_ENDS_OF_CALLS = frozenset({*_CALLS, "CALL", "CALL_FUNCTION_EX"} - {"PRECALL"})
_OPERATOR_SIGNS = [sign for _, sign in getattr(dis, "_nb_ops", ())]


def plain_name(instruction: Instruction) -> str:
    """The instruction's name, or for a BINARY_OP that Python 3.10 told apart, the name it had."""
    sign = _OPERATOR_SIGNS[instruction.argument] if instruction.name == "BINARY_OP" else ""
    if sign == "[]":
        return "BINARY_SUBSCR"
    return "INPLACE_ADD" if sign.endswith("=") else instruction.name


def _probe(code: types.CodeType, base: int, instruction: Instruction) -> Probe | None:
    name, argument, top = plain_name(instruction), instruction.argument, base + instruction.depth

    def items(count: int, skipped: int = 0) -> tuple[int, ...]:
        if count > instruction.depth:
            raise bytecode.UnknownBytecodeError(code.co_name)
        return tuple(range(top - count, top - skipped))

    if name in _ON_THE_STACK:
        method, when, count = _ON_THE_STACK[name]
        count += name == "FORMAT_VALUE" and bool(argument & 4)
        named = bytecode.name_in(code, instruction) if method in _NAMED else None
        return Probe(method, when, items(count), named)
    if name in _CALLS:
        slots = items(argument + _CALLS[name], skipped=int(name.endswith("_KW")))
        return Probe("call", Filter.IF_NOT_FOLLOWED, slots)
    if name == "CALL_FUNCTION_EX":
        has_keywords = sys.version_info >= (3, 14) or argument & 1
        count = 2 + has_keywords + (sys.version_info >= (3, 11))
        return Probe("call_unpacked", Filter.ALWAYS, items(count))
    if name in _GLOBALS:
        return Probe(
            _GLOBALS[name], Filter.ONCE_FOR_GLOBALS, (), bytecode.name_in(code, instruction)
        )
    first_free = base - len(code.co_freevars)
    if name in _CELLS and (slot := bytecode.cell_slot(code, instruction)) >= first_free:
        variable = code.co_freevars[slot - first_free]
        return Probe(_CELLS[name], Filter.ONCE_FOR_OPERAND, (slot,), variable)
    if name == "MAKE_FUNCTION" and code.co_cellvars:
        own = enumerate(bytecode.variables(code)[:first_free])
        slots = tuple(slot for slot, variable in own if variable in code.co_cellvars)
        return Probe("share_cells", Filter.ALWAYS, slots)
    return None


def _probes(code: types.CodeType) -> Iterator[tuple[Instruction, Probe]]:
    base = len(bytecode.variables(code))
    previous = None
    for instruction in bytecode.instructions(code):
        follows = previous and previous.end == instruction.start and instruction.depth
        if follows and previous and previous.name in _ENDS_OF_CALLS:
            yield instruction, Probe("returned", Filter.IF_AWAITED, (base + instruction.depth - 1,))
        if probe := _probe(code, base, instruction):
            yield instruction, probe
            if probe.method in _NAMED[:2] and probe.argument in _EXPOSING:
                use = probe.argument, probe.method == "write_attribute"
                yield instruction, Probe("expose", Filter.IF_KNOWN, probe.slots, use)
            if probe.method == "read_attribute" and probe.argument in LOCATING:
                yield instruction, Probe("locate", Filter.ALWAYS, probe.slots)
        previous = instruction


# The keys are ids, since code objects that compare equal are hashed by all of their contents.
_tables: dict[int, tuple[weakref.ref[types.CodeType], Table]] = {}


def table_for(code: types.CodeType) -> Table:
    identity = id(code)
    if identity not in _tables:
        units: list[tuple[Probe, ...]] = [()] * (len(code.co_code) // 2)
        for instruction, probe in _probes(code):
            # Before Python 3.12 an instruction with a prefix is reported only at the prefix.
            units[instruction.start if sys.version_info < (3, 12) else instruction.at] += (probe,)
        reference = weakref.ref(code, lambda _, tables=_tables: tables.pop(identity))  # type: ignore[misc]
        _tables[identity] = reference, tuple(units)
    return _tables[identity][1]
