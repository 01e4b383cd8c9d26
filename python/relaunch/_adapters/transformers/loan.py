"""Moves the contents of a dynamic cache into fixed buffers, and back when anything looks at them.

So `generate` keeps its own cache. It may reorder it, crop it, or give it to the caller.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

from transformers import cache_utils

from .buffers import Buffers
from .layout import decoder_cache

_CONTENTS = ("keys", "values", "cumulative_length")


class _Lent(cache_utils.DynamicLayer):  # type: ignore[misc]
    """The class of a layer whose contents are in the buffers."""

    _loan: Loan

    def get_seq_length(self) -> int:
        return self._loan.length

    def __getattr__(self, name: str) -> Any:
        if name not in _CONTENTS:
            raise AttributeError(f"a layer of the cache has no attribute {name!r}")
        self._loan.end()
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._loan.end()
        setattr(self, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._loan.end()
        return self.__reduce_ex__(protocol)


@functools.cache
def _lent(cls: type) -> type:
    return type(cls.__name__, (_Lent, cls), {})


class Loan:
    def __init__(self, cache: Any, buffers: Buffers, rows: int) -> None:
        """The buffers must have been loaded from `cache`, which is not kept alive."""
        self._cache, self._rows = weakref.ref(cache), rows
        self.buffers = buffers
        self.length: int = decoder_cache(cache).get_seq_length()
        self._layers: list[tuple[weakref.ref[Any], type, Any]] = []
        for layer, ours in zip(decoder_cache(cache).layers, buffers.cache.layers, strict=True):
            if isinstance(ours, cache_utils.StaticLayer):
                cls: type = type(layer)
                self._layers.append((weakref.ref(layer), cls, ours))
                layer._loan, layer.__class__ = self, _lent(cls)
                for name in _CONTENTS:
                    vars(layer).pop(name, None)

    @property
    def cache(self) -> Any:
        """It is None once the loan has ended, or the cache has died."""
        return self._cache() if self._layers else None

    @property
    def is_full(self) -> bool:
        return bool(self.length == self.buffers.layout.length)

    def end(self) -> None:
        while self._layers:
            reference, cls, ours = self._layers[-1]
            if (layer := reference()) is not None:
                # These are the bounds that a layer with a sliding window keeps.
                start = 1 - layer.sliding_window if layer.is_sliding else 0
                for name in ("keys", "values"):
                    filled = getattr(ours, name)[: self._rows, :, : self.length]
                    vars(layer)[name] = filled[:, :, start:].clone()
                if layer.is_sliding:
                    vars(layer)["cumulative_length"] = self.length
                object.__setattr__(layer, "__class__", cls)
                del layer._loan
            self._layers.pop()
