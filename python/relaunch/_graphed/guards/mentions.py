"""Finds what a function could reach, from the names that its code mentions, without running it.

A trace shows only what one run did, and only afterwards. This says what a graph break may store in
any run, whether a function may reach the memory of an argument before that is copied, and what a
function reads if torch.compile has replaced its bytecode.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..method import GraphedMethod
from . import bytecode, libraries, probes, values
from .classes import is_a
from .libraries import Policy
from .steps import MISSING, Kind, Read
from .tree import Tree
from .values import Category

_MAX_OBJECTS = 1 << 14
_ALWAYS_MENTIONED = ("__call__", "__getattr__", "__getitem__", "__setitem__", "__wrapped__")
_ANY_VARIABLE = ""  # It stands for a local variable, which may hold any argument.

# These are the methods by which a list, a dict, a set or a deque changes.
APPENDING = frozenset({"append", "extend", "__iadd__"})
REARRANGING = APPENDING | frozenset(
    """
    add appendleft clear difference_update discard extendleft insert intersection_update move_to_end
    pop popitem popleft remove reverse rotate setdefault sort symmetric_difference_update update
    __delitem__ __init__ __setitem__
    """.split()  # noqa: SIM905
)


class _Names(NamedTuple):
    mentioned: frozenset[str]
    assigned: frozenset[str]  # These are attributes, globals and cells.
    rearranged: frozenset[str]  # The code may change the containers that have these names.


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> _Names:
    texts = {each for each in code.co_consts if type(each) is str}
    assigned = texts.copy() if {"setattr", "__setattr__", "__dict__"} & {*code.co_names} else set()
    mentioned, rearranged = texts | {*code.co_names}, set()
    variables = bytecode.variables(code)
    # The name from which each item of the value stack came. An item of `a.b[0]` came from `b`.
    origins = [_ANY_VARIABLE] * (code.co_stacksize + 2)
    for instruction in bytecode.instructions(code):
        name, depth = probes.plain_name(instruction), instruction.depth
        if name in ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"):
            assigned.add(bytecode.name_in(code, instruction))
        elif name in ("STORE_DEREF", "DELETE_DEREF"):
            assigned.add(variables[bytecode.cell_slot(code, instruction)])
        elif name in ("STORE_SUBSCR", "DELETE_SUBSCR") or name.startswith("INPLACE_"):
            rearranged.add(origins[depth - 2])
        elif name == "STORE_SLICE":
            rearranged.add(origins[depth - 3])
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            if bytecode.name_in(code, instruction) in REARRANGING:
                rearranged.add(origins[depth - 1])
            origins[depth - 1] = bytecode.name_in(code, instruction)
        elif name == "LOAD_GLOBAL":
            origins[depth : depth + 2] = [bytecode.name_in(code, instruction)] * 2
        elif name == "LOAD_DEREF":
            origins[depth] = variables[bytecode.cell_slot(code, instruction)]
        elif name.startswith("LOAD_FAST"):
            origins[depth : depth + 2] = [_ANY_VARIABLE] * 2
        elif name in ("DUP_TOP_TWO", "COPY"):
            origins[depth] = origins[depth - (instruction.argument if name == "COPY" else 2)]
    for inner in code.co_consts:
        if is_a(inner, types.CodeType):
            for mine, its in zip((mentioned, assigned, rearranged), _names_in(inner), strict=True):
                mine |= its
    return _Names(frozenset(mentioned), frozenset(assigned), frozenset(rearranged))


class Mentions:
    """What a call of `function` with these arguments could reach, in the user's own code."""

    def __init__(self, function: object, arguments: Iterable[object]) -> None:
        self.tensors: list[Any] = []
        self._mentioned, self._assigned = set(_ALWAYS_MENTIONED), set[str]()
        self._rearranged: set[str] = set()
        self._owners: list[Any] = []  # These objects have attributes.
        self._places: dict[int, set[str]] = collections.defaultdict(set)  # Names, by holder's id.
        self._containers: list[tuple[str, int]] = []
        self._seen: dict[tuple[int, str], object] = {}
        self._reach([(_ANY_VARIABLE, value) for value in (function, *arguments)])
        # Each function that is reached mentions more names, which the objects so far may have.
        known = 0
        while known < len(self._mentioned):
            known = len(self._mentioned)
            self._reach([part for owner in self._owners for part in self._attributes(owner)])
        self._changed = {place for name, place in self._containers if name in self._rearranged}

    def _reach(self, found: list[tuple[str, object]]) -> None:
        waiting = collections.deque(found)
        while waiting and len(self._seen) < _MAX_OBJECTS:
            name, value = waiting.popleft()
            identity = id(value), name if is_a(value, values.CONTAINERS) else ""
            if type(value) in values.ATOMS or value is MISSING or identity in self._seen:
                continue
            self._seen[identity] = value
            waiting.extend(self._parts(name, value))

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, object]]:
        category = values.category_of(type(value))
        if category is Category.TENSOR:
            self.tensors.append(value)
        elif category is Category.CONTAINER:
            self._containers.append((name, id(value)))
            if _base_length(value) <= _MAX_OBJECTS:
                yield from ((name, item) for item in values.items_of(value))
        elif category is Category.WRAPPER:
            parts = values.WRAPPED_PARTS[type(value)]
            yield from ((_ANY_VARIABLE, getattr(value, part)) for part in parts)
        elif type(value) is GraphedMethod:
            yield from ((_ANY_VARIABLE, part) for part in (value.__func__, value.__self__))
        elif category is Category.BUILT_IN and not is_a(value.__self__, types.ModuleType):
            self._rearranged |= {value.__name__} & REARRANGING
            yield value.__name__, value.__self__
        elif category is Category.FUNCTION:
            yield from self._of_function(value)
        if (
            category in (Category.OBJECT, Category.CONTAINER)
            and type(value) not in values.CONTAINERS
        ):
            self._owners.append(value)
            yield from self._attributes(value)

    def _of_function(self, function: types.FunctionType) -> Iterator[tuple[str, object]]:
        yield "", vars(function).get("__wrapped__")
        if libraries.of_globals(function.__globals__) is not Policy.USER:
            return
        with contextlib.suppress(bytecode.UnknownBytecodeError):
            names = _names_in(function.__code__)
            self._mentioned |= names.mentioned
            self._assigned |= names.assigned
            self._rearranged |= names.rearranged
            self._places[id(function.__globals__)] |= names.assigned
            for name in function.__globals__.keys() & names.mentioned:
                yield name, function.__globals__[name]
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                self._places[id(cell)] |= {name} & names.assigned
                with contextlib.suppress(ValueError):  # The cell is empty.
                    yield name, cell.cell_contents
        yield from ((_ANY_VARIABLE, each) for each in function.__defaults__ or ())

    def _attributes(self, owner: Any) -> Iterator[tuple[str, object]]:
        own = values.attributes_of(owner)
        if is_a(owner, types.ModuleType) and libraries.of_globals(own) is not Policy.USER:
            return
        self._places[id(owner)] = self._places[id(own)] = self._assigned
        yield from ((name, own[name]) for name in own.keys() & self._mentioned)
        cls = owner if is_a(owner, type) else type(owner)
        for base in cls.__mro__ if libraries.of_class(cls) is Policy.USER else ():
            for name in vars(base).keys() & self._mentioned:
                member = vars(base)[name]
                if type(member) is types.MemberDescriptorType and cls is not owner:
                    with contextlib.suppress(AttributeError):
                        yield name, member.__get__(owner)
                else:
                    yield name, member

    def read_into(self, tree: Tree) -> None:
        """Reads all that is mentioned, of the objects to which the tree's own reads lead."""
        waiting, count = list(self._seen.values()), None
        while count != len(waiting):
            count = len(waiting)
            waiting = [each for each in waiting if not self._read(tree, each)]

    def _read(self, tree: Tree, value: Any) -> bool:
        read = tree.known.get(id(value))
        if read is None:
            return False
        if type(value) is types.FunctionType:
            if libraries.of_globals(value.__globals__) is Policy.USER:
                for name in sorted(value.__globals__.keys() & _names_in(value.__code__).mentioned):
                    tree.item(tree.constant(value.__globals__, ""), name)
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                for name, cell in cells:
                    tree.cell(cell, name)
        elif is_a(value, values.CONTAINERS):
            tree.whole(read)
        elif values.category(value) is Category.OBJECT:
            for name, _ in sorted(self._attributes(value), key=lambda pair: pair[0]):
                tree.attribute(value, name)
        return True

    def may_write(self, read: Read) -> bool:
        if not read.holder:
            return False
        holder = id(read.holder.value)
        name: Any = read.label if read.kind is Kind.CELL else read.key
        name = name.__name__ if read.kind is Kind.SLOT else name
        is_of_contents = Kind.ITEM <= read.kind <= Kind.TRUTH or read.kind is Kind.CALL
        if is_of_contents and holder in self._changed:
            return True
        return type(name) is str and name in self._places.get(holder, ())


def _base_length(container: Any) -> int:
    base: Any = next(base for base in values.CONTAINERS if is_a(container, base))
    return int(base.__len__(container))
