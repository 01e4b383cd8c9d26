"""Follows what one watched run does with autograd, and decides what a replay has to do for it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .... import _core
from ...._reasons import Reason
from ...protocol import ARGUMENT, OUTSIDE, Run
from ..tensors import is_plain, span
from ..versions import Writes, copies_in_call
from .arguments import call_with_own_tensors
from .gradients import GradientLog, assign
from .history import AccumulateGrad, History, history_of
from .nesting import flatten_result, replaced, replaced_in_result
from .scalers import Scalers
from .state import RoutedCall, TrainingNotes, thread
from .streams import backward_on_this_thread, explain_failure
from .tape import Tape, TapeRecorder

_current_node = torch._C._current_autograd_node
_UPDATE_SCALE = torch.ops.aten._amp_update_scale_.default
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph

# A tape is run again and again, and with `torch.autograd.grad`. These nodes allow only one of them.
_UNREPEATABLE = {
    "CheckpointFunctionBackward": ("uses checkpointing", "graph both"),
    "CompiledFunctionBackward": ("is compiled", 'graph both, or compile with backend="relaunch"'),
}


@dataclasses.dataclass
class _RunNotes:
    needs_tape: bool = False
    is_recording: bool = False
    has_other_arguments: bool = False  # Whether it ran on the caller's tensors, and not on buffers.
    parameters: Sequence[weakref.ref[Any]] = ()


def _routed_call(run: Run) -> RoutedCall | None:
    call = thread.routed
    return call if call and call.shared is run.shared and not call.in_function else None


def expects_autograd(run: Run) -> bool:
    """Asked before the run. It may be wrong either way about a function's first."""
    if _routed_call(run):
        return True
    if run.capture.recording or not torch.is_grad_enabled():
        return False
    return any(getattr(each, "requires_grad", False) is True for each in run.mentioned())


def needs_tape(run: Run) -> bool:
    return run.capture.recording and run.last_notes.of(_RunNotes).needs_tape


def may_differ_from_warm_up(run: Run) -> bool:
    """A tape copies the arguments first, so only another recording can agree with it."""
    last = run.last_notes.of(_RunNotes)
    return not last.is_recording and (last.needs_tape or last.has_other_arguments)


class AutogradWatch:
    def __init__(self, run: Run, writes: Writes, is_expected: bool) -> None:
        self._run, self._capture, self._writes = run, run.capture, writes
        self._is_expected = is_expected
        self._notes, self._function_notes = run.notes.of(_RunNotes), run.shared.of(TrainingNotes)
        self._routed = _routed_call(run)
        self._is_on_cuda = run.capture.device.type == "cuda"
        self._had_grad = torch.is_grad_enabled()
        self._given = _core._given_leaves()
        self._inputs = [each for each in self._given if _needs_gradient(each) and self._had_grad]
        self._first_node = torch._C._autograd._get_sequence_nr()
        self._outer_node = _current_node()  # The call may itself be part of a backward pass.
        self._log = GradientLog(run.capture)
        self._scalers = Scalers()
        self._spent: set[int] = set()  # The sequence numbers of nodes that cannot run again.
        self._accumulates = self._has_breaks = self._has_history = False
        self._tape: Tape | None = None
        self.has_begun = False
        self.is_used = bool(self._inputs) and self._is_on_cuda
        self.kept: set[int] = set()  # The storages that outlive the run for autograd's sake.
        self._notes.is_recording = run.capture.recording

    def _refuse(self, text: str) -> None:
        self._capture.refuse(Reason.NEEDS_AUTOGRAD, text)

    def _is_outside(self, tensor: Any) -> bool:
        return not is_plain(tensor) or self._capture.classify(*span(tensor)) == OUTSIDE

    def _is_parameter(self, tensor: Any) -> bool:
        is_argument = any(tensor is each for each in self._given)
        return tensor.is_leaf and not is_argument and self._is_outside(tensor)

    def on_use(self) -> str | None:
        """Autograd records an operation. Gives an objection, if the run must not go on."""
        if self._function_notes.is_backward:
            return None
        if self._run.open_bodies:
            return "the body of a loop or a branch needs autograd, which would see it only once"
        self.is_used = self._run.has_history = True
        if not self._is_on_cuda or not self._run.route_calls:
            return "the call needs autograd, which only graphed replays, and only on CUDA"
        if self._capture.recording and not self._routed:
            return "the first call that needs autograd cannot be captured: make another first"
        return None

    def on_operation(self, operator: Any, inputs: Sequence[Any]) -> str | None:
        if operator is _UPDATE_SCALE:
            self._scalers.on_update()
        if self._routed:
            self._log.addresses.update(each.data_ptr() for each in inputs if is_plain(each))
        node = _current_node()
        if node is None or node is self._outer_node:
            return None
        accumulates = isinstance(node, AccumulateGrad) and self._is_parameter(node.variable)
        if accumulates:
            self._accumulates = True
            self._log.note(node.variable, reads=True)
        if self._function_notes.is_backward:
            return "it runs another backward pass" if accumulates else None
        if isinstance(node, AccumulateGrad):
            if self._inputs:
                return (
                    "the function's backward pass may reach an argument that requires a gradient: "
                    "detach it, or reach parameters through a module or a closure"
                )
        elif node._sequence_nr() < self._first_node:
            return "the function's backward pass runs operations from before the call"
        elif not _keeps_graph():
            self._spent.add(node._sequence_nr())
        return self.on_use()

    @property
    def has_history(self) -> bool:
        """Whether a backward pass may come later, and need what the run has saved."""
        return self._has_history

    def on_gradient(self, tensor: Any, assigns: bool) -> bool:
        """Python code is about to use `tensor.grad`. False leaves that to the guards."""
        if not self._capture.active or not self._is_on_cuda or not self._is_parameter(tensor):
            return False
        self._log.note(tensor, reads=not assigns)
        return self._routed is not None

    def on_break(self) -> None:
        self._has_breaks |= not self._capture.active

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        self.has_begun = True
        if needs_tape(self._run) and self._routed:
            return self._record_tape(function, args, kwargs)
        runs_on_own = self._is_expected and not self._function_notes.can_use_buffers(self._given)
        copies = copies_in_call() if runs_on_own and self._capture.running else []
        self._notes.has_other_arguments = bool(copies)
        versions = [_version(each) for each in self._given]
        result = call_with_own_tensors(function, args, kwargs, copies)
        if self._capture.refused or not self._is_on_cuda:
            return result
        result, outputs, found = self._sort_results(result, self._inputs)
        self._notes.needs_tape = bool(outputs or self._inputs)
        if outputs and (objection := self.on_use()):
            self._refuse(objection)
        elif self._notes.needs_tape and self._capture.recording:
            self._refuse("the result needs autograd, and that of the warm-up did not")
        elif self._notes.needs_tape and versions != [_version(each) for each in self._given]:
            self._refuse("the function writes to an argument, in a call that autograd records")
        leaves = {id(leaf): leaf for each in found for leaf in each.leaves.values()}
        watch = self._function_notes.gradients.watch
        self._notes.parameters = [watch(p) for p in leaves.values() if self._is_parameter(p)]
        return result

    def _sort_results(
        self, result: Any, arguments: Sequence[Any]
    ) -> tuple[Any, list[Any], list[History]]:
        """Detaches what a backward pass has used up. Gives the rest, with their histories."""
        try:
            leaves = flatten_result(result).leaves
        except ValueError:  # It is too large to be replayed, which the observer will report.
            return result, [], []
        tensors = {id(each): each for each in leaves if isinstance(each, torch.Tensor)}
        for each in (*arguments, *self._given):
            tensors.pop(id(each), None)
        outputs, found, detached = [], [], {}
        for tensor in filter(_needs_gradient, tensors.values()):
            if not self._had_grad and tensor.grad_fn is None:
                continue
            history = history_of(tensor, self._first_node, arguments)
            if any(node._sequence_nr() in self._spent for node in history.nodes.values()):
                detached[id(tensor)] = tensor.detach()
            else:
                outputs.append(tensor)
                found.append(history)
        self._has_history = bool(outputs)
        self._function_notes.has_left_history |= self._has_history
        if objection := self._objection_to(outputs, found, list(tensors.values())):
            self._refuse(objection)
        return replaced_in_result(result, detached), outputs, found

    def _objection_to(self, outputs: list[Any], found: list[History], every: list[Any]) -> str:
        if outputs and self._log:
            return "the function uses gradients, and returns a tensor with a history: detach that"
        if outputs and (not self._had_grad or (self._routed and self._routed.is_padded)):
            which = "is padded" if self._had_grad else "was made under torch.no_grad()"
            return f"the call {which}, and returns a tensor with a history: graph the whole step"
        storages = [each.untyped_storage()._cdata for each in every if is_plain(each)]
        for output, history in zip(outputs, found, strict=True):
            if history.reaches_older:
                return "the function uses a tensor with a history: pass that as an argument"
            is_new = is_plain(output) and output.grad_fn is not None
            if is_new and output.numel():
                is_new = self._capture.classify(*span(output)) not in (OUTSIDE, ARGUMENT)
            if not is_new or storages.count(output.untyped_storage()._cdata) > 1:
                return "a result that needs autograd shares its memory, or is a leaf: clone it"
            for node in history.nodes.values():
                if why := _UNREPEATABLE.get(node.name()):
                    return f"the function {why[0]}, and its backward pass is outside: {why[1]}"
        return ""

    def _record_tape(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        recorder, last = TapeRecorder(self._capture), self._run.last_notes.of(_RunNotes)
        self._notes.needs_tape, self._notes.parameters = True, last.parameters
        self.on_use()
        arguments, stand_ins = {}, {}
        for place, leaf in enumerate(_core._current_leaves()):
            if isinstance(leaf, torch.Tensor) and leaf.is_cuda and id(leaf) not in stand_ins:
                copy = recorder.stand_in(leaf, place, self._given[place].requires_grad)
                stand_ins[id(leaf)], arguments[id(copy)] = copy, leaf
        args, kwargs = replaced((tuple(args), dict(kwargs)), stand_ins)
        if not arguments.keys() <= set(map(id, flatten_result((args, kwargs)).leaves)):
            text = "a tensor argument is in a container that cannot be made again: use a tuple"
            self._refuse(text)
            raise RuntimeError(text)
        with recorder.recording(last.parameters):
            result = function(*args, **kwargs)
        result, outputs, found = self._sort_results(replaced_in_result(result, arguments), [])
        unrecorded = (p for each in found for p in each.leaves.values() if not recorder.knows(p))
        if any(map(self._is_outside, unrecorded)):
            self._refuse("the function uses a parameter that its warm-up did not")
        if any(copy._version for copy in stand_ins.values()):
            self._refuse("the function writes to an argument, in a call that autograd records")
        self.kept |= recorder.storages
        if outputs and not self._capture.refused:
            leaves = flatten_result(result).leaves
            places = [[at for at, leaf in enumerate(leaves) if leaf is each] for each in outputs]
            self._tape = recorder.tape(outputs, places, found)
            if not all(part.leaves for part, _, _ in self._tape.parts):
                self._refuse("a result has a history that leads to no parameter: detach it")
        return replaced_in_result(result, {id(each): each.detach() for each in outputs})

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The gradients of a recording are undone, and are assigned when it is launched."""
        outer, thread.watch = thread.watch, self
        try:
            with backward_on_this_thread(self._capture.recording and self._is_expected):
                yield
        except BaseException as error:
            if self._capture.recording:
                self._log.put_back()
                if self.is_used and (text := explain_failure(error)):
                    self._refuse(text)
            raise
        finally:
            thread.watch = outer

    def _last_objection(self) -> str | None:
        if self._has_breaks:
            return "the function has a graph break, which cannot see or extend autograd's state"
        written = [*self._writes.outside.values(), *self._given]
        for tensor in filter(_needs_gradient, written):
            is_new = tensor.grad_fn and tensor.grad_fn._sequence_nr() >= self._first_node
            was_input = any(tensor is each for each in self._inputs)
            is_argument = any(tensor is each for each in self._given)
            if is_new or (is_argument and self._had_grad and not was_input):
                return (
                    "the function gives a history to a tensor from outside: detach what it stores"
                )
        return self._log.objection()

    def finish(self, has_launched: bool) -> list[Callable[[], None]]:
        """Comes after the function has returned. Gives what each replay has to call."""
        capture, notes, routed = self._capture, self._function_notes, self._routed
        self._scalers.reuse_records()
        if not self.is_used and not (routed and self._log):
            return []
        if not self._is_on_cuda or not self._run.route_calls:
            return []
        self._run.route_calls()
        notes.has_accumulated |= self._accumulates
        notes.enables_grad |= not self._had_grad
        if not capture.refused and (objection := self._last_objection()):
            self._refuse(objection)
        actions = []
        if not capture.refused:
            self._log.tell(notes.gradients)
            self.kept |= {each.untyped_storage()._cdata for _, each in self._log.new_gradients()}
            if capture.recording and (delivery := self._log.delivery(notes.gradients)):
                actions.append(delivery)
            if self._tape:
                actions.append(functools.partial(_hand_to_router, self._tape))
        if routed and routed.precaptures and capture.running:
            # The recording that follows has the same key, so it must find the same gradients.
            routed.finish = functools.partial(assign, self._log.changes())
            self._log.put_back()
        elif capture.recording and (has_launched or capture.refused):
            self._log.put_back()  # An empty recording is the exception: it counts as the call.
        return actions


def _hand_to_router(tape: Tape) -> None:
    assert thread.routed
    thread.routed.tape, thread.routed.given = tape, _core._given_leaves()


def _needs_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.requires_grad)


def _version(value: object) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None
