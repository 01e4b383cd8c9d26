"""How the values of each type go into a key. The extension asks once for each type."""

from __future__ import annotations

import collections
import enum
import sys
import types
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

from .._adapters import lookup
from .._adapters.protocol import Adapter
from .method import GraphedMethod

TENSOR, IDENTITY, VALUE, SUBCLASS, DESCRIBED = range(5)

Parts = Callable[[Any], object]


class Rule(NamedTuple):
    kind: int
    parts: Parts | None = None  # It gives the values that stand for this one in the key.
    adapter: Adapter | None = None
    can_rebuild: bool = False  # Whether copies can take the places of the tensors in it.


def _with_attributes(plain: Parts) -> Parts:
    """Adds the attributes of a subclass's instance, since they are part of its value."""

    def parts(value: Any) -> object:
        attributes = getattr(value, "__dict__", None)
        # A dict may be its own attributes, so that `settings.rate` is `settings["rate"]`.
        return plain(value), None if attributes is value else attributes or None

    return parts


def _ctypes_scalar(value: Any) -> object:
    """A function may read the value, and a kernel may write to a number's memory."""
    is_pointer = value._type_ in "PzZO"
    return bytes(memoryview(value)), None if is_pointer else sys.modules["ctypes"].addressof(value)


_BUILT_IN: dict[type, Parts] = {
    int: hex,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
    complex: lambda value: (value.real, value.imag),
    range: lambda value: (value.start, value.stop, value.step),
    slice: lambda value: (value.start, value.stop, value.step),
    types.MethodType: lambda value: (value.__func__, value.__self__),
    GraphedMethod: lambda value: (value.__func__, value.__self__),
    tuple: tuple,
    list: tuple,
    set: tuple,
    frozenset: tuple,
    collections.deque: tuple,
    Mapping: lambda value: tuple(value.items()),
}

# Types that are looked for only in modules that the process has imported.
_NAMED: dict[tuple[str, str], Parts] = {
    ("numpy", "generic"): lambda value: (value.dtype.str, value.tobytes()),
    ("numpy", "dtype"): repr,
    ("ctypes", "_SimpleCData"): _ctypes_scalar,
    ("decimal", "Decimal"): str,
    ("fractions", "Fraction"): lambda value: (value.numerator, value.denominator),
    ("pathlib", "PurePath"): str,
    ("datetime", "date"): repr,
    ("datetime", "time"): repr,
    ("datetime", "timedelta"): repr,
    ("relaunch", "Device"): str,
    ("tvm_ffi", "Device"): str,
    ("torch", "device"): lambda value: (value.type, value.index),
}


def _is_named(cls: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(cls, base)


def _fields(value: Any) -> object:
    return tuple(getattr(value, name, None) for name in value.__dataclass_fields__)


def _parts_of(cls: type) -> Parts | None:
    for (module, name), parts in _NAMED.items():
        if _is_named(cls, module, name):
            return parts
    for base, plain in _BUILT_IN.items():
        if issubclass(cls, base):
            return _with_attributes(plain) if cls.__dictoffset__ else plain
    frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return _fields if frozen else None


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def keyed_attributes(cls: type) -> Container[object]:
    """The attributes of an argument of this class that the key has already."""
    parts = _parts_of(cls)
    if parts is None or issubclass(cls, enum.Enum):
        return ()
    if parts is _fields:
        return tuple(cls.__dataclass_fields__)  # type: ignore[attr-defined]
    if cls in (types.MethodType, GraphedMethod):
        return "__func__", "__self__"
    return () if parts in _NAMED.values() else _Everything()


def _can_rebuild(cls: type) -> bool:
    """Whether `trees.split` can take a value of this type apart, and make another."""
    if issubclass(cls, tuple):
        return hasattr(cls, "_make") or hasattr(cls, "n_fields")
    if issubclass(cls, dict):
        return cls is collections.OrderedDict or hasattr(cls, "__dataclass_fields__")
    return hasattr(cls, "__dataclass_fields__") and cls.__new__ is object.__new__


def rule_for(cls: type, has_buffer: bool) -> Rule:
    for adapter in lookup.loaded():
        if adapter.launches_work and adapter.owns(cls):
            if adapter.has_own_keys:
                return Rule(DESCRIBED, adapter.describe, adapter)
            if adapter.is_subclass(cls):
                return Rule(SUBCLASS, adapter.key, adapter)
            return Rule(TENSOR, None, adapter)
    if issubclass(cls, enum.Enum):
        return Rule(IDENTITY)
    if _is_named(cls, "torch.nn", "Module"):
        return Rule(IDENTITY, lambda module: module.training)
    if parts := _parts_of(cls):
        return Rule(VALUE, parts, can_rebuild=_can_rebuild(cls))
    has_protocol = hasattr(cls, "__dlpack__") or hasattr(cls, "__cuda_array_interface__")
    return Rule(TENSOR if has_buffer or has_protocol else IDENTITY)
