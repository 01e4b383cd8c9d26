"""Keeps a GradScaler's own records from counting as a change that the function makes."""

from __future__ import annotations

import sys
from typing import Any

import torch


class Scalers:
    """`update` replaces a scaler's records with an empty dict. An emptied one does as well."""

    def __init__(self) -> None:
        self._records: dict[int, tuple[Any, Any]] = {}

    def on_update(self) -> None:
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__") != "torch.amp.grad_scaler":
            frame = frame.f_back
        if frame and isinstance(scaler := frame.f_locals.get("self"), torch.amp.GradScaler):
            self._records.setdefault(id(scaler), (scaler, scaler._per_optimizer_states))

    def reuse_records(self) -> None:
        for scaler, records in self._records.values():
            if not scaler._per_optimizer_states:
                records.clear()
                scaler._per_optimizer_states = records
