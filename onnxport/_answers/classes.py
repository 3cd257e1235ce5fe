"""Reading a classifier's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxport._base.specs import Array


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
    """The output that holds a score for each class: one that fits the labels, or else `logits`, or else the first.

    A caller that counts over all its `samples` needs more certainty. The output must then have one row for each, unless
    it is called `logits`, and the first counts only if no other output of floats comes before it.
    """
    floats = [name for name, array in outputs.items() if array.dtype.kind == "f" and array.size]
    rows = {name: row for name in floats if (row := first_scores(outputs[name])) is not None}
    counts = {name: len(row) for name, row in rows.items() if samples in (None, outputs[name].size // len(row))}
    fitting = [name for name, count in counts.items() if _fitting(labels, count)]
    named = [name for name in floats if name == "logits" and (samples or name in counts)]
    return next(iter([*fitting, *named, *(name for name in counts if not samples or name == floats[0])]), None)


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
    independent = any(node.op_type == "Sigmoid" and name in node.output for node in model.graph.node)
    chances = scores if independent or _is_distribution(scores) else _softmax(scores)
    names = _fitting(labels, len(scores))
    best = np.argsort(-scores, kind="stable")[:count].tolist()
    return [Prediction(i, names[i] if names else None, float(chances[i]), float(scores[i])) for i in best]


def _fitting(labels: Sequence[str] | None, count: int) -> Sequence[str] | None:
    """The number of classes tells whether the empty lines of a file stand for some."""
    readings = (labels, [label for label in labels if label]) if labels else ()
    return next((names for names in readings if len(names) == count), None)


def _is_distribution(scores: Array) -> bool:
    slack = 2e-2 if scores.dtype.itemsize < 4 else 1e-3
    return bool(scores.min() >= 0 and abs(scores.sum(dtype=np.float64) - 1) <= slack)


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores.astype(np.float64) - scores.max())
    return np.asarray(powers / powers.sum())
