"""The function that is graphed. Guards follow this code, since it reads the model."""

from __future__ import annotations

from typing import Any

import transformers


def step(model: Any, inputs: dict[str, Any], tokens_name: str) -> tuple[type, dict[str, Any]]:
    """Gives the class and the fields of the model's output."""
    others = {name: value for name, value in inputs.items() if name != tokens_name}
    # This makes the masks for a static cache. Whatever a model adds to it has been done already.
    prepare = transformers.GenerationMixin.prepare_inputs_for_generation
    output = model(**prepare(model, inputs[tokens_name], **others))
    # The encoder's states are an input, which need not be copied out again.
    fields = {name: value for name, value in output.items() if name != "encoder_last_hidden_state"}
    return type(output), fields
