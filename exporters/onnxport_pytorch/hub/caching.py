"""Decoders whose cache is plain tensors, under optimum's names."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from onnxport_pytorch.hub.decoding import BRANCH, PAST, PRESENT

Tensors = dict[str, torch.Tensor]


class CausalDecoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.transformer, self.cache_argument = model, _cache_argument(model)

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        cache = _filled_cache(inputs, "")
        rest = {name: tensor for name, tensor in inputs.items() if not name.startswith(PAST)}
        logits = self.transformer(**rest, **{self.cache_argument: cache}, use_cache=True).logits
        return {"logits": logits} | {name: t for layer in _present(cache, "") for name, t in layer.items()}


class CrossDecoder(torch.nn.Module):
    """The decoder of an encoder-decoder model. It always projects the encoder's states: `merging` adds their reuse."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.transformer, self.cache_argument = model, _cache_argument(model)

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        own, cross = _filled_cache(inputs, "decoder."), _MarkingCache(inputs[BRANCH])
        mask = {"attention_mask": inputs["encoder_attention_mask"]} if "encoder_attention_mask" in inputs else {}
        result = self.transformer(
            encoder_outputs=BaseModelOutput(last_hidden_state=inputs["encoder_hidden_states"]),
            decoder_input_ids=inputs["input_ids"],
            use_cache=True,
            **mask,
            **{self.cache_argument: EncoderDecoderCache(own, cross)},
        )
        outputs = {"logits": result.logits}
        for decoder, encoder in zip(_present(own, "decoder."), _present(cross, "encoder."), strict=True):
            outputs |= decoder | encoder
        return outputs


class _MarkingCache(DynamicCache):
    """Passes keys and values through a `Where`, which no optimiser can see through, to mark where they are used."""

    def __init__(self, flag: torch.Tensor) -> None:
        super().__init__()
        self._flag = flag

    def update(self, key_states: Any, value_states: Any, layer_idx: int, *_: object, **__: object) -> Any:
        keys, values = (torch.where(self._flag, tensor.new_zeros(()), tensor) for tensor in (key_states, value_states))
        super().update(keys, values, layer_idx)
        layer: Any = self.layers[layer_idx]
        layer.keys, layer.values = keys, values
        return keys, values


def _cache_argument(model: Any) -> str:
    return "cache" if "cache" in inspect.signature(model.forward).parameters else PAST


def _filled_cache(inputs: Mapping[str, torch.Tensor], part: str) -> Any:
    """It is made without the configuration, so that a layer with a sliding window keeps all its past like the rest."""
    cache: Any = DynamicCache()
    layer = 0
    while f"{PAST}.{layer}.{part}key" in inputs:
        keys, values = inputs[f"{PAST}.{layer}.{part}key"], inputs[f"{PAST}.{layer}.{part}value"]
        cache.update(keys, values, layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values  # `update` made copies
        layer += 1
    return cache


def _present(cache: Any, part: str) -> Iterator[Tensors]:
    for index, layer in enumerate(cache.layers):
        yield {f"{PRESENT}.{index}.{part}key": layer.keys, f"{PRESENT}.{index}.{part}value": layer.values}
