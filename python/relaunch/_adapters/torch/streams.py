"""Keeps PyTorch's current stream in step with ours for the length of a `with` block."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from ... import _core

_IN_STEP = contextlib.nullcontext()


def on_stream(index: int, handle: int) -> contextlib.AbstractContextManager[Any]:
    if torch._C._cuda_getCurrentRawStream(index) == handle:
        return _IN_STEP
    # Handle 1 is the driver's other name for the default stream.
    stream = (
        torch.cuda.ExternalStream(handle, index) if handle > 1 else torch.cuda.default_stream(index)
    )
    context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(stream)
    return context


def on_current_stream(device: _core.Device) -> contextlib.AbstractContextManager[Any]:
    return on_stream(device.index, _core.get_raw_stream(device))
