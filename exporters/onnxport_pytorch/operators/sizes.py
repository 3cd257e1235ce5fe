"""Functions that insist on a plain number or truth, where a model passes one that it has computed from a size."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool | torch.SymBool = False,
    **options: Any,
) -> Any:
    """A flag such as `is_causal=length > 1` becomes a mask, so that the file is right whichever way it turns out."""
    if not isinstance(is_causal, torch.SymBool) or attn_mask is not None:
        return NotImplemented
    queries, keys = query.shape[-2], key.shape[-2]
    mask = torch.arange(keys) <= torch.arange(queries)[:, None] + torch.sym_ite(is_causal, keys * 0, keys)
    return torch.ops.aten.scaled_dot_product_attention(query, key, value, mask, dropout_p, **options)


def length(item: Sized) -> int:
    """Python's `len`, which also takes a tensor whose length depends on values, as in `min(k, len(x[x > 0]))`."""
    if isinstance(item, Tensor) and item.dim() and free_unbacked_symbols(item.shape[0]):
        return item.shape[0]
    return len(item)
