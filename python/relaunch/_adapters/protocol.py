"""What `graphed` asks of an array library whose own operations it captures.

An adapter is a module with a `FRAMEWORK`. It is imported only after its library has been.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from .._core import Device, Tensor

_ADAPTERS = {
    "torch": "relaunch._adapters.torch.adapter",
    "pyopencl": "relaunch._adapters.pyopencl.adapter",
}

# Whose memory a span is, as `Capture.classify` tells it.
OUTSIDE, ARGUMENT, TEMPORARY, UNUSED = range(4)


class Memory(NamedTuple):
    """The bytes that a tensor can reach. Addresses off the host are only compared."""

    begin: int
    end: int
    on_host: bool
    layout: object  # equal for tensors of one device, shape and dtype


class Recorder(Protocol):
    """Begins and ends the driver's capture in our place, once for each stretch between breaks."""

    def begin(self, stream: int, /) -> None: ...

    def end(self, keep: bool, /) -> tuple[int, int, Callable[[], bool] | None] | None:
        """The driver's graph and executable, whose owner the capture must hold, and a relay.

        A relay launches the graph in our place, until it returns True. None if nothing is kept.
        """


class Lane(Protocol):
    """`_core.Lane(device)`: graphs in one lane never overlap, and count its `bytes` once."""

    bytes: int


class Capture(Protocol):
    """The library's side of one watched or recorded run. Once that ends, using it is an error."""

    @property
    def device(self) -> Device: ...
    @property
    def recording(self) -> bool: ...
    @property
    def running(self) -> bool:
        """Whether work takes effect as it is launched: in a warm-up, and on the CPU and OpenCL."""

    @property
    def active(self) -> bool:
        """False inside a graph break, on other threads, and once the run has ended."""

    @property
    def refused(self) -> bool: ...
    def refuse(self, reason: str, lasting: bool = False, /) -> None:
        """The key runs eagerly, and is tried again unless `lasting`. The first reason is kept."""

    def launch(self, name: str, /) -> None:
        """Starts a line in the trace, which is compared with the warm-up's and by check mode."""

    def use(self, position: int, begin: int, end: int, on_host: bool, owner: object, /) -> int:
        """Adds memory to that line, and keeps `owner` (or None) unless it is an argument's."""

    def scalar(self, position: int, value: int | float | str, /) -> None: ...
    def new(self, begin: int, end: int, on_host: bool, blank: bool, counted: bool, /) -> None:
        """Memory that the run has just made; `blank` if uninitialized, `counted` if a lane's."""

    def classify(self, begin: int, end: int, /) -> int: ...
    def hold(self, owner: object, size: int = 0, /) -> None:
        """Keeps `owner` as long as the graph, which counts `size` more bytes."""

    def ignore_warm_up(self) -> None:
        """For a function that is known to launch other work when it is being captured."""

    # These four are for before the run.
    def argument(self, begin: int, end: int, on_host: bool, name: str, /) -> None: ...
    def use_own_stream(self) -> None: ...
    def record_with(self, recorder: Recorder, /) -> None: ...
    def join_lane(self, lane: Lane, /) -> None: ...


class Run(NamedTuple):
    capture: Capture
    options: Mapping[str, Any]  # graphed's `outputs`, `max_bytes`, `pool` and `generators`
    shared: dict[str, Any]  # by all runs of the function, until it is cleared
    last_notes: Mapping[str, Any]  # of this key's warm-up or last capture; else empty
    # Lives as long as the graph. If it has "after_replay", each replay gives that the key's leaves.
    notes: dict[str, Any]
    values: Sequence[Any]  # the arguments that a framework owns


class Framework:
    """The defaults are those of a library that needs nothing done."""

    is_adapter = True
    # True: `key` describes its objects. False: they are read through DLPack.
    has_own_keys = False
    # Attributes of its objects that a function may change, since the adapter keeps them right.
    bookkeeping: tuple[str, ...] = ()

    def owns(self, cls: type) -> bool:
        raise NotImplementedError

    def is_subclass(self, cls: type) -> bool:
        """Whether its objects may behave in their own way. Then `key` describes them too."""
        return False

    def key(self, value: Any) -> tuple[object, ...]:
        """All that launches can depend on, as plain values."""
        raise NotImplementedError

    def enter(
        self, device: Device | None, values: list[Any]
    ) -> tuple[Device, int, object] | str | None:
        """Comes before every call, hits too, that has arguments with keys of ours, or is on CUDA.

        `values` are the arguments that we own, and `device` is None if nothing has named one. Gives
        the call's device, the stream to make current for it and a value to add to its key; or the
        reason to run it eagerly; or None to stay out of it.
        """
        return None

    def call(
        self,
        device: Device,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Runs the function, or a graph break, of a call that we entered, on the current stream."""
        return function(*args, **kwargs)

    def prepare(self, run: Run) -> None:
        """Comes before every watched or recorded run, on any device."""

    def watch(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """Surrounds the function in that run, inside the driver's capture and outside `call`."""
        return contextlib.nullcontext()

    def memory(self, value: Any) -> Memory | None:
        """None for an object of ours that is not a tensor."""
        raise NotImplementedError

    def clone(self, tensor: Any) -> Any:
        """A new tensor with the same values, copied in the order of the current stream."""
        raise NotImplementedError

    def copy(self, to: Any, source: Any) -> None:
        raise NotImplementedError

    def can_adopt(self, like: Any) -> bool:
        return False

    def adopt(self, tensor: Tensor, like: Any) -> Any:
        """An object of the type of `like` over the same memory, which it keeps alive."""
        raise NotImplementedError

    def is_written(self, shared: Mapping[str, Any], tensor: Any) -> bool:
        """Whether a run was seen to write to this memory, other than through an argument."""
        return False

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        """A function that makes `view` of any tensor laid out as `base`. It keeps neither."""
        return None


def loaded() -> list[Framework]:
    """The adapters of the libraries that the process has imported."""
    return [
        importlib.import_module(adapter).FRAMEWORK
        for library, adapter in _ADAPTERS.items()
        if sys.modules.get(library) is not None
    ]
