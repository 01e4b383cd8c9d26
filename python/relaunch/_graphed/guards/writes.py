"""Finds what a run changed among the things that it read, and can put them back.

A write counts as a read of the old value. So a function that stores the value which is already
there changes nothing, and replays for as long as the guards find that value.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ... import _core
from . import libraries, values
from .classes import is_a
from .libraries import Policy
from .steps import MISSING, Kind, Mode, Read
from .tree import Tree

# Appending to a longer list reads only its length, so that a growing log stays cheap to watch.
_SHORT = 64


class Change(NamedTuple):
    read: Read
    new: Any
    where: str | None  # The line that made it, or None if native code, a break or a thread did.

    @property
    def is_count(self) -> bool:
        return _is_number(self.read.value) and _is_number(self.new)

    @property
    def path(self) -> str:
        read = self.read
        if read.kind is Kind.LENGTH and read.holder and is_a(read.holder.value, list):
            return f"{read.path}[{min(read.words[1], list.__len__(read.holder.value))}]"
        return read.path

    def stored(self) -> list[object]:
        assert self.read.holder
        is_of_contents = self.read.kind in (Kind.KEYS, Kind.LENGTH, Kind.TRUTH, Kind.HAS)
        holder = self.read.holder.value
        return (
            values.items_of(holder)
            if is_of_contents and is_a(holder, values.CONTAINERS)
            else [self.new]
        )

    def objects(self) -> list[object]:
        """What is there now, other than numbers and strings and the containers around them."""
        return _objects_in(self.stored())

    def __str__(self) -> str:
        return self.path + (f" from {self.read.value} to {self.new}" if self.is_count else "")


def _objects_in(value: object) -> list[object]:
    found, seen = [value], set[int]()
    for each in found:
        if is_a(each, values.CONTAINERS) and id(each) not in seen:
            seen.add(id(each))
            found += values.items_of(each)
    found = [each for each in found if each is not MISSING and type(each) not in values.ATOMS]
    return [each for each in found if id(each) not in seen]


def _is_number(value: object) -> bool:
    return issubclass(type(value), numbers.Number) and type(value) is not bool


def _are_equal(old: object, new: object) -> bool:
    """Whether `new` is a tuple or a bound method that was made again from the same parts."""
    if type(old) is not type(new):
        return False
    if is_a(old, types.MethodType) and is_a(new, types.MethodType):
        return old.__func__ is new.__func__ and old.__self__ is new.__self__
    if is_a(old, tuple) and is_a(new, tuple):
        return len(old) == len(new) and all(map(_are_equal, old, new))
    is_plain = type(old) in values.ATOMS or values.inherits(type(old), "numpy", "generic")
    return old is new or (is_plain and repr(old) == repr(new))


def _is_librarys_own(read: Read) -> bool:
    """Whether this is an attribute that a library may keep as a cache, as a lazy module does."""
    owner = read.holder.holder if read.holder and read.holder.kind is Kind.ATTRIBUTES else None
    if owner is None:
        return False
    if is_a(owner.value, types.ModuleType):
        return libraries.of_globals(vars(owner.value)) is not Policy.USER
    return not libraries.is_followed(libraries.of_class(type(owner.value)))


def _restore_place(read: Read) -> None:
    assert read.holder
    holder, key, old = read.holder.value, read.key, read.value
    if _core._read(read.kind, Mode.UNCHECKED, holder, key)[0] is old:
        return
    if read.kind is Kind.ITEM:
        base: Any = collections.OrderedDict if is_a(holder, collections.OrderedDict) else dict
        base.__delitem__(holder, key) if old is MISSING else base.__setitem__(holder, key, old)
    elif read.kind is Kind.INDEX:
        (list if is_a(holder, list) else collections.deque).__setitem__(holder, key, old)
    elif read.kind is Kind.SLOT:
        key.__delete__(holder) if old is MISSING else key.__set__(holder, old)
    else:
        name = "cell_contents" if read.kind is Kind.CELL else key
        name = name[-1] if read.kind is Kind.CALL else name
        delattr(holder, name) if old is MISSING else setattr(holder, name, old)


def _base_of(container: object) -> Any:
    bases = (collections.OrderedDict, *values.CONTAINERS)
    return next(base for base in bases if is_a(container, base))


def _restore_contents(container: Any, contents: list[Any]) -> None:
    base = _base_of(container)
    base.clear(container)
    if is_a(container, dict):
        for key, value in contents:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, contents)


def _truncate(container: list[Any], length: int) -> None:
    list.__delitem__(container, slice(length, None))


class Writes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._places: dict[Read, str] = {}  # The line that first wrote to each.
        self._containers: dict[Read, str] = {}  # The line that first changed each as a whole.
        self._copied: set[Read] = set()
        self._undo: list[tuple[Read, Callable[[], None]]] = []

    def store(self, place: Read, where: str) -> None:
        """The run is about to assign to this place, or to delete it."""
        if place in self._places:
            return
        self._places[place] = where
        self._undo.append((place, functools.partial(_restore_place, place)))

    def store_item(self, holder: Read, key: object, where: str) -> None:
        place = self._tree.item(holder, key)
        if place:
            self.store(place, where)
        else:
            self.rearrange(holder, where)

    def rearrange(self, holder: Read, where: str, only_appends: bool = False) -> None:
        """The run is about to change this container in some way."""
        container = holder.value
        if holder in self._copied or not is_a(container, (dict, list, set, collections.deque)):
            return
        is_new = holder not in self._containers
        self._containers.setdefault(holder, where)
        if only_appends and is_a(container, list) and len(container) > _SHORT:
            self._tree.size(holder, Kind.LENGTH)
            self._undo += [
                (holder, functools.partial(_truncate, container, len(container)))
            ] * is_new
            return
        self._copied.add(holder)
        self._tree.whole(holder)
        base = _base_of(container)
        contents = base.items(container) if is_a(container, dict) else base.__iter__(container)
        self._undo.append((holder, functools.partial(_restore_contents, container, list(contents))))

    def put_back(self, only: Callable[[Change], bool] | None = None) -> None:
        """Undoes this thread's writes. Other changes stay, as other threads may have made them."""
        changes = self.own_changes() if only and self._undo else []
        chosen = {each for c in changes if only and only(c) for each in (c.read, c.read.holder)}
        while self._undo:
            read, undo = self._undo.pop()
            if only and read not in chosen:
                continue
            # The write may have failed, or the place may have gone since.
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                undo()

    def _changes_in(self, reads: Iterable[Read]) -> Iterator[Change]:
        for read in reads:
            if not read.holder or read.kind is Kind.ALIAS:
                continue
            new, first, second = _core._read(read.kind, Mode.BY_VALUE, read.holder.value, read.key)
            if (first, second) == read.words:
                continue
            if read.kind < Kind.LAYOUT and _is_remade(read.value, new):
                continue
            where = self._places.get(read) or self._containers.get(read.holder)
            if where or not _is_librarys_own(read):
                yield Change(read, new, where)

    def changes(self) -> list[Change]:
        """All that differs from what the run first found, with the run's own writes first."""
        return sorted(self._changes_in(self._tree.reads), key=lambda change: not change.where)

    def own_changes(self) -> list[Change]:
        """The same for the places that the run wrote to, which takes less time."""
        contents = (read for holder in self._containers for read in holder.children.values())
        return list(self._changes_in((*self._places, *contents)))


def _is_remade(old: object, new: object) -> bool:
    return old is not MISSING and type(old) is not bool and _are_equal(old, new)
