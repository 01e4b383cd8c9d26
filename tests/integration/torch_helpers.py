"""For the tests of PyTorch. On the stand-in only copies have values, so those are what they use."""

import contextlib
import gc
import warnings

import pytest
import torch

import relaunch

# A call that falls back to eager execution fails a test that does not expect it.
NO_WARNINGS = pytest.mark.filterwarnings("error")


def new(value=0.0, size=4, device="cuda"):
    return torch.full((size,), float(value)).to(device)


def put(tensor, value):
    return tensor.copy_(torch.full(tensor.shape, float(value)))


def read(tensor):
    (value,) = set(tensor.cpu().flatten().tolist())
    return value


def warns(text):
    return pytest.warns(relaunch.GraphWarning, match=text)


@contextlib.contextmanager
def without_cublas(on_gpu):
    """cuBLAS cannot run on the stand-in, so there matrix products launch PyTorch's own kernels."""
    if on_gpu:
        yield
        return

    def product(a, b):
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("mm", product, "CUDA")
            library.impl("bmm", product, "CUDA")
            library.impl("addmm", lambda bias, a, b: bias + product(a, b), "CUDA")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            yield


def reserved():
    """What PyTorch's allocator cannot give back."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()
