"""Runs one of PyTorch's own operators. Guards follow no code that is called from this module.

A back end may implement such an operator in Python, and its state is not the user's.
"""

from collections.abc import Callable
from typing import Any


def run(dispatch: Callable[..., Any], *arguments: Any) -> Any:
    return dispatch(*arguments)
