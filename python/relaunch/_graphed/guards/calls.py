"""What a call reads, if its code cannot be followed: a built-in, an extension or a framework."""

from __future__ import annotations

import builtins
import functools
import operator
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from ... import _core
from . import libraries, values
from .classes import cached_by_class, is_a
from .libraries import Policy, names
from .mentions import APPENDING, REARRANGING, Mentions
from .steps import MISSING, Kind, Read
from .tree import Tree
from .user_code import line_of
from .writes import Writes

# These look at no more of their arguments than the identity or the class.
IGNORING = names("callable id issubclass super type")
# These keep an argument or hand it back, and do not look inside it.
STORING = names(
    "add append appendleft get insert partial pop proxy ref repeat send set setdefault slice "
    "__setitem__ MethodType ReferenceType SimpleNamespace"
)
_CHANGING_THE_FIRST = names(
    "delitem heapify heappop heappush heappushpop heapreplace iadd insort insort_left insort_right "
    "setitem"
)
_OUTPUT = names("flush isatty write writelines")
_CLOCKS = names(
    "clock_gettime clock_gettime_ns monotonic monotonic_ns now perf_counter perf_counter_ns "
    "process_time process_time_ns thread_time thread_time_ns time time_ns today utcnow"
)
_INPUTS = names("getrandom input listdir open pread read recv recv_into scandir stat urandom")
_OUTSIDE = _CLOCKS | _INPUTS
_CUDA_INTERFACE = "__cuda_array_interface__"
_COMPILED = "_torchdynamo_orig_callable"
# These methods of `threading` start another thread, wake one, or wait for one.
_COORDINATING = names("join notify notify_all start wait")
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BOUND = (types.BuiltinFunctionType, types.MethodWrapperType)
CACHED_FUNCTION = type(functools.lru_cache(len))


class NativeCall(NamedTuple):
    callee: Any
    module: str
    name: str
    receiver: Any  # The object whose method it is, or else MISSING.
    args: Sequence[Any]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_standard(self) -> bool:
        return libraries.is_standard(self.package) and self.package not in ("ctypes", "_ctypes")


class Context(Protocol):
    """What a call needs of the listener."""

    def after_call(self, frame: types.FrameType, then: Callable[[Any], None]) -> None: ...
    def attribute(self, frame: types.FrameType, owner: object, name: str) -> Read | None: ...
    def write_attribute(self, frame: types.FrameType, name: str, owner: object) -> None: ...


def _text(value: object) -> str:
    return value if type(value) is str else ""


def _is_followed(function: Any) -> bool:
    return libraries.is_followed(libraries.of_globals(function.__globals__))


class Calls:
    def __init__(self, context: Context, tree: Tree, writes: Writes) -> None:
        self._context, self._tree, self._writes = weakref.proxy(context), tree, writes
        self.outside_input: str | None = None  # The first clock or file that the run read.
        self.other_thread: str | None = None  # How it first started, woke or awaited one.

    def native(self, callee: Any, args: Sequence[Any]) -> NativeCall | None:
        """Describes the call, or gives None if it goes to code that will be followed."""
        for _ in range(16):
            cls = type(callee)
            if cls is types.MethodType:
                callee, args = callee.__func__, (callee.__self__, *args)
            elif cls is functools.partial:
                callee, args = callee.func, (*callee.args, *args, *callee.keywords.values())
            elif cls is types.FunctionType:
                module = _text(callee.__globals__.get("__name__"))
                call = NativeCall(callee, module, callee.__name__, MISSING, args)
                return None if _is_followed(callee) else call
            elif (
                type(method := self._tree.class_attribute(cls, "__call__")[0]) is types.FunctionType
            ):
                callee, args = method, (callee, *args)
            else:
                break
        if is_a(callee, type):
            return self._construction(callee, args)
        return None if is_a(callee, _core.Dispatcher) else _describe(callee, args)

    def _construction(self, cls: type, args: Sequence[Any]) -> NativeCall | None:
        for name in ("__init__", "__new__"):
            method = self._tree.class_attribute(cls, name)[0]
            method = method.__func__ if type(method) is staticmethod else method
            if type(method) is types.FunctionType and _is_followed(method):
                return None
        # A class that the user derived from a built-in one is made as that is.
        native = next(base for base in cls.__mro__ if {"__init__", "__new__"} & vars(base).keys())
        return NativeCall(cls, _text(native.__module__), native.__name__, MISSING, args)

    def read(self, frame: types.FrameType, call: NativeCall) -> None:
        tree, args = self._tree, call.args
        receiver = tree.known.get(id(call.receiver))
        if receiver and not (call.name in _OUTPUT and call.package == "_io"):
            tree.use(receiver)
        if frame.f_globals is vars(threading) and frame.f_code.co_name in _COORDINATING:
            text = f"another thread, through {frame.f_code.co_name}(), which may launch work for it"
            self.other_thread = self.other_thread or text
        if call.is_standard and self._read_in_standard_way(frame, call):
            return
        if call.package == "relaunch" and type(call.callee) is types.FunctionType:
            return  # It passes its arguments on to the user's function, or to a graph break.
        if self.read_if_compiled(call.callee, args):
            return
        if call.package in ("logging", "warnings", "_warnings"):
            return
        if call.is_standard and call.name in _OUTSIDE and call.module != "builtins":
            self._note_input(call)
        if type(call.callee) is CACHED_FUNCTION:
            self._context.after_call(frame, functools.partial(self._keep_cached, call.name))
        takes_attributes = any(
            is_a(each, (operator.attrgetter, operator.methodcaller))
            for each in (call.callee, *args)
        )
        is_extension = libraries.of_module(call.module) is Policy.USER and not call.is_standard
        is_pickling = call.name in ("__reduce_ex__", "__reduce__", "__getstate__")
        receivers = [call.receiver] * (is_pickling or is_a(call.receiver, values.VIEWS))
        with_attributes = takes_attributes or is_extension or is_pickling
        tree.consume(*receivers, *args, with_attributes=with_attributes)
        if call.package == "relaunch":
            # An object is a tensor to us if it has this among its own attributes.
            for each in args:
                if _CUDA_INTERFACE in values.attributes_of(each):
                    tree.consume(each, with_attributes=True)

    def read_if_compiled(self, function: object, args: Iterable[object]) -> bool:
        """torch.compile runs other bytecode, in which most of what was read is constant."""
        if type(function) is not types.FunctionType or _COMPILED not in vars(function):
            return False
        self._tree.attribute(function, _COMPILED)
        Mentions(vars(function)[_COMPILED], args).read_into(self._tree)
        return True

    def _note_input(self, call: NativeCall) -> None:
        if call.receiver is MISSING or is_a(call.receiver, type) or call.package == "_socket":
            what = "a clock" if call.name in _CLOCKS else "input from outside the process"
            self.outside_input = self.outside_input or f"{call.name}(), which is {what}"

    def _keep_cached(self, name: str, result: object) -> None:
        if result is not MISSING:
            self._tree.constant(result, f"{name}()")

    def _read_in_standard_way(self, frame: types.FrameType, call: NativeCall) -> bool:
        """False if the call is none of those that are known to read only part of what they get."""
        tree, name, receiver = self._tree, call.name, call.receiver
        holder = tree.known.get(id(receiver))
        if name in ("__getattribute__", "__setattr__", "__delattr__"):
            self._by_name(frame, name != "__getattribute__", (receiver, *call.args))
        elif is_a(receiver, values.CONTAINERS):
            if holder:
                self._container_method(frame, holder, name, call.args)
            return name in STORING
        elif holder and type(call.callee) is weakref.ref:
            tree.read(holder, Kind.REFERENT)
        elif holder and name in ("get", "set") and call.package == "_contextvars":
            # Read before it is set, so that a value which the run made is not taken for state.
            tree.read(holder, Kind.CALL, (_value_of_variable,))
        elif name == "__new__":
            for each in call.args:
                tree.iterate(each)
        elif name in _CHANGING_THE_FIRST and call.args and id(call.args[0]) in tree.known:
            self._writes.rearrange(tree.known[id(call.args[0])], line_of(frame))
            return False
        elif receiver is MISSING and call.callee is getattr(builtins, name, None):
            return self._built_in(frame, name, call.args)
        else:
            return name in STORING
        return True

    def _by_name(self, frame: types.FrameType, writes: bool, args: Sequence[Any]) -> None:
        if len(args) >= 2 and is_a(args[1], str):
            if writes:
                self._context.write_attribute(frame, str.__str__(args[1]), args[0])
            else:
                self._context.attribute(frame, args[0], str.__str__(args[1]))

    def _built_in(self, frame: types.FrameType, name: str, args: Sequence[Any]) -> bool:
        tree = self._tree
        first = tree.known.get(id(args[0])) if args else None
        if name in ("getattr", "hasattr", "setattr", "delattr"):
            self._by_name(frame, name in ("setattr", "delattr"), args)
        elif name in ("len", "bool"):
            if first:
                tree.size(first, Kind.LENGTH if name == "len" else Kind.TRUTH)
        elif name == "vars" and args:
            self._context.attribute(frame, args[0], "__dict__")
        elif name == "globals":
            if libraries.of_globals(frame.f_globals) is Policy.USER:
                tree.constant(frame.f_globals, "")
        elif name == "id" and args:
            tree.identify(args[0])
        elif name == "isinstance":
            tree.consume(*args[1:])
        elif name in ("enumerate", "iter", "list", "reversed", "tuple", "zip"):
            for each in args:
                tree.iterate(each)
        elif name in ("input", "open"):
            self.outside_input = self.outside_input or f"{name}(), which may read from outside"
        else:
            return name in IGNORING or name in STORING or name == "print"
        return True

    def _container_method(
        self, frame: types.FrameType, holder: Read, name: str, args: Sequence[Any]
    ) -> None:
        tree, is_dict = self._tree, is_a(holder.value, dict)
        if args and name in ("get", "__getitem__"):
            tree.item(holder, args[0])
        elif args and name == "__contains__":
            tree.has(holder, args[0])
        elif args and is_dict and name in ("pop", "setdefault", "__delitem__", "__setitem__"):
            self._writes.store_item(holder, args[0], line_of(frame))
        elif name == "__len__":
            tree.size(holder, Kind.LENGTH)
        elif name in REARRANGING:
            self._writes.rearrange(holder, line_of(frame), name in APPENDING)
        elif name in ("copy", "items", "keys", "values", "__iter__", "__reversed__"):
            tree.whole(holder)
        else:
            tree.consume(holder.value)


def is_frameworks_operation(call: NativeCall) -> bool:
    """Whether it is PyTorch's native code, on nothing but its own tensors and plain numbers.

    Most calls in a model are. They read nothing else, and the adapter sees what they do.
    """
    if type(call.callee) is types.FunctionType or call.package != "torch":
        return False
    is_function = call.receiver is MISSING
    return all(
        map(_is_plain_operand, map(type, call.args if is_function else (call.receiver, *call.args)))
    )


@cached_by_class
def _is_plain_operand(cls: type) -> bool:
    is_atom = cls in values.ATOMS and cls not in values.PLACEHOLDERS
    return is_atom or values.inherits(cls, "torch", "Tensor", "dtype", "device")


def _value_of_variable(variable: Any) -> object:
    return variable.get()


def _describe(callee: Any, args: Sequence[Any]) -> NativeCall:
    cls = type(callee)
    if cls in _UNBOUND and args:
        owner = callee.__objclass__
        return NativeCall(callee, _text(owner.__module__), callee.__name__, args[0], args[1:])
    if issubclass(cls, _BOUND):
        receiver = callee.__self__
        is_method = cls is types.MethodWrapperType or not callee.__module__
        if receiver is None or is_a(receiver, types.ModuleType) or not is_method:
            return NativeCall(callee, _text(callee.__module__), callee.__name__, MISSING, args)
        bases = (receiver if is_a(receiver, type) else type(receiver)).__mro__
        # A method in Python may have called the one that it overrides.
        having = (b for b in bases if callee.__name__ in vars(b))
        natives = (b for b in having if type(vars(b)[callee.__name__]) is not types.FunctionType)
        owner = next(natives, bases[0])
        return NativeCall(callee, _text(owner.__module__), callee.__name__, receiver, args)
    # It is an object of a native class: a ufunc, a ctypes function, a kernel, a weak reference.
    native = next((base for base in cls.__mro__ if "__call__" in vars(base)), cls)
    name = _text(getattr(callee, "__name__", None)) or cls.__name__
    module = _text(native.__module__)
    if module == "builtins" or module.startswith(("_cython", "nanobind")):
        # These classes are shared by the functions of many extensions.
        module = _text(getattr(callee, "__module__", None)) or "an extension"
    receiver = callee
    if "method" in cls.__name__:
        receiver = getattr(callee, "__self__", args[0] if args else callee)
    elif "cython" in cls.__name__ and args and "." in _text(callee.__qualname__):
        receiver = args[0]
    return NativeCall(callee, module, name, receiver, args)
