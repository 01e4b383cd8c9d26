"""Builds the tree of what one run reads outside itself.

An object is known once the run has read it from an argument, a global, a closure's cell or another
known object. Whatever is not known was made by the run, and needs no guard.
"""

from __future__ import annotations

import collections
import functools
import gc
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ... import _core
from ..._adapters.lookup import adapter_of, memory_of
from .. import key_rules, trees
from ..method import GraphedMethod
from . import libraries, values
from .classes import is_a
from .libraries import Policy
from .steps import CODE, DEFAULTS, KEYWORD_DEFAULTS, MISSING, Kind, Mode, Read, Step
from .values import ATOMS, CONTAINERS, SEQUENCES, SETS, VIEWS, Category, class_attribute

MAX_READS = 1 << 18
_SMALL = 256

_NO_VALUE = frozenset({Kind.HAS, Kind.KEYS, Kind.LENGTH, Kind.TRUTH, Kind.LAYOUT})
_OF_CONTENTS = frozenset(range(Kind.ITEM, Kind.TRUTH + 1))


def _bytes_of(value: Any) -> bytes:
    return bytes(memoryview(value))


def _members_of(members: Iterable[object]) -> tuple[object, ...]:
    return tuple(values.items_of(members))


def _order_of(ordered: Any) -> tuple[object, ...]:
    """An OrderedDict keeps an order of its own, beside that of the dict which it is."""
    return tuple(collections.OrderedDict.keys(ordered))


def _through_descriptor(descriptor: Any, holder: object, _name: str) -> object:
    return descriptor.__get__(holder, type(holder))


@functools.lru_cache(maxsize=1024)
def _getter(descriptor: Any) -> Callable[[object, str], object]:
    """The same function for each run, so that their steps compare equal."""
    return functools.partial(_through_descriptor, descriptor)


class TooManyReadsError(Exception):
    pass


class Tree:
    def __init__(self, on_tensor: Callable[[Any], None]) -> None:
        self.reads: list[Read] = []
        self.known: dict[int, Read] = {}  # The first read of each object, by its id.
        self.cells: dict[int, tuple[Read, int]] = {}  # A known function, and its cell's index.
        self.functions: set[int] = set()  # The ids of the known functions' code objects.
        self.tensors: list[tuple[Read, Any]] = []
        self.segment = 0
        self.hidden_state: str | None = None  # The first that was used, in words.
        self._on_tensor = on_tensor
        self._arguments: list[Read] = []
        self._whole: dict[Read, list[Read]] = {}
        self._class_attributes: dict[tuple[type, str], tuple[Any, Read | None]] = {}

    def __del__(self) -> None:
        # Reads and their holders refer to each other, and must not pin values until a collection.
        for read in self.reads:
            read.children.clear()

    def add_arguments(self, arguments: Iterable[tuple[str, object]]) -> None:
        for index, (name, value) in enumerate(arguments):
            read = Read(Kind.ARGUMENT, None, index, value)
            read.label, read.in_key = name, True
            self._arguments.append(read)
            self._add(read)

    def constant(self, value: object, label: str) -> Read:
        """Makes known an object that no read leads to. The guards then keep it alive."""
        if id(value) in self.known:
            return self.known[id(value)]
        read = Read(Kind.CONSTANT, None, value, value)
        read.label = label
        return self._add(read)

    def read(self, holder: Read, kind: Kind, key: Any = None, label: str | None = None) -> Read:
        read = holder.children.get((kind, key))
        if read is None:
            value, first, second = _core._read(kind, Mode.BY_VALUE, holder.value, key)
            read = holder.children[kind, key] = Read(kind, holder, key, value)
            read.words, read.label = (first, second), label
            read.in_key = holder.in_key and self._is_in_key(holder, kind, key)
            if not read.in_key:
                read.mode = Mode.BY_VALUE
            self._add(read)
        read.segment = self.segment
        return read

    def _is_in_key(self, holder: Read, kind: Kind, key: Any) -> bool:
        if kind is Kind.ATTRIBUTES:
            return bool(key_rules.keyed_attributes(type(holder.value)))
        if holder.kind is Kind.ATTRIBUTES and holder.holder:
            return kind is Kind.ITEM and key in key_rules.keyed_attributes(
                type(holder.holder.value)
            )
        if kind is Kind.SLOT:
            keyed = key_rules.keyed_attributes(type(holder.value))
            return is_a(keyed, tuple) and key.__name__ in keyed
        return kind in _OF_CONTENTS or kind is Kind.LAYOUT

    def _add(self, read: Read) -> Read:
        if len(self.reads) == MAX_READS:
            raise TooManyReadsError
        self.reads.append(read)
        value = read.value
        if value is MISSING or type(value) in ATOMS or read.kind in _NO_VALUE:
            return read
        category = values.category_of(type(value))
        if read.kind is Kind.CALL:
            self._add_result(read, category)
            return read
        by_parts = category in (Category.CONTAINER, Category.WRAPPER) or (
            category is Category.BYTES and values.is_immutable(type(value))
        )
        first = self.known.setdefault(id(value), read)
        # An argument that is also found elsewhere may be another tensor in the next call.
        if category is Category.TENSOR and not read.in_key:
            by_parts = self._add_layout(read)
        by_parts &= read.kind is not Kind.KEY_AT
        if by_parts and read.mode is Mode.BY_VALUE:
            read.mode = Mode.BY_TYPE
        if first is read:
            self._add_parts(read, category)
        elif by_parts or read.in_key or first.in_key or read.kind is Kind.ATTRIBUTES:
            # What is read of this object from now on is checked only through `first`.
            alias = read.children[Kind.ALIAS, first] = Read(Kind.ALIAS, read, first, None)
            alias.mode, alias.in_key = Mode.BY_VALUE, read.in_key and first.in_key
            self.reads.append(alias)
        return read

    def _add_result(self, read: Read, category: Category) -> None:
        """No step can follow a call, so its result is checked whole, and is then a constant."""
        if category is Category.TENSOR:
            self._add_tensor(read, read.value)
        elif not is_a(read.value, tuple):
            self.constant(read.value, read.path)
        elif read.key[0] is _members_of:
            for member in read.value:
                if type(member) not in ATOMS:
                    self.constant(member, f"a member of {read.path}")

    def _add_tensor(self, read: Read, tensor: object) -> None:
        self.tensors.append((read, tensor))
        self._on_tensor(tensor)

    def _add_layout(self, read: Read) -> bool:
        """False if the value is no tensor that can be described, so that its identity must do."""
        value, adapter = read.value, adapter_of(read.value)
        if memory_of(value) is None:
            return False
        layout = None if adapter.has_own_keys else self.read(read, Kind.LAYOUT)
        if layout:
            layout.is_layout = True
        if not (layout and layout.words[0]):
            self.read(read, Kind.CALL, (adapter.fingerprint,)).is_layout = True
        self._add_tensor(read, value)
        for name in adapter.attributes_that_matter():
            self.read(read, Kind.CALL, (getattr, name))
        if adapter.identity_matters(value):
            self.read(read, Kind.CALL, (id,))
        return True

    def _add_parts(self, read: Read, category: Category) -> None:
        """Reads what the interpreter takes from an object without an instruction that shows it."""
        value = read.value
        if category is Category.FUNCTION:
            self._add_function(read)
        elif category is Category.WRAPPER:
            for name in values.WRAPPED_PARTS[type(value)]:
                part = self._fixed_part(read, Kind.SLOT, class_attribute(type(value), name))
                if name in ("args", "keywords"):
                    self.whole(part)
        elif is_a(value, (tuple, frozenset)) and not read.in_key:
            # It can be hashed, and so be used in ways that no instruction shows.
            if len(values.items_of(value)) <= _SMALL:
                self.whole(read)
            else:
                self.identify(value)
        elif category is Category.BYTES and not read.in_key:
            to_bytes = class_attribute(type(value), "tobytes")
            is_native = type(to_bytes) is types.MethodDescriptorType
            self.read(read, Kind.CALL, (to_bytes if is_native else _bytes_of,))
        elif category is Category.BUILT_IN:
            receiver = value.__self__
            if type(receiver) not in ATOMS and not is_a(receiver, (type, types.ModuleType)):
                self.constant(receiver, f"{read.path}.__self__")
        elif is_a(value, _core.Dispatcher):
            self.attribute(value, "__wrapped__")
        elif type(value) is GraphedMethod:
            self.attribute(value, "__func__")
            self.attribute(value, "__self__")

    def _fixed_part(self, holder: Read, kind: Kind, key: Any) -> Read:
        """A part that cannot be replaced needs no step, if its holder is a constant."""
        if holder.kind is not Kind.CONSTANT:
            return self.read(holder, kind, key)
        value = _core._read(kind, Mode.UNCHECKED, holder.value, key)[0]
        is_self = kind is Kind.SLOT and key.__name__ == "__self__"
        return self.constant(value, "self" if is_self else holder.path)

    def _add_function(self, read: Read) -> None:
        function = read.value
        if not libraries.is_followed(libraries.of_globals(function.__globals__)):
            if "__wrapped__" in vars(function):
                self.attribute(function, "__wrapped__")
            return
        self.functions.add(id(function.__code__))
        self.read(read, Kind.FUNCTION_PART, CODE)
        if function.__defaults__:
            self.whole(self.read(read, Kind.FUNCTION_PART, DEFAULTS))
        if function.__kwdefaults__:
            self.whole(self.read(read, Kind.FUNCTION_PART, KEYWORD_DEFAULTS))
        for index, cell in enumerate(function.__closure__ or ()):
            self.cells.setdefault(id(cell), (read, index))

    def cell(self, cell: object, name: str) -> Read:
        if id(cell) in self.cells:
            function, index = self.cells[id(cell)]
            holder = self._fixed_part(function, Kind.FUNCTION_PART, index)
        else:
            holder = self.constant(cell, name)
        return self.read(self.first(holder), Kind.CELL, label=name)

    def first(self, read: Read) -> Read:
        """The read through which the parts of this one's value are checked."""
        return self.known.get(id(read.value), read)

    def class_attribute(self, cls: type, name: str) -> tuple[Any, Read | None]:
        """What a class has under `name`, and the read that guards it, unless it is a library's."""
        found = self._class_attributes.get((cls, name))
        if found is None:
            read = None
            if not values.is_immutable(cls):
                owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
                is_users = libraries.of_class(cls) is Policy.USER
                if is_users and libraries.is_followed(libraries.of_class(owner)):
                    read = self.read(self.constant(cls, cls.__name__), Kind.CLASS_ATTRIBUTE, name)
            found = self._class_attributes[cls, name] = class_attribute(cls, name), read
        if found[1]:
            found[1].segment = self.segment
        return found

    def inherited(self, after: type, instance: object, name: str) -> None:
        """Reads `super(after, instance).name`."""
        bases = (instance if is_a(instance, type) else type(instance)).__mro__
        for base in bases[bases.index(after) + 1 :] if after in bases else ():
            self.class_attribute(base, name)
            if name in vars(base):
                break

    def attribute(self, owner: Any, name: str, assigns: bool = False) -> Read | None:
        """Reads `owner.name`, and gives the place that an assignment to it would change."""
        cls = type(owner)
        if cls is super:
            self.inherited(owner.__thisclass__, owner.__self__, name)
            return None
        found, _ = self.class_attribute(cls, name)
        if issubclass(cls, type):
            return self.class_attribute(owner, name)[1]
        holder = self.known.get(id(owner))
        if holder is None:
            return None
        if name == "__dict__":
            self._attributes(holder)
            return None
        if values.category_of(cls) is Category.TENSOR:
            adapter = adapter_of(owner)
            if name in adapter.changing_attributes:
                if adapter.takes_over(owner, name, assigns):
                    return None
                return self.read(holder, Kind.CALL, (getattr, name))
            if assigns and holder.in_key:
                self.read(holder, Kind.LAYOUT)  # It is unchecked, but shows if the run changes it.
            if (found is not MISSING and not assigns) or name in adapter.bookkeeping:
                return None
        elif found is not MISSING and class_attribute(type(found), "__set__") is not MISSING:
            return self._through(holder, found, name)
        elif values.keeps_attributes_elsewhere(cls):
            return self._by_calling(holder, (getattr, name))
        attributes = self._attributes(holder)
        return self.item(attributes, name) if attributes else None

    def _attributes(self, holder: Read) -> Read | None:
        read = self.read(holder, Kind.ATTRIBUTES)
        return None if read.value is MISSING else self.first(read)

    def _through(self, holder: Read, descriptor: Any, name: str) -> Read | None:
        """Reads an attribute that a descriptor keeps. One written in Python is followed instead."""
        cls = type(holder.value)
        if name == "contents" and values.is_pointer(cls):
            self.note_hidden_state(f"{holder.path}, which points into other memory")
        if is_a(holder.value, tuple):
            self.whole(holder)
            return None
        if type(descriptor) is types.MemberDescriptorType:
            try:
                return self.read(holder, Kind.SLOT, descriptor)
            except TypeError:  # The slot holds a C number, and not an object.
                pass
        getter = descriptor.fget if is_a(descriptor, property) else None
        getter = getter or class_attribute(type(descriptor), "__get__")
        if type(getter) is types.FunctionType or libraries.of_class(cls) is not Policy.USER:
            return None
        if name == "__class__" or values.category(holder.value) is Category.BYTES:
            return None
        return self._by_calling(holder, (_getter(descriptor), name))

    def _by_calling(self, holder: Read, key: tuple[Any, ...]) -> Read | None:
        """A getter that makes a new object each time cannot be checked, and is left out."""
        if (Kind.CALL, key) not in holder.children:
            once, again = (_core._read(Kind.CALL, Mode.BY_VALUE, holder.value, key) for _ in "12")
            if once[1:] != again[1:]:
                if type(once[0]) in ATOMS:
                    self.note_hidden_state(f"{holder.path}.{key[-1]}, which changes by itself")
                return None
        return self.read(holder, Kind.CALL, key)

    def item(self, holder: Read, key: Any) -> Read | None:
        """Reads `holder[key]`, and gives its place, or None if it had to read more than one."""
        container = holder.value
        if type(container) is dict or is_a(container, dict):
            if type(key) is str or values.is_plain_key(key):
                is_covered = holder in self._whole and (Kind.ITEM, key) not in holder.children
                if not is_covered:
                    return self.read(holder, Kind.ITEM, key)
            elif holder not in self._whole and _has_this_very_key(container, key):
                self.read(holder, Kind.KEY_AT, id(key))
                self.read(holder, Kind.ITEM_AT, id(key))
                return None
        elif is_a(container, SEQUENCES) and holder not in self._whole:
            if type(key) is slice:
                self._slice(holder, key)
                return None
            if (index := _index(key)) is not None:
                return self.read(holder, Kind.INDEX, index)
        elif type(container) is types.MappingProxyType:
            self.consume(container)
        elif values.is_pointer(type(container)):
            self.note_hidden_state(f"{holder.path}, which points into other memory")
        elif values.has_native_items(type(container)):
            if type(key) in ATOMS:
                return self._by_calling(holder, (operator.getitem, key))
            self.note_hidden_state(f"the items of {holder.path}")
        self.whole(holder)
        return None

    def _slice(self, holder: Read, bounds: slice) -> None:
        ends = (bounds.start, bounds.stop, bounds.step)
        if any(end is not None and _index(end) is None for end in ends) or ends[2] == 0:
            self.whole(holder)
            return
        for index in range(self.read(holder, Kind.LENGTH).words[1])[bounds]:
            self.read(holder, Kind.INDEX, index)

    def has(self, holder: Read, key: object) -> None:
        if is_a(holder.value, (dict, *SETS)) and holder not in self._whole:
            if values.is_plain_key(key):
                self.read(holder, Kind.HAS, key)
                return
            if is_a(holder.value, dict):
                self.item(holder, key)
                return
        self.consume(holder.value)

    def size(self, holder: Read, kind: Kind) -> None:
        """Reads a container's LENGTH or its TRUTH."""
        if holder in self._whole:
            self.whole(holder)
        elif is_a(holder.value, CONTAINERS):
            self.read(holder, kind)
        elif is_a(holder.value, VIEWS):
            self.consume(holder.value)

    def whole(self, holder: Read) -> None:
        """Reads each of a container's items. Later reads of it then add nothing."""
        holder = self.first(holder)
        container = holder.value
        if holder in self._whole:
            reads = self._whole[holder]
            for read in reads if reads[0].segment != self.segment else ():
                read.segment = self.segment
            return
        if not is_a(container, CONTAINERS):
            return
        reads = [self.read(holder, Kind.LENGTH)]
        if is_a(container, dict):
            reads.append(self.read(holder, Kind.KEYS))
            for key in list(dict.keys(container)):
                if type(key) in ATOMS:
                    reads.append(self.read(holder, Kind.ITEM, key))
                else:
                    reads += [self.read(holder, k, id(key)) for k in (Kind.KEY_AT, Kind.ITEM_AT)]
            if is_a(container, collections.OrderedDict) and reads[0].words[1] > 1:
                reads.append(self.read(holder, Kind.CALL, (_order_of,)))
        elif is_a(container, SETS):
            reads += [] if holder.in_key else [self.read(holder, Kind.CALL, (_members_of,))]
        else:
            reads += [self.read(holder, Kind.INDEX, i) for i in range(reads[0].words[1])]
        self._whole[holder] = reads

    def all_attributes(self, holder: Read) -> list[Any]:
        """Reads every attribute that an object has of its own, and gives their values."""
        found: list[Any] = []
        if attributes := self._attributes(holder):
            self.whole(attributes)
            found += dict.values(attributes.value)
        for base in type(holder.value).__mro__:
            for member in vars(base).values() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    found.append(self.read(holder, Kind.SLOT, member).value)
        return found

    def iterate(self, value: object) -> None:
        """Reads what a loop over `value` gets, but not the items of those items."""
        read = self.known.get(id(value))
        if read and is_a(value, VIEWS):
            self.consume(value)
        elif read:
            self.whole(read)
            self.use(read)
            if values.has_native_items(type(value)):
                self.note_hidden_state(f"the items of {read.path}")

    def identify(self, value: object) -> None:
        """Guards a container by its identity, and not only by what is read of it."""
        read = self.known.get(id(value))
        if read and read.mode is Mode.BY_TYPE and is_a(value, CONTAINERS):
            read.mode = Mode.BY_VALUE

    def consume_key(self, key: object) -> None:
        """Reads an index, or a key that is hashed or compared."""
        if type(key) is not str and is_a(key, CONTAINERS):
            self.consume(key)

    def consume(self, *given: object, with_attributes: bool = False) -> None:
        """Reads all that code which we cannot follow could find in these values."""
        waiting = [value for value in given if type(value) not in ATOMS]
        seen: set[int] = set()
        while waiting:
            value = waiting.pop()
            if id(value) not in seen:
                seen.add(id(value))
                parts = self._parts_to_consume(value, with_attributes)
                waiting += [part for part in parts if type(part) not in ATOMS]

    def consume_result(self, result: object) -> None:
        """Reads the containers from outside that are in a result, as `trees.split` will."""
        waiting, seen = [result], set[int]()
        while waiting:
            value = waiting.pop()
            if type(value) in ATOMS or id(value) in seen or len(seen) > trees.MAX_NODES:
                continue
            seen.add(id(value))
            read = self.known.get(id(value))
            if read and read.in_key and not is_a(value, CONTAINERS):
                continue
            if parts := trees.split(value) if read else trees.split_new(value):
                waiting += parts[1]
                if read:
                    self.whole(read)
                    self.all_attributes(read)
            else:
                self.identify(value)

    def _parts_to_consume(self, value: Any, with_attributes: bool) -> Sequence[Any]:
        cls, read, category = type(value), self.known.get(id(value)), values.category(value)
        if category is Category.CONTAINER:
            if read:
                self.whole(read)
            return values.items_of(value)
        if category is Category.BUILT_IN:  # It may be called back, as in `max(d, key=d.get)`.
            return [value.__self__]
        if cls is functools.partial:
            return value.func, value.args, value.keywords
        if category is not Category.OBJECT or issubclass(cls, (type, types.ModuleType)):
            return ()
        if issubclass(cls, VIEWS):
            viewed = gc.get_referents(value)
            for each in viewed if read else ():
                self.constant(each, read.path if read else "")
            return viewed
        if not read:
            # The run has made this iterator, but what it goes over may be from outside.
            is_builtin_iterator = cls is not types.GeneratorType and values.is_native_iterator(cls)
            return gc.get_referents(value) if is_builtin_iterator else ()
        self.use(read)
        return self.all_attributes(read) if with_attributes or cls is types.SimpleNamespace else ()

    def use(self, read: Read) -> None:
        """Native code is about to work on this object, and perhaps on its hidden state."""
        if what := values.hidden_state_in(type(read.value)):
            self.note_hidden_state(f"{read.path}, which is {what}")

    def note_hidden_state(self, what: str) -> None:
        self.hidden_state = self.hidden_state or what

    def repeat(self, steps: Sequence[Step], labels: dict[int, str]) -> None:
        """Adds the reads of another run."""
        reads: list[Read | None] = []
        for index, (kind, _, holder_index, key) in enumerate(steps):
            holder = reads[holder_index] if kind > Kind.CONSTANT else None
            read = None
            if kind is Kind.ARGUMENT:
                read = self._arguments[key] if key < len(self._arguments) else None
            elif kind is Kind.CONSTANT:
                read = self.constant(key, labels.get(index, ""))
            elif holder and kind not in (Kind.ALIAS, Kind.SKIP_IF_UNCHANGED, Kind.MOVING):
                read = self.read(self.first(holder), kind, key, labels.get(index))
            reads.append(read)


def _has_this_very_key(container: object, key: object) -> bool:
    return _core._read(Kind.KEY_AT, Mode.UNCHECKED, container, id(key))[0] is key


def _index(key: object) -> int | None:
    """`key` as an index, if finding that runs no Python code and reads no tensor."""
    is_integer = is_a(key, int) or values.inherits(type(key), "numpy", "integer")
    index = operator.index(key) if is_integer else None  # type: ignore[arg-type]
    return index if index is not None and abs(index) < 1 << 62 else None
