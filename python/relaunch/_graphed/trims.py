"""Reads `trim=`, which says how each part of a result loses its padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .trees import MAX_DEPTH, Parts, names_in


class Span(NamedTuple):
    """Some of the cache's trimmed dimensions, which apply to every tensor in a part of a result."""

    first: int = 0
    end: int = 0


# A list has the trim of each item of a sequence, and a dict that of each key or field.
Trim = Span | list["Trim"] | dict[Any, "Trim"]

WHOLE = Span()


def read_trim(given: object, dimensions: list[tuple[Any, str]], depth: int = 0) -> Trim:
    """Adds each dimension that `given` names to `dimensions`, with its bucket."""
    if given is None:
        return WHOLE
    if isinstance(given, Mapping) and all(isinstance(each, str) for each in given.values()):
        dimensions += given.items()
        return Span(len(dimensions) - len(given), len(dimensions))
    if depth < MAX_DEPTH and isinstance(given, Mapping):
        return {name: read_trim(each, dimensions, depth + 1) for name, each in given.items()}
    if depth < MAX_DEPTH and isinstance(given, (tuple, list)):
        return [read_trim(each, dimensions, depth + 1) for each in given]
    raise TypeError(
        "trim maps dimensions to names of buckets, as {0: 'batch'} does, or has such a map or None "
        "for each part of the result"
    )


def trims_of(trim: Trim, value: object, parts: Parts) -> Sequence[Trim | str]:
    """The trim of each item of a container. For one that has none, it is the error's text."""
    form, items, _ = parts
    if isinstance(trim, Span):
        return [trim] * len(items)
    kind, names = type(value).__name__, names_in(form)
    if isinstance(trim, list):
        if not isinstance(value, (tuple, list)) or len(value) != len(trim):
            size = f" of {len(value)}" if isinstance(value, (tuple, list)) else ""
            raise ValueError(f"trim has a sequence of {len(trim)}, and the result a {kind}{size}")
        return [*trim, *[WHOLE] * (len(items) - len(trim))]
    if names is None:
        raise ValueError(f"trim has the names {list(trim)}, and the result a {kind} with no names")
    missing = "trim says nothing of the result's {!r}: give it None to leave it whole"
    return [trim[name] if name in trim else missing.format(name) for name in names]
