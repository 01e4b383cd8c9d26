"""The tree of what a run read, and the list of steps by which the extension reads it again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import _core
from .classes import QuickEnum, is_a

MISSING = _core._MISSING

CODE, DEFAULTS, KEYWORD_DEFAULTS = -1, -2, -3  # A function's other parts are its closure's cells.
_PART_NAMES = {CODE: "__code__", DEFAULTS: "__defaults__", KEYWORD_DEFAULTS: "__kwdefaults__"}


class Kind(QuickEnum):
    """What a step reads of its holder. These are the values of step_kind, in reads.c."""

    ARGUMENT = 0  # The call's argument at the key's index. It has no holder.
    CONSTANT = 1  # The key itself. It has no holder.
    ATTRIBUTES = 2  # An object's __dict__. Its words describe the object's class.
    CLASS_ATTRIBUTE = 3
    SLOT = 4  # The key is a member descriptor.
    ITEM = 5  # The value that a dict has for the key.
    HAS = 6  # Whether a dict or a set has the key.
    KEY_AT = 7  # A dict's key that has this address.
    ITEM_AT = 8  # The value of that key.
    KEYS = 9  # All of a dict's keys, in order.
    INDEX = 10
    LENGTH = 11
    TRUTH = 12
    FUNCTION_PART = 13
    CELL = 14
    REFERENT = 15  # What a weak reference refers to.
    ALIAS = 16  # Whether the holder is the value of the step that the key names.
    SKIP_IF_UNCHANGED = 17  # It skips as many steps as the key says, if a dict is as it was.
    LAYOUT = 18  # A tensor's address and layout.
    CALL = 19  # The key is a function of the holder, and at most one further argument for it.
    MOVING = 20  # It takes the place of a tensor's layout, and puts the tensor in the call's key.


class Mode(QuickEnum):
    """What a step's words say of the value that it found."""

    UNCHECKED = 0
    BY_TYPE = 1  # Later steps check the parts of it that were read.
    BY_VALUE = 2  # A number or a string is checked by its value, and an object by its identity.


class Step(NamedTuple):
    kind: Kind
    mode: Mode
    holder: int
    key: Any


class Read:
    """One place that a run read or wrote, with the value that it had at first."""

    __slots__ = (
        "children",
        "holder",
        "in_key",
        "is_layout",
        "key",
        "kind",
        "label",
        "mode",
        "segment",
        "value",
        "words",
    )

    def __init__(self, kind: Kind, holder: Read | None, key: Any, value: Any) -> None:
        self.kind, self.holder, self.key, self.value = kind, holder, key, value
        self.mode = Mode.UNCHECKED
        self.words: tuple[int, ...] = ()
        self.children: dict[tuple[Kind, Any], Read] = {}
        self.label: str | None = None  # A variable's name, at which a path begins.
        self.in_key = False  # Whether the key of the call already has this value.
        self.is_layout = False  # Whether it says where a tensor is, and how it is laid out.
        self.segment = 0  # How many graph breaks had run when it was last read.

    def chain(self) -> list[Read]:
        """The reads that lead here, from the first."""
        reads = [self]
        while holder := reads[-1].holder:
            reads.append(holder)
        return reads[::-1]

    @property
    def path(self) -> str:
        return _path((read.kind, read.key, read.label) for read in self.chain())


def _path(chain: Iterable[tuple[Kind, Any, str | None]]) -> str:
    """Writes a chain of reads as Python would, such as `config.solver['dt']`."""
    text, in_attributes = "", False
    for kind, key, label in chain:
        if label is not None:
            text = label
        elif kind is Kind.CLASS_ATTRIBUTE or (in_attributes and kind in (Kind.ITEM, Kind.HAS)):
            text = f"{text}.{key}" if text else str(key)
        elif kind in (Kind.ITEM, Kind.HAS, Kind.INDEX):
            text += f"[{key!r}]"
        elif kind is Kind.ITEM_AT:
            text += "[...]"
        elif kind is Kind.SLOT:
            text += f".{key.__name__}"
        elif kind is Kind.FUNCTION_PART:
            text += f".{_PART_NAMES.get(key, '__closure__')}"
        elif kind is Kind.REFERENT:
            text += "()"
        elif kind is Kind.CALL and type(key[-1]) is str:
            text += f".{key[-1]}"
        in_attributes = kind is Kind.ATTRIBUTES or label == ""
    return text or "the globals"


def path_of_step(steps: Sequence[Step], labels: Mapping[int, str], index: int) -> str:
    chain = [index]
    while steps[chain[-1]].kind > Kind.CONSTANT:
        chain.append(steps[chain[-1]].holder)
    return _path((steps[each].kind, steps[each].key, labels.get(each)) for each in chain[::-1])


def _needed(reads: Sequence[Read]) -> set[Read]:
    """The reads that are checked, and those that lead to them."""
    needed: set[Read] = set()

    def add(read: Read | None) -> None:
        while read and read not in needed:
            needed.add(read)
            read = read.holder

    needed.update(r for r in reads if r.mode is not Mode.UNCHECKED and r.kind is not Kind.ALIAS)
    for holder in {read.holder for read in needed}:
        add(holder)
    for read in reads:
        # Two arguments may be one object. That matters only if something was read through one.
        if read.kind is Kind.ALIAS and (read.key in needed or not read.in_key):
            add(read)
            add(read.key)
    return needed


def flatten(
    reads: Sequence[Read], moving: Sequence[Read]
) -> tuple[tuple[Step, ...], dict[Read, int]]:
    """The steps for a tree, whose reads are listed holders first, and the step of each read."""
    needed = _needed(reads)
    for tensor in moving:
        needed -= {each for each in tensor.children.values() if each.is_layout}
    steps: list[Step] = []
    places: dict[Read, int] = {}

    def add(read: Read) -> None:
        places[read] = len(steps)
        key = places[read.key] if read.kind is Kind.ALIAS else read.key
        steps.append(Step(read.kind, read.mode, places[read.holder] if read.holder else 0, key))

    # Constants come first, since a hit has nothing to do for them.
    for read in reads:
        if read.kind is Kind.CONSTANT and read in needed:
            add(read)
    for read in reads:
        if read not in needed:
            continue
        if read.kind is Kind.ARGUMENT:
            add(read)
        if not read.children:
            continue
        # The reads of one holder lie together, so that one look at a dict's version skips them all.
        children = [c for c in read.children.values() if c.kind < Kind.ALIAS and c in needed]
        if is_a(read.value, dict) and any(c.kind is not Kind.TRUTH for c in children):
            skipped = [c for c in children if Kind.ITEM <= c.kind <= Kind.TRUTH]
            children = skipped + [c for c in children if not Kind.ITEM <= c.kind <= Kind.TRUTH]
            if skipped:
                steps.append(
                    Step(Kind.SKIP_IF_UNCHANGED, Mode.UNCHECKED, places[read], len(skipped))
                )
        for child in children:
            add(child)
    for read in sorted((r for r in reads if r.kind >= Kind.ALIAS), key=lambda r: r.kind):
        if read in needed:
            add(read)
    steps += [Step(Kind.MOVING, Mode.BY_TYPE, places[tensor], None) for tensor in moving]
    return tuple(steps), places
