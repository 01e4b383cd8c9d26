"""Describes an operation's tensors apart from their addresses."""

import dataclasses

import torch


@dataclasses.dataclass(frozen=True)
class Layout:
    """A device tensor without its address."""

    dtype: torch.dtype
    shape: tuple
    strides: tuple

    @classmethod
    def of(cls, tensor):
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())

    @property
    def extent(self):
        """The number of elements from the first to the last, with the gaps between them."""
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum(max(size - 1, 0) * stride for size, stride in steps)

    def empty(self, device):
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)

    def zeros(self):
        memory = torch.zeros(self.extent, dtype=self.dtype, device="cpu")
        return memory.as_strided(self.shape, self.strides)

    def at(self, address):
        """Gives a CPU tensor over that device memory, which on the stand-in is host memory."""
        if 0 in self.shape:
            return self.empty("cpu")
        if not address:
            raise RuntimeError("the tensor's storage has no memory")
        storage = torch._C._construct_storage_from_data_pointer(
            address, torch.device("cpu"), self.extent * self.dtype.itemsize
        )
        tensor = torch.empty(0, dtype=self.dtype, device="cpu")
        return tensor.set_(storage, 0, self.shape, self.strides)


def map_leaves(function, value):
    """Applies `function` all through nested lists and dicts. Tuples become lists."""
    if isinstance(value, (list, tuple)):
        return [map_leaves(function, item) for item in value]
    if isinstance(value, dict):
        return {name: map_leaves(function, item) for name, item in value.items()}
    return function(value)


def leaves(value):
    found = []
    map_leaves(found.append, value)
    return found


def tensors_in(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def device_tensors_in(value):
    return [tensor for tensor in tensors_in(value) if tensor.is_cuda]
