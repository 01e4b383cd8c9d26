"""What a function that uses autograd keeps between its calls, and during one."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .gradients import Gradients

if TYPE_CHECKING:
    from ...protocol import Notes
    from .tape import Tape
    from .watch import AutogradWatch


@dataclasses.dataclass
class TrainingNotes:
    gradients: Gradients = dataclasses.field(default_factory=Gradients)
    has_accumulated: bool = False  # Whether a run has added to a gradient.
    has_left_history: bool = False  # Whether a run has returned something to differentiate.
    enables_grad: bool = False  # Whether a run has used autograd though its caller had it off.
    is_backward: bool = False  # Whether the function is our own, which runs a tape backward.
    backward: Callable[..., Any] | None = None  # That function, for the tapes of this one.

    def can_use_buffers(self, given: Sequence[Any]) -> bool:
        """Whether autograd will be done with the copies of these arguments when the call ends."""
        is_whole_step = self.has_accumulated and not self.has_left_history
        return is_whole_step and not torch._C._any_requires_grad(*given)


@dataclasses.dataclass
class RoutedCall:
    """A call that the router is making."""

    function: object
    shared: Notes
    is_padded: bool
    precaptures: bool
    in_function: bool = False  # While this is set, any graphed call is an inner one.
    # A replay of a tape leaves these two for the router.
    tape: Tape | None = None
    given: Sequence[Any] = ()
    # Gives the parameters the gradients of a precapture's warm-up, which were set aside.
    finish: Callable[[], None] | None = None


class _ThreadState(threading.local):
    routed: RoutedCall | None = None
    watch: AutogradWatch | None = None


thread = _ThreadState()
