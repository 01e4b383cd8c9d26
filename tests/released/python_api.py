"""Describes the public Python names, and says how a name has broken its earlier description.

A description is a dict: a `kind`, and where they apply `parameters`, `bases` and `fields`.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
from inspect import Parameter

import relaunch

# The names with underscores that callers and other libraries rely on.
SPECIAL_NAMES = {
    "__array__",
    "__call__",
    "__cuda_stream__",
    "__dlpack__",
    "__dlpack_device__",
    "__enter__",
    "__exit__",
    "__getitem__",
    "__len__",
    "__name__",
    "__tvm_ffi_object__",
    "__version__",
    "__wrapped__",
    "_asdict",
    "_repr_html_",
}
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@functools.cache
def _samples():
    """Objects that users get, but whose classes have no public name."""

    class Owner:
        @relaunch.graphed
        def method(self):
            pass

    function = relaunch.graphed(lambda x: None)
    return {
        "<graphed function>": function,
        "<graphed function with copy>": relaunch.graphed(lambda x: None, copy=("x",)),
        "<graphed method>": Owner().method,
        "<stats>": function.stats(),
    }


def _is_public(name):
    return not name.startswith("_") or name in SPECIAL_NAMES


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("relaunch")]
    return {name for base in ours for name in vars(base) if _is_public(name)}


def public_names():
    found = pkgutil.iter_modules(relaunch.__path__, "relaunch.")
    modules = ["relaunch", *(each.name for each in found if "._" not in each.name)]
    names = set(modules)
    for module in map(importlib.import_module, modules):
        for name in getattr(module, "__all__", ()):
            names.add(path := f"{module.__name__}.{name}")
            if inspect.isclass(value := getattr(module, name)):
                # Every class has a __name__ of its own, so finding one would prove nothing.
                names |= {f"{path}.{member}" for member in _members(value) - {"__name__"}}
    for path, sample in _samples().items():
        # A graphed method passes on to its function the names that it does not have.
        members = _members(type(getattr(sample, "__func__", sample))) | _members(type(sample))
        members |= SPECIAL_NAMES & set(getattr(sample, "__dict__", ()))
        names |= {path, *(f"{path}.{member}" for member in members)}
    return sorted(names)


def _find(path):
    samples = _samples()
    start, _, member = path.partition(".")
    if start not in samples:
        return pkgutil.resolve_name(path)
    return getattr(samples[start], member) if member else samples[start]


def _parameters(function, *, without_self=False):
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Exceptions, and special methods that are written in C, have none.
        return {}
    plain = [each.replace(annotation=each.empty) for each in parameters[without_self:]]
    return {"parameters": str(inspect.Signature(plain))}


def describe(path):
    """Raises AttributeError or ImportError if there is no such name."""
    value = _find(path)
    owner, _, name = path.rpartition(".")
    if inspect.ismodule(value):
        return {"kind": "module"}
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:-1] if _has_public_name(base)]
        return {"kind": "class", **_parameters(value), "bases": bases}
    if hasattr(value, "_fields"):
        return {"kind": "named tuple", "fields": list(value._fields)}
    if owner and callable(value) and name != "__wrapped__":
        is_method = inspect.isclass(_find(owner)) and not inspect.ismethod(value)
        return {"kind": "function", **_parameters(value, without_self=is_method)}
    return {"kind": "value"}


def _has_public_name(cls):
    return cls.__module__ == "builtins" or cls.__name__ in relaunch.__all__


def _parse(parameters):
    """The parameters in a text such as "(a, /, *, b=1)". Each default is its source text."""
    function = ast.parse(f"lambda {parameters[1:-1]}: None", mode="eval")
    arguments = function.body.args
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    code = compile(ast.fix_missing_locations(function), "<parameters>", "eval")
    return list(inspect.signature(eval(code)).parameters.values())


def _accepts_every_call(old_text, new_text):
    """Whether each call that the old parameters allowed has the same meaning with the new ones."""
    old, new = _parse(old_text), _parse(new_text)
    old_kinds = {each.kind for each in old}
    positional = [each for each in new if each.kind in POSITIONAL]
    named = {each.name: each for each in new if each.kind in NAMED}
    kept = []
    for index, was in enumerate(old):
        if was.kind in VARIADIC:
            now = next((each for each in new if each.kind == was.kind), None)
        elif was.kind in POSITIONAL:
            now = positional[index] if index < len(positional) else None
        else:
            now = named.get(was.name)
        if now is None or (was.kind in NAMED and named.get(was.name) is not now):
            return False
        if was.default not in (Parameter.empty, now.default):
            return False
        kept.append(now)
    for added in (each for each in new if each not in kept and each.kind not in VARIADIC):
        takes_from_args = added.kind in POSITIONAL and Parameter.VAR_POSITIONAL in old_kinds
        takes_from_kwargs = added.kind in NAMED and Parameter.VAR_KEYWORD in old_kinds
        if added.default is Parameter.empty or takes_from_args or takes_from_kwargs:
            return False
    return True


def broken_parts(old, new):
    """The keys of the description `old` that `new` does more than add to."""
    rules = {
        "kind": lambda was, now: was == now,
        "parameters": _accepts_every_call,
        "bases": lambda was, now: set(was) <= set(now),
        "fields": lambda was, now: now[: len(was)] == was,
    }
    return [key for key, was in old.items() if key not in new or not rules[key](was, new[key])]
