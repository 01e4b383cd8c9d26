"""What PyTorch's dispatcher calls in place of each CUDA kernel."""

import contextlib
import functools
import warnings

import torch

from . import randomness
from .launches import _twin, as_native_code, launch
from .layouts import Layout, device_tensors_in, map_leaves, tensors_in
from .recipes import recipe_for

# These launch nothing, or only a copy that the stand-in carries out itself.
_LEFT_ALONE = {
    *("_efficientzerotensor", "_fused_sdp_choice", "_local_scalar_dense", "empty"),
    *("empty_strided", "is_pinned", "is_set_to", "record_stream", "resize_", "set_"),
}
# Each has one kernel for all devices, which calls CUDA's code without the dispatcher.
_SHARED_KERNELS = ["aten::convolution", "aten::_convolution"]
# Their indices may be masks, or be on the CPU.
_INDEXING = {"index", "_index_put_impl_"}
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def _enqueue(operator, args, kwargs, device):
    tensors = device_tensors_in((args, kwargs))
    recipe = recipe_for(operator, args, kwargs)
    outputs = recipe.outputs
    for tensor, layout in zip(tensors, recipe.final_layouts, strict=True):
        if tensor.shape != layout.shape:  # it was given as `out=`
            tensor.resize_(layout.shape).as_strided_(layout.shape, layout.strides)
            recipe = recipe_for(operator, args, kwargs)

    def make(output):
        if isinstance(output, Layout):
            tensors.append(output.empty(device))
            return tensors[-1]
        return None if output is None else tensors[output]

    result = map_leaves(make, outputs)
    random_state = randomness.State()
    if randomness.draws(operator, args, kwargs) and any(tensor.numel() for tensor in tensors):
        random_state = randomness.advance(operator, args, kwargs, device)
    launch(recipe, tensors, random_state, device)
    return result


def _run_now(operator, args, kwargs, device):
    """For a result whose size depends on values. As on a GPU, the wait is an error in a capture."""
    torch.cuda.current_stream(device).synchronize()
    tensors = device_tensors_in((args, kwargs))
    copies = (tensor.cpu() for tensor in tensors)
    made, result = recipe_for(operator, args, kwargs).call(lambda _: next(copies))
    originals = {id(copy): tensor for copy, tensor in zip(made, tensors, strict=True)}

    def to_device(value):
        if id(value) in originals:  # it was written in place, or given as `out=`
            tensor = originals[id(value)]
            if tensor.shape != value.shape:
                tensor.resize_(value.shape)
            return tensor.copy_(value)
        return value.to(device) if isinstance(value, torch.Tensor) else value

    return map_leaves(to_device, result)


def _is_masked_fill(x, indices, value=None, accumulate=False, unsafe=False):
    """CUDA sets one number under one mask without counting the mask's elements on the host."""
    one_number = value is not None and value.is_cpu and value.numel() == 1
    return one_number and not accumulate and len(tensors_in(indices)) == 1


def _depends_on_values(operator, args):
    if operator._opname in _INDEXING:
        masked = any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
        return masked and not _is_masked_fill(*args)
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return not tags.isdisjoint(operator.tags)


def _with_numbers_as_tensors(operator, args):
    """The dispatcher gives Python a wrapped number as a number, which few operations take back."""
    if torch._C._should_allow_numbers_as_tensors(operator._opname):
        return list(args)
    return [
        torch.tensor(value, dtype=torch.result_type(tensors_in(args)[-1], value), device="cpu")
        if isinstance(value, (int, float, complex)) and isinstance(parameter.type, torch.TensorType)
        else value
        for value, parameter in zip(args, operator._schema.arguments, strict=False)
    ]


def _device_of(operator, args, kwargs):
    # An operation on lists takes its scalars as one CPU tensor.
    takes_host_tensors = operator._opname.startswith("_foreach") or operator._opname in _INDEXING
    devices = {
        tensor.device
        for tensor in tensors_in((args, kwargs))
        if tensor.is_cuda or (tensor.dim() and not takes_host_tensors)
    }
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device: {operator}, {devices}")
    device = devices.pop() if devices else kwargs["device"]
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _compute(operator, *args, **kwargs):
    with as_native_code():
        args = _with_numbers_as_tensors(operator, args)
        device = _device_of(operator, args, kwargs)
        if operator._opname in _INDEXING:
            args[1] = [None if index is None else index.to(device) for index in args[1]]
        run = _run_now if _depends_on_values(operator, args) else _enqueue
        result = run(operator, args, kwargs, device)
        if operator._opname.startswith("_foreach") and operator._opname.endswith("_"):
            torch.autograd.graph.increment_version(args[0])  # for lists, that is the kernel's job
        return tuple(result) if len(operator._schema.returns) > 1 else result


def _copy(to, source, non_blocking=False):
    """Leaves a plain transfer to PyTorch, which makes a driver call. Any other is a kernel."""
    with as_native_code():
        if not isinstance(source, torch.Tensor):
            return to.fill_(source)
        plain = Layout.of(to) == Layout.of(source) and to.is_contiguous()
        if plain or to.device != source.device:
            # The CPU's key has the same kernel. Reached in this way, it waits without the GIL,
            # which a twin on another thread may need.
            return torch.ops.aten.copy_.default.redispatch(_CPU_KEY, to, source, non_blocking)
        return _enqueue(torch.ops.aten.copy_.default, (to, source), {}, to.device)


def _hide_from_dynamo(function):
    """It would trace a kernel that runs between the graphs of a compiled function."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


for _kernel in (_compute, _copy, _twin):
    _hide_from_dynamo(_kernel)


@functools.cache
def _computing_operators():
    found = []
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA") + _SHARED_KERNELS:
        namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        if namespace == "aten" and base not in _LEFT_ALONE and base != "copy_":
            found.append(getattr(getattr(torch.ops.aten, base), overload or "default"))
    return [operator for operator in found if not operator.is_view]


@contextlib.contextmanager
def replaced():
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns of each kernel that is overridden
            library.impl("copy_", _copy, "CUDA", allow_override=True)
            for operator in _computing_operators():
                kernel = functools.partial(_compute, operator)
                library.impl(operator, kernel, "CUDA", allow_override=True)
        yield
