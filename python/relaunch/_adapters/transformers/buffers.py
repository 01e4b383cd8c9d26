"""The memory over which a step is replayed: a static cache, and a tensor for each input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from transformers import cache_utils
from transformers.utils import ModelOutput

from .layout import Encoded, Layers, Layout, Names, Spec, UnsupportedError, decoder_cache


def _corner(buffer: Any, shape: tuple[int, ...]) -> Any:
    return buffer if buffer.shape == shape else buffer.as_strided(shape, buffer.stride())


class Buffers:
    def __init__(self, layout: Layout, names: Names) -> None:
        self.layout, self._device = layout, layout.stream.device
        self._zeroed: list[Any] = []
        with torch.inference_mode(False):  # A later call may be in any mode.
            self._lengths = torch.zeros(len(layout.layers), dtype=torch.long, device=self._device)
            self.cache = cache = self._new_cache(layout.layers)
            for layer, length in zip(cache.layers, self._lengths.unbind(), strict=True):
                layer.cumulative_length = length
            if layout.cross_layers is not None:
                cross = self._new_cache(layout.cross_layers)
                cache = cache_utils.EncoderDecoderCache(cache, cross)
                cache.is_updated = dict.fromkeys(range(len(cross.layers)), True)
            self.inputs = {name: self._new_input(each) for name, each in layout.inputs}
            self._mask = self._new(Spec((layout.batch, layout.length), torch.long))
            self.inputs |= {layout.cache_name: cache, names.mask: self._mask}
        self.bytes = sum(each.nbytes for each in self._zeroed)

    def _new(self, spec: Spec) -> Any:
        self._zeroed.append(torch.empty(spec.shape, dtype=spec.dtype, device=self._device))
        return self._zeroed[-1]

    def _new_input(self, described: object) -> Any:
        if isinstance(described, Encoded):
            return described.cls(last_hidden_state=self._new(described.states))
        return self._new(described) if isinstance(described, Spec) else described

    def _new_cache(self, layers: Layers) -> Any:
        """A layer with a sliding window is as long as the others. The model's mask does the rest.

        The static layer that transformers has for it counts on the host, so it cannot be replayed.
        """
        made = []
        for specs in layers:
            if specs is None:
                made.append(cache_utils.DummyLayer())
                continue
            made.append(cache_utils.StaticLayer(max_cache_len=specs[0].shape[2]))
            examples = (self._new(Spec((*s.shape[:2], 0, s.shape[3]), s.dtype)) for s in specs)
            made[-1].lazy_initialization(*examples)
            self._zeroed += made[-1].keys, made[-1].values
        return cache_utils.Cache(layers=made)

    def load(self, cache: Any, inputs: Mapping[str, Any]) -> None:
        """Takes the contents of a dynamic cache."""
        # What is masked is still multiplied by zero, so it must not be an old infinity.
        torch._foreach_zero_(self._zeroed)
        length = decoder_cache(cache).get_seq_length()
        self._lengths.fill_(length)
        self._mask.fill_(1)
        self._load_layers(self.cache, decoder_cache(cache), length)
        if self.layout.cross_layers is not None:
            ours = self.inputs[self.layout.cache_name].cross_attention_cache
            theirs = cache.cross_attention_cache
            self._load_layers(ours, theirs, theirs.get_seq_length())
            if (mask := self.inputs.get("attention_mask")) is not None:
                is_absent = inputs.get("attention_mask") is None
                mask[:, : theirs.get_seq_length() if is_absent else 1] = 1

    @staticmethod
    def _load_layers(ours: Any, theirs: Any, end: int) -> None:
        targets: list[Any] = []
        sources: list[Any] = []
        for layer, given in zip(ours.layers, theirs.layers, strict=True):
            if isinstance(layer, cache_utils.StaticLayer):
                if given.get_seq_length() != end:
                    raise UnsupportedError("the layers of the cache have different lengths")
                rows, _, kept, _ = given.keys.shape  # A sliding window keeps only the last few.
                targets += (each[:rows, :, end - kept : end] for each in (layer.keys, layer.values))
                sources += given.keys, given.values
        torch._foreach_copy_(targets, sources)

    def put_inputs(self, inputs: Mapping[str, Any]) -> None:
        for name, value in inputs.items():
            ours: Any = self.inputs.get(name)
            if isinstance(value, torch.Tensor):
                _corner(ours, value.shape).copy_(value)
            elif isinstance(value, ModelOutput):
                states = value.last_hidden_state
                _corner(ours.last_hidden_state, states.shape).copy_(states)
