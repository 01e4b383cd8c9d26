"""A recipe is an operation with all of its arguments but the addresses. It runs on the CPU."""

import dataclasses
import functools
import threading

import torch

from . import randomness
from .layouts import Layout, leaves, map_leaves, tensors_in


@dataclasses.dataclass(frozen=True)
class _HostScalar:
    """A CPU tensor that an operation takes as a scalar. Its value is read at the launch."""

    dtype: torch.dtype
    value: object


def _describe(value):
    if isinstance(value, torch.Tensor):
        return Layout.of(value) if value.is_cuda else _HostScalar(value.dtype, value.tolist())
    if isinstance(value, torch.Generator):
        return None  # the launch carries the generator's state
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _on_cpu(operator):
    if randomness.is_random(operator):
        return randomness.on_cpu(operator)
    if torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU"):
        return operator
    if operator not in torch._decomp.decomposition_table:
        raise NotImplementedError(f"{operator} has no counterpart on the CPU")
    return torch._decomp.decomposition_table[operator]


class Recipe:
    def __init__(self, operator, arguments, number):
        self.operator, self.number = operator, number
        self._arguments, self._function = arguments, _on_cpu(operator)

    def call(self, make_tensor, seed=0):
        """Runs on `make_tensor(layout)` for each device tensor. Gives those, and the result."""
        made = []

        def restore(value):
            if isinstance(value, Layout):
                made.append(make_tensor(value))
                return made[-1]
            if isinstance(value, _HostScalar):
                return torch.tensor(value.value, dtype=value.dtype, device="cpu")
            return value

        args, kwargs = map_leaves(restore, self._arguments)
        if randomness.is_random(self.operator):
            args = [torch.Generator().manual_seed(seed), *args]
        return made, self._function(*args, **kwargs)

    @functools.cached_property
    def _trial(self):
        try:
            made, result = self.call(Layout.zeros)
        except RuntimeError:  # zeros will not do for a divisor, or for probabilities
            made, result = self.call(lambda layout: layout.empty("meta"))
        places = {id(tensor): place for place, tensor in enumerate(made)}
        if not self.operator._schema.is_mutable:
            places = {}

        def describe(output):
            return None if output is None else places.get(id(output), Layout.of(output))

        return [Layout.of(tensor) for tensor in made], map_leaves(describe, result)

    @property
    def final_layouts(self):
        """Those of the device arguments after the operation, which may resize an `out=`."""
        return self._trial[0]

    @property
    def outputs(self):
        """The result, with a layout for a new tensor and an index for one that is an argument."""
        return self._trial[1]

    def run(self, addresses, seed):
        """The arguments' addresses come first, and then those of the new outputs."""
        addresses = iter(addresses)
        _, result = self.call(lambda layout: layout.at(next(addresses)), seed)
        outputs = [output for output in leaves(self.outputs) if output is not None]
        for output, value in zip(outputs, tensors_in(result), strict=True):
            if isinstance(output, Layout):
                output.at(next(addresses)).copy_(value)


by_number = []
_by_description, _lock = {}, threading.Lock()


def recipe_for(operator, args, kwargs):
    """Equal operations share a recipe, so that two recordings of the same work are the same."""
    arguments = map_leaves(_describe, (args, kwargs))
    description = operator, repr(arguments)  # unlike ==, repr tells 1 from 1.0 and matches NaN
    with _lock:
        if description not in _by_description:
            _by_description[description] = Recipe(operator, arguments, len(by_number))
            by_number.append(_by_description[description])
        return _by_description[description]
