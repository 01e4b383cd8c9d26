"""The two decorators: graphed and eager."""

from __future__ import annotations

import copy as copying
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from .. import _core
from .._adapters.protocol import Options
from .._adapters.torch import dynamo
from .breaks import add_break
from .controls import Controls, new_cache
from .method import GraphedMethod
from .module_proxy import ModuleProxy
from .observer import WrappedFunction
from .operands import Call
from .parameters import Pad, bucket_for, positional_names, read_parameters
from .trims import Trim

if TYPE_CHECKING:
    from typing import TypedDict

    from typing_extensions import Self, Unpack

    from .._adapters.torch.pool import Pool

    _Trim = Mapping[Any, Any] | tuple[Any, ...] | list[Any] | None

    class _Options(TypedDict, total=False):
        device: object
        key: Callable[..., object] | None
        max_graphs: int | None
        max_bytes: int | None
        outputs: Literal["copy", "reuse"]
        strict: bool
        check: int | None
        guards: bool | None
        dynamic: Iterable[str]
        copy: Iterable[str]
        buckets: Mapping[str, Iterable[int]] | None
        pad: Mapping[str, Pad] | None
        trim: _Trim
        pool: Pool | None
        generators: Iterable[Any]


P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition(">.")[2]


def _module_of(function: object) -> Any:
    """The PyTorch module that `function` is, or is a method of, if there is one."""
    owner = function.__self__ if inspect.ismethod(function) else function
    return owner if isinstance(owner, getattr(sys.modules.get("torch.nn"), "Module", ())) else None


def _signed(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function whose signature names the parameters. For a PyTorch module it is `forward`."""
    return getattr(function, "forward", function) if _module_of(function) is function else function


def _has_state(function: object) -> bool:
    """Whether it is, or is a method of, an object that a deep copy would not share."""
    if isinstance(function, (types.MethodType, GraphedMethod)):
        return not isinstance(function.__self__, type)
    return isinstance(function, functools.partial) or inspect.isfunction(type(function).__call__)


def _graph_again(function: Callable[P, R], options: dict[str, Any]) -> Graphed[P, R]:
    return graphed(function, **options)


class Graphed(_core.Dispatcher, Controls, Generic[P, R]):
    """A function under `graphed`.

    Threads may share it. When it is called during a capture, its launches join that capture.
    """

    __wrapped__: Callable[P, R]
    __qualname__: str

    def __init__(
        self,
        function: Callable[P, R],
        cache: _core.Cache,
        device: object,
        key: Callable[..., object] | None,
        options: Options,
        trim: Trim,
        given: dict[str, Any],
    ) -> None:
        names = positional_names(_signed(function))
        functools.update_wrapper(self, function, updated=())
        self._cache, self._given = cache, given
        self._wrapped = WrappedFunction(
            _name_of(function), function, _signed(function), names, cache, options, trim
        )
        guards = [self._wrapped.guard_sets.table] if self._wrapped.guard_sets else []
        module = _module_of(function)
        super().__init__(cache, function, self._wrapped, key, device, False, module, *guards)
        self._wrapped.route_calls = weakref.WeakMethod(self._router)

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: Graphed[Concatenate[Any, Q], R], instance: object, owner: type | None = None
        ) -> GraphedMethod[Q, R]: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...

    def precapture(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Makes one real call, and leaves a graph for these arguments."""
        result: R = self._precapture(*args, **kwargs)
        return result

    def _router(self) -> Callable[..., Any]:
        """What makes all calls, from the first that needs autograd."""
        if self._wrapped.router is None:
            from .._adapters.torch.training.router import Router

            self._wrapped.router = Router(self, _module_of(self.__wrapped__), self._given)
            self._route_calls()
        return self._wrapped.router

    def bucket_for(self, /, **sizes: int) -> Any:
        """The padded size that a call of these sizes would get."""
        return bucket_for(self._cache.bucket_for, sizes)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _has_state(self.__wrapped__):
            # The copy has its own weights, and so starts with no graphs.
            return _graph_again, (self.__wrapped__, self._given)
        # Like a function, it is pickled by name, and a copy of it is the same object.
        return getattr(self, "__qualname__", self._wrapped.name)

    def __repr__(self) -> str:
        return f"<graphed {self._wrapped.name}>"


class GraphedFunction(Graphed[P, R]):
    """It can be a method."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else GraphedMethod(self, instance)

    def __copy__(self) -> GraphedFunction[P, R]:
        return self


class GraphedModule(ModuleProxy, Graphed[P, R]):
    """It is no Module itself, since that would add keys to the checkpoints of its owner."""

    def __init__(self, *details: Any) -> None:
        super().__init__(*details)
        self._is_forwarding = True

    def __copy__(self) -> Graphed[P, R]:
        return _graph_again(copying.copy(self.__wrapped__), self._given)


@overload
def graphed(function: Callable[P, R], /, **options: Unpack[_Options]) -> Graphed[P, R]: ...
@overload
def graphed(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Graphed[P, R]]: ...
def graphed(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: object = None,
    key: Callable[..., object] | None = None,
    max_graphs: int | None = None,
    max_bytes: int | None = None,
    outputs: Literal["copy", "reuse"] = "copy",
    strict: bool = False,
    check: int | None = None,
    guards: bool | None = None,
    dynamic: Iterable[str] = (),
    copy: Iterable[str] = (),
    buckets: Mapping[str, Iterable[int]] | None = None,
    pad: Mapping[str, Pad] | None = None,
    trim: _Trim = None,
    pool: Pool | None = None,
    generators: Iterable[Any] = (),
) -> Any:
    """Captures a function's launches once for each set of arguments, and replays them.

    device: where the launches are; by default the tensors' device, or else the CPU.
    key: a function of the same arguments, whose value is added to the key.
    max_graphs, max_bytes: caps on the cache; 256 graphs by default.
    outputs: "copy" gives the caller tensors of its own, and "reuse" the graph's buffers.
    strict: raise NotReplayedError rather than run eagerly, except to warm up.
    check: record every Nth hit again, and report how it differs.
    guards: False skips checking the globals, closures, attributes and items that it reads. True
        makes what only a guard objects to an error under `strict`, and not just a warning.
    dynamic: the parameters whose numbers may change from call to call, under one graph.
    copy, buckets, pad, trim: pass these arguments through buffers that the cache owns.
    pool, generators: PyTorch's memory pool, and its random generators other than the default.

    A graphed PyTorch module also has the module's attributes and methods.

    Tensor arguments and guarded tensors are not kept alive. Other buffers that a graph uses are.
    """
    if outputs not in ("copy", "reuse"):
        raise ValueError(f"outputs must be 'copy' or 'reuse', not {outputs!r}")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the arguments, not {type(key).__name__}")
    if guards is not None and type(guards) is not bool:
        raise TypeError(f"guards must be True, False or None, not {type(guards).__name__}")
    if pool is not None:
        from .._adapters.torch.pool import Pool

        if not isinstance(pool, Pool):
            raise TypeError(f"pool must be a relaunch.Pool, not {type(pool).__name__}")
        if outputs == "reuse":
            raise ValueError(
                "with pool= and outputs='reuse', another graph could overwrite a result"
            )
    generators = tuple(generators)
    for generator in generators:
        if not isinstance(generator, getattr(sys.modules.get("torch"), "Generator", ())):
            raise TypeError(
                f"generators takes torch.Generator objects, not {type(generator).__name__}"
            )
    options = Options(outputs, max_bytes, pool, generators, guards, key is not None)

    # A copy of the function is made from these, so an iterator must not be used up.
    copy = copy if isinstance(copy, str) else tuple(copy or ())
    dynamic = (dynamic,) if isinstance(dynamic, str) else tuple(dynamic or ())
    if isinstance(buckets, Mapping):
        buckets = {n: tuple(s) if isinstance(s, Iterator) else s for n, s in buckets.items()}
    given = {name: value for name, value in locals().items() if name in _OPTION_NAMES}

    def decorate(function: Callable[P, R]) -> Graphed[P, R]:
        if not callable(function):
            raise TypeError(f"graphed takes a function, not {type(function).__name__}")
        parameters, trims = read_parameters(
            _signed(function), dynamic, copy, buckets or {}, pad or {}, trim
        )
        cache = new_cache(
            _name_of(function), max_graphs, max_bytes, check, strict, parameters, outputs == "copy"
        )
        dynamo.keep_out()
        cls = GraphedModule if _module_of(function) is function else GraphedFunction
        return cls(function, cache, device, key, options, trims, given)

    return decorate if function is None else decorate(function)


_OPTION_NAMES = inspect.signature(graphed).parameters.keys() - {"function"}


def eager(function: Callable[P, R], /) -> Callable[P, R]:
    """Marks a call as a graph break: in a graphed function it runs on every call, in order.

    It gets the capture's arguments, and its tensor results are copied into fixed buffers, so they
    must keep their shapes. Any thread may call it, and outside a graphed function it simply runs.
    """
    if not callable(function):
        raise TypeError(f"eager takes a function, not {type(function).__name__}")
    name = _name_of(function)

    @dynamo.untraced
    @functools.wraps(function, updated=())
    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        if observer := _core._observer():
            return observer.run_break(name, Call(function, args, kwargs))
        results: list[R] = []
        add_break(name, lambda: results.append(function(*args, **kwargs)))
        if not results:
            raise _core.Error(f"the graph break '{name}' is in a capture that is not graphed's")
        return results[0]

    return run
