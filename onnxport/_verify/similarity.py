"""How alike the results of two models are, where they cannot be expected to be equal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxport._answers.classes import class_output
from onnxport._answers.detections import layouts
from onnxport._base.specs import Array, Arrays
from onnxport._formats.clients import PRESENT
from onnxport._verify.answers import Agreement, Choices, Detections, Findings
from onnxport._verify.columns import Columns, ColumnSums
from onnxport._verify.comparison import unproven_error
from onnxport._verify.cosine import Cosine
from onnxport._verify.measure import flattened, relative_error
from onnxport._verify.perplexity import Perplexity, Predictions
from onnxport._verify.purpose import Purpose, is_distribution, tokens_of

_MOST_VALUES = 1 << 20
"""Of logits at a time."""


@dataclass(frozen=True, kw_only=True)
class Similarity:
    similarity: float
    """The least cosine over samples and outputs. If there are only labels, the share of them that are equal."""
    output: str | None
    """The output that has that cosine."""
    scale: float
    """The ratio of the lengths of two results that is furthest from 1, since a cosine cannot see it."""
    max_error: float
    """The largest difference as a share of the first model's largest value."""
    top_class_agreement: float | None
    """The share of all top classes that are the same, near ties included."""
    columns: Columns = field(default_factory=Columns)
    """Those of the output and the axis whose columns are furthest off."""
    agreement: Agreement | None = None
    """That of the output which keeps fewest of its decisive answers."""
    perplexity: Perplexity | None = None
    confident: Agreement | None = None
    """With a perplexity: the same, where a next token is decisive only if its probability is over 2/3."""
    is_only_text: bool = False
    """Whether every output is a cache, or the logits of a model that has learnt to predict the samples."""


def show_similarity(similarity: float) -> str:
    """Rounded down, so that a figure never seems to meet a limit that it misses."""
    return f"{math.floor(round(similarity * 1e5, 4)) / 1e5:.5f}"


class Tally:
    """The similarity of results that come a batch at a time."""

    def __init__(self, purpose: Purpose | None = None) -> None:
        self._purpose = purpose or Purpose()
        self._cosines: dict[str, float] = {}
        self.error, self._scale = 0.0, 1.0
        self._pooled: dict[str, Cosine] = {}
        """Of the outputs whose samples all form one vector."""
        self._columns = ColumnSums()
        self._classes: dict[str, Choices] = {}
        self._labels: dict[str, Choices] = {}
        self._findings: dict[str, Findings] = {}
        self._predictions: dict[str, Predictions] = {}
        self._detections: Detections | None = None

    def add(self, got: Mapping[str, Any], want: Mapping[str, Any], rows: int, feed: Arrays | None = None) -> Tally:
        """`rows` is the number of samples in the feed."""
        ours, theirs = flattened(got), flattened(want)
        done = self._add_detections(ours, theirs)
        first = class_output(theirs, self._purpose.labels, rows)
        for name in (name for name in dict.fromkeys([*theirs, *ours]) if name not in done):
            if name in ours and name in theirs and self._are_chosen_rows(name, ours[name], theirs[name]):
                self._add_chosen_rows(name, ours[name], theirs[name])
            elif name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
                self._cosines[name], self.error = 0.0, math.inf
            elif theirs[name].size:
                self._add_array(name, ours[name], theirs[name], rows, feed or {}, is_first=name == first)
        return self

    def _add_detections(self, got: Arrays, want: Arrays) -> set[str]:
        """Pair the detections of the two sides, whatever their order. Returns the outputs that this has judged."""
        names = [name for name in want if name in self._purpose.selected and name in got]
        ours, theirs = ({name: side[name] for name in names} for side in (got, want))
        is_known = any(name in self._purpose.suppressed for name in names)
        fitting = [(x, side) for side in (theirs, ours) for x in layouts(side, is_known=is_known)]
        if not fitting:
            return set()
        layout = next((x for x, side in fitting if x.read(side).scores.size), fitting[0][0])
        try:
            tables = layout.read(ours), layout.read(theirs)
        except (KeyError, IndexError):  # the two sides have other shapes, which is reported for each output
            return set()
        self._detections = self._detections or Detections(layout.boxes[0])
        paired = self._detections.add(*tables)
        for name in tables[0].rows.keys() & tables[1].rows.keys():
            sides = [table.rows[name][rows] for table, rows in zip(tables, paired, strict=True)]
            if sides[0].shape == sides[1].shape and sides[1].dtype.kind == "f":
                self.error = max(self.error, relative_error(*sides))
                self._pool(name, *sides)
        numbers = {name: array for name, array in theirs.items() if array.ndim < 3 and array.dtype.kind in "iuf"}
        counts = {name for name, array in numbers.items() if np.array_equal(array, array.round())}
        return counts | tables[1].rows.keys()

    def _are_chosen_rows(self, name: str, got: Array, want: Array) -> bool:
        is_indices = want.dtype.kind in "iu" and want.ndim > 0 and got.ndim == want.ndim
        return is_indices and name in self._purpose.suppressed

    def _add_chosen_rows(self, name: str, got: Array, want: Array) -> None:
        """The indices that a suppression chose are a set."""
        ours, theirs = ({row.tobytes() for row in x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1)} for x in (got, want))
        is_kept = np.array([row in ours and row in theirs for row in (*theirs, *ours - theirs)], bool)
        choices = self._labels.setdefault(name, Choices("detections", name))
        choices.add(is_kept, np.ones_like(is_kept), are_several=False)

    def _add_array(self, name: str, got: Array, want: Array, rows: int, feed: Arrays, *, is_first: bool) -> None:
        if want.dtype.kind in "biuf":
            self.error = max(self.error, relative_error(got, want))
        if want.dtype.kind != "f" and want.dtype != np.uint8:  # bytes are pixels, and other integers are labels
            self._labels.setdefault(name, Choices("labels", name)).add(got, want, are_several=want.size > rows)
        elif want.dtype.kind == "f" and (tokens := tokens_of(name, want, feed)):
            for text in zip(got, want, *tokens, strict=True):
                self._add_text(name, *text)
        else:
            rows = rows if want.shape[:1] == (rows,) else 1
            if not (self._purpose.has_cache and name.startswith(PRESENT)):  # the logits show what its errors do
                self._columns.add(name, got, want, rows, is_scores=is_first and want.size > rows)
                if want.dtype.kind == "f":
                    self._add_answers(name, got, want, rows, is_first=is_first and want.size > rows)
            if want.size == rows:  # the cosine of one number is only its sign
                self._pool(name, got, want)
            else:
                for ours, theirs in zip(got.reshape(rows, -1), want.reshape(rows, -1), strict=True):
                    self._add_cosine(name, Cosine().add(ours, theirs))

    def _add_answers(self, name: str, got: Array, want: Array, rows: int, *, is_first: bool) -> None:
        axis = self._purpose.class_axis(name, want, is_first=is_first) if want.size > rows else None
        are_chances = axis is not None and is_distribution(want, axis)
        if not are_chances:
            self._findings.setdefault(name, Findings(name)).add(got, want)
        if axis is not None:
            sides = [np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]).astype(np.float32) for x in (got, want)]
            sides = [np.log(np.maximum(x, 1e-9)) for x in sides] if are_chances else sides
            choices = self._classes.setdefault(name, Choices("top classes", name))
            choices.add_scores(*sides, are_several=len(sides[0]) > rows)

    def _add_text(self, name: str, got: Array, want: Array, ids: Array, is_real: Array) -> None:
        """The logits of one text, without its padding. Each token's are centred, since an offset means nothing."""
        places, cosine = np.flatnonzero(is_real), Cosine()
        following = np.append(ids[places][1:], -1).astype(np.int64)
        is_vocabulary = ids.max() < want.shape[1]
        choices = self._classes.setdefault(name, Choices("top tokens" if is_vocabulary else "top classes", name))
        for start in range(0, len(places), step := _MOST_VALUES // want.shape[1] + 1):
            ours, theirs = (x[places[start : start + step]].astype(np.float32, copy=False) for x in (got, want))
            choices.add_scores(ours, theirs, are_several=True)
            if is_vocabulary:
                self._predictions.setdefault(name, Predictions(name)).add(ours, theirs, following[start : start + step])
            for logits in (ours, theirs):
                logits -= np.nan_to_num(logits.mean(1, keepdims=True), posinf=0, neginf=0)
            cosine.add(ours, theirs)
        self._add_cosine(name, cosine)

    def _pool(self, name: str, got: Array, want: Array) -> None:
        self._pooled.setdefault(name, Cosine()).add(got, want)

    def _add_cosine(self, name: str, cosine: Cosine) -> None:
        if found := cosine.result():
            self._cosines[name] = min(self._cosines.get(name, 1.0), found[0])
            self._scale = max(self._scale, found[1], key=lambda ratio: abs(math.log(ratio)))

    def result(self) -> Similarity:
        for name, cosine in self._pooled.items():
            self._add_cosine(name, cosine)
        labels = [choices for choices in self._labels.values() if choices.total]
        answers = [x.result() for x in self._labels.values()] + [x.result() for x in self._findings.values()]
        answers += [self._detections.result()] if self._detections else []
        classes = {name: choices.result() for name, choices in self._classes.items()}
        if not (self._cosines or labels or any(answer.decisive for answer in answers)):
            raise unproven_error("the model gave no finite values on these inputs, so nothing could be compared")
        worst = min(self._cosines, key=self._cosines.__getitem__, default=None)
        found = {name: each.result(has_cache=self._purpose.has_cache) for name, each in self._predictions.items()}
        perplexities = {name: perplexity for name, perplexity in found.items() if perplexity}
        learnt = [name for name in perplexities if self._predictions[name].has_learnt]
        confident = classes | {name: self._predictions[name].confident() for name in perplexities}
        return Similarity(
            similarity=self._cosines[worst] if worst else min((x.same / x.total for x in labels), default=0.0),
            output=worst,
            scale=self._scale,
            max_error=self.error,
            top_class_agreement=min((x.same / x.total for x in self._classes.values() if x.total), default=None),
            columns=self._columns.worst(),
            agreement=_least([*classes.values(), *answers]),
            perplexity=max(perplexities.values(), key=lambda perplexity: perplexity.ratio, default=None),
            is_only_text=bool(learnt) and all(name in learnt or name.startswith(PRESENT) for name in self._cosines),
            confident=_least([*confident.values(), *answers]),
        )


def _least(answers: list[Agreement]) -> Agreement | None:
    return min((answer for answer in answers if answer.decisive), key=lambda answer: answer.share, default=None)
