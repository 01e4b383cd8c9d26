"""Makes `generate` of a transformers model replay its steps. See docs/transformers.md."""

from __future__ import annotations

from typing import TypeVar

import transformers

from ._adapters.transformers.generation import Generate
from ._graphed.controls import Stats

__all__ = ["clear", "graphed", "stats"]

Model = TypeVar("Model")


def graphed(model: Model, /) -> Model:
    """Gives back `model`, whose own `generate` now replays, or else warns and runs as before.

    Nothing else about the model changes. Threads may generate with it at the same time.
    """
    if not isinstance(model, transformers.GenerationMixin):
        raise TypeError(
            f"relaunch.transformers.graphed takes a model that can generate, and a "
            f"{type(model).__name__} is no GenerationMixin: for other modules use relaunch.graphed"
        )
    own = vars(model).get("generate")
    if not isinstance(own, Generate) or own.model is not model:
        vars(model)["generate"] = Generate(model, None if isinstance(own, Generate) else own)
    return model


def _generate_of(model: object) -> Generate:
    generate = getattr(model, "generate", None)
    if not isinstance(generate, Generate):
        raise TypeError(f"this {type(model).__name__} is not from relaunch.transformers.graphed")
    return generate


def stats(model: object, /) -> Stats:
    """Counts the steps after each prompt. `bytes` includes the KV caches that are kept for them."""
    return _generate_of(model).steps.stats()


def clear(model: object, /) -> None:
    """Destroys the model's graphs, and frees the KV caches that no `generate` is using."""
    _generate_of(model).steps.clear()
