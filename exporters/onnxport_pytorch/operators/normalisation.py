"""Group and instance normalisation of large images.

ONNX Runtime's InstanceNormalization adds up all of a group's values one by one in float32. Over a million of them it
loses three digits. Here the means are taken along one axis at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOST_TERMS, _GROWTH = 1 << 18, 16
"""An image of a dynamic size may be that much larger than the example."""


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    if input.dtype != torch.float32 or not _is_large([input.shape[1] // num_groups, *input.shape[2:]]):
        return NotImplemented
    grouped = torch.unflatten(input, 1, (num_groups, input.shape[1] // num_groups))
    centred = grouped - _mean(grouped)
    result = (centred * (_mean(centred * centred) + eps).rsqrt()).flatten(1, 2)
    along = (..., *[None] * (input.dim() - 2))
    result = result if weight is None else result * weight[along]
    return result if bias is None else result + bias[along]


def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    return group_norm(input, input.shape[1], weight, bias, eps) if use_input_stats else NotImplemented


def _is_large(sizes: Sequence[int | torch.SymInt]) -> bool:
    terms = math.prod(size if isinstance(size, int) else int(size.node.hint or 1) for size in sizes)
    return terms * (1 if all(isinstance(size, int) for size in sizes) else _GROWTH) > _MOST_TERMS


def _mean(grouped: Tensor) -> Tensor:
    for axis in range(grouped.dim() - 1, 1, -1):
        grouped = grouped.mean(axis, keepdim=True)
    return grouped
