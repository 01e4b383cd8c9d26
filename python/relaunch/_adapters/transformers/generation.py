"""Runs a model's own `generate`, and takes over each call of the model that feeds it one token."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from transformers import cache_utils

from ..._reasons import Reason
from . import layout
from .buffers import Buffers
from .layout import Names, UnsupportedError
from .loan import Loan
from .steps import Steps


def _has_hooks(model: Any) -> bool:
    everywhere = torch.nn.modules.module
    if everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks:
        return True
    return any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


class Generation:
    """One call of `generate`."""

    def __init__(self, model: Any, steps: Steps) -> None:
        self.model, self._steps, self._names = model, steps, Names.of(model)
        self._buffers: Buffers | None = None
        self._loan: Loan | None = None
        self._inputs: dict[str, object] = {}  # Those of the last step, described.
        self._calls = 0
        self._objection: UnsupportedError | None = None
        self._may_add_rows = not _has_hooks(model)  # A hook would see them.

    def __call__(self, *args: Any, **inputs: Any) -> Any:
        self._calls += 1
        try:
            output = None if args or self._calls == 1 else self._step(inputs)
        except UnsupportedError as error:
            self.close()
            self._objection = UnsupportedError(str(error), error.reason)  # It holds no frames.
            output = None
        if output is not None:
            return output
        if self._objection:
            self._steps.count_unsupported(self._objection)
        return self.model(*args, **inputs)

    def _step(self, inputs: dict[str, Any]) -> Any:
        """Gives None for a call that the model should take, as it takes a prompt."""
        if self._objection:
            return None
        name = next((n for n, each in inputs.items() if isinstance(each, cache_utils.Cache)), None)
        if name is None:
            raise UnsupportedError("generate uses no cache")
        cache, tokens = inputs[name], inputs.get(self._names.tokens)
        lent = self._loan.cache if self._loan else None
        # Guidance calls the model with a second cache, and each load would cost more than it gains.
        if tokens is None or tokens.shape[1:] != (1,) or (lent is not None and lent is not cache):
            return None
        if lent is None:
            layout.check_model(self.model)
            layout.check_cache(cache)
            if not cache.get_seq_length():
                return None
        described = layout.describe_inputs(inputs, self._names)
        if lent is not None and described != self._inputs:
            changed = min(name for name, _ in described.items() ^ self._inputs.items())
            raise UnsupportedError(f"'{changed}' changes in each step", Reason.ARGUMENTS_CHANGE)
        self._inputs = described
        try:
            if lent is None or (self._loan and self._loan.is_full):
                self._borrow(inputs, name, len(tokens))
            return self._run(inputs, cache, len(tokens))
        except (UnsupportedError, Warning):
            raise
        except torch.OutOfMemoryError:
            self._steps.drop_idle_buffers()
            self._buffers = None  # They are not kept either.
            raise UnsupportedError("a static cache does not fit", Reason.OUT_OF_MEMORY) from None
        except Exception as error:
            # If the fault is not the static cache's, the model raises it again.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            text = f"the step fails with a static cache ({cause})"
            raise UnsupportedError(text, Reason.FUNCTION_FAILED) from None

    def _borrow(self, inputs: dict[str, Any], name: str, rows: int) -> None:
        self.close()
        wanted = layout.layout_of(self.model, self._inputs, name, inputs[name], self._may_add_rows)
        self._buffers = self._steps.take(wanted, self._names)
        self._buffers.load(inputs[name], inputs)
        self._loan = Loan(inputs[name], self._buffers, rows)

    def _run(self, inputs: dict[str, Any], cache: Any, rows: int) -> Any:
        assert self._loan
        loan, buffers, mask = self._loan, self._loan.buffers, inputs.get(self._names.mask)
        if mask is not None and getattr(mask, "shape", None) != (rows, loan.length + 1):
            raise UnsupportedError(f"'{self._names.mask}' does not have one item for each token")
        buffers.put_inputs(inputs)
        cls, fields = self._steps.run(self.model, buffers.inputs, self._names.tokens)
        loan.length += 1
        for name, value in fields.items():
            if isinstance(value, cache_utils.Cache):
                fields[name] = cache
            elif rows < buffers.layout.batch and isinstance(value, torch.Tensor) and value.ndim:
                fields[name] = value[:rows]
        return cls(**fields)

    def leave_to_compiler(self, *config: object) -> Any:
        text = "generate compiles the step for a static cache. Leave the cache to its default"
        self._steps.count_unsupported(UnsupportedError(text), 0)
        return self.model.get_compiled_call(*config)

    def close(self) -> None:
        if self._loan:
            self._loan.end()
        if self._buffers:
            self._steps.give_back(self._buffers)
        self._loan = self._buffers = None


def _view_class(cls: Any) -> Any:
    """Its objects have a model's very attributes, but their calls go to a Generation.

    `generate` runs on one, so the model itself is the same for other threads and for torch.compile.
    """
    members = {
        "__slots__": ("_generation",),
        "__module__": cls.__module__,
        "__call__": property(lambda view: view._generation),
        "get_compiled_call": lambda view, *args: view._generation.leave_to_compiler(*args),
    }
    return type(cls)(cls.__name__, (cls,), members)


class Generate:
    """Takes the place of one model's `generate`."""

    def __init__(self, model: Any, custom: Callable[..., Any] | None) -> None:
        """`custom` is a `generate` that the model had as an attribute of its own."""
        self.model, self._custom, self.steps = model, custom, Steps(type(model).__name__)
        self._view_class = _view_class(type(model))
        functools.update_wrapper(self, custom or type(model).generate.__get__(model), updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._custom:
            self.steps.count_unsupported(UnsupportedError("the model has a custom generate"), 0)
            return self._custom(*args, **kwargs)
        generation, view = Generation(self.model, self.steps), object.__new__(self._view_class)
        object.__setattr__(view, "__dict__", vars(self.model))
        object.__setattr__(view, "_generation", generation)
        try:
            return type(self.model).generate(view, *args, **kwargs)
        finally:
            generation.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Generate, (self.model, self._custom)
