"""Finding the places in which two arrays differ. Nothing is excused here.

A *part* is one index along one axis: a sample, a channel or a column. Each part is judged at its own scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxport._base.specs import Array
from onnxport._verify.measure import TOLERANCE, as_floats, gaps, largest

_STEP = float(np.finfo(np.float32).eps)
_MASKING = 1e3
"""Values of this magnitude or more that stand far above all others, such as -1e9, are masks and set no scale."""
_SMALL = 64
"""The most values of a sample whose history is kept, and the number of samples that are."""
_LEAST_SHARE = 0.01
_ENOUGH = 8
"""With fewer values, a part does not show how much it varies."""


@dataclass(frozen=True, kw_only=True)
class Standard:
    tolerance: float
    arithmetic: float = TOLERANCE
    """The tolerance of the arithmetic. A part in which large numbers cancel may be off by a tenth of that."""
    exact_integers: bool = True
    maker: str = ""
    least_scale: float = 0.0
    """Results that happen to be nearly zero on one input are judged as if they were this large."""
    spread: Array | None = None
    """How much each place of a sample varies across the samples of all runs so far."""

    def times(self, factor: float) -> Standard:
        return replace(self, tolerance=factor * self.tolerance, arithmetic=factor * self.arithmetic)

    def hides(self, got: Array, want: Array) -> bool:
        """Whether both are zero within the tolerance of the output's usual size, as behind a saturated gate."""
        usual = self.least_scale / _LEAST_SHARE
        return got.dtype.kind == "f" and all((np.abs(side) < self.tolerance * usual).all() for side in (got, want))


class History:
    """What one output's earlier runs say about its scale. All of it comes from the reference."""

    def __init__(self, first: Array) -> None:
        self.least_scale = min(scale_of(first), 100) * _LEAST_SHARE
        self._samples: dict[tuple[int, ...], Array] = {}

    def spread_with(self, want: Array) -> Array | None:
        """Only small samples need it. The parts of a large one show how much they vary."""
        if want.dtype.kind != "f" or not want.ndim or not 0 < want.size <= _SMALL * len(want):
            return None
        rows = self._samples.get(want.shape[1:], want[:0])
        self._samples[want.shape[1:]] = rows = np.concatenate([rows[-_SMALL:], want[:_SMALL]])
        with np.errstate(invalid="ignore"):
            return np.asarray(np.ptp(rows, axis=0)) if len(np.unique(rows, axis=0)) >= _ENOUGH else None


def with_logits(probabilities: Array) -> Array:
    """A softmax's logits up to a constant, where its type has not rounded them away."""
    floor = 1e-3 if probabilities.dtype.itemsize < 4 else 1e-30
    return np.asarray(np.log(np.maximum(as_floats(probabilities), floor)) - 1)


def places_apart(got: Array, want: Array, standard: Standard) -> Array:
    """A mask of the places that differ. The shapes must be equal."""
    gap = gaps(got, want)
    if not gap.any() or want.dtype.kind in "OUS" or (got.dtype.kind != "f" and standard.exact_integers):
        return gap > 0
    values = as_floats(want)
    masks = _masks(values)
    apart = np.zeros(gap.shape, bool)
    if masks is not None:
        apart = masks & ((gap > standard.tolerance * np.abs(values)) | np.isinf(gap))
        gap, values = np.where(masks, 0, gap), np.where(masks, 0, values)
    for allowed in _allowances(gap, values, standard, parts=got.dtype.kind == "f"):
        apart |= gap > allowed
    if standard.exact_integers and gap.max() >= 1:  # Caffe, CNTK and MXNet give indices as floats
        countable = np.abs(values) < 2.0 ** (np.finfo(got.dtype).nmant - 3)
        apart |= (gap >= 1) & countable & (got == np.round(got)) & (values == np.round(values))
    return apart


def count_apart(got: Array, want: Array, standard: Standard) -> int:
    """The places that differ in their values or, for a softmax, in their logits."""
    apart = places_apart(got, want, standard)
    if standard.maker == "Softmax":
        apart |= places_apart(with_logits(got), with_logits(want), replace(standard, spread=None))
    return int(apart.sum())


def scale_of(values: Array) -> float:
    """The largest magnitude that is no mask."""
    masks = _masks(values) if values.size and values.dtype.kind == "f" else None
    return largest(values if masks is None else values[~masks])


def _masks(values: Array) -> Array | None:
    """The places that set no scale: NaN, infinities and masks."""
    masks = None if np.isfinite([values.min(), values.max()]).all() else ~np.isfinite(values)
    top = largest(values)
    while top >= _MASKING:
        below = np.abs(values) < top / 2
        if not 0 < (rest := largest(values[below])) < top / 100:
            break
        masks, top = ~below, rest
    return masks


def _allowances(gap: Array, values: Array, standard: Standard, *, parts: bool) -> Iterator[Array | float]:
    """The largest gaps allowed: for the whole, and for the parts along each axis, in shapes that broadcast."""
    whole, tolerance = largest(values), standard.tolerance
    floor = max(tolerance * standard.least_scale, 2 * _STEP * (standard.maker == "Sigmoid"))  # which is approximated
    yield max(tolerance * whole, floor)
    if parts and standard.spread is not None:
        is_offset = 4 * standard.spread < np.abs(values)
        yield np.where(is_offset, 2 * tolerance * _without_offset(whole, standard.spread) + floor, np.inf)
    for others in other_axes(values.shape) if parts else ():
        low, high = values.min(others, keepdims=True), values.max(others, keepdims=True)
        sizes = scales = np.maximum(high, -low).astype(np.float64)
        if values.size >= _ENOUGH * sizes.size:
            scales = np.minimum(sizes, _without_offset(sizes, high.astype(np.float64) - low))
        is_large = sizes >= whole / 4
        cancelled = min(2 * float(gap.max(others, keepdims=True)[is_large].max()), standard.arithmetic / 10 * whole)
        yield np.maximum(np.maximum(2 * tolerance * scales, cancelled * ~is_large), max(floor, 4 * _STEP * whole))


def _without_offset(size: Array | float, spread: Array) -> Array:
    """The scale of values that vary little. Their common offset counts only as far as float32 must round it.

    Values that are constant keep their own size as their scale.
    """
    return np.where(spread > 100 * _STEP * size, 4 * spread + size / 25, size)


def other_axes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """For each axis that has several parts, the axes along which each of those parts extends."""
    axes = range(len(shape))
    return (tuple(other for other in axes if other != axis) for axis in axes if shape[axis] > 1)
