"""Forgets the keys that name an object by its address, before another object can have it."""

from __future__ import annotations

import functools
import sys
import weakref

from .. import _core

_ALWAYS_CHECKED = 8


class Pin:
    """Keeps alive an object that has no weak references. The runs whose keys name it hold this."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: object) -> None:
        self.value = value

    def references(self) -> int:
        return sys.getrefcount(self.value)


_ONLY_PINNED = Pin(object()).references()


class Identities:
    def __init__(self, cache: _core.Cache) -> None:
        self._cache = cache
        self._weak_references: dict[int, weakref.ref[object]] = {}
        self._pins: weakref.WeakValueDictionary[int, Pin] = weakref.WeakValueDictionary()
        self._newest: list[int] = []
        self._runs_until_sweep = 0

    def follow(self, value: object) -> Pin | None:
        """Has the keys that name `value` go when it does. The caller holds the pin, if any."""
        if id(value) in self._weak_references:
            return None
        on_death = functools.partial(Identities._forget, weakref.ref(self), id(value))
        try:
            self._weak_references[id(value)] = weakref.ref(value, on_death)
        except TypeError:
            self._newest = [*self._newest[-_ALWAYS_CHECKED:], id(value)]
            return self._pins.setdefault(id(value), Pin(value))
        return None

    def sweep(self) -> None:
        """Forgets the keys of pinned objects that the program has dropped.

        Most are dropped at once, so the newest are checked each time. All are checked seldom enough
        that each run pays for only a few.
        """
        self._runs_until_sweep -= _ALWAYS_CHECKED
        checks_all = self._runs_until_sweep <= 0
        for identity in list(self._pins) if checks_all else self._newest:
            pin = self._pins.get(identity)
            if pin and pin.references() == _ONLY_PINNED:
                self._cache.forget(identity)
        if checks_all:
            self._runs_until_sweep = len(self._pins)

    @staticmethod
    def _forget(owner: weakref.ref[Identities], identity: int, _: object) -> None:
        if self := owner():
            del self._weak_references[identity]
            self._cache.forget(identity)
