"""The cache in TVM's form."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .. import _core
from .._adapters.protocol import Options
from .controls import Controls, new_cache
from .observer import WrappedFunction
from .parameters import Parameter, Parameters

R = TypeVar("R")

# These are the parameters of `_apply`, but for the function, which is not in the key.
_PARAMETERS = Parameters(
    (Parameter(b"index"), Parameter(b"shape"), Parameter(b"args", is_rest=True))
)


def _apply(function: Callable[..., R], index: int, shape: object, /, *args: Any) -> R:
    return function(*args)


def _index(index: int) -> int:
    return operator.index(index) & (1 << 64) - 1


class GraphCache(Controls):
    """The cache in TVM's form, where an index names the function.

    Threads may share it. It can also be the `vm` of the vm.builtin.cuda_graph functions.
    """

    __module__ = "relaunch"

    def __init__(
        self,
        *,
        device: object = None,
        max_graphs: int | None = None,
        max_bytes: int | None = None,
        strict: bool = False,
        check: int | None = None,
    ) -> None:
        self._device = device
        self._cache = new_cache("GraphCache", max_graphs, max_bytes, check, strict, _PARAMETERS)
        options = Options("reuse", max_bytes, fills_outputs=True)
        names = ("func", "index", "shape")
        self._wrapped = WrappedFunction("GraphCache", _apply, _apply, names, self._cache, options)
        self._dispatch = _core.Dispatcher(self._cache, _apply, self._wrapped, None, device, True)

    def run_or_capture(
        self,
        func: Callable[..., R],
        args: Iterable[Any],
        index: int,
        shape: Iterable[int] | None = None,
    ) -> R:
        """Has the effect of `func(*args)`, with a graph for each index, shape and arguments.

        The first call is a `precapture`. Every call returns the graph's own tensors, which the next
        one overwrites. During a capture, its launches join that capture.
        """
        result: R = self._dispatch(func, _index(index), _sizes(shape), *args)
        return result

    def precapture(
        self,
        func: Callable[..., R],
        args: Iterable[Any],
        index: int,
        shape: Iterable[int] | None = None,
    ) -> R:
        """Like `run_or_capture`, but it captures even if the cache is sealed or full."""
        result: R = self._dispatch._precapture(func, _index(index), _sizes(shape), *args)
        return result

    def get_cached_alloc(self, func: Callable[[], R], index: int) -> R:
        """Calls `func()` once for each index and device; the cache keeps the result until it ends.

        It may be called during a capture.
        """
        result: R = self._cache.allocation(func, _index(index), self._device)
        return result

    def __relaunch_object__(self) -> object:
        return self._cache


def _sizes(shape: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if shape is None else tuple(map(operator.index, shape))
