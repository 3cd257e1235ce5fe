"""Decoders whose cache is plain tensors, under optimum's names."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache, cache_utils
from transformers.modeling_outputs import BaseModelOutput

from onnxport._formats.clients import BRANCH, PAST, PRESENT
from onnxport_pytorch.hub import recurrence
from onnxport_pytorch.hub.states import states_in

Tensors = dict[str, torch.Tensor]


class CausalDecoder(torch.nn.Module):
    """One run on Transformers' own cache for the model shows what each layer keeps. `example` is the input for that.

    A state that does not grow has the shape [batch, channels, 1, values]. So the first step takes a past of length 0,
    as it does for keys and values, and a client need not tell the two apart.
    """

    def __init__(self, model: Any, example: Tensors) -> None:
        super().__init__()
        self.transformer = model
        with recurrence.finding_mixers(model, cache := own_cache(model)) as self._mixers:
            model(**example, **cached(model, cache))
        self._needs_positions = "position_ids" in example
        self._states = list(states_in(cache, self._mixers))
        if getattr(model, "_is_stateful", False) and not self._states:
            raise TypeError("it keeps its state elsewhere")
        self._kinds = [_kind_with_whole_past(layer) for layer in cache.layers]
        self.present = self._present(cache)
        """The cache's outputs for the example."""

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        cache: Any = DynamicCache()
        cache.layers = [kind() for kind in self._kinds]
        _fill(cache, inputs, "")
        for state in self._states:
            state.put(cache, inputs[f"{PAST}.{state.name}"])
            cache.layers[state.layer].cumulative_length_linear = _length_of_past(inputs)
        rest = {name: tensor for name, tensor in inputs.items() if not name.startswith(PAST)}
        if self._needs_positions and "position_ids" not in rest:
            rest["position_ids"] = (rest["attention_mask"].cumsum(1) - 1).clamp(min=0)[:, -rest["input_ids"].shape[1] :]
        if not any(name.endswith(".key") for name in self.present):  # such a model knows of no earlier tokens
            rest["attention_mask"] = rest["attention_mask"][:, -rest["input_ids"].shape[1] :]
        with recurrence.token_by_token(self._mixers, cache, self._states):
            logits = self.transformer(**rest, **cached(self.transformer, cache)).logits
        return {"logits": logits} | self._present(cache)

    def _present(self, cache: Any) -> Tensors:
        pairs = {name: tensor for layer in _keys_and_values(cache, "") for name, tensor in layer.items()}
        return pairs | {f"{PRESENT}.{state.name}": state.take(cache) for state in self._states}


class CrossDecoder(torch.nn.Module):
    """The decoder of an encoder-decoder model. It always projects the encoder's states: `merging` adds their reuse."""

    def __init__(self, model: Any, example: Tensors) -> None:
        super().__init__()
        self.transformer = model
        outputs = self(**example, **{BRANCH: torch.tensor([False])})
        self.present = {name: tensor for name, tensor in outputs.items() if name != "logits"}
        """The cache's outputs for the example."""

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        own, cross = DynamicCache(), _MarkingCache(inputs[BRANCH])
        _fill(own, inputs, "decoder.")
        mask = {"attention_mask": inputs["encoder_attention_mask"]} if "encoder_attention_mask" in inputs else {}
        result = self.transformer(
            encoder_outputs=BaseModelOutput(last_hidden_state=inputs["encoder_hidden_states"]),
            decoder_input_ids=inputs["input_ids"],
            **mask,
            **cached(self.transformer, EncoderDecoderCache(own, cross)),
        )
        outputs = {"logits": result.logits}
        for decoder, encoder in zip(
            _keys_and_values(own, "decoder."), _keys_and_values(cross, "encoder."), strict=True
        ):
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


def own_cache(model: Any) -> Any:
    """An empty cache of the kind that `generate()` makes for this model."""
    return DynamicCache(config=model.config)


def cached(model: Any, cache: object) -> dict[str, object]:
    """The arguments with which the model uses this cache."""
    return {"cache" if "cache" in inspect.signature(model.forward).parameters else PAST: cache, "use_cache": True}


def _kind_with_whole_past(layer: Any) -> Any:
    """Clients expect each layer's past to be as long as the mask. The model's own mask still hides what is too old."""
    if not hasattr(layer, "conv_states"):
        return cache_utils.DynamicLayer if isinstance(layer, cache_utils.CacheLayerMixin) else type(layer)
    has_keys = isinstance(layer, cache_utils.CacheLayerMixin)
    kind = cache_utils.LinearAttentionAndFullAttentionLayer if has_keys else type(layer)
    return lambda: kind(number_of_states=len(layer.conv_states))


def _length_of_past(inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    return torch.zeros((), dtype=torch.int64) + (inputs["attention_mask"].shape[1] - inputs["input_ids"].shape[1])


def _fill(cache: Any, inputs: Mapping[str, torch.Tensor], part: str) -> None:
    for name in (name for name in inputs if name.startswith(PAST) and name.endswith(".key")):
        layer = int(name.split(".")[1])
        keys, values = inputs[name], inputs[f"{PAST}.{layer}.{part}value"]
        cache.update(keys, values, layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values  # `update` made copies


def _keys_and_values(cache: Any, part: str) -> Iterator[Tensors]:
    for index, layer in enumerate(cache.layers):
        if getattr(layer, "keys", None) is not None:
            yield {f"{PRESENT}.{index}.{part}key": layer.keys, f"{PRESENT}.{index}.{part}value": layer.values}
