"""Accuracy on labelled samples, before and after a change, and the samples whose answer changed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxport._answers.classes import fitting_labels
from onnxport._base.problems import MismatchError, Problem, UnavailableError, UsageError, counted, listing
from onnxport._base.specs import Array
from onnxport._inputs.dataset import Batch, Dataset
from onnxport._inputs.labels import Label
from onnxport._inputs.truth import Truth

MAX_DROP = 0.01
_ADVICE = "Name them alike, or pass --labels with a name for each class. Each photo must lie in a class's folder."


@dataclass(frozen=True)
class Change:
    """A sample whose answer changed. Each class is a label, or else a number."""

    sample: str
    truth: str | int | None
    original: str | int
    result: str | int


@dataclass(kw_only=True)
class Accuracy:
    samples: int
    original: float | None = None
    """The share that the original gets right, if there is one."""
    result: float
    changed: list[Change] = field(default_factory=list)
    max_drop: float | None = None
    truth: str
    """How the true classes were matched to the model's."""

    @property
    def is_kept(self) -> bool:
        return self.original is None or self.max_drop is None or self.original - self.result <= self.max_drop + 1e-9

    def require_kept(self, warnings: list[Problem]) -> None:
        if self.original is None:
            message = "the original's accuracy is unknown, since it did not run and no recording has its answers."
            advice = "Install the source framework, or pass a recording that was made with these samples."
            if self.max_drop is not None:
                raise UnavailableError("no_reference", f"--max-accuracy-drop cannot apply: {message}", advice=advice)
            warnings.append(Problem("accuracy_not_compared", f"{message} {advice}"))
        if self.is_kept:
            return
        names = listing((change.sample for change in self.changed), 3)
        message = (
            f"the accuracy on {counted(self.samples, 'sample')} falls from {self.original:.2%} to {self.result:.2%},"
            f" by more than {self.max_drop:.2%}. The answer changed for {names}."
        )
        raise MismatchError("accuracy_drop", message, advice="If that is acceptable, raise --max-accuracy-drop.")


def show_accuracy(original: float | None, result: float, samples: int) -> str:
    return f"{'' if original is None else f'{original:.2%} -> '}{result:.2%} on {counted(samples, 'sample')}"


class _Answers:
    """One model's answer to each sample."""

    def __init__(self, truth: Truth, labels: Sequence[str] | None) -> None:
        self._truth, self._labels = truth, labels
        self._classes = max(len(np.unique(reading)) for reading in truth.readings.values())
        self._found: dict[str, list[Array]] = {}
        self.readings: dict[str, Array] = {}
        """Each way in which the truth can be this model's class numbers. They are known after the first batch."""

    def add(self, outputs: Mapping[str, Any], rows: int) -> None:
        tables = {name: table for name, array in outputs.items() if (table := _table(array, rows)) is not None}
        if not self._found and tables:
            ranks = {name: self._rank(name, table) for name, table in tables.items()}
            self._found = {name: [] for name, rank in ranks.items() if rank == min(ranks.values())}
            count = width if (width := tables[next(iter(self._found))].shape[1]) > 1 else None
            self._labels = fitting_labels(self._labels, count) if count else self._labels
            self.readings = _numbered(self._truth.readings, self._labels, count)
        if not self._found or self._found.keys() - tables.keys():
            message = f"no output gives a class for each sample. They are {listing(outputs)}."
            raise UsageError("not_a_classifier", message, advice="Leave out --truth.")
        for name, answers in self._found.items():
            table = tables[name]
            answers.append(
                table[:, 0] if table.shape[1] == 1 else np.where(np.isnan(table.max(1)), -1, table.argmax(1))
            )

    def _rank(self, name: str, table: Array) -> int:
        """The lower, the likelier that this output holds the answer."""
        width = table.shape[1]
        signs = [width > 1 and fitting_labels(self._labels, width), table.dtype.kind != "f", name == "logits"]
        signs += [max(width, 2) == self._classes, width > 1]
        return next((rank for rank, sign in enumerate(signs) if sign), len(signs))

    def best_reading(self, answers: Array) -> tuple[str, Array]:
        """The reading that the model was trained with is the one on which it does best."""
        return max(self.readings.items(), key=lambda reading: int((reading[1] == answers).sum()))

    def name(self, index: int) -> str | int:
        return str(self._labels[index]) if self._labels and 0 <= index < len(self._labels) else index

    def all(self) -> Array:
        first, *others = (self._as_classes(name, np.concatenate(parts)) for name, parts in self._found.items())
        if not all(np.array_equal(first, other) for other in others):
            message = f"{listing(self._found)} could each hold the class, and they give different answers."
            raise UsageError("ambiguous_output", message, advice="Keep one with --output, in `export` or `optimize`.")
        return first

    def _as_classes(self, name: str, answers: Array) -> Array:
        """A lone number is the class itself or, with two classes, the probability or the logit of the second."""
        known = np.nan_to_num(answers.astype(np.float64), nan=-1, posinf=-1, neginf=-1)
        if (known == known.round()).all():
            return known.astype(np.int64)
        if self._classes > 2:
            message = f"{name!r} is one number for each sample, but --truth has {self._classes:,} classes."
            raise UsageError("not_a_classifier", message, advice="Leave out --truth.")
        is_probability = np.nanmin(answers) >= 0 and np.nanmax(answers) <= 1
        return np.where(np.isnan(answers), -1, answers > (0.5 if is_probability else 0))


def _table(array: Any, rows: int) -> Array | None:
    """An output as a row for each sample, if it has scores along one axis or a single number."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not array.size:
        return None
    if not array.ndim or (array.ndim == 1 and rows == 1 and array.dtype.kind == "f"):
        array = array.reshape(1, -1)
    table = array.reshape(len(array), -1)
    is_flat = table.shape[1] in (1, *array.shape[1:]) and (array.dtype.kind == "f" or table.shape[1] == 1)
    return table[:rows] if is_flat and len(table) >= rows else None


class Scoring:
    """Give it the results of each batch of a data set that has a truth, in order.

    `labels` are the result's. The original's classes go by `original_labels`, if it has its own.
    """

    def __init__(
        self, dataset: Dataset, labels: Sequence[str] | None, original_labels: Sequence[str] | None = None
    ) -> None:
        assert dataset.truth is not None
        self._dataset, self._truth = dataset, dataset.truth
        self._result = _Answers(self._truth, labels or original_labels)
        self._original = _Answers(self._truth, original_labels or labels)

    def add(self, batch: Batch, result: Mapping[str, Any], original: Mapping[str, Any] | None = None) -> None:
        self._result.add(result, len(batch.indices))
        if original is not None:
            self._original.add(original, len(batch.indices))

    def original_answers(self) -> dict[str, Array]:
        """As a recording stores them."""
        if not self._original.readings:
            return {}
        answers = self._original.all()
        return {self._truth.fingerprint: np.stack([answers, self._original.best_reading(answers)[1]])}

    def accuracy(self, recorded: Mapping[str, Array] | None = None) -> Accuracy:
        """`recorded` has a recording's answers, which stand in for an original that did not run."""
        result, before = (
            self._result.all(),
            {**(recorded or {}), **self.original_answers()}.get(self._truth.fingerprint),
        )
        before = before if before is not None and before.shape == (2, len(result)) else None
        same = (item for item in self._result.readings.items() if before is not None and (item[1] == before[1]).all())
        how, truth = next(same, None) or self._result.best_reading(result)
        found = Accuracy(samples=len(result), result=float((result == truth).mean()), truth=how)
        found.max_drop = self._truth.max_drop
        if before is not None:
            found.original = float((before[0] == before[1]).mean())
            found.max_drop = MAX_DROP if found.max_drop is None else found.max_drop
            renumbered = dict(zip(before[1].tolist(), truth.tolist(), strict=True))  # where the labels differ
            original = np.array([renumbered.get(answer, answer) for answer in before[0].tolist()])
            for index in np.flatnonzero(original != result).tolist():
                classes = (self._result.name(int(side[index])) for side in (truth, original, result))
                found.changed.append(Change(self._dataset.name(index), *classes))
        return found


def _numbered(readings: Mapping[str, Array], labels: Sequence[str] | None, count: int | None) -> dict[str, Array]:
    """Each way in which the truth can be the model's class numbers."""
    found, errors = dict[str, Array](), list[UsageError]()
    for source, classes in readings.items():
        names, places = np.unique(classes, return_inverse=True)
        try:
            ways = dict(_numberings(names.tolist(), labels, count))
        except UsageError as error:
            errors.append(error)
            continue
        found |= {f"{source}{how}": np.array(numbers)[places] for how, numbers in ways.items()}
    if not found:
        raise errors[0]
    return found


def _numberings(names: list[Any], labels: Sequence[str] | None, count: int | None) -> Iterator[tuple[str, list[int]]]:
    """`names` are the truth's classes, sorted."""
    if isinstance(names[0], int):
        if count and not 0 <= names[0] <= names[-1] < count:
            message = f"--truth runs from {names[0]} to {names[-1]}, but the classes from 0 to {count - 1}."
            raise UsageError("bad_truth", message, advice="Number the classes as the model does.")
        yield "", names
        return
    index_of = _spellings(labels or ())
    matched = [index_of.get(name, index_of.get(_plain(name))) for name in names]
    if None not in matched:
        yield ", matched to the labels by name", [index for index in matched if index is not None]
        return
    why = ", since they match no label" * bool(labels)
    ways = {f", numbered in sorted order{why}": list(range(len(names)))} if count in (None, len(names)) else {}
    if all(re.fullmatch("[0-9]{1,9}", name) and (not count or int(name) < count) for name in names):
        ways[", as the classes' numbers"] = [int(name) for name in names]
    ways = {how: way for how, way in ways.items() if all(a in (None, b) for a, b in zip(matched, way, strict=True))}
    if not ways:
        strange = listing((repr(name) for name, index in zip(names, matched, strict=True) if index is None), 4)
        cause = f"the model has no label {strange}." if labels else f"the model has {count:,} classes and no labels."
        message = f"the {len(names):,} true classes cannot be matched to the model's: {cause}"
        raise UsageError("bad_truth", message, advice=_ADVICE)
    yield from ways.items()


def _spellings(labels: Sequence[str]) -> dict[str, int]:
    """The class of each way to write a label: whole, by one of its names, or by the synset or number on its line."""
    found: dict[str, int] = {}
    ways: list[Callable[[str], Sequence[str]]] = [
        lambda label: [label, _plain(label)],
        lambda label: [_plain(name) for name in label.split(",")],
        lambda label: [label.key] if isinstance(label, Label) else re.findall(r"^[a-z]?[0-9]+(?=\s)", label),
    ]
    for way in ways:
        for index, label in enumerate(labels):
            for spelling in way(label):
                found.setdefault(spelling, index)
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()
