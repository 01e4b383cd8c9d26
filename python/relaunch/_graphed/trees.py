"""Takes nested results apart, and puts them together again with other leaves."""

from __future__ import annotations

import collections
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .method import GraphedMethod

MAX_DEPTH = 64
MAX_NODES = 1 << 16

Join = Callable[[Sequence[Any]], Any]
# A container's form, its items, and how to make another like it.
Parts = tuple[object, Sequence[Any], Join]

_BASES = (collections.OrderedDict, collections.defaultdict, dict, list, object)
_IMMUTABLE_TYPE = 1 << 8  # This is one of a type's flags.


class TooLargeError(ValueError):
    pass


class _Named(NamedTuple):
    """The form of a container whose items have keys, or are attributes."""

    cls: type
    names: tuple[Any, ...]
    more: object = None


def _with_fields(cls: type, names: tuple[str, ...]) -> Join:
    def join(items: Sequence[Any]) -> Any:
        made: object = object.__new__(cls)
        for name, item in zip(names, items, strict=True):
            object.__setattr__(made, name, item)
        return made

    return join


def _base_of(cls: type) -> Any:
    """The built-in class that has whatever is not in the `__dict__` of an object, if one does."""
    base = next(each for each in cls.__mro__ if each in _BASES)
    others = set(cls.__mro__) - set(base.__mro__)
    hides_state = any(c.__flags__ & _IMMUTABLE_TYPE or vars(c).get("__slots__") for c in others)
    return None if hides_state else base


def _by_state(value: Any, cached: str | None = None) -> Parts | None:
    """Another object is given this one's state. Its constructor would run host code again.

    The attribute named by `cached` becomes None.
    """
    cls = type(value)
    if (base := _base_of(cls)) is None:
        return None
    keys = tuple(base.keys(value)) if issubclass(base, dict) else ()
    items = list.copy(value) if base is list else [dict.__getitem__(value, key) for key in keys]
    size, names = len(items), list(keys or range(len(items)))
    own = getattr(value, "__dict__", {})
    is_own_dict = own is value
    places = {}  # The item that each attribute is.
    for name, item in {} if is_own_dict else own.items():
        if name in keys and items[keys.index(name)] is item:
            places[name] = keys.index(name)
            continue
        places[name] = len(items)
        names.append(name)
        items.append(None if name == cached else item)
    if base is collections.defaultdict:
        names.append("default_factory")
        items.append(value.default_factory)
    new, attributes = base.__new__, tuple(places.items())
    store, entries = getattr(base, "__setitem__", None), tuple(enumerate(keys))

    def join(items: Sequence[Any]) -> Any:
        made = new(cls)
        for place, key in entries:
            store(made, key, items[place])  # type: ignore[misc]
        if attributes:
            own = made.__dict__
            for name, place in attributes:
                own[name] = items[place]
        elif is_own_dict:
            object.__setattr__(made, "__dict__", made)
        if base is list:
            list.extend(made, items[:size])
        elif base is collections.defaultdict:
            object.__setattr__(made, "default_factory", items[-1])
        return made

    return _Named(cls, tuple(names), (size, attributes, is_own_dict)), items, join


def split(value: Any) -> Parts | None:
    """Takes apart a container that is no more than its items. A leaf gives None."""
    cls: Any = type(value)
    if cls is tuple or cls is list:
        return cls, value, cls
    if cls is types.MethodType or cls is GraphedMethod:
        return cls, (value.__func__, value.__self__), lambda items: cls(*items)
    if isinstance(value, tuple) and (hasattr(cls, "_make") or hasattr(cls, "n_fields")):
        form = _Named(cls, cls._fields) if hasattr(cls, "_fields") else cls
        return form, value, getattr(cls, "_make", cls)
    has_fields = hasattr(cls, "__dataclass_fields__")
    if cls is dict or cls is collections.OrderedDict:
        keys = tuple(value)
        return (
            _Named(cls, keys),
            list(value.values()),
            lambda items: cls(zip(keys, items, strict=True)),
        )
    if has_fields and isinstance(value, dict) and (parts := _by_state(value)):
        return parts
    if cls is types.SimpleNamespace or (has_fields and isinstance(value, dict)):
        names = tuple(cls.__dataclass_fields__ if has_fields else vars(value))
        return (
            _Named(cls, names),
            [getattr(value, name) for name in names],
            lambda items: cls(**dict(zip(names, items, strict=True))),
        )
    if has_fields and cls.__new__ is object.__new__:
        names = tuple(getattr(value, "__dict__", cls.__dataclass_fields__))
        fields = [getattr(value, name) for name in names]
        return _Named(cls, names), fields, _with_fields(cls, names)
    return None


def split_new(value: Any) -> Parts | None:
    """Like `split`, for a value that the function has made, so that its identity cannot matter."""
    if parts := split(value):
        return parts
    cls = type(value)
    if issubclass(cls, (dict, list, collections.UserDict, collections.UserList)):
        return _by_state(value)
    found = sys.modules.get("torch.distributions")
    kinds = (getattr(found, "Distribution", ()), getattr(found, "Transform", ()))
    if issubclass(cls, kinds) and not issubclass(cls, sys.modules["torch.nn"].Module):
        # A transform and its inverse refer to each other. The first makes the second on demand.
        return _by_state(value, None if cls.__name__ == "_InverseTransform" else "_inv")
    return None


def names_in(form: object) -> Sequence[Any] | None:
    """The key or attribute of each item, in a container of this form."""
    return form.names if isinstance(form, _Named) else None


class Tree(NamedTuple):
    leaves: list[Any]
    form: list[object]  # It is equal for values that are nested alike.
    # This makes a value of the same form from other leaves. It keeps none of the original ones.
    build: Callable[[Iterator[Any]], Any]


def flatten(
    value: object,
    is_leaf: Callable[[object], bool],
    split: Callable[[object], Parts | None] = split,
) -> Tree:
    leaves: list[Any] = []
    form: list[object] = []
    parts_of = lambda value: None if is_leaf(value) else split(value)  # noqa: E731
    return Tree(leaves, form, _visit(value, parts_of, leaves, form, 0))


def _visit(
    value: object,
    parts_of: Callable[[object], Parts | None],
    leaves: list[Any],
    form: list[object],
    depth: int,
) -> Callable[[Iterator[Any]], Any]:
    if depth > MAX_DEPTH or len(form) > MAX_NODES:
        raise TooLargeError(f"is nested more than {MAX_DEPTH} deep, or has over {MAX_NODES} parts")
    parts = parts_of(value)
    if not parts:
        leaves.append(value)
        form.append(None)
        return next
    kind, items, join = parts
    form.append((kind, len(items)))
    builders = [_visit(item, parts_of, leaves, form, depth + 1) for item in items]
    if all(build is next for build in builders):
        count = len(builders)
        return lambda source: join([*itertools.islice(source, count)])
    return lambda source: join([build(source) for build in builders])
