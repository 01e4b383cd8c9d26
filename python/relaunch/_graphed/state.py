"""Notices a function changing the objects that it was given: a replay would not."""

from __future__ import annotations

import collections
import functools
import numbers
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._adapters import lookup

# Beyond this many attributes and items, nearest first, changes go unseen.
MAX_ITEMS = 1 << 18

_MISSING = object()
_ATOMS = frozenset({int, float, bool, str, bytes, type(None), types.FunctionType, types.ModuleType})
# Their locks, loggers and caches change for reasons of their own.
_OPAQUE = (sys.stdlib_module_names - {"argparse", "collections", "types"}) | {"relaunch", "numba"}


def _slots(cls: type) -> Iterator[str]:
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if type(member) is types.MemberDescriptorType and "__slots__" in vars(base):
                yield name


@functools.lru_cache(maxsize=256)
def _bookkeeping(cls: type) -> tuple[str, ...]:
    return next((each.bookkeeping for each in lookup.loaded() if each.owns(cls)), ())


def _contents(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return dict(dict.items(value))
    if isinstance(value, (list, tuple, collections.deque)):
        return dict(enumerate(value)) if len(value) <= MAX_ITEMS else {"length": len(value)}
    cls: Any = type(value)
    if (
        isinstance(value, type)
        or str(cls.__module__).partition(".")[0] in _OPAQUE
        or hasattr(cls, "__dlpack__")
        or hasattr(cls, "__array_ufunc__")
    ):
        return None
    contents = dict(getattr(value, "__dict__", ()))
    for name in _bookkeeping(cls):
        contents.pop(name, None)
    if hasattr(cls, "__slots__"):
        contents.update({name: getattr(value, name, _MISSING) for name in _slots(cls)})
    return contents


class _Node:
    __slots__ = ("contents", "in_key", "name", "parent", "value")

    def __init__(self, parent: _Node | None, name: object, value: object) -> None:
        self.parent, self.name, self.value = parent, name, value
        self.contents = _contents(value)
        self.in_key: bool = isinstance(value, (dict, list, tuple)) and (not parent or parent.in_key)

    def path_to(self, name: object) -> str:
        steps = []
        node: _Node | None = self
        while node:
            indexed = isinstance(node.value, (dict, list, tuple, collections.deque))
            steps.append(f"[{name!r}]" if indexed else f".{name}")
            name, node = node.name, node.parent
        return str(name) + "".join(reversed(steps))


def _is_counter(value: object) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool)


def _same(before: object, after: object) -> bool:
    by_value = _is_counter(before) or isinstance(before, (str, bytes))
    return before is after or (by_value and type(before) is type(after) and before == after)


class Change(NamedTuple):
    node: _Node
    name: Any
    old: object
    new: object

    @property
    def place(self) -> tuple[int, object]:
        return id(self.node.value), self.name

    def undo(self) -> None:
        holder: Any = self.node.value
        if not isinstance(holder, (dict, list, collections.deque)):
            if self.name not in getattr(holder, "__dict__", ()):
                slot = getattr(type(holder), self.name)
                slot.__delete__(holder) if self.old is _MISSING else slot.__set__(holder, self.old)
                return
            holder = vars(holder)
        if self.old is _MISSING:
            del holder[self.name]
        else:
            holder[self.name] = self.old


class Snapshot:
    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self._nodes: list[_Node] = []
        self.changes: list[Change] = []
        self.tensors: list[Any] = []
        waiting: collections.deque[tuple[_Node | None, object, object]]
        waiting = collections.deque((None, name, value) for name, value in roots)
        seen: set[int] = set()
        items = 0
        while waiting and items < MAX_ITEMS:
            parent, name, value = waiting.popleft()
            if type(value) in _ATOMS or id(value) in seen:
                continue
            seen.add(id(value))
            node = _Node(parent, name, value)
            if hasattr(type(value), "__dlpack__"):
                self.tensors.append(value)
            if node.contents is not None:
                self._nodes.append(node)
                items += len(node.contents)
                waiting.extend((node, *item) for item in node.contents.items())

    def _new_changes(self) -> Iterator[Change]:
        for node in self._nodes:
            before, after = node.contents or {}, _contents(node.value) or {}
            node.contents = after
            for name in {**before, **after}:
                old, new = before.get(name, _MISSING), after.get(name, _MISSING)
                if old is not new and not _same(old, new):
                    yield Change(node, name, old, new)

    def look_again(self, *, counters: bool, anything: bool) -> str | None:
        """The first change since the last look, in words. Any to a container in the key counts."""
        changes = list(self._new_changes())
        self.changes += changes
        for node, name, old, new in changes:
            counts = _is_counter(old) and _is_counter(new)
            if anything or node.in_key or (counters and counts):
                detail = f" from {old} to {new}" if counts else ""
                return f"the function changed {node.path_to(name)}{detail}, and a replay would not"
        return None
