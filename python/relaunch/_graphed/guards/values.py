"""Sorts values by how they are guarded. Nothing here runs code of a value's class."""

from __future__ import annotations

import collections
import functools
import sys
import types
from typing import Any

from ... import _core
from ..._adapters import lookup
from . import libraries
from .classes import QuickEnum, cached_by_class, is_a
from .steps import MISSING, Kind, Mode

PLACEHOLDERS = frozenset({_core.IntegerPlaceholder, _core.RealPlaceholder})
ATOMS = frozenset({bool, bytes, complex, float, int, str, type(None), type(...), *PLACEHOLDERS})
SEQUENCES = (list, tuple, collections.deque)
SETS = (set, frozenset)
CONTAINERS = (*SEQUENCES, *SETS, dict)
VIEWS: tuple[type, ...] = (
    type({}.keys()),
    type({}.values()),
    type({}.items()),
    types.MappingProxyType,
)

_IMMUTABLE_TYPE = 1 << 8  # This is one of a type's flags.


class Category(QuickEnum):
    CONTAINER = 1
    TENSOR = 2
    BYTES = 3  # A scalar of NumPy's or of ctypes', or a struct of ctypes'.
    FUNCTION = 4
    WRAPPER = 5  # It calls a function that it has in a slot, as a bound method does.
    BUILT_IN = 6
    OBJECT = 7


WRAPPED_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}


def inherits(cls: type, module: str, *names: str) -> bool:
    """Whether `cls` is one of these classes, of a module that need not have been imported."""
    found = sys.modules.get(module)
    return found is not None and any(getattr(found, name, None) in cls.__mro__ for name in names)


def class_attribute(cls: type, name: str) -> Any:
    """What `cls` or a base has under `name`, without calling a descriptor; or else MISSING."""
    return _core._read(Kind.CLASS_ATTRIBUTE, Mode.UNCHECKED, cls, name)[0]


def is_immutable(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


@cached_by_class
def is_buffer(cls: type) -> bool:
    return (
        issubclass(cls, (bytearray, memoryview))
        or inherits(cls, "array", "array")
        or inherits(cls, "mmap", "mmap")
        or inherits(cls, "_ctypes", "Array")
    )


def category(value: object) -> Category:
    return category_of(type(value))


@cached_by_class
def category_of(cls: type) -> Category:
    if issubclass(cls, CONTAINERS):
        return Category.CONTAINER
    if cls is types.FunctionType:
        return Category.FUNCTION
    if cls in WRAPPED_PARTS:
        return Category.WRAPPER
    if cls is types.BuiltinFunctionType or cls is types.MethodWrapperType:
        return Category.BUILT_IN
    if inherits(cls, "numpy", "generic") or inherits(
        cls, "_ctypes", "_SimpleCData", "_Pointer", "Structure", "Union"
    ):
        return Category.BYTES
    is_tensor = (
        class_attribute(cls, "__dlpack__") is not MISSING
        or class_attribute(cls, "__cuda_array_interface__") is not MISSING
        or is_buffer(cls)
        or any(adapter.owns(cls) for adapter in lookup.loaded())
    )
    return Category.TENSOR if is_tensor else Category.OBJECT


@cached_by_class
def keeps_attributes_elsewhere(cls: type) -> bool:
    """Whether it is a thread-local object, or a weak reference's proxy."""
    return inherits(cls, "_thread", "_local") or "weakref." in type.__repr__(cls)


def is_native_iterator(cls: type) -> bool:
    return type(class_attribute(cls, "__next__")) is types.WrapperDescriptorType


def is_pointer(cls: type) -> bool:
    return inherits(cls, "_ctypes", "_Pointer") or inherits(cls, "numpy", "flatiter")


def has_native_items(cls: type) -> bool:
    """Whether it is a container from an extension that we know nothing about."""
    owner = next((base for base in cls.__mro__ if "__getitem__" in vars(base)), None)
    if owner is None or category_of(cls) is not Category.OBJECT or issubclass(cls, type):
        return False
    is_native = type(vars(owner)["__getitem__"]) is not types.FunctionType
    return is_native and libraries.of_class(owner) is libraries.Policy.USER


@cached_by_class
def hidden_state_in(cls: type) -> str | None:
    """What objects of `cls` are, if they have state that changes and that no guard can read."""
    if inherits(cls, "_io", "_IOBase"):
        return "a file"
    if is_native_iterator(cls) or cls in (types.CoroutineType, types.AsyncGeneratorType):
        return "an iterator"
    if inherits(cls, "_random", "Random") or inherits(
        cls, "numpy.random", "BitGenerator", "Generator", "RandomState", "SeedSequence"
    ):
        return "a random generator"
    return "a queue" if inherits(cls, "_queue", "SimpleQueue") else None


def is_plain_key(key: object) -> bool:
    """Whether a guard can keep `key` and look it up, without running Python or pinning memory."""
    cls = type(key)
    if cls in ATOMS or cls is type:
        return True
    compares_natively = all(
        type(class_attribute(cls, name)) is types.WrapperDescriptorType
        for name in ("__hash__", "__eq__")
    )
    if compares_natively and is_a(key, (tuple, frozenset)):
        return all(map(is_plain_key, key))
    is_function = category_of(cls) in (Category.FUNCTION, Category.WRAPPER, Category.BUILT_IN)
    return compares_natively and is_immutable(cls) and not is_function and "weakref" not in str(cls)


def items_of(container: Any) -> list[Any]:
    """The keys and values, or the items, as they are stored."""
    if is_a(container, dict):
        return [*dict.keys(container), *dict.values(container)]
    if type(container) is tuple:
        return list(container)
    base: Any = next(base for base in CONTAINERS if is_a(container, base))
    return list(base.__iter__(container))


def attributes_of(owner: object) -> dict[str, Any]:
    """An object's own __dict__, or an empty dict."""
    found = _core._read(Kind.ATTRIBUTES, Mode.UNCHECKED, owner, None)[0]
    return {} if found is MISSING else found
