"""How alike the results of two models are, where they cannot be expected to be equal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxport._answers.classes import class_output
from onnxport._base.problems import UsageError
from onnxport._base.specs import Array
from onnxport._verify.columns import Columns, ColumnSums
from onnxport._verify.comparison import unproven_error
from onnxport._verify.measure import flattened, relative_error

MIN_SIMILARITY = {"int8": 0.99, "fp16": 0.999}


@dataclass(frozen=True, kw_only=True)
class Similarity:
    similarity: float
    """The least cosine over samples and outputs. For labels and indices, the share of them that are equal."""
    output: str | None
    """The output that has it."""
    scale: float
    """The ratio of the lengths of two results that is furthest from 1, since a cosine cannot see it."""
    max_error: float
    """The largest difference as a share of the first model's largest value."""
    top_class_agreement: float | None
    """The share of samples with the same top class, if the model gives class scores."""
    samples: int
    columns: Columns = field(default_factory=Columns)
    """Those of the output and the axis whose columns are furthest off."""

    def meets(self, least: float) -> bool:
        """Lengths and columns may be twice as far off as directions may, and always by float32's own error."""
        is_as_long = abs(math.log(self.scale)) <= _allowed(least)
        return self.similarity >= least and is_as_long and self.columns.harm <= _allowed(least)

    def shortfall(self, least: float) -> str:
        if self.similarity < least:
            return f"the similarity of {self.output!r} is {show_similarity(self.similarity)}, below {least}"
        if abs(math.log(self.scale)) > _allowed(least):
            return f"the results point the same way, but one is {self.scale:.3g} times as large"
        return str(self.columns)


def _allowed(least: float) -> float:
    return 2 * math.sqrt(2 * (1 - least)) + 1e-4


def show_similarity(similarity: float) -> str:
    """Rounded down, so that a figure never seems to meet a limit that it misses."""
    return f"{math.floor(round(similarity * 1e5, 4)) / 1e5:.5f}"


def check_similarity(least: float | None) -> None:
    if least is not None and not 0 < least <= 1:
        raise UsageError("bad_option", f"--min-similarity takes a number above 0 and up to 1, like 0.99, not {least}.")


def similarity_of(
    got: Iterable[Mapping[str, Any]],
    want: Iterable[Mapping[str, Any]],
    rows: Sequence[int],
    labels: Sequence[str] | None = None,
) -> Similarity:
    """`got` and `want` have the results of each feed. `rows` is the number of samples in each."""
    tally = Tally(labels)
    for ours, theirs, count in zip(got, want, rows, strict=True):
        tally.add(ours, theirs, count)
    return tally.result()


class Tally:
    """The similarity of results that come a batch at a time."""

    def __init__(self, labels: Sequence[str] | None = None) -> None:
        self._labels, self._samples = labels, 0
        self.cosines: dict[str, float] = {}
        self.error, self._scale = 0.0, 1.0
        self._equal: dict[str, Array] = {}
        """How many values are equal, and how many there are."""
        self._scalars: dict[str, list[tuple[Array, Array]]] = {}
        self._agreed: list[Array] = []
        self._columns = ColumnSums()

    def add(self, got: Mapping[str, Any], want: Mapping[str, Any], rows: int) -> None:
        ours, theirs = flattened(got), flattened(want)
        scores = class_output(theirs, self._labels, rows)
        self._samples += rows
        for name in dict.fromkeys([*theirs, *ours]):
            if name in ours and name in theirs and ours[name].shape == theirs[name].shape:
                self._add_array(name, ours[name], theirs[name], rows, is_scores=name == scores)
            else:
                self.cosines[name], self.error = 0.0, math.inf

    def _add_array(self, name: str, got: Array, want: Array, rows: int, *, is_scores: bool) -> None:
        if not want.size:
            return
        if want.dtype.kind in "biuf":
            self.error = max(self.error, relative_error(got, want))
        if want.dtype.kind != "f" and want.dtype != np.uint8:  # bytes are pixels, and other integers are labels
            self._equal[name] = np.array([np.sum(got == want), want.size]) + self._equal.get(name, 0)
            return
        rows = rows if want.shape[:1] == (rows,) else 1
        self._columns.add(name, got, want, rows, is_scores=is_scores and want.size > rows)
        if want.size == rows:  # the cosine of one number is only its sign, so all samples form one vector
            self._scalars.setdefault(name, []).append((got.reshape(-1), want.reshape(-1)))
            return
        for ours, theirs in zip(got.reshape(rows, -1), want.reshape(rows, -1), strict=True):
            self._add_vectors(name, ours, theirs)
        if is_scores:
            width = next(size for size in reversed(want.shape) if size > 1)
            self._agreed.append(got.reshape(-1, width).argmax(1) == want.reshape(-1, width).argmax(1))

    def _add_vectors(self, name: str, got: Array, want: Array) -> None:
        if (found := _cosine_and_scale(got, want)) is not None:
            self.cosines[name] = min(self.cosines.get(name, 1.0), found[0])
            self._scale = max(self._scale, found[1], key=lambda ratio: abs(math.log(ratio)))

    def result(self) -> Similarity:
        for name, pairs in self._scalars.items():
            self._add_vectors(name, *(np.concatenate(side) for side in zip(*pairs, strict=True)))
        for name, (equal, count) in self._equal.items():
            self.cosines[name] = min(self.cosines.get(name, 1.0), float(equal / count))
        if not self.cosines:
            raise unproven_error("the model gave no finite values on these inputs, so nothing could be compared")
        worst = min(self.cosines, key=self.cosines.__getitem__)
        return Similarity(
            similarity=self.cosines[worst],
            output=worst,
            scale=self._scale,
            max_error=self.error,
            top_class_agreement=float(np.concatenate(self._agreed).mean()) if self._agreed else None,
            samples=self._samples,
            columns=self._columns.worst(),
        )


def _cosine_and_scale(got: Array, want: Array) -> tuple[float, float] | None:
    """None if there is no finite value to compare. NaN and infinities must be in the same places."""
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(theirs)
    if not np.isfinite(ours[finite]).all() or not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return 0.0, 1.0
    if not finite.all():
        ours, theirs = ours[finite], theirs[finite]
    if np.array_equal(ours, theirs):
        return (1.0, 1.0) if ours.size else None
    lengths = float(np.linalg.norm(ours)), float(np.linalg.norm(theirs))
    if not all(0 < length < math.inf for length in lengths):
        return 0.0, 1.0
    return min(1.0, float(ours @ theirs) / lengths[0] / lengths[1]), lengths[0] / lengths[1]
