"""Reading a classifier's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.problems import UsageError
from onnxport._base.specs import Array, TensorSpec


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str | None
    probability: float
    score: float
    """The model's own value, before any softmax."""

    def __str__(self) -> str:
        return self.label or f"class {self.index}"


def class_output(outputs: Mapping[str, Array], labels: Sequence[str] | None, samples: int | None = None) -> str | None:
    """The output that holds a score for each class.

    One that fits the labels goes first, then `logits`, then one that holds probabilities, and then the first of all.
    A caller that counts over all its `samples` needs more certainty. The output must then have one row for each, unless
    it is called `logits`, and the first counts only if no other output of floats comes before it.
    """
    floats = [name for name, array in outputs.items() if array.dtype.kind == "f" and array.size]
    rows = {name: row for name in floats if (row := first_scores(outputs[name])) is not None}
    counts = {name: len(row) for name, row in rows.items() if samples in (None, outputs[name].size // len(row))}
    likely = [name for name in floats if name == "logits" and (samples or name in counts)]
    likely += [name for name in counts if _is_distribution(rows[name])]
    fitting = [name for name in (*likely, *counts) if name in counts and fitting_labels(labels, counts[name])]
    return next(iter([*fitting, *likely, *(name for name in counts if not samples or name == floats[0])]), None)


def first_scores(array: Array) -> Array | None:
    """The first sample of an array shaped [classes] or [batch, classes], give or take axes of size 1."""
    if array.dtype.kind != "f" or not array.size:
        return None
    row = np.squeeze(array[0] if array.ndim > 1 else array)
    return row if row.ndim == 1 else None


def top_classes(
    model: onnx.ModelProto, outputs: Mapping[str, Array], labels: Sequence[str] | None, count: int = 5
) -> list[Prediction]:
    """The likeliest classes of the first sample. There are none if no output looks like scores, or they hold NaN.

    Labels are used only if there is one for each class.
    """
    name = class_output(outputs, labels)
    scores = None if name is None else first_scores(outputs[name])
    if scores is None or not np.isfinite(scores.max()):
        return []
    chances = scores if scores_are_independent(model, str(name)) or _is_distribution(scores) else _softmax(scores)
    names = fitting_labels(labels, len(scores))
    best = np.argsort(-scores, kind="stable")[:count].tolist()
    return [Prediction(i, names[i] if names else None, float(chances[i]), float(scores[i])) for i in best]


def fitting_labels(labels: Sequence[str] | None, count: int) -> Sequence[str] | None:
    """The number of classes tells whether the empty lines of a file stand for some."""
    readings = (labels, [label for label in labels if label]) if labels else ()
    return next((names for names in readings if len(names) == count), None)


def labels_to_store(labels: Sequence[str], outputs: Sequence[TensorSpec]) -> Sequence[str]:
    """The user's labels. If every output could be a classifier's, they must fit one."""
    sizes = [[dim for dim in (spec.shape or ())[len(spec.shape or ()) > 1 :] if dim != 1] for spec in outputs]
    counts = [dim for dims in sizes for dim in dims if isinstance(dim, int)]
    if fitting := next(filter(None, (fitting_labels(labels, count) for count in counts)), None):
        return fitting
    are_batched = all(not str((spec.shape or "?")[0]).startswith("?") for spec in outputs)  # a detector's rows are not
    if are_batched and counts and all(len(dims) <= 1 and isinstance([*dims, 1][0], int) for dims in sizes):
        raise labels_misfit(labels, counts[0])
    if "" in labels:
        raise unnamed_class()
    return labels


def labels_misfit(labels: Sequence[str], classes: int) -> UsageError:
    message = f"there are {sum(map(bool, labels)):,} labels for {classes:,} classes."
    return UsageError("labels_do_not_fit", message, advice="Pass the model's own list, or leave out --labels.")


def unnamed_class() -> UsageError:
    message = "the labels have an empty line or are numbered from 1, so a class may or may not lack its name."
    advice = "Give one line to each class from 0, with a name such as background where there is none."
    return UsageError("labels_do_not_fit", message, advice=advice)


def scores_are_independent(model: onnx.ModelProto, output: str) -> bool:
    return any(node.op_type == "Sigmoid" and output in node.output for node in model.graph.node)


def slack_of(scores: Array) -> float:
    """How far from 1 the sum of probabilities of this type may be."""
    return 2e-2 if scores.dtype.itemsize < 4 else 1e-3


def _is_distribution(scores: Array) -> bool:
    return bool(scores.min() >= 0 and abs(scores.sum(dtype=np.float64) - 1) <= slack_of(scores))


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores.astype(np.float64) - scores.max())
    return np.asarray(powers / powers.sum())
