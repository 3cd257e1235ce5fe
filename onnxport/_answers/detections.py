"""Reading a detector's outputs. A layout is recognised by its shape, and by which columns hold whole numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxport._answers.queries import queries_as_rows
from onnxport._base.specs import Array, Arrays

Box = tuple[float, float, float, float]
Column = tuple[str, int]
"""An output, and a place along the last axis of its rows."""
_WHOLE_TABLES = ("icsbbbb", "csbbbb", "bbbbsc", "ibbbbcs")
"""The rows of SSD, MXNet, YOLO and YOLOv7: the image, the class, the score and the four numbers of the box."""
_OTHER_TABLES = ("ibbbbsc", "bbbbcs", "bbbbs", "sbbbb")


@dataclass(frozen=True)
class Detection:
    index: int
    label: str | None
    score: float
    box: Box
    """Left, top, right and bottom: in the photo's pixels, or as the model gives them if there is no photo."""

    def __str__(self) -> str:
        return self.label or f"class {self.index}"


@dataclass(frozen=True)
class Table:
    """The detections of all images in a batch, without the rows that are only padding."""

    images: Array
    classes: Array
    scores: Array
    boxes: Array
    rows: Arrays
    """Every output that has a row for each detection, such as its masks."""


@dataclass(frozen=True)
class Layout:
    """Where a detector keeps the parts of a detection. `boxes` is the first of four columns."""

    boxes: Column
    scores: Column | None
    classes: Column | None = None
    images: Column | None = None

    def read(self, outputs: Mapping[str, Array]) -> Table:
        name, first = self.boxes
        lead = outputs[name].shape[:-1]
        count, rank = math.prod(lead), len(lead)
        rows = {k: a.reshape(count, math.prod(a.shape[rank:])) for k, a in outputs.items() if a.shape[:rank] == lead}

        def column(place: Column | None, default: Array) -> Array:
            return rows[place[0]][:, place[1]] if place else default

        images = column(self.images, np.arange(count) // max(1, lead[-1]))
        classes, scores = column(self.classes, np.zeros(count)), column(self.scores, np.ones(count))
        real = (classes >= 0) & (scores > 0) & (images >= 0)
        boxes = rows[name][real, first : first + 4]
        return Table(images[real], classes[real], scores[real], boxes, {k: a[real] for k, a in rows.items()})


def find_detections(
    outputs: Mapping[str, Array], labels: Sequence[str] | None, *, suppresses: bool = False
) -> list[Detection] | None:
    """The first image's detections, best first. None if the outputs are not a detector's.

    In a model that `suppresses` boxes, the scores need not be probabilities.
    """
    outputs = queries_as_rows(outputs, labels) or outputs
    ceilings = [1, math.inf] if suppresses else [1]
    if (layout := next((x for most in ceilings for x in layouts(outputs, most_score=most)), None)) is None:
        return None
    table, found = layout.read(outputs), []
    for row in np.flatnonzero(table.images == 0):
        index = int(table.classes[row])
        name = labels[index] if labels and index < len(labels) else None
        found.append(Detection(index, name, float(table.scores[row]), tuple(table.boxes[row].tolist())))
    return sorted(found, key=lambda detection: -detection.score)


def layouts(outputs: Mapping[str, Array], *, is_known: bool = False, most_score: float = 1) -> Iterator[Layout]:
    """Those that the values fit, the likeliest first.

    If the model `is_known` to be a detector, its rows may have further columns, and may lack a class or a score.
    """
    floats = {name: array for name, array in outputs.items() if array.dtype.kind == "f" and array.ndim > 1}
    for name, array in floats.items():
        yield from _in_one_table(
            name, array, [kind for kind in _WHOLE_TABLES if len(kind) == array.shape[-1]], most_score
        )
    separate = [_in_several(name, outputs, most_score) for name, a in floats.items() if a.ndim < 4 and a.shape[-1] == 4]
    yield from (layout for layout in separate if layout.scores and layout.classes)
    if is_known:
        yield from (layout for layout in separate if layout.scores)
        for name, array in floats.items():
            kinds = [kind for kind in _WHOLE_TABLES + _OTHER_TABLES if len(kind) <= array.shape[-1]]
            yield from _in_one_table(
                name, array, sorted(kinds, key=lambda kind: len(kind) != array.shape[-1]), most_score
            )
        yield from separate


def _in_one_table(name: str, array: Array, kinds: Sequence[str], most_score: float) -> Iterator[Layout]:
    if 0 in array.shape[:-2] or (array.shape[:-1] == (1,) and abs(array.sum() - 1) < 1e-3):
        return  # the latter are probabilities of six or seven classes
    for kind in kinds:
        places = {letter: (name, kind.index(letter)) for letter in kind}
        are_whole = all(_are_whole(array[..., kind.index(letter)]) for letter in "ic" if letter in kind)
        if are_whole and _are_scores(array[..., kind.index("s")], most_score):
            yield Layout(places["b"], places["s"], places.get("c"), places.get("i"))


def _in_several(boxes: str, outputs: Mapping[str, Array], most_score: float) -> Layout:
    """Boxes, scores and classes as outputs of their own, as torchvision, Detectron and GluonCV give them."""
    lead = outputs[boxes].shape[:-1]
    vectors = {k: a for k, a in outputs.items() if a.shape in (lead, (*lead, 1)) and a.dtype.kind in "fiu"}
    floats = sorted((k for k, a in vectors.items() if a.dtype.kind == "f"), key=lambda k: _are_whole(vectors[k]))
    scores = next(((k, 0) for k in floats if _are_scores(vectors[k], most_score)), None)
    classes = next(((k, 0) for k, a in vectors.items() if (k, 0) != scores and _are_whole(a)), None)
    return Layout((boxes, 0), scores, classes)


def _are_whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all() and values.min(initial=0) >= -1)


def _are_scores(values: Array, most: float) -> bool:
    return bool((((values >= 0) & (values <= most)) | (values == -1)).all())


def on_photo(found: Sequence[Detection], size: tuple[int, int], region: Box) -> list[Detection]:
    """Boxes in the photo's pixels. The model saw `region` at `size`, and counts in shares of that or in its pixels."""
    are_shares = bool(found) and float(np.median([max(detection.box) for detection in found])) <= 2
    left, top, right, bottom = region
    scale = np.array([right - left, bottom - top]) / (1 if are_shares else np.array(size))
    boxes = [np.array(each.box) * np.tile(scale, 2) + (left, top, left, top) for each in found]
    return [
        Detection(d.index, d.label, d.score, tuple(box.round(1).tolist())) for d, box in zip(found, boxes, strict=True)
    ]
