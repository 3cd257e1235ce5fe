"""Rotary positions whose frequencies depend on the text's length, in a form that an exporter can follow.

Transformers keeps the frequencies in a buffer and changes that from Python. Here the graph chooses them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from onnxport_pytorch.libraries import require


def make_exportable(model: torch.nn.Module) -> None:
    """Outside an export the layers run as before, so that Transformers' own code remains the reference."""
    for part in model.modules():
        if getattr(part, "rope_type", None) in ("dynamic", "longrope") and hasattr(part, "original_inv_freq"):
            part.forward = partial(_forward, part, part.forward, *_long_frequencies(part))


def _long_frequencies(rotary: Any) -> tuple[int, Callable[[Tensor], Tensor]]:
    """The longest text with the usual frequencies, and how those of a longer one follow from its length."""
    config = rotary.config
    compute = partial(require("transformers.modeling_rope_utils").ROPE_INIT_FUNCTIONS[rotary.rope_type], config, "cpu")
    if rotary.rope_type == "dynamic":
        return rotary.original_max_seq_len, lambda length: compute(seq_len=length)[0]
    key = "original_max_position_embeddings"
    limit = getattr(config, "rope_parameters", {}).get(key) or getattr(config, key, config.max_position_embeddings)
    fixed = compute(seq_len=limit + 1)[0]
    return limit, lambda _: fixed


def _forward(
    rotary: Any,
    own: Callable[..., Any],
    limit: int,
    longer: Callable[[Tensor], Tensor],
    x: Tensor,
    position_ids: Tensor,
) -> Any:
    if not (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        return own(x, position_ids)
    length, usual = position_ids.max() + 1, rotary.inv_freq
    rotary._buffers["inv_freq"] = torch.where(length > limit, longer(length), rotary.original_inv_freq)
    try:
        return inspect.unwrap(type(rotary).forward)(rotary, x, position_ids)
    finally:
        rotary._buffers["inv_freq"] = usual
