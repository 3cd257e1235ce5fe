"""Resizing by a factor that is computed from a size, as vision transformers do with their table of positions.

PyTorch's kernels take only plain numbers as factors, so an export would fix the size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

_THEIRS = torch.nn.functional.interpolate
_CUBIC = -0.75


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (input.dim() - 2)
    if not any(isinstance(factor, torch.SymFloat | torch.SymInt) for factor in factors):
        return NotImplemented
    sizes = [torch.sym_int(old * factor) for old, factor in zip(input.shape[2:], factors, strict=True)]
    if recompute_scale_factor or align_corners or mode == "area":  # then only the sizes matter
        return _THEIRS(input, sizes, None, mode, align_corners, antialias=antialias)
    is_whole = all(isinstance(factor, int | torch.SymInt) for factor in factors)
    if antialias or not input.is_floating_point() or (mode == "nearest" and not is_whole):
        return NotImplemented  # the pixel that PyTorch then takes for the nearest depends on the kernel that it picks
    for axis, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        step, last = torch.ones(1) / factor, input.shape[axis] - 1
        if "linear" in mode:  # PyTorch copies an axis that keeps its size
            step = torch.where(torch.full([1], count) == last + 1, 1, step)
        taps = _taps(torch.arange(count) * 1.0, step, mode)
        along = (..., *[None] * (input.dim() - axis - 1))
        terms = [input.index_select(axis, place.long().clamp(0, last)) * w.to(input.dtype)[along] for place, w in taps]
        input = sum(terms[1:], terms[0])
    return input


def _taps(numbers: Tensor, step: Tensor, mode: str) -> Iterator[tuple[Tensor, Tensor]]:
    """The places that each result is mixed from, with their weights."""
    if mode.startswith("nearest"):
        yield (numbers + 0.5) * step, torch.ones_like(numbers)
        return
    exact = (numbers + 0.5) * step - 0.5
    before = exact.floor()
    for offset in (-1, 0, 1, 2) if mode == "bicubic" else (0, 1):
        gap = (exact - before - offset).abs()
        if mode != "bicubic":
            yield before + offset, 1 - gap
        elif offset in (0, 1):
            yield before + offset, ((_CUBIC + 2) * gap - _CUBIC - 3) * gap * gap + 1
        else:
            yield before + offset, (((gap - 5) * gap + 8) * gap - 4) * _CUBIC
