"""Counts a replay's writes as PyTorch would, so that autograd notices an overwritten tensor."""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ... import _core
from . import symbols

_increment = torch._C._increment_version
_BUMP_VERSION = "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"


def _counts_writes(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not torch.Tensor.is_inference(value)


def _counter_of(tensor: Any) -> Any:
    """A tensor that has the same count of writes, and keeps no memory alive."""
    with torch.inference_mode(False), torch._C.DisableTorchFunction():
        counter = tensor.detach()
        counter.data = counter.new_empty(0)
    return counter


def _incrementer(counters: list[Any]) -> Callable[[], None]:
    """A decoder writes to a few tensors in each layer, so this can be much of a hit's time."""
    bump = ctypes.cast(symbols.find("libtorch_cpu.so", _BUMP_VERSION), ctypes.c_void_p).value
    if bump is None:
        return functools.partial(_increment, counters)
    tensors = array.array("Q", [each._cdata for each in counters]).tobytes()
    return functools.partial(_core._bump_versions, bump, tensors, counters)


class Writes:
    """The arguments and the outside tensors that one watched run writes to."""

    def __init__(self) -> None:
        self._leaves = _core._current_leaves()
        self._before = {at: t._version for at, t in enumerate(self._leaves) if _counts_writes(t)}
        self.outside: dict[int, Any] = {}

    def add_outside(self, tensor: Any) -> None:
        base = tensor if tensor._base is None else tensor._base
        self.outside[id(base)] = base

    def places(self) -> list[int]:
        """Those of the written arguments, among the call's leaves."""
        return [at for at, version in self._before.items() if self._leaves[at]._version != version]

    def counting(self) -> list[Callable[[], None]]:
        """What each replay has to call."""
        places = self.places()
        counters = [_counter_of(each) for each in self.outside.values() if _counts_writes(each)]
        actions = [_incrementer(counters)] if counters else []
        if places:
            actions.append(functools.partial(_core._call_with_given, _increment, tuple(places)))
        return actions


def copies_in_call() -> list[tuple[Any, Any]]:
    """Each buffer that the function gets in place of a tensor, with that tensor."""
    pairs = zip(_core._current_leaves(), _core._given_leaves(), strict=True)
    return [pair for pair in pairs if pair[0] is not pair[1] and isinstance(pair[0], torch.Tensor)]


@contextlib.contextmanager
def counting_for_given(copies: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """Counts a write to a buffer against the caller's tensor, which the copy back does not."""
    before = [
        (buffer, given, buffer._version) for buffer, given in copies if _counts_writes(buffer)
    ]
    try:
        yield
    finally:
        _increment([given for buffer, given, version in before if buffer._version != version])
