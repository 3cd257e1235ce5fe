"""Judging a result of lower precision column by column, each against its own variation across the samples.

A cosine is dominated by the largest columns and by a common offset. It does not see that the scores beside a detector's
boxes have all become 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array

_ENOUGH = 16
"""With fewer values, a column does not show how much it varies."""
_WORST_MARGIN = 3
"""One column may be this many times as far off as the columns are on average."""


@dataclass(frozen=True)
class Columns:
    """The errors of the columns along one axis of an output, each as a share of the column's standard deviation."""

    output: str = ""
    axis: int | None = None
    usual: float = 0.0
    worst: float = 0.0
    index: int = 0

    @property
    def harm(self) -> float:
        return max(self.usual, self.worst / _WORST_MARGIN)

    def __str__(self) -> str:
        place = "" if self.axis is None else f" at index {self.index} of axis {self.axis}"
        return f"{self.output!r} is off by {self.worst:.0%} of how much it varies{place}"


class ColumnSums:
    """Adds up the results of many feeds."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, int | None, int], tuple[Array, Array]] = {}

    def add(self, name: str, got: Array, want: Array, rows: int) -> None:
        """`rows` is the number of samples, which lie along the first axis if there are several."""
        is_finite = np.isfinite(want) & np.isfinite(got)
        theirs = np.where(is_finite, want, 0).astype(np.float64)
        errors = (np.where(is_finite, got, 0) - theirs) ** 2
        axes: list[int | None] = [axis for axis, size in enumerate(want.shape) if size > 1 and (axis or size != rows)]
        for axis in axes or [None]:
            others = tuple(other for other in range(want.ndim) if other != axis)
            start = theirs.mean(others, keepdims=True)  # sums around it lose no digits to an offset
            start, sums = self._sums.setdefault((name, axis, start.size), (start, np.zeros((6, start.size))))
            centred = (theirs - start.reshape([-1 if a == axis else 1 for a in range(want.ndim)])) * is_finite
            terms = is_finite, theirs != 0, (theirs < 0) | (theirs > 1), centred, centred**2, errors
            sums += [term.sum(others).reshape(-1) for term in terms]

    def worst(self) -> Columns:
        found = (_columns(name, axis, *pair) for (name, axis, _), pair in self._sums.items())
        return max(found, key=lambda columns: columns.harm, default=Columns())


def _columns(name: str, axis: int | None, start: Array, sums: Array) -> Columns:
    """Columns that are constant or mostly zero are passed over. Rare probabilities count at a tenth of the others."""
    count, nonzero, outside, total, squares, errors = sums / [np.ones_like(sums[0]), *[np.maximum(sums[0], 1)] * 5]
    deviation = np.sqrt(np.maximum(squares - total**2, 0))
    counts = (count >= _ENOUGH) & (nonzero >= 0.5) & (deviation > 1e-6 * np.abs(start.reshape(-1)))
    if not counts.any():
        return Columns()
    is_probability = outside == 0
    deviation = np.maximum(deviation, is_probability * deviation[is_probability].max(initial=0) / 10)
    shares = np.where(counts, np.sqrt(errors) / np.where(counts, deviation, 1), 0)
    return Columns(name, axis, float(np.sqrt(np.mean(shares[counts] ** 2))), float(shares.max()), int(shares.argmax()))
