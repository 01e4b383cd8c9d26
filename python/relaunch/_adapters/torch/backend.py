"""The back end of `torch.compile(f, backend="relaunch")`: Inductor's kernels under our cache."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch._inductor import compile_fx, list_mode_options

from ..._graphed.decorators import graphed
from .dynamo import untraced
from .tensors import is_dense


def _graphed(compiled: Any, device: str, name: str) -> Callable[[list[Any]], Any]:
    def run(*inputs: Any) -> Any:
        outputs = compiled(list(inputs))
        # Compiled code counts on exact strides. The copy of a result that has gaps would close
        # them, unless the result overlaps another.
        gapped = [t.detach() for t in outputs if isinstance(t, torch.Tensor) and not is_dense(t)]
        return outputs, gapped

    run.__qualname__ = name
    # Dynamo has guards of its own, and makes an argument of each tensor that the code reads.
    function = graphed(run, device=device, guards=False)

    @untraced
    def call(inputs: list[Any]) -> Any:
        outputs, _ = function(*inputs)
        inputs.clear()
        return outputs

    return call


def _compile_graph(module: Any, example_inputs: Sequence[Any], **details: Any) -> Any:
    """Comes for the forward and the backward pass of each graph, below autograd."""
    compiled = compile_fx.compile_fx_inner(module, example_inputs, **details)
    if set(getattr(compiled, "device_types", ())) == {"cuda"} and len(compiled.device_idxs) == 1:
        name = f"a compiled {'backward pass' if details.get('is_backward') else 'graph'}"
        device = f"cuda:{next(iter(compiled.device_idxs))}"
        plain = copy.copy(compiled)
        plain.compiled_fn_runner = None  # Only the original may take that apart when it dies.
        compiled.current_callable = _graphed(plain, device, name)
    return compiled


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    """`mode` and `options` are Inductor's, except that its own CUDA graphs stay off."""
    settings = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    settings["triton.cudagraphs"] = False
    # A hit in this cache would skip `_compile_graph`. Inductor's own cache still serves.
    with autograd_config.patch(enable_autograd_cache=False):
        return compile_fx.compile_fx(module, example_inputs, _compile_graph, settings)
