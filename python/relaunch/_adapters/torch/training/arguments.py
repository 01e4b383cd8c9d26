"""Keeps the buffers of copied arguments out of autograd's graph, since later calls refill them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .nesting import replaced


def call_with_own_tensors(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    copies: Sequence[tuple[Any, Any]],
) -> Any:
    """Gives the function the caller's tensors, or new copies of those that were padded."""
    if not copies:
        return function(*args, **kwargs)
    own = {id(b): given if given.shape == b.shape else b.clone() for b, given in copies}
    versions = {key: None if t.is_inference() else t._version for key, t in own.items()}
    args, kwargs = replaced((tuple(args), dict(kwargs)), own)
    try:
        return function(*args, **kwargs)
    finally:
        for buffer, _ in copies:  # The buffer is about to be copied back.
            if versions[id(buffer)] not in (None, (tensor := own[id(buffer)])._version):
                with torch.no_grad():
                    buffer.data.copy_(tensor)
