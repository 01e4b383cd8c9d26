"""Chooses the guarded tensors that go in a call's key, as arguments do, so that they can move.

A tensor that a function finds on an object is at first guarded by its address. If the program keeps
putting other tensors there, each would need a graph of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._adapters.lookup import adapter_of, memory_of
from .steps import Kind, Read
from .tree import Tree

# When more than this many change at once, the program has loaded other weights.
_MAX_MOVING = 32
_MAX_GROUPS = 256


class MovingTensors:
    """Each dict is by the groups of the guard sets, and a tensor is known by its path."""

    def __init__(self) -> None:
        self._addresses: dict[int, dict[str, int]] = {}
        self._paths: dict[int, set[str]] = {}

    def note(self, group: int, tree: Tree, on_host: bool) -> None:
        """Comes after a warm-up that was needed because something had changed."""
        addresses = {
            read.path: memory.begin
            for read, tensor in _candidates(tree)
            if (memory := memory_of(tensor)) and memory.on_host == on_host
        }
        before = self._addresses.pop(group, {})
        if len(self._addresses) == _MAX_GROUPS:
            del self._addresses[next(iter(self._addresses))]
        self._addresses[group] = addresses
        moved = {path for path, begin in addresses.items() if before.get(path, begin) != begin}
        moved |= self._paths.get(group, set())
        has_room = group in self._paths or len(self._paths) < _MAX_GROUPS
        if has_room and 0 < len(moved) <= _MAX_MOVING:
            self._paths[group] = moved

    def reads(self, group: int, tree: Tree, among: Sequence[Any] | None) -> list[Read]:
        """The reads whose tensors move, in the order in which a key has them."""
        paths = self._paths.get(group)
        found = [read for read, _ in _candidates(tree) if read.path in paths] if paths else []
        if among is not None:
            found = [read for read in found if any(read.value is each for each in among)]
        return sorted(found, key=lambda read: read.path)


def _candidates(tree: Tree) -> list[tuple[Read, Any]]:
    return [
        (read, tensor)
        for read, tensor in tree.tensors
        if read.kind is not Kind.CALL and adapter_of(tensor).can_move(tensor)
    ]
