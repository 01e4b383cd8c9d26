"""Copies between the device and pinned memory, which a graph can make as often as it replays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import _core
from ..protocol import ARGUMENT, Capture
from .streams import on_current_stream
from .tensors import is_dense, span


def _is_plain_copy(to: Any, source: Any) -> bool:
    """For any other, PyTorch would first convert the values on the host."""
    are_alike = to.dtype == source.dtype and to.shape == source.shape
    both_in_order = to.is_contiguous() and source.is_contiguous()
    is_one_block = both_in_order or (to.stride() == source.stride() and is_dense(to))
    return are_alike and is_one_block and not any(t.is_conj() or t.is_neg() for t in (to, source))


def _blocks(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    names = (parameter.name for parameter in operator._schema.arguments)
    return not (dict(zip(names, args, strict=False)) | kwargs).get("non_blocking")


class PinnedCopies:
    """Those of one watched run."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._device = capture, capture.device
        self._waits = self._uses_arguments = False

    def is_replayable(
        self, name: str, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], host: Any
    ) -> bool:
        """`host` is the operation's one tensor on the CPU, which the run has not made."""
        if host.requires_grad or not host.is_pinned():
            return False
        if host is args[0] and name == "copy_":
            # After a copy that blocks, the function may look at the values.
            return _is_plain_copy(host, args[1]) and not _blocks(operator, args, kwargs)
        is_source = host is args[1 if name == "copy_" else 0]
        return is_source and is_dense(host) and not host.is_conj() and not host.is_neg()

    def run(
        self, name: str, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], host: Any
    ) -> Any:
        """Runs the operation. A recording cannot wait for the copy, so each replay does."""
        blocks, recording = _blocks(operator, args, kwargs), self._capture.recording
        self._waits |= blocks
        if self._capture.classify(*span(host)) == ARGUMENT:
            self._uses_arguments = True
        else:
            self._capture.hold(host.untyped_storage())
        non_blocking = recording or not blocks
        if name == "copy_" and _is_plain_copy(args[0], args[1]):
            return operator(args[0], args[1], non_blocking)
        staged = torch.empty_like(host, device=str(self._device)).copy_(host, non_blocking)
        if name == "_to_copy" and _changes_only_device(host, kwargs):
            return staged
        return operator(*[staged if each is host else each for each in args], **kwargs)

    def after_replay(self) -> Callable[[], None] | None:
        device = self._device

        def wait() -> None:
            with on_current_stream(device):
                torch.cuda.current_stream(device.index).synchronize()

        def keep_from_reuse() -> None:
            """The pinned allocator holds back a block until its last copy has run."""
            for leaf in _core._given_leaves():
                if isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.numel():
                    with on_current_stream(device):
                        leaf.detach().as_strided((), ()).to(device.index, non_blocking=True)

        return wait if self._waits else keep_from_reuse if self._uses_arguments else None


def _changes_only_device(host: Any, options: dict[str, Any]) -> bool:
    keeps_format = options.get("memory_format") in (None, torch.preserve_format)
    return keeps_format and options.get("dtype") in (None, host.dtype)
