"""Non-maximum suppression. MXNet keeps the number of rows, and fills those that it has no use for with -1."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Value
from onnxport_mxnet.ops.boxes import decode, to_centres, to_corners
from onnxport_mxnet.ops.table import ops, require_rank

# In this module `rows` is (images, boxes, numbers), and a score or a mask is (images, boxes).


def _column(b: Builder, rows: Value, index: int) -> Value:
    return b.squeeze(b.crop(rows, {2: (index, 1)}), [2])


def _best(b: Builder, rows: Value, scores: Value, valid: Value, count: Dim) -> tuple[Value, Value]:
    """The `count` valid rows with the highest scores, in order and followed by rows of -1, and which are valid."""
    top, order = b.top_k(b.where(valid, scores, -np.inf), count, 1)
    shape = [rows.shape[0], count, rows.shape[2]]
    chosen = b.op("GatherElements", rows, b.expand(b.unsqueeze(order, [2]), shape), axis=1, shape=shape)
    found = b.compare(top, ">", -np.inf)
    return b.where(b.unsqueeze(found, [2]), chosen, -1), found


def _precedence(b: Builder, count: Dim) -> Value:
    """Scores that keep rows in their order, from 0 downwards."""
    return b.mul(b.positions(count, np.float32), -1)


def _survivors(b: Builder, corners: Value, classes: Value | None, valid: Value, overlap: float) -> Value:
    """Which of the sorted boxes no earlier survivor of their class overlaps by more than `overlap`."""
    images, count = corners.shape[:2]
    low, high = b.split(corners, [2, 2], 2)
    corners = b.concat([low, b.maximum(low, high)], 2)  # an inside-out box has no area, where ONNX would turn it round
    competes = b.unsqueeze(valid, [1])
    if classes is not None:
        lowest, highest = (b.cast(b.reduce(kind, classes, [0, 1], keep=False), np.int64) for kind in ("Min", "Max"))
        every = b.op("Range", lowest, b.add(highest, 1), b.const(1, np.int64), shape=[None])
        is_of_class = b.compare(b.unsqueeze(b.cast(classes, np.int64), [1]), "==", b.unsqueeze(every, [1]))
        competes = b.op("And", competes, is_of_class)
    scores = b.where(competes, _precedence(b, count), -np.inf)
    limits = (b.const([number], np.float32) for number in (min(overlap, 1), float(np.finfo(np.float32).min)))
    found = b.op("NonMaxSuppression", corners, scores, b.shape_tensor([count]), *limits, shape=[None, 3])
    places = b.gather(found, b.ints([0, 2]), 1)
    marks = b.op("ScatterND", b.full([images, count], 0), places, b.full(found.shape[:1], 1), shape=[images, count])
    return b.compare(marks, ">", 0)


@ops.register("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
def box_nms(b: Builder, op: Op) -> Value:
    overlap, threshold, most = op.number("overlap_thresh", 0.5), op.number("valid_thresh", 0), op.integer("topk", -1)
    start, score_index, id_index = (
        op.integer("coord_start", 2),
        op.integer("score_index", 1),
        op.integer("id_index", -1),
    )
    background, across_classes = op.integer("background_id", -1), op.flag("force_suppress", False)
    given, wanted = (op.choice(key, ("corner", "center")) for key in ("in_format", "out_format"))
    b.require_opset(11, "non-maximum suppression")
    (x,) = op.take(1)
    if x.rank < 2 or not overlap >= 0:
        raise InvalidNode(f"it cannot suppress rows of {x} at an overlap of {overlap}")
    if most == 0:
        return x
    total, width = x.shape[-2], x.size(-1)
    rows = x if x.rank == 3 else b.reshape(x, [-1, total, width])
    scores = _column(b, rows, score_index)
    valid = b.compare(scores, ">", threshold)
    if id_index >= 0:
        valid = b.op("And", valid, b.compare(_column(b, rows, id_index), "!=", background))
    count = b.combine_sizes(total, "Min", most) if most > 0 else total
    rows, valid = _best(b, rows, scores, valid, count)
    boxes = b.crop(rows, {2: (start, 4)})
    classes = _column(b, rows, id_index) if id_index >= 0 and not across_classes else None
    kept = _survivors(b, boxes if given == "corner" else to_corners(b, boxes), classes, valid, overlap)
    rows, _ = _best(b, rows, _precedence(b, count), kept, count)
    if given != wanted:  # MXNet leaves a box as it is if its first number is negative, even a survivor
        before, boxes, after = (
            b.crop(rows, {2: part}) for part in ((0, start), (start, 4), (start + 4, width - start - 4))
        )
        changed = to_corners(b, boxes) if wanted == "corner" else to_centres(b, boxes)
        boxes = b.where(b.compare(b.crop(boxes, {2: (0, 1)}), "<", 0), boxes, changed)
        rows = b.concat([part for part in (before, boxes, after) if part.size(2)], 2)
    if spare := b.combine_sizes(total, "Sub", count):
        filling = b.expand(b.const(-1, x.dtype), [rows.shape[0], spare, width])
        rows = b.op("Concat", rows, filling, axis=1, shape=[rows.shape[0], total, width])
    return b.reshape(rows, x.shape)


@ops.register("_contrib_MultiBoxDetection", "MultiBoxDetection")
def multibox_detection(b: Builder, op: Op) -> Value:
    """A suppressed row keeps its place, and only its class becomes -1."""
    op.ignore("background_id")  # MXNet always takes class 0
    threshold, overlap, most = op.number("threshold", 0.01), op.number("nms_threshold", 0.5), op.integer("nms_topk", -1)
    variances, clips = op.numbers("variances", [0.1, 0.1, 0.2, 0.2]), op.flag("clip", True)
    across_classes = op.flag("force_suppress", False)
    b.require_opset(11, "non-maximum suppression")
    probabilities, offsets, anchors = op.take(3)
    require_rank(probabilities, 3)
    images, _, total = probabilities.shape
    boxes = decode(b, b.reshape(offsets, [images, total, 4]), to_centres(b, anchors), variances)
    objects = b.slice(probabilities, {1: slice(1, None)})
    scores, classes = b.reduce("Max", objects, [1], keep=False), b.arg("Max", objects, 1, keep=False)
    labels = [b.unsqueeze(b.cast(column, boxes.dtype), [2]) for column in (classes, scores)]
    rows = b.op("Concat", *labels, b.clip(boxes, 0, 1) if clips else boxes, axis=2, shape=[images, total, 6])
    valid = b.compare(scores, ">=", threshold)
    unsorted, _ = _best(b, rows, _precedence(b, total), valid, total)
    if not 0 < overlap <= 1:
        return unsorted
    count = b.combine_sizes(total, "Min", most) if most > 0 else total
    rows, valid = _best(b, rows, scores, valid, count)
    just_below = float(np.nextafter(np.float32(overlap), np.float32(0)))  # an overlap equal to the limit suppresses
    kept = _survivors(b, b.crop(rows, {2: (2, 4)}), None if across_classes else _column(b, rows, 0), valid, just_below)
    is_not_class = b.const(np.arange(6) > 0)
    rows = b.where(b.op("Or", b.unsqueeze(kept, [2]), is_not_class), rows, -1)
    if spare := b.combine_sizes(total, "Sub", count):  # past `nms_topk`, MXNet leaves the unsorted rows with no class
        leftovers = b.where(is_not_class, b.crop(unsorted, {1: (count, spare)}), -1)
        rows = b.op("Concat", rows, leftovers, axis=1, shape=[images, total, 6])
    return rows
