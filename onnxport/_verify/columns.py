"""Judging a result of lower precision column by column, each against its own variation across the samples.

A cosine is dominated by the largest columns and by a common offset. It does not see that the scores beside a detector's
boxes have all become 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array

_ENOUGH = 16
"""With fewer values, a column does not show how much it varies."""
_FEWEST_CLASSES, _MANY_CLASSES = 5, 64
_DEAD = 1e-5
"""Among many columns, one that stays this far below the usual is a dead feature, and not a figure in another unit."""
_MOST_PLACES = 1 << 20
_WORST_MARGIN = 3
"""One column may be this many times as far off as the columns are on average."""


@dataclass(frozen=True)
class Columns:
    """The errors of the columns along one axis of an output, each as a share of the column's standard deviation."""

    output: str = ""
    axis: int | None = None
    """With none, each place of a sample is a column."""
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

    def add(self, name: str, got: Array, want: Array, rows: int, *, is_scores: bool) -> None:
        """`rows` is the number of samples, which lie along the first axis if there are several.

        Probabilities, logits and embeddings mean something only beside each other, so their offsets are not removed.
        """
        is_finite = np.isfinite(want) & np.isfinite(got)
        theirs = np.where(is_finite, want, 0).astype(np.float64)
        table = theirs.reshape(rows, -1)
        is_signed = is_scores and table.shape[1] >= _FEWEST_CLASSES and ((table.min(1) < 0) & (table.max(1) > 0)).all()
        if (is_signed and table.shape[1] >= _MANY_CLASSES) or (is_scores and np.allclose(table.sum(1), 1, atol=0.02)):
            return
        errors = (np.where(is_finite, got, 0) - theirs) ** 2
        terms = [theirs, is_finite, theirs != 0, (theirs < 0) | (theirs > 1), is_finite & is_signed, errors]
        axes = [axis for axis, size in enumerate(want.shape) if size > 1 and (axis or size != rows)]
        for axis in axes:
            self._add(name, axis, [np.moveaxis(term, axis, -1).reshape(-1, want.shape[axis]) for term in terms])
        if len(axes) != 1 and table.shape[1] <= _MOST_PLACES:
            self._add(name, None, [np.reshape(term, table.shape) for term in terms])

    def _add(self, name: str, axis: int | None, tables: Sequence[Array]) -> None:
        """Each table has a row for each value of a column."""
        values, is_finite = tables[:2]
        key, blank = (name, axis, values.shape[1]), np.zeros((len(tables) + 1, values.shape[1]))
        start, sums = self._sums.setdefault(key, (values.mean(0), blank))
        centred = (values - start) * is_finite  # so that the sums lose no digits to an offset
        sums += [table.sum(0) for table in (*tables[1:], centred, centred**2)]

    def worst(self) -> Columns:
        found = (_columns(name, axis, *pair) for (name, axis, _), pair in self._sums.items())
        return max(found, key=lambda columns: columns.harm, default=Columns())


def _columns(name: str, axis: int | None, start: Array, sums: Array) -> Columns:
    """Columns that are constant or mostly zero are passed over. Rare probabilities count at a tenth of the others."""
    nonzero, outside, signed, errors, mean, squares = sums[1:] / np.maximum(sums[0], 1)
    deviation = np.sqrt(np.maximum(squares - mean**2, 0))
    counts = (sums[0] >= _ENOUGH) & (nonzero >= 0.5) & (deviation > 1e-6 * np.abs(start))
    if len(counts) >= _MANY_CLASSES:
        counts &= deviation + np.abs(start) > _DEAD * np.median(deviation)
    if not counts.any():
        return Columns()
    deviation = np.maximum(deviation, (outside == 0) * deviation[outside == 0].max(initial=0) / 10)
    deviation = np.maximum(deviation, (signed > 0.9) * np.abs(start + mean))
    shares = np.where(counts, np.sqrt(errors) / np.where(counts, deviation, 1), 0)
    if axis is None:  # among so many places, some vary too little by chance
        usual = float(np.sqrt(np.mean(np.minimum(shares[counts], 1) ** 2)))
        return Columns(name, None, usual, usual)
    return Columns(name, axis, float(np.sqrt(np.mean(shares[counts] ** 2))), float(shares.max()), int(shares.argmax()))
