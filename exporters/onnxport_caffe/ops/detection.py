"""The SSD fork's detections. Boxes are (x1, y1, x2, y2), as shares of the image's size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value, require_size
from onnxport_caffe.ops.table import choice, counting, length, ops, reading_of, require_same

_LOWEST = float(np.finfo(np.float32).min)
_ALL = 2**31 - 1


def best_of(b: Builder, x: Value, most: int, axis: int) -> list[Value]:
    """The largest values in order, and their places. All of them, if there are fewer or `most` is not positive."""
    size, most = x.shape[axis], most if most > 0 else _ALL
    if isinstance(size, int):
        return b.top_k(x, min(most, size), axis)
    count = b.cast(b.minimum(length(b, size), most), np.int64)
    shape = [*x.shape[:axis], None, *x.shape[axis + 1 :]]
    return b.multi("TopK", 2, x, count, axis=axis, shapes=[shape, shape])


def _unsuppressed(b: Builder, boxes: Value, scores: Value, overlap: float, least: float, most: int) -> Value:
    limits = (b.const([number], np.float32) for number in (overlap, least))
    return b.op("NonMaxSuppression", boxes, scores, b.ints([most if most > 0 else _ALL]), *limits, shape=[None, 3])


def survivors(b: Builder, boxes: Value, scores: Value, overlap: float, least: float = _LOWEST, most: int = -1) -> Value:
    """For one list of boxes, the places of those that score over `least` and overlap no better one, best first."""
    found = _unsuppressed(b, b.unsqueeze(boxes, [0]), b.unsqueeze(scores, [0, 1]), overlap, least, most)
    return b.gather(found, b.const(2, np.int64), 1)


def rows_or(b: Builder, rows: Value, row: Sequence[float]) -> Value:
    """The rows or, if there are none, this one row."""
    stop = b.cast(b.maximum(length(b, rows.shape[0]), 1), np.int64)
    return b.op("Slice", b.concat([rows, b.const([row], np.float32)], 0), b.ints([0]), stop, shape=[None, len(row)])


@ops.register("DetectionOutput")
def detection_output(b: Builder, op: Op) -> Value:
    """SSD's, RefineDet's or TextBoxes++'s, at opset 11 or newer. Rows are (image, label, score, x1, y1, x2, y2)."""
    offsets, scores, priors = op.take(3, 5)[:3]
    settings = _Detection(op)
    b.require_opset(11, "DetectionOutput")
    corners, variances = b.split(b.reshape(b.slice(priors, {0: slice(1)}), [2, -1, 1, 4]), [1, 1], 0)
    images, count = b.flatten(scores).shape[0], corners.shape[1]
    sets = 1 if settings.shares_boxes else settings.classes

    def per_prior(x: Value, *sizes: int) -> Value:
        require_same(b.flatten(x).shape, [images, count * math.prod(sizes) if isinstance(count, int) else count], op)
        return b.reshape(x, [images, count, *sizes])

    scores = per_prior(scores, settings.classes)
    if presence := op.optional(3):  # RefineDet's first stage rules some priors out, and moves the others
        is_absent = b.compare(b.slice(per_prior(presence, 2), {2: slice(1, 2)}), "<", settings.objectness)
        scores = b.where(is_absent, b.const(np.arange(settings.classes) == 0, np.float32), scores)
    if refining := op.optional(4):
        corners = _decode(b, per_prior(refining, 1, 4), corners, variances, settings)
    offsets = per_prior(offsets, sets, 12 if settings.has_polygons else 4)
    boxes = _decode(b, b.slice(offsets, {3: slice(4)}), corners, variances, settings)
    boxes = b.clip(boxes, 0, 1) if settings.clips else boxes
    if settings.has_polygons:
        boxes = b.concat([boxes, _polygons(b, b.slice(offsets, {3: slice(4, 12)}), corners, variances)], 3)

    labels = [label for label in range(settings.classes) if label != settings.background]
    scores = b.gather(b.transpose(scores, [0, 2, 1]), b.ints(labels), 1)
    if sets > 1:
        boxes = b.gather(b.transpose(boxes, [0, 2, 1, 3]), b.ints(labels), 1)
    boxes = b.reshape(boxes, [-1, count, boxes.shape[3]])  # one set for each image, or for each label of each image
    kept = _suppress(b, b.slice(boxes, {2: slice(4)}), scores, settings)
    best, places = best_of(b, kept, settings.most_rows(len(labels), count), 1)

    number, size = b.unsqueeze(counting(b, images), [1]), b.shape_tensor([count])
    label = b.div(places, size)
    first = b.mul(b.cast(number, np.int64), size)
    box = b.add(first, b.sub(places, b.mul(label, size))) if sets == 1 else b.add(b.mul(first, len(labels)), places)
    columns = [b.expand(number, best.shape), b.gather(b.const(labels, np.float32), label), best]
    found = b.gather(b.reshape(boxes, [-1, boxes.shape[2]]), box)
    rows = b.concat([*(b.unsqueeze(column, [2]) for column in columns), found], 2)
    return b.unsqueeze(_found_rows(b, rows, b.compare(best, ">", -math.inf)), [0, 1])


class _Detection:
    def __init__(self, op: Op) -> None:
        self.classes = op.integer("num_classes")
        self.background = op.integer("background_label_id", 0)
        self.shares_boxes = op.flag("share_location", True)
        self.code = choice(op, "code_type", ("CORNER", "CENTER_SIZE", "CORNER_SIZE"), "CORNER", first=1)
        self.uses_variance = not op.flag("variance_encoded_in_target", False)
        self.clips = op.flag("clip", False)
        self.threshold = op.number("confidence_threshold", _LOWEST)
        self.overlap = op.number("nms_param.nms_threshold", 0.3)
        self.candidates = op.integer("nms_param.top_k", -1)
        self.keep = op.integer("keep_top_k", -1)
        self.objectness = op.number("objectness_score", 0.01)
        self.has_polygons = op.flag("use_polygon", bool(reading_of(op).get("polygons")))
        is_plain = self.code == "CENTER_SIZE" and self.uses_variance and not self.clips and len(op.inputs) == 3
        if (op.has("use_polygon") or self.has_polygons) and not (self.has_polygons and is_plain):
            raise Unsupported("of TextBoxes++'s results, only polygons with the code_type CENTER_SIZE convert")
        op.ignore("save_output_param", "visualize", "visualize_threshold", "save_file")
        if op.number("nms_param.eta", 1) != 1 or not op.flag("normalized_bbox", True):
            raise Unsupported("an eta other than 1, or normalized_bbox: false")
        if not 1 + (self.background == 0) <= self.classes <= 2**20 or 0 in (self.candidates, self.keep):
            raise InvalidNode("its num_classes, top_k or keep_top_k leaves nothing to detect")
        if not 0 <= self.overlap <= 1:
            raise InvalidNode("its nms_threshold must be from 0 to 1")

    def most_rows(self, labels: int, priors: Dim) -> int:
        """For one image."""
        if isinstance(priors, str):
            return self.keep
        most = labels * (min(self.candidates, priors) if self.candidates > 0 else priors)
        return require_size([min(self.keep, most) if self.keep > 0 else most], "the detections")


def _decode(b: Builder, offsets: Value, corners: Value, variances: Value, settings: _Detection) -> Value:
    """`offsets` are (image, prior, set, 4), and so is the result."""
    low, high = b.split(corners, [2, 2], 3)
    extent = b.sub(high, low)
    offsets = b.mul(offsets, variances) if settings.uses_variance else offsets
    if settings.code == "CENTER_SIZE":
        shift, growth = b.split(offsets, [2, 2], 3)
        centre = b.add(b.mul(shift, extent), b.div(b.add(low, high), 2))
        half = b.mul(b.op("Exp", growth), b.div(extent, 2))
        return b.concat([b.sub(centre, half), b.add(centre, half)], 3)
    return b.add(corners, offsets if settings.code == "CORNER" else b.mul(offsets, b.concat([extent, extent], 3)))


def _polygons(b: Builder, offsets: Value, corners: Value, variances: Value) -> Value:
    """Four points, each moved from one of the prior's corners, clockwise from the top left."""
    low, high = b.split(corners, [2, 2], 3)
    unit = b.mul(b.slice(variances, {3: slice(2)}), b.sub(high, low))
    return b.add(b.mul(offsets, b.concat([unit] * 4, 3)), b.gather(corners, b.ints([0, 1, 2, 1, 2, 3, 0, 3]), 3))


def _nothing(b: Builder, like: Value) -> Value:
    return b.op("ConstantOfShape", b.op("Shape", like), value=np.full(1, -np.inf, np.float32), shape=like.shape)


def _suppress(b: Builder, boxes: Value, scores: Value, settings: _Detection) -> Value:
    """One row of scores for each image, in which all but the survivors are -inf."""
    count, candidates = boxes.shape[1], scores
    if settings.candidates > 0 and (isinstance(count, str) or settings.candidates < count):
        best, places = best_of(b, scores, settings.candidates, 2)
        candidates = b.op("ScatterElements", _nothing(b, scores), places, best, axis=2)
    if settings.code != "CENTER_SIZE":  # SSD gives an inside-out box no area, where ONNX would turn it round
        low, high = b.split(boxes, [2, 2], 2)
        boxes = b.concat([low, b.maximum(low, high)], 2)
    candidates = b.reshape(candidates, [-1, scores.size(1) if settings.shares_boxes else 1, count])
    found = _unsuppressed(b, boxes, candidates, settings.overlap, settings.threshold, settings.keep)
    kept = b.op("GatherND", candidates, found, shape=found.shape[:1])
    return b.reshape(b.op("ScatterND", _nothing(b, candidates), found, kept), b.flatten(scores).shape)


def _found_rows(b: Builder, rows: Value, found: Value) -> Value:
    """When nothing at all is found, SSD gives one row for each image: its number, then -1s."""
    width = rows.size(2)
    rows = b.where(b.op("Or", b.unsqueeze(found, [2]), b.const(np.arange(width) == 0)), rows, -1)
    none = b.compare(b.reduce("Max", b.cast(found, np.float32), [0, 1]), "<", 1)
    kept = b.op("Or", found, b.op("And", none, b.compare(counting(b, found.shape[1]), "<", 1)))
    return b.op("Compress", b.reshape(rows, [-1, width]), b.reshape(kept, [-1]), axis=0, shape=[None, width])
