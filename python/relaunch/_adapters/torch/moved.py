"""Lets a graph take CUDA tensors at any address, by having its recording use copies of them.

The core makes the buffers, and copies to and from them in each replay. That is right only for
PyTorch's own operations, which stay inside the tensors that they are given.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ... import _core
from ..protocol import ARGUMENT, Capture
from .operators import Operator, tensors_in
from .tensors import PLAIN_TYPES, is_plain, span


def _is_usual(tensor: Any) -> bool:
    is_known = type(tensor) in PLAIN_TYPES and tensor.is_cuda and is_plain(tensor)
    return is_known and not tensor.is_conj() and not tensor.is_neg()


class MovedTensors:
    """Make it before the run begins."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        with torch.inference_mode(False):
            copies = sorted(capture.copies, key=lambda copy: copy[0])
            self._begins = [begin for begin, _ in copies]
            self._storages = [
                torch.from_dlpack(buffer.__dlpack__(stream=-1)).untyped_storage()
                for _, buffer in copies
            ]
        self.has_copies = bool(copies)
        self._stand_ins: list[tuple[Any, Any, int]] = []
        self._leaves = {id(each): each for each in _core._current_leaves() if _is_usual(each)}
        for leaf in self._leaves.values():
            capture.allow_copy(*span(leaf))

    def _copy_at(self, tensor: Any) -> int | None:
        """Which of the copies the tensor is in, if any."""
        if not self.has_copies or not tensor.is_cuda or not tensor.numel():
            return None
        begin, end = span(tensor)
        index = bisect.bisect_right(self._begins, begin) - 1
        is_inside = index >= 0 and end <= self._begins[index] + self._storages[index].nbytes()
        return index if is_inside else None

    def _in_buffer(self, tensor: Any) -> Any:
        """The same view of the buffer, if the tensor is in memory that is copied."""
        if (index := self._copy_at(tensor)) is None:
            return tensor
        offset, rest = divmod(tensor.data_ptr() - self._begins[index], tensor.element_size())
        if rest or not _is_usual(tensor):
            return tensor  # The core notices that the recording used the caller's own memory.
        with torch.inference_mode(False):
            view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            return view.set_(self._storages[index], offset, tensor.shape, tensor.stride())

    def stand_ins(self) -> dict[int, Any]:
        """Buffers to pass in place of arguments, by id. Compiled code reaches no dispatcher."""
        for leaf in self._leaves.values() if self.has_copies else ():
            is_bare = type(leaf) is torch.Tensor and not leaf.requires_grad and not vars(leaf)
            if is_bare and (buffer := self._in_buffer(leaf)) is not leaf:
                self._stand_ins.append((leaf, buffer, buffer._version))
        return {id(leaf): buffer for leaf, buffer, _ in self._stand_ins}

    def note_operation(self, operator: Operator, inputs: Sequence[Any]) -> None:
        if operator.needs_addresses:
            for tensor in filter(is_plain, inputs):
                self._capture.pin(*span(tensor))
        elif operator.writes_statistics:
            for tensor in inputs[1:]:
                self.note_write(tensor)

    def note_write(self, tensor: Any) -> None:
        if is_plain(tensor) and self._capture.classify(*span(tensor)) == ARGUMENT:
            self._capture.note_use(*span(self._in_buffer(tensor)), True)

    def compute(
        self,
        operator: Any,
        run: Callable[[Any, Any, list[Any]], Any],
        args: Any,
        kwargs: Any,
        inputs: list[Any],
        may_view: bool,
    ) -> Any:
        """Calls `run` with the buffers. The function itself never gets a view of one from here."""
        if all(self._copy_at(each) is None for each in inputs):
            return run(args, kwargs, inputs)
        given: dict[int, tuple[Any, Any]] = {}

        def substitute(tensor: Any) -> Any:
            if (buffer := self._in_buffer(tensor)) is not tensor:
                given[id(buffer)] = tensor, buffer
            return buffer

        new_args, new_kwargs = tree_map_only(torch.Tensor, substitute, (args, kwargs))
        result = run(new_args, new_kwargs, tensors_in((new_args, new_kwargs)))
        if may_view and any(_overlap(result, buffer) for _, buffer in given.values()):
            return operator(*args, **kwargs)
        if not given:
            return result
        return tree_map_only(torch.Tensor, lambda each: given.get(id(each), (each,))[0], result)

    def finish(self, written: Callable[[], Sequence[int]]) -> None:
        """Notes the writes that only a tensor's version shows. `written` gives leaves' places."""
        changed = [leaf for leaf, buffer, version in self._stand_ins if buffer._version != version]
        torch._C._increment_version(changed)
        leaves = _core._current_leaves()
        for tensor in (*changed, *(leaves[at] for at in written())):
            self.note_write(tensor)


def _overlap(one: Any, other: Any) -> bool:
    (begin, end), (other_begin, other_end) = span(one), span(other)
    return begin < other_end and other_begin < end
