"""Finds functions that PyTorch's libraries export, and that it does not offer to Python."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any


@functools.cache
def find(library: str, symbol: str) -> Any:
    """A function of ctypes', or None if this version of PyTorch does not have it."""
    try:
        return ctypes.PyDLL(library, os.RTLD_NOLOAD)[symbol]
    except (OSError, AttributeError):
        return None
