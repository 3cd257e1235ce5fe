"""Cascade R-CNN's layers. Regions are (image, x1, y1, x2, y2) in pixels, with two more axes of size 1."""

from __future__ import annotations

import math

import numpy as np

from onnxport.graph import Builder, InvalidNode, Message, Op, Unsupported, Value
from onnxport_caffe.ops.detection import best_of, rows_or, survivors
from onnxport_caffe.ops.priors import on_grid
from onnxport_caffe.ops.table import counting, length, ops, require_same, with_four_axes


def _restored(b: Builder, op: Op, deltas: Value) -> Value:
    """The network predicts its four deltas less their means, in units of their deviations."""
    means, deviations = op.numbers("bbox_mean", []), op.numbers("bbox_std", [])
    op.ignore("cls_aware")
    if not (means and deviations):
        return deltas
    if len(means) != 4 or len(deviations) != 4:
        raise InvalidNode("it needs four values of bbox_mean and of bbox_std")
    return b.add(b.mul(deltas, b.const(deviations, np.float32)), b.const(means, np.float32))


@ops.register("DecodeBBox")
def decode_boxes(b: Builder, op: Op) -> Value:
    """From Cascade R-CNN: moves each region by the deltas of the foreground class."""
    deltas, regions = (b.flatten(x) for x in op.take(2))
    op.ignore("gt_iou_thr")
    require_same(deltas.shape, [regions.shape[0], 8], op)
    require_same(regions.shape[1:], [5], op)
    shift, growth = b.split(_restored(b, op, b.slice(deltas, {1: slice(4, 8)})), [2, 2], 1)
    which, low, high = b.split(regions, [1, 2, 2], 1)
    size = b.add(b.sub(high, low), 1)
    centre = b.add(b.mul(shift, size), b.div(b.add(low, high), 2))
    half = b.div(b.sub(b.mul(b.op("Exp", growth), size), 1), 2)
    return b.reshape(b.concat([which, b.sub(centre, half), b.add(centre, half)], 1), [regions.shape[0], 5, 1, 1])


@ops.register("ScaleRoute")
def route_by_scale(b: Builder, op: Op) -> list[Value]:
    """From Cascade R-CNN: the regions whose side lies in a range or, if there are none, the one nearest to it."""
    least, most = op.number("low_scale", 0), op.number("high_scale", math.inf)
    bounds = [op.number(key) for key in ("low_scale", "high_scale") if op.has(key)] or [256]
    if not 0 < min(bounds) < math.inf or least > most:
        raise InvalidNode("its low_scale and high_scale must be positive, and in that order")
    regions = b.flatten(op.take(max(len(op.node.outputs), 1))[0])
    require_same(regions.shape[1:], [5], op)
    _, low, high = b.split(regions, [1, 2, 2], 1)
    sides = b.where(b.compare(high, "<", low), 0, b.add(b.sub(high, low), 1))
    scales = b.op("Sqrt", b.reduce("Prod", sides, [1], keep=False))
    chosen = b.op("And", b.op("Not", b.compare(scales, "<", least)), b.compare(scales, "<", most))
    distances = b.op("Abs", b.op("Log", b.div(scales, math.prod(bounds) ** (1 / len(bounds)))))
    is_nearest = b.compare(counting(b, regions.shape[0]), "==", b.cast(b.arg("Min", distances, 0), np.float32))
    is_empty = b.compare(b.reduce("Max", b.cast(chosen, np.float32), [0]), "<", 1)
    places = b.op("NonZero", b.op("Or", chosen, b.op("And", is_empty, is_nearest)), shape=[1, None])
    return [b.gather(with_four_axes(b, x), b.squeeze(places, [0])) for x in op.inputs]


@ops.register("BoxGroupOutput")
def group_proposals(b: Builder, op: Op) -> list[Value]:
    """Cascade R-CNN's proposals, at opset 11 or newer. It takes one image."""
    groups, least, overlap = op.raw("box_group_param"), op.number("fg_thr", 0), op.number("iou_thr", 0.5)
    before, after, side = op.integer("max_nms_num", 0), op.integer("max_post_nms_num", 0), op.number("min_size", 15)
    if op.text("nms_type", "IOU") != "IOU":
        raise Unsupported("an nms_type other than IOU")
    if not 0 <= overlap <= 1 or not all(isinstance(group, Message) for group in groups):
        raise InvalidNode("it needs an iou_thr from 0 to 1, and a box_group_param block for each pair of bottoms")
    bottoms = op.take(2 * len(groups))
    b.require_opset(11, op.type)
    rows = b.concat([_candidates(b, op, *parts) for parts in zip(groups, bottoms[::2], bottoms[1::2], strict=True)], 0)
    low, high, scores = b.split(rows, [2, 2, 1], 1)
    too_small = b.compare(b.reduce("Min", b.add(b.sub(high, low), 1), [1]), "<", side)
    scores = b.where(b.op("Or", too_small, b.compare(scores, "<", least)), -math.inf, scores)
    scores, places = best_of(b, b.reshape(scores, [-1]), before, 0)
    rows = b.gather(rows, places)
    areas = b.add(b.slice(rows, {1: slice(4)}), b.const([0, 0, 1, 1], np.float32))  # a box includes its last pixel
    rows = b.pad(b.gather(rows, survivors(b, areas, scores, overlap, most=after)), [1], [0])
    tops = [rows_or(b, b.slice(rows, {1: slice(5)}), [0, 1, 1, 10, 10]), rows_or(b, rows, [0] * 6)]
    return [b.unsqueeze(top, [2, 3]) for top in tops]


def _candidates(b: Builder, op: Op, group: Message, chances: Value, deltas: Value) -> Value:
    """A row for each anchor and cell: its box, clipped to the image, and its score. The anchors lie along axis 0."""
    widths, heights, stride = group.integers("field_w"), group.integers("field_h"), group.integer("stride")
    reach, ratio = op.number("field_xyr", 2), op.number("field_whr", 2)
    if len(widths) != len(heights) or not widths or not (stride > 0 and reach > 0 and ratio >= 1) or chances.rank != 4:
        raise InvalidNode("it needs images as bottoms, a field_h for each field_w, and positive strides and bounds")
    if chances.shape[0] != len(widths):
        raise Unsupported("it takes one image at a time: give --input a batch size of 1")
    require_same(deltas.shape, [len(widths), 4, *chances.shape[2:]], op)
    height, width = deltas.shape[2:]
    anchors = b.const(np.transpose([widths, heights]).reshape(-1, 1, 1, 2), np.float32)
    shift, growth = b.split(_restored(b, op, b.transpose(deltas, [0, 2, 3, 1])), [2, 2], 3)
    cells = b.squeeze(b.slice(on_grid(b, counting(b, width), counting(b, height)), {3: slice(2)}), [2])
    centre = b.add(b.mul(b.clip(shift, -1 / reach, 1 / reach), anchors), b.mul(b.add(cells, 0.5), stride))
    size = b.mul(b.op("Exp", b.clip(growth, -math.log(ratio), math.log(ratio))), anchors)
    low = b.sub(centre, b.div(size, 2))
    limit = b.mul(b.concat([length(b, width), length(b, height)], 0), stride)
    corners = b.concat([b.maximum(low, 0), b.minimum(b.sub(b.add(low, size), 1), limit)], 3)
    return b.concat([b.reshape(corners, [-1, 4]), b.sub(1, b.reshape(b.slice(chances, {1: slice(1)}), [-1, 1]))], 1)
