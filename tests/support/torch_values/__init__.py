"""Gives PyTorch's CUDA operations real values on the CUDA stand-in. See docs/standin.md.

Inside `with computed():`, each aten kernel of the CUDA dispatch key is replaced (operators.py). The
replacement takes its outputs from PyTorch's own CUDA allocator, and launches one empty kernel on
the current stream (launches.py). That kernel's twin runs the same operation on the CPU, over the
tensors' addresses (recipes.py). So work runs late and in stream order, and a graph freezes
addresses, layouts and Python scalars, as it does on a GPU.
"""

import contextlib
import gc

import standin
import torch

from . import launches, operators
from .launches import kernels_without_values

__all__ = ["computed", "kernels_without_values"]


@contextlib.contextmanager
def _without_automatic_collection():
    """A twin runs inside a driver call, where the destructor of some old graph would abort."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def computed():
    """Computes PyTorch's CUDA operations, on every thread. On a real driver it does nothing."""
    controls = standin.find()
    if controls is None:
        yield
        return
    launches.connect(controls)
    # cuDNN and the fused kinds of attention have no counterpart on the CPU.
    plain_attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    no_cudnn = torch.backends.cudnn.flags(enabled=False)
    with operators.replaced(), no_cudnn, plain_attention, _without_automatic_collection():
        try:
            yield
        finally:
            controls.finish()  # or work that nothing waited for would run in a later test
