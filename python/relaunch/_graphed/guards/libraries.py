"""How far a run is followed into the standard library and the frameworks.

Their caches and counters are not the user's state, but some of their code reads the user's objects:
`torch.nn.Linear` reads its weight, and `collections.ChainMap` reads the dicts that it was given.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from .classes import QuickEnum


class Policy(QuickEnum):
    USER = 1  # Everything that the code reads is guarded.
    HELPER = 2  # What it reads of the user's objects is guarded, and its globals are not.
    OPAQUE = 3  # It is treated as native code is, but it may call the user's functions.
    HIDDEN = 4  # Neither it nor any function that it calls is followed.


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _each(policy: Policy, modules: str) -> dict[str, Policy]:
    return dict.fromkeys(modules.split(), policy)


# A module has the policy of the longest of these names that it is, or is in.
_FRAMEWORKS = {
    **_each(Policy.USER, "torch.nn"),
    **_each(
        Policy.HELPER,
        "numpy relaunch._adapters.transformers.step relaunch._graphed.guards.caller "
        "relaunch._graphed.module_proxy scipy "
        "torch.amp torch.autograd.function torch.distributions torch.optim "
        "torch.utils._contextlib torch.utils._pytree torch.utils.checkpoint",
    ),
    **_each(Policy.OPAQUE, "relaunch torch triton.runtime.autotuner triton.runtime.jit"),
    **_each(
        Policy.HIDDEN,
        "cupy numba pyopencl pytools relaunch._kernels "
        "torch._dynamo.convert_frame torch._inductor triton tvm tvm_ffi",
    ),
}
_STANDARD_LIBRARY = {
    **_each(Policy.USER, "os"),  # It has the environment among its globals.
    **_each(
        Policy.HIDDEN,
        "_frozen_importlib _frozen_importlib_external abc importlib inspect linecache logging re "
        "traceback typing warnings _py_warnings",
    ),
}
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


@functools.lru_cache(maxsize=4096)
def is_standard(package: str) -> bool:
    """A program may have a module of its own with a name such as `profile` or `code`."""
    if package not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None)
    return not path or not path.endswith(".py") or path.startswith(_STANDARD_FOLDER)


@functools.lru_cache(maxsize=4096)
def _of_name(name: str) -> Policy:
    in_standard = is_standard(name.partition(".")[0])
    policies = _STANDARD_LIBRARY if in_standard else _FRAMEWORKS
    while name and name not in policies:
        name = name.rpartition(".")[0]
    return policies.get(name, Policy.HELPER if in_standard else Policy.USER)


def of_module(name: object) -> Policy:
    return _of_name(name) if type(name) is str else Policy.USER


def of_globals(namespace: dict[str, Any]) -> Policy:
    return of_module(dict.get(namespace, "__name__"))


def of_class(cls: type) -> Policy:
    return of_module(getattr(cls, "__module__", None))


def is_users_own(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of code that the user could change."""
    package = str(dict.get(namespace, "__name__")).partition(".")[0]
    return of_globals(namespace) is Policy.USER and package not in ("os", "torch")


def is_followed(policy: Policy) -> bool:
    return policy is Policy.USER or policy is Policy.HELPER
