"""Turns the instructions that the tracer reports into reads and writes."""

from __future__ import annotations

import collections
import contextlib
import functools
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

from ... import _core
from . import caller, libraries, monitoring, probes, values
from .bytecode import UnknownBytecodeError
from .calls import Calls, NativeCall, is_frameworks_operation
from .classes import is_a
from .libraries import Policy
from .steps import MISSING, Kind, Mode, Read
from .tree import MAX_READS, TooManyReadsError, Tree
from .user_code import line_of
from .writes import Writes

Frame = types.FrameType

_SUSPENDABLE = 0x20 | 0x80 | 0x200  # The flags of generators and coroutines.


class HostCode(Protocol):
    """Is told of each operation that could read or write the elements of an array."""

    def operation(self, what: str, *operands: object) -> None: ...
    def comparison(self, *operands: object) -> None: ...
    def iteration(self, value: object) -> None: ...
    def indexing(self, value: object, index: object) -> None: ...
    def attribute(self, value: object, name: str, assigns: bool) -> None: ...
    def call(self, call: NativeCall, caller: str) -> Callable[[Any], None] | None:
        """`caller` names a module. It may give a function, which is called with the result."""


class Pins(Protocol):
    """Is told of each operation that could depend on where a tensor is."""

    def attribute(self, owner: object) -> None: ...
    def call(self, call: NativeCall) -> None: ...


class Listener:
    """Each method that a probe names gets the frame, the probe's argument, and the operands."""

    def __init__(self, tree: Tree, host_code: HostCode, pins: Pins | None = None) -> None:
        self.tree, self.writes = tree, Writes(tree)
        self.calls = Calls(self, tree, self.writes)
        self.natives: dict[
            str, None
        ] = {}  # The names of the native callables that the run reached.
        self.failure: str | None = None  # Why the reads may be incomplete.
        self._host_code, self._pins = host_code, pins
        self._tracer: _core.Tracer | None = None
        self._codes: list[types.CodeType] = []  # The tracer knows them by their addresses.
        self._inner_codes: set[int] = set()
        self._own_cells: set[int] = set()
        self._awaited: dict[int, list[Callable[[Any], None]]] = {}

    def prepare(
        self, function: object, label: str, arguments: Sequence[tuple[str, object]]
    ) -> None:
        with self._within_limit():
            self.tree.add_arguments(arguments)
            self.tree.constant(function, label)
            self.calls.read_if_compiled(function, [value for _, value in arguments])

    def read_result(self, result: object) -> None:
        """A replay makes its result from the parts that this one has."""
        with self._within_limit():
            self.tree.consume_result(result)

    @contextlib.contextmanager
    def _within_limit(self) -> Iterator[None]:
        try:
            yield
        except TooManyReadsError as error:
            self.failed(error)

    def run(self, function: Callable[[], Any]) -> Any:
        tracer = self._tracer = _core.Tracer(self, self.tree.known)
        is_registered = False
        try:
            with monitoring.tool.registered() as is_registered:
                return tracer.run(function)
        finally:
            self._tracer = None
            if not (is_registered and tracer.complete):
                self.failure = self.failure or (
                    "a debugger, a greenlet, deep recursion or a new Python got in the way"
                )
            for frame in list(self._awaited):
                self._resolve(frame, MISSING)

    def unfollowed(self, function: Callable[[], Any]) -> Any:
        """Runs a graph break. What is read after it is read in the next segment."""
        assert self._tracer
        self._tracer.paused = True
        try:
            return function()
        finally:
            self.tree.segment += 1
            self._tracer.report_again()
            self._tracer.paused = False

    def run_paused(self, is_paused: bool, function: Callable[[], object]) -> None:
        """Runs code that is not to be followed, or a part of such code that is."""
        assert self._tracer
        was_paused, self._tracer.paused = self._tracer.paused, is_paused
        try:
            caller.call(function)
        finally:
            self._tracer.paused = was_paused

    @property
    def is_following(self) -> bool:
        return bool(self._tracer and self._tracer.complete and not self.failure)

    def run_with(self, other: Listener, function: Callable[[], object]) -> None:
        """Runs a part of the function, which another listener follows too."""
        assert self._tracer
        other._tracer = _core.Tracer(other, other.tree.known)
        try:
            self._tracer.run_with(other._tracer, functools.partial(caller.call, function))
        finally:
            other._tracer = None

    def failed(self, error: BaseException) -> None:
        """An error in the listener is the function's own, if a signal handler raised it."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if not is_a(error, Exception) or any(
            libraries.is_users_own(frame.f_globals) for frame in frames
        ):
            raise error
        is_large = is_a(error, TooManyReadsError)
        self.failure = self.failure or (
            f"it reads over {MAX_READS} things" if is_large else repr(error)
        )
        if is_large and self._tracer:
            self._tracer.paused = True

    def enter(self, frame: Frame, function: object) -> probes.Table | Literal[False] | None:
        """Comes the first time that the run reaches each code object."""
        code, policy = frame.f_code, libraries.of_globals(frame.f_globals)
        self._codes.append(code)
        if not libraries.is_followed(policy):
            return False if policy is Policy.HIDDEN and not code.co_flags & _SUSPENDABLE else None
        try:
            table = probes.table_for(code)
        except UnknownBytecodeError:
            self.failure = self.failure or f"the bytecode of {code.co_name} is not the compiler's"
            return None
        monitoring.tool.follow(code)
        self._inner_codes.update(id(each) for each in code.co_consts if type(each) is type(code))
        if policy is Policy.USER and id(code) not in self._inner_codes:
            self._find_function(frame, function)
        return table

    def _find_function(self, frame: Frame, function: object) -> None:
        """The interpreter, or a framework, may have called a function that no read led to."""
        code, name = frame.f_code, frame.f_code.co_name
        if id(code) not in self.tree.functions and code.co_argcount and name.startswith("__"):
            self.tree.class_attribute(type(frame.f_locals.get(code.co_varnames[0])), name)
        function = function or frame.f_globals.get(name)
        if id(code) not in self.tree.functions and type(function) is types.FunctionType:
            self.tree.constant(function, name)

    def _global(self, frame: Frame, name: str) -> Read | None:
        if libraries.of_globals(frame.f_globals) is not Policy.USER:
            return None
        return self.tree.item(self.tree.constant(frame.f_globals, ""), name)

    def read_global(self, frame: Frame, name: str) -> None:
        read = self._global(frame, name)
        if read and read.value is MISSING:
            self.tree.item(self.tree.constant(frame.f_builtins, ""), name)

    def write_global(self, frame: Frame, name: str) -> None:
        if place := self._global(frame, name):
            self.writes.store(place, line_of(frame))

    def share_cells(self, _frame: Frame, _: None, *cells: object) -> None:
        # No object from before the run can have the address of one that the run made.
        self._own_cells.update(map(id, cells))

    def read_cell(self, frame: Frame, name: str, cell: object) -> Read | None:
        if id(cell) in self._own_cells or name == "__class__":
            return None
        if libraries.of_globals(frame.f_globals) is not Policy.USER:
            # A library's decorator has the user's function in one cell, and its caches in others.
            contents = _core._read(Kind.CELL, Mode.UNCHECKED, cell, None)[0]
            if id(cell) not in self.tree.cells or is_a(contents, (dict, list, set)):
                return None
        return self.tree.cell(cell, name)

    def write_cell(self, frame: Frame, name: str, cell: object) -> None:
        if place := self.read_cell(frame, name, cell):
            self.writes.store(place, line_of(frame))

    def attribute(
        self, frame: Frame, owner: object, name: str, assigns: bool = False
    ) -> Read | None:
        # An import statement finds a module without a read that we see.
        if issubclass(type(owner), types.ModuleType) and libraries.is_users_own(frame.f_globals):
            self.tree.constant(owner, str(values.attributes_of(owner).get("__name__")))
        return self.tree.attribute(owner, name, assigns)

    def read_attribute(self, frame: Frame, name: str, owner: object) -> None:
        self.attribute(frame, owner, name)

    def write_attribute(self, frame: Frame, name: str, owner: object) -> None:
        if place := self.attribute(frame, owner, name, assigns=True):
            self.writes.store(place, line_of(frame))

    def expose(self, _frame: Frame, use: tuple[str, bool], owner: object) -> None:
        self._host_code.attribute(owner, *use)

    def locate(self, _frame: Frame, _: None, owner: object) -> None:
        if self._pins:
            self._pins.attribute(owner)

    def read_inherited(self, _frame: Frame, name: str, after: type, instance: object) -> None:
        self.tree.inherited(after, instance, name)

    def read_item(self, frame: Frame, _: None, container: object, key: object) -> None:
        if holder := self.tree.known.get(id(container)):
            read = self.tree.item(holder, key)
            if read and read.value is MISSING and is_a(container, collections.defaultdict):
                self.writes.rearrange(holder, line_of(frame))  # It is about to add the key.
        if type(container) is not dict or type(key) is not str:
            self.tree.consume_key(key)
            self._host_code.indexing(container, key)

    def write_item(self, frame: Frame, _: None, container: object, key: object) -> None:
        if holder := self.tree.known.get(id(container)):
            self.writes.store_item(holder, key, line_of(frame))
        self.tree.consume_key(key)
        if values.category(container) is values.Category.TENSOR:
            self._host_code.operation("assignment", container, key)

    def assign_item(self, frame: Frame, _: None, value: object, *place: object) -> None:
        if values.category(place[0]) is values.Category.TENSOR:
            self.tree.consume(value)
            self._host_code.operation("assignment", place[0], value)
        elif len(place) > 2 or type(place[1]) is slice:
            self.iterate(frame, None, value)
        key = slice(*place[1:]) if len(place) > 2 else place[1]
        self.write_item(frame, None, place[0], key)

    def read_slice(self, frame: Frame, _: None, container: object, *ends: object) -> None:
        self.read_item(frame, None, container, slice(*ends))

    def search(self, _frame: Frame, _: None, item: object, container: object) -> None:
        if holder := self.tree.known.get(id(container)):
            self.tree.has(holder, item)
        elif is_a(container, values.SEQUENCES) and is_a(item, values.CONTAINERS):
            self.tree.consume(container)
        if type(container) is dict and type(item) is str:
            return
        self.tree.consume_key(item)
        self._host_code.operation("`in`", container)
        if is_a(container, values.SEQUENCES):
            self._host_code.comparison([item])

    def test(self, _frame: Frame, _: None, value: object) -> None:
        if read := self.tree.known.get(id(value)):
            self.tree.size(read, Kind.TRUTH)
        if not is_a(value, values.CONTAINERS):
            self._host_code.operation("bool()", value)

    def iterate(self, _frame: Frame, _: None, value: object) -> None:
        self.tree.iterate(value)
        self._host_code.iteration(value)

    def match_class(self, _frame: Frame, _: None, subject: object, *_pattern: object) -> None:
        self.tree.consume(subject, with_attributes=True)

    def operate(self, _frame: Frame, _: None, *operands: object) -> None:
        self.tree.consume(*operands)
        self._host_code.operation("an operator", *operands)

    def compare(self, _frame: Frame, _: None, *operands: object) -> None:
        self.tree.consume(*operands)
        self._host_code.comparison(*operands)

    def identify(self, _frame: Frame, _: None, *operands: object) -> None:
        if all(id(each) in self.tree.known for each in operands):
            for each in operands:
                self.tree.identify(each)

    def hand_over(self, _frame: Frame, _: None, value: object) -> None:
        """A generator's items may go to native code, as in `max(row for row in rows)`."""
        if is_a(value, (list, set)):
            self.tree.consume(value)

    def update(self, frame: Frame, _: None, target: object, operand: object) -> None:
        if is_a(target, (list, dict, set, collections.deque)):
            if holder := self.tree.known.get(id(target)):
                self.writes.rearrange(holder, line_of(frame), type(operand) is not int)
            self.iterate(frame, None, operand)
        else:
            self.operate(frame, None, target, operand)

    def call(self, frame: Frame, _: None, callee: object, *args: object) -> None:
        call = self.calls.native(callee, args)
        if call is None:
            return
        if self._awaited:
            self._resolve(id(frame), MISSING)  # The last call of this frame may have raised.
        self.natives[f"{call.module}.{call.name}"] = None
        if is_frameworks_operation(call):
            return
        if self._pins:
            self._pins.call(call)
        self.calls.read(frame, call)
        if then := self._host_code.call(call, str(frame.f_globals.get("__name__"))):
            self.after_call(frame, then)

    def call_unpacked(self, frame: Frame, _: None, callee: object, *packed: Any) -> None:
        args: list[object] = []
        for each in packed:
            if type(each) not in (tuple, dict) or id(each) in self.tree.known:
                self.iterate(frame, None, each)
            if is_a(each, dict):
                args += dict.values(each)
            else:
                args += values.items_of(each) if is_a(each, values.CONTAINERS) else [each]
        self.call(frame, None, callee, *args)

    def after_call(self, frame: Frame, then: Callable[[Any], None]) -> None:
        assert self._tracer
        self._awaited.setdefault(id(frame), []).append(then)
        self._tracer.awaiting = True

    def returned(self, frame: Frame, _: None, result: object) -> None:
        self._resolve(id(frame), result)

    def _resolve(self, frame: int, result: object) -> None:
        for then in self._awaited.pop(frame, ()):
            then(result)
        if self._tracer:
            self._tracer.awaiting = bool(self._awaited)
