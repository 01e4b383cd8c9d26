"""One current stream for the whole process, and graphs that replay a function's launches."""

import atexit

from . import _attach, _core, _lazy
from ._core import (
    Device,
    Error,
    Event,
    Function,
    NotReplayedError,
    Object,
    Stream,
    StreamContext,
    Tensor,
    __version__,
    attached_tvm_ffi,
    device,
    device_names,
    empty,
    from_dlpack,
    get_global_func,
    get_raw_stream,
    register_global_func,
    remove_global_func,
    synchronize,
    use_raw_stream,
)

# Importing typing would cost more than the rest of this import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import opencl, stream, tvm
    from . import transformers as transformers
    from ._adapters.torch.pool import Pool
    from ._device_types import DLDeviceType
    from ._graphed.control_flow import cond, while_loop
    from ._graphed.decorators import eager, graphed
    from ._graphed.graph_cache import GraphCache
    from ._graphed.observer import GraphWarning
    from ._graphed.parameters import Pad
    from ._kernels.compiler import compile
    from ._kernels.loading import Module, kernel, load_module
    from ._reasons import Reason
    from ._values import DType, Shape
    from .stream import TorchStreamContext, use_stream, use_torch_stream

__all__ = [
    "DLDeviceType",
    "DType",
    "Device",
    "Error",
    "Event",
    "Function",
    "GraphCache",
    "GraphWarning",
    "Module",
    "NotReplayedError",
    "Object",
    "Pad",
    "Pool",
    "Reason",
    "Shape",
    "Stream",
    "StreamContext",
    "Tensor",
    "TorchStreamContext",
    "__version__",
    "attached_tvm_ffi",
    "compile",
    "cond",
    "device",
    "device_names",
    "eager",
    "empty",
    "from_dlpack",
    "get_global_func",
    "get_raw_stream",
    "graphed",
    "kernel",
    "load_module",
    "opencl",
    "register_global_func",
    "remove_global_func",
    "stream",
    "synchronize",
    "tvm",
    "use_raw_stream",
    "use_stream",
    "use_torch_stream",
    "while_loop",
]

# The module that defines each name that is imported at first use.
_LAZY = {
    "DLDeviceType": "_device_types",
    "DType": "_values",
    "GraphCache": "_graphed.graph_cache",
    "GraphWarning": "_graphed.observer",
    "Module": "_kernels.loading",
    "Pad": "_graphed.parameters",
    "Pool": "_adapters.torch.pool",
    "Reason": "_reasons",
    "Shape": "_values",
    "TorchStreamContext": "stream",
    "compile": "_kernels.compiler",
    "cond": "_graphed.control_flow",
    "eager": "_graphed.decorators",
    "graphed": "_graphed.decorators",
    "kernel": "_kernels.loading",
    "load_module": "_kernels.loading",
    "opencl": "opencl",
    "stream": "stream",
    "transformers": "transformers",
    "tvm": "tvm",
    "use_stream": "stream",
    "use_torch_stream": "stream",
    "while_loop": "_graphed.control_flow",
}

_lazy.import_at_first_use(__name__, _LAZY)


def __dir__() -> list[str]:
    # Tools get each name that is listed, and transformers may not be installed.
    return sorted({*globals(), *__all__})


_attach.attach_if_installed()
atexit.register(_core._finish_streams)
