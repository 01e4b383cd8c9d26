"""The sizes that arguments are padded to, and how results are cut back."""

from __future__ import annotations

import bisect
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _core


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

    def _axes(self, argument: str, rank: int) -> dict[int, str]:
        """The dimensions, counted from the first."""
        for axis in self.dimensions:
            if not -rank <= axis < rank:
                raise ValueError(
                    f"argument '{argument}' is padded in dimension {axis}, and has only {rank}"
                )
        axes = {axis % rank: name for axis, name in self.dimensions.items()}
        if len(axes) < len(self.dimensions):
            raise ValueError(f"{self} names one dimension of argument '{argument}' twice")
        return axes


def _sizes(name: str, given: Iterable[int]) -> list[int]:
    if not isinstance(given, Iterable):
        raise TypeError(f"bucket '{name}' must be a list of sizes, not {type(given).__name__}")
    sizes = sorted({_integer(f"a size of bucket '{name}'", size) for size in given})
    if not sizes or sizes[0] < 1:
        raise ValueError(f"bucket '{name}' needs one or more sizes, each at least 1")
    return sizes


class Buckets:
    def __init__(
        self,
        buckets: Mapping[str, Iterable[int]],
        pad: Mapping[str, Pad],
        trim: Mapping[int, str],
    ) -> None:
        if not isinstance(buckets, Mapping):
            raise TypeError("buckets maps names to sizes, as {'batch': [1, 2, 4]} does")
        if not isinstance(pad, Mapping) or not all(isinstance(p, Pad) for p in pad.values()):
            raise TypeError("pad maps names of arguments to relaunch.Pad objects")
        self._sizes = {name: _sizes(name, sizes) for name, sizes in buckets.items()}
        self.trimmed = _dimensions("trim", trim)
        padded = [name for each in pad.values() for name in each.dimensions.values()]
        for name in (*padded, *self.trimmed.values()):
            self._of(name)
        for name in self._sizes:
            if name not in padded:
                raise ValueError(f"no argument in pad= has a dimension in bucket '{name}'")

    def _of(self, name: str) -> list[int]:
        if name not in self._sizes:
            raise ValueError(f"there is no bucket '{name}'; buckets= has {list(self._sizes)}")
        return self._sizes[name]

    def pad(self, sizes: Mapping[str, int]) -> dict[str, int] | str:
        """The padded sizes, or why there are none."""
        padded = {}
        for name, size in sizes.items():
            known = self._sizes[name]
            if size > known[-1]:
                return f"'{name}' is above its largest bucket, {known[-1]}"
            padded[name] = known[bisect.bisect_left(known, size)]
        return padded

    def bucket_for(self, sizes: Mapping[str, int]) -> int | dict[str, int]:
        if not sizes:
            raise TypeError(f"bucket_for takes a size for one or more of {list(self._sizes)}")
        asked = {name: _integer(name, size) for name, size in sizes.items()}
        for name, size in asked.items():
            self._of(name)
            if size < 0:
                raise ValueError(f"{name} must not be negative, and is {size}")
        padded = self.pad(asked)
        found = asked if isinstance(padded, str) else padded
        return found if len(found) > 1 else next(iter(found.values()))

    def trim(self, tensor: Any, real: Mapping[str, int], padded: Mapping[str, int]) -> Any:
        """A view of the part of a result that the padding had no share in."""
        shape = list(tensor.shape)
        kept = shape.copy()
        for axis, name in self.trimmed.items():
            if name not in padded or not -len(shape) <= axis < len(shape):
                continue
            if shape[axis] == padded[name]:
                kept[axis] = real[name]
            elif shape[axis] != 1:
                raise ValueError(
                    f"trim= cuts dimension {axis} of each result, and one of shape {tuple(shape)} "
                    f"does not have the padded '{name}', {padded[name]}, there"
                )
        if kept == shape:
            return tensor
        if type(tensor) is _core.Tensor:
            return _core._view(tensor, kept, tensor.strides, 0)
        while kept[-1] == shape[len(kept) - 1]:
            kept.pop()
        return tensor[tuple(map(slice, kept))]
