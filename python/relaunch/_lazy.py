"""Imports a package's names at first use, without slowing down the look-up of its other names.

A module's own `__getattr__` would do the first, but CPython then takes its slowest path for every
attribute of that module. That doubled the time of a call such as `relaunch.get_raw_stream(d)`.
"""

import sys


class _LazyName:
    """It has no `__set__`, so the package's own dict comes first once that has the name."""

    def __init__(self, name: str, module: str) -> None:
        self._name, self._module = name, module

    def __get__(self, package: object, _: object = None) -> object:
        if package is None:
            return self
        name, names = self._name, vars(package)
        module = __import__(self._module, names, fromlist=(name,), level=1)
        value = names[name] = module if self._module == name else getattr(module, name)
        return value


def import_at_first_use(package: str, modules: dict[str, str]) -> None:
    """`modules` has, for each name, the module of the package that defines it or that it is."""
    members = {
        **{name: _LazyName(name, module) for name, module in modules.items()},
        "__module__": package,
        "__getattribute__": object.__getattribute__,
        # cloudpickle saves a function's globals, and knows only plain modules.
        "__reduce__": lambda _: (__import__, (package,)),
    }
    sys.modules[package].__class__ = type(package, (type(sys),), members)
