"""The guard sets of one function.

A guard set is a list of steps, with the words that they gave after a watched run. The extension
finds the set that matches each call, and adds its id to the key. So a changed value is another key,
and each graph is replayed only while its own set matches.

Calls whose arguments differ only in their tensors' addresses form a group, and share their sets.
"""

from __future__ import annotations

import array
import collections
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import _core
from ..._adapters.lookup import adapter_of
from ..._reasons import Reason
from . import steps, values
from .moving import MovingTensors
from .steps import Kind, Mode, Read, Step
from .tree import Tree

# A hit may have to try each list of steps that its group has.
_MAX_LISTS = 64
# After this many sets in a row have gone before their capture, a group pauses for 4, 16, 64, ...
_WASTED_WARM_UPS, _MAX_PAUSES, _MAX_GROUPS = 8, 8, 256

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Lookup(NamedTuple):
    """Where the extension looked for a call's guard set."""

    group: int
    id: int  # That of the set which matched, or else one that no set has.
    arguments: tuple[Any, ...]  # The caller's own, and not their copies.
    moving: tuple[Any, ...]  # The guarded tensors that are in the call's key, as arguments are.


class Lease:
    """The notes of a run hold this, so a set lasts as long as a warm-up or a graph needs it."""

    __slots__ = ("__weakref__",)


class _StepList:
    def __init__(self, group: int, described: tuple[Step, ...], labels: dict[int, str]) -> None:
        self.group, self.labels = group, labels
        self.reads = _core.Reads(described)

    def path(self, index: int) -> str:
        return steps.path_of_step(self.reads.steps, self.labels, index)

    def changes(self) -> collections.Counter[str]:
        """How often each path was the first to differ, in a call that matched no set."""
        counts: collections.Counter[str] = collections.Counter()
        for index, count in enumerate(array.array("I", self.reads.changes)):
            if count:
                counts[self.path(index)] += count
        return counts


def _signature(described: Sequence[Step]) -> list[object]:
    return [id(step.key) if step.kind is Kind.CONSTANT else step for step in described]


class GuardSet:
    def __init__(self, lookup: Lookup) -> None:
        self.id, self.group = lookup.id, lookup.group
        self.steps: _StepList | None = None
        self.digest, self.words = 0, b""
        self.has_graph = False
        self.changed_at_first: frozenset[str] = frozenset()  # The paths that its warm-up changed.
        self.lease: weakref.ref[Lease] | None = None
        # The words name objects by their addresses, which no other object may get meanwhile. So
        # the set either goes when such an object does, or keeps it alive.
        self.references: list[object] = []

    def differences(self, arguments: Sequence[Any]) -> list[str]:
        """The paths whose values are no longer those of this set."""
        now = self.steps.reads.snapshot(*arguments) if self.steps else None
        if not self.steps or not now or now[1] == self.words:
            return []
        pairs = zip(array.array("Q", self.words), array.array("Q", now[1]), strict=True)
        return [self.steps.path(index // 2) for index, (was, it) in enumerate(pairs) if was != it]


class NoGuardSetError(Exception):
    """The run can have no guard set, for this reason."""


class GuardSets:
    def __init__(
        self, cache: _core.Cache, is_mild: bool, has_key: bool, tensors_move: bool
    ) -> None:
        self._moving = MovingTensors() if tensors_move and not has_key else None
        # A program that puts a version in `key=` may count on a graph for each. Such a graph is
        # still right whenever its set matches, and it does not keep the old tensors alive.
        self._outlives_tensors = has_key and is_mild
        self._sets: dict[int, GuardSet] = {}
        self.table = _core.Guards(self._sets, is_mild)
        # A replay found that a graph break had changed these paths.
        self.stored_by_breaks: set[str] = set()
        self.is_checked = False  # Whether the cache is in check mode.
        self._cache = cache
        self._wasted: collections.Counter[int] = collections.Counter()  # The keys are groups.
        self._retired: list[int] = []  # These sets can match no more, and await their check.
        self._groups: dict[int, list[_StepList]] = {}
        self._changed_at_first: collections.Counter[tuple[int, str]] = collections.Counter()
        self._changes: collections.Counter[str] = collections.Counter()

    def find(self, lookup: Lookup) -> GuardSet | None:
        return self._sets.get(lookup.id)

    def changes(self) -> collections.Counter[str]:
        """How often each path has kept a call from being replayed."""
        with _lock:
            lists = [each for group in list(self._groups.values()) for each in group]
            return sum((each.changes() for each in lists), self._changes.copy())

    def has_changed_at_first(self, lookup: Lookup, path: str) -> bool:
        """Whether the warm-up of another set in this group changed the same thing."""
        own = self.find(lookup)
        count = self._changed_at_first[lookup.group, path]
        return count > bool(own and path in own.changed_at_first)

    def note_addresses(self, lookup: Lookup, tree: Tree, on_host: bool) -> None:
        """Comes after a warm-up, and before `add`."""
        has_changed = self.table.has_dropped or lookup.id != lookup.group
        with _lock:
            if self._moving and has_changed and not self.find(lookup):
                self._moving.note(lookup.group, tree, on_host)

    def _moving_reads(self, lookup: Lookup, tree: Tree, has_graph: bool) -> list[Read]:
        """A graph is right only for a set whose moving tensors are those of its own key."""
        among = lookup.moving if has_graph else None
        reads = self._moving.reads(lookup.group, tree, among) if self._moving else []
        if has_graph and [id(read.value) for read in reads] != list(map(id, lookup.moving)):
            raise NoGuardSetError("the function read other tensors than it did in its warm-up")
        return reads

    def add(
        self, lookup: Lookup, tree: Tree, has_graph: bool, changed: Sequence[str]
    ) -> Lease | None:
        """Gives the set of this call the reads of its run, and the values that they have now."""
        with _lock:
            while self._retired:
                if (retired := self._sets.get(self._retired.pop())) and retired.digest < 0:
                    self.remove(retired.id, forgets_graphs=True)
            guards = self.find(lookup) or GuardSet(lookup)
            if changed and not guards.steps and self._has_match(lookup):
                return None  # The warm-up has brought back a state that is known.
            lease = (guards.lease and guards.lease()) or Lease()
            if guards.has_graph and has_graph and guards.steps:
                # Other graphs depend on what the set checks now, so it may only check more.
                for path in guards.differences(lookup.arguments):
                    raise NoGuardSetError(f"{path} changed while the function was being captured")
                tree.repeat(guards.steps.reads.steps, guards.steps.labels)
            if has_graph or not guards.has_graph:
                moving = self._moving_reads(lookup, tree, has_graph)
                self._fill(guards, lookup, tree, frozenset(changed), moving)
                guards.has_graph = has_graph
            release = _callback(_on_release, weakref.ref(self), guards.id)
            guards.lease = weakref.ref(lease, release)
            return lease

    def _has_match(self, lookup: Lookup) -> bool:
        for each in list(self._groups.get(lookup.group, ())):
            snapshot = each.reads.snapshot(*lookup.arguments)
            if snapshot and each.reads.has_set(snapshot[0]):
                return True
        return False

    def _fill(
        self,
        guards: GuardSet,
        lookup: Lookup,
        tree: Tree,
        changed: frozenset[str],
        moving: list[Read],
    ) -> None:
        described, places = steps.flatten(tree.reads, moving)
        labels = {place: read.label for read, place in places.items() if read.label is not None}
        known = list(self._groups.get(lookup.group, ()))
        signature = _signature(described) if known else None
        alike = [each for each in known if _signature(each.reads.steps) == signature]
        for step_list in (*alike, None):
            if step_list is None and len(known) >= _MAX_LISTS:
                raise NoGuardSetError(f"the function reads in over {_MAX_LISTS} different ways")
            step_list = step_list or _StepList(lookup.group, described, labels)
            snapshot = step_list.reads.snapshot(*lookup.arguments)
            if snapshot is None:
                raise NoGuardSetError("other threads kept the function's guards from being read")
            is_same = step_list is guards.steps and snapshot[0] == guards.digest
            if is_same or not step_list.reads.has_set(snapshot[0]):
                break
        assert step_list and snapshot
        # A warm-up that has set something up may have replaced the objects that it first read.
        guards.references = [] if changed else self._references(guards.id, tree, places, moving)
        self._count_changed(guards, changed)
        if is_same:
            return
        # The id is never without steps, or another thread could replay its graphs unguarded.
        self._sets[guards.id] = guards
        step_list.reads.add_set(snapshot[0], guards.id, snapshot[1])
        if step_list not in self._groups.setdefault(lookup.group, []):
            self._groups[lookup.group].append(step_list)
            self.table.insert(step_list.reads, lookup.group)
        old = guards.steps, guards.digest
        guards.steps, (guards.digest, guards.words) = step_list, snapshot
        self._leave(*old)

    def _count_changed(self, guards: GuardSet, changed: frozenset[str]) -> None:
        old, guards.changed_at_first = guards.changed_at_first, changed
        self._changed_at_first.update((guards.group, path) for path in changed)
        for place in ((guards.group, path) for path in old):
            self._changed_at_first[place] -= 1
            if not self._changed_at_first[place]:
                del self._changed_at_first[place]

    def _references(
        self, identity: int, tree: Tree, places: dict[Read, int], moving: list[Read]
    ) -> list[object]:
        references: dict[int, object] = {}
        owner = weakref.ref(self)

        def watch(value: object, read: Read) -> None:
            is_by_value = type(value) in values.ATOMS and type(value) is not int
            if id(value) not in references and not is_by_value and read in places:
                try:
                    forget = _callback(_on_death, owner, identity, places[read])
                    references[id(value)] = weakref.ref(value, forget)
                except TypeError:
                    references[id(value)] = value

        for read, tensor in () if self._outlives_tensors else tree.tensors:
            if read not in moving:
                watch(adapter_of(tensor).owner(tensor), read)
        for read in places:
            if read.kind is Kind.ATTRIBUTES and read.holder:
                references[id(type(read.holder.value))] = type(read.holder.value)
            elif read.mode is Mode.BY_TYPE:
                references[id(type(read.value))] = type(read.value)
            elif (read.mode is Mode.BY_VALUE and read.kind < Kind.ALIAS) or (
                read.kind is Kind.CALL and values.category(read.value) is not values.Category.TENSOR
            ):
                watch(read.value, read)
        return list(references.values())

    def _leave(self, step_list: _StepList | None, digest: int) -> None:
        if step_list and not step_list.reads.remove_set(digest):
            self.table.remove(step_list.reads)
            self._groups[step_list.group].remove(step_list)
            if not self._groups[step_list.group]:
                del self._groups[step_list.group]
            self._changes += step_list.changes()

    def drop(self, identity: int, path: str) -> None:
        """Removes a set and its graphs, because the value at `path` has died or is wrong."""
        with _lock:
            self.table.has_dropped = True
            self._changes[path] += 1
            if guards := self._sets.get(identity):
                self._count_waste(guards, path)
            self.remove(identity, forgets_graphs=True)

    def _count_waste(self, guards: GuardSet, path: str) -> None:
        """The cache forgets a key with its set, so it cannot learn that watching it is in vain."""
        wasted = self._wasted.pop(guards.group, 0) + 1
        if len(self._wasted) == _MAX_GROUPS:
            self._wasted.clear()
        if not guards.has_graph:
            self._wasted[guards.group] = wasted
        if not guards.has_graph and wasted >= _WASTED_WARM_UPS:
            calls = 4 ** min(wasted - _WASTED_WARM_UPS + 1, _MAX_PAUSES)
            text = f"the function reads {path}, which is a new object in each call"
            self.table.pause(guards.group, calls, Reason.ARGUMENTS_CHANGE, text)

    def retire(self, guards: GuardSet) -> None:
        """Keeps a set from matching. Its graphs stay until the next run has been compared."""
        assert guards.steps
        digest, guards.digest, guards.references = guards.digest, -1 - guards.id, []
        guards.steps.reads.add_set(guards.digest, guards.id, guards.words)
        guards.steps.reads.remove_set(digest)
        self._retired.append(guards.id)

    def remove(self, identity: int, forgets_graphs: bool) -> None:
        with _lock:
            guards = self._sets.get(identity)
            if guards and forgets_graphs:
                self._cache.forget_id(identity)
            if guards and self._sets.pop(identity, None):
                step_list, guards.steps = guards.steps, None
                guards.references, guards.lease, guards.has_graph = [], None, False
                self._count_changed(guards, frozenset())
                self._leave(step_list, guards.digest)


def _callback(function: Callable[..., None], *arguments: object) -> Callable[[object], None]:
    """For a weak reference, whose object may outlive this module's globals at exit."""
    is_finalizing = sys.is_finalizing
    return lambda reference: None if is_finalizing() else function(*arguments, reference)


def _on_release(owner: weakref.ref[GuardSets], identity: int, lease: object) -> None:
    with _lock:
        sets = owner()
        guards = sets.table.sets.get(identity) if sets else None
        if sets and guards and guards.lease is lease:
            sets.remove(identity, forgets_graphs=False)


def _on_death(owner: weakref.ref[GuardSets], identity: int, step: int, _: object) -> None:
    with _lock:
        sets = owner()
        guards = sets.table.sets.get(identity) if sets else None
        if not (sets and guards and guards.steps and guards.references):
            return
        if sets.is_checked and guards.has_graph:
            sets.retire(guards)
        else:
            is_current = step < len(guards.steps.reads.steps)
            sets.drop(identity, guards.steps.path(step) if is_current else "a guarded object")
