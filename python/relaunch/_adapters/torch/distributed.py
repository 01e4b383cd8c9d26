"""Finds host code in collectives and in DistributedDataParallel, before a capture meets it."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

ENTRY_NAME = "_pre_forward"  # DistributedDataParallel begins each step with this method.
_LAST_TIMED_STEP = 10  # It counts from 0, and reads the events of each step in the next one.
_NEVER = (1 << 31) - 1


def is_on_host(args: Sequence[Any], device: Any) -> bool:
    """Whether this collective takes tensors of the device through the host, as gloo does."""
    for each in args:
        if isinstance(each, torch.ScriptObject) and each._type().name() == "ProcessGroup":
            backend = torch.distributed.ProcessGroup.unbox(each)._get_backend(device)
            return backend.name() in ("gloo", "mpi")
    return False


def before_step(frame: FrameType, is_recording: bool) -> str | None:
    """Gives an objection, if the step will wait for the events that timed the last one."""
    if frame.f_globals.get("__name__") != "torch.nn.parallel.distributed":
        return None
    model = frame.f_locals["self"]
    if not (model.logger and torch.is_grad_enabled() and model.require_backward_grad_sync):
        return None
    if model._get_ddp_logging_data().get("iteration", 0) < _LAST_TIMED_STEP:
        return (
            "DistributedDataParallel waits for the device in its first 11 steps: make those with "
            "the plain function"
        )
    if is_recording:
        # It would time each hundredth step too, and cannot read an event that a capture recorded.
        model._set_ddp_runtime_logging_sample_rate(_NEVER)
    return None
