"""The cosine between two vectors that come in parts."""

from __future__ import annotations

import math

import numpy as np

from onnxport._base.specs import Array


class Cosine:
    """Only finite values count. NaN and infinities must be in the same places."""

    def __init__(self) -> None:
        self._products, self._values = np.zeros(3), 0

    def add(self, got: Array, want: Array) -> Cosine:
        ours, theirs = got.astype(np.float64).reshape(-1), want.astype(np.float64).reshape(-1)
        if not np.isfinite(products := _products(ours, theirs)).all():
            finite = np.isfinite(theirs)
            if np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
                ours, theirs = ours[finite], theirs[finite]
                products = _products(ours, theirs)
        self._products, self._values = self._products + products, self._values + theirs.size
        return self

    def result(self) -> tuple[float, float] | None:
        """The cosine and the ratio of the lengths. None if there was no finite value."""
        both, ours, theirs = self._products.tolist()
        if both == ours == theirs < math.inf:
            return (1.0, 1.0) if self._values else None
        if not all(0 < square < math.inf for square in (ours, theirs)):
            return 0.0, 1.0
        return min(1.0, both / math.sqrt(ours) / math.sqrt(theirs)), math.sqrt(ours / theirs)


def _products(ours: Array, theirs: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.array([np.einsum("i,i", *pair) for pair in ((ours, theirs), (ours, ours), (theirs, theirs))])
