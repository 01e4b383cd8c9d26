"""Follows one watched run, and decides what its reads and writes mean for a replay."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import types
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from .. import _core, _log
from .._adapters.lookup import memory_of
from .._adapters.protocol import Run
from .._reasons import Reason
from .bodies import record_body
from .guards import libraries, values
from .guards.classes import is_a
from .guards.listener import Listener
from .guards.mentions import Mentions
from .guards.sets import GuardSets, Lease, Lookup, NoGuardSetError
from .guards.steps import Kind, Read
from .guards.tree import Tree
from .guards.writes import Change
from .host_code import HostCode
from .pins import Pins
from .results import Arguments

_OF_CONTENTS = (
    Kind.ATTRIBUTES,
    Kind.SLOT,
    Kind.ITEM,
    Kind.ITEM_AT,
    Kind.KEYS,
    Kind.INDEX,
    Kind.LENGTH,
)


class Objection(NamedTuple):
    reason: Reason
    text: str
    place: str | None = None
    is_new: bool = True  # Release 0.1.0 did not see it, so by default a strict call does not raise.


@dataclasses.dataclass
class StateNotes:
    has_changed: bool = False  # Whether the run changed anything that it read.
    lease: Lease | None = None


def _is_in_given_object(read: Read) -> bool:
    """Whether release 0.1.0 saw changes here: in the plain objects under an argument or `self`."""
    root, *rest = read.chain()
    return (root.kind is Kind.ARGUMENT or root.label == "self") and all(
        each.kind in _OF_CONTENTS and each.holder and _is_plain_object(each.holder.value)
        for each in rest
    )


def _is_plain_object(value: object) -> bool:
    cls = type(value)
    if issubclass(cls, (dict, *values.SEQUENCES)) or cls.__name__.endswith("Namespace"):
        return True
    is_object = values.category_of(cls) is values.Category.OBJECT
    is_standard = libraries.is_standard(str(cls.__module__).partition(".")[0])
    return is_object and not is_standard and not issubclass(cls, (type, types.ModuleType))


def _change_objection(change: Change, after_break: bool) -> Objection:
    is_own = bool(change.where) or not after_break
    who = "the function" if is_own else "a graph break"
    return Objection(
        Reason.STATE_CHANGED,
        f"{who} changed {change}, and a replay would not"
        if is_own
        else f"a graph break changed {change}, which the function reads",
        change.where,
        not (is_own and _is_in_given_object(change.read)),
    )


class Recheck:
    """Finds, after a graph break of a replay, that the break changed what the function reads next.

    The rest of the graph cannot be turned back into Python, so that one call may be wrong.
    """

    def __init__(self, sets: GuardSets, warn: Callable[[Reason, str], None]) -> None:
        self._sets, self._warn = weakref.ref(sets), weakref.WeakMethod(warn)
        self.last_reads: dict[str, int] = {}  # For each path, how many breaks came before.

    def __call__(self, breaks: int) -> None:
        if not self.last_reads or _core._guards_hold():
            return
        sets, warn, lookup = self._sets(), self._warn(), Lookup(*_core._guard_lookup())
        guards = sets.find(lookup) if sets else None
        for path in guards.differences(lookup.arguments) if guards else ():
            if sets and warn and self.last_reads.get(path, 0) >= breaks:
                sets.stored_by_breaks.add(path)
                sets.drop(lookup.id, path)
                warn(
                    Reason.GRAPH_BREAK,
                    f"a graph break changed {path} during a replay, and the function reads that "
                    "afterwards, so this call may be wrong. Later calls run eagerly",
                )
                return


class State:
    """`sets` is None for a function that has no guards."""

    def __init__(
        self,
        run: Run,
        sets: GuardSets | None,
        arguments: Arguments,
        argument_names: dict[int, str],
        warn: Callable[[Reason, str], None],
    ) -> None:
        self._run, self._capture, self._sets = run, run.capture, sets
        self._lookup = Lookup(*_core._guard_lookup()) if sets else None
        self._is_mild = run.options.guards is not True
        self._tree = Tree(functools.partial(_declare, run, self._lookup))
        host_code = HostCode(run.capture, self._tree, argument_names, self._is_mild)
        self.pins = Pins(run.capture, self._tree, arguments)
        self._listener = Listener(self._tree, host_code, self.pins)
        self._objection: Objection | None = None  # It was found while the function ran.
        self._breaks: list[tuple[str, Mentions]] = []
        self._changes: list[Change] = []
        self._must_put_back = not run.capture.running
        self._is_interrupted = False
        self.recheck = Recheck(sets, warn) if sets and run.capture.recording else None
        run.changes_state = run.last_notes.of(StateNotes).has_changed
        if run.changes_state and sets:
            run.capture.follow_set_up()

    def follow(
        self, call: Callable[[], Any], function: object, arguments: Sequence[tuple[str, object]]
    ) -> Any:
        """Runs `call`, which calls `function` with these arguments."""
        is_object = values.category(function) is values.Category.OBJECT
        self.pins.follow(value for _, value in arguments)
        self._listener.prepare(function, "self" if is_object else "the function", arguments)
        try:
            return self._listener.run(call)
        except BaseException as error:
            self._is_interrupted = not is_a(error, Exception)
            raise
        finally:
            _log_native_calls(self._listener.natives)

    def found(self, value: object) -> bool:
        """Whether the run found `value` outside itself. Otherwise it has made it."""
        return id(value) in self._tree.known

    def pin_key(self, implicit: Sequence[object]) -> None:
        """A tensor that `key=` gave may stand for anything, so it does not move."""
        moving = set(map(id, self._lookup.moving if self._lookup else ()))
        for leaf in implicit:
            if id(leaf) not in moving:
                self.pins.tensor(leaf)

    def holders_of_moving_tensors(self) -> set[int]:
        """The ids of plain objects that bring a new tensor to each call, and so may be new too.

        A graph need not keep one alive. If another gets its address, the guards check all of it.
        """
        moving = set(map(id, self._lookup.moving if self._lookup else ()))
        roots = (read.chain()[0] for read, each in self._tree.tensors if id(each) in moving)
        return {id(root.value) for root in roots if _is_plain_object(root.value)}

    def run_break(
        self, name: str, function: object, arguments: Sequence[object], run: Callable[[], Any]
    ) -> Any:
        """Runs a graph break. It runs on every call, so what it reads needs no guard."""

        def unfollowed() -> Any:
            # The break would see this change in the capture, and not in a replay.
            self._objection = self._objection or self._to_changes(
                self._listener.writes.own_changes()
            )
            if self._sets:
                self._breaks.append((name, Mentions(function, arguments)))
                self._guard_identities(arguments)
            return run()

        return self._listener.unfollowed(unfollowed)

    def run_control(self, run: Callable[[], None]) -> None:
        """Runs a loop or a branch. Of that, only what goes through `run_body` is followed."""
        self._listener.run_paused(True, run)

    def run_body(self, body: Callable[[], object], repeats: bool) -> None:
        if self._capture.recording:
            record_body(self._capture, self._listener, body, repeats)
        else:
            self._listener.run_paused(False, body)

    def _guard_identities(self, arguments: Sequence[object]) -> None:
        """A replay gives a break the very lists and dicts that the capture did."""
        for value in arguments:
            read = self._tree.known.get(id(value))
            if is_a(value, tuple) or (not read and is_a(value, values.CONTAINERS)):
                self._tree.iterate(value)
                items = values.items_of(value)
                self._guard_identities([each for each in items if id(each) in self._tree.known])
            else:
                self._tree.identify(value)

    def _to_changes(self, changes: Sequence[Change]) -> Objection | None:
        """A warm-up may set up what later runs use, so only some of its changes count."""
        found = []
        for change in changes:
            objection = _change_objection(change, bool(self._tree.segment))
            repeats = not objection.is_new and (change.is_count or change.read.in_key)
            if self._sets and self._lookup:
                repeats = repeats or self._sets.has_changed_at_first(self._lookup, change.path)
            elif objection.is_new and not (self._run.has_history and change.objects()):
                continue
            if self._capture.recording or repeats:
                found.append(objection)
        return min(found, key=lambda each: each.is_new, default=None)

    def _to_hidden_state(self) -> Objection | None:
        # A warm-up may read a file or a clock to set something up.
        outside_input = self._listener.calls.outside_input if self._capture.recording else None
        # It may also start a thread for that. But in a driver's capture another thread's work
        # would run before the function's own, so there the warm-up is refused too.
        is_steady = self._capture.recording or self._capture.captured_by_driver
        other_thread = self._listener.calls.other_thread if is_steady else None
        if used := self._tree.hidden_state or outside_input or other_thread:
            text = f"the function uses {used}, and no guard can check that"
            return Objection(Reason.HIDDEN_STATE, text)
        return None

    def _to_breaks(self) -> Objection | None:
        assert self._sets
        for read in self._tree.reads if self._breaks else ():
            for name, mentions in self._breaks[: read.segment]:
                was_seen = self._sets.stored_by_breaks and read.path in self._sets.stored_by_breaks
                if was_seen or mentions.may_write(read):
                    text = (
                        f"the graph break '{name}' may change {read.path}, which is read after it"
                    )
                    return Objection(Reason.STATE_CHANGED, text)
        return None

    def _guard(self) -> Objection | None:
        """Gives the call its guard set."""
        assert self._sets and self._lookup
        self._sets.is_checked |= self._capture.will_be_checked
        changed = [change.path for change in self._changes]
        if not self._capture.recording:
            self._sets.note_addresses(self._lookup, self._tree, self._capture.on_host)
        try:
            lease = self._sets.add(self._lookup, self._tree, self._capture.recording, changed)
        except NoGuardSetError as error:
            return Objection(Reason.HIDDEN_STATE, str(error))
        self._run.notes.of(StateNotes).lease = lease
        # Another thread may have changed something between the run's read and that of the set.
        if not changed and (late := self._listener.writes.changes()):
            self._sets.drop(self._lookup.id, late[0].path)
            return Objection(Reason.STATE_CHANGED, f"another thread changed {late[0]} in the run")
        if self.recheck:
            for read in self._tree.reads:
                if read.segment:
                    last = self.recheck.last_reads
                    last[read.path] = max(read.segment, last.get(read.path, 0))
        return None

    def judge(self, result: object) -> None:
        """Refuses the run if a replay would not do what it did."""
        capture = self._capture
        if capture.refused:
            return
        self._listener.read_result(result)
        self._changes = self._listener.writes.changes()
        self._run.notes.of(StateNotes).has_changed = bool(self._changes)
        if capture.recording and not self._sets:  # With guards, any change refuses it.
            self.pins.kept(
                (change.stored() for change in self._changes), "the state that stores it"
            )
        objection = self._objection or self._to_changes(self._changes)
        if not objection and self._listener.failure:
            text = f"what the function reads could not be followed: {self._listener.failure}"
            objection = Objection(Reason.HIDDEN_STATE, text)
        if not objection and self._sets:
            objection = self._to_hidden_state() or self._to_breaks() or self._guard()
        if objection:
            # The graph would not keep these, and the function may have dropped them.
            capture.hold(
                [tensor for _, tensor in self._tree.tensors] if not capture.running else ()
            )
            capture.refuse(
                objection.reason,
                objection.text,
                place=objection.place,
                mild=objection.is_new and self._is_mild,
                after_launch=self._can_be_launched(objection),
            )

    def _can_be_launched(self, objection: Objection) -> bool:
        """Whether the recording should go on to its end, and serve this one call."""
        if self._capture.running:
            # The work is done either way, but the end may show a more basic fault.
            return self._capture.recording and objection.is_new
        if self._run.has_history:
            return False
        # A tensor that the run stores must not be in scratch memory that other graphs share. A
        # graph has memory of its own if its warm-up also changed something.
        if self._run.changes_state:
            return True
        stored = (each for change in self._changes for each in change.objects())
        return all(id(each) in self._tree.known for each in stored)

    def put_back(self) -> None:
        """Undoes the writes of a recording that will never be launched."""
        if not self._must_put_back:
            return
        writes = self._listener.writes
        if not self._sets and not self._run.has_history:
            writes.put_back(lambda each: bool(each.objects()) and _is_in_given_object(each.read))
        elif self._is_interrupted:
            # The call is not run again, so only the tensors that were never computed must go.
            writes.put_back(lambda each: bool(each.objects()))
        else:
            writes.put_back()


def _log_native_calls(names: Collection[str]) -> None:
    if names:
        with contextlib.suppress(Exception):  # A log handler cannot fail a call.
            _log.log(
                logging.DEBUG, f"a watched run called native code: {', '.join(names)}".encode()
            )


def _declare(run: Run, lookup: Lookup | None, tensor: Any) -> None:
    """Tells the capture of a tensor that the run has found outside its arguments."""
    capture, memory = run.capture, memory_of(tensor)
    if memory is None or (lookup and any(tensor is each for each in lookup.moving)):
        return
    if lookup:
        capture.guarded(memory.begin, memory.end)
        return
    capture.note_use(memory.begin, memory.end, False)
    if capture.recording and not memory.on_host and capture.must_keep(memory.begin, memory.end):
        # A launcher such as Triton's takes a tensor's address without telling us.
        with contextlib.suppress(TypeError, ValueError, BufferError, RuntimeError):
            capture.hold(_core.from_dlpack(tensor) if capture.captured_by_driver else None)
