"""Says what to change, if it is an optimizer that keeps a run from being captured."""

from __future__ import annotations

import sys
from typing import Any

import torch


def _optimizer_on_stack() -> tuple[Any, bool]:
    """The optimizer that is taking a step, and whether it is a GradScaler that runs now."""
    frame: Any = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(("torch.optim.", "torch.amp.")):
            for name in ("self", "optimizer"):
                if isinstance(found := frame.f_locals.get(name), torch.optim.Optimizer):
                    return found, module.startswith("torch.amp.")
        frame = frame.f_back
    return None, False


def about_optimizer() -> str | None:
    optimizer, is_scaler = _optimizer_on_stack()
    if optimizer is None:
        return None
    name, groups = type(optimizer).__name__, optimizer.param_groups
    if is_scaler:
        return f"GradScaler reads the device on the host, unless {name} is made with fused=True"
    if any(group.get("capturable") is False for group in groups):
        return f"{name} counts its steps on the host, unless it is made with capturable=True"
    if name == "SGD" and any(torch.is_tensor(each["lr"]) and not each["fused"] for each in groups):
        return "SGD reads a learning rate that is a tensor on the host, unless it has fused=True"
    return None
