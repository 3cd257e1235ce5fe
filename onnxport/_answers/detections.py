"""Reading a detector's outputs. A layout is recognised by its shape, and by which columns hold whole numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._base.specs import Array

Box = tuple[float, float, float, float]
Columns = tuple[Array, Array, Array]
"""The classes, scores and boxes of the first image."""


@dataclass(frozen=True)
class Detection:
    index: int
    label: str | None
    score: float
    box: Box
    """Left, top, right and bottom: in the photo's pixels, or as the model gives them if there is no photo."""

    def __str__(self) -> str:
        return self.label or f"class {self.index}"


def find_detections(outputs: Mapping[str, Array], labels: Sequence[str] | None) -> list[Detection] | None:
    """The first image's detections, best first. None if the outputs are not a detector's."""
    columns = next(filter(None, map(_from_table, outputs.values())), None) or _from_separate(list(outputs.values()))
    if columns is None:
        return None
    found = []
    for index, score, box in zip(*(column.tolist() for column in columns), strict=True):
        if index >= 0 and score > 0:  # the other rows are padding
            name = labels[int(index)] if labels and index < len(labels) else None
            found.append(Detection(int(index), name, score, tuple(box)))
    return sorted(found, key=lambda detection: -detection.score)


def _from_table(array: Array) -> Columns | None:
    """SSD has (image, class, score, box) in each row, MXNet (class, score, box), and YOLO (box, score, class)."""
    if array.dtype.kind != "f" or array.ndim < 2 or array.shape[-1] not in (6, 7) or 0 in array.shape[:-2]:
        return None
    rows = array[(0,) * (array.ndim - 2)]
    if array.ndim == 2 and len(rows) == 1 and abs(rows.sum() - 1) < 1e-3:
        return None  # probabilities of six or seven classes
    if rows.shape[1] == 7:
        first = rows[rows[:, 0] == 0]
        layouts = [(first[:, 1], first[:, 2], first[:, 3:])] if _are_whole(rows[:, 0]) else []
    else:
        layouts = [(rows[:, 0], rows[:, 1], rows[:, 2:]), (rows[:, 5], rows[:, 4], rows[:, :4])]
    return next((columns for columns in layouts if _are_whole(columns[0]) and _are_scores(columns[1])), None)


def _from_separate(arrays: Sequence[Array]) -> Columns | None:
    """Boxes, scores and classes as outputs of their own, as torchvision, Detectron and GluonCV give them."""
    for boxes in (
        array for array in arrays if array.ndim in (2, 3) and array.shape[-1] == 4 and array.dtype.kind == "f"
    ):
        lead, count = boxes.shape[:-1], boxes.shape[-2]
        vectors = [array.reshape(-1)[:count] for array in arrays if array.shape in (lead, (*lead, 1))]
        floats = sorted((vector for vector in vectors if vector.dtype.kind == "f"), key=_are_whole)
        scores = next(filter(_are_scores, floats), None)
        classes = next((vector for vector in vectors if vector is not scores and _are_whole(vector)), None)
        if scores is not None and classes is not None:
            return classes, scores, boxes.reshape(-1, 4)[:count]
    return None


def _are_whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all() and values.min(initial=0) >= -1)


def _are_scores(values: Array) -> bool:
    return bool((((values >= 0) & (values <= 1)) | (values == -1)).all())


def on_photo(found: Sequence[Detection], size: tuple[int, int], region: Box) -> list[Detection]:
    """Boxes in the photo's pixels. The model saw `region` at `size`, and counts in shares of that or in its pixels."""
    are_shares = bool(found) and float(np.median([max(detection.box) for detection in found])) <= 2
    left, top, right, bottom = region
    scale = np.array([right - left, bottom - top]) / (1 if are_shares else np.array(size))
    boxes = [np.array(each.box) * np.tile(scale, 2) + (left, top, left, top) for each in found]
    return [
        Detection(d.index, d.label, d.score, tuple(box.round(1).tolist())) for d, box in zip(found, boxes, strict=True)
    ]
