"""What every kind of cache offers: its options, statistics, seal and display."""

from __future__ import annotations

import operator
from typing import NamedTuple

from .. import _core
from .._reasons import Reason
from .observer import WrappedFunction
from .parameters import Parameters

_MAX_PATHS = 32


class Stats(NamedTuple):
    calls: int  # This is the sum of replays, captures and eager.
    replays: int
    captures: int
    eager: int
    evictions: int
    failures: int  # These are the captures that failed or were refused.
    graphs: int
    bytes: int
    checks: int  # Each of these also counts as a replay.
    mismatches: int
    sealed: bool


class CountedRefusal(NamedTuple):
    reason: Reason
    text: str
    calls: int  # These ran eagerly, failed or were found stale for that reason.


def _count(name: str, value: int | None, least: int, most: int) -> int:
    """Checks an option's range. None becomes 0, which asks the library for its default."""
    if value is None:
        return 0
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, and is {value}")
    return operator.index(value)


def limits(
    max_graphs: int | None, max_bytes: int | None, check: int | None
) -> tuple[int, int, int]:
    return (
        _count("max_graphs", max_graphs, 1, 1 << 20),
        _count("max_bytes", max_bytes, 1, (1 << 64) - 1),
        _count("check", check, 0, (1 << 32) - 1),
    )


def new_cache(
    name: str,
    max_graphs: int | None,
    max_bytes: int | None,
    check: int | None,
    strict: bool,
    parameters: Parameters,
    tensors_move: bool = False,
) -> _core.Cache:
    return _core.Cache(
        name.encode(errors="backslashreplace").replace(b"\0", b""),
        *limits(max_graphs, max_bytes, check),
        strict,
        *parameters[:3],
        parameters.has_nested_trim,
        parameters.dynamic,
        tensors_move,
    )


class CacheControls:
    """Any thread may call these methods, and all but `clear` may be called during a capture."""

    _cache: _core.Cache

    def stats(self) -> Stats:
        """Counts of calls so far, and what the cache holds now."""
        return Stats(*self._cache.stats())

    def explain(self) -> str:
        """Why calls were not replayed."""
        return self._cache.explain()

    def refusals(self) -> list[CountedRefusal]:
        """Each reason for which calls were not replayed, in the order in which they first arose."""
        return [
            CountedRefusal(Reason(code), text, calls)
            for code, text, calls in self._cache.refusals()
        ]

    def to_dot(self) -> str:
        """The graphs, in Graphviz's language."""
        return self._cache.to_dot()

    def seal(self) -> None:
        """From now on only `precapture` captures, and nothing is evicted."""
        self._cache.seal(True)

    def unseal(self) -> None:
        """Undoes `seal`."""
        self._cache.seal(False)

    def clear(self) -> None:
        """Waits for replays under way, and destroys every graph. The seal stays."""
        self._cache.clear()


class Controls(CacheControls):
    _wrapped: WrappedFunction

    def explain(self) -> str:
        """Why calls were not replayed."""
        sets, calls = self._wrapped.guard_sets, self.stats().calls
        changes = sets.changes().most_common(_MAX_PATHS) if sets else []
        lines = (f"  {path} changed in {count} of {calls} calls\n" for path, count in changes)
        return super().explain() + "".join(lines)

    def clear(self) -> None:
        """Waits for replays under way, and destroys every graph. The seal stays."""
        super().clear()
        self._wrapped.shared.clear()

    def _repr_html_(self) -> str:
        from .display import as_html

        return as_html(self._wrapped.name, self.stats()._asdict(), self.to_dot())
