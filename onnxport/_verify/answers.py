"""Counting the decisive answers of a reference that a model of lower precision keeps.

An answer is decisive unless the reference itself nearly gave another. Each counter takes results a batch at a time.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from onnxport._answers.detections import Table
from onnxport._base.specs import Array

_NEAR_TIE = 0.015
"""The least lead of a decisive class over the next, as a share of the usual lead over the median class."""
_THRESHOLDS, _CLEARANCE = (0.25, 0.5), 0.05
"""The scores above which programs usually take something as found, and how far from them a decisive score is."""
_ENOUGH, _FEW = 16, 1000
_LEAST_OVERLAP, _MOST_SCORE_CHANGE = 0.5, 0.15
_MOST_DETECTIONS = 1000


@dataclass(frozen=True)
class Agreement:
    kind: str
    """What the answers are, in the plural."""
    output: str
    kept: int
    decisive: int
    expected: float = 1.0
    """Where there are few top classes: the share that would be kept if each met the error of each other."""

    @property
    def share(self) -> float:
        return self.kept / self.decisive


class Choices:
    """Top classes, next tokens or labels.

    Where a sample has many answers and one class takes most of them, that class is the background. Agreeing on it does
    not count, or it would hide the loss of every small object.
    """

    def __init__(self, kind: str, output: str) -> None:
        self._kind, self._output = kind, output
        self._decisive, self._kept = Counter[object](), Counter[object]()
        self._leads, self._has_background = 0.0, False
        self._margins: list[Array] = []
        """While there are few: how far each decisive class leads the next, in the reference and in the other model."""
        self.same = self.total = 0
        """Of all answers, the near ties included."""

    def add_scores(self, got: Array, want: Array, *, are_several: bool) -> None:
        """Each row has the logits of one answer. `are_several` says that a sample has more than one row."""
        best = want.argmax(1)
        with np.errstate(invalid="ignore"):
            leads = want.max(1).astype(np.float64) - np.median(want[:, :: want.shape[1] // 256 + 1], axis=1)
            self._leads += float(leads[np.isfinite(leads)].sum())
            margins = _margins(want, best)
            is_decisive = margins > _NEAR_TIE * self._leads / (self.total + len(want))
            if self.total + len(want) <= _FEW:
                self._margins.append(np.stack([margins, _margins(got, best)])[:, is_decisive])
        self.add(got.argmax(1), best, is_decisive, are_several=are_several)

    def add(self, got: Array, want: Array, is_decisive: Array | None = None, *, are_several: bool) -> None:
        is_same = got == want
        self.same, self.total = self.same + int(is_same.sum()), self.total + want.size
        self._has_background |= are_several
        counted = np.ones(want.shape, bool) if is_decisive is None else is_decisive
        for counter, chosen in ((self._decisive, counted), (self._kept, counted & is_same)):
            classes, counts = np.unique(want[chosen], return_counts=True)
            counter.update(dict(zip(classes.tolist(), counts.tolist(), strict=True)))

    def result(self) -> Agreement:
        kept, decisive = self._kept.total(), self._decisive.total()
        for commonest, count in self._decisive.most_common(1):
            if self._has_background and decisive / 2 < count < decisive:
                kept, decisive = kept - self._kept[commonest], decisive - self._kept[commonest]
        return Agreement(self._kind, self._output, kept, decisive, self._expected())

    def _expected(self) -> float:
        """A few samples can all keep their class by luck. This varies much less."""
        theirs, ours = np.concatenate([np.empty((2, 0)), *self._margins], axis=1)
        is_finite = np.isfinite(theirs) & np.isfinite(ours)
        if self.total > _FEW or not is_finite.any():
            return 1.0
        return float(np.mean(theirs[is_finite, None] + (ours[is_finite] - theirs[is_finite]) > 0))


def _margins(scores: Array, chosen: Array) -> Array:
    """How far the chosen class of each row leads the best of the others."""
    rows, others = np.arange(len(scores)), scores.copy()
    others[rows, chosen] = -np.inf
    return np.asarray(scores[rows, chosen].astype(np.float64) - others.max(1))


class Findings:
    """Scores that say whether something is there: a raw detector's, a mask's, or those of independent labels.

    A column holds such scores if the reference keeps it between 0 and 1. It may stand beside boxes in pixels.
    """

    def __init__(self, output: str) -> None:
        self._output = output
        self._counts: dict[int, Array] = {}
        """For each width of the output and each column: its values, those out of range, answers, and changed ones."""

    def add(self, got: Array, want: Array) -> None:
        axes = [axis for axis, size in enumerate(want.shape) if axis and size > 1]
        axis = min([axes[-1], axes[0]], key=want.shape.__getitem__) if axes else None
        ours, theirs = (
            x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
            for x in (got, want)
        )
        counts = self._counts.setdefault(theirs.shape[1], np.zeros((4, theirs.shape[1]), np.int64))
        counts[0] += len(theirs)
        counts[1] += ~((theirs.min(0) >= 0) & (theirs.max(0) <= 1))
        columns = np.flatnonzero(counts[1] == 0)
        ours, theirs = ours[:, columns], theirs[:, columns]
        is_changed = np.zeros(theirs.shape, bool)
        for threshold in _THRESHOLDS:
            is_changed |= ((ours > threshold) != (theirs > threshold)) & (np.abs(theirs - threshold) >= _CLEARANCE)
        counts[2, columns] += (is_changed | (theirs >= _THRESHOLDS[0] + _CLEARANCE)).sum(0)
        counts[3, columns] += is_changed.sum(0)

    def result(self) -> Agreement:
        counts = np.concatenate(list(self._counts.values()), axis=1)
        answers, changed = counts[2:, (counts[0] >= _ENOUGH) & (counts[1] == 0)].sum(1).tolist()
        return Agreement("scores over a threshold", self._output, answers - changed, answers)


class Detections:
    """One is kept if the other model has a box of its class that overlaps it by half, with nearly its score.

    A decisive detection that only the other model has counts against it too.
    """

    def __init__(self, output: str) -> None:
        self._output = output
        self._scores: list[Array] = []
        self._kept: list[Array] = []
        self._invented: list[Array] = []

    def add(self, got: Table, want: Table) -> tuple[list[int], list[int]]:
        """Returns the rows of each table that belong together."""
        are_corners = bool((want.boxes[:, 2:] >= want.boxes[:, :2]).all())
        pairs: dict[int, int] = {}
        for image in np.unique(want.images):
            ours, theirs = _best_rows(got, image), _best_rows(want, image)
            overlaps = _overlaps(*(_corners(x, are_corners) for x in (want.boxes[theirs], got.boxes[ours])))
            overlaps *= want.classes[theirs, None] == got.classes[ours]
            overlaps *= np.abs(want.scores[theirs, None] - got.scores[ours]) <= _MOST_SCORE_CHANGE
            for row, found in zip(theirs.tolist(), overlaps, strict=True):
                if found.max(initial=0) >= _LEAST_OVERLAP:
                    pairs[row] = int(ours[found.argmax()])
                    overlaps[:, found.argmax()] = 0
            self._scores.append(want.scores[theirs])
            self._kept.append(np.isin(theirs, list(pairs)))
        for image in np.unique(got.images):
            self._invented.append(got.scores[np.setdiff1d(_best_rows(got, image), list(pairs.values()))])
        return list(pairs.values()), list(pairs)

    def result(self) -> Agreement:
        """A score just above the lowest that was seen is at the model's own threshold, and may fall below it."""
        scores, kept, invented = (np.concatenate([[], *x]) for x in (self._scores, self._kept, self._invented))
        low, high = (scores.min(), scores.max()) if scores.size else (0, 1)
        least = max(low + (high - low) / 10, min(_THRESHOLDS[0] + _CLEARANCE, high / 2))
        decisive = int((scores >= least).sum() + (invented >= least).sum())
        return Agreement("detections", self._output, int(kept[scores >= least].sum()), decisive)


def _best_rows(table: Table, image: int) -> Array:
    rows = np.flatnonzero(table.images == image)
    return rows[np.argsort(-table.scores[rows], kind="stable")[:_MOST_DETECTIONS]]


def _corners(boxes: Array, are_corners: bool) -> Array:
    """The others hold a centre and a size. Each grows a little, so that an empty box overlaps itself."""
    boxes = np.nan_to_num(boxes.astype(np.float64))
    if not are_corners:
        boxes = np.hstack([boxes[:, :2] - np.abs(boxes[:, 2:]) / 2, boxes[:, :2] + np.abs(boxes[:, 2:]) / 2])
    return np.asarray(boxes + np.array([-1, -1, 1, 1]) * 1e-4)


def _overlaps(first: Array, second: Array) -> Array:
    """The intersection over the union, for each pair."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    common = np.maximum(sides, 0).prod(2)
    areas = [np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(1) for boxes in (first, second)]
    return np.asarray(common / np.maximum(areas[0][:, None] + areas[1] - common, 1e-30))
