"""Decides whether an operation on an array is host code, which a replay would skip.

The tracer shows each instruction and each native call that gets at an array. Native code counts as
reading what it is given, unless it is known not to, or it turns out to launch a kernel.
"""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _core
from .._adapters.lookup import memory_of
from .._adapters.protocol import ARGUMENT, OUTSIDE, Capture
from .._reasons import Reason
from .guards import libraries, values
from .guards.calls import IGNORING, STORING, NativeCall
from .guards.classes import cached_by_class, is_a
from .guards.libraries import Policy, names
from .guards.steps import MISSING
from .guards.tree import Tree
from .guards.values import Category

# These read no element, or else give a new array, which is judged where it is used.
_VIEWS_AND_COPIES = names(
    """
    array array_split as_tensor asanyarray asarray ascontiguousarray asfortranarray atleast_1d
    atleast_2d atleast_3d broadcast broadcast_arrays broadcast_to can_cast cast diagonal empty
    empty_like expand_dims flip from_dlpack from_numpy full_like hsplit imag iscomplexobj isrealobj
    may_share_memory moveaxis ndarray ndim ones_like ravel real release reshape result_type setflags
    shape shares_memory size sliding_window_view split squeeze swapaxes to_device transpose unstack
    view vsplit zeros_like __array__ __array_finalize__ __dlpack__ __dlpack_device__ __len__ __new__
    _set_dtype _set_shape
    """
)
# The standard library's functions look at no array that they find in a list, except for these.
_LOOKING_INTO_LISTS = names(
    """
    accumulate all any count deepcopy dumps filter format fsum index map max min print prod reduce
    remove repr sorted starmap str sum
    """
)
_ITERATING = names("deque enumerate extend iter list reversed tuple zip")
_NOT_READING = (
    IGNORING
    | STORING
    | names(
        """
    attrgetter delattr dict getattr getrefcount getsizeof hasattr is_ is_not isinstance len next
    setattr vars __getattribute__ __init__ __new__ __setattr__
    """
    )
)
# Release 0.1.0 saw these read an array, as it saw NumPy's methods, ufuncs and dispatched functions.
_SEEN_BUILT_INS = names("abs all any bool bytes complex float int max memoryview min sorted sum")

# NumPy calls methods on arrays that it has made to hold one scalar, but never these conversions.
_READS = frozenset({"bool()", "bool", "float", "indexing", "int"})
_MAX_NESTED = 1 << 12


def numpy_api() -> object:
    """NumPy's C interface, if it is imported and lets us see the arrays that a run allocates."""
    for name in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        if hasattr(core := sys.modules.get(name), "get_handler_name"):
            return getattr(core, "_ARRAY_API", None)
    return None


@cached_by_class
def _is_ndarray_class(cls: type) -> bool:
    return values.inherits(cls, "numpy", "ndarray")


def _is_ndarray(value: object) -> bool:
    return _is_ndarray_class(type(value))


def _takes_element(array: Any, index: object) -> bool:
    """Whether `array[index]` reads the array. Otherwise it only makes a view."""
    parts = index if type(index) is tuple else (index,)
    if any(is_a(part, (list, bool)) or _is_ndarray(part) for part in parts):
        return True
    is_view = any(part is None or is_a(part, (slice, str, type(...))) for part in parts)
    if not _is_ndarray(array):
        return not (is_view and type(array) is memoryview)
    return not is_view and len(parts) >= array.ndim


class HostCode:
    """`is_mild` says that a strict function must not raise for what release 0.1.0 did not see."""

    def __init__(
        self, capture: Capture, tree: Tree, argument_names: dict[int, str], is_mild: bool
    ) -> None:
        self._capture, self._tree, self._names = capture, tree, argument_names
        self._is_mild = is_mild

    def _is_tensor(self, value: object) -> bool:
        return (
            type(value) not in values.ATOMS and values.category_of(type(value)) is Category.TENSOR
        )

    def _is_array(self, value: object) -> bool:
        """The tensors of a framework, and our own, report what the host does with them."""
        return self._is_tensor(value) and (_is_ndarray(value) or values.is_buffer(type(value)))

    def _nested(self, given: Iterable[object]) -> Iterator[Any]:
        """The tensors among these values, and in the containers among them."""
        waiting = list(given)
        for value in waiting:
            if self._is_tensor(value):
                yield value
            elif is_a(value, values.CONTAINERS) and len(waiting) < _MAX_NESTED:
                waiting += [
                    each for each in values.items_of(value) if type(each) not in values.ATOMS
                ]

    def _is_judging(self) -> bool:
        return self._capture.active and not self._capture.refused

    def _refuse(self, text: str, is_new: bool) -> None:
        self._capture.refuse(Reason.HOST_CODE, text, mild=is_new and self._is_mild)

    def _judge(self, what: str, tensors: Iterable[Any], is_new: bool = False) -> None:
        capture = self._capture
        for tensor in tensors if self._is_judging() else ():
            memory = memory_of(tensor)
            if memory is None and id(tensor) in self._tree.known and _is_ndarray(tensor):
                self._tree.note_hidden_state(f"the elements of {self._tree.known[id(tensor)].path}")
            if memory is None or not memory.on_host:
                continue
            kind = capture.classify(memory.begin, memory.end)
            is_new_here = is_new or not (kind == ARGUMENT or _is_ndarray(tensor))
            if kind == ARGUMENT or self._matters(kind, what, tensor, is_new_here):
                self._refuse(
                    f"host code ({what}) used the contents of {self._name_of(tensor, kind)}, and "
                    "only kernels are replayed",
                    is_new_here,
                )
                return

    def _matters(self, kind: int, what: str, array: object, is_new: bool) -> bool:
        """Whether host code on memory that is no argument's refuses the run.

        Memory that a warm-up has made does not, since it may be a table that is filled only once.
        """
        capture = self._capture
        if kind == OUTSIDE:
            # We do not see a run allocate one of Python's own buffers.
            is_from_outside = _is_ndarray(array) or id(array) in self._tree.known
            return is_from_outside and (capture.recording or not is_new)
        is_scalar = getattr(array, "ndim", 1) == 0 and getattr(array, "base", None) is None
        return capture.recording and capture.on_host and (what in _READS or not is_scalar)

    def _name_of(self, tensor: object, kind: int) -> str:
        if id(tensor) in self._names:
            return f"argument '{self._names[id(tensor)]}'"
        if read := self._tree.known.get(id(tensor)):
            return read.path
        return "an argument" if kind == ARGUMENT else "an array"

    def operation(self, what: str, *operands: object) -> None:
        if any(map(self._is_tensor, operands)):
            self._judge(what, filter(self._is_array, self._nested(operands)))

    def comparison(self, *operands: object) -> None:
        """Lists are compared item by item."""
        self.operation("a comparison", *operands)
        self._judge("a comparison", filter(self._is_array, self._nested(operands)), is_new=True)

    def iteration(self, value: Any) -> None:
        # The rows of a matrix are views.
        if self._is_array(value) and not (_is_ndarray(value) and value.ndim > 1):
            self._judge("iteration", [value])

    def indexing(self, value: object, index: object) -> None:
        if self._is_array(value) and _takes_element(value, index):
            self._judge("indexing", [value])
        ends = (index.start, index.stop, index.step) if type(index) is slice else (index,)
        self._judge("indexing", filter(self._is_array, self._nested(ends)))

    def attribute(self, value: object, name: str, assigns: bool) -> None:
        # With a device, an address is most likely for a copy that the driver captures.
        exposes = name in ("flat", "data") or (name == "ctypes" and self._capture.on_host)
        if self._is_array(value) and (assigns or exposes):
            self._judge("assignment" if assigns else name, [value])

    def call(self, call: NativeCall, caller: str) -> Callable[[Any], None] | None:
        if not self._is_judging() or call.package == "relaunch":
            return None
        # NumPy makes iterators only to see whether it can, and to broadcast.
        if call.name in ("iter", "nditer") and caller.endswith(("base_impl", "tricks_impl")):
            return None
        given = [call.receiver, *call.args] if self._is_tensor(call.receiver) else call.args
        if call.name == "__getitem__" and self._is_tensor(call.receiver) and call.args:
            self.indexing(call.receiver, call.args[0])
        elif call.is_standard:
            self._standard_call(call, given)
        elif call.package == "numpy":
            self._numpy_call(call, given)
        else:
            return self._foreign_call(call, given)
        return None

    def _numpy_call(self, call: NativeCall, given: Iterable[Any]) -> None:
        if call.name in _VIEWS_AND_COPIES:
            return
        is_saved = type(call.callee) is type(len) and id(call.callee) in self._tree.known
        is_new = is_saved or is_a(call.callee, type) or call.name.startswith("_")
        self._judge(call.name, filter(self._is_array, self._nested(given)), is_new)

    def _standard_call(self, call: NativeCall, given: Iterable[Any]) -> None:
        name = call.name
        if self._is_array(call.receiver):
            if name not in _VIEWS_AND_COPIES and name not in ("buffer_info", "toreadonly"):
                self._judge(name, [call.receiver])
        elif name in ("getattr", "setattr") and len(call.args) > 1 and type(call.args[1]) is str:
            if call.args[1] in ("ctypes", "data", "flat") or name == "setattr":
                self.attribute(call.args[0], call.args[1], call.args[1] in ("imag", "real"))
        elif name == "getitem" and len(call.args) == 2:
            self.indexing(*call.args)
        elif name in _ITERATING or (
            call.package == "itertools" and name not in _LOOKING_INTO_LISTS | STORING
        ):
            for each in given:
                self.iteration(each)
        elif name not in _NOT_READING and not issubclass(_class_of(call), BaseException):
            calls_back = any(map(_is_watched_callable, given))
            if name in _LOOKING_INTO_LISTS and not calls_back:
                given = self._nested(given)
            elif calls_back:
                given = [each for each in given if getattr(each, "ndim", 1) < 2]
            self._judge(name, filter(self._is_array, given), name not in _SEEN_BUILT_INS)

    def _foreign_call(self, call: NativeCall, given: Iterable[Any]) -> Callable[[Any], None] | None:
        capture = self._capture
        is_always_host = values.inherits(type(call.callee), "tvm_ffi", "Function") or (
            values.inherits(type(call.callee), "numba.core.registry", "CPUDispatcher")
        )
        what = (
            call.name if call.name != type(call.callee).__name__ else f"a {call.package} function"
        )
        if is_always_host:
            tensors = list(self._nested(given))
            self._hold_device_memory(tensors)
            self._judge(what, tensors)
            return None
        is_ctypes = call.package in ("ctypes", "_ctypes")
        if call.name in _VIEWS_AND_COPIES or (is_ctypes and not _can_follow_addresses(call)):
            return None
        if not libraries.is_followed(libraries.of_module(call.module)):
            # A framework that is given a NumPy array reads it on the host.
            tensors = list(filter(self._is_array, self._nested(given)))
        elif capture.captured_by_driver and call.package != "scipy":
            return None  # It is a launcher, and the driver captures what it does.
        else:
            tensors = list(self._nested([*given, *_held_by(call)]))
            tensors += self._arrays_at(call.args) if is_ctypes else []
        if not tensors:
            return None
        launches = capture.launches

        def unless_it_launched(_result: object) -> None:
            if capture.active and capture.launches == launches:
                self._judge(what, tensors, is_new=True)

        return unless_it_launched

    def _arrays_at(self, args: Iterable[object]) -> list[Any]:
        """The known arrays that these pointers and integers are addresses in."""
        addresses = [each for each in map(_address_in, args) if each and each > 1 << 16]
        known = (read.value for read in self._tree.known.values()) if addresses else ()
        spans = ((each, memory_of(each)) for each in list(known) if self._is_tensor(each))
        return [
            tensor
            for tensor, memory in spans
            if memory and any(memory.begin <= each < memory.end for each in addresses)
        ]

    def _hold_device_memory(self, tensors: Iterable[Any]) -> None:
        """A launcher takes a tensor's address without telling us."""
        capture = self._capture
        for tensor in tensors if capture.recording else ():
            memory = memory_of(tensor)
            if memory and not memory.on_host and capture.must_keep(memory.begin, memory.end):
                capture.hold(tensor)


def _can_follow_addresses(call: NativeCall) -> bool:
    """The rest of ctypes only wraps an address, or converts it."""
    is_function = values.inherits(type(call.callee), "_ctypes", "CFuncPtr")
    is_cast = call.callee is getattr(sys.modules.get("ctypes"), "_cast", None)
    return (is_function and not is_cast) or call.name in ("from_address", "from_buffer_copy")


def _class_of(call: NativeCall) -> type:
    return call.callee if is_a(call.callee, type) else type(call.callee)


def _is_watched_callable(value: object) -> bool:
    """Whether we will see for ourselves what it does with the arrays that it is given."""
    function = value.__func__ if type(value) is types.MethodType else value
    if type(function) is types.FunctionType:
        return libraries.of_globals(function.__globals__) is Policy.USER
    return value is len or value is id or is_a(value, (_core.Function, _core.Dispatcher))


def _held_by(call: NativeCall) -> list[Any]:
    """What a native object refers to, and the attributes of the objects that it is given."""
    held = [] if call.receiver is MISSING else gc.get_referents(call.receiver)
    for each in call.args:
        is_plain = values.category(each) is Category.OBJECT and not is_a(each, types.ModuleType)
        held += values.attributes_of(each).values() if is_plain else ()
    return held


def _address_in(value: object) -> int | None:
    if type(value) is int:
        return value
    if values.inherits(type(value), "ctypes", "c_void_p", "_Pointer"):
        return int.from_bytes(memoryview(value).tobytes(), sys.byteorder)  # type: ignore[arg-type]
    return getattr(value, "data", None) if type(value).__name__ == "_ctypes" else None
