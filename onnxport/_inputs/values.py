"""Random arrays that have what real inputs have: ties, flat regions, zeros, and large and small values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnxport._base.specs import Array

Kind = Literal["normal", "unit", "ties", "large", "centred", "sparse", "signed"]
KINDS: dict[Kind, str] = {
    "normal": "normal values",
    "unit": "values from 0 to 1",
    "ties": "whole numbers with ties",
    "large": "large values (0 to 255 for pixels)",
    "centred": "mixed magnitudes (centred for pixels)",
    "sparse": "sparse values",
}
"""The kinds of sample that every model gets, with their descriptions for reports."""

_SAFE_INTEGERS = 2
"""Zero and one suit any table and any mask."""


def by_rows(
    shape: tuple[int, ...],
    dtype: np.dtype[np.generic],
    kinds: Sequence[Kind],
    rng: np.random.Generator,
    *,
    is_image: bool,
    small_integers: bool,
) -> Array:
    """An array whose rows take the kinds in turn, so that one run of a batch tries several."""
    array = np.empty(shape, dtype)
    rows = array.reshape(-1) if not shape else array
    for start, kind in enumerate(kinds[: len(rows)]):
        part = rows[start :: len(kinds)]
        if dtype.kind == "f":
            part[...] = _floats(kind, part.shape, rng, is_image)
        else:
            part[...] = _integers(kind, part.shape, dtype, rng, small_integers)
    return array


def _floats(kind: Kind, shape: tuple[int, ...], rng: np.random.Generator, is_image: bool) -> Array:
    if kind == "unit":
        return rng.random(shape, np.float32) * 0.95 + 0.05
    if kind == "signed":
        return rng.random(shape, np.float32) * 1.9 - 0.95
    if kind == "ties":
        return _with_flat_regions(rng.integers(-2, 4, shape, np.int8), rng)
    if is_image and kind in ("large", "centred"):
        return photo_like(shape, rng) - np.float32(kind == "centred") * 120
    values = rng.standard_normal(shape, np.float32)
    if kind == "large":
        values *= 10
    elif kind == "centred":
        values *= np.float32(10) ** rng.integers(-3, 1, shape, np.int8).astype(np.float32)
    elif kind == "sparse":
        np.maximum(values, 0, out=values)
    return values


def _with_flat_regions(values: Array, rng: np.random.Generator) -> Array:
    """Each row gets a patch of one value and a patch of zeros, as a photo has its sky and its padding."""
    if values.ndim > 1 and values.shape[-1] >= 8:
        values[..., : values.shape[-1] // 4] = rng.integers(1, 4)
        values[..., -(values.shape[-1] // 4) :] = 0
    return values


def photo_like(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Whole pixels in coarse patches with fine noise, which excite a trained network more than noise alone."""
    steps = [max(1, size // 8) if size > 4 else 1 for size in shape]
    coarse = rng.uniform(-20, 275, [math.ceil(size / step) for size, step in zip(shape, steps, strict=True)])
    patches = coarse.astype(np.float32)[np.ix_(*(np.arange(n) // step for n, step in zip(shape, steps, strict=True)))]
    return np.asarray(np.clip(np.round(patches + 12 * rng.standard_normal(shape, np.float32)), 0, 255))


def _integers(
    kind: Kind, shape: tuple[int, ...], dtype: np.dtype[np.generic], rng: np.random.Generator, small: bool
) -> Array:
    if dtype == np.uint8:
        return rng.integers(0, 256, shape, np.uint8)
    if dtype.kind == "b" or small or kind in ("normal", "unit"):
        return rng.integers(0, _SAFE_INTEGERS, shape)
    if kind == "sparse":
        return rng.integers(1, 10, shape)
    values = rng.integers(1, 8 if kind == "ties" else 100, shape)
    return values if dtype.kind == "u" else values * rng.choice([-1, 1], shape)
