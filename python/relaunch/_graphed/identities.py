"""Forgets the keys that name an object by its address, before another object can have it."""

from __future__ import annotations

import functools
import sys
import weakref

from .. import _core

_ALWAYS_CHECKED = 8


class StrongReference:
    """Keeps alive an object that has no weak references. The runs whose keys name it hold this."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: object) -> None:
        self.value = value

    def references(self) -> int:
        return sys.getrefcount(self.value)


_ONLY_OURS = StrongReference(object()).references()


class Identities:
    def __init__(self, cache: _core.Cache) -> None:
        self._cache = cache
        self._weak_references: dict[int, weakref.ref[object]] = {}
        self._strong: weakref.WeakValueDictionary[int, StrongReference] = (
            weakref.WeakValueDictionary()
        )
        self._newest: list[int] = []
        self._runs_until_sweep = 0

    def follow(self, value: object) -> StrongReference | None:
        """Has the keys that name `value` go when it does. The caller holds the result, if any."""
        if id(value) in self._weak_references:
            return None
        on_death = functools.partial(Identities._forget, weakref.ref(self), id(value))
        try:
            self._weak_references[id(value)] = weakref.ref(value, on_death)
        except TypeError:
            self._newest = [*self._newest[-_ALWAYS_CHECKED:], id(value)]
            return self._strong.setdefault(id(value), StrongReference(value))
        return None

    def sweep(self) -> None:
        """Forgets the keys of the objects that we keep alive and the program has dropped.

        Most are dropped at once, so the newest are checked each time. All are checked seldom enough
        that each run pays for only a few.
        """
        self._runs_until_sweep -= _ALWAYS_CHECKED
        checks_all = self._runs_until_sweep <= 0
        for identity in list(self._strong) if checks_all else self._newest:
            strong = self._strong.get(identity)
            if strong and strong.references() == _ONLY_OURS:
                self._cache.forget(identity)
        if checks_all:
            self._runs_until_sweep = len(self._strong)

    @staticmethod
    def _forget(owner: weakref.ref[Identities], identity: int, _: object) -> None:
        if self := owner():
            del self._weak_references[identity]
            self._cache.forget(identity)
