"""Works out the fixed shapes in which a step of `generate` can be replayed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from transformers import cache_utils
from transformers.utils import ModelOutput

from ..._reasons import Reason

_LEAST_LENGTH, _LEAST_ENCODER_LENGTH, _BATCH_STEP = 256, 64, 8
_CONSTANTS = (bool, int, float, str, type(None))
_GROWING = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
_EMPTY = getattr(cache_utils, "DummyLayer", None)  # It is for a layer with no attention of its own.


class UnsupportedError(Exception):
    """The step has to run as it would have without us."""

    def __init__(self, text: str, reason: Reason = Reason.UNSUPPORTED) -> None:
        super().__init__(text)
        self.reason = reason


class Names(NamedTuple):
    """The keywords by which a model takes the inputs of its decoder."""

    tokens: str
    mask: str

    @staticmethod
    def of(model: Any) -> Names:
        prefix = "decoder_" if model.config.is_encoder_decoder else ""
        return Names(f"{prefix}input_ids", f"{prefix}attention_mask")


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Encoded(NamedTuple):
    """What an encoder gave."""

    cls: type
    states: Spec


# The keys and values of each layer, or None for a layer that has none.
Layers = tuple[tuple[Spec, Spec] | None, ...]


class Layout(NamedTuple):
    """Steps with equal layouts use the same memory, and so replay the same graph."""

    stream: Any
    batch: int
    length: int
    cache_name: str
    layers: Layers
    cross_layers: Layers | None
    inputs: tuple[tuple[str, object], ...]  # Each is a Spec, an Encoded or a constant.


def decoder_cache(cache: Any) -> Any:
    is_pair = type(cache) is cache_utils.EncoderDecoderCache
    return cache.self_attention_cache if is_pair else cache


def check_cache(cache: Any) -> None:
    own = decoder_cache(cache)
    for each in (own,) if own is cache else (own, cache.cross_attention_cache):
        if type(each) is not cache_utils.DynamicCache or each.offloading:
            kind = "an offloaded cache" if each.offloading else f"a {type(each).__name__}"
            raise UnsupportedError(f"generate uses {kind}. Leave the cache to its default")
        for layer in each.layers:
            if type(layer) not in (*_GROWING, _EMPTY) or getattr(layer, "record_past", False):
                raise UnsupportedError(f"a {type(layer).__name__} of the cache has no fixed shape")


def check_model(model: Any) -> None:
    if model.device.type != "cuda":
        raise UnsupportedError(f"the model is on {model.device}, and not on CUDA", Reason.HOST_CODE)
    if not getattr(model, "_can_compile_fullgraph", False):
        raise UnsupportedError("transformers does not say that this model can use a static cache")
    attention = model.config.get_text_config(decoder=True)._attn_implementation
    if attention not in ("sdpa", "eager"):
        raise UnsupportedError(f"attention is '{attention}'. Use attn_implementation='sdpa'")


def describe_inputs(inputs: Mapping[str, Any], names: Names) -> dict[str, object]:
    """All but the cache and the decoder's mask, which grow."""
    described: dict[str, object] = {}
    for name, value in inputs.items():
        if name == names.mask or isinstance(value, cache_utils.Cache):
            continue
        if name in ("output_attentions", "output_hidden_states") and value:
            raise UnsupportedError(f"generate was asked for {name}")
        if isinstance(value, torch.Tensor):
            described[name] = Spec(value.shape, value.dtype)
        elif type(value) in _CONSTANTS:
            described[name] = value
        elif isinstance(value, ModelOutput) and list(value) == ["last_hidden_state"]:
            states = value.last_hidden_state
            described[name] = Encoded(type(value), Spec(states.shape, states.dtype))
        else:
            raise UnsupportedError(f"the model takes '{name}', which is a {type(value).__name__}")
    return described


def _power_of_two(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())


def _layers(cache: Any, device: Any, batch: int, length: int | None) -> Layers:
    def spec(tensor: Any) -> Spec:
        if tensor is None or tensor.ndim != 4 or tensor.device != device:
            raise UnsupportedError(f"a layer of the cache is empty, or is not on {device}")
        _, heads, own_length, width = tensor.shape
        return Spec((batch, heads, length or own_length, width), tensor.dtype)

    return tuple(
        None if type(layer) is _EMPTY else (spec(layer.keys), spec(layer.values))
        for layer in cache.layers
    )


def _padded(spec: Spec, *sizes: int) -> Spec:
    return Spec((*sizes, *spec.shape[len(sizes) :]), spec.dtype)


def layout_of(
    model: Any, inputs: dict[str, Any], cache_name: str, cache: Any, may_add_rows: bool
) -> Layout:
    """`inputs` are from `describe_inputs`."""
    own, device, inputs = decoder_cache(cache), model.device, dict(inputs)
    batch = inputs[Names.of(model).tokens].shape[0]
    specs = {name: each for name, each in inputs.items() if isinstance(each, Spec)}
    if may_add_rows and all(
        each.shape[:1] == (batch,) and each.shape[1:] for each in specs.values()
    ):
        batch = _power_of_two(batch, 1) if batch < _BATCH_STEP else batch + -batch % _BATCH_STEP
        inputs |= {name: _padded(each, batch) for name, each in specs.items()}

    needed = own.get_seq_length() + 1
    length = _power_of_two(needed, _LEAST_LENGTH)
    most = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
    length = most if most and needed <= most < length else length

    # An encoder of text has a mask that hides padding from the decoder. Others may not.
    encoder_length = None
    for name, each in list(inputs.items()):
        if isinstance(each, Encoded):
            encoder_length = each.states.shape[1]
            if model.main_input_name == "input_ids":
                encoder_length = _power_of_two(encoder_length, _LEAST_ENCODER_LENGTH)
                inputs["attention_mask"] = Spec((batch, encoder_length), torch.long)
            inputs[name] = Encoded(each.cls, _padded(each.states, batch, encoder_length))
    cross = None if own is cache else cache.cross_attention_cache
    return Layout(
        torch.cuda.current_stream(device),
        batch,
        length,
        cache_name,
        _layers(own, device, batch, length),
        None if cross is None else _layers(cross, device, batch, encoder_length),
        tuple(sorted(inputs.items())),
    )
