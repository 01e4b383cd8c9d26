"""Watches PyTorch's operations in a warm-up or a recording, for what a replay would get wrong."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ... import _core
from ..._graphed.guards.user_code import users_line
from ..._reasons import Reason
from ..protocol import OUTSIDE, Capture
from . import distributed, dynamo, inductor
from .moved import MovedTensors
from .operators import Operator, describe, leaves_of, names, tensors_in
from .pinned import PinnedCopies
from .profile_hook import called_from, reporting_calls
from .tensors import PLAIN_TYPES, is_plain, is_wrapper, span
from .training.advice import about_optimizer
from .training.watch import AutogradWatch
from .versions import Writes

# The composite operations are here too, because inference mode does not decompose them.
_HOST_READS = names(
    "_local_scalar_dense item is_nonzero equal allclose nonzero nonzero_numpy argwhere "
    "masked_select bincount _unique _unique2 unique_dim unique_consecutive"
)
_TRANSFERS = names("_to_copy to copy_ type_as")

_GENERATOR_CALLS = names("get_state set_state get_offset set_offset initial_seed manual_seed seed")
_WAITS = names("synchronize query _cuda_synchronize _accelerator_synchronizeDevice")
_ASKS = names("_cuda_isCurrentStreamCapturing is_capturing")
_REPORTED = _GENERATOR_CALLS | _WAITS | _ASKS | names("tolist numpy data_ptr")
_ENTRY_NAMES = inductor.ENTRY_NAMES | {distributed.ENTRY_NAME}
_WAITABLE = (torch.Stream, torch.Event, torch._C._CudaEventBase, type(torch._C))

_COMPILERS = names(
    "torch._dynamo.convert_frame torch._inductor.compile_fx torch._inductor.runtime.benchmarking "
    "triton.testing"
)


# For each storage that a function writes, though it is no argument: the first and last addresses.
Written = MutableMapping[Any, tuple[int, int]]


class NotCapturableError(RuntimeError):
    """Stops a recording before the step that would break it, or that would then happen twice."""


def _selects_by_mask(name: str, args: Sequence[Any]) -> bool:
    return name == "index" and any(
        t.dtype in (torch.bool, torch.uint8) for t in tensors_in(args[1:2])
    )


class Watcher:
    """Puts each operation in the capture's trace, keeps what it uses alive, or refuses the run."""

    def __init__(
        self,
        capture: Capture,
        has_recorder: bool,
        written: Written,
        writes: Writes,
        autograd: AutogradWatch,
        moved: MovedTensors | None,
    ) -> None:
        self._moved = moved
        self._capture, self._has_recorder = capture, has_recorder
        self._written, self._writes, self._autograd = written, writes, autograd
        self.pinned = PinnedCopies(capture)
        self._device = torch.device(str(capture.device)) if capture.device.type == "cuda" else None
        self._constants: dict[int, Any] = {}  # These host storages were computed from literals.
        self._made: list[weakref.ref[Any]] = []
        self._generated = inductor.GeneratedCode()
        self._host_read: str | None = None
        self._host_read_place: str | None = None
        self.asks_if_capturing = False
        self.compiled = False
        self.uses_device = False
        self.digest = 0  # This is a hash of the operations' names.
        self.generators: dict[int, Any] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        dynamo.keep_out()
        calls = reporting_calls(_REPORTED, self._on_call, _ENTRY_NAMES, self._on_entry)
        with _Mode(self), self._generated.reporting(self._on_compiled_allocation), calls:
            yield
        # Code that asks may well leave the read out of a capture, so the recording decides.
        if self._host_read and not self.asks_if_capturing:
            self._capture.refuse(Reason.HOST_WAIT, self._host_read, place=self._host_read_place)

    def survivors(self) -> list[Any]:
        """The storages on the device that the run made, and that are still alive."""
        return [storage for made in self._made if (storage := made()) is not None]

    def _is_setting_up(self) -> bool:
        """Compiling and tuning wait for the device and save the generators, but happen once."""
        found = not self._capture.recording and called_from(_COMPILERS)
        self.compiled |= found
        return found

    def _refuse(self, reason: Reason, text: str) -> None:
        if self._is_setting_up():
            return
        if reason in (Reason.HOST_CODE, Reason.HOST_WAIT) and (advice := about_optimizer()):
            reason, text = Reason.HOST_WAIT, advice
        self._capture.refuse(reason, text)
        if not self._capture.running:
            raise NotCapturableError(text)

    def _on_host_read(self, what: str) -> None:
        text = f"the function {what}, and what the host does next cannot be replayed"
        if self._capture.recording:
            self._refuse(Reason.HOST_WAIT, text)
        if not self._host_read and not self._is_setting_up():
            self._host_read, self._host_read_place = about_optimizer() or text, users_line()

    def _is_constant(self, tensor: Any) -> bool:
        return tensor.untyped_storage().data_ptr() in self._constants or not tensor.numel()

    def _keep(self, tensor: Any) -> None:
        begin, end = span(tensor)
        if begin != end and self._capture.must_keep(begin, end):
            self._capture.hold(tensor.untyped_storage())

    def _on_call(self, name: str, receiver: Any) -> None:
        if not self._capture.active or self._capture.refused:
            return
        if name in _ASKS:
            self.asks_if_capturing = True
        elif name in _GENERATOR_CALLS and isinstance(receiver, torch.Generator):
            self._refuse(
                Reason.UNSUPPORTED,
                f"the function reads or sets a generator's state on the host (Generator.{name}), "
                "so each replay would draw the same numbers",
            )
        elif name in _WAITS and isinstance(receiver, _WAITABLE):
            self._on_host_read(f"waits for the device ({name.rpartition('_')[2]})")
        elif isinstance(receiver, torch.Tensor) and is_plain(receiver):
            if name == "data_ptr":  # The address may be for a kernel that is not PyTorch's.
                self._keep(receiver)
            reads = name == "tolist" or (name == "numpy" and self._device)
            if reads and receiver.is_cpu and not self._is_constant(receiver):
                self._refuse(Reason.HOST_CODE, f"the function reads a CPU tensor ({name})")

    def _on_entry(self, frame: FrameType) -> None:
        if not self._capture.active:
            return
        if frame.f_code.co_name != distributed.ENTRY_NAME:
            self._on_compiled(frame)
        elif self._device and (text := distributed.before_step(frame, self._capture.recording)):
            self._refuse(Reason.HOST_WAIT, text)

    def _on_compiled(self, frame: FrameType) -> None:
        """A graph of Inductor's counts as one operation, beside any that it dispatches."""
        if inductor.has_own_graphs(frame):
            text = 'the function is compiled with CUDA graphs of its own, as by "reduce-overhead"'
            self._capture.refuse(Reason.UNSUPPORTED, text, permanent=True)
            if not self._capture.running:
                raise NotCapturableError(text)
        if self._capture.refused or (call := self._generated.enter(frame)) is None:
            return
        for tensor in tensors_in(call.written):
            self._note_write(tensor)
        name, inputs = "a compiled graph", tensors_in(call.inputs)
        if objection := self._autograd.on_operation(None, inputs):
            self._refuse(Reason.NEEDS_AUTOGRAD, objection)
        if any(device.type == "cpu" for device in call.devices):
            text = f"{name} works on the CPU, and host code is not replayed"
            self._refuse(Reason.HOST_CODE, text)
        elif call.devices:
            self._check_device_work(name, (), inputs, set(call.devices))
            self._trace(name, call.inputs, None)

    def _on_compiled_allocation(self, tensor: Any) -> None:
        if self._capture.active and not self._capture.refused:
            self._note_new(tensor, True)

    def dispatch(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        capture, known = self._capture, describe(operator)
        if not capture.active:
            return operator(*args, **kwargs)
        name, inputs = known.name, tensors_in((*args, *kwargs.values()) if kwargs else args)
        for place, parameter in known.written:
            value = args[place] if place < len(args) else kwargs.get(parameter)
            for tensor in filter(is_plain, tensors_in([value])):
                self._note_write(tensor)
        if objection := self._autograd.on_operation(operator, inputs):
            self._refuse(Reason.NEEDS_AUTOGRAD, objection)
        if capture.refused and capture.running:
            return operator(*args, **kwargs)
        if not all(map(is_plain, inputs)):
            if any(map(is_wrapper, inputs)) and isinstance(operator, torch._ops.OpOverload):
                return NotImplemented  # The wrapper makes plain operations, which come back here.
            if any(t.layout != torch.strided or t.is_nested for t in inputs):
                text = f"{name} uses a sparse or nested tensor, whose memory cannot be followed"
                self._refuse(Reason.UNSUPPORTED, text)
                return operator(*args, **kwargs)
        is_recorded = torch.is_grad_enabled() and any(t.requires_grad for t in inputs)
        if is_recorded and name != "detach" and (objection := self._autograd.on_use()):
            self._refuse(Reason.NEEDS_AUTOGRAD, objection)
        moved = self._moved
        if moved and (known.needs_addresses or known.writes_statistics):
            moved.note_operation(known, inputs)
        if name == "lift_fresh":
            self._on_literal(args[0])
        elif known.computes and moved and moved.has_copies:
            compute = functools.partial(self._compute, known, operator)
            return moved.compute(operator, compute, args, kwargs, inputs, known.may_view)
        elif known.computes:
            return self._compute(known, operator, args, kwargs, inputs)
        for tensor in inputs:
            if tensor.device == self._device:
                self._keep(tensor)
        return operator(*args, **kwargs)

    def _note_write(self, tensor: Any) -> None:
        begin, end = span(tensor)
        if self._moved:
            self._moved.note_write(tensor)
        if self._capture.classify(begin, end) == OUTSIDE:
            if not self._capture.refused:
                self._writes.add_outside(tensor)
            storage = tensor.untyped_storage()
            low, high = self._written.get(storage, (begin, end))
            self._written[storage] = min(low, begin), max(high, end)

    def _on_literal(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if tensor.is_cuda:
            self._on_host_read("makes a device tensor from Python data")
        elif storage.resizable():  # Otherwise it is NumPy's memory, which can change.
            self._constants[storage.data_ptr()] = storage

    def _devices_of(self, known: Operator, inputs: list[Any], values: Sequence[Any]) -> set[Any]:
        devices = {tensor.device for tensor in inputs}
        for value in values:
            if type(value) is torch.device and value.type != "meta":
                unnumbered = value.type == "cuda" and value.index is None
                target = torch.device("cuda", torch.cuda.current_device()) if unnumbered else value
                devices = {target} if known.is_blank else devices | {target}
        return devices

    def _compute(
        self,
        known: Operator,
        operator: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Any],
    ) -> Any:
        name, values = known.name, (*args, *kwargs.values()) if kwargs else args
        devices, pinned = self._devices_of(known, inputs, values), None
        on_device = self._device in devices or any(device.type != "cpu" for device in devices)
        if on_device:
            if name in _TRANSFERS:
                pinned = self._pinned_in(name, operator, args, kwargs, inputs)
            others = inputs if pinned is None else [t for t in inputs if t is not pinned]
            used = devices if pinned is None else devices - {pinned.device}
            self._check_device_work(name, args, others, used, launches=not known.is_blank)
            if known.namespace == "c10d":
                self._check_collective(name, args)
        elif not known.is_blank and not known.may_view:
            self._check_host_work(known, inputs)
        before = [tensor.untyped_storage().data_ptr() for tensor in inputs]
        if pinned is None or self._capture.refused:
            result = operator(*args, **kwargs)
        else:
            result = self.pinned.run(name, operator, args, kwargs, pinned)
        # This comes before the trace, since a tensor given as `out=` may have moved.
        for tensor in tensors_in([result]):
            if is_plain(tensor) and tensor.untyped_storage().data_ptr() not in before:
                if known.may_view and not on_device:
                    self._check_host_work(known, inputs)
                self._note_new(tensor, known.is_blank)
        if on_device and not self._capture.refused:
            self._trace(name, values, pinned)
        return result

    def _pinned_in(
        self,
        name: str,
        operator: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        inputs: list[Any],
    ) -> Any:
        """The pinned tensor that the operation copies from or to, if a replay can do the same."""
        on_host = [each for each in inputs if each.is_cpu]
        if len(on_host) != 1 or self._device is None or self._is_constant(on_host[0]):
            return None
        is_replayable = self.pinned.is_replayable(name, operator, args, kwargs, on_host[0])
        return on_host[0] if is_replayable else None

    def _check_device_work(
        self,
        name: str,
        args: Sequence[Any],
        inputs: list[Any],
        devices: set[Any],
        launches: bool = True,
    ) -> None:
        capture = self._capture
        others = [device for device in devices if device != self._device and device.type != "cpu"]
        if others:
            return self._refuse(
                Reason.OUTSIDE_CAPTURE,
                f"{name} runs on {others[0]}, and the call's device is {capture.device}: a graph "
                "holds one device's work, that of its tensor arguments or of graphed(device=)",
            )
        self.uses_device = True
        if name in _HOST_READS or _selects_by_mask(name, args):
            self._on_host_read(
                f"reads a device tensor on the host ({name.replace('_local_scalar_dense', 'item')})"
            )
        elif name in _TRANSFERS and len(devices) > 1:
            self._on_host_read(
                f"copies between the host and {capture.device}, and not from dense pinned memory"
            )
        elif any(t.is_cpu and not self._is_constant(t) for t in inputs):
            self._refuse(
                Reason.HOST_CODE,
                f"{name} takes a CPU tensor, whose value a replay would not read again: "
                f"keep it on {capture.device}",
            )
        if capture.recording and not self._has_recorder:
            self._refuse(
                Reason.LAUNCHES_DIFFER,
                f"the function runs {name}, and its warm-up did not use PyTorch",
            )
        if capture.recording and launches and not torch._C._cuda_isCurrentStreamCapturing():
            self._refuse(
                Reason.OUTSIDE_CAPTURE,
                f"{name} was launched on a stream that is outside the capture",
            )
        return None

    def _check_collective(self, name: str, args: Sequence[Any]) -> None:
        if self._device and distributed.is_on_host(args, self._device):
            self._refuse(Reason.HOST_CODE, f"{name} goes through the host, unless it is NCCL's")

    def _check_host_work(self, known: Operator, inputs: list[Any]) -> None:
        """Refuses work on the CPU, except arithmetic on literals in a call that is on a device."""
        if known.namespace == "profiler":
            return
        if self._device is None or known.is_random or not all(map(self._is_constant, inputs)):
            self._refuse(
                Reason.HOST_CODE,
                f"PyTorch runs {known.name} on the CPU, and host code is not replayed",
            )

    def _trace(self, name: str, values: Sequence[Any], pinned: Any) -> None:
        capture = self._capture
        self.digest = hash((self.digest, name))
        capture.launch(name)
        for position, value in enumerate(values, 1):
            for leaf in (value,) if type(value) in PLAIN_TYPES else leaves_of((value,)):
                if isinstance(leaf, float) or (isinstance(leaf, int) and abs(leaf) < 1 << 63):
                    capture.scalar(position, leaf)
                elif isinstance(leaf, torch.Tensor):
                    self._trace_tensor(position, leaf, leaf is pinned)
                elif isinstance(leaf, (int, complex, str, torch.dtype, torch.memory_format)):
                    capture.scalar(position, str(leaf))
                elif isinstance(leaf, torch.Generator):
                    self.generators[leaf._cdata] = leaf

    def _trace_tensor(self, position: int, tensor: Any, is_pinned: bool) -> None:
        capture = self._capture
        if tensor.is_cuda or is_pinned:
            begin, end = span(tensor)
            # The storage outlives `parameter.data = ...`; a temporary is the pool's to use again.
            outside = capture.classify(begin, end) == OUTSIDE
            capture.use(position, begin, end, False, tensor.untyped_storage() if outside else None)
            capture.scalar(position, (tensor.dtype, tensor.shape, tensor.stride()))
        elif tensor.is_cpu and tensor.numel() == 1:
            capture.scalar(position, repr(tensor.item()))

    def _note_new(self, tensor: Any, blank: bool) -> None:
        storage = tensor.untyped_storage()
        begin = storage.data_ptr()
        if tensor.device == self._device:
            self._capture.new(begin, begin + storage.nbytes(), False, False, True)
            self._made.append(weakref.ref(storage))
        elif not tensor.is_cpu:
            return
        elif self._device is None and blank:
            self._capture.new(begin, begin + storage.nbytes(), True, True, False)
        elif self._device is not None:
            self._constants[begin] = storage


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self.watcher = watcher

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's way of hiding from the compiler would import it, which takes seconds."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled function would run, and be captured, as plain operations."""
        return True

    @dynamo.untraced
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if describe(operator).is_built_in:
            # A back end may implement these in Python, and its state is not the user's.
            return _core._call_untraced(self.watcher.dispatch, operator, args, kwargs or {})
        return self.watcher.dispatch(operator, args, kwargs or {})
