"""Makes random operations follow PyTorch's CUDA generators, in the way that its own kernels do.

Such a kernel is given the generator's seed and offset. In a capture it is given their addresses on
the device instead, where each replay stores the current values. The numbers that we draw depend
on that seed and offset alone. They are not the numbers that a GPU would draw.
"""

import ctypes
import functools
import hashlib
import threading
from pathlib import Path

import torch

aten = torch.ops.aten


class _PhiloxCudaState(ctypes.Structure):
    """As in ATen/cuda/detail/PhiloxCudaStateRaw.cuh."""

    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("offset", ctypes.c_uint64),
        ("offset_in_graph", ctypes.c_uint64),
        ("captured", ctypes.c_bool),
    )


# The same four fields as a kernel's parameter. It has no padding, whose bytes would be random.
State = ctypes.c_uint64 * 4

_real_uniform = torch.library.get_kernel("aten::uniform_", "CUDA")
_CUDA_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
_lock = threading.Lock()


@functools.cache
def _philox_cuda_state():
    """Gives CUDAGeneratorImpl::philox_cuda_state, which PyTorch 2.11 does not offer to Python."""
    library = ctypes.PyDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda.so"))
    function = library._ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm
    function.restype, function.argtypes = _PhiloxCudaState, [ctypes.c_void_p, ctypes.c_uint64]
    return function


def is_random(operator):
    return torch.Tag.nondeterministic_seeded in operator.tags


def _by_name(operator, args, kwargs):
    names = (parameter.name for parameter in operator._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def draws(operator, args, kwargs):
    """Whether this call uses a generator. Dropout and RReLU do so only in training."""
    if not is_random(operator):
        return False
    given = _by_name(operator, args, kwargs)
    if operator._opname.startswith("rrelu"):
        return given.get("training", False)
    return given.get("train") is not False


def advance(operator, args, kwargs, device):
    """Moves the call's generator on, and gives the state that its kernel is to get.

    One of PyTorch's own kernels is launched to move it. So PyTorch raises its usual errors, such
    as for a generator that the capture does not know. Raised through ctypes, they would abort.
    """
    generator = _by_name(operator, args, kwargs).get("generator")
    if generator is None:
        generator = torch.cuda.default_generators[device.index]
    unused = torch.empty(1, dtype=torch.float32, device=device)
    with _lock:
        _real_uniform.call_boxed(_CUDA_KEY, unused, generator=generator)
        state = _philox_cuda_state()(generator._cdata, 0)
    return State(state.seed, state.offset, state.offset_in_graph, state.captured)


def seed_from(state):
    """Gives a seed for the CPU's generator. Call it when the kernel runs, and not before."""
    seed, offset, offset_in_graph, captured = state
    if captured:
        seed = ctypes.c_uint64.from_address(seed).value
        offset = ctypes.c_uint64.from_address(offset).value + offset_in_graph
    # The CPU's generator uses only 32 bits of a seed, so all of ours are mixed into them.
    return int.from_bytes(hashlib.sha256(f"{seed} {offset}".encode()).digest()[:4], "little")


def _dropout(generator, x, p, train):
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def on_cpu(operator):
    """Gives the operation as a function that takes a CPU generator before its own arguments."""
    if operator is aten.native_dropout.default:
        return _dropout  # the CPU's own would use the CPU's default generator
    if all(parameter.name != "generator" for parameter in operator._schema.arguments):
        raise NotImplementedError(f"{operator} is random, and takes no generator")

    def call(generator, /, *args, **kwargs):
        return operator(**_by_name(operator, args, kwargs) | {"generator": generator})

    return call
