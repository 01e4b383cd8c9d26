"""Takes nested results apart, and puts them together again with other leaves."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .method import GraphedMethod

MAX_DEPTH = 64
MAX_NODES = 1 << 16

Join = Callable[[list[Any]], Any]


class TooLargeError(ValueError):
    pass


def _with_fields(cls: type, names: tuple[str, ...]) -> Join:
    def join(items: list[Any]) -> Any:
        made: object = object.__new__(cls)
        for name, item in zip(names, items, strict=True):
            object.__setattr__(made, name, item)
        return made

    return join


def split(value: Any) -> tuple[object, Sequence[Any], Join] | None:
    """A container's form, its items, and how to make another like it. A leaf gives None."""
    cls: Any = type(value)
    if cls is tuple or cls is list:
        return cls, value, cls
    if cls is types.MethodType or cls is GraphedMethod:
        return cls, (value.__func__, value.__self__), lambda items: cls(*items)
    if isinstance(value, tuple) and (hasattr(cls, "_make") or hasattr(cls, "n_fields")):
        return cls, value, getattr(cls, "_make", cls)
    has_fields = hasattr(cls, "__dataclass_fields__")
    if cls is dict or cls is collections.OrderedDict:
        keys = tuple(value)
        return (cls, keys), list(value.values()), lambda items: cls(zip(keys, items, strict=True))
    if cls is types.SimpleNamespace or (has_fields and isinstance(value, dict)):
        names = tuple(cls.__dataclass_fields__ if has_fields else vars(value))
        return (
            (cls, names),
            [getattr(value, name) for name in names],
            lambda items: cls(**dict(zip(names, items, strict=True))),
        )
    if has_fields and cls.__new__ is object.__new__:
        names = tuple(getattr(value, "__dict__", cls.__dataclass_fields__))
        return (cls, names), [getattr(value, name) for name in names], _with_fields(cls, names)
    return None


class Tree(NamedTuple):
    leaves: list[Any]
    form: list[object]  # It is equal for values that are nested alike.
    # This makes a value of the same form from other leaves. It keeps none of the original ones.
    build: Callable[[Iterator[Any]], Any]


def flatten(value: object, is_leaf: Callable[[object], bool]) -> Tree:
    leaves: list[Any] = []
    form: list[object] = []
    return Tree(leaves, form, _visit(value, is_leaf, leaves, form, 0))


def _visit(
    value: object,
    is_leaf: Callable[[object], bool],
    leaves: list[Any],
    form: list[object],
    depth: int,
) -> Callable[[Iterator[Any]], Any]:
    if depth > MAX_DEPTH or len(form) > MAX_NODES:
        raise TooLargeError(f"is nested more than {MAX_DEPTH} deep, or has over {MAX_NODES} parts")
    parts = None if is_leaf(value) else split(value)
    if not parts:
        leaves.append(value)
        form.append(None)
        return next
    kind, items, join = parts
    form.append((kind, len(items)))
    builders = [_visit(item, is_leaf, leaves, form, depth + 1) for item in items]
    return lambda source: join([build(source) for build in builders])
