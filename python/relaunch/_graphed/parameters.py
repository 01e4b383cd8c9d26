"""A function's parameters, and the options that say how each may vary."""

from __future__ import annotations

import inspect
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .trims import Span, Trim, read_trim

_NO_POSITION = (1 << 31) - 1  # That of a parameter which only a keyword can give.


def _integer(what: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    return operator.index(value)


def _real(fill: object) -> float:
    if not isinstance(fill, numbers.Real):
        raise TypeError(f"fill must be a real number, not {type(fill).__name__}")
    return int(fill) if isinstance(fill, numbers.Integral) else float(fill)


def _dimensions(what: str, given: object) -> dict[int, str]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given.values()):
        raise TypeError(f"{what} maps dimensions to names of buckets, as {{0: 'batch'}} does")
    return {_integer(f"a dimension of {what}", axis): name for axis, name in given.items()}


class Pad:
    """How an argument is padded: `Pad({0: "batch"}, fill=-1)`.

    Each of these dimensions grows to the next size in the bucket that it names, and the new
    elements hold `fill`.
    """

    __slots__ = ("dimensions", "fill")
    __module__ = "relaunch"

    def __init__(self, dimensions: Mapping[int, str], fill: float) -> None:
        self.dimensions = _dimensions("Pad's first argument", dimensions)
        if not self.dimensions:
            raise ValueError("Pad needs a dimension; to copy an argument as it is, use copy=")
        self.fill = _real(fill)

    def __repr__(self) -> str:
        return f"Pad({self.dimensions}, fill={self.fill})"


def encode_name(name: object) -> bytes:
    return str(name).encode(errors="surrogatepass").replace(b"\0", b"")


_Dimensions = tuple[tuple[int, bytes], ...]


class Parameter(NamedTuple):
    name: bytes
    is_keyword_only: bool = False
    is_rest: bool = False  # It is the `*args` parameter.
    is_copied: bool = False
    padded: _Dimensions = ()
    fill: float | None = None


class Parameters(NamedTuple):
    """The last arguments of `_core.Cache`. The core checks what they say of one another."""

    items: tuple[Parameter, ...] = ()
    buckets: tuple[tuple[bytes, tuple[int, ...]], ...] = ()
    trim: _Dimensions = ()
    has_nested_trim: bool = False
    dynamic: tuple[tuple[str, ...], tuple[int, ...]] = ((), ())  # Their names and positions.


def _encoded(dimensions: Mapping[int, str]) -> _Dimensions:
    return tuple((axis, encode_name(bucket)) for axis, bucket in dimensions.items())


def _sizes(name: str, given: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"bucket '{name}' must be a list of sizes, not {type(given).__name__}")
    return tuple(_integer(f"a size of bucket '{name}'", size) for size in given)


def _signature_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A function that has no signature is taken to accept anything."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return _signature_of(lambda *args, **kwargs: None)


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    signature = _signature_of(function)
    return tuple(each.name for each in signature if each.kind <= each.POSITIONAL_OR_KEYWORD)


def read_parameters(
    function: Callable[..., Any],
    dynamic: Iterable[str],
    copy: Iterable[str],
    buckets: Mapping[str, Iterable[int]],
    pad: Mapping[str, Pad],
    trim: object,
) -> tuple[Parameters, Trim]:
    if not isinstance(buckets, Mapping):
        raise TypeError("buckets maps names to sizes, as {'batch': [1, 2, 4]} does")
    if not isinstance(pad, Mapping) or not all(isinstance(each, Pad) for each in pad.values()):
        raise TypeError("pad maps names of arguments to relaunch.Pad objects")
    copied = dict.fromkeys([*([copy] if isinstance(copy, str) else copy), *pad])
    signature, positional = _signature_of(function), positional_names(function)
    named = [*positional, *(each.name for each in signature if each.kind == each.KEYWORD_ONLY)]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in signature)
    for option, names in (("copy= or pad=", copied), ("dynamic=", dynamic)):
        for name in names:
            if name not in named and not (takes_any and isinstance(name, str)):
                raise ValueError(f"{option} names {name!r}, and the parameters are {named}")
    places = {
        sys.intern(name): positional.index(name) if name in positional else _NO_POSITION
        for name in dynamic
    }

    def parameter(name: str) -> Parameter:
        plain = Parameter(encode_name(name), name not in positional, is_copied=name in copied)
        if name not in pad:
            return plain
        return plain._replace(padded=_encoded(pad[name].dimensions), fill=pad[name].fill)

    trimmed: list[tuple[Any, str]] = []
    trims = read_trim(trim, trimmed)
    return Parameters(
        (*map(parameter, dict.fromkeys([*positional, *copied])), Parameter(b"args", is_rest=True)),
        tuple((encode_name(name), _sizes(name, sizes)) for name, sizes in buckets.items()),
        tuple((_integer("a dimension of trim", at), encode_name(name)) for at, name in trimmed),
        not isinstance(trims, Span),
        (tuple(places), tuple(sorted(places.values()))),
    ), trims


def bucket_for(
    pad_size: Callable[[bytes, int], int | None], sizes: Mapping[str, int]
) -> int | dict[str, int]:
    if not sizes:
        raise TypeError("bucket_for takes a size for one or more buckets, as in batch=3")
    asked = {name: _integer(name, size) for name, size in sizes.items()}
    padded = {name: pad_size(encode_name(name), size) for name, size in asked.items()}
    # A call with any size above its largest bucket is not padded at all.
    found = {name: size for name, size in padded.items() if size} if all(padded.values()) else asked
    return found if len(found) > 1 else next(iter(found.values()))
