"""Adaptive pooling whose windows are worked out from the input's size when the file runs.

Along an axis, window `i` of `count` reaches from `floor(i * size / count)` to `ceil((i + 1) * size / count)`. A window
is a box, so the axes can be pooled one after another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional


def average(rank: int, input: Tensor, output_size: int | Sequence[int]) -> Tensor:
    counts = _by_axis(rank, input, output_size)
    if all(statically_known_true(count == 1) for count in counts.values()):
        return input.mean(list(counts), keepdim=True)
    if kernel := _even_kernel(input, counts):
        pooled: Tensor = getattr(functional, f"avg_pool{rank}d")(input, kernel)
        return pooled
    for axis, count in counts.items():
        if not statically_known_true(input.shape[axis] == count):
            places, is_inside = _windows(input.shape[axis], count)
            is_inside = is_inside[(..., *[None] * (input.dim() - axis - 1))]
            total = torch.where(is_inside, _gather(input, axis, places), 0).sum(axis)
            input = total / is_inside.to(input.dtype).sum(0)
    return input


def maximum(rank: int, input: Tensor, output_size: int | Sequence[int]) -> tuple[Tensor, Tensor]:
    """The values and their indices. The nodes for the indices are dropped if nothing reads them."""
    counts = _by_axis(rank, input, output_size)
    if kernel := _even_kernel(input, counts):
        pooled: tuple[Tensor, Tensor] = getattr(functional, f"max_pool{rank}d")(input, kernel, return_indices=True)
        return pooled
    windows = {axis: _windows(input.shape[axis], count)[0] for axis, count in counts.items()}
    values = input
    for axis, places in windows.items():
        is_whole = statically_known_true(counts[axis] == 1)
        values = values.amax(axis, keepdim=True) if is_whole else _gather(values, axis, places).amax(axis)
    sides = input.shape[-rank:]
    best, indices = input, torch.arange(math.prod(sides)).view(sides).expand_as(input)
    for axis, places in reversed(windows.items()):  # in this order, the first of equal values wins, as in PyTorch
        best, winners = _gather(best, axis, places).max(axis)
        indices = _gather(indices, axis, places).gather(axis, winners.unsqueeze(axis)).squeeze(axis)
    return values, indices


def _by_axis(rank: int, input: Tensor, output_size: int | Sequence[int]) -> dict[int, int]:
    counts = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    return dict(enumerate(counts, input.dim() - rank))


def _even_kernel(input: Tensor, counts: dict[int, int]) -> list[int] | None:
    """The size of the windows, if it is fixed and the same for all."""
    pairs = [(input.shape[axis], count) for axis, count in counts.items()]
    is_even = all(isinstance(size, int) and isinstance(count, int) and size % count == 0 for size, count in pairs)
    return [size // count for size, count in pairs] if is_even else None


def _windows(size: int, count: int) -> tuple[Tensor, Tensor]:
    """A column of places for each window, filled up with its last place, and which entries are not such filling."""
    numbers = torch.arange(count)
    first, last = numbers * size // count, ((numbers + 1) * size - 1) // count
    places = first + torch.arange((size + count - 2) // count + 1)[:, None]
    return torch.minimum(places, last), places <= last


def _gather(input: Tensor, axis: int, places: Tensor) -> Tensor:
    return torch.unflatten(input.index_select(axis, places.flatten()), axis, places.shape)
