"""Rounding weights to whole numbers, with a scale for each channel or for each block of a channel."""

from __future__ import annotations

import math

import numpy as np

from onnxport._base.specs import Array

_TINY = math.ldexp(1, -120)
_STRETCHES = (1, 1.06, 1.12, 0.94, 0.88, -0.875, -0.94)
"""The scales that are tried for a block of 4 bits. At 1, the largest weight becomes -8, and at -0.875 it becomes 7."""
_MOST_VALUES = 1 << 18
"""At a time, so that they stay in the processor's cache."""


def by_channel(array: Array, axis: int, limit: int) -> tuple[Array, Array]:
    """Whole numbers from `-limit` to `limit`, and the scale of each channel."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    peaks = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    scales = np.where(peaks > _TINY, peaks / limit, 1).astype(np.float32)
    steps = array / scales
    return np.rint(steps, out=steps).astype(np.int8), scales


def block_size(width: int) -> int | None:
    """None if a channel of this many values cannot be split into blocks."""
    return next((size for size in (32, 16) if width % size == 0), None)


def by_block(matrix: Array, bits: int, importance: Array | None) -> tuple[Array, Array]:
    """Signed whole numbers as [channels, blocks, size], and scales as [channels, blocks]. Each row is a channel.

    With 4 bits, each block takes the scale of least squared error, where a column counts by its `importance`. For a
    language model that saves a third of what plain rounding adds to the perplexity.
    """
    size = block_size(matrix.shape[1])
    assert size is not None
    shape = (len(matrix), matrix.shape[1] // size, size)
    steps, scales = np.empty(shape, np.int8), np.empty(shape[:2], np.float32)
    weights = np.ones(shape[1:], np.float32) if importance is None else importance.reshape(shape[1:])
    for start in range(0, len(matrix), count := _MOST_VALUES // matrix.shape[1] + 1):
        rows = slice(start, start + count)
        blocks = np.ascontiguousarray(matrix[rows]).reshape(-1, *shape[1:])
        steps[rows], scales[rows] = _rounded(blocks, 2 ** (bits - 1), weights, _STRETCHES if bits == 4 else (1,))
    return steps, scales


def _rounded(blocks: Array, half: int, weights: Array, stretches: tuple[float, ...]) -> tuple[Array, Array]:
    high, low = blocks.max(2, keepdims=True), blocks.min(2, keepdims=True)
    unit = np.where(high > -low, high, low) / -half
    scaled = blocks / np.where(np.abs(unit) > _TINY, unit, np.inf)
    best, chosen, factors = np.full(blocks.shape[:2], -1.0), np.empty_like(unit), np.empty_like(unit)
    for stretch in stretches:
        steps = np.clip(np.rint(scaled * stretch), -half, half - 1)
        weighted = steps * weights
        along = np.einsum("cbi,cbi->cb", weighted, scaled)
        factor = along / np.maximum(np.einsum("cbi,cbi->cb", weighted, steps), _TINY)
        is_better = along * factor > best  # what is left of the squared error falls by this much
        best[is_better], chosen[is_better, 0], factors[is_better, 0] = (
            (along * factor)[is_better],
            stretch,
            factor[is_better],
        )
    return np.clip(np.rint(scaled * chosen), -half, half - 1), (unit * factors)[..., 0]
