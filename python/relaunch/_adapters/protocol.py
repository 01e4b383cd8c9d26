"""What `graphed` asks of an array library, and what it gives the library's adapter in return."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from .._core import Device, StreamContext, Tensor
    from .._reasons import Reason, Refusal
    from .torch.pool import Pool

T = TypeVar("T")

# The answers of `Capture.classify`. Memory is from outside the call, or is an argument's, or the
# run has made it. UNUSED is memory that the run has made, and that no kernel has used yet.
OUTSIDE, ARGUMENT, TEMPORARY, UNUSED = range(4)


class Memory(NamedTuple):
    """The bytes that a tensor can reach. Addresses on a device are compared, and never read."""

    begin: int
    end: int
    on_host: bool
    layout: object  # It is equal for tensors of the same device, shape and dtype.


# A tensor's device, address or handle, offset in bytes, shape, strides in elements, and dtype.
Layout = tuple["Device", int, int, Sequence[int], Sequence[int], str]


class Recorder(Protocol):
    """Begins and ends the driver's capture in our place, once for each segment between breaks."""

    def begin(self, stream: int, /) -> None: ...

    def end(self, keep: bool, /) -> tuple[int, int, Callable[[], bool] | None] | None:
        """Gives the driver's graph, its executable and the framework's launch, if `keep` is true.

        The capture must hold the owner of the first two. The framework's launch is optional. It is
        called in place of our own launch, until it returns True.
        """


class ReplayOrder(Protocol):
    """A `_core.ReplayOrder`, which makes graphs that share memory replay one at a time."""

    def set_bytes(self, size: int, /) -> None:
        """Gives the size of the shared memory, which is counted once for all of those graphs."""


class Capture(Protocol):
    """The library's side of one watched or recorded run. Using it after the run is an error."""

    @property
    def device(self) -> Device: ...
    @property
    def on_host(self) -> bool: ...
    @property
    def captured_by_driver(self) -> bool:
        """Whether any library's launches are recorded, even those that we never see."""

    @property
    def recording(self) -> bool: ...
    @property
    def running(self) -> bool:
        """Whether work takes effect as it is launched: in a warm-up, and on the CPU and OpenCL."""

    @property
    def active(self) -> bool:
        """False inside a graph break, on other threads, and once the run has ended."""

    @property
    def will_be_checked(self) -> bool:
        """Whether it is a recording, which check mode will compare with later ones."""

    @property
    def launches(self) -> int:
        """How many have gone through the library so far."""

    @property
    def refused(self) -> bool: ...
    def refuse(
        self,
        reason: Reason,
        text: str,
        /,
        *,
        permanent: bool = False,
        mild: bool = False,
        after_launch: bool = False,
        place: str | None = None,
    ) -> None:
        """Makes the key run eagerly, for good if `permanent`. Only the first refusal is kept.

        The advice for `reason` is added to the text, and so is the line that the user's code has
        reached, unless `place` names another. A `mild` refusal does not make a strict function
        raise. With `after_launch`, the recording is still launched, for this one call.
        """

    def launch(self, name: str, /) -> None:
        """Adds a launch to the trace, which is compared with the warm-up's, and by check mode."""

    def use(self, position: int, begin: int, end: int, on_host: bool, owner: object, /) -> int:
        """Adds memory to the last launch, and keeps `owner` alive unless it is an argument's."""

    def scalar(self, position: int, value: Hashable, /) -> None: ...
    def new(self, begin: int, end: int, on_host: bool, blank: bool, counted: bool, /) -> None:
        """Reports memory that the run has just made.

        It is `blank` if it is uninitialized, and `counted` if its size is already accounted for.
        """

    def guarded(self, begin: int, end: int, /) -> None:
        """Reports memory from outside that each call finds through a guard, and keeps alive."""

    def note_use(self, begin: int, end: int, writes: bool, /) -> None:
        """Reports memory that the run uses, which a tensor that moves must not be mistaken for."""

    def pin(self, begin: int, end: int, /) -> None:
        """Keeps the address of any tensor in this memory in the key."""

    def allow_copy(self, begin: int, end: int, /) -> None:
        """Promises that a recording will use the buffer, if `copies` has one for this memory."""

    @property
    def copies(self) -> list[tuple[int, Tensor]]:
        """For a driver's recording: where each tensor that moves begins, and its buffer."""

    def add_result(self, begin: int, end: int, /) -> bool:
        """Has each replay use new memory in place of this temporary. False if it cannot."""

    def must_keep(self, begin: int, end: int, /) -> bool:
        """Whether this is memory from outside that only the graph could keep alive."""

    def classify(self, begin: int, end: int, /) -> int: ...
    def hold(self, owner: object, size: int = 0, /) -> None:
        """Keeps `owner` alive as long as the graph, and adds `size` to the graph's bytes."""

    def follow_set_up(self) -> None:
        """If its launches differ from the warm-up's, this run then counts as the warm-up."""

    def forbid_writes(self, begin: int, end: int, /) -> None:
        """Refuses the run if a host kernel may write to this memory, which a break returned."""

    def ignore_warm_up(self) -> None:
        """Skips the comparison with the warm-up, which is known to have launched other work."""

    # These four may be called only before the run begins.
    def prepare_device(self) -> None:
        """Raises an error if the back end could miss some of the run's launches."""

    def use_own_stream(self) -> None: ...
    def record_with(self, recorder: Recorder, /) -> None: ...
    def join_order(self, order: ReplayOrder, /) -> None: ...


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of a graphed function that its runs need to know."""

    outputs: Literal["copy", "reuse"]
    max_bytes: int | None
    pool: Pool | None = None
    generators: tuple[Any, ...] = ()
    guards: bool | None = False  # None, the default, guards as True does, but never raises.
    has_key: bool = False  # Whether `key=` was given.
    # Whether the call that captures must also leave its values in the graph's own results.
    fills_outputs: bool = False


class Notes:
    """At most one object of each class, so that every module has typed notes of its own."""

    __slots__ = ("_by_class",)

    def __init__(self, storage: dict[type, Any] | None = None) -> None:
        self._by_class = {} if storage is None else storage

    def find(self, cls: type[T]) -> T | None:
        return self._by_class.get(cls)

    def of(self, cls: type[T]) -> T:
        """The object of this class, which is made with its defaults if there is none yet."""
        return self.find(cls) or self._by_class.setdefault(cls, cls())

    def put(self, note: object) -> None:
        self._by_class[type(note)] = note

    def clear(self) -> None:
        self._by_class.clear()


# Where a graph break or a body is: the place of the body around it, if any, and its number there.
Place = tuple[int, ...]


@dataclasses.dataclass
class Run:
    """One watched or recorded run of a graphed function."""

    capture: Capture
    options: Options
    shared: Notes  # All runs of the function share these, until it is cleared.
    last_notes: Notes  # These are from the key's warm-up or its last capture, if it had one.
    notes: Notes  # These live as long as the graph.
    values: Sequence[Any]  # The arguments that belong to the adapter that entered the call.
    changes_state: bool = False  # Whether the last run stored something that it also read.
    # Whether the tensors that it made carry autograd's history, so that it must not store any.
    has_history: bool = False
    # Sends later calls of the function through its router. There is none if it cannot have one.
    route_calls: Callable[[], object] | None = None
    # Finds the tensors that the function's code mentions, before it has run.
    mentioned: Callable[[], Sequence[Any]] = tuple
    open_bodies: int = 0  # How many loops and branches the function is inside.
    # The bodies of loops and branches that the run has not entered.
    unseen_bodies: set[Place] = dataclasses.field(default_factory=set)
    # What `prepare` wants the function to get in place of some arguments, by their ids.
    stand_ins: dict[int, Any] = dataclasses.field(default_factory=dict)
    # What each replay has to call before it makes its result. Adapters add to it.
    after_replay: list[Callable[[], None]] = dataclasses.field(default_factory=list)


class Adapter(Protocol):
    """Everything that is particular to one array library.

    An adapter inherits from this class. The defaults suit a library that needs nothing done.
    """

    # Whether the library launches work of its own, so that calls go through `enter` and `call`.
    launches_work: bool = False
    # Whether `describe` reads the library's objects. If not, they are read through DLPack.
    has_own_keys: bool = False
    # Whether `copy` moves a tensor of any strides with one kernel, on a device.
    has_strided_copy: bool = False
    # Whether a watched run notices host code that reads the library's tensors.
    shows_host_reads: bool = True
    # Attributes of its objects that a function may change, because the adapter keeps them right.
    bookkeeping: tuple[str, ...] = ()
    # Properties of its tensors that can change while the address and the layout stay the same.
    changing_attributes: tuple[str, ...] = ()

    def owns(self, cls: type) -> bool: ...

    def is_subclass(self, cls: type) -> bool:
        """Whether objects of `cls` may behave in their own way, so that `key` must see them."""
        return False

    def key(self, value: Any) -> tuple[object, ...]:
        """For a subclass: a tuple of one plain tensor over the same memory."""
        raise TypeError(f"a {type(value).__name__} has no key of its own")

    def describe(self, value: Any) -> tuple[Layout | None, object]:
        """The layout of `value`, if it is a tensor, and all else that launches can depend on."""
        raise TypeError(f"a {type(value).__name__} has no key of its own")

    def enter(
        self, device: Device | None, values: list[Any]
    ) -> tuple[Device, int, object] | Refusal | None:
        """Comes before each call, even a hit, that is on CUDA or has arguments of this library.

        `values` are those arguments, and `device` is None if nothing has named one. The result is
        the call's device, the stream to make current for it, and a value to add to its key. A
        refusal makes the call run eagerly, and None leaves the call alone.
        """
        return None

    def call(
        self,
        device: Device,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Runs the function, or one of its graph breaks, on the current stream."""
        return function(*args, **kwargs)

    def on_current_stream(self, device: Device) -> contextlib.AbstractContextManager[object]:
        """Has the library launch on our current stream, if it has a current stream of its own."""
        return contextlib.nullcontext()

    def locate_flag(self, flag: Any) -> tuple[Layout | None, StreamContext | None]:
        """For a loop or a branch: the flag's layout, unless DLPack tells it, and a scope for the
        stream on which the library writes it, unless that is the current one."""
        return None, None

    def prepare(self, run: Run) -> None:
        """Comes before every watched or recorded run, on any device."""
        return None

    def watch(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """Surrounds the function in that run, inside the driver's capture and outside `call`."""
        return contextlib.nullcontext()

    def memory(self, value: Any) -> Memory | None:
        """Where a tensor is. It gives None for an object of the library that is no tensor."""

    def enclosing_memory(self, tensor: Any) -> Memory | None:
        """Where a tensor is, if `memory` gives a handle that stands for a part of another."""
        return None

    def remaker(self, run: Run, value: object) -> Callable[[object], Any] | None:
        """For a new object in a result, of any type: a function that gives each replay its own."""
        return None

    def fingerprint(self, tensor: Any) -> tuple[object, ...]:
        """Numbers and strings that change with the address or layout, if DLPack cannot tell."""
        return (repr(self.memory(tensor)),)

    def attributes_that_matter(self) -> tuple[str, ...]:
        """The properties of each guarded tensor that this run's launches may depend on."""
        return ()

    def identity_matters(self, tensor: Any) -> bool:
        """Whether another object over the same memory would not do for this guarded tensor."""
        return False

    def can_move(self, tensor: Any) -> bool:
        """Whether this guarded tensor could be put in a call's key, as an argument is."""
        return True

    def takes_over(self, tensor: Any, name: str, assigns: bool) -> bool:
        """Comes before a run uses a changing attribute. If it gives True, that is not guarded."""
        return False

    def owner(self, tensor: Any) -> object:
        """The object whose death shows that the program has dropped a tensor's memory."""
        return tensor

    def count_writes(self, tensor: Any) -> int | None:
        """A number that grows with each write to the tensor's memory, if the library keeps one."""
        return None

    def can_clone(self, tensor: Any) -> bool:
        return True

    def clone(self, tensor: Any) -> Any:
        """A new tensor with the same values, copied in the order of the current stream."""

    def cloner(self, tensor: Any) -> Callable[[object], Any]:
        """A function that ignores its argument and clones `tensor`. Each replay calls it."""
        return lambda _: self.clone(tensor)

    def allocator(self, tensor: Any) -> Callable[[], tuple[Any, int]] | None:
        """A function that gives a new, empty tensor laid out as this one, and its address."""
        return None

    def cloner_of_views(self, tensors: Sequence[Any]) -> Callable[[], list[Any]] | None:
        """A function that clones these tensors, so that the clones overlap as they do."""
        return None

    def copy(self, to: Any, source: Any) -> None: ...

    def can_adopt(self, like: Any) -> bool:
        return False

    def adopt(self, tensor: Tensor, like: Any) -> Any:
        """An object of the type of `like` over the memory of `tensor`, which it keeps alive."""
        raise TypeError(f"a {type(like).__name__} cannot be made from a tensor")

    def is_written(self, shared: Notes, tensor: Any) -> bool:
        """Whether a run was seen to write to this memory, other than through an argument."""
        return False

    def after_copies(self, device: Device, values: list[Any]) -> None:
        """Comes after the copied arguments of a call that it entered have been copied back."""
        return None

    def viewer(self, view: Any, base: Any) -> Callable[[Any], Any] | None:
        """A function that makes `view` of any tensor laid out as `base`. It keeps neither alive."""
        return None
