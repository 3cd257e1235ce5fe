"""Verifying a model past the windows of its attention, which real models have at thousands of tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from onnxport._formats.clients import PAST
from onnxport.graph import Array, Arrays
from onnxport_pytorch.hub.examples import rope_of

_WINDOWS = re.compile(r"(^|_)window(_size)?$|^local_(attention|radius)$|chunk_size$|^original_max_position_embeddings$")
_LEAST_MARGIN = 32


def lengths_past_windows(config: Any) -> list[int]:
    """For each distance at which the configuration says that the model changes course, a length well beyond it."""
    text = config.get_text_config(decoder=True)
    windows = set(_windows(text.to_dict()))
    if rope_of(text).get("rope_type") == "dynamic":
        windows.add(text.max_position_embeddings)
    return sorted(window + max(_LEAST_MARGIN, window // 8) for window in windows if window > 1)


def _windows(settings: Mapping[Any, Any]) -> Iterator[int]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _windows(value)
        elif _WINDOWS.search(str(key)):
            yield from (size for size in (value if isinstance(value, list) else [value]) if type(size) is int)


def made_up_past(past: Arrays, count: int) -> Arrays:
    """Keys and values for `count` more tokens, which cost nothing to compute: a short text's own, over and over.

    The values drift, so that it matters which of them a window hides.
    """
    drift = np.linspace(-1, 1, count, dtype=np.float32)[:, None]
    found = {
        name: x.take(range(count), 2, mode="wrap") for name, x in past.items() if name.endswith((".key", ".value"))
    }
    return {name: (x * drift).astype(x.dtype) if name.endswith(".value") else x for name, x in found.items()}


def extend(cache: Any, more: Mapping[str, Array], count: int) -> None:
    """Add a made-up past to Transformers' own cache, whose layers then drop what they would drop."""
    for index, layer in enumerate(cache.layers):
        if f"{PAST}.{index}.key" in more:
            cache.update(*(torch.from_numpy(more[f"{PAST}.{index}.{part}"]) for part in ("key", "value")), index)
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear += count
